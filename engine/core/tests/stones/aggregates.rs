//! What each aggregate gives, beside the plain way to compute it.

use std::time::Duration;

use cairn_proto::{Scalar, Stamp, Time, Type};
use serde_json::{Value as Json, json};

use crate::rig::{Rig, event, only_x, refused, tick};

/// The aggregates of records that all fall in one window.
fn aggregate<'a>(calls: &[&str], ty: Type, rows: impl IntoIterator<Item = (Stamp<'a>, Json)>) -> Json {
    let names: Vec<String> = (0..calls.len()).map(|at| format!("f{at}")).collect();
    let set: Vec<String> = names.iter().zip(calls).map(|(name, call)| format!("{name} = '{call}'")).collect();
    let mut rig =
        Rig::new(&format!("kind = 'window', from = 'a', size = '1h', by = [], set = {{ {} }}", set.join(",")));
    rig.push(&only_x(ty), rows.into_iter().map(|(stamp, x)| (stamp, json!([x]))));
    rig.finish(Time::MAX);
    let [row] = rig.take(&names.join(" ")).as_array().unwrap().clone().try_into().unwrap();
    row
}

/// The same for events a second apart.
fn of(calls: &[&str], ty: Type, values: Json) -> Json {
    aggregate(calls, ty, (0..).map(|at| event("cn1", at)).zip(values.as_array().unwrap().clone()))
}

#[test]
fn every_aggregate_agrees_with_a_plain_computation() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let scale = 10f64.powi(random.i32(-3..6));
        // Time, tenths of a second and value.
        let mut samples: Vec<(i32, u32, f64)> =
            (0..random.i32(1..300)).map(|at| (at, random.u32(1..30), (random.f64() - 0.3) * scale)).collect();
        let (first, last) = (samples[0].2, samples[samples.len() - 1].2);
        random.shuffle(&mut samples);
        let rows = samples.iter().map(|&(at, tenths, x)| {
            (Stamp { interval: Some(tenths * Duration::from_millis(100)), ..tick("cn1", at) }, json!(x))
        });
        let calls = [
            "count()",
            "sum(x)",
            "min(x)",
            "max(x)",
            "mean(x)",
            "stddev(x)",
            "first(x)",
            "last(x)",
            "quantile(x, 0.5)",
            "quantile(x, 0.99)",
            "histogram(x, [0, 1])",
        ];
        let found = aggregate(&calls, Type::F64, rows);

        // A value for each tenth of a second makes the weights plain counts.
        let mut spread: Vec<f64> = samples.iter().flat_map(|&(_, tenths, x)| vec![x; tenths as usize]).collect();
        spread.sort_by(f64::total_cmp);
        let n = spread.len();
        let mean = spread.iter().sum::<f64>() / n as f64;
        let deviation = (spread.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / n as f64).sqrt();
        let sum = samples.iter().map(|sample| sample.2).sum();
        let plain = [samples.len() as f64, sum, spread[0], spread[n - 1], mean, deviation, first, last];
        for (at, right) in plain.into_iter().enumerate() {
            let error = (found[at].as_f64().unwrap() - right).abs();
            assert!(error <= scale * 1e-11, "seed {seed}: {} is {} and not {right}", calls[at], found[at]);
        }
        for (at, percent) in [(8, 50), (9, 99)] {
            let right = spread[(n * percent).div_ceil(100) - 1];
            let error = (found[at].as_f64().unwrap() - right).abs();
            assert!(error <= right.abs() / 128.0, "seed {seed}: {} is {} and not {right}", calls[at], found[at]);
        }
        let seconds = |low: f64, high: f64| spread.iter().filter(|&&x| low < x && x <= high).count() as f64 / 10.0;
        assert_eq!(found[10], json!([seconds(f64::MIN, 0.0), seconds(0.0, 1.0), seconds(1.0, f64::MAX)]), "{seed}");
    }
}

#[test]
fn sampling_one_host_ten_times_as_often_moves_only_the_count() {
    let calls = ["mean(x)", "stddev(x)", "quantile(x, 0.6)", "histogram(x, [50])", "count()"];
    let cluster = |per_second: u32| {
        let slow = (0..10).flat_map(|at| [(tick("cn1", at), json!(10)), (tick("cn2", at), json!(16))]);
        let interval = Some(Duration::from_secs(1) / per_second);
        let fast = (0..10 * per_second).map(|at| tick("cn3", f64::from(at) / f64::from(per_second)));
        aggregate(&calls, Type::U64, slow.chain(fast.map(|stamp| (Stamp { interval, ..stamp }, json!(100)))))
    };
    let deviation = cluster(1)[1].as_f64().unwrap();
    assert!((deviation - 1688f64.sqrt()).abs() < 1e-12);
    assert_eq!(cluster(1), json!([42.0, deviation, 16.0, [20.0, 10.0], 30]));
    assert_eq!(cluster(10), json!([42.0, deviation, 16.0, [20.0, 10.0], 120]));
}

#[test]
fn nulls_are_skipped_and_an_aggregate_of_nothing_is_null() {
    let calls = ["count()", "count(x)", "sum(x)", "min(x)", "mean(x)", "stddev(x)", "quantile(x, 0.5)", "first(x)"];
    assert_eq!(of(&calls, Type::U64, json!([null, 40, null, 60])), json!([4, 2, 100, 40, 50.0, 10.0, 40.0, 40]));
    assert_eq!(of(&calls, Type::U64, json!([null])), json!([1, 0, null, null, null, null, null, null]));
    assert_eq!(of(&["histogram(x, [1])", "last(x)", "max(x)"], Type::F64, json!([null])), json!([null, null, null]));
}

#[test]
fn sums_are_exact_or_null() {
    assert_eq!(of(&["sum(x)"], Type::U64, json!([u64::MAX - 1, 1])), json!([u64::MAX]));
    assert_eq!(of(&["sum(x)", "mean(x)"], Type::U64, json!([u64::MAX, 1])), json!([null, 2f64.powi(63)]));
    assert_eq!(of(&["sum(x)"], Type::I64, json!([i64::MIN, -1])), json!([null]));
    assert_eq!(of(&["sum(x)"], Type::I64, json!([i64::MIN, -1, 2])), json!([i64::MIN + 1]));
    assert_eq!(of(&["sum(x)"], Type::F64, json!([1e300, 0.25, -1e300])), json!([0.25]));
    assert_eq!(of(&["sum(x)", "mean(x)"], Type::F64, json!([f64::MAX, f64::MAX])), json!([null, f64::MAX]));
}

#[test]
fn a_small_spread_survives_a_large_mean() {
    assert_eq!(of(&["stddev(x)"], Type::U64, json!([u64::MAX, u64::MAX - 4])), json!([2.0]));
    assert_eq!(of(&["stddev(x)", "mean(x)"], Type::F64, json!([0.1, 0.1, 0.1])), json!([0.0, 0.1]));
}

#[test]
fn the_ends_of_quantiles_and_buckets_are_exact() {
    let calls = ["quantile(x, 0)", "quantile(x, 1)", "quantile(x, 0.5)", "histogram(x, [-7.77, 0])"];
    assert_eq!(of(&calls, Type::F64, json!([99.99, 0, -7.77])), json!([-7.77, 99.99, 0.0, [1.0, 1.0, 1.0]]));
}

#[test]
fn text_bools_arrays_and_expressions_can_be_aggregated() {
    let calls = ["min(x)", "max(x)", "first(x)", "last(x)"];
    assert_eq!(of(&calls, Type::Str, json!(["b", "d", "a", "c"])), json!(["a", "d", "b", "c"]));
    assert_eq!(of(&["sum(x > 5)", "mean(x > 5)", "max(-x)"], Type::U64, json!([1, 2, 3, 9])), json!([1, 0.25, -1]));
    assert_eq!(of(&["last(x)"], Type::Array(Scalar::U64), json!([[1], [2, null]])), json!([[2, null]]));
}

#[test]
fn a_tie_in_time_is_broken_by_value() {
    let rows = [5, 9, 1, 3].map(|x| (event("cn1", 0), json!(x)));
    assert_eq!(aggregate(&["first(x)", "last(x)"], Type::I64, rows), json!([1, 9]));
}

#[test]
fn the_check_refuses_a_wrong_aggregate_and_says_why() {
    for (set, words) in [
        ("m = 'avg(busy)'", "write `mean`"),
        ("m = 'mean(bussy)'", "did you mean `busy`"),
        ("m = 'mean(host)'", "cannot take a value of type string"),
        ("m = 'quantile(busy, 99)'", "a number from 0 to 1"),
        ("m = 'histogram(busy, [2, 1])'", "rising bounds"),
        ("m = 'sum()'", "takes one value"),
        ("hosts = 'count()'", "already have a field `hosts`"),
    ] {
        refused(&format!("kind = 'window', from = 'cpu', size = '1s', set = {{ {set} }}"), words);
    }
}
