//! The part of Cairn's engine that touches the world: daemons, transport, credentials, sinks and the client.

pub mod clock;
mod files;
pub mod permit;
pub mod sinks;
#[allow(dead_code)]
mod spool;
pub mod transport;
pub mod trust;
