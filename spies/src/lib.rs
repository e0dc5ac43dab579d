//! Cairn's sources of records: the [`Spy`] trait, and one module for each built-in kind.

mod cores;
mod cpu;
mod disk;
mod file;
mod load;
mod mem;
mod net;
mod procfs;
mod procs;
mod sequence;
mod spy;
mod vmstat;

#[doc(hidden)]
pub use file::text::write_csv_text;
pub use spy::{AnySpyKind, Blueprint, Outline, Pace, Sample, Spy, SpyError, SpyKind, kind};

/// Every built-in kind. A new spy takes a file and a line here.
pub fn built_in() -> Vec<AnySpyKind> {
    vec![
        kind::<cpu::Cpu>(),
        kind::<cores::Cores>(),
        kind::<mem::Mem>(),
        kind::<vmstat::Vmstat>(),
        kind::<net::Net>(),
        kind::<disk::Disk>(),
        kind::<load::Load>(),
        kind::<procs::Procs>(),
        kind::<file::FileSpy>(),
        kind::<sequence::Sequence>(),
    ]
}
