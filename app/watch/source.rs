//! Where a stream's records are cheapest to watch.

use std::time::Duration;

use cairn_core::graph::{Body, Graph, Producer, SpyDef, StreamId};
use cairn_proto::kind::Problem;
use cairn_proto::{Role, Scalar};
use cairn_runtime::client::Tap;

use crate::series::{Reading, unlike};

/// Records that bridges hold back for longer than this are tapped where they begin.
const SOON: Duration = Duration::from_secs(2);

/// Checks that a stream has these numbers, as far as the graph knows its fields.
pub fn check(graph: &Graph, reading: &Reading) -> Result<(), String> {
    let shapes = &graph.streams[graph.stream(&reading.stream).map_err(|problem| problem.to_string())?.0].shapes;
    let fields = shapes.iter().flat_map(|shape| shape.schema.fields());
    let numbers = fields.filter(|field| field.role != Role::Key && field.ty.scalar() != Scalar::Str);
    let is_counter = |name: &String| match numbers.clone().find(|field| field.name == *name) {
        Some(field) => Ok(Some(matches!(field.role, Role::Counter { .. }))),
        None if shapes.iter().any(|shape| shape.open) => Ok(None),
        None => Err(Problem::unknown("field of numbers", name, numbers.clone().map(|it| it.name.as_str())).to_string()),
    };
    let whole = reading.of.as_ref().map(is_counter).transpose()?.flatten();
    for field in &reading.fields {
        if is_counter(field)?.zip(whole).is_some_and(|(part, whole)| part != whole) {
            return Err(unlike(field, reading.of.as_deref().unwrap_or_default()));
        }
    }
    Ok(())
}

/// A subscription to only the fields of some readings of one stream.
pub fn tap<'a>(stream: &str, readings: impl Iterator<Item = &'a Reading>) -> Tap {
    Tap::new(stream).fields(readings.flat_map(|it| it.fields.iter().chain(&it.of)).cloned().collect())
}

/// A bridge that soon brings all of a stream to the ranger anyway. Watching it there costs the hosts nothing.
pub(super) fn at_ranger(graph: &Graph, stream: StreamId) -> Option<&str> {
    let mut ways = vec![(stream, Duration::ZERO)];
    while let Some((stream, waited)) = ways.pop() {
        for stone in graph.streams[stream.0].readers.iter().map(|reader| &graph.stones[reader.0]) {
            match &stone.body {
                Body::Bridge(bridge) if waited + bridge.flush > SOON => {}
                Body::Bridge(bridge) if bridge.to.has_ranger() => return Some(&stone.name),
                Body::Bridge(bridge) => ways.push((stone.outputs[0], waited + bridge.flush)),
                _ => {}
            }
        }
    }
    None
}

/// The spies whose records reach a stream by way of only the stones that `passes` lets through.
pub(super) fn spies_behind(
    graph: &Graph,
    stream: StreamId,
    passes: impl Fn(&cairn_core::graph::StoneDef) -> bool,
) -> Vec<&SpyDef> {
    let (mut spies, mut open, mut seen) = (Vec::new(), vec![stream], std::collections::BTreeSet::new());
    while let Some(stream) = open.pop() {
        match graph.streams[stream.0].producer {
            Producer::Spy(at) => spies.extend(Some(&graph.spies[at]).filter(|spy| spy.output == stream)),
            Producer::Stone(at) if passes(&graph.stones[at]) && seen.insert(at) => open.extend(&graph.stones[at].from),
            Producer::Stone(_) => {}
        }
    }
    spies
}
