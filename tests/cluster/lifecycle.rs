//! Daemons that start in any order, stop, crash and come back.

use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::fixtures::{counting, numbers, runs};
use crate::harness::{Cluster, assert_has, until};

const STEADY: &str = "every = '50ms'";

#[test]
fn a_patrol_gets_its_part_whether_it_starts_before_the_ranger_or_long_after() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    assert_eq!(cluster.deploy(&counting(STEADY))["unreachable"], "cn[1-2]");
    ranger.stop();
    let early = cluster.spawn(&["patrol", "--name", "cn1"]);
    assert_has(&early.logs("will keep trying"), &cluster.address);

    let _ranger = cluster.ranger(&[]);
    cluster.goes_on("cn1");
    assert_eq!(cluster.json(&["status"])["absent"], "cn2");
    let _late = ["cn2", "login1"].map(|name| cluster.patrol(name, &[]));
    cluster.goes_on("cn2");
    assert_eq!(["cn1", "cn2", "login1"].map(|host| runs(&cluster.counted(host)).len()), [1, 1, 0]);
    assert_eq!(cluster.member("login1")["graph"], 1);
}

#[test]
fn a_patrol_that_was_stopped_or_killed_takes_its_place_again() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let mut patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(&counting(STEADY));
    cluster.goes_on("cn1");
    patrol.stop();
    assert_eq!(cluster.member("cn1")["state"], "stopped");

    for (run, crashes) in [(2, 0), (3, 1)] {
        let mut patrol = cluster.patrol("cn1", &[]);
        until("the new run counts", || (runs(&cluster.counted("cn1")).len() == run).then_some(()));
        let member = cluster.member("cn1");
        assert_eq!((&member["state"], &member["crashes"]), (&json!("up"), &json!(crashes)));
        patrol.signal(Signal::KILL);
        patrol.wait();
    }
}

#[test]
fn a_patrol_that_restarts_while_the_ranger_is_away_runs_its_last_plan_without_leases() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let mut patrol = cluster.patrol("cn1", &[]);
    let local = "[stones.here]\nkind = 'file'\nfrom = 'count'\npath = 'here.jsonl'";
    cluster.deploy(&(counting("every = '50ms'\nenabled = false") + local));
    cluster.ok(&["spy", "enable", "count"]);
    cluster.goes_on("cn1");
    cluster.ok(&["spy", "disable", "count", "--for", "1h"]);
    patrol.stop();
    ranger.stop();

    let mut patrol = cluster.spawn(&["patrol", "--name", "cn1"]);
    patrol.logs("running graph 1, as before the restart");
    let sampled = || numbers(&cluster.sunk("here.jsonl"), "cn1");
    until("it samples by itself", || runs(&sampled()).get(1).copied().filter(|&count| count > 3));

    let _ranger = cluster.ranger(&[]);
    patrol.logs("joined the ranger");
    cluster.spy_becomes("cn1", "count", "off");
    patrol.stop();
    assert_eq!(cluster.counted("cn1"), sampled());
}

#[test]
fn a_patrol_with_a_damaged_copy_of_its_plan_waits_for_the_ranger() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let mut patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(&counting(STEADY));
    patrol.stop();
    ranger.stop();
    let kept = cluster.dir().join("patrols/cn1/assignment");
    fs::write(&kept, &fs::read(&kept).unwrap()[..40]).unwrap();
    let patrol = cluster.spawn(&["patrol", "--name", "cn1"]);
    patrol.logs("assignment is damaged");
    let _ranger = cluster.ranger(&[]);
    cluster.goes_on("cn1");
}

#[test]
fn the_ranger_keeps_its_graph_commands_and_log_and_no_record_goes_missing() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let mut patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    cluster.deploy(&counting("every = '1s'"));
    cluster.deploy(&counting(STEADY));
    cluster.ok(&["spy", "disable", "count", "--on", "cn2"]);
    cluster.ok(&["silence", "start", "cn2", "--reason", "défaut"]);
    cluster.goes_on("cn1");
    let log = cluster.json(&["log"]);
    assert_eq!(log["log"].as_array().unwrap().len(), 4);
    ranger.stop();

    // A crash may end the log anywhere, even inside a character.
    let mut file = fs::File::options().append(true).open(cluster.dir().join("ranger/log.jsonl")).unwrap();
    file.write_all(b"{\"detail\":\"d\xc3").unwrap();
    let mut ranger = cluster.ranger(&[]);
    assert_eq!(cluster.json(&["graph"]), json!({ "graph": 2, "text": counting(STEADY), "canary": null }));
    assert_eq!(cluster.json(&["log"]), log);
    cluster.goes_on("cn1");
    assert_eq!(runs(&cluster.counted("cn1")).len(), 1);
    cluster.ok(&["spy", "enable", "count", "--on", "cn1", "--every", "40ms"]);

    ranger.signal(Signal::KILL);
    ranger.wait();
    let _ranger = cluster.ranger(&[]);
    assert_eq!(cluster.json(&["log"])["log"][4]["detail"], "count on cn1 every 40ms");
    assert_eq!(cluster.json(&["status"])["silences"][0]["reason"], "défaut");
    assert_eq!(cluster.spy_becomes("cn2", "count", "off")["set_by"], "command");
    assert_eq!(cluster.spy_becomes("cn1", "count", "running")["every"], 0.04);
    cluster.goes_on("cn1");
    patrols.iter_mut().for_each(|patrol| patrol.stop());
    // A file may get its last records again after a crash.
    let once: std::collections::BTreeSet<u64> = cluster.counted("cn1").into_iter().collect();
    assert_eq!(runs(&Vec::from_iter(once)).len(), 1);
    assert_eq!(cluster.json(&["rollback"])["outcome"], "deployed");
    assert_eq!(cluster.ok(&["graph"]), counting("every = '1s'"));
}

#[test]
fn a_ranger_with_damaged_or_newer_state_says_so_and_leaves_it_alone() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    cluster.deploy(&counting(STEADY));
    let start = ["ranger", "--listen", "127.0.0.1:0"];
    assert_has(&cluster.failure(&start), "another process uses");
    ranger.stop();
    let state = cluster.dir().join("ranger/state.json");
    let graph = fs::read_dir(cluster.dir().join("ranger/graphs")).unwrap().next().unwrap().unwrap().path();
    let good = fs::read_to_string(&state).unwrap();
    for (path, content, complaint) in [
        (&state, &good[..good.len() / 2], "is damaged"),
        (&state, "", "is damaged"),
        (&state, r#"{"version": 1}"#, "is damaged"),
        (&state, r#"{"version": 2, "graphs": [1]}"#, "comes from a newer version"),
        (&graph, "", "has been changed since its deploy"),
        (&graph, &counting("every = '1s'"), "has been changed since its deploy"),
    ] {
        let before = fs::read(path).unwrap();
        fs::write(path, content).unwrap();
        let error = cluster.failure(&start);
        assert_has(&error, path.to_str().unwrap());
        assert_has(&error, complaint);
        assert_eq!(fs::read_to_string(path).unwrap(), content);
        fs::write(path, before).unwrap();
    }
    let _ranger = cluster.ranger(&[]);
    assert_eq!(cluster.ok(&["graph"]), counting(STEADY));
}

#[test]
fn a_second_patrol_with_the_same_name_is_turned_away() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let first = cluster.patrol("cn1", &[]);
    cluster.deploy(&counting(STEADY));
    assert_has(&cluster.failure(&["patrol", "--name", "cn1"]), "a patrol named cn1 runs already");
    let elsewhere = cluster.dir_with("elsewhere", "patrol.pem");
    assert_has(&cluster.failure(&["patrol", "--name", "cn1", "--dir", elsewhere]), "give this one its own --name");
    assert_has(&cluster.failure(&["patrol", "--name", "ranger"]), "another name with --name");
    cluster.goes_on("cn1");
    assert_eq!(runs(&cluster.counted("cn1")).len(), 1);
    assert!(!first.log().contains("lost the ranger"));
}

#[test]
fn ctrl_c_and_sigterm_deliver_all_that_was_produced() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    // Both the bridge and the window would hold their records far longer than this test runs.
    let rest = "[stones.here]\nkind = 'file'\nfrom = 'count'\npath = 'here.jsonl'\n\
                [stones.sum]\nkind = 'window'\nfrom = 'count'\nsize = '3650d'\nset = { n = 'count()' }\n\
                [stones.sums]\nkind = 'bridge'\nfrom = 'sum'\nto = 'ranger'\n\
                [stones.totals]\nkind = 'file'\nfrom = 'sums'\npath = 'totals.jsonl'";
    cluster.deploy(&(counting("every = '10ms'").replace("to = 'ranger'", "to = 'ranger'\nflush = '1h'") + rest));
    for ((mut patrol, host), signal) in patrols.into_iter().zip(["cn1", "cn2"]).zip([Signal::INT, Signal::TERM]) {
        let sampled = || numbers(&cluster.sunk("here.jsonl"), host);
        until("there is something to lose", || (sampled().len() > 20).then_some(()));
        patrol.signal(signal);
        assert!(patrol.wait().success());
        assert!(!patrol.log().contains("WARN"), "{}", patrol.log());
        assert_eq!(cluster.counted(host), sampled());
        assert_eq!(cluster.sunk("totals.jsonl").last().unwrap()["n"], sampled().len());
    }
    for route in cluster.json(&["status"])["routes"].as_array().unwrap() {
        assert_eq!(route["delivered"], route["produced"]);
    }
    ranger.signal(Signal::INT);
    assert!(ranger.wait().success());
}

#[test]
fn with_the_ranger_down_a_patrol_stops_in_bounded_time_and_says_what_is_left() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let [mut patient, mut hurried] = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    cluster.deploy(&(counting(STEADY) + "[stones.here]\nkind = 'file'\nfrom = 'count'\npath = 'here.jsonl'"));
    cluster.goes_on("cn1");
    ranger.stop();
    let left = |host| numbers(&cluster.sunk("here.jsonl"), host).len().saturating_sub(cluster.counted(host).len());
    until("records pile up", || (left("cn1").min(left("cn2")) > 5).then_some(()));

    let began = Instant::now();
    [&patient, &hurried].into_iter().for_each(|patrol| patrol.signal(Signal::TERM));
    hurried.logs("another signal ends the wait");
    hurried.signal(Signal::INT);
    for (patrol, host) in [(&mut hurried, "cn2"), (&mut patient, "cn1")] {
        assert!(patrol.wait().success());
        let said = format!(" {} records of route count > home > kept were not acknowledged", left(host));
        assert_has(&patrol.log(), &said);
    }
    assert!(began.elapsed() < Duration::from_secs(20));
}
