//! Dials and accepts connections.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use cairn_proto::text::printable;
use cairn_proto::wire;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::keys::Keys;
use super::settings::{self, CONNECT_TIMEOUT, IDLE_TIMEOUT};
use super::{Connection, TransportError, address};
use crate::trust::{Credential, Identity};

/// The start that each address of a name has over the next.
const STAGGER: Duration = Duration::from_millis(100);
/// The same for each of several names.
const NEXT_ADDRESS: Duration = Duration::from_millis(300);
/// How long closing waits for its last packets.
const CLOSE_WAIT: Duration = Duration::from_millis(250);
const SHUTTING_DOWN: &str = "shutting down";

/// A credential and its UDP sockets. Clones share them. It works inside a tokio runtime only.
#[derive(Clone, Debug)]
pub struct Endpoint(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    keys: Arc<Keys>,
    listener: Option<Socket>,
    /// The bytes that the kernel has allowed the listener.
    receive_buffer: Option<u64>,
    /// At most four: loopback and wildcard, for each family. `None` once closed.
    dialers: Mutex<Option<Vec<Socket>>>,
}

#[derive(Debug)]
struct Socket {
    address: SocketAddr,
    quic: quinn::Endpoint,
}

impl Socket {
    fn bind(
        address: SocketAddr,
        credential: &Credential,
        server: Option<quinn::ServerConfig>,
    ) -> Result<Socket, TransportError> {
        let bound = settings::bind(address, credential, server);
        let socket = bound.and_then(|quic| Ok(Socket { address: quic.local_addr()?, quic }));
        socket.map_err(|error| TransportError::Socket(format!("cannot bind UDP address {address}: {error}")))
    }
}

impl Endpoint {
    /// An endpoint that accepts on `address`, and dials too.
    ///
    /// # Errors
    /// If the address cannot be bound, or the credential is not a ranger's or a relay's.
    pub fn listen(address: SocketAddr, credential: &Credential) -> Result<Endpoint, TransportError> {
        let role = credential.identity().role;
        if !role.serves() {
            return Err(TransportError::CannotServe(role));
        }
        let keys = Keys::new(credential)?;
        let listener = Socket::bind(address, credential, Some(keys.server(credential)?))?;
        Ok(Endpoint::new(keys, Some(listener)))
    }

    /// An endpoint that only dials. It binds a socket when it first needs one, and on loopback if the target is there.
    ///
    /// # Errors
    /// If TLS cannot use the credential.
    pub fn client(credential: &Credential) -> Result<Endpoint, TransportError> {
        Ok(Endpoint::new(Keys::new(credential)?, None))
    }

    fn new(keys: Arc<Keys>, listener: Option<Socket>) -> Endpoint {
        let receive_buffer = listener.as_ref().and_then(|_| settings::receive_buffer());
        Endpoint(Arc::new(Shared { keys, listener, receive_buffer, dialers: Mutex::new(Some(Vec::new())) }))
    }

    /// Makes it take up a renewed credential from the file that its own came from.
    pub(crate) fn following_file(self) -> Endpoint {
        self.0.keys.follows_file.store(true, Ordering::Relaxed);
        self
    }

    /// The one that its next connection shows.
    pub(crate) fn credential(&self) -> Credential {
        self.0.keys.credential()
    }

    async fn renew(&self) {
        self.0.keys.renew(self.0.listener.as_ref().map(|listener| listener.quic.clone())).await;
    }

    async fn renew_if_due(&self) {
        if self.0.keys.is_due() {
            self.renew().await;
        }
    }

    /// Closes the connections of the credentials with these serial numbers, and refuses them from now on.
    pub(crate) fn revoke(&self, serials: impl IntoIterator<Item = String>) {
        self.0.keys.revoked.add(serials);
    }

    pub(crate) fn has_revoked(&self, serial: &str) -> bool {
        self.0.keys.revoked.has(serial)
    }

    /// Its state, once it has looked for a renewed credential.
    pub(crate) async fn health(&self) -> wire::Health {
        self.renew().await;
        let credential = self.credential();
        wire::Health {
            time: crate::clock::now().wall.0,
            software: crate::VERSION.into(),
            serial: credential.serial().into(),
            expires: credential.expires().0,
            receive_buffer: self.0.receive_buffer,
            ..Default::default()
        }
    }

    /// Where it listens, if it does.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.listener.as_ref().map(|listener| listener.address)
    }

    /// The next peer to knock, or `None` if the endpoint is closed or does not listen. Cancel-safe.
    pub async fn accept(&self) -> Option<Incoming> {
        self.0.listener.as_ref()?.quic.accept().await.map(|incoming| Incoming(incoming, self.clone()))
    }

    /// Dials a ranger or relay of this cluster at a host name or IP address, with an optional port. When this returns,
    /// each end has accepted the other's credential.
    ///
    /// # Errors
    /// If no address of the name has answered within 3 s, or accepted within 12 s. A busy peer gets that long because
    /// giving up would throw its work away, and bring it more. A refusal is reported ahead of silence.
    pub async fn connect(&self, address: &str) -> Result<Connection, TransportError> {
        self.renew_if_due().await;
        let (began, answered) = (Instant::now(), Arc::new(OnceLock::new()));
        let mut deadline = began + CONNECT_TIMEOUT;
        let slow =
            |_| TransportError::Address(format!("cannot resolve `{}`: the look-up timed out", printable(address)));
        let targets = timeout_at(deadline, address::resolve(address)).await.map_err(slow)??;
        let silence =
            TransportError::NoAnswer(targets.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(" or "));

        // Nobody refuses a UDP packet, so the addresses race instead of taking turns.
        let mut attempts = JoinSet::new();
        for (place, target) in (0..).zip(targets) {
            let (endpoint, answered) = (self.clone(), answered.clone());
            attempts.spawn(async move {
                if place > 0 {
                    sleep(STAGGER * place).await;
                }
                endpoint.dial(target, &answered).await
            });
        }
        let (mut refusal, mut unreachable) = (None, None);
        loop {
            match timeout_at(deadline, attempts.join_next()).await {
                Ok(Some(attempt)) => match attempt.map_err(TransportError::failed).flatten() {
                    Ok(connection) => return Ok(connection),
                    Err(error @ TransportError::Socket(_)) => unreachable = unreachable.or(Some(error)),
                    Err(error) => refusal = refusal.or(Some(error)),
                },
                Ok(None) => return Err(refusal.or(unreachable).unwrap_or(silence)),
                Err(_) => match (&refusal, answered.get()) {
                    (None, Some(_)) if deadline < began + IDLE_TIMEOUT => deadline = began + IDLE_TIMEOUT,
                    (_, slow) => return Err(refusal.or(slow.copied().map(TransportError::Busy)).unwrap_or(silence)),
                },
            }
        }
    }

    /// Dials each address in turn, without waiting long for one that is silent, and gives the first connection to a
    /// peer that `fits`, with its address's place in the list.
    ///
    /// # Errors
    /// If there is none. A refusal is reported ahead of silence.
    pub async fn connect_any(
        &self,
        addresses: &[String],
        fits: impl Fn(&Identity) -> bool,
    ) -> Result<(usize, Connection), TransportError> {
        let (mut untried, mut attempts) = (addresses.iter().cloned().enumerate(), JoinSet::new());
        let mut failure = None;
        loop {
            if let Some((at, address)) = untried.next() {
                let endpoint = self.clone();
                attempts.spawn(async move { endpoint.connect(&address).await.map(|connection| (at, connection)) });
            }
            let error = match timeout(NEXT_ADDRESS, attempts.join_next()).await {
                Ok(Some(attempt)) => match attempt.map_err(TransportError::failed).flatten() {
                    Ok(found) if fits(found.1.peer()) => return Ok(found),
                    Ok((_, other)) => TransportError::Address(format!(
                        "{} is a {}, not the ranger",
                        other.remote(),
                        other.peer().role
                    )),
                    Err(error) => error,
                },
                Ok(None) => {
                    return Err(failure.unwrap_or_else(|| TransportError::Address("no address was given".into())));
                }
                Err(_) => continue,
            };
            failure = failure.filter(|first| !matches!(first, TransportError::NoAnswer(_))).or(Some(error));
        }
    }

    async fn dial(&self, target: SocketAddr, answered: &OnceLock<SocketAddr>) -> Result<Connection, TransportError> {
        let (quic, source) = self.socket_for(target)?;
        // The name is neither sent nor checked.
        let connecting = quic.connect_with(self.0.keys.client(), target, "cairn").map_err(TransportError::failed)?;
        let lost = |error| TransportError::from_quic(error, target);
        let connection = connecting.await.map_err(lost)?;
        _ = answered.set(target);
        // In TLS 1.3 a dialer is done before the server has seen its certificate. Being granted a stream is the proof.
        let first = connection.open_bi().await.map_err(lost)?;
        self.0.keys.revoked.watch(Connection::new(connection, Some(source), Some(first))?)
    }

    /// A socket that reaches `target`, and the address that its packets will come from.
    fn socket_for(&self, target: SocketAddr) -> Result<(quinn::Endpoint, IpAddr), TransportError> {
        let local: IpAddr = match target {
            _ if target.ip().is_loopback() => address::loopback_like(target),
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        // Connecting a UDP socket asks the kernel for the route, and sends nothing.
        let route =
            UdpSocket::bind((local, 0)).and_then(|probe| probe.connect(target).and_then(|()| probe.local_addr()));
        let source = route.map_err(|error| TransportError::Socket(format!("cannot reach {target}: {error}")))?.ip();

        let mut dialers = self.dialers();
        let dialers = dialers.as_mut().ok_or_else(|| TransportError::Closed(SHUTTING_DOWN.into()))?;
        let fits = |socket: &&Socket| {
            let ip = socket.address.ip();
            ip.is_ipv4() == source.is_ipv4() && (ip.is_unspecified() || ip == source)
        };
        if let Some(socket) = self.0.listener.iter().chain(dialers.iter()).find(fits) {
            return Ok((socket.quic.clone(), source));
        }
        let socket = Socket::bind((local, 0).into(), &self.credential(), None)?;
        let quic = socket.quic.clone();
        dialers.push(socket);
        Ok((quic, source))
    }

    fn dialers(&self) -> MutexGuard<'_, Option<Vec<Socket>>> {
        self.0.dialers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Closes every connection and tells the peers, which takes at most 250 ms. Data on its way is dropped, so
    /// [`finish`](super::Writer::finish) streams first.
    pub async fn close(&self) {
        let dialers = self.dialers().take().unwrap_or_default();
        let sockets = || self.0.listener.iter().chain(&dialers);
        sockets().for_each(|socket| socket.quic.close(0u32.into(), SHUTTING_DOWN.as_bytes()));
        let deadline = Instant::now() + CLOSE_WAIT;
        for socket in sockets() {
            _ = timeout_at(deadline, socket.quic.wait_idle()).await;
        }
    }
}

/// A peer that has knocked and proven nothing yet. Dropping it refuses the peer.
#[derive(Debug)]
pub struct Incoming(quinn::Incoming, Endpoint);

impl Incoming {
    /// Where the packet claims to come from.
    pub fn remote(&self) -> SocketAddr {
        address::canonical(self.0.remote_address())
    }

    /// Runs the handshake. The peer can draw this out for 12 s, so give it a task of its own.
    ///
    /// # Errors
    /// If either end refuses the other, or time runs out.
    pub async fn finish(self) -> Result<Connection, TransportError> {
        let (remote, local_ip) = (self.remote(), self.0.local_ip().map(|ip| ip.to_canonical()));
        self.1.renew_if_due().await;
        let handshake = timeout(IDLE_TIMEOUT, self.0).await.map_err(|_| TransportError::TimedOut)?;
        let quic = handshake.map_err(|error| TransportError::from_quic(error, remote))?;
        let connection = self.1.0.keys.revoked.watch(Connection::new(quic.clone(), local_ip, None)?)?;
        settings::admit(&quic, connection.peer().role);
        Ok(connection)
    }
}
