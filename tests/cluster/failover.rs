//! Relays: how senders spread over them, leave one that has failed, and reach the ranger through them.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, now, records, seconds, until};
use crate::numbers::{self, CLOCK, bridge, entry, list, sink, status_when, stone};

/// Waits until the route to the sink `numbers` has this many senders for each receiver.
#[track_caller]
fn spread(cluster: &Cluster, senders: Value) {
    let agrees = |route: &Value| route["route"].as_str().unwrap().ends_with("> numbers") && route["senders"] == senders;
    status_when(cluster, &format!("the senders are {senders}"), |status| list(&status["routes"]).iter().any(agrees));
}

#[track_caller]
fn assert_quick(cluster: &Cluster, failed_at: f64, hosts: usize, what: &str) {
    numbers::flows_past(cluster, failed_at + 1.0, hosts);
    let arrived = now();
    let clock_passed = |records: &Vec<Value>| records.iter().any(|it| it["host"] == "ranger" && seconds(it) > arrived);
    let records = until("the ranger's clock goes on", || Some(cluster.sunk("numbers.jsonl")).filter(clock_passed));
    let delay = numbers::longest_delay(&records, failed_at - 0.5);
    println!("failover after {what}: {delay:.2} s");
    // Nothing tells a sender of such a failure, so a shorter delay means that no record met it.
    assert!((1.0..5.0).contains(&delay), "after {what} a record took {delay} s");
}

#[test]
fn senders_leave_a_frozen_or_killed_relay_within_five_seconds_and_return() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let relays = ["agg1", "agg2"].map(|name| numbers::relay(&cluster, name));
    let _patrols = numbers::patrols(&cluster, 4);
    let graph = numbers::through("agg[1-2]").replace(&sink("numbers", "home"), &sink("numbers", "home,clock"));
    cluster.deploy(&(numbers::spy("cn[1-4]", "50ms") + CLOCK + &graph));
    spread(&cluster, json!({ "agg1": 2, "agg2": 2 }));

    let frozen = now();
    relays[0].signal(Signal::STOP);
    assert_quick(&cluster, frozen, 4, "SIGSTOP");
    // It now passes on records that have arrived by the other way.
    relays[0].signal(Signal::CONT);
    spread(&cluster, json!({ "agg1": 2, "agg2": 2 }));

    let killed = now();
    relays[1].signal(Signal::KILL);
    assert_quick(&cluster, killed, 4, "SIGKILL");
    let _again = numbers::relay(&cluster, "agg2");
    spread(&cluster, json!({ "agg1": 2, "agg2": 2 }));

    numbers::assert_each_once(&cluster, &numbers::drain(&cluster));
    numbers::assert_sums(&cluster);
    let whole = |row: &Value| row["hosts"] == 4 && row["expected"] == 4 && row["complete"] == true;
    assert!(cluster.sunk("sums.jsonl").iter().any(whole));
}

#[test]
fn a_tree_of_three_levels_spreads_its_senders_and_outlives_a_relay_on_each() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let names = ["low1", "low2", "low3", "mid1", "mid2", "top1", "top2"];
    let mut relays = names.map(|name| numbers::relay(&cluster, name));
    let _patrols = numbers::patrols(&cluster, 6);
    let graph = [
        numbers::spy("cn[1-6]", "100ms"),
        bridge("low", "seq", "low[1-3]"),
        bridge("mid", "low", "mid[1-2]"),
        bridge("top", "mid", "top[1-2]"),
        bridge("home", "top", "ranger"),
        sink("numbers", "home"),
        numbers::window("low"),
        bridge("mid_parts", "partial", "mid[1-2]"),
        stone("mid_sums", "merge", "mid_parts", "wait = '1s'"),
        bridge("top_parts", "mid_sums", "top[1-2]"),
        stone("top_sums", "merge", "top_parts", "wait = '1s'"),
        bridge("parts", "top_sums", "ranger"),
        stone("whole", "merge", "parts", "wait = '1s'"),
        sink("sums", "whole"),
    ];
    cluster.deploy(&graph.concat());
    spread(&cluster, json!({ "low1": 2, "low2": 2, "low3": 2 }));
    assert!(cluster.ok(&["status"]).contains("senders: 2 to low1, 2 to low2, 2 to low3"));
    let whole = |row: &Value| row["hosts"] == 6 && row["expected"] == 6 && row["complete"] == true;
    until("a window has heard every host", || cluster.sunk("sums.jsonl").into_iter().find(whole));

    relays[0].stop();
    relays[4].signal(Signal::KILL);
    relays[5].signal(Signal::KILL);
    numbers::flows_past(&cluster, now(), 6);
    let _again = ["mid2", "top1"].map(|name| cluster.spawn(&["patrol", "--name", name, "--listen", "127.0.0.1:0"]));
    numbers::assert_each_once(&cluster, &numbers::drain(&cluster));
    numbers::assert_sums(&cluster);
}

/// A command, a tap and a zoom each reach `host`.
#[track_caller]
fn assert_obeys(cluster: &Cluster, host: &str) {
    let enabled = cluster.json(&["spy", "enable", "extra", "--on", host]);
    assert_eq!((&enabled["hosts"], &enabled["spies"][0]["state"]), (&host.into(), &"running".into()));
    let tapped = records(&cluster.ok(&["tap", "extra", "--on", host, "--count", "2", "--for", "30s", "--json"]));
    assert_eq!(numbers::of(&tapped, host).len(), 2);
    cluster.ok(&["spy", "reset", "extra", "--on", host]);
    assert_eq!(cluster.json(&["zoom", "start", "closer", "--on", host])["hosts"], host);
    assert_eq!(entry(&cluster.json(&["spy", "list", "--on", host])["spies"], "spy", "extra")["set_by"], "zoom closer");
    assert_eq!(cluster.json(&["zoom", "stop", "closer"])["hosts"], host);
}

#[test]
fn patrols_join_and_obey_through_one_relay_or_two_and_move_when_theirs_dies() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let relays = ["agg1", "agg2"].map(|name| numbers::relay(&cluster, name));
    let ways = format!("{},{}", relays[0].address(), relays[1].address());
    // Only the first answers at the start, so that all join through it.
    relays[1].signal(Signal::STOP);
    let deep = cluster.patrol("deep", &["--ranger", &ways, "--listen", "127.0.0.1:0"]);
    let _near = cluster.patrol("cn1", &["--ranger", &ways]);
    let _far = cluster.patrol("cn2", &["--ranger", &deep.address()]);
    let idle = cluster.patrol("idle", &["--ranger", &ways]);
    relays[1].signal(Signal::CONT);
    let graph = [
        numbers::spy("cn[1-2]", "50ms"),
        CLOCK.into(),
        "[spies.extra]\nkind = 'sequence'\nevery = '50ms'\nenabled = false\n".into(),
        "[zooms.closer]\nenable = ['extra']\nlasts = '1h'\n".into(),
        bridge("home", "seq", "ranger"),
        sink("numbers", "home,clock"),
    ];
    assert_eq!(cluster.deploy(&graph.concat())["unreachable"], "");
    let ways = || {
        let status = cluster.json(&["status"]);
        json!(["deep", "cn1", "cn2", "idle"].map(|host| &entry(&status["hosts"], "host", host)["via"]))
    };
    assert_eq!(ways(), json!(["agg1", "agg1", "deep", "agg1"]));
    ["cn1", "cn2"].into_iter().for_each(|host| assert_obeys(&cluster, host));

    let killed = now();
    relays[0].signal(Signal::KILL);
    assert_quick(&cluster, killed, 2, "SIGKILL of the way to the ranger");
    // With no records to send it notices too, and sooner than its connection times out.
    assert!(idle.logs("lost the ranger: ").ends_with("the relay gives no sign of life"));
    idle.logs(&format!("joined the ranger through {}", relays[1].address()));
    let _again = numbers::relay(&cluster, "agg1");
    assert_eq!(ways(), json!(["agg2", "agg2", "deep", "agg2"]));
    ["cn1", "cn2", "idle"].into_iter().for_each(|host| assert_obeys(&cluster, host));
    numbers::assert_each_once(&cluster, &numbers::drain(&cluster));
}
