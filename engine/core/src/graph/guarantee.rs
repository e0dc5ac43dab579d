//! What each route promises, for `cairn check` and `cairn status`.

use serde::{Deserialize, Serialize};

use super::routes::Leg;
use super::{Body, Graph, RouteId, Routes, StreamId};
use crate::stones::Memory;

/// What reaches the end of a route, apart from what is declared lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Guarantee {
    /// A stone on a relay may repeat or miss an output when a sender fails over.
    BestEffort,
    /// The sink is on one of several hosts, so a record that is sent again after a failover may reach two of them.
    AtLeastOnce,
    /// Each record once through failovers and deploys. A crash of the sink's own host may repeat the last records.
    OnceUnlessSinkCrashes,
    /// Each record once, through any crash.
    ExactlyOnce,
}

impl std::fmt::Display for Guarantee {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Guarantee::BestEffort => "best effort",
            Guarantee::AtLeastOnce => "at least once",
            Guarantee::OnceUnlessSinkCrashes => "once, unless the sink's host crashes",
            Guarantee::ExactlyOnce => "exactly once",
        })
    }
}

/// One route and its promise.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Promise {
    /// The same in every plan that has this route.
    #[serde(skip)]
    pub id: RouteId,
    /// The streams that it starts from, its bridges and its end.
    pub route: String,
    /// What it promises.
    pub guarantee: Guarantee,
    /// The stones that keep it from promising more, each with the reason.
    pub caveats: Vec<String>,
    /// Where its records wait: each stream that a bridge or a hop brings to a stone, with that stone's position.
    #[serde(skip)]
    pub crossings: Vec<(StreamId, usize)>,
}

impl Routes {
    /// Every route of `graph`, with its promise.
    pub fn promises(&self, graph: &Graph) -> Vec<Promise> {
        self.first_legs().map(|first| self.promise(graph, first)).collect()
    }

    fn promise(&self, graph: &Graph, first: &Leg) -> Promise {
        let mut caveats = Vec::new();
        let mut guarantee = match &graph.stones[first.end].body {
            Body::Sink(sink) if sink.outline.transactional => Guarantee::ExactlyOnce,
            _ => Guarantee::OnceUnlessSinkCrashes,
        };
        // A resend gives a `rate` each key's last record as its baseline, which must reach it unchanged in number.
        let mut baseline_arrives = true;
        for leg in self.onward(first) {
            let to = graph.bridge(self.gates[leg.gate].stone).map(|bridge| &bridge.to);
            let ends_on_one_host = leg.next.is_none() && to.is_none_or(|to| to.has_ranger() || to.listed() == 1);
            for &stone in &leg.steps {
                let def = &graph.stones[stone];
                let exact = match graph.memory(stone) {
                    Memory::None => true,
                    Memory::LastRecord => baseline_arrives && leg.next.is_some(),
                    Memory::Other => leg.stage.partial.contains(&stone),
                };
                baseline_arrives &= ["transform", "derive"].contains(&def.kind);
                if !exact && !ends_on_one_host {
                    guarantee = Guarantee::BestEffort;
                    let (kind, name) = (def.kind, &def.name);
                    caveats.push(format!(
                        "the {kind} `{name}` keeps state on a relay, and may repeat or miss an output at failover"
                    ));
                }
            }
            if leg.next.is_none() && !ends_on_one_host {
                guarantee = guarantee.min(Guarantee::AtLeastOnce);
                caveats.push(format!(
                    "`{}` runs on several relays, and each settles records alone",
                    graph.stones[leg.end].name
                ));
            }
        }
        let crossings = self.onward(first).flat_map(|leg| self.crossings(graph, leg)).collect();
        Promise { id: first.id, route: self.name(graph, first), guarantee, caveats, crossings }
    }

    fn crossings(&self, graph: &Graph, leg: &Leg) -> Vec<(StreamId, usize)> {
        let gate = &self.gates[leg.gate];
        if let Some(input) = gate.hop {
            return vec![(graph.stones[gate.stone].from[input], gate.stone)];
        }
        let stream = graph.stones[gate.stone].outputs[0];
        let readers = graph.streams[stream.0].readers.iter().map(|reader| reader.0);
        let on_the_way = readers.filter(|stone| leg.steps.contains(stone) || leg.stage.exit == Some(*stone));
        on_the_way.map(|stone| (stream, stone)).collect()
    }
}
