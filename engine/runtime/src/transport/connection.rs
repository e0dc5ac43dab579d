//! A connection to a peer whose identity is proven.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use cairn_proto::text::printable;
use quinn::{ConnectionError, RecvStream, SendStream};
use rustls::pki_types::CertificateDer;

use super::{Reader, TransportError, Writer, address};
use crate::trust::{self, Identity};

/// A reason must fit in one packet.
const MAX_REASON_BYTES: usize = 1000;

/// quinn's own ids are memory addresses, which come again.
static NEXT_ID: AtomicUsize = AtomicUsize::new(0);

/// One QUIC connection. Clones share it, and it closes when they and all its streams are dropped.
#[derive(Clone, Debug)]
pub struct Connection(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    id: usize,
    quic: quinn::Connection,
    peer: Identity,
    serial: String,
    local_ip: Option<IpAddr>,
    /// The stream that showed a dialer that it was accepted. The peer knows nothing of it until it is used.
    first: Mutex<Option<(SendStream, RecvStream)>>,
    /// Why this end closed.
    reason: OnceLock<String>,
}

/// A connection that this does not keep open.
#[derive(Debug)]
pub(super) struct Watched(Weak<Shared>);

impl Watched {
    pub fn get(&self) -> Option<Connection> {
        self.0.upgrade().map(Connection)
    }

    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Connection {
    pub(super) fn watched(&self) -> Watched {
        Watched(Arc::downgrade(&self.0))
    }

    /// The handshake has checked the peer's certificate.
    pub(super) fn new(
        quic: quinn::Connection,
        local_ip: Option<IpAddr>,
        first: Option<(SendStream, RecvStream)>,
    ) -> Result<Connection, TransportError> {
        let chain = quic.peer_identity().and_then(|chain| chain.downcast::<Vec<CertificateDer<'static>>>().ok());
        let own = chain.as_ref().and_then(|chain| chain.first());
        let peer = own.and_then(|own| trust::identity_in(own).ok().zip(trust::serial_in(own).ok()));
        let (peer, serial) = peer.ok_or_else(|| TransportError::failed("the peer showed no credential"))?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Connection(Arc::new(Shared {
            id,
            quic,
            peer,
            serial,
            local_ip,
            first: Mutex::new(first),
            reason: OnceLock::new(),
        })))
    }

    /// Who the peer's certificate says it is.
    pub fn peer(&self) -> &Identity {
        &self.0.peer
    }

    /// The serial number of that certificate.
    pub(crate) fn serial(&self) -> &str {
        &self.0.serial
    }

    /// The peer's address.
    pub fn remote(&self) -> SocketAddr {
        address::canonical(self.0.quic.remote_address())
    }

    /// This host's address on the path to the peer.
    pub fn local_ip(&self) -> Option<IpAddr> {
        self.0.local_ip
    }

    /// A number that no other connection of this process has had.
    pub fn id(&self) -> usize {
        self.0.id
    }

    /// Opens a stream, waiting while too many are open. The peer learns of it with its first frame. Cancel-safe.
    ///
    /// # Errors
    /// If the connection has ended.
    pub async fn open(&self) -> Result<(Writer, Reader), TransportError> {
        let first = self.0.first.lock().unwrap_or_else(PoisonError::into_inner).take();
        match first {
            Some(first) if !self.is_closed() => self.framed(Ok(first)),
            _ => self.framed(self.0.quic.open_bi().await),
        }
    }

    /// The next stream that the peer opens. Cancel-safe.
    ///
    /// # Errors
    /// If the connection has ended.
    pub async fn accept(&self) -> Result<(Writer, Reader), TransportError> {
        self.framed(self.0.quic.accept_bi().await)
    }

    fn framed(
        &self,
        stream: Result<(SendStream, RecvStream), ConnectionError>,
    ) -> Result<(Writer, Reader), TransportError> {
        let (send, receive) = stream.map_err(|error| self.explain(error))?;
        Ok((Writer::new(send, self.clone()), Reader::new(receive, self.clone())))
    }

    /// Closes at once, dropping data on its way. The first 1,000 bytes of `reason` show in errors at both ends.
    pub fn close(&self, reason: &str) {
        if !self.is_closed() {
            let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
            self.0.reason.get_or_init(|| printable(reason).into_owned());
            self.0.quic.close(0u32.into(), reason.as_bytes());
        }
    }

    /// Whether it has ended.
    pub fn is_closed(&self) -> bool {
        self.0.quic.close_reason().is_some()
    }

    /// Waits for the end, and gives its cause. Cancel-safe.
    pub async fn closed(&self) -> TransportError {
        self.explain(self.0.quic.closed().await)
    }

    pub(super) fn explain(&self, error: ConnectionError) -> TransportError {
        match (error, self.0.reason.get()) {
            (ConnectionError::LocallyClosed, Some(reason)) => TransportError::Closed(reason.clone()),
            (error, _) => TransportError::from_quic(error, self.remote()),
        }
    }
}
