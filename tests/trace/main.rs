//! `cairn trace` and the `io` spy, on real programs.

mod agreement;
mod behaviour;
mod damage;
mod exports;
mod findings;
#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod limits;
mod live;
mod mpi;
mod rig;
