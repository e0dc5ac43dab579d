//! Cairn watches itself: hosts that go silent, silences, and its own costs and counts.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, now, records, seconds, until};
use crate::numbers::{self, bridge, entry, list, number, of, sink, status_when, stone};

#[test]
fn an_alert_fires_for_a_stopped_or_killed_patrol_unless_it_is_silenced_or_forgotten() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let mut patrols = numbers::patrols(&cluster, 4);
    patrols[0].signal(Signal::KILL);
    let alert = stone("down", "alert", "hosts", "when = 'silent'");
    cluster.deploy(&format!("[spies.hosts]\nevery = '100ms'\n{alert}{}", sink("alerts", "down")));
    let states = |host| of(&cluster.sunk("alerts.jsonl"), host).iter().map(|it| it["state"].clone()).collect::<Value>();
    let reaches =
        |host, wanted: Value| until(&format!("{host} is {wanted}"), || (states(host) == wanted).then_some(()));
    let next_tick = || records(&cluster.ok(&["tap", "hosts", "--count", "4", "--for", "30s", "--json"]));

    cluster.ok(&["silence", "start", "cn3", "--reason", "a new fan"]);
    let silences = cluster.json(&["silence", "list"]);
    assert_eq!(entry(&silences["silences"], "hosts", "cn3")["reason"], "a new fan");
    patrols[2].stop();
    patrols[1].stop();
    reaches("cn2", json!(["firing"]));
    patrols[1] = cluster.patrol("cn2", &[]);
    reaches("cn2", json!(["firing", "resolved"]));
    reaches("cn1", json!(["firing"]));
    let drained = &of(&next_tick(), "cn3")[0];
    assert_eq!(json!([drained["silent"], drained["silenced"], states("cn3")]), json!([true, true, []]));
    let status = cluster.json(&["status"]);
    let hosts: Value = list(&status["hosts"]).iter().map(|host| host["state"].clone()).collect();
    assert_eq!(hosts, json!(["silent", "up", "stopped", "up", "up"]));

    // A silence with an end replaces the first, and then ends by itself.
    let shortened = now();
    cluster.ok(&["silence", "start", "cn3", "--for", "500ms"]);
    reaches("cn3", json!(["firing"]));
    assert!(seconds(&of(&cluster.sunk("alerts.jsonl"), "cn3")[0]) > shortened + 0.3);
    cluster.ok(&["silence", "start", "cn4"]);
    cluster.ok(&["silence", "stop", "cn4"]);
    assert_eq!(cluster.ok(&["silence", "list"]), "no host is silenced\n");

    assert_eq!(cluster.run(&["forget", "cn4"]).status.code(), Some(1));
    assert_eq!(cluster.ok(&["forget", "cn[1-4]"]), "forgotten: cn[1,3]\n");
    let left: Value = next_tick().iter().map(|record| record["host"].clone()).collect();
    assert_eq!(left, json!(["cn2", "cn4", "cn2", "cn4"]));
    assert_eq!(list(&cluster.json(&["status"])["hosts"]).len(), 3);
    assert_eq!(states("cn4"), json!([]));
}

#[test]
fn the_cairn_spy_gives_a_patrols_costs_and_its_account() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrol = cluster.patrol("cn1", &[]);
    let spies = "[spies.cairn]\nevery = '100ms'\n".to_owned() + &numbers::spy("cn1", "20ms") + "count = 25\n";
    cluster.deploy(&[spies, bridge("home", "seq", "ranger"), sink("numbers", "home")].concat());
    status_when(&cluster, "all are delivered", |status| status["routes"][0]["delivered"] == 25);
    let own = records(&cluster.ok(&["tap", "cairn", "--count", "2", "--for", "30s", "--json"]));
    let counts = ["graph", "produced", "delivered", "pending", "lost", "spooled"].map(|field| number(&own[0][field]));
    assert_eq!(counts, [1, 25, 25, 0, 0, 0]);
    assert!(number(&own[0]["cpu"]) > 0 && number(&own[1]["cpu"]) > number(&own[0]["cpu"]));
    assert!((1 << 20..1 << 30).contains(&number(&own[0]["rss"])), "{}", own[0]);
}

#[test]
fn status_keeps_the_account_of_a_patrols_earlier_runs() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let mut patrol = cluster.patrol("cn1", &[]);
    let spy = numbers::spy("cn1", "20ms") + "count = 10\n";
    cluster.deploy(&[spy, bridge("home", "seq", "ranger"), sink("numbers", "home")].concat());
    let delivered =
        |count: u64| status_when(&cluster, "they are delivered", |it| it["routes"][0]["delivered"] == count);
    delivered(10);
    patrol.stop();
    patrol = cluster.patrol("cn1", &[]);
    assert_eq!(delivered(20)["hosts"][0]["crashes"], 0);
    patrol.signal(Signal::KILL);
    patrol.wait();
    let _patrol = cluster.patrol("cn1", &[]);
    let status = delivered(30);
    assert_eq!(json!([status["hosts"][0]["crashes"], status["routes"][0]["produced"]]), json!([1, 30]));
    assert_eq!(cluster.sunk("numbers.jsonl").len(), 30);
}
