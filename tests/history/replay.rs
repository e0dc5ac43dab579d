//! `cairn replay`, against what a real run gave and on stores made for the purpose.

use std::time::Duration;

use cairn_proto::{Batch, BatchBuilder, Field, Schema, Stamp, Time, Type};
use serde_json::{Value, json};

use crate::export::{START, Stopped};
use crate::harness::{Cluster, records, until};

const LIVE: &str = "
    spies.seq = { kind = 'sequence', every = '20ms', count = 60, fields = 1, values = 'random' }
    spies.slow = { kind = 'sequence', every = '100ms', count = 12 }
    stones.rates = { kind = 'rate', from = 'seq' }
    stones.high = { kind = 'alert', from = 'seq', when = 'seq % 20 > 10', for = '90ms' }
    stones.paired = { kind = 'join', from = ['seq', 'slow'], within = '1s' }
    stones.own = { kind = 'window', from = 'rates', size = '200ms', by = [], set = { n = 'count()', m = 'mean(v0)' } }
    stones.raw = { kind = 'bridge', from = ['seq', 'slow'], to = 'ranger' }
    stones.home = { kind = 'bridge', from = ['rates', 'high', 'paired', 'own'], to = 'ranger' }
    stones.history = { kind = 'store', from = 'raw' }
    stones.out = { kind = 'file', from = 'home', path = '{stream}.jsonl' }
";

#[test]
fn stored_counters_give_the_rates_alerts_joins_and_windows_of_the_live_run() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let _patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    cluster.deploy(LIVE);
    let replay = |stream: &str| {
        let output = cluster.run(&["replay", "graph.toml", "--json", "--show", stream]);
        records(&String::from_utf8(output.stdout).unwrap())
    };
    let sum = |windows: Vec<Value>| windows.iter().map(|window| window["n"].as_u64().unwrap()).sum::<u64>();
    until("the run is over", || {
        let sunk =
            (cluster.sunk("rates.jsonl").len(), cluster.sunk("paired.jsonl").len(), sum(cluster.sunk("own.jsonl")));
        (sunk == (118, 120, 118) && replay("raw").len() == 144).then_some(())
    });
    // A replay cannot know that the spies ended, so it does not call the last window complete.
    let comparable = |mut records: Vec<Value>| {
        records.iter_mut().for_each(|record| _ = record.as_object_mut().unwrap().remove("complete"));
        records.sort_by_key(|record| (record["host"].to_string(), record["time"].to_string()));
        records
    };
    for stream in ["rates", "high", "paired", "own"] {
        let live = cluster.sunk(&format!("{stream}.jsonl"));
        assert!(!live.is_empty(), "{stream}");
        assert_eq!(comparable(replay(stream)), comparable(live), "{stream}");
    }

    let rates = replay("rates");
    ranger.stop();
    std::fs::remove_dir_all(cluster.dir().join("out")).unwrap();
    let from_files =
        cluster.command(crate::harness::CAIRN, &["replay", "graph.toml", "--json"]).env_remove("CAIRN_RANGER").output();
    let mut all = records(&String::from_utf8(from_files.unwrap().stdout).unwrap());
    all.retain_mut(|record| record.as_object_mut().unwrap().remove("stream").unwrap() == "rates");
    assert_eq!(all, rates);
    assert!(!cluster.dir().join("out").exists() && !cluster.dir().join("rates.jsonl").exists());
}

/// Samples of `load1`: the second, the host, the seconds that it stands for, and the value.
fn samples(stream: &str, rows: impl IntoIterator<Item = (i64, &'static str, u64, f64)>) -> Batch {
    let mut batch = BatchBuilder::new(Schema::new(stream, [Field::gauge("load1", Type::F64)]).unwrap());
    for (second, host, interval, value) in rows {
        let stamp = Stamp::event(Time(START + second * 1_000_000_000), host);
        batch.row(Stamp { interval: Some(Duration::from_secs(interval)), ..stamp }).push(value);
    }
    batch.finish()
}

/// For 20 seconds `cn1` reads 1 each second, and `cn2` reads 3 every five.
fn two_hosts(stream: &str) -> Stopped {
    let often = samples(stream, (0..20).map(|second| (second, "cn1", 1, 1.0)));
    Stopped::with([often, samples(stream, (0..4).map(|step| (5 * step, "cn2", 5, 3.0)))])
}

fn replay(dir: &Stopped, graph: &str, flags: &[&str], fields: &[&str]) -> (Value, String) {
    std::fs::write(dir.path().join("graph.toml"), graph).unwrap();
    let output = dir.run(&[&["replay", "graph.toml", "--json"], flags].concat());
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    let picked = |record: Value| Value::from_iter(fields.iter().map(|&field| record[field].clone()));
    (records(&String::from_utf8(output.stdout).unwrap()).into_iter().map(picked).collect(), said)
}

const WINDOWS: &str = "
    nodes = { relays = 'agg[1-2]', quiet = 'cn2' }
    spies.load = {}
    stones.own = { kind = 'window', from = 'load', size = '10s', by = [], set = { m = 'mean(load1)' } }
    stones.up = { kind = 'bridge', from = 'load', to = 'relays' }
    stones.part = { kind = 'window', from = 'up', size = '10s', by = [], set = { m = 'mean(load1)' } }
    stones.home = { kind = 'bridge', from = 'part', to = 'ranger' }
    stones.whole = { kind = 'merge', from = 'home' }
    stones.out = { kind = 'file', from = 'whole', path = 'out.jsonl' }
";

#[test]
fn a_window_sees_one_host_before_a_bridge_and_weighs_all_after_it() {
    let (dir, fields) = (two_hosts("load"), ["host", "m", "hosts", "expected", "complete"]);
    let (whole, said) = replay(&dir, WINDOWS, &[], &fields);
    assert_eq!(whole, json!([["ranger", 2.0, 2, 2, true], ["ranger", 2.0, 2, 2, false]]));
    assert!(said.contains("the table load feeds `load`") && said.contains("replayed 24 records"), "{said}");
    let (own, _) = replay(&dir, WINDOWS, &["--show", "own", "--to", "1700000010"], &fields);
    assert_eq!(own, json!([["cn1", 1.0, 1, 1, true], ["cn2", 3.0, 1, 1, true]]));
    assert_eq!(dir.ok(&["replay", "graph.toml"]).lines().count(), 3);
    assert!(!dir.path().join("out.jsonl").exists());
}

#[test]
fn the_flag_and_a_spys_own_hosts_both_narrow_a_replay() {
    let dir = two_hosts("load");
    assert_eq!(replay(&dir, WINDOWS, &["--on", "quiet"], &["m"]).0, json!([[3.0], [3.0]]));
    let on = |hosts: &str| WINDOWS.replace("load = {}", &format!("load = {{ on = '{hosts}' }}"));
    assert_eq!(replay(&dir, &on("cn1"), &[], &["m"]).0, json!([[1.0], [1.0]]));
    dir.refuses(&["replay", "graph.toml", "--on", "cn2"], "no stored record is in that range");
    let (all, said) = replay(&dir, &on("gpu[1-4]"), &[], &["m"]);
    assert!(all == json!([[2.0], [2.0]]) && said.contains("its hosts stand in"), "{all} {said}");
}

#[test]
fn a_stored_stone_feeds_the_graph_only_if_its_input_is_not_stored() {
    let graph = "
        spies = { load = {}, mem = {} }
        stones.twice = { kind = 'transform', from = 'load', set = { load1 = '2 * load1' } }
        stones.out = { kind = 'file', from = ['twice', 'mem'], path = '-' }";
    let (raw, derived) = (samples("load", [(0, "cn1", 1, 1.0)]), samples("twice", [(0, "cn1", 1, 7.0)]));
    let (given, said) = replay(&Stopped::with([derived.clone()]), graph, &[], &["stream", "load1"]);
    assert_eq!(given, json!([["twice", 7.0]]));
    assert!(said.contains("the table twice feeds `twice`") && said.contains("nothing feeds `mem`"), "{said}");
    assert_eq!(replay(&Stopped::with([raw, derived]), graph, &[], &["load1"]).0, json!([[2.0]]));
}

#[test]
fn a_replay_with_nothing_to_read_says_why() {
    let dir = two_hosts("other");
    std::fs::write(dir.path().join("graph.toml"), WINDOWS).unwrap();
    dir.refuses(&["replay", "graph.toml"], "nothing feeds the graph: history has no records of `load`");
    dir.refuses(&["replay", "graph.toml"], "history has `other`");
    dir.refuses(&["replay", "graph.toml", "--show", "hole"], "did you mean");
    let dir = two_hosts("load");
    std::fs::write(dir.path().join("graph.toml"), WINDOWS).unwrap();
    dir.refuses(&["replay", "graph.toml", "--last", "1h"], "no stored record is in that range");
}
