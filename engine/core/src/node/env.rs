//! What every part of a node shares.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::wire::{self, reply::Answer};
use cairn_proto::{Batch, Now};

use super::builtin::{Costs, Event};
use super::flows::Flows;
use super::links::Links;
use super::plan::Plans;
use super::roster::Roster;
use super::taps::Taps;
use super::zooms::Zooms;
use super::{Downlink, Effect, Epoch, Level, Parcel, Peer, Plan, Spool, Uplink};
use crate::graph::StreamId;
use crate::graph::routes::hash;
use crate::graph::{HostSet, RouteId};
use crate::stones::Output;

/// The two ends of the link from a node to itself.
pub(super) const LOOP_UP: Uplink = Uplink(0);
pub(super) const LOOP_DOWN: Downlink = Downlink(0);

/// The most warnings, and the most reasons for dropped records, that are kept for each stone.
const MAX_NOTES: usize = 16;

/// What a node is in its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Post {
    /// A patrol or relay.
    Patrol,
    /// The ranger.
    Ranger,
    /// Both at once, and a member of every group.
    Solo,
}

/// Who a node is.
#[derive(Clone, Debug)]
pub struct Me {
    /// Its host name.
    pub name: Arc<str>,
    /// What it is.
    pub post: Post,
    /// Random at each start, so that no two runs name their records alike.
    pub incarnation: u64,
}

impl Me {
    /// Whether something placed on `hosts` runs here.
    pub fn is_in(&self, hosts: &HostSet) -> bool {
        match self.post {
            Post::Patrol => hosts.contains(&self.name),
            Post::Ranger => hosts.has_ranger(),
            Post::Solo => true,
        }
    }

    pub(super) fn is(&self, peer: &Peer) -> bool {
        match (self.post, peer) {
            (Post::Solo, _) | (Post::Ranger, Peer::Ranger) => true,
            (Post::Patrol, Peer::Relay(name)) => **name == *self.name,
            _ => false,
        }
    }

    /// Its name in progress marks. The ranger has none, since a patrol may run on the same host.
    pub(super) fn mark_name(&self) -> &str {
        if self.post == Post::Ranger { "" } else { &self.name }
    }
}

/// What a shell lends its node.
pub struct Options {
    /// No spy is read more often than this.
    pub min_interval: Duration,
    /// Without one, every spool is in memory.
    pub spool: Option<Box<dyn Spool>>,
    /// Measures the process, for the `cairn` spy.
    pub costs: fn() -> Costs,
}

impl Default for Options {
    fn default() -> Options {
        Options { min_interval: Duration::ZERO, spool: None, costs: Costs::default }
    }
}

pub(super) enum Looped {
    Forward(Parcel),
    Reply(wire::Reply),
}

/// Where to answer a parcel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sender {
    pub link: Downlink,
    pub route: RouteId,
    pub id: u64,
}

pub(super) struct Env {
    pub me: Me,
    pub now: Now,
    pub stopping: bool,
    pub plans: Plans,
    pub links: Links,
    pub roster: Roster,
    pub taps: Taps,
    pub flows: Flows,
    pub zooms: Zooms,
    pub spool: Option<Box<dyn Spool>>,
    pub effects: VecDeque<Effect>,
    pub looped: VecDeque<Looped>,
    /// Waiting to become records of the `events` and `zooms` spies.
    pub events: Vec<Event>,
    pub stones: BTreeMap<String, wire::StoneReport>,
    /// The account of the routes that are no longer listed one by one.
    pub retired: wire::RouteReport,
    pub min_interval: Duration,
    pub costs: fn() -> Costs,
    last_id: u64,
}

impl Env {
    pub fn new(me: Me, options: Options, now: Now) -> Env {
        Env {
            links: Links::new(me.incarnation),
            me,
            now,
            stopping: false,
            plans: Plans::new(Plan::empty()),
            roster: Roster::default(),
            taps: Taps::default(),
            flows: Flows::default(),
            zooms: Zooms::default(),
            spool: options.spool,
            effects: VecDeque::new(),
            looped: VecDeque::new(),
            events: Vec::new(),
            stones: BTreeMap::new(),
            retired: wire::RouteReport { name: "(earlier routes)".into(), ..Default::default() },
            min_interval: options.min_interval,
            costs: options.costs,
            last_id: 0,
        }
    }

    /// Keeps the counts of a route that has nothing pending.
    pub fn retire(&mut self, route: wire::RouteReport) {
        self.retired.produced += route.produced;
        self.retired.delivered += route.delivered;
        route.lost.into_iter().for_each(|(why, count)| *self.retired.lost.entry(why).or_default() += count);
    }

    /// A number that this run has not used before.
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// A number that no run of any host has used.
    pub fn unique_id(&mut self) -> u64 {
        let id = self.next_id();
        hash(&[self.me.name.as_bytes(), &self.me.incarnation.to_le_bytes(), &id.to_le_bytes()])
    }

    pub fn log(&mut self, level: Level, message: String) {
        self.effects.push_back(Effect::Log(level, message));
    }

    /// Logs something that has happened to the node, and makes it a record.
    pub fn event(&mut self, level: Level, what: &'static str, subject: &str, detail: String) {
        self.log(level, detail.clone());
        self.events.push(Event::Node { what, subject: subject.into(), detail });
    }

    pub fn forward(&mut self, link: Uplink, parcel: Parcel) {
        match link {
            LOOP_UP => self.looped.push_back(Looped::Forward(parcel)),
            _ => self.effects.push_back(Effect::Forward(link, Some(parcel))),
        }
    }

    pub fn reply(&mut self, to: Sender, answer: Answer) {
        let reply = wire::Reply { route: to.route.0, id: to.id, answer: Some(answer) };
        match to.link {
            LOOP_DOWN => self.looped.push_back(Looped::Reply(reply)),
            link => self.effects.push_back(Effect::Reply(link, reply)),
        }
    }

    pub fn need_plan(&mut self, epoch: Epoch) {
        if self.plans.want(epoch) {
            self.effects.push_back(Effect::NeedPlan(epoch));
        }
    }

    /// Counts a stream's records, and shows them to its subscribers and to the zooms that watch it.
    #[inline]
    pub fn observe(&mut self, plan: &Plan, stream: StreamId, batch: &Batch) {
        self.flows.count(&self.plans.current, plan, stream, batch.len(), self.now.mono);
        let stream = &plan.graph.streams[stream.0].name;
        self.taps.observe(stream, batch, &self.me, &mut self.effects);
        self.zooms.observe(stream, batch, self.now.wall);
    }

    /// Keeps what a stone has said about itself.
    pub fn note(&mut self, stone: &str, output: &mut Output) {
        let report = self
            .stones
            .entry(stone.into())
            .or_insert_with(|| wire::StoneReport { name: stone.into(), ..Default::default() });
        let mut news = Vec::new();
        for (count, reason) in output.dropped.drain(..) {
            if let Some(total) = report.dropped.get_mut(reason) {
                *total += count;
            } else if report.dropped.len() < MAX_NOTES {
                report.dropped.insert(reason.into(), count);
                news.push(format!("dropped records: {reason}"));
            }
        }
        for warning in output.warnings.drain(..) {
            if report.warnings.len() < MAX_NOTES && !report.warnings.contains(&warning) {
                report.warnings.push(warning.clone());
                news.push(warning);
            }
        }
        news.into_iter().for_each(|text| self.log(Level::Warning, format!("stone `{stone}`: {text}")));
    }
}
