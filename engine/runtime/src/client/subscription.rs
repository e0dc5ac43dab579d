//! A live view of one stream.

use std::sync::Arc;
use std::time::Duration;

use cairn_proto::codec::Decoder;
use cairn_proto::{Batch, Record, wire};

use super::driver::Driver;
use crate::Error;
use crate::transport::{Reader, TransportError, Writer};

/// Which records to subscribe to. They are chosen on the hosts that have the stream, so no other crosses the network.
#[derive(Clone, Debug)]
pub struct Tap {
    stream: String,
    hosts: Option<String>,
    condition: Option<String>,
    carried: String,
    fields: Vec<String>,
}

impl Tap {
    /// Every record of a stream of the deployed graph.
    pub fn new(stream: impl Into<String>) -> Tap {
        Tap { stream: stream.into(), hosts: None, condition: None, carried: String::new(), fields: Vec::new() }
    }

    /// Only the records about these hosts.
    pub fn on(self, hosts: impl Into<String>) -> Tap {
        Tap { hosts: Some(hosts.into()), ..self }
    }

    /// Only the records for which this expression is true.
    pub fn filter(self, condition: impl Into<String>) -> Tap {
        Tap { condition: Some(condition.into()), ..self }
    }

    /// Only the key fields and these.
    #[doc(hidden)]
    pub fn fields(self, fields: Vec<String>) -> Tap {
        Tap { fields, ..self }
    }

    /// The same records, taken from a bridge that carries them.
    #[doc(hidden)]
    pub fn behind(self, bridge: impl Into<String>) -> Tap {
        Tap { stream: bridge.into(), carried: self.stream, ..self }
    }

    pub(super) fn into_wire(self) -> Result<wire::Tap, Error> {
        if self.condition.as_ref().is_some_and(|condition| condition.trim().is_empty()) {
            return Err(Error::new("the condition is empty"));
        }
        let (hosts, condition) = (super::given(self.hosts.as_deref())?, self.condition.unwrap_or_default());
        Ok(wire::Tap { id: 0, stream: self.stream, hosts, condition, carried: self.carried, fields: self.fields })
    }
}

/// Some records of a subscription.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Delivery {
    /// The records. Each host's are in order.
    pub batches: Vec<Batch>,
    /// How many records were dropped since the last delivery, because the subscriber or the network was too slow.
    /// What a host makes while it is cut off from the ranger is neither sent nor counted.
    pub missed: u64,
}

impl Delivery {
    /// The records, one by one.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.batches.iter().flat_map(Batch::records)
    }
}

/// Gives a stream's records as they come. It ends when the ranger stops, or a deploy removes the stream or a field
/// that the condition needs, and with an error when the connection is lost. Dropping it unsubscribes.
#[derive(Debug)]
pub struct Subscription {
    /// The writer is kept because its end tells the ranger that the subscriber has gone.
    stream: Option<(Writer, Reader)>,
    decoder: Decoder,
    ended: Option<String>,
    unreachable: String,
    driver: Arc<Driver>,
}

impl Subscription {
    pub(super) fn new(driver: Arc<Driver>, writer: Writer, reader: Reader, unreachable: String) -> Subscription {
        Subscription { stream: Some((writer, reader)), decoder: Decoder::default(), ended: None, unreachable, driver }
    }

    /// Like [`next`](Iterator::next), but gives an empty delivery if nothing has come within `patience`.
    pub fn next_within(&mut self, patience: Duration) -> Option<Result<Delivery, Error>> {
        let stream = self.stream.take()?;
        Some(self.receive(stream, patience))
    }

    /// The hosts with this stream that did not answer when it began, as a host list. They send when they return.
    pub fn unreachable(&self) -> &str {
        &self.unreachable
    }

    /// Why it has ended, if the ranger has ended it.
    pub fn ended(&self) -> Option<&str> {
        self.ended.as_deref()
    }

    fn receive(&mut self, (writer, mut reader): (Writer, Reader), patience: Duration) -> Result<Delivery, Error> {
        let reading = async move { (tokio::time::timeout(patience, reader.next::<wire::Tapped>()).await, reader) };
        let (frame, reader) = self.driver.wait(reading)?;
        let frame = frame
            .unwrap_or_else(|_| Ok(Some(wire::Tapped::default())))
            .and_then(|frame| frame.ok_or(TransportError::Abandoned));
        let frame = frame.map_err(|error| Error::new(format!("lost the ranger: {error}")))?;
        let batches = self.decoder.decode(frame.batches).map_err(Error::new)?;
        if frame.ended.is_empty() {
            self.stream = Some((writer, reader));
        } else {
            self.ended = Some(frame.ended);
        }
        Ok(Delivery { batches, missed: frame.missed })
    }
}

impl Iterator for Subscription {
    type Item = Result<Delivery, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_within(Duration::MAX)
    }
}
