//! Runs a case through a graph's real stones, all on one host and on a fake clock.
//!
//! The clock follows the records' times and the stones' deadlines, and progress follows the clock. Bridges pass records
//! on at once. No spy or sink is built, and no zoom starts.

use std::collections::HashSet;
use std::time::Duration;

use cairn_proto::{Batch, Mono, Now, Time};
use indexmap::{IndexMap, IndexSet};

use super::{Case, HOST};
use crate::graph::{Body, Graph, StreamId};
use crate::stones::{Context, Output, Stone};

/// The most times that the clock stops for a deadline.
const MAX_DEADLINES: usize = 1_000_000;
/// The most records that the stones may emit and pass on.
const MAX_RECORDS: usize = 2_000_000;

/// What came of a run.
pub(super) struct Run {
    /// The records of each stream that the case has expectations of, in the case's order.
    pub seen: Vec<Vec<Batch>>,
    pub notes: Vec<String>,
    /// False if it met a limit.
    pub ended: bool,
}

struct Bench<'a> {
    graph: &'a Graph,
    case: &'a Case,
    /// `None` for a bridge or sink.
    stones: Vec<Option<Box<dyn Stone>>>,
    /// For each stone, the batches that wait for it, with their positions in `from`.
    inboxes: Vec<Vec<(usize, Batch)>>,
    start: Time,
    now: Now,
    hosts: u64,
    deadlines: usize,
    records: usize,
    seen: Vec<Vec<Batch>>,
    dropped: IndexMap<(usize, &'static str), u64>,
    warnings: IndexSet<String>,
}

pub(super) fn run(graph: &Graph, case: &Case) -> Run {
    let time = |(_, batch): &(StreamId, Batch)| batch.earliest().unwrap_or_default();
    let start = case.records.first().map(time).unwrap_or_default();
    let build = |body: &Body| if let Body::Step(blueprint) = body { Some(blueprint.build()) } else { None };
    let hosts: HashSet<&str> = case.records.iter().map(|(_, batch)| batch.record(0).host()).collect();
    let mut bench = Bench {
        graph,
        case,
        stones: graph.stones.iter().map(|stone| build(&stone.body)).collect(),
        inboxes: vec![Vec::new(); graph.stones.len()],
        start,
        now: Now::default(),
        hosts: hosts.len() as u64,
        deadlines: 0,
        records: 0,
        seen: vec![Vec::new(); case.expected.len()],
        dropped: IndexMap::new(),
        warnings: IndexSet::new(),
    };
    bench.set_clock(start);
    for moment in case.records.chunk_by(|a, b| time(a) == time(b)) {
        bench.wait_until(time(&moment[0]));
        for (stream, batch) in moment {
            bench.deliver(*stream, batch.clone());
        }
        bench.pass(false);
    }
    case.until.into_iter().for_each(|until| bench.wait_until(until));
    bench.pass(true);
    bench.finish()
}

impl Bench<'_> {
    fn set_clock(&mut self, wall: Time) {
        // A monotonic reading of zero means that there is none.
        self.now = Now { wall, mono: Mono(1) + wall.since(self.start) };
    }

    fn stopped(&self) -> bool {
        self.deadlines > MAX_DEADLINES || self.records > MAX_RECORDS
    }

    fn wait_until(&mut self, time: Time) {
        while self.now.wall < time && !self.stopped() {
            let deadline = self.stones.iter().flatten().filter_map(|stone| stone.deadline()).min();
            let wake = deadline.map(|at| self.now.wall + at.since(self.now.mono).max(Duration::from_nanos(1)));
            self.deadlines += usize::from(wake.is_some_and(|wake| wake < time));
            self.set_clock(wake.map_or(time, |wake| wake.min(time)));
            self.pass(false);
        }
    }

    fn deliver(&mut self, stream: StreamId, batch: Batch) {
        let readers = &self.graph.streams[stream.0].readers;
        self.records += batch.len() * readers.len().max(1);
        if self.stopped() {
            return;
        }
        for &(stone, input) in readers {
            self.inboxes[stone].push((input, batch.clone()));
        }
        if let Some(at) = self.case.expected.iter().position(|(expected, _)| *expected == stream) {
            self.seen[at].push(batch);
        }
    }

    /// Gives each stone in turn its records and its progress. On the `last` pass no more input will come.
    fn pass(&mut self, last: bool) {
        let mut progress = vec![self.now.wall; self.graph.streams.len()];
        for (at, def) in self.graph.stones.iter().enumerate() {
            let inbox = std::mem::take(&mut self.inboxes[at]);
            let mut reached = def.from.iter().map(|stream| progress[stream.0]).min().unwrap_or(self.now.wall);
            let mut output = Output::default();
            if let Some(stone) = &mut self.stones[at] {
                let mut cx = Context::new(self.now, HOST, &mut output);
                cx.expected = Some(self.hosts);
                inbox.into_iter().for_each(|(input, batch)| stone.push(input, batch, &mut cx));
                reached = stone.advance(reached, &mut cx);
                if last {
                    stone.finish(Time::MAX, &mut cx);
                }
            } else {
                output.batches.extend(inbox.into_iter().map(|(_, batch)| (0, batch)));
            }
            def.outputs.iter().for_each(|stream| progress[stream.0] = reached.min(self.now.wall));
            for (port, batch) in output.batches {
                if let Some(&stream) = def.outputs.get(port) {
                    self.deliver(stream, batch);
                }
            }
            for (count, reason) in output.dropped {
                *self.dropped.entry((at, reason)).or_default() += count;
            }
            self.warnings.extend(output.warnings.iter().map(|warning| format!("`{}`: {warning}", def.name)));
        }
    }

    fn finish(self) -> Run {
        let dropped = |(&(stone, reason), count): (&(usize, &str), &u64)| {
            format!("`{}` dropped {count} of its records: {reason}", self.graph.stones[stone].name)
        };
        let mut notes: Vec<String> = self.dropped.iter().map(dropped).chain(self.warnings.iter().cloned()).collect();
        if self.stopped() {
            notes.push(format!(
                "the case was stopped at the limit of {MAX_RECORDS} records or {MAX_DEADLINES} deadlines"
            ));
        }
        Run { ended: !self.stopped(), seen: self.seen, notes }
    }
}
