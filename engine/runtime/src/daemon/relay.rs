//! What a patrol that listens does with a stream: it takes a bridge's records, and passes all else on to the ranger.

use std::sync::Arc;

use cairn_proto::wire::{self, hello::Purpose};

use super::handle::Handle;
use super::links;
use super::peers::Peers;
use super::server::{self, Caller};
use crate::transport::{Reader, Writer, splice};

pub(super) struct Relay {
    pub name: String,
    pub station: Handle,
    pub peers: Arc<Peers>,
}

impl Relay {
    pub async fn serve(self: Arc<Self>, mut hello: wire::Hello, writer: Writer, reader: Reader) {
        let connection = reader.connection().clone();
        if matches!(hello.purpose, Some(Purpose::Request(_))) {
            return connection.close("this is a relay; clients connect to the ranger itself");
        } else if matches!(hello.purpose, Some(Purpose::Checkup(_))) {
            return server::tell_health(self.peers.endpoint.as_ref(), self.peers.way().is_none(), writer).await;
        }
        let Some(mut caller) = Caller::of(&hello, &connection) else { return };
        if hello.purpose == Some(Purpose::LinkToRanger(false)) {
            return links::downlink(writer, reader, caller.only_host(), &self.station).await;
        }
        if caller.facts.relay.is_empty() {
            caller.facts.relay.clone_from(&self.name);
        }
        hello.forwarded = Some(caller.facts);
        // A relay has a way only once it has joined, so relays that list each other cannot form a ring.
        let onward = async { self.peers.way()?.open().await.ok() };
        let Some(mut onward) = onward.await else {
            return connection.close(&format!("the relay {} cannot reach the ranger", self.name));
        };
        if matches!(hello.purpose, Some(Purpose::Join(_))) {
            [&writer, &onward.0].into_iter().for_each(|writer| writer.set_priority(1));
        }
        onward.0.put(&hello);
        splice((writer, reader), onward).await;
    }
}
