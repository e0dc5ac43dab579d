//! Partial windows and their merge give what one window gives.

use cairn_core::graph::Graph;
use cairn_proto::codec::{Decoder, Encoder};
use cairn_proto::{Batch, Field, Scalar, Stamp, Time, Type};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};

use crate::rig::{Rig, SECOND, batch, graph, only_x, refused, schema, show, tick, time};

const ALL: &str = "set = { n = 'count()', some = 'count(x)', sum = 'sum(x)', whole = 'sum(i)', min = 'min(x)', \
    max = 'max(i)', mean = 'mean(x)', dev = 'stddev(x)', p50 = 'quantile(x, 0.5)', p99 = 'quantile(x, 0.99)', \
    spread = 'histogram(x, [-1, 0, 100])', first = 'first(x)', last = 'last(k)' }";

/// The window `one`, and the same window as `part`, which `mid` and then `top` merge.
fn tree(keys: &str) -> Graph {
    graph(&format!(
        "stones.one = {{ kind = 'window', from = 'a', {keys} }}
         stones.part = {{ kind = 'window', from = 'a', {keys} }}
         stones.mid = {{ kind = 'merge', from = 'part', wait = '1s' }}
         stones.top = {{ kind = 'merge', from = 'mid', wait = '1s' }}"
    ))
}

/// Passes on what a stone has emitted, through the codec as a bridge would.
fn forward(from: &mut Rig, to: &mut Rig) {
    let mut encoder = Encoder::default();
    let frames = from.batches.drain(..).map(|batch| encoder.encode(&batch)).collect();
    Decoder::default().decode(frames).unwrap().into_iter().for_each(|batch| to.push_on(0, batch));
}

fn lines(batches: &[Batch]) -> Vec<String> {
    let mut lines: Vec<_> = batches.iter().flat_map(Batch::records).map(|record| record.to_string()).collect();
    lines.sort();
    lines
}

/// A record, the relay that it takes, and whether that relay then closes its windows early.
type Routed = (Stamp<'static>, Json, usize, bool);

fn routed() -> impl Strategy<Value = Routed> {
    let x = prop_oneof![-200.0..200.0, (-3..3).prop_map(f64::from), proptest::num::f64::NORMAL];
    let values = (proptest::option::of("[ab]"), proptest::option::of(x), prop_oneof![-9..9i64, any::<i64>()]);
    let stamp =
        (proptest::sample::select(&["cn1", "cn2", "cn3"][..]), -15..30, 0..4u32).prop_map(|(host, at, weight)| Stamp {
            interval: (weight > 0).then_some(weight * SECOND / 3),
            ..tick(host, at)
        });
    (stamp, values.prop_map(|values| json!(values)), 0..4usize, proptest::bool::weighted(0.1))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_split_among_relays_merges_to_the_same_bits_as_one_window(
        records in proptest::collection::vec(routed(), 1..60),
        slide in proptest::sample::select(&["10s", "5s", "4s"][..]),
        by in proptest::sample::select(&["", "by = [],", "by = ['k'],", "by = ['host'],"][..]),
    ) {
        let fields = schema([Field::key("k", Type::Str), Field::gauge("x", Type::F64), Field::gauge("i", Type::I64)]);
        let graph = tree(&format!("size = '10s', slide = '{slide}', {by} {ALL}"));
        let [mut one, mut top, mut mid] = ["one", "top", "mid"].map(|name| Rig::of(&graph, name));
        one.push(&fields, records.iter().rev().map(|(stamp, values, ..)| (*stamp, values.clone())));
        one.finish(Time::MAX);

        let mut relays = ["part"; 4].map(|name| Rig::of(&graph, name));
        for (stamp, values, relay, early) in records {
            relays[relay].push(&fields, [(stamp, values)]);
            if early {
                relays[relay].sleep(100);
            }
        }
        // Two relays reach the top through another merge, and two directly.
        for (at, relay) in relays.iter_mut().enumerate() {
            relay.finish(Time::MAX);
            forward(relay, if at < 2 { &mut mid } else { &mut top });
        }
        mid.finish(Time::MAX);
        forward(&mut mid, &mut top);
        top.finish(Time::MAX);
        prop_assert_eq!(lines(&top.batches), lines(&one.batches));
        prop_assert!(!one.batches.is_empty() && top.dropped.is_empty() && mid.dropped.is_empty());
    }
}

const MEAN: &str = "size = '10s', by = [], set = { mean = 'mean(x)' }";

/// What one relay sends for some hosts' values at 1 s.
fn relay(graph: &Graph, values: &[(&str, i64)]) -> Rig {
    let mut relay = Rig::of(graph, "part");
    relay.push(&only_x(Type::I64), values.iter().map(|&(host, x)| (tick(host, 1), json!([x]))));
    relay.advance(time(10));
    relay
}

#[test]
fn a_host_that_used_two_relays_counts_once_and_no_mean_of_means_is_taken() {
    let graph = tree(MEAN);
    let mut top = Rig::of(&graph, "top");
    top.expected = Some(4);
    forward(&mut relay(&graph, &[("cn1", 0), ("cn2", 0), ("cn3", 0)]), &mut top);
    forward(&mut relay(&graph, &[("cn3", 100)]), &mut top);
    top.advance(time(10));
    assert_eq!(top.take("time mean hosts expected complete"), json!([[0, 25.0, 3, 4, true]]));
}

#[test]
fn a_merge_outwaits_the_windows_before_it_and_a_late_relay_revises() {
    let graph = tree(MEAN);
    let mut top = Rig::of(&graph, "top");
    forward(&mut relay(&graph, &[("cn1", 10)]), &mut top);
    top.sleep(16.9);
    assert_eq!(top.take("mean"), json!([]));
    top.sleep(0.1);
    forward(&mut relay(&graph, &[("cn2", 30)]), &mut top);
    top.advance(time(10));
    assert_eq!(top.take("mean hosts complete revision"), json!([[10.0, 1, false, 0], [20.0, 2, true, 1]]));
}

#[test]
fn a_sliding_window_leaves_a_relay_as_panes_and_leaves_no_state() {
    let mut part = Rig::of(&tree(&format!("{MEAN}, slide = '2s'")), "part");
    part.push(&only_x(Type::I64), [0, 1, 2].map(|at| (tick("cn1", at), json!([1]))));
    part.advance(time(4));
    assert_eq!(show(&part.batches, "time interval"), json!([[0, 2], [2, 2]]));
    assert_eq!((part.promised, part.stone.deadline()), (time(4), None));
}

#[test]
fn rows_that_are_not_of_this_window_are_counted() {
    let mut top = Rig::of(&tree(MEAN), "top");
    forward(&mut relay(&tree("size = '10s', by = [], set = { n = 'count()' }"), &[("cn1", 1)]), &mut top);
    top.push(&only_x(Type::I64), [(tick("cn1", 0), json!([1]))]);
    let fields = [("partial_hosts", Scalar::Str), ("partial_state", Scalar::U64)];
    let partial = schema(fields.map(|(name, item)| Field::gauge(name, Type::Array(item))));
    let states = [json!(null), json!([]), json!([u64::MAX - 254, u64::MAX])];
    top.push_on(0, batch(&partial, states.map(|state| (tick("cn1", 0), json!([["cn1"], state])))));
    top.finish(Time::MAX);
    assert_eq!(top.take("mean"), json!([]));
    assert_eq!(top.dropped, [("not a partial row of this window", 5)].into());
}

#[test]
fn the_check_refuses_a_merge_of_plain_records() {
    refused("kind = 'merge', from = 'cpu'", "does not carry partial windows");
}
