//! A ranger and three patrols on the real `/proc`, a deployed graph, a user's sink, and spies switched at run time.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::{Cluster, Process, example, now, records, seconds, until};

const GRAPH: &str = r#"
[nodes]
compute = "cn[1-3]"

[spies.mem]
on = "compute"
every = "500ms"

[stones.plausible]
kind = "filter"
from = "mem"
where = "total > 0"

[stones.use]
kind = "transform"
from = "plausible"
set = { percent = "100 * used / total" }
keep = ["percent"]

[stones.levels]
kind = "split"
from = "use"
routes = { impossible = "percent > 100", sane = "percent > 0" }

[stones.home]
kind = "bridge"
from = "levels.sane"
to = "ranger"

[stones.kept]
kind = "file"
from = "home"
path = "kept.jsonl"
"#;

fn times(records: &[Value], host: &str) -> Vec<f64> {
    records.iter().filter(|record| record["host"] == host).map(seconds).collect()
}

#[test]
fn a_users_sink_gets_each_hosts_records_and_switches_take_effect_within_a_second() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let mut patrols = ["cn1", "cn2", "cn3"].map(|name| cluster.patrol(name, &[]));
    assert_eq!(cluster.deploy(GRAPH)["hosts"], "cn[1-3],ranger");
    let mut sink = Process::start(&mut cluster.command(example("subscribe"), &["home"]));
    let seen = || records(&sink.stdout());
    let hosts = || seen().iter().map(|record| record["host"].to_string()).collect::<BTreeSet<_>>();
    until("each host's records arrive", || (hosts().len() == 3).then_some(()));
    assert!(seen().iter().all(|record| (0.0..=100.0).contains(&record["percent"].as_f64().unwrap())));

    // The records' own times show when a switch took effect, however late this test gets to look.
    let disabled = now();
    cluster.ok(&["spy", "disable", "mem", "--on", "cn2"]);
    until("the others go on", || times(&seen(), "cn1").into_iter().find(|&time| time > disabled + 2.5));
    assert!(times(&seen(), "cn2").iter().all(|&time| time < disabled + 1.0));
    let spies = cluster.json(&["spy", "list"]);
    let states: Vec<_> = spies["spies"].as_array().unwrap().iter().map(|spy| spy["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["running", "off", "running"]);

    let enabled = now();
    cluster.ok(&["spy", "enable", "mem", "--on", "cn2", "--every", "100ms"]);
    let since = |host| times(&seen(), host).into_iter().filter(|&time| time > enabled).collect::<Vec<_>>();
    let fast = until("cn2 speeds up", || Some(since("cn2")).filter(|times| times.len() > 20));
    assert!(fast[0] < enabled + 1.0, "the first sample came {} s after the command", fast[0] - enabled);
    let usual_gap = |times: &[f64]| {
        let mut gaps: Vec<_> = times.windows(2).map(|pair| ((pair[1] - pair[0]) * 1e3).round() as u64).collect();
        gaps.sort_unstable();
        gaps[gaps.len() / 2]
    };
    assert_eq!((usual_gap(&fast), usual_gap(&times(&seen(), "cn1"))), (100, 500));

    patrols.iter_mut().for_each(Process::stop);
    let route = &cluster.json(&["status"])["routes"][0];
    assert_eq!(route["route"], "levels.sane > home > kept");
    assert_eq!((&route["delivered"], &route["pending"], &route["lost"]), (&route["produced"], &0.into(), &0.into()));
    assert_eq!(route["delivered"], cluster.sunk("kept.jsonl").len());
    ranger.stop();
    assert!(sink.wait().success());
    assert_eq!(records(&sink.stdout()).last(), cluster.sunk("kept.jsonl").last());
}
