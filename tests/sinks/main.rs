//! Tests of the sinks that write to other systems: real `cairn` processes, and real servers or mocks on loopback.

mod delivery;
mod feeds;
#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod reading;
mod receivers;
mod replies;
mod rig;
mod secrets;
#[allow(dead_code)]
mod servers;
