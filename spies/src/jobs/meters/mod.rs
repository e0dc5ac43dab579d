//! The counters of a node and of its GPUs, of which a job is charged the change.

pub mod energy;
pub mod gpus;
pub mod traffic;
