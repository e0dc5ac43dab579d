//! Accepts connections and streams, for the ranger and for relays, and works out who is calling.

use std::sync::Arc;
use std::time::Duration;

use cairn_core::graph::{MAX_GRAPH_BYTES, check_host_name};
use cairn_proto::text::printable;
use cairn_proto::wire;
use tokio::sync::Semaphore;

use super::PROTOCOL;
use crate::transport::TransportError::{Expired, OtherCluster, PeerExpired, PeerRevoked, Revoked, Version};
use crate::transport::{Connection, Endpoint, MAX_FRAME, Reader, TransportError, Writer};
use crate::trust::Role;

/// The largest first frame is a deploy.
const MAX_HELLO: usize = 2 * MAX_GRAPH_BYTES;
const HELLO_WAIT: Duration = Duration::from_secs(10);
/// How many handshakes run at once. Further dialers are told to come back, or a crowd would wait in line until every one of
/// them had timed out. A slow handshake gives up its turn, so that a few silent dialers cannot shut the door.
const HANDSHAKES: usize = 256;
const TURN: Duration = Duration::from_secs(1);

/// Gives each stream, with its first frame, to a task of its own.
pub(super) async fn serve<F>(
    endpoint: Endpoint,
    handle: impl Fn(wire::Hello, Writer, Reader) -> F + Clone + Send + 'static,
) where
    F: Future<Output = ()> + Send,
{
    let handshakes = Arc::new(Semaphore::new(HANDSHAKES));
    while let Some(incoming) = endpoint.accept().await {
        let Ok(turn) = handshakes.clone().try_acquire_owned() else { continue };
        let handle = handle.clone();
        tokio::spawn(async move {
            let (remote, mut handshake) = (incoming.remote(), Box::pin(incoming.finish()));
            let prompt = tokio::time::timeout(TURN, &mut handshake).await.ok();
            drop(turn);
            let connection = match if let Some(result) = prompt { result } else { handshake.await } {
                Ok(connection) => connection,
                Err(
                    error @ (OtherCluster(_) | PeerExpired(_) | Expired(_) | PeerRevoked(_) | Revoked(_) | Version(_)),
                ) => {
                    return tracing::warn!("refused a connection: {error}");
                }
                // A dialer that has found another way, or is stopping, gives up in mid-handshake.
                Err(error) => return tracing::debug!("no connection with {remote}: {error}"),
            };
            while let Ok((writer, mut reader)) = connection.accept().await {
                let handle = handle.clone();
                tokio::spawn(async move {
                    if let Some(hello) = hello(&mut reader).await {
                        handle(hello, writer, reader).await;
                    }
                });
            }
        });
    }
}

async fn hello(reader: &mut Reader) -> Option<wire::Hello> {
    reader.set_limit(MAX_HELLO);
    let hello = tokio::time::timeout(HELLO_WAIT, reader.next::<wire::Hello>()).await.ok()?;
    let hello = hello.map_err(|error| note(Err(error), reader.connection())).ok()??;
    reader.set_limit(MAX_FRAME);
    if hello.forwarded.is_some() && reader.connection().peer().role == Role::Relay {
        reader.set_tunnelled();
    }
    if hello.version < PROTOCOL || hello.purpose.is_none() {
        let why = format!("the stream asks for nothing that version {PROTOCOL} of the protocol knows");
        note(Err(reader.reject(why)), reader.connection());
        return None;
    }
    Some(hello)
}

/// Answers a checkup.
pub(super) async fn tell_health(endpoint: Option<&Endpoint>, adrift: bool, mut writer: Writer) {
    if let Some(endpoint) = endpoint {
        writer.put(&wire::Health { adrift, ..endpoint.health().await });
        _ = writer.finish().await;
    }
}

/// Logs the end of a stream, if it was the peer's fault.
pub(super) fn note(result: Result<(), TransportError>, connection: &Connection) {
    if let Err(error @ TransportError::BadFrame(_)) = result {
        tracing::warn!("cut off the {} at {}: {error}", connection.peer(), connection.remote());
    }
}

/// The daemon at the far end of a stream, which may have come through relays.
pub(super) struct Caller {
    pub host: String,
    /// What the first receiver learnt from its connection. `relay` is empty if that is this one.
    pub facts: wire::Forwarded,
}

impl Caller {
    /// Closes the connection if its credential does not back what `hello` claims.
    pub fn of(hello: &wire::Hello, connection: &Connection) -> Option<Caller> {
        let (peer, host) = (connection.peer(), printable(&hello.host));
        let refusal = match (&hello.forwarded, check_host_name(&hello.host)) {
            (None, _) if peer.role == Role::Ranger && hello.host == super::ranger::NAME => None,
            (_, Err(why)) => Some(format!("`{host}` cannot be a host's name: {why}")),
            (Some(_), _) if peer.role != Role::Relay => {
                Some(format!("the {peer} may not forward other hosts' streams"))
            }
            (None, _) if !peer.speaks_for(&hello.host) => {
                Some(format!("the {peer} does not speak for the host `{host}`"))
            }
            _ => None,
        };
        if let Some(refusal) = refusal {
            tracing::warn!("refused a stream from {}: {refusal}", connection.remote());
            connection.close(&refusal);
            return None;
        }
        let facts = hello.forwarded.clone().unwrap_or_else(|| wire::Forwarded {
            relay: String::new(),
            ip: connection.remote().ip().to_string(),
            may_relay: peer.role.serves(),
            named: peer.name.is_some(),
        });
        Some(Caller { host: hello.host.clone(), facts })
    }

    /// The one host whose records it may send, if it is held to one.
    pub fn only_host(&self) -> Option<String> {
        (self.facts.named && !self.facts.may_relay).then(|| self.host.clone())
    }
}
