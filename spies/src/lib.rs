//! Cairn's sources of records: the [`Spy`] trait, and one module for each built-in kind.

mod aries;
#[doc(hidden)]
pub mod clock;
mod cores;
mod cpu;
mod disk;
mod edac;
mod energy;
mod file;
mod fs;
mod gpu;
mod infiniband;
#[doc(hidden)]
pub mod inherited;
#[doc(hidden)]
pub mod io;
#[doc(hidden)]
pub mod jobs;
mod kmsg;
mod load;
mod lustre;
mod mem;
mod net;
mod nfs;
mod numa;
#[doc(hidden)]
pub mod plugin;
mod pressure;
mod probe;
mod procfs;
mod procs;
mod sequence;
mod spy;
mod tau;
mod thermal;
mod vmstat;

#[doc(hidden)]
pub use file::text::write_csv_text;
#[doc(hidden)]
pub use procfs::patterns::Patterns;
pub use spy::{AnySpyKind, Blueprint, Outline, Pace, Sample, Spy, SpyError, SpyKind, kind};

/// How the error starts of a spy that `cairn sample` cannot read on any host.
#[doc(hidden)]
pub const ONLY_IN_DAEMONS: &str = "only a running daemon has";

/// Every built-in kind. A new spy takes a file and a line here.
pub fn built_in() -> Vec<AnySpyKind> {
    use probe::Probed;
    vec![
        kind::<cpu::Cpu>(),
        kind::<cores::Cores>(),
        kind::<mem::Mem>(),
        kind::<vmstat::Vmstat>(),
        kind::<net::Net>(),
        kind::<disk::Disk>(),
        kind::<load::Load>(),
        kind::<procs::Procs>(),
        kind::<Probed<gpu::Nvml>>(),
        kind::<Probed<gpu::NvidiaSmi>>(),
        kind::<Probed<gpu::Amdgpu>>(),
        kind::<Probed<infiniband::Infiniband>>(),
        kind::<aries::Aries>(),
        kind::<Probed<lustre::Lustre>>(),
        kind::<Probed<nfs::Nfs>>(),
        kind::<Probed<fs::Fs>>(),
        kind::<Probed<energy::Energy>>(),
        kind::<Probed<thermal::Thermal>>(),
        kind::<Probed<pressure::Pressure>>(),
        kind::<Probed<numa::Numa>>(),
        kind::<Probed<edac::Edac>>(),
        kind::<jobs::Jobs>(),
        kind::<Probed<io::Io>>(),
        kind::<kmsg::Kmsg>(),
        kind::<Probed<tau::Tau>>(),
        kind::<plugin::Exec>(),
        kind::<plugin::App>(),
        kind::<file::FileSpy>(),
        kind::<sequence::Sequence>(),
    ]
}
