//! Runs records through a graph's real stones on a fake clock, for `cairn test` and `cairn replay`.
//!
//! The clock follows the records' times and the stones' deadlines, and progress follows the clock. Bridges pass records
//! on at once. No spy or sink is built, and no zoom starts.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use cairn_proto::{Batch, Mono, Now, Time};
use indexmap::{IndexMap, IndexSet};

use super::{Body, Graph, HostSet, Producer, StreamId};
use crate::stones::{Context, Output, Stone};

/// The shortest step of a replay's clock. Each step visits every host's stones, so it cannot take one for each record.
const GRAIN: Duration = Duration::from_millis(100);
/// The most warnings that are kept.
const MAX_WARNINGS: usize = 1000;
const RANGER: &str = "ranger";

/// A position in [`Bench::hosts`].
type Host = usize;

/// One stone on one host.
#[derive(Default)]
struct Instance {
    /// `None` for a bridge.
    stone: Option<Box<dyn Stone>>,
    /// The batches that wait for it, with their positions in `from`.
    inbox: Vec<(usize, Batch)>,
}

/// A graph's stones, with no spies, sinks or network.
pub struct Bench<'g> {
    graph: &'g Graph,
    /// The hosts that stones run on.
    hosts: IndexSet<String>,
    /// By stream: the one host that has it, or `None` if each host has its own records.
    homes: Vec<Option<Host>>,
    /// By stream: whether what its stone emits is ignored, because its records come from outside.
    replaced: Vec<bool>,
    watched: Vec<bool>,
    /// By stone.
    instances: Vec<BTreeMap<Host, Instance>>,
    /// By stone: the hosts whose own streams have fed it.
    heard: Vec<HashSet<Host>>,
    /// What every stone expects, if they are all on one host.
    expected: Option<u64>,
    grain: Duration,
    /// When the clock started.
    start: Option<Time>,
    now: Now,
    /// How many more times the clock may stop for a deadline, and how many more records may pass. `None` once it has
    /// met either limit.
    allowance: Option<(usize, usize)>,
    seen: Vec<(StreamId, Batch)>,
    dropped: IndexMap<(usize, &'static str), u64>,
    warnings: IndexSet<String>,
}

impl<'g> Bench<'g> {
    /// A bench on which each host has its own copy of the stones before a bridge. The records of the `fed` streams come
    /// from [`push`](Self::push) alone, and those of the `watched` ones go to [`take`](Self::take).
    ///
    /// A group of relays counts as one host. So do the hosts of a spy that reads records about other hosts.
    pub fn new(graph: &'g Graph, fed: &[StreamId], watched: &[StreamId]) -> Bench<'g> {
        let (mut hosts, mut homes) = (IndexSet::from([RANGER.to_owned()]), Vec::new());
        let mut one_of = |set: &HostSet| set.names().next().map_or(0, |name| hosts.insert_full(name).0);
        for stream in &graph.streams {
            homes.push(match stream.producer {
                Producer::Spy(at) => graph.spies[at].blueprint.outline.other_hosts.then(|| one_of(&stream.on)),
                Producer::Stone(at) => match &graph.stones[at].body {
                    Body::Bridge(bridge) => Some(one_of(&bridge.to)),
                    _ => graph.stones[at].from.first().and_then(|input| homes[input.0]),
                },
            });
        }
        let marked = |ids: &[StreamId]| (0..graph.streams.len()).map(|at| ids.contains(&StreamId(at))).collect();
        Bench {
            graph,
            hosts,
            homes,
            replaced: marked(fed),
            watched: marked(watched),
            instances: graph.stones.iter().map(|_| BTreeMap::new()).collect(),
            heard: vec![HashSet::new(); graph.stones.len()],
            expected: None,
            grain: GRAIN,
            start: None,
            now: Now::default(),
            allowance: Some((usize::MAX, usize::MAX)),
            seen: Vec::new(),
            dropped: IndexMap::new(),
            warnings: IndexSet::new(),
        }
    }

    /// Puts every stone on `host`, where it expects that many hosts, with an exact clock and with limits on the number
    /// of deadlines and of records.
    pub(super) fn on_one_host(mut self, host: &str, expected: u64, limits: (usize, usize)) -> Bench<'g> {
        self.hosts = IndexSet::from([host.to_owned()]);
        self.homes.fill(Some(0));
        (self.expected, self.grain, self.allowance) = (Some(expected), Duration::from_nanos(1), Some(limits));
        (0..self.graph.stones.len()).for_each(|stone| _ = self.instance(stone, 0));
        self
    }

    /// Whether it has met a limit.
    pub(super) fn stopped(&self) -> bool {
        self.allowance.is_none()
    }

    /// Adds records of one time, which is not before that of the last ones.
    pub fn push(&mut self, stream: StreamId, batch: Batch) {
        let Some(time) = batch.earliest() else { return };
        if self.start.is_none() || time >= self.now.wall + self.grain {
            self.wait_until(time);
        }
        if let Some(home) = self.homes[stream.0] {
            return self.deliver(stream, home, batch);
        }
        let mut first = 0;
        while first < batch.len() {
            let name = batch.record(first).host();
            let end = (first..batch.len()).find(|&row| batch.record(row).host() != name).unwrap_or(batch.len());
            let host = self.hosts.get_index_of(name).unwrap_or_else(|| self.hosts.insert_full(name.into()).0);
            self.hear(stream, host);
            self.deliver(stream, host, batch.slice(first..end));
            first = end;
        }
    }

    /// Lets the clock run on, with no input.
    pub fn wait_until(&mut self, time: Time) {
        if self.start.is_none() {
            return self.set_clock(time);
        }
        self.pass(None);
        while self.now.wall < time && !self.stopped() {
            let stones = self.instances.iter().flat_map(BTreeMap::values).filter_map(|it| it.stone.as_ref());
            let deadline = stones.filter_map(|stone| stone.deadline()).min();
            let wake = deadline.map(|at| self.now.wall + at.since(self.now.mono).max(self.grain));
            self.spend(wake.is_some_and(|wake| wake < time).into(), 0);
            self.set_clock(wake.map_or(time, |wake| wake.min(time)));
            self.pass(None);
        }
    }

    /// The records that have appeared on the watched streams since the last call, in order.
    pub fn take(&mut self) -> Vec<(StreamId, Batch)> {
        std::mem::take(&mut self.seen)
    }

    /// Makes the stones emit what they hold, given that there was no other input before `progress`. Gives what the
    /// graph's author should know: the stones' warnings, and what they have dropped.
    pub fn finish(&mut self, progress: Time) -> Vec<String> {
        self.pass(Some(progress));
        let dropped = |(&(stone, reason), count): (&(usize, &str), &u64)| {
            format!("`{}` dropped {count} of its records: {reason}", self.graph.stones[stone].name)
        };
        self.dropped.iter().map(dropped).chain(self.warnings.iter().cloned()).collect()
    }

    fn set_clock(&mut self, wall: Time) {
        // A monotonic reading of zero means that there is none.
        self.now = Now { wall, mono: Mono(1) + wall.since(*self.start.get_or_insert(wall)) };
    }

    fn spend(&mut self, deadlines: usize, records: usize) {
        self.allowance = self.allowance.and_then(|left| left.0.checked_sub(deadlines).zip(left.1.checked_sub(records)));
    }

    /// Counts `host` among those that feed the stones after `stream`.
    fn hear(&mut self, stream: StreamId, host: Host) {
        let (graph, mut streams) = (self.graph, vec![stream]);
        while let Some(stream) = streams.pop() {
            for &(stone, _) in &graph.streams[stream.0].readers {
                if self.heard[stone].insert(host) {
                    streams.extend(graph.stones[stone].outputs.iter().filter(|output| !self.replaced[output.0]));
                }
            }
        }
    }

    /// `None` for a stone whose output goes nowhere, such as a sink.
    fn instance(&mut self, stone: usize, host: Host) -> Option<&mut Instance> {
        let def = &self.graph.stones[stone];
        let build = || match &def.body {
            Body::Step(blueprint) => Instance { stone: Some(blueprint.build()), inbox: Vec::new() },
            _ => Instance::default(),
        };
        let is_used = def.outputs.iter().any(|output| !self.replaced[output.0]);
        is_used.then(|| self.instances[stone].entry(host).or_insert_with(build))
    }

    fn deliver(&mut self, stream: StreamId, host: Host, batch: Batch) {
        let readers = &self.graph.streams[stream.0].readers;
        self.spend(0, batch.len() * readers.len().max(1));
        if self.stopped() {
            return;
        }
        for &(stone, input) in readers {
            self.instance(stone, host).into_iter().for_each(|instance| instance.inbox.push((input, batch.clone())));
        }
        if self.watched[stream.0] {
            self.seen.push((stream, batch));
        }
    }

    /// How many hosts feed a stone on `host`. A relay does not know, and nor does one that only files feed.
    fn expected(&self, stone: usize, host: Host) -> Option<u64> {
        let inputs = &self.graph.stones[stone].from;
        let is_local = inputs.iter().all(|input| self.homes[input.0] != Some(host));
        let heard = Some(self.heard[stone].len() as u64).filter(|&heard| heard > 0 && self.hosts[host] == RANGER);
        self.expected.or(is_local.then_some(1)).or(heard)
    }

    /// Gives each stone in turn its records and its progress. With an `end`, no more input will come.
    fn pass(&mut self, end: Option<Time>) {
        let (graph, now) = (self.graph, self.now);
        let mut progress = vec![now.wall; graph.streams.len()];
        for (at, def) in graph.stones.iter().enumerate() {
            let input = def.from.iter().map(|stream| progress[stream.0]).min().unwrap_or(now.wall);
            let (mut instances, mut reached) = (std::mem::take(&mut self.instances[at]), None::<Time>);
            for (&host, Instance { stone, inbox }) in &mut instances {
                let mut output = Output::default();
                if let Some(stone) = stone {
                    let mut cx = Context::new(now, &self.hosts[host], &mut output);
                    cx.expected = self.expected(at, host);
                    inbox.drain(..).for_each(|(input, batch)| stone.push(input, batch, &mut cx));
                    let promised = stone.advance(input, &mut cx);
                    reached = Some(reached.map_or(promised, |others| others.min(promised)));
                    end.into_iter().for_each(|end| stone.finish(end, &mut cx));
                } else {
                    output.batches.extend(inbox.drain(..).map(|(_, batch)| (0, batch)));
                }
                self.collect(at, host, output);
            }
            self.instances[at] = instances;
            for stream in def.outputs.iter().filter(|stream| !self.replaced[stream.0]) {
                progress[stream.0] = reached.unwrap_or(input).min(now.wall);
            }
        }
    }

    fn collect(&mut self, stone: usize, host: Host, output: Output) {
        let def = &self.graph.stones[stone];
        for (port, batch) in output.batches {
            if let Some(&stream) = def.outputs.get(port).filter(|stream| !self.replaced[stream.0]) {
                let receiver = self.homes[stream.0].filter(|_| matches!(def.body, Body::Bridge(_)));
                self.deliver(stream, receiver.unwrap_or(host), batch);
            }
        }
        for (count, reason) in output.dropped {
            *self.dropped.entry((stone, reason)).or_default() += count;
        }
        let room = MAX_WARNINGS.saturating_sub(self.warnings.len());
        self.warnings.extend(output.warnings.iter().take(room).map(|warning| format!("`{}`: {warning}", def.name)));
    }
}
