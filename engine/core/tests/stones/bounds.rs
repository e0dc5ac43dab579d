//! What each stone does at the limit that its reference states.

use std::ops::Range;

use cairn_proto::{Batch, BatchBuilder, Field, Time, Type};
use serde_json::json;

use crate::rig::{Rig, event, schema};

/// An event for each key, with `x` equal to the time.
fn keys(range: Range<u64>, seconds: i32) -> Batch {
    let mut builder = BatchBuilder::new(schema([Field::key("k", Type::U64), Field::counter("x")]));
    let stamp = event("cn1", seconds);
    range.for_each(|key| _ = builder.row(stamp).push(key).push(seconds));
    builder.finish()
}

fn emitted(rig: &mut Rig) -> u64 {
    rig.batches.drain(..).map(|batch| batch.len() as u64).sum()
}

#[test]
#[ignore = "needs 800 MB of memory"]
fn a_full_rate_serves_its_keys_and_takes_new_ones_when_those_go_idle() {
    const LIMIT: u64 = 4_194_304;
    let mut rig = Rig::new("kind = 'rate', from = 'a'");
    (0..64).for_each(|part| rig.push_on(0, keys(part * LIMIT / 64..(part + 1) * LIMIT / 64, 0)));
    rig.push_on(0, keys(LIMIT - 1..LIMIT + 2, 1));
    assert_eq!((rig.take("k x"), &rig.dropped), (json!([[LIMIT - 1, 1.0]]), &[("too many keys", 2)].into()));
    rig.sleep(600);
    [601, 602].into_iter().for_each(|at| rig.push_on(0, keys(LIMIT..LIMIT + 1, at)));
    assert_eq!(rig.take("k x"), json!([[LIMIT, 1.0]]));
}

#[test]
fn a_full_alert_serves_its_groups_and_takes_new_ones_when_those_go_idle() {
    const LIMIT: u64 = 1_048_576;
    let mut rig = Rig::new("kind = 'alert', from = 'a', when = 'x >= 0', for = '1s'");
    rig.push_on(0, keys(0..LIMIT, 0));
    rig.push_on(0, keys(LIMIT - 1..LIMIT + 2, 1));
    assert_eq!((rig.take("k"), &rig.dropped), (json!([[LIMIT - 1]]), &[("too many groups", 2)].into()));
    rig.sleep(3700);
    [3700, 3701].into_iter().for_each(|at| rig.push_on(0, keys(LIMIT..LIMIT + 1, at)));
    assert_eq!(rig.take("k"), json!([[LIMIT]]));
}

#[test]
fn a_full_join_stops_waiting_and_drops_the_oldest_to_match_against() {
    const LIMIT: u64 = 524_288;
    let mut rig = Rig::new("kind = 'join', from = ['a', 'b'], by = ['k']");
    rig.push_on(0, keys(0..LIMIT + 3, 0));
    assert_eq!(rig.batches.iter().map(Batch::len).sum::<usize>(), 3);
    assert_eq!(rig.take("k"), json!([[0], [1], [2]]));

    let mut rig = Rig::new("kind = 'join', from = ['a', 'b'], by = ['k']");
    rig.push_on(1, keys(0..LIMIT / 2, 0));
    rig.push_on(1, keys(LIMIT / 2..LIMIT + 1, 1));
    assert!((1..LIMIT / 2).contains(&rig.dropped["too many records to match against"]));
    [0, LIMIT].into_iter().for_each(|key| rig.push_on(0, keys(key..key + 1, 1)));
    rig.finish(Time::MAX);
    assert_eq!(rig.take("k b_x"), json!([[LIMIT, 1], [0, null]]));
}

#[test]
#[ignore = "needs 500 MB of memory"]
fn a_full_window_closes_its_oldest_early_and_says_so() {
    const EIGHTH: u64 = 2_097_152 / 8;
    let mut rig = Rig::new("kind = 'window', from = 'a', size = '1s', set = { n = 'count()' }");
    (0..7).for_each(|at| rig.push_on(0, keys(0..EIGHTH, at)));
    assert_eq!(emitted(&mut rig), 0);
    rig.push_on(0, keys(0..EIGHTH, 7));
    let first = rig.batches[0].record(0).to_string();
    assert!(first.contains("T00:00:00Z") && first.contains(r#""complete":false"#), "{first}");
    assert_eq!((emitted(&mut rig), rig.dropped.len()), (EIGHTH, 0));
    assert_eq!(rig.warnings, ["there are too many groups, so windows are closing early"]);
}
