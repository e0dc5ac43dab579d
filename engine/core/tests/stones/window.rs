//! Which window a record falls in, when that closes, and what late records do.

use std::collections::BTreeMap;

use cairn_proto::{Field, Time, Type};
use serde_json::json;

use crate::rig::{Rig, event, graph, only_x, refused, schema, tick, time};

const STANDING: &str = "time sum hosts complete revision";

fn window(keys: &str) -> Rig {
    Rig::new(&format!("kind = 'window', from = 'a', size = '10s', set = {{ sum = 'sum(x)' }}, {keys}"))
}

fn add(rig: &mut Rig, host: &str, seconds: impl Into<f64>, x: i64) {
    rig.push(&only_x(Type::I64), [(tick(host, seconds), json!([x]))]);
}

#[test]
fn a_window_has_its_start_and_not_its_end() {
    let mut rig = window("by = []");
    let rows = [(-0.000_000_001, 1), (0.0, 2), (9.999_999_999, 4), (10.0, 8), (35.0, 16)];
    rig.push(&only_x(Type::I64), rows.map(|(at, x)| (tick("cn1", at), json!([x]))));
    rig.finish(Time::MAX);
    assert_eq!(rig.take("time interval sum"), json!([[-10, 10, 1], [0, 10, 6], [10, 10, 8], [30, 10, 16]]));
}

#[test]
fn a_sliding_window_counts_a_record_in_each_window_that_covers_it() {
    let mut rig = window("slide = '4s'");
    [(1, 1), (5, 2), (10, 4)].into_iter().for_each(|(at, x)| add(&mut rig, "cn1", at, x));
    rig.advance(time(13));
    assert_eq!(rig.take("time interval sum"), json!([[-8, 4, 1], [-4, 4, 3], [0, 4, 3]]));
    assert_eq!(rig.promised, time(4));
    rig.advance(time(18));
    assert_eq!(rig.take("time sum"), json!([[4, 6], [8, 4]]));
}

#[test]
fn groups_are_by_host_and_key_unless_by_says_otherwise() {
    let fields = schema([Field::key("disk", Type::Str), Field::gauge("x", Type::I64)]);
    let rows =
        [("cn2", json!(["sda", 1])), ("cn1", json!(["sdb", 2])), ("cn1", json!(["sda", 4])), ("cn1", json!([null, 8]))];
    for (by, names, right) in [
        (
            "wait = '5s'",
            "host disk sum",
            json!([["cn1", null, 8], ["cn1", "sda", 4], ["cn1", "sdb", 2], ["cn2", "sda", 1]]),
        ),
        ("by = ['host']", "host sum hosts expected", json!([["cn1", 14, 1, 1], ["cn2", 1, 1, 1]])),
        ("by = ['disk']", "disk sum hosts expected", json!([[null, 8, 1, 3], ["sda", 5, 2, 3], ["sdb", 2, 1, 3]])),
        ("by = []", "host sum hosts expected", json!([["here", 15, 2, 3]])),
    ] {
        let mut rig = window(by);
        rig.expected = Some(3);
        rig.push(&fields, rows.clone().map(|(host, values)| (tick(host, 1), values)));
        rig.advance(time(10));
        assert_eq!(rig.take(names), right, "{by}");
    }
}

#[test]
fn a_column_that_turns_from_whole_to_float_stays_one_group() {
    let mut rig = window("by = ['k']");
    for (ty, values) in [(Type::I64, json!([1, 2])), (Type::F64, json!([1.0, 0.5])), (Type::U64, json!([1, 4]))] {
        rig.push(&schema([Field::gauge("k", ty), Field::gauge("x", ty)]), [(event("cn1", 0), values)]);
    }
    rig.finish(Time::MAX);
    assert_eq!(rig.take("k sum"), json!([[1, 6.5]]));
}

#[test]
fn progress_closes_a_window_at_once() {
    let mut rig = window("by = []");
    add(&mut rig, "cn1", 3, 1);
    rig.advance(time(9.999));
    assert_eq!((rig.take("sum"), rig.promised), (json!([]), time(0)));
    rig.advance(time(10));
    assert_eq!((rig.take("expected complete revision"), rig.promised), (json!([[null, true, 0]]), time(10)));
}

#[test]
fn a_silent_host_delays_a_window_by_wait_and_the_flush_before_it() {
    let stones = "stones.up = { kind = 'bridge', from = 'a', to = 'ranger', flush = '2s' }
        stones.out = { kind = 'window', from = 'up', size = '10s', wait = '3s', by = [], set = { sum = 'sum(x)' } }";
    let mut rig = Rig::of(&graph(stones), "out");
    rig.expected = Some(2);
    add(&mut rig, "cn1", 0, 1);
    rig.sleep(14.9);
    assert_eq!(rig.take("sum"), json!([]));
    rig.sleep(0.1);
    assert_eq!(rig.take("sum hosts expected complete revision"), json!([[1, 1, 2, false, 0]]));
}

#[test]
fn a_window_of_the_past_stays_open_while_its_records_come() {
    let mut rig = window("by = []");
    rig.sleep(3600);
    for at in 0..10 {
        add(&mut rig, "cn1", at, 1);
        rig.sleep(4);
    }
    assert_eq!(rig.take("sum"), json!([]));
    rig.sleep(1);
    assert_eq!(rig.take(STANDING), json!([[0, 10, 1, false, 0]]));
}

#[test]
fn late_records_revise_a_window_until_it_is_forgotten() {
    let mut rig = window("by = [], revise = '1m'");
    add(&mut rig, "cn1", 0, 1);
    rig.sleep(15);
    assert_eq!(rig.take(STANDING), json!([[0, 1, 1, false, 0]]));

    add(&mut rig, "cn2", 1, 2);
    add(&mut rig, "cn2", 2, 4);
    rig.sleep(5);
    assert_eq!(rig.take(STANDING), json!([[0, 7, 2, false, 1]]));

    add(&mut rig, "cn3", 1, 8);
    rig.advance(time(10));
    assert_eq!(rig.take(STANDING), json!([[0, 15, 3, true, 2]]));

    rig.sleep(5);
    assert_eq!(rig.stone.deadline(), None);
    add(&mut rig, "cn4", 1, 16);
    rig.sleep(5);
    assert_eq!(rig.take(STANDING), json!([[0, 16, 1, true, null]]));
    assert!(rig.dropped.is_empty());
}

#[test]
fn a_revision_repeats_only_the_groups_that_changed() {
    let mut rig = window("by = ['host']");
    ["cn1", "cn2"].into_iter().for_each(|host| add(&mut rig, host, 0, 1));
    rig.sleep(15);
    ["cn2", "cn3"].into_iter().for_each(|host| add(&mut rig, host, 0, 2));
    rig.sleep(5);
    assert_eq!(rig.take("host sum revision"), json!([["cn1", 1, 0], ["cn2", 1, 0], ["cn2", 3, 1], ["cn3", 2, 0]]));
}

#[test]
fn a_stone_that_stops_emits_what_it_holds_as_incomplete() {
    let mut rig = window("by = []");
    [3, 13].into_iter().for_each(|at| add(&mut rig, "cn1", at, 1));
    rig.finish(time(12));
    assert_eq!(rig.take("time complete"), json!([[0, true], [10, false]]));
}

#[test]
fn a_record_at_either_end_of_time_holds_up_no_other_window() {
    let mut rig = window("slide = '5s', by = []");
    let at = |time| (cairn_proto::Stamp::event(time, "cn1"), json!([1]));
    rig.push(&only_x(Type::I64), [Time::MAX, Time::MIN, time(0)].map(at));
    rig.advance(time(10));
    assert_eq!((rig.take("sum"), rig.promised), (json!([[1], [1], [1], [1]]), time(5)));
    rig.restart();
    rig.finish(Time::MAX);
    assert_eq!(rig.take("sum"), json!([[1], [1]]));
}

/// Rows replace one another by `revision`, and those with none add up.
#[test]
fn whatever_the_order_and_delay_the_revised_rows_count_each_record_once() {
    let (mut revised, mut added) = (0, 0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let slide = [10, 5, 4, 1][seed as usize % 4];
        let mut rig = window(&format!("slide = '{slide}s', wait = '2s', revise = '20s'"));
        let mut right = BTreeMap::<(i64, String), i64>::new();
        for _ in 0..120 {
            let now = rig.now.wall.0 / 1_000_000_000;
            let near = now + 2 - random.i64(0..[5, 15, 80][seed as usize % 3]);
            match random.u32(0..20) {
                0 => rig.restart(),
                1..4 => rig.advance(time(near as f64)),
                4..9 => rig.sleep(random.u32(0..7)),
                _ => {
                    let (host, x) = (["cn1", "cn2"][random.usize(0..2)], random.i64(1..1 << 40));
                    add(&mut rig, host, near as f64, x);
                    for start in (near - 9..=near).filter(|start| start % slide == 0) {
                        *right.entry((start, host.into())).or_default() += x;
                    }
                }
            }
        }
        rig.sleep(100);
        assert_eq!(rig.stone.deadline(), None, "seed {seed}");

        let (mut found, mut next) = (BTreeMap::new(), BTreeMap::new());
        let rows: Vec<(i64, String, i64, Option<u64>)> =
            serde_json::from_value(rig.take("time host sum revision")).unwrap();
        for (start, host, sum, revision) in rows {
            let total = found.entry((start, host.clone())).or_default();
            if let Some(revision) = revision {
                assert_eq!(next.insert((start, host), revision + 1).unwrap_or(0), revision, "seed {seed}");
                (*total, revised) = (sum, revised + revision);
            } else {
                (*total, added) = (*total + sum, added + 1);
            }
        }
        assert_eq!(found, right, "seed {seed}");
    }
    assert!(revised > 100 && added > 100, "{revised} and {added}");
}

#[test]
fn state_stays_flat_while_hosts_come_and_go() {
    let mut rig = window("by = []");
    for at in (0..1000).step_by(10) {
        let names: Vec<String> = (0..100).map(|host| format!("{at}-{host}")).collect();
        rig.push(&only_x(Type::I64), names.iter().map(|host| (tick(host, at), json!([1]))));
        rig.sleep(10);
        rig.advance(rig.now.wall);
        assert_eq!(rig.take("time sum hosts"), json!([[at, 100, 100]]));
        assert!(rig.stone.save().unwrap().len() < 10_000);
    }
}

#[test]
fn text_where_a_number_was_meant_is_warned_of_once() {
    let mut rig = window("by = []");
    (0..2).for_each(|at| rig.push(&only_x(Type::Str), [(event("cn1", at), json!(["n/a"]))]));
    add(&mut rig, "cn1", 3, 5);
    rig.finish(Time::MAX);
    assert_eq!(rig.take("sum"), json!([[5]]));
    assert_eq!(rig.warnings, ["`sum` skips values from `a` that are of type string"]);
}

#[test]
fn the_check_refuses_a_wrong_division_of_time_or_records() {
    for (keys, words) in [
        ("size = '0s'", "milliseconds above zero"),
        ("size = '1s', slide = '2s'", "`slide` is longer than `size`"),
        ("size = '1h', slide = '500ms'", "7200 panes"),
        ("size = '1s', by = ['hots']", "did you mean `host`"),
        ("size = '1s', by = ['time']", "cannot be grouped by `time`"),
    ] {
        refused(&format!("kind = 'window', from = 'cpu', set = {{ n = 'count()' }}, {keys}"), words);
    }
}
