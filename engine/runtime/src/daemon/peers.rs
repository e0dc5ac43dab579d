//! Where the ranger and the relays are, and how a stream to one is opened.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cairn_core::node::Peer;
use cairn_proto::wire::{self, hello::Purpose};

use super::{PROTOCOL, lock};
use crate::transport::{Connection, Endpoint, Reader, TransportError, Writer};
use crate::trust::Role;

#[derive(Default)]
pub(super) struct Peers {
    name: Arc<str>,
    endpoint: Option<Endpoint>,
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

    pub fn set_way(&self, way: Option<Connection>) {
        *lock(&self.way) = way;
    }

    pub fn set_relays(&self, relays: BTreeMap<String, String>) {
        *lock(&self.relays) = relays;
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
            connection.close("the relay gives no sign of life");
            self.way()
                .filter(|way| way.remote() == connection.remote())
                .inspect(|way| way.close("the relay gives no sign of life"));
        }
    }
}
