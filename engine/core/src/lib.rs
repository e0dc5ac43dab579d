//! Cairn's engine. Nothing in this crate opens a socket or a file, reads a clock or starts a thread, so the simulator
//! runs the same code as the daemons.

pub mod expr;
pub mod graph;
mod hosts;
pub mod jobs;
pub mod node;
mod registry;
pub mod sink;
pub mod stones;

pub use registry::Registry;
