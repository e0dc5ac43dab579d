//! Records in CSV and JSON Lines files.

pub(crate) mod text;
