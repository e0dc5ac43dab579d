use cairn_proto::{Field, Stamp, Type};
use serde_json::{Value as Json, json};

use crate::rig::{Rig, event, only_x, refused, schema, tick, time};

fn alert(keys: &str) -> Rig {
    Rig::new(&format!("kind = 'alert', from = 'a', when = 'x > 90', {keys}"))
}

/// Gives it one host's samples, a second apart.
fn feed(rig: &mut Rig, from: i32, values: Json) {
    let rows = (from..).zip(values.as_array().unwrap()).map(|(at, x)| (tick("cn1", at), json!([x])));
    rig.push(&only_x(Type::I64), rows);
}

fn add(rig: &mut Rig, stamp: Stamp<'_>, x: i64) {
    rig.push(&only_x(Type::I64), [(stamp, json!([x]))]);
}

#[test]
fn each_episode_gives_one_start_and_one_end() {
    let mut rig = alert("for = '0s'");
    feed(&mut rig, 0, json!([10, 95, 99, 97, 20, 30, 91]));
    let (first, second) = ("1970-01-01T00:00:01Z", "1970-01-01T00:00:06Z");
    let right = json!([[1, "firing", first, 95], [4, "resolved", first, 20], [6, "firing", second, 91]]);
    assert_eq!(rig.take("time state since x"), right);
}

#[test]
fn a_condition_must_hold_throughout_for() {
    let mut rig = alert("for = '2s'");
    feed(&mut rig, 0, json!([95, 95, 10, 95, 95, null, 95, 95, 95, 95, 10]));
    let since = "1970-01-01T00:00:06Z";
    assert_eq!(rig.take("time state since"), json!([[8, "firing", since], [10, "resolved", since]]));
}

#[test]
fn missing_data_is_not_recovery() {
    let mut rig = alert("for = '0s'");
    feed(&mut rig, 0, json!([95, null]));
    rig.sleep(86_400);
    feed(&mut rig, 86_400, json!([95, 10]));
    assert_eq!(rig.take("time state"), json!([[0, "firing"], [86_401, "resolved"]]));

    let mut rig = Rig::new("kind = 'alert', from = 'a', when = 'coalesce(x > 90, false)'");
    feed(&mut rig, 0, json!([95, null]));
    assert_eq!(rig.take("state"), json!([["firing"], ["resolved"]]));
}

#[test]
fn a_long_gap_between_samples_starts_for_again() {
    let mut rig = alert("for = '5s'");
    [0, 60, 63, 65].into_iter().for_each(|at| add(&mut rig, tick("cn1", at), 95));
    assert_eq!(rig.take("time since"), json!([[65, "1970-01-01T00:01:00Z"]]));

    // Events have no interval, so there is no gap to see.
    [0, 60].into_iter().for_each(|at| add(&mut rig, event("cn2", at), 95));
    assert_eq!(rig.take("time"), json!([[60]]));
}

#[test]
fn a_step_of_the_wall_clock_neither_shortens_nor_stalls_for() {
    let mut rig = alert("for = '3s'");
    for (mono, wall) in [(0, 5000), (1, 8600), (2, 4000), (3, 4001)] {
        add(&mut rig, Stamp { time: time(wall), ..tick("cn1", mono) }, 95);
    }
    assert_eq!((rig.take("time state"), rig.dropped.len()), (json!([[4001, "firing"]]), 0));
}

#[test]
fn each_host_and_key_has_its_own_alert_unless_by_says_otherwise() {
    let fields = schema([Field::key("gpu", Type::U64), Field::gauge("x", Type::I64)]);
    let rows = [("cn1", 0, 95), ("cn1", 1, 10), ("cn2", 0, 95), ("cn2", 0, 10)];
    let run = |keys| {
        let mut rig = alert(keys);
        rig.push(&fields, (0..).zip(rows).map(|(at, (host, gpu, x))| (tick(host, at), json!([gpu, x]))));
        rig.take("time state")
    };
    assert_eq!(run("for = '0s'"), json!([[0, "firing"], [2, "firing"], [3, "resolved"]]));
    assert_eq!(run("by = ['gpu']"), json!([[0, "firing"], [3, "resolved"]]));
    assert_eq!(run("by = ['host']"), json!([[0, "firing"], [1, "resolved"], [2, "firing"], [3, "resolved"]]));
}

/// The revision of an earlier window is such a record.
#[test]
fn a_hosts_older_record_does_not_end_an_alert_whatever_the_grouping() {
    for by in ["by = ['host']", "by = []"] {
        let mut rig = alert(by);
        [(20, 95), (10, 10), (30, 95)].into_iter().for_each(|(at, x)| add(&mut rig, event("ranger", at), x));
        assert_eq!(rig.take("time state"), json!([[20, "firing"]]), "{by}");
        assert_eq!(rig.dropped, [("older than the last record of its group", 1)].into());
    }
}

#[test]
fn the_records_of_two_hosts_count_in_the_order_that_they_come() {
    let mut rig = alert("by = []");
    add(&mut rig, tick("cn1", 20), 95);
    add(&mut rig, tick("cn2", 19), 10);
    assert_eq!(rig.take("host state"), json!([["cn1", "firing"], ["cn2", "resolved"]]));
}

#[test]
fn a_silence_holds_back_a_start_and_not_an_end() {
    let mut rig = alert("for = '0s'");
    rig.silenced = vec!["cn1"];
    feed(&mut rig, 0, json!([95, 10, 95, 95]));
    add(&mut rig, tick("cn2", 3), 95);
    assert_eq!(rig.take("host state"), json!([["cn2", "firing"]]));
    rig.silenced.clear();
    feed(&mut rig, 4, json!([95]));
    rig.silenced = vec!["cn1"];
    feed(&mut rig, 5, json!([10]));
    let since = "1970-01-01T00:00:02Z";
    assert_eq!(rig.take("time state since"), json!([[4, "firing", since], [5, "resolved", since]]));
}

#[test]
fn an_event_that_is_still_true_fires_when_the_silence_ends() {
    let mut rig = alert("for = '0s'");
    rig.silenced = vec!["cn1", "cn2"];
    [("cn1", 95), ("cn2", 95), ("cn2", 10)].into_iter().for_each(|(host, x)| add(&mut rig, event(host, 0), x));
    rig.sleep(30);
    rig.restart();
    assert_eq!(rig.take("state"), json!([]));
    rig.silenced.clear();
    rig.sleep(5);
    assert_eq!((rig.take("time host state x"), rig.stone.deadline()), (json!([[31, "cn1", "firing", 95]]), None));
    add(&mut rig, event("cn1", 40), 10);
    assert_eq!(rig.take("state"), json!([["resolved"]]));
}

#[test]
fn another_stream_in_the_same_bridge_does_not_start_for_again() {
    let mut rig = alert("for = '1s', by = ['host']");
    feed(&mut rig, 0, json!([95]));
    rig.push(&schema([Field::gauge("y", Type::I64)]), [(tick("cn1", 0), json!([1]))]);
    feed(&mut rig, 1, json!([95]));
    assert_eq!(rig.take("time state"), json!([[1, "firing"]]));
}

#[test]
fn a_field_called_state_is_kept_under_another_name() {
    let mut rig = Rig::new("kind = 'alert', from = 'a', when = \"state == 'down'\"");
    rig.push(&schema([Field::gauge("state", Type::Str)]), [(event("cn1", 0), json!(["down"]))]);
    assert_eq!(rig.take("state a_state"), json!([["firing", "down"]]));
}

#[test]
fn a_group_that_never_fired_is_forgotten_after_an_idle_hour() {
    let mut rig = alert("for = '1m'");
    let empty = rig.stone.save();
    add(&mut rig, tick("gone", 0), 95);
    assert_ne!(rig.stone.save(), empty);
    rig.sleep(3660);
    feed(&mut rig, 3660, json!([10]));
    assert_eq!(rig.stone.save(), empty);
}

#[test]
fn the_check_refuses_what_is_not_a_condition() {
    refused("kind = 'alert', from = 'load', when = 'load1'", "f64");
    refused("kind = 'alert', from = 'load', when = 'load1 > 1', by = ['rack']", "unknown field `rack`");
}

fn firing(rig: &Rig) -> Vec<(String, i64)> {
    let mut all = Vec::new();
    rig.stone.firing(&mut |host, since| all.push((host.to_owned(), since.0 / 1_000_000_000)));
    all
}

#[test]
fn it_tells_what_fires_now_and_still_does_after_a_restart() {
    let mut rig = alert("for = '2s'");
    feed(&mut rig, 0, json!([10, 95, 95]));
    assert_eq!(firing(&rig), []);
    feed(&mut rig, 3, json!([95, null]));
    rig.restart();
    assert_eq!(firing(&rig), [("cn1".into(), 1)]);
    feed(&mut rig, 5, json!([10]));
    assert_eq!(firing(&rig), []);
}

#[test]
fn state_of_version_1_goes_on_firing_and_learns_its_host_from_the_next_record() {
    let mut rig = alert("for = '0s'");
    // One group, of cn1, that fires since second 1.
    let state = [
        1, 1, 7, 0, 0, 4, 3, 99, 110, 49, 128, 168, 214, 185, 7, 0, 0, 128, 168, 214, 185, 7, 1, 128, 180, 255, 129,
        145, 29, 168, 170, 227, 150, 145, 154, 229, 253, 237, 1, 1, 0,
    ];
    rig.restore(&state).unwrap();
    feed(&mut rig, 2, json!([95]));
    assert_eq!((rig.take("state"), firing(&rig)), (json!([]), vec![("cn1".into(), 1)]));
    feed(&mut rig, 3, json!([10]));
    assert_eq!(rig.take("state since"), json!([["resolved", "1970-01-01T00:00:01Z"]]));
}
