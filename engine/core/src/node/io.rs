//! What a node is told, and what it asks of the shell around it.

use std::sync::Arc;
use std::time::Duration;

use cairn_proto::{Batch, Time, wire};
use cairn_spies::{Sample, SpyError};

use super::{Epoch, Parcel, Plan};
use crate::graph::SpyDef;
use crate::sink;

/// A link that this node dialled, to send on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uplink(pub u64);

/// A link that a sender dialled. The shell numbers them from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Downlink(pub u64);

/// One instance of a spy, from when it is built until it is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpyId(pub u64);

/// Where a bridge sends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Peer {
    /// The ranger.
    Ranger,
    /// The relay of this name.
    Relay(String),
}

impl std::fmt::Display for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(if let Peer::Relay(name) = self { name } else { "ranger" })
    }
}

/// Something that has happened. A link delivers in order until it closes.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Input {
    /// The node's deadline has come.
    Timeout,
    /// Switch to this plan, with these standing orders.
    Run(Arc<Plan>, wire::Standing),
    /// The answer to [`Effect::NeedPlan`]. `None` if the ranger does not have it.
    Plan(Epoch, Option<Arc<Plan>>),
    Standing(wire::Standing),
    Taps(Vec<wire::Tap>),
    Zoom(wire::ZoomOrder),
    /// The ranger can be reached, or no longer can.
    RangerPresent(bool),
    /// There is news of where peers are, so those that could not be reached are worth dialling now.
    Redial,
    /// On the ranger: a patrol is known and connected or not, or with `None` is forgotten.
    Patrol {
        host: String,
        connected: Option<bool>,
    },
    /// The result of [`Effect::Read`].
    Sampled {
        spy: SpyId,
        sample: Sample,
        error: Option<SpyError>,
        cpu: Duration,
    },
    /// An [`Effect::Dial`] has succeeded.
    Connected(Uplink),
    /// A dial has failed or a link has closed, and why.
    UplinkClosed(Uplink, String),
    Reply(Uplink, wire::Reply),
    /// A sender has connected. With `only_host`, its credential speaks for that host alone.
    Accepted {
        link: Downlink,
        only_host: Option<String>,
    },
    DownlinkClosed(Downlink),
    /// A parcel, or with `None` a request for a sign of life.
    Forward(Downlink, Option<Parcel>),
    Sink(SinkId, SinkEvent),
    /// Stop sampling, deliver what is held, and then give [`Effect::Stopped`].
    Stop,
    /// After `Stop`: wait for other hosts no longer.
    Hurry,
}

/// One opening of a sink, until it is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SinkId(pub u64);

/// News of a sink.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SinkEvent {
    /// Once, first: the checkpoint of its last commit.
    Ready(Option<Vec<u8>>),
    /// The commit of this number is safe.
    Committed(u64),
    /// It is not taking records, and why. The shell keeps trying.
    Failed(String),
    /// It works again.
    Recovered,
}

/// A request to read a spy once. The shell builds the spy if it has not yet.
#[derive(Clone, Debug)]
pub struct Read {
    /// Which instance.
    pub spy: SpyId,
    /// The tick.
    pub time: Time,
    /// What the records stand for, if the spy runs on ticks.
    pub interval: Option<Duration>,
    pub(super) plan: Arc<Plan>,
    pub(super) index: usize,
}

impl Read {
    /// The spy's section.
    pub fn def(&self) -> &SpyDef {
        &self.plan.graph.spies[self.index]
    }
}

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Level {
    Info,
    Warning,
}

/// Something for the shell to do.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Effect {
    Read(Read),
    DropSpy(SpyId),
    /// End the wait of the spy that keeps to its own interval, since that has changed.
    Nudge,
    Dial(Uplink, Peer),
    /// Close a link. If it is `dead`, the peer has stopped answering.
    HangUp {
        link: Uplink,
        dead: bool,
    },
    /// Send a parcel, or with `None` ask for a sign of life.
    Forward(Uplink, Option<Parcel>),
    Reply(Downlink, wire::Reply),
    /// Open a sink. If this one is open already, a deploy has changed it, and what it has not committed moves along.
    OpenSink {
        sink: SinkId,
        name: String,
        blueprint: sink::Blueprint,
    },
    Write(SinkId, Batch),
    Commit {
        sink: SinkId,
        number: u64,
        checkpoint: Vec<u8>,
    },
    CloseSink(SinkId),
    /// Ask the ranger for a plan that a parcel or the spool names.
    NeedPlan(Epoch),
    /// The set of plans in use has changed. A ranger that starts again should load them all.
    PlansInUse(Vec<Epoch>),
    /// Records for a subscriber.
    Tapped(u64, Batch),
    /// Tell the ranger, if it can be reached.
    Notify(wire::notice::What),
    Log(Level, String),
    /// Every spy that was running has ended.
    SpiesEnded,
    /// After [`Input::Stop`]: nothing more can be delivered.
    Stopped,
}

/// Where bridges with `disk = true` keep records. Calls are made on the node's thread, so they must be quick.
pub trait Spool: Send {
    /// Stores an entry and gives its key. Keys grow.
    fn append(&mut self, head: &[u8], body: &[u8]) -> Result<u64, String>;

    /// An entry's body.
    fn read(&mut self, key: u64) -> Result<Vec<u8>, String>;

    /// Frees an entry.
    fn remove(&mut self, key: u64);

    /// Once, at the start: what an earlier run left, oldest first, as key, head and the body's length.
    fn recover(&mut self) -> Vec<(u64, Vec<u8>, usize)>;
}
