use cairn_proto::{Field, Time, Type};
use serde_json::{Value as Json, json};

use crate::rig::{Rig, batch, only_x, refused, schema, tick, time};

fn join(keys: &str) -> Rig {
    Rig::new(&format!("kind = 'join', from = ['a', 'b'], {keys}"))
}

fn add(rig: &mut Rig, input: usize, host: &str, seconds: i32, x: i32) {
    rig.push_on(input, batch(&only_x(Type::I64), [(tick(host, seconds), json!([x]))]));
}

#[test]
fn any_interleaving_gives_each_record_the_latest_of_each_other_stream() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new("kind = 'join', from = ['a', 'b', 'c'], within = '4s'");
        // Each host has its own queue for each stream. A record's value is its time.
        let mut queues: Vec<(usize, &str, Vec<i32>)> = Vec::new();
        for (input, host) in (0..3).flat_map(|input| [(input, "cn1"), (input, "cn2")]) {
            add(&mut rig, input, "other", -100, 0);
            queues.push((input, host, (0..30).rev().filter(|_| random.u32(0..3) == 0).collect()));
        }
        rig.batches.clear();
        let latest = |input, host, at: i32| {
            let (.., times) = queues.iter().find(|queue| (queue.0, queue.1) == (input, host)).unwrap();
            times.iter().copied().find(|then| (at - 4..=at).contains(then))
        };
        let firsts = queues[..2].iter().flat_map(|(_, host, times)| times.iter().map(move |&at| (*host, at)));
        let mut right: Vec<Json> =
            firsts.map(|(host, at)| json!([host, at, latest(1, host, at), latest(2, host, at)])).collect();

        while let Some(least) = queues.iter().filter_map(|queue| queue.2.last().copied()).min() {
            match random.usize(0..8) {
                6 => rig.advance(time(least)),
                7 => rig.restart(),
                queue => {
                    let (input, host, times) = &mut queues[queue];
                    times.pop().into_iter().for_each(|at| add(&mut rig, *input, host, at, at));
                }
            }
        }
        rig.finish(Time::MAX);
        let mut found = rig.take("host x b_x c_x").as_array().unwrap().clone();
        found.retain(|row| row[0] != "other");
        [&mut found, &mut right].into_iter().for_each(|rows| rows.sort_by_key(Json::to_string));
        assert_eq!(found, right, "seed {seed}");
    }
}

#[test]
fn a_record_waits_for_the_other_stream_or_progress_or_wait() {
    let mut rig = join("wait = '2s'");
    add(&mut rig, 0, "cn1", 0, 1);
    assert_eq!(rig.take("x"), json!([]));
    add(&mut rig, 1, "cn1", 0, 50);
    assert_eq!((rig.take("time interval x b_x"), rig.stone.deadline()), (json!([[0, 1, 1, 50]]), None));

    add(&mut rig, 0, "cn1", 1, 2);
    rig.advance(time(1));
    assert_eq!(rig.take("x"), json!([]));
    rig.advance(time(1.5));
    assert_eq!(rig.take("x b_x"), json!([[2, 50]]));

    add(&mut rig, 0, "cn2", 2, 3);
    rig.sleep(1.9);
    assert_eq!(rig.take("x"), json!([]));
    rig.sleep(0.1);
    assert_eq!(rig.take("x b_x"), json!([[3, null]]));
}

#[test]
fn by_chooses_the_match_and_is_not_repeated() {
    let fields = |name| schema([Field::key("gpu", Type::U64), Field::gauge(name, Type::I64)]);
    let mut rig = join("by = ['host', 'gpu']");
    rig.push_on(1, batch(&fields("limit"), [json!([0, 300]), json!([1, 700])].map(|row| (tick("cn1", 0), row))));
    rig.push(&fields("power"), [json!([1, 650]), json!([0, 90])].map(|row| (tick("cn1", 0), row)));
    assert_eq!(rig.batches[0].schema().fields().len(), 3);
    assert_eq!(rig.take("gpu power limit"), json!([[1, 650, 700], [0, 90, 300]]));

    let mut rig = join("by = []");
    add(&mut rig, 1, "chiller", 0, 18);
    add(&mut rig, 0, "cn1", 0, 60);
    assert_eq!(rig.take("host x b_x"), json!([["cn1", 60, 18]]));
}

#[test]
fn one_record_serves_every_row_of_a_sample_and_the_first_of_a_tie_counts() {
    let mut rig = join("by = ['host']");
    [(1, 7), (1, 8), (0, 1), (0, 2)].into_iter().for_each(|(input, x)| add(&mut rig, input, "cn1", 0, x));
    assert_eq!(rig.take("x b_x"), json!([[1, 7], [2, 7]]));
}

#[test]
fn every_record_is_matched_after_the_wall_clock_steps_back_an_hour() {
    let mut rig = join("within = '5s'");
    for at in [5000, 5010].into_iter().chain((1400..2500).step_by(10)) {
        [1, 0].into_iter().for_each(|input| add(&mut rig, input, "cn1", at, at));
        rig.advance(time(at));
        rig.sleep(10);
        assert_eq!(rig.take("x b_x"), json!([[at, at]]));
    }
}

#[test]
fn one_record_from_the_far_future_does_not_displace_the_present() {
    let mut rig = join("within = '1h'");
    add(&mut rig, 1, "cn1", 1_000_000_000, 0);
    rig.sleep(1);
    add(&mut rig, 1, "cn1", 1, 7);
    for at in (10..1500).step_by(100) {
        add(&mut rig, 0, "cn1", at, at);
        rig.sleep(100);
        // Another host's traffic makes it tidy every group.
        (0..600).for_each(|host| add(&mut rig, 1, &format!("{at}-{host}"), at, 0));
        assert_eq!(rig.take("x b_x"), json!([[at, 7]]));
    }
}

#[test]
fn state_stays_flat_when_the_first_stream_is_silent() {
    let mut rig = join("within = '1m'");
    let mut size = |seconds: std::ops::Range<i32>| {
        for at in seconds {
            add(&mut rig, 1, "cn1", at, 0);
            rig.sleep(1);
        }
        rig.stone.save().unwrap().len()
    };
    let early = size(0..700);
    assert!(size(700..3000) < early + early / 10);
}

#[test]
fn the_check_refuses_a_join_that_cannot_match() {
    refused("kind = 'join', from = 'cpu'", "two streams or more");
    refused("kind = 'join', from = ['cpu', 'load'], by = ['busy']", "`load` has no field `busy`");
}
