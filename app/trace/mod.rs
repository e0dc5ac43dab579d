//! Reads the traces of `cairn trace run`, and makes reports and exports of them.
//!
//! Memory goes by the number of processes and files. Events are only ever streamed.

pub mod activity;
pub mod chrome;
mod events;
mod file;
mod findings;
pub mod otf;
pub mod report;
mod set;
mod summary;
pub mod text;
mod waits;

use cairn_proto::text::count;

pub use self::set::Set;

/// Nanoseconds as seconds.
fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

fn size(bytes: u64) -> String {
    crate::quantity::quantity(bytes as f64, "bytes")
}

fn time(nanos: u64) -> String {
    if nanos == 0 { "0 s".into() } else { crate::quantity::quantity(nanos as f64, "ns") }
}
