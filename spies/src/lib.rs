//! Cairn's sources of records: the [`Spy`] trait, and one module for each built-in kind.

mod file;
mod sequence;
mod spy;

#[doc(hidden)]
pub use file::text::write_csv_text;
pub use spy::{AnySpyKind, Blueprint, Outline, Pace, Sample, Spy, SpyError, SpyKind, kind};

/// Every built-in kind. A new spy takes a file and a line here.
pub fn built_in() -> Vec<AnySpyKind> {
    vec![kind::<sequence::Sequence>()]
}
