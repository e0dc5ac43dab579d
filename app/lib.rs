//! Cairn, a stream-processing monitor for HPC and GPU clusters.

mod cli;
pub mod live;
pub mod show;

pub use cairn_core::Registry;
pub use cairn_runtime::sinks::registry;
pub use cli::main;
