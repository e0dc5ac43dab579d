//! Networks: their topology files, the values on their links, pictures of those, and simulated traffic.

mod formats;
mod links;
mod run;
pub mod simulate;
mod topology;
pub mod views;

pub use formats::{Permit, read};
pub use links::{Links, restrict};
pub use run::{Group, Moment, Run, Table};
pub use topology::{End, Kind, Link, Node, Topology};
