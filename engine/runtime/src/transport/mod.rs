//! Framed streams over QUIC with mutual TLS.
//!
//! An [`Endpoint`] dials and accepts [`Connection`]s, each with a peer whose role is proven. A connection carries
//! streams, and a stream is a [`Writer`] and a [`Reader`] of frames. A frame is a Protocol Buffers message behind its
//! length as a varint.

mod address;
mod connection;
mod endpoint;
mod error;
mod keys;
mod probe;
mod revoked;
mod settings;
mod stream;
#[cfg(test)]
mod tests;
mod timers;
mod tls;

pub(crate) use address::advertised;
pub use address::{DEFAULT_PORT, check_address, parse_listen};
pub use connection::Connection;
pub use endpoint::{Endpoint, Incoming};
pub use error::TransportError;
pub use probe::explain_silence;
pub use settings::{MAX_RELAY_STREAMS, MAX_STREAMS, SOCKET_BUFFER};
pub use stream::{MAX_FRAME, Reader, Writer, splice};

/// The version of the messages in `control.proto` and `link.proto`.
pub(crate) const PROTOCOL: u32 = 1;
