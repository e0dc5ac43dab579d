//! How many records a second each stream has on this node.

use std::sync::Arc;
use std::time::Duration;

use cairn_proto::{Mono, wire};

use super::Plan;
use crate::graph::StreamId;

/// The shortest stretch that a rate is taken over. It is no multiple of a usual interval, so that it ends between two
/// rounds, and not within the records of one.
const STRETCH: Duration = Duration::from_millis(4550);
/// How long a stream that has had only one burst may take for its second, before it counts as still.
const FIRST_WAIT: Duration = Duration::from_secs(60);

/// A stretch begins with a record and ends just before one, so a steady stream has its exact rate at any interval.
#[derive(Clone, Copy)]
struct Flow {
    began: Mono,
    records: u64,
    last: Mono,
    /// The length and the records of the stretch before.
    measured: Option<(Duration, u64)>,
}

impl Flow {
    fn rate(&self, now: Mono) -> Option<f64> {
        match self.measured {
            _ if now.since(self.last) > self.measured.map_or(FIRST_WAIT, |(length, _)| length + length / 2) => {
                Some(0.0)
            }
            measured => measured.map(|(length, records)| records as f64 / length.as_secs_f64()),
        }
    }
}

/// By the streams of the node's own plan.
#[derive(Default)]
pub(super) struct Flows {
    plan: Option<Arc<Plan>>,
    flows: Vec<Option<Flow>>,
}

impl Flows {
    /// Records of another `plan` than the node's `own` count for the stream of the same name.
    #[inline]
    pub fn count(&mut self, own: &Arc<Plan>, plan: &Plan, stream: StreamId, records: usize, now: Mono) {
        if self.plan.as_ref().is_none_or(|known| known.epoch != own.epoch) {
            self.follow(own);
        }
        let at = if plan.epoch == own.epoch { Some(stream.0) } else { place(own, &plan.graph.streams[stream.0].name) };
        let Some(at) = at else { return };
        let flow = self.flows[at].get_or_insert(Flow { began: now, records: 0, last: now, measured: None });
        if now >= flow.began + STRETCH {
            *flow = Flow { began: now, records: 0, last: now, measured: Some((now.since(flow.began), flow.records)) };
        }
        (flow.records, flow.last) = (flow.records + records as u64, now);
    }

    #[cold]
    fn follow(&mut self, own: &Arc<Plan>) {
        let old = self.plan.replace(own.clone());
        let kept = |name: &str| self.flows[place(old.as_ref()?, name)?];
        self.flows = own.graph.streams.iter().map(|stream| kept(&stream.name)).collect();
    }

    pub fn report(&self, now: Mono) -> Vec<wire::Flow> {
        let streams = self.plan.iter().flat_map(|plan| &plan.graph.streams);
        let flow = |(stream, flow): (&crate::graph::Stream, &Option<Flow>)| {
            Some(wire::Flow { rate: flow.as_ref()?.rate(now), stream: stream.name.clone() })
        };
        streams.zip(&self.flows).filter_map(flow).collect()
    }
}

fn place(plan: &Plan, name: &str) -> Option<usize> {
    plan.graph.streams.iter().position(|stream| stream.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Registry;
    use crate::graph::Graph;
    use crate::node::Epoch;

    fn plan(number: u64, text: &str) -> Arc<Plan> {
        Plan::new(Epoch::new(number, text), Graph::parse(text, &Registry::without_sinks()).unwrap()).unwrap()
    }

    fn at(millis: u64) -> Mono {
        Mono(millis * 1_000_000)
    }

    fn rate(flows: &Flows, millis: u64) -> Option<f64> {
        flows.report(at(millis)).iter().find(|flow| flow.stream == "load").unwrap().rate
    }

    #[test]
    fn a_steady_stream_has_its_rate_whenever_it_is_asked_and_none_before_it_is_measured() {
        let plan = plan(1, "[spies.load]");
        let stream = plan.graph.stream("load").unwrap();
        for every in [100, 1000, 10_000, 30_000] {
            let mut flows = Flows::default();
            for round in 0..100 {
                flows.count(&plan, &plan, stream, 8, at(round * every));
                let expected = (round * every >= 4550).then_some(8000.0 / every as f64);
                assert_eq!(
                    rate(&flows, (round + 1) * every - 1).map(|it| (it * 1e6).round()),
                    expected.map(|it| (it * 1e6).round())
                );
            }
            assert_eq!(rate(&flows, 101 * every + 7000), Some(0.0), "after the last record of every {every} ms");
        }
    }

    #[test]
    fn a_stream_keeps_its_rate_through_a_deploy_and_counts_the_old_plans_records() {
        let (old, new) = (plan(1, "[spies.load]"), plan(2, "[spies.cpu]\n[spies.load]"));
        let mut flows = Flows::default();
        for second in 0..11 {
            let own = if second < 7 { &old } else { &new };
            flows.count(own, &old, old.graph.stream("load").unwrap(), 3, at(second * 1000));
        }
        assert_eq!((rate(&flows, 10_500), flows.report(at(10_500)).len()), (Some(3.0), 1));
    }
}
