//! The part of Cairn's engine that touches the world: daemons, transport, credentials, sinks and the client.

mod files;
pub mod sinks;
pub mod transport;
pub mod trust;
