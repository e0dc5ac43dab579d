use std::ops::Range;

use cairn_proto::{Stamp, Time, Type};
use serde_json::{Value as Json, json};

use crate::rig::{Rig, event, only_x, refused, tick, time};

const KEEP: &str = "kind = 'buffer', from = 'a', keep = '3s'";

/// Gives it a sample each second, as time passes.
fn live(rig: &mut Rig, seconds: Range<i32>) {
    for at in seconds {
        rig.sleep(1);
        rig.push(&only_x(Type::I64), [(tick("cn1", at), json!([at]))]);
    }
}

fn numbers(range: Range<i32>) -> Json {
    range.map(|x| json!([x])).collect()
}

#[test]
fn a_release_gives_the_recent_past_and_then_the_present_each_once() {
    let mut rig = Rig::new(KEEP);
    live(&mut rig, 0..10);
    assert_eq!(rig.take("x"), json!([]));
    rig.release(true);
    live(&mut rig, 10..12);
    assert_eq!(rig.batches[0].schema().name(), "out");
    assert_eq!(rig.take("x"), numbers(6..12));

    rig.release(false);
    live(&mut rig, 12..14);
    assert_eq!(rig.take("x"), json!([]));
    rig.release(true);
    assert_eq!((rig.take("x"), rig.dropped.len()), (numbers(12..14), 0));
}

#[test]
fn records_that_come_all_at_once_age_by_their_own_hosts_time() {
    let mut rig = Rig::new(KEEP);
    let rows = (0..10).flat_map(|at| [(event("cn1", at), json!([at])), (event("cn2", at + 500), json!([at]))]);
    rig.push(&only_x(Type::I64), rows);
    rig.release(true);
    assert_eq!(rig.take("x"), json!([[6], [6], [7], [7], [8], [8], [9], [9]]));
}

#[test]
fn a_step_of_the_wall_clock_discards_nothing() {
    let mut rig = Rig::new(KEEP);
    for (at, wall) in [(0, 5000), (1, 8600), (2, 4000)] {
        rig.push(&only_x(Type::I64), [(Stamp { time: time(wall), ..tick("cn1", at) }, json!([at]))]);
    }
    rig.release(true);
    assert_eq!(rig.take("x"), numbers(0..3));
}

#[test]
fn it_holds_progress_back_until_its_records_have_grown_old() {
    let mut rig = Rig::new(KEEP);
    live(&mut rig, 0..10);
    rig.advance(time(10));
    assert_eq!(rig.promised, time(6));
    rig.sleep(4);
    assert_eq!((rig.promised, rig.stone.deadline()), (time(10), None));
    rig.release(true);
    assert_eq!(rig.take("x"), json!([]));
}

#[test]
fn max_size_drops_the_oldest_and_counts_them() {
    let mut rig = Rig::new("kind = 'buffer', from = 'a', keep = '1h', max_size = '16KiB'");
    rig.push(&only_x(Type::I64), (0..1000).map(|at| (tick("cn1", at), json!([at]))));
    rig.release(true);
    let bytes: usize = rig.batches.iter().map(|batch| batch.bytes()).sum();
    assert!((8 << 10..=16 << 10).contains(&bytes), "{bytes}");
    assert_eq!(rig.take("x"), numbers(rig.dropped["the buffer reached its `max_size`"] as i32..1000));
}

#[test]
fn stopping_releases_nothing() {
    let mut rig = Rig::new(KEEP);
    live(&mut rig, 0..2);
    rig.finish(Time::MAX);
    assert_eq!(rig.take("x"), json!([]));
}

#[test]
fn the_check_refuses_a_buffer_that_holds_nothing() {
    refused("kind = 'buffer', from = 'a', keep = '0s'", "`keep` of zero");
    refused(&format!("{KEEP}, max_size = '0B'"), "`max_size` of zero");
}
