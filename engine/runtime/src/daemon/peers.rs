//! Where the ranger and the relays are, and how a stream to one is opened.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairn_core::node::Peer;
use cairn_proto::wire::{self, hello::Purpose};
use tokio::time::{sleep, timeout};

use super::{PROTOCOL, lock};
use crate::transport::{Connection, Endpoint, Reader, TransportError, Writer};
use crate::trust::Role;

/// How often a patrol asks the relay that it has joined through for a sign of life. A relay asks more often, since
/// others depend on its way.
const ASK_EVERY: Duration = Duration::from_millis(2500);
const RELAY_ASKS_EVERY: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(2);
const DEAD: &str = "the relay gives no sign of life";

#[derive(Default)]
pub(super) struct Peers {
    name: Arc<str>,
    pub endpoint: Option<Endpoint>,
    /// While the patrol has joined: its connection to the ranger, or to a relay that leads there.
    way: Mutex<Option<Connection>>,
    relays: Mutex<BTreeMap<String, String>>,
}

impl Peers {
    pub fn new(name: Arc<str>, endpoint: Option<Endpoint>) -> Arc<Peers> {
        Arc::new(Peers { name, endpoint, ..Peers::default() })
    }

    pub fn way(&self) -> Option<Connection> {
        lock(&self.way).clone()
    }

    pub fn set_way(self: &Arc<Self>, way: Option<Connection>) {
        if let Some(relay) = way.clone().filter(|way| way.peer().role == Role::Relay) {
            tokio::spawn(self.clone().watch(relay));
        }
        *lock(&self.way) = way;
    }

    /// Closes a way through a relay when that falls silent. A node notices only while it has records to send there, and
    /// QUIC takes 12 s or more, in which this host and all behind it would be cut off.
    async fn watch(self: Arc<Self>, relay: Connection) {
        let listens = self.endpoint.as_ref().is_some_and(|endpoint| endpoint.local_addr().is_some());
        let ask = async {
            let (mut writer, mut reader) = self.open(&relay, Purpose::LinkToRanger(false)).await.ok()?;
            loop {
                sleep(if listens { RELAY_ASKS_EVERY } else { ASK_EVERY }).await;
                writer.send(&wire::Forward { parcel: None }).await.ok()?;
                match timeout(PATIENCE, reader.next::<wire::Reply>()).await {
                    Ok(reply) => _ = reply.ok()??,
                    Err(_) => break Some(()),
                }
            }
        };
        if ask.await.is_some() {
            relay.close(DEAD);
        }
    }

    pub fn set_relays(&self, relays: wire::Relays) {
        *lock(&self.relays) = relays.addresses;
        self.endpoint.as_ref().inspect(|endpoint| endpoint.revoke(relays.revoked));
    }

    /// Opens a stream, and says who this is and what the stream is for.
    pub async fn open(&self, connection: &Connection, purpose: Purpose) -> Result<(Writer, Reader), TransportError> {
        let (mut writer, reader) = connection.open().await?;
        let hello =
            wire::Hello { version: PROTOCOL, host: self.name.to_string(), forwarded: None, purpose: Some(purpose) };
        writer.send(&hello).await?;
        Ok((writer, reader))
    }

    /// Opens a bridge's link.
    pub async fn dial(&self, peer: &Peer) -> Result<(Writer, Reader), String> {
        let connection = match peer {
            Peer::Ranger => self.way().ok_or("it cannot be reached")?,
            Peer::Relay(name) => {
                let address = lock(&self.relays).get(name).cloned();
                let (address, endpoint) = address.zip(self.endpoint.as_ref()).ok_or("it has not joined as a relay")?;
                let connection = endpoint.connect(&address).await.map_err(|error| error.to_string())?;
                let found = connection.peer();
                if found.role != Role::Relay || !found.speaks_for(name) {
                    return Err(format!("at {address} there is the {found}"));
                }
                connection
            }
        };
        self.open(&connection, Purpose::LinkToRanger(*peer == Peer::Ranger)).await.map_err(|error| error.to_string())
    }

    /// Leaves a dead relay at once, so that the patrol looks for another way to the ranger too. A ranger that is only
    /// slow must not get every patrol's handshake on top.
    pub fn hung_up(&self, connection: &Connection, dead: bool) {
        if dead && connection.peer().role == Role::Relay {
            connection.close(DEAD);
            self.way().filter(|way| way.remote() == connection.remote()).inspect(|way| way.close(DEAD));
        }
    }
}
