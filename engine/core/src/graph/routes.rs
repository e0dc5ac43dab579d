//! The ways that records take from the host where they begin to where they end.
//!
//! A stone is *local* if only spies and local stones feed it. Records leave the local stones through a *gate*: a
//! bridge, or an unseen hop within the host where a local stream feeds a sink or a stone that a bridge feeds too. A
//! *leg* is the rest of a route from one gate on. Each leg is queued and acknowledged apart from the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Body, Bridge, Graph, HostSet, Producer, StreamId};
use crate::stones::{self, Memory};

/// The most legs in a graph. Bridges that fork and join again multiply them.
const MAX_LEGS: usize = 4096;

/// Names a leg on every host, and in every plan that has the same bridges on the way to the same end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteId(pub u64);

/// Names the stones that receive a leg: those before an end, or those before the next leg.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LaneId {
    End(u64),
    Relay(RouteId),
}

/// One input of one stone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reader {
    pub stone: usize,
    pub input: usize,
}

#[derive(Debug)]
pub(crate) struct Gate {
    /// The bridge's name, or for a hop the stream's and the reader's.
    pub name: String,
    /// The bridge, or the stone that the hop feeds.
    pub stone: usize,
    /// For a hop, which of that stone's inputs.
    pub hop: Option<usize>,
    /// The local streams that enter here. Without any, the gate only relays.
    pub sources: Vec<StreamId>,
    /// The hosts that have those streams.
    pub origin: HostSet,
    pub legs: Vec<usize>,
}

/// The stones that lead to a bridge or an end, back to the gates before them.
#[derive(Debug)]
pub(crate) struct Stage {
    /// The bridge or sink that takes their output. An end that nothing reads has none.
    pub exit: Option<usize>,
    /// In the graph's order.
    pub steps: Vec<usize>,
    /// Those at the end that only make partial windows, and so can be run again on any set of inputs.
    pub partial: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Leg {
    pub id: RouteId,
    pub gate: usize,
    pub lane: LaneId,
    pub stage: Arc<Stage>,
    /// The stage's steps that this leg's records reach.
    pub steps: Vec<usize>,
    pub next: Option<usize>,
    /// The sink, or the last stone if nothing reads that.
    pub end: usize,
    /// Whether a stone on the way needs each key's last record.
    pub wants_baseline: bool,
    /// Whether the first such stone is on a relay, which may remember a key from an earlier visit of its sender.
    pub baseline_for_relay: bool,
    /// Whether a stone on the way needs progress.
    pub wants_progress: bool,
    /// The shortest pane of a window on the way.
    pub pane: Option<Duration>,
}

/// All the routes of a graph.
#[derive(Debug)]
pub struct Routes {
    pub(crate) local: Vec<bool>,
    pub(crate) gates: Vec<Gate>,
    pub(crate) legs: Vec<Leg>,
    by_id: BTreeMap<RouteId, usize>,
    /// For each stream after a gate: the one lane whose copy of it taps, zooms and counts see.
    pub(crate) witness: Vec<Option<LaneId>>,
}

pub(crate) fn hash(parts: &[&[u8]]) -> u64 {
    parts.iter().fold(0, |seed, part| xxhash_rust::xxh3::xxh3_64_with_seed(part, seed))
}

impl Graph {
    pub(crate) fn step(&self, stone: usize) -> Option<&stones::Blueprint> {
        if let Body::Step(blueprint) = &self.stones[stone].body { Some(blueprint) } else { None }
    }

    pub(crate) fn bridge(&self, stone: usize) -> Option<&Bridge> {
        if let Body::Bridge(bridge) = &self.stones[stone].body { Some(bridge) } else { None }
    }

    pub(crate) fn memory(&self, stone: usize) -> Memory {
        self.step(stone).map_or(Memory::None, |step| step.outline.memory)
    }

    pub(crate) fn pane(&self, stones: &[usize]) -> Option<Duration> {
        stones.iter().filter_map(|&stone| Some(self.step(stone)?.outline.windowing.as_ref()?.pane)).min()
    }

    fn readers(&self, stone: usize) -> impl Iterator<Item = usize> + '_ {
        self.stones[stone].outputs.iter().flat_map(|stream| &self.streams[stream.0].readers).map(|reader| reader.0)
    }

    /// The spies whose records reach these streams.
    pub(crate) fn spies_behind(&self, streams: &[StreamId]) -> BTreeSet<usize> {
        let (mut spies, mut seen, mut open) = (BTreeSet::new(), BTreeSet::new(), streams.to_vec());
        while let Some(stream) = open.pop() {
            match self.streams[stream.0].producer {
                Producer::Spy(spy) => _ = spies.insert(spy),
                Producer::Stone(stone) if seen.insert(stone) => open.extend(&self.stones[stone].from),
                Producer::Stone(_) => {}
            }
        }
        spies
    }
}

impl Routes {
    /// Finds the routes.
    ///
    /// # Errors
    /// If there are too many.
    pub fn new(graph: &Graph) -> Result<Routes, String> {
        let witness = vec![None; graph.streams.len()];
        let mut routes =
            Routes { local: Vec::new(), gates: Vec::new(), legs: Vec::new(), by_id: BTreeMap::new(), witness };
        for (stone, def) in graph.stones.iter().enumerate() {
            let sources: Vec<_> =
                def.from.iter().copied().enumerate().filter(|(_, s)| routes.is_local(graph, *s)).collect();
            let local = graph.step(stone).is_some() && sources.len() == def.from.len();
            routes.local.push(local);
            let gate = |name, hop, sources: Vec<StreamId>| {
                let origin =
                    sources.iter().fold(HostSet::default(), |all, stream| all.union(&graph.streams[stream.0].on));
                Gate { name, stone, hop, sources, origin, legs: Vec::new() }
            };
            if graph.bridge(stone).is_some() {
                routes.gates.push(gate(def.name.clone(), None, sources.iter().map(|source| source.1).collect()));
            } else if !local {
                let name = |stream: StreamId| format!("{}>{}", graph.streams[stream.0].name, def.name);
                routes
                    .gates
                    .extend(sources.iter().map(|&(input, stream)| gate(name(stream), Some(input), vec![stream])));
            }
        }
        let mut stages = BTreeMap::new();
        for gate in (0..routes.gates.len()).rev() {
            routes.add_legs(graph, gate, &mut stages)?;
        }
        Ok(routes)
    }

    pub(crate) fn is_local(&self, graph: &Graph, stream: StreamId) -> bool {
        match graph.streams[stream.0].producer {
            Producer::Spy(_) => true,
            Producer::Stone(stone) => self.local[stone],
        }
    }

    pub(crate) fn leg(&self, id: RouteId) -> Option<&Leg> {
        self.by_id.get(&id).map(|&leg| &self.legs[leg])
    }

    /// The gate through which a stream that is not made in the reader's own stage reaches it.
    pub(crate) fn gate_into(&self, graph: &Graph, reader: Reader) -> Option<usize> {
        let stream = graph.stones[reader.stone].from[reader.input];
        match graph.streams[stream.0].producer {
            Producer::Stone(stone) if graph.bridge(stone).is_some() => self.gate(stone, None),
            _ => self.gate(reader.stone, Some(reader.input)),
        }
    }

    pub(crate) fn gate(&self, stone: usize, hop: Option<usize>) -> Option<usize> {
        self.gates.binary_search_by_key(&(stone, hop), |gate| (gate.stone, gate.hop)).ok()
    }

    /// A leg and those that follow it.
    pub(crate) fn onward<'a>(&'a self, leg: &'a Leg) -> impl Iterator<Item = &'a Leg> + Clone {
        std::iter::successors(Some(leg), |leg| leg.next.map(|next| &self.legs[next]))
    }

    /// The first leg of every route.
    pub(crate) fn first_legs(&self) -> impl Iterator<Item = &Leg> {
        self.gates
            .iter()
            .filter(|gate| !gate.sources.is_empty())
            .flat_map(|gate| &gate.legs)
            .map(|&leg| &self.legs[leg])
    }

    /// Such as `cpu,mem > up > home > history`.
    pub(crate) fn name(&self, graph: &Graph, first: &Leg) -> String {
        let sources: Vec<_> = self.gates[first.gate].sources.iter().map(|s| graph.streams[s.0].name.as_str()).collect();
        let bridges = self.onward(first).map(|leg| &self.gates[leg.gate]).filter(|gate| gate.hop.is_none());
        let mut stones: Vec<usize> = bridges.map(|gate| gate.stone).chain([first.end]).collect();
        stones.dedup();
        stones.iter().fold(sources.join(","), |name, &stone| format!("{name} > {}", graph.stones[stone].name))
    }

    fn add_legs(
        &mut self,
        graph: &Graph,
        at: usize,
        stages: &mut BTreeMap<(usize, bool), Arc<Stage>>,
    ) -> Result<(), String> {
        let (start, hop) = (self.gates[at].stone, self.gates[at].hop);
        let mut reached = BTreeSet::new();
        let mut open: Vec<usize> = if hop.is_some() { vec![start] } else { graph.readers(start).collect() };
        while let Some(stone) = open.pop() {
            if reached.insert(stone) && graph.step(stone).is_some() {
                open.extend(graph.readers(stone));
            }
        }
        let mut ways: Vec<(usize, Option<usize>)> = if reached.is_empty() { vec![(start, None)] } else { Vec::new() };
        for &stone in &reached {
            match self.gate(stone, None) {
                Some(bridge) => ways.extend(self.gates[bridge].legs.iter().map(|&leg| (stone, Some(leg)))),
                None if graph.readers(stone).next().is_none() => ways.push((stone, None)),
                None => {}
            }
        }
        if self.legs.len() + ways.len() > MAX_LEGS {
            return Err(format!(
                "the graph has more than {MAX_LEGS} ways from a bridge to a sink; use fewer bridges or sinks"
            ));
        }
        for (last, next) in ways {
            let stage = stages.entry((last, next.is_some())).or_insert_with(|| self.stage(graph, last, next.is_some()));
            let steps: Vec<usize> = stage.steps.iter().copied().filter(|stone| reached.contains(stone)).collect();
            let following = next.map(|leg| &self.legs[leg]);
            let gate = self.gates[at].name.as_bytes();
            let (id, lane) = match following {
                Some(next) => (hash(&[gate, &next.id.0.to_le_bytes()]), LaneId::Relay(next.id)),
                None => {
                    let end = hash(&[graph.stones[last].name.as_bytes(), &[u8::from(stage.exit.is_some())]]);
                    // An end that moves to another host has not seen what the old one settled, so it is another route.
                    let place = graph.bridge(start).map(|bridge| bridge.to.to_string()).unwrap_or_default();
                    (hash(&[gate, place.as_bytes(), &end.to_le_bytes()]), LaneId::End(end))
                }
            };
            let remembers = |memory| steps.iter().any(|&stone| graph.memory(stone) == memory);
            let leg = Leg {
                id: RouteId(id),
                gate: at,
                lane,
                stage: stage.clone(),
                next,
                end: following.map_or(last, |next| next.end),
                wants_baseline: remembers(Memory::LastRecord) || following.is_some_and(|next| next.wants_baseline),
                baseline_for_relay: following
                    .is_some_and(|next| remembers(Memory::LastRecord) || next.baseline_for_relay),
                wants_progress: remembers(Memory::Other) || following.is_some_and(|next| next.wants_progress),
                pane: graph.pane(&steps).into_iter().chain(following.and_then(|next| next.pane)).min(),
                steps,
            };
            let seen = leg.steps.iter().copied().chain(hop.is_none().then_some(start));
            for stream in seen.flat_map(|stone| &graph.stones[stone].outputs) {
                self.witness[stream.0].get_or_insert(lane);
            }
            self.by_id.insert(leg.id, self.legs.len());
            self.gates[at].legs.push(self.legs.len());
            self.legs.push(leg);
        }
        Ok(())
    }

    fn stage(&self, graph: &Graph, last: usize, relays: bool) -> Arc<Stage> {
        let exit = (relays || matches!(graph.stones[last].body, Body::Sink(_))).then_some(last);
        let mut steps = BTreeSet::new();
        let mut open = if exit.is_some() || graph.step(last).is_some() { vec![last] } else { Vec::new() };
        while let Some(stone) = open.pop() {
            if Some(stone) == exit || steps.insert(stone) {
                open.extend(graph.stones[stone].from.iter().filter_map(
                    |stream| match graph.streams[stream.0].producer {
                        Producer::Stone(stone) if !self.local[stone] && graph.step(stone).is_some() => Some(stone),
                        _ => None,
                    },
                ));
            }
        }
        let mut partial = BTreeSet::new();
        for &stone in steps.iter().rev().filter(|_| relays) {
            let stays_partial =
                graph.readers(stone).all(|reader| !steps.contains(&reader) || partial.contains(&reader));
            if stays_partial && graph.step(stone).is_some_and(|step| step.setup.partial) {
                partial.insert(stone);
            }
        }
        Arc::new(Stage { exit, steps: steps.into_iter().collect(), partial: partial.into_iter().collect() })
    }
}
