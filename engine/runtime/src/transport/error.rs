//! What can go wrong on a link, in words that say what to do.

use std::net::SocketAddr;

use cairn_proto::text::printable;
use quinn::{ConnectionError, TransportErrorCode};
use rustls::AlertDescription;

use super::settings::{CONNECT_TIMEOUT, IDLE_TIMEOUT};
use super::stream::MAX_FRAME;
use super::tls::PROTOCOLS;
use crate::trust::Role;

/// Why a connection could not be made, or a stream could not go on. Text from a peer is already printable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TransportError {
    /// The text is no address, or its name does not resolve.
    #[error("{0}")]
    Address(String),
    /// The system refused a socket or a route.
    #[error("{0}")]
    Socket(String),
    /// Only a ranger or a relay may listen.
    #[error("a credential of the {0} role cannot accept connections; that takes the relay or ranger role")]
    CannotServe(Role),
    /// Nothing came back from this address.
    #[error(
        "no answer from {0} in {seconds} s; check that Cairn listens there, and that firewalls let UDP through",
        seconds = CONNECT_TIMEOUT.as_secs()
    )]
    NoAnswer(String),
    /// The peer turned this end away, or took too long to let it in.
    #[error("{0} is busy with other connections, or is stopping")]
    Busy(SocketAddr),
    /// The two ends have different authorities.
    #[error("{0} belongs to another cluster; both ends need credentials that stem from the same `cairn init`")]
    OtherCluster(SocketAddr),
    /// The peer's credential is out of date by this host's clock.
    #[error("the credential of {0} has expired or is not valid yet; renew it, or correct this host's clock")]
    PeerExpired(SocketAddr),
    /// This end's credential is out of date by the peer's clock.
    #[error("{0} says that our credential has expired or is not valid yet; renew it, or correct its clock")]
    Expired(SocketAddr),
    /// The peer's credential has been revoked.
    #[error("the credential of {0} has been revoked")]
    PeerRevoked(SocketAddr),
    /// This end's has.
    #[error("{0} says that our credential has been revoked; put a new one in its place")]
    Revoked(SocketAddr),
    /// The peer answered with a credential that may not serve.
    #[error("{0} is neither a ranger nor a relay")]
    NotServer(SocketAddr),
    /// The two ends share no version of the protocol.
    #[error(
        "{0} shares no version of the protocol with Cairn {version}, which speaks {ours}; upgrade the older of the two",
        version = crate::VERSION,
        ours = PROTOCOLS.join(" and ")
    )]
    Version(SocketAddr),
    /// The peer closed the connection, for this reason.
    #[error("the peer closed the connection{}", because(.0))]
    PeerClosed(String),
    /// This end closed the connection, for this reason.
    #[error("this end closed the connection{}", because(.0))]
    Closed(String),
    /// The peer fell silent.
    #[error("the peer was silent for {} s", IDLE_TIMEOUT.as_secs())]
    TimedOut,
    /// The peer no longer knows the connection.
    #[error("the peer has restarted, or has dropped the connection")]
    Reset,
    /// The peer, or what lies beyond a relay, gave up this stream. The connection lives on.
    #[error("the other end gave up the stream")]
    Abandoned,
    /// The peer sent what is no frame.
    #[error("bad frame: {0}")]
    BadFrame(String),
    /// This end tried to send a message of this many bytes.
    #[error("a message of {0} bytes is too large to send; the most is {MAX_FRAME}")]
    TooLarge(usize),
    /// Any other failure of QUIC or TLS.
    #[error("the connection failed: {0}")]
    Failed(String),
}

fn because(reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!(": {reason}") }
}

fn text(bytes: &[u8]) -> String {
    printable(&String::from_utf8_lossy(bytes)).into_owned()
}

impl TransportError {
    pub(super) fn failed(cause: impl ToString) -> TransportError {
        TransportError::Failed(text(cause.to_string().as_bytes()))
    }

    pub(super) fn from_quic(error: ConnectionError, remote: SocketAddr) -> TransportError {
        let (code, ours) = match &error {
            ConnectionError::TransportError(error) => (error.code, true),
            ConnectionError::ConnectionClosed(close) => (close.error_code, false),
            ConnectionError::ApplicationClosed(close) => return TransportError::PeerClosed(text(&close.reason)),
            ConnectionError::LocallyClosed => return TransportError::Closed(String::new()),
            ConnectionError::VersionMismatch => return TransportError::Version(remote),
            ConnectionError::TimedOut => return TransportError::TimedOut,
            ConnectionError::Reset => return TransportError::Reset,
            ConnectionError::CidsExhausted => return TransportError::failed(error),
        };
        let is = |alert: AlertDescription| code == TransportErrorCode::crypto(alert.into());
        if code == TransportErrorCode::CONNECTION_REFUSED {
            TransportError::Busy(remote)
        } else if is(AlertDescription::UnknownCA) {
            TransportError::OtherCluster(remote)
        } else if is(AlertDescription::CertificateExpired) {
            if ours { TransportError::PeerExpired(remote) } else { TransportError::Expired(remote) }
        } else if is(AlertDescription::CertificateRevoked) {
            if ours { TransportError::PeerRevoked(remote) } else { TransportError::Revoked(remote) }
        } else if is(AlertDescription::NoApplicationProtocol) {
            TransportError::Version(remote)
        } else if is(AlertDescription::UnsupportedCertificate) && ours {
            TransportError::NotServer(remote)
        } else {
            TransportError::failed(error)
        }
    }
}
