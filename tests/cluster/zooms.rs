//! Zooms that a condition or a command starts, their limits, and their end with no ranger.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, seconds, until};
use crate::numbers::{self, bridge, list, of, sink, stone};

/// The zoom `closer` speeds `seq` up from 200 ms to 40 ms. Hosts keep their samples, and the ranger the zooms' records.
fn graph(zoom: &str) -> String {
    let samples = stone("samples", "file", "seq", "path = '{host}.jsonl'");
    let zoom = format!("[zooms.closer]\nenable = {{ seq = '40ms' }}\n{zoom}\n");
    [numbers::spy("all", "200ms"), samples, zoom, bridge("home", "zooms", "ranger"), sink("log", "home")].concat()
}

/// Waits until a host has this many records of zooms, and gives them all.
#[track_caller]
fn logged(cluster: &Cluster, host: &str, count: usize) -> Vec<Value> {
    until("a zoom's record arrives", || {
        let mut records = of(&cluster.sunk("log.jsonl"), host);
        // A crash of the ranger may repeat one.
        records.dedup();
        Some(records).filter(|records| records.len() >= count)
    })
}

fn running(cluster: &Cluster) -> Value {
    list(&cluster.json(&["zoom", "list"])["zooms"]).iter().map(|zoom| zoom["host"].clone()).collect()
}

/// Waits until a host has sampled after `time`, and gives all its samples.
fn sampled_past(cluster: &Cluster, host: &str, time: f64) -> Vec<Value> {
    let is_past = |samples: &Vec<Value>| samples.last().is_some_and(|last| seconds(last) > time);
    until("the host samples on", || Some(cluster.sunk(&format!("{host}.jsonl"))).filter(is_past))
}

/// The times of the samples that lie between the slow ticks.
fn extra(samples: &[Value]) -> Vec<f64> {
    samples.iter().map(seconds).filter(|time| !((time * 1e3).round() as u64).is_multiple_of(200)).collect()
}

#[test]
fn a_condition_raises_the_rate_within_two_ticks_and_the_zoom_ends_on_time_with_no_ranger() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 3);
    let when = "host == 'cn1' and seq == 3 or host == 'cn2' and seq == 15";
    cluster.deploy(&graph(&format!("watch = 'seq'\nwhen = \"{when}\"\nlasts = '3s'")));
    logged(&cluster, "cn1", 1);
    assert_eq!(running(&cluster), json!(["cn1"]));
    ranger.signal(Signal::KILL);
    ranger.wait();

    let mut triggered = Vec::new();
    for (host, seq) in [("cn1", 3), ("cn2", 15)] {
        let trigger = until("the condition holds", || cluster.sunk(&format!("{host}.jsonl")).get(seq).map(seconds));
        let extra = extra(&sampled_past(&cluster, host, trigger + 4.0));
        let (first, last) = (extra[0] - trigger, extra[extra.len() - 1] - trigger);
        println!("{host} sampled faster from {first:.2} s to {last:.2} s after the condition");
        assert!(0.0 < first && first <= 0.4 && (2.6..3.4).contains(&last) && extra.len() > 30, "{extra:?}");
        triggered.push((host, trigger));
    }
    assert_eq!(extra(&cluster.sunk("cn3.jsonl")), [0.0; 0]);

    let _ranger = cluster.ranger(&[]);
    for (host, trigger) in triggered {
        let [start, end] = &logged(&cluster, host, 2)[..] else { panic!("{:?}", cluster.sunk("log.jsonl")) };
        let brief = |it: &Value| json!([it["zoom"], it["state"], it["cause"], it["lasts"]]);
        assert_eq!(brief(start), json!(["closer", "start", when, 3.0]));
        assert_eq!(brief(end), json!(["closer", "end", "its time was up", null]));
        assert!((0.0..0.4).contains(&(seconds(start) - trigger)));
        assert!((2.99..3.4).contains(&(seconds(end) - seconds(start))), "{start} {end}");
    }
    assert_eq!(running(&cluster), json!([]));
}

#[test]
fn commands_start_list_and_stop_zooms_within_max_hosts() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let patrols = numbers::patrols(&cluster, 3);
    cluster.deploy(&graph("lasts = '1h'\nmax_hosts = 2"));
    let refusal = |args: &[&str]| {
        let output = cluster.run(&[&["zoom", "start"], args].concat());
        assert_eq!(output.status.code(), Some(1), "{args:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(cluster.ok(&["zoom", "list"]), "no zoom runs\n");
    assert!(refusal(&["closer"]).contains("say which with --on"));
    assert!(refusal(&["closr", "--on", "cn1"]).contains("closer"));
    assert!(refusal(&["closer", "--on", "cn[1-3]"]).contains("max_hosts"));

    assert_eq!(cluster.ok(&["zoom", "start", "closer", "--on", "cn[1-2]"]), "zoom closer runs on cn[1-2]\n");
    let listed = cluster.ok(&["zoom", "list"]);
    assert!(listed.contains("cn[1-2]") && listed.contains("a command by"), "{listed}");
    assert!(!extra(&sampled_past(&cluster, "cn1", seconds(&logged(&cluster, "cn1", 1)[0]) + 0.5)).is_empty());

    // The hosts tell a new ranger what they run, so the limit holds on.
    ranger.stop();
    let _ranger = cluster.ranger(&[]);
    until("the ranger knows of both", || (running(&cluster) == json!(["cn1", "cn2"])).then_some(()));
    numbers::status_when(&cluster, "cn3 is back", |status| status["hosts"][2]["state"] == "up");
    assert!(refusal(&["closer", "--on", "cn3"]).contains("max_hosts"));

    assert_eq!(cluster.ok(&["zoom", "stop", "closer", "--on", "cn1"]), "zoom closer has ended on cn1\n");
    assert_eq!(running(&cluster), json!(["cn2"]));
    let end = seconds(&logged(&cluster, "cn1", 2)[1]);
    assert!(extra(&sampled_past(&cluster, "cn1", end + 0.5)).iter().all(|&time| time <= end));
    cluster.ok(&["zoom", "start", "closer", "--on", "cn3", "--for", "300ms"]);
    assert_eq!(logged(&cluster, "cn3", 2)[1]["cause"], "its time was up");
    assert_eq!(cluster.json(&["zoom", "stop", "closer"])["hosts"], "cn2");
    assert_eq!(running(&cluster), json!([]));

    patrols[0].signal(Signal::STOP);
    assert!(refusal(&["closer", "--on", "cn1"]).contains("no host has confirmed"));
}

#[test]
fn one_hosts_condition_zooms_its_group() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 3);
    let zoom = "watch = 'seq'\nwhen = \"host == 'cn1' and seq == 2\"\nscope = 'rack'\nlasts = '1h'";
    cluster.deploy(&("[nodes]\nrack = 'cn[1-2]'\n".to_owned() + &graph(zoom)));
    logged(&cluster, "cn1", 1);
    let start = &logged(&cluster, "cn2", 1)[0];
    assert!(start["cause"].as_str().unwrap().ends_with(" on cn1"), "{start}");
    assert_eq!(running(&cluster), json!(["cn1", "cn2"]));
    let zoomed = |host| !extra(&sampled_past(&cluster, host, seconds(start) + 0.5)).is_empty();
    assert_eq!(["cn1", "cn2", "cn3"].map(zoomed), [true, true, false]);
    assert_eq!(cluster.json(&["zoom", "stop", "closer"])["hosts"], "cn[1-2]");
    assert_eq!(cluster.json(&["zoom", "start", "closer"])["hosts"], "cn[1-2]");
}

#[test]
fn a_condition_that_holds_everywhere_zooms_no_more_than_max_hosts() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 4);
    cluster.deploy(&graph("watch = 'seq'\nwhen = 'seq > 2'\nlasts = '1h'\ncooldown = '1h'\nmax_hosts = 2"));
    let two = || until("two hosts zoom", || Some(running(&cluster)).filter(|hosts| list(hosts).len() >= 2));
    let first = two();
    let began = seconds(&logged(&cluster, first[0].as_str().unwrap(), 1)[0]);
    let zoomed = |host: &&str| !extra(&sampled_past(&cluster, host, began + 2.5)).is_empty();
    assert_eq!(["cn1", "cn2", "cn3", "cn4"].into_iter().filter(zoomed).collect::<Value>(), first);
    assert_eq!(list(&first).len(), 2);

    // These two now cool down, which makes room for the others.
    cluster.ok(&["zoom", "stop", "closer"]);
    let second = two();
    assert!(list(&second).len() == 2 && list(&second).iter().all(|host| !list(&first).contains(host)), "{second}");
}

#[test]
fn a_condition_that_still_holds_starts_its_zoom_again_only_after_the_cooldown() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(&graph("watch = 'seq'\nwhen = 'seq > 0'\nlasts = '300ms'\ncooldown = '1500ms'"));
    let log = logged(&cluster, "cn1", 3);
    assert_eq!(
        log[..3].iter().map(|record| record["state"].clone()).collect::<Value>(),
        json!(["start", "end", "start"])
    );
    let pause = seconds(&log[2]) - seconds(&log[1]);
    assert!((1.49..2.5).contains(&pause), "{pause}");
}
