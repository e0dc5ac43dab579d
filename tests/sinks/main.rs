//! Tests of the sinks that write to other systems: real `cairn` processes, and real servers or mocks on loopback.

mod feeds;
#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
#[allow(dead_code)]
mod servers;
