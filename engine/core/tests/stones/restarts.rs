//! Saved state, for every stone that has any.

use cairn_proto::{Field, Scalar, Time, Type};
use serde_json::json;

use crate::rig::{Rig, batch, schema, tick};

const STONES: [&str; 6] = [
    "kind = 'rate', from = 'a', fields = ['n', 'x', 'list']",
    "kind = 'window', from = 'a', size = '4s', set = { mean = 'mean(x)', last = 'last(list)', sum = 'sum(n)' }",
    "kind = 'window', from = 'a', size = '6s', slide = '2s', by = [], \
     set = { p = 'quantile(x, 0.9)', dev = 'stddev(x)', max = 'max(k)', h = 'histogram(x, [0.5])' }",
    "kind = 'alert', from = 'a', when = 'x > 0.3', for = '2s'",
    "kind = 'join', from = ['a', 'b'], by = ['host', 'k'], wait = '1m'",
    "kind = 'buffer', from = 'a', keep = '5s'",
];
const SECONDS: i32 = 20;

/// One second in the life of a stone. It is the same on each run.
fn step(rig: &mut Rig, keys: &str, at: i32) {
    let list = Field::gauge("list", Type::Array(Scalar::U64));
    let fields = schema([Field::key("k", Type::Str), Field::counter("n"), Field::gauge("x", Type::F64), list]);
    let mut random = fastrand::Rng::with_seed(at as u64);
    let things = [("cn1", "p"), ("cn1", "q"), ("cn2", "p")];
    let input = usize::from(keys.contains("join") && at % 3 == 0);
    let rows = things.map(|(host, k)| (tick(host, at), json!([k, at * at, random.f64(), [at, 2 * at]])));
    rig.push_on(input, batch(&fields, rows));
    rig.advance(rig.now.wall);
    if at % 9 >= 7 {
        rig.release(at % 9 == 7);
        rig.release(false);
    }
    rig.sleep(1);
}

fn run(keys: &str, restart: impl Fn(i32) -> bool) -> Vec<String> {
    let mut rig = Rig::new(keys);
    for at in 0..SECONDS {
        if restart(at) {
            rig.restart();
        }
        step(&mut rig, keys, at);
    }
    rig.finish(Time::MAX);
    rig.batches.iter().flat_map(|batch| batch.records()).map(|it| format!("{it} {:?}", it.stamp())).collect()
}

#[test]
fn a_restart_at_any_moment_changes_no_record() {
    for keys in STONES {
        let right = run(keys, |_| false);
        assert!(right.len() >= 6, "{keys}: {right:?}");
        for moment in 0..SECONDS {
            assert_eq!(run(keys, |at| at == moment), right, "{keys}: at {moment}");
        }
        assert_eq!(run(keys, |_| true), right, "{keys}");
    }
}

#[test]
fn damaged_state_is_refused_or_harmless() {
    for keys in STONES {
        let mut rig = Rig::new(keys);
        (0..6).for_each(|at| step(&mut rig, keys, at));
        let (state, now) = (rig.stone.save().unwrap(), rig.now);
        for length in 0..state.len() {
            assert!(rig.restore(&state[..length]).unwrap_err().contains("damaged"), "{keys}");
        }
        assert!(rig.restore(&[&[200], &state[1..]].concat()).unwrap_err().contains("version 200"), "{keys}");

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..400 {
            let mut damaged = state.clone();
            damaged[random.usize(1..state.len())] ^= 1 << random.u32(0..8);
            rig.now = now;
            if rig.restore(&damaged).is_ok() {
                (6..9).for_each(|at| step(&mut rig, keys, at));
                rig.finish(Time::MAX);
            }
        }
    }
}
