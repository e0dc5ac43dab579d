//! Runs a case on a [`Bench`], with every stone on one host.

use std::collections::HashSet;

use cairn_proto::{Batch, Time};

use super::{Case, HOST};
use crate::graph::{Bench, Graph, StreamId};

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

pub(super) fn run(graph: &Graph, case: &Case) -> Run {
    let hosts: HashSet<&str> = case.records.iter().map(|(_, batch)| batch.record(0).host()).collect();
    let watched: Vec<StreamId> = case.expected.iter().map(|(stream, _)| *stream).collect();
    let mut bench =
        Bench::new(graph, &[], &watched).on_one_host(HOST, hosts.len() as u64, (MAX_DEADLINES, MAX_RECORDS));
    bench.wait_until(case.records.first().and_then(|(_, batch)| batch.earliest()).unwrap_or_default());
    case.records.iter().for_each(|(stream, batch)| bench.push(*stream, batch.clone()));
    case.until.into_iter().for_each(|until| bench.wait_until(until));
    let mut notes = bench.finish(Time::MAX);
    if bench.stopped() {
        notes.push(format!("the case was stopped at the limit of {MAX_RECORDS} records or {MAX_DEADLINES} deadlines"));
    }
    let mut seen = vec![Vec::new(); watched.len()];
    for (stream, batch) in bench.take() {
        if let Some(at) = watched.iter().position(|&watched| watched == stream) {
            seen[at].push(batch);
        }
    }
    Run { ended: !bench.stopped(), seen, notes }
}
