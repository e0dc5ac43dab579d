//! A graph that has passed its check.

use std::sync::Arc;
use std::time::Duration;

use cairn_proto::kind::{Problem, Shape};
use indexmap::IndexMap;

use super::{Diagnostic, HostSet};
use crate::expr::Expr;
use crate::{sink, stones};

/// A checked graph file.
#[derive(Debug)]
pub struct Graph {
    /// The file's text, which is what travels and what is stored.
    pub text: Arc<str>,
    /// The groups under `[nodes]`.
    pub groups: IndexMap<String, HostSet>,
    /// The spies, in the file's order.
    pub spies: Vec<SpyDef>,
    /// The stones. Each comes after all that it reads.
    pub stones: Vec<StoneDef>,
    /// Every stream, in the order of its producer, spies first. A [`StreamId`] is a position here.
    pub streams: Vec<Stream>,
    /// The zooms, in the file's order.
    pub zooms: Vec<ZoomDef>,
    /// What is allowed and probably not meant.
    pub warnings: Vec<Diagnostic>,
}

impl Graph {
    /// The stream of this name.
    pub fn stream(&self, name: &str) -> Result<StreamId, Problem> {
        find("stream", name, self.streams.iter().map(|stream| stream.name.as_str())).map(StreamId).map_err(|problem| {
            match self.stones.iter().find(|stone| stone.name == name) {
                Some(stone) => stone.not_a_stream(&self.streams),
                None => problem,
            }
        })
    }

    /// The position in [`spies`](Self::spies) of the spy of this name.
    pub fn spy(&self, name: &str) -> Result<usize, Problem> {
        find("spy", name, self.spies.iter().map(|spy| spy.name.as_str()))
    }

    /// The position in [`zooms`](Self::zooms) of the zoom of this name.
    pub fn zoom(&self, name: &str) -> Result<usize, Problem> {
        find("zoom", name, self.zooms.iter().map(|zoom| zoom.name.as_str()))
    }

    /// Reads a list of this graph's groups and of host lists.
    pub fn hosts(&self, text: &str) -> Result<HostSet, Problem> {
        HostSet::parse(text, &self.groups)
    }

    /// Some hosts as people know them: by the name of their group, if they are one.
    pub fn describe(&self, hosts: &HostSet) -> String {
        let group = self.groups.iter().find(|(_, group)| *group == hosts && hosts.listed() > 0);
        group.map_or_else(|| hosts.to_string(), |(name, _)| name.clone())
    }

    /// The hosts that its spies run on and its bridges point at.
    pub fn named_hosts(&self) -> HostSet {
        self.streams.iter().fold(HostSet::default(), |all, stream| all.union(&stream.on))
    }

    /// Whether to leave a spy out of what people see: the file does not have it, and nothing reads it.
    pub fn hides(&self, spy: &SpyDef) -> bool {
        let watched = self.zooms.iter().flat_map(|zoom| &zoom.trigger).any(|trigger| trigger.watch == spy.output);
        spy.implicit && !watched && self.streams[spy.output.0].readers.is_empty()
    }
}

fn find<'a>(what: &str, name: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<usize, Problem> {
    names.clone().position(|known| known == name).ok_or_else(|| Problem::unknown(what, name, names))
}

/// A position in [`Graph::streams`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub usize);

/// A hash of all that decides what a spy or stone does, the same on every host and in every version.
///
/// Comments, the order of keys, and spies' `on`, `every` and `enabled` do not count. One that keeps its name and its
/// fingerprint through a deploy keeps its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Fingerprint(pub u64);

/// What emits a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Producer {
    /// A position in [`Graph::spies`].
    Spy(usize),
    /// A position in [`Graph::stones`].
    Stone(usize),
}

/// The output of a spy or stone.
#[derive(Debug)]
pub struct Stream {
    /// Such as `cpu`, `cpu.info` or `levels.hot`.
    pub name: String,
    /// What emits it.
    pub producer: Producer,
    /// The records that it may carry.
    pub shapes: Vec<Shape>,
    /// The hosts on which it exists. For a bridge, those are the receivers.
    pub on: HostSet,
    /// The stones that read it: a position in [`Graph::stones`], and one in that stone's `from`.
    pub readers: Vec<(usize, usize)>,
}

/// One `[spies.NAME]` section.
#[derive(Debug)]
pub struct SpyDef {
    /// Its name.
    pub name: String,
    /// Its kind.
    pub kind: &'static str,
    /// Where it runs.
    pub on: HostSet,
    /// Its interval. Zero means as fast as the graph takes its records.
    pub every: Duration,
    /// Whether it runs with no command or zoom.
    pub enabled: bool,
    /// Whether Cairn added it, so that the file has no section for it.
    pub implicit: bool,
    /// The stream `NAME`.
    pub output: StreamId,
    /// The stream `NAME.info`.
    pub info: Option<StreamId>,
    /// Its further streams, in the order of its outline.
    pub more: Vec<StreamId>,
    /// How to build it.
    pub blueprint: cairn_spies::Blueprint,
    /// Covers its name, kind and the kind's own keys.
    pub fingerprint: Fingerprint,
    /// Its keys as the file gives them.
    pub section: toml::Table,
}

/// One `[stones.NAME]` section.
#[derive(Debug)]
pub struct StoneDef {
    /// Its name.
    pub name: String,
    /// Its kind.
    pub kind: &'static str,
    /// The streams that it reads.
    pub from: Vec<StreamId>,
    /// The stream of each port. A bridge has one, and a sink has none.
    pub outputs: Vec<StreamId>,
    /// Where it runs, which is wherever one of its inputs is. For a bridge, those are the senders.
    pub on: HostSet,
    /// What it is.
    pub body: Body,
    /// Covers its name, kind, keys and the names in `from`; whether it is partial; and for a `merge`, its window's.
    pub fingerprint: Fingerprint,
    /// Its keys as the file gives them.
    pub section: toml::Table,
}

impl StoneDef {
    /// Why the stone's bare name cannot be read, for a stone that has no such stream.
    pub(super) fn not_a_stream(&self, streams: &[Stream]) -> Problem {
        let names =
            |ids: &[StreamId]| ids.iter().map(|id| streams[id.0].name.as_str()).collect::<Vec<_>>().join("`, `");
        if self.outputs.is_empty() {
            Problem::new(format!("`{}` is a sink, and nothing comes out of it", self.name))
                .help(format!("read what it reads: `{}`", names(&self.from)))
        } else {
            Problem::new(format!("`{}` sends each record down one of its routes", self.name))
                .help(format!("name a route: `{}`", names(&self.outputs)))
        }
    }
}

/// The three things that a stone can be.
#[derive(Debug)]
pub enum Body {
    /// It turns records into records.
    Step(stones::Blueprint),
    /// It moves records to another host.
    Bridge(Bridge),
    /// It ends a route.
    Sink(sink::Blueprint),
}

/// The keys of a `bridge`.
#[derive(Clone, Debug)]
pub struct Bridge {
    /// The receivers: the ranger alone, or listed hosts.
    pub to: HostSet,
    /// The longest that a record waits to be sent with others.
    pub flush: Duration,
    /// The most bytes that a sender keeps until they are acknowledged.
    pub spool_bytes: u64,
    /// Whether the hosts where records begin keep them on disk.
    pub spool_on_disk: bool,
}

/// One `[zooms.NAME]` section.
#[derive(Debug)]
pub struct ZoomDef {
    /// Its name.
    pub name: String,
    /// What starts it, besides `cairn zoom start`.
    pub trigger: Option<Trigger>,
    /// The hosts that it covers. `None` is the host of the record that started it.
    pub group: Option<HostSet>,
    /// Whether it covers all the hosts of that record's job instead.
    pub is_of_job: bool,
    /// Whether a job's owner may start it.
    pub is_for_users: bool,
    /// The spies that it turns on or speeds up: a position in [`Graph::spies`], and an interval.
    pub enable: Vec<(usize, Duration)>,
    /// The `buffer` stones that it releases, as positions in [`Graph::stones`].
    pub release: Vec<usize>,
    /// How long it runs.
    pub lasts: Duration,
    /// How long after its end on a host its condition cannot start it there again.
    pub cooldown: Duration,
    /// The most hosts that it runs on at once.
    pub max_hosts: Option<usize>,
    /// Covers all its keys.
    pub fingerprint: Fingerprint,
    /// Its keys as the file gives them.
    pub section: toml::Table,
}

/// The condition that starts a zoom.
#[derive(Debug)]
pub struct Trigger {
    /// The stream that it watches.
    pub watch: StreamId,
    /// What must be true of a record.
    pub when: Expr,
    /// How long it must stay true for one host and key.
    pub hold: Duration,
}
