//! QUIC's timers, windows and sockets, set for a cluster's network.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{AckFrequencyConfig, EndpointConfig, MtuDiscoveryConfig, TransportConfig, VarInt};
use quinn_proto::HashedConnectionIdGenerator;
use ring::{hkdf, hmac};
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::TransportError;
use super::timers::Timers;
use crate::trust::{Credential, Role};

/// The most streams that a peer may have open on one connection. A further `open` waits, and may wait from seven
/// eighths of this on, because QUIC hands back closed streams in lots.
pub const MAX_STREAMS: u32 = 64;
/// The same for a relay that dials, which tunnels its patrols' streams.
pub const MAX_RELAY_STREAMS: u32 = 32_768;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(12);
const KEEP_ALIVE: Duration = Duration::from_secs(4);
/// Far above a cluster's round trip, as it must also cover a queue of handshakes. A lost first packet costs 260 ms.
const INITIAL_RTT: Duration = Duration::from_millis(20);

/// Bytes that may arrive unread on one stream. Windows are limits, and take no memory until they fill.
const STREAM_WINDOW: u32 = 2 << 20;
/// The same for a connection, so seven stalled streams leave room for the others.
const CONNECTION_WINDOW: u32 = 8 * STREAM_WINDOW;
const RELAY_WINDOW: u32 = 64 * STREAM_WINDOW;
/// Bytes that may be sent and not yet acknowledged on one connection.
const SEND_WINDOW: u64 = 4 << 20;
/// The kernel cuts this down to `net.core.rmem_max` and `wmem_max`.
pub const SOCKET_BUFFER: usize = 8 << 20;

/// quinn hands the kernel ten packets as one datagram, which must stay under 64 KiB.
const MAX_PACKET: u16 = 6500;
/// The search for the largest packet stops when it is this close. Each probe costs its receiver as much as a signature.
const PACKET_STEP: u16 = 1024;
/// quinn reserves 2,048 times the largest packet that it will take, and a patrol receives little.
const MAX_PACKET_TO_PATROL: u16 = 1472;

/// Handshakes that may wait to be accepted, and the bytes that one and all of them may hold.
const MAX_WAITING: usize = 16_384;
const MAX_WAITING_BYTES_EACH: u64 = 16 << 10;
const MAX_WAITING_BYTES: u64 = 32 << 20;

fn transport(streams: u32, keep_alive: Option<Duration>, ask_peer: Option<AckFrequencyConfig>) -> Arc<TransportConfig> {
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(MAX_PACKET).minimum_change(PACKET_STEP);
    let mut config = TransportConfig::default();
    config
        .ack_frequency_config(ask_peer)
        .max_concurrent_bidi_streams(streams.into())
        .max_concurrent_uni_streams(VarInt::from_u32(0))
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(CONNECTION_WINDOW.into())
        .send_window(SEND_WINDOW)
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
        .keep_alive_interval(keep_alive)
        .initial_rtt(INITIAL_RTT)
        .mtu_discovery_config(Some(discovery));
    Arc::new(config)
}

pub(super) fn client(tls: rustls::ClientConfig) -> Result<quinn::ClientConfig, TransportError> {
    let crypto = QuicClientConfig::try_from(tls).map_err(TransportError::failed)?;
    let mut config = quinn::ClientConfig::new(Arc::new(crypto));
    config.transport_config(transport(MAX_STREAMS, Some(KEEP_ALIVE), None));
    Ok(config)
}

/// A dialer gets no streams until [`admit`].
pub(super) fn server(tls: rustls::ServerConfig) -> Result<quinn::ServerConfig, TransportError> {
    let crypto = QuicServerConfig::try_from(tls).map_err(TransportError::failed)?;
    // A dialer that waited 25 ms to acknowledge a packet would wake for that alone.
    let mut at_once = AckFrequencyConfig::default();
    at_once.ack_eliciting_threshold(VarInt::from_u32(0));
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    config
        .transport_config(transport(0, None, Some(at_once)))
        .max_incoming(MAX_WAITING)
        .incoming_buffer_size(MAX_WAITING_BYTES_EACH)
        .incoming_buffer_size_total(MAX_WAITING_BYTES);
    Ok(config)
}

/// Gives a dialer the streams that its proven role allows.
pub(super) fn admit(connection: &quinn::Connection, role: Role) {
    if role == Role::Relay {
        connection.set_receive_window(RELAY_WINDOW.into());
        connection.set_max_concurrent_bi_streams(MAX_RELAY_STREAMS.into());
    } else {
        connection.set_max_concurrent_bi_streams(MAX_STREAMS.into());
    }
}

pub(super) fn bind(
    address: SocketAddr,
    credential: &Credential,
    server: Option<quinn::ServerConfig>,
) -> io::Result<quinn::Endpoint> {
    let runtime = Arc::new(Timers::start()?);
    let socket = UdpSocket::bind(address)?;
    // Smaller buffers only cost speed.
    _ = sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER);
    _ = sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER);
    let config = endpoint(credential, socket.local_addr()?.port());
    quinn::Endpoint::new(config.ok_or_else(|| io::Error::other("QUIC refuses its settings"))?, server, socket, runtime)
}

/// How much of [`SOCKET_BUFFER`] a socket that is made now gets.
pub(super) fn receive_buffer() -> Option<u64> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, None).ok()?;
    sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER).ok()?;
    // Linux doubles it, for its own bookkeeping.
    sockopt::socket_recv_buffer_size(&socket).ok().map(|bytes| bytes as u64 / 2)
}

/// The keys are the same after a restart, so the new process can reset the old one's connections at their next packet.
/// They differ by host and port, or daemons that share a credential would give away each other's reset tokens.
fn endpoint(credential: &Credential, port: u16) -> Option<EndpointConfig> {
    let secret = credential.secret(&[rustix::system::uname().nodename().to_bytes(), &port.to_be_bytes()].concat());
    let reset_key = hmac::Key::from(secret.expand(&[b"cairn stateless reset"], hmac::HMAC_SHA256).ok()?);
    let mut id_key = [0; 32];
    secret.expand(&[b"cairn connection id"], hkdf::HKDF_SHA256).ok()?.fill(&mut id_key).ok()?;
    let id_key = u64::from_le_bytes(*id_key.first_chunk()?);

    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config
        .cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)))
        // Every patrol needs one at once. A reset is smaller than the packet that causes it, so it amplifies nothing.
        .min_reset_interval(Duration::ZERO)
        .max_udp_payload_size(if credential.identity().role == Role::Patrol {
            MAX_PACKET_TO_PATROL
        } else {
            MAX_PACKET
        })
        .ok()?;
    Some(config)
}
