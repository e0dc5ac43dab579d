//! Graph files: reading, checking, placing, drawing and comparing them.
