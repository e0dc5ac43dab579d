//! `cairn plan`, `deploy`, `rollback` and `log` on a running cluster, and what a deploy keeps.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, now, seconds, until};
use crate::numbers::{self, Samples, bridge, entry, list, number, of, sink, status_when, stone};

/// Two patrols send numbered records that carry `version`.
fn versioned(version: u64) -> String {
    let tag = stone("tag", "transform", "seq", &format!("set = {{ version = '{version}' }}"));
    [numbers::spy("cn[1-2]", "50ms"), tag, bridge("home", "tag", "ranger"), sink("numbers", "home")].concat()
}

/// The versions of the first records that `cn1` and `cn2` sample from now on.
fn versions(cluster: &Cluster) -> [u64; 2] {
    let asked = now();
    let new = |host| of(&cluster.sunk("numbers.jsonl"), host).into_iter().find(|record| seconds(record) > asked);
    ["cn1", "cn2"].map(|host| number(&until("a new record arrives", || new(host))["version"]))
}

#[track_caller]
fn refusal(cluster: &Cluster, args: &[&str]) -> String {
    let output = cluster.run(args);
    assert_eq!(output.status.code(), Some(1), "{args:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_plan_shows_the_difference_its_hosts_and_what_resets_and_changes_nothing() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 3);
    let window = |size| stone("count", "window", "seq", &format!("size = '{size}'\nset = {{ n = 'count()' }}"));
    let old = versioned(1) + &window("1h") + &stone("gone", "filter", "seq", "where = 'seq > 1'");
    cluster.deploy(&old);
    let new = cluster.write("new.toml", &(versioned(2) + &window("2h") + &sink("added", "home")));

    let plan = cluster.json(&["plan", new]);
    let brief = |it: &Value| json!([it["name"], it["action"], it["resets"]]);
    let changes = json!([
        ["tag", "changed", null],
        ["count", "changed", "cn[1-2]"],
        ["added", "added", null],
        ["gone", "removed", null]
    ]);
    assert_eq!(list(&plan["diff"]["changes"]).iter().map(brief).collect::<Value>(), changes);
    assert_eq!(json!([plan["outcome"], plan["diff"]["hosts"]]), json!(["planned", "ranger,cn[1-2]"]));
    let text = cluster.ok(&["plan", new]);
    assert!(text.contains("size: \"1h\" -> \"2h\"\n    its state resets on cn[1-2]"), "{text}");

    assert_eq!(cluster.ok(&["graph"]), old);
    assert_eq!(versions(&cluster), [1, 1]);
    assert!(list(&cluster.json(&["status"])["hosts"]).iter().all(|host| host["graph"] == 1));
    assert_eq!(list(&cluster.json(&["log"])["log"]).len(), 1);
    assert!(!cluster.dir().join("out/added.jsonl").exists());
    assert_eq!(cluster.json(&["deploy", new])["diff"], plan["diff"]);
}

#[test]
fn each_rollback_goes_one_graph_further_back() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 2);
    for version in 1..=3 {
        cluster.deploy(&versioned(version));
        assert_eq!(versions(&cluster), [version; 2]);
    }
    assert_eq!(cluster.deploy(&versioned(3))["outcome"], "unchanged");
    for (graph, version) in [(4, 2), (5, 1)] {
        assert_eq!(cluster.json(&["rollback"])["graph"], graph);
        assert_eq!((versions(&cluster), cluster.ok(&["graph"])), ([version; 2], versioned(version)));
    }
    assert!(refusal(&cluster, &["rollback"]).contains("there is no earlier graph"));
    numbers::assert_each_once(&cluster, &numbers::drain(&cluster));
}

#[test]
fn a_canary_outlives_a_restart_and_is_promoted_or_rolled_back() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 2);
    // The ranger is never the canary, and yet runs a canary's records through the canary's stones.
    let versioned = |version| {
        let late = stone("late", "transform", "home", &format!("set = {{ on_ranger = '{version}' }}"));
        versioned(version).replace(&sink("numbers", "home"), &sink("numbers", "late")) + &late
    };
    let try_on = |host, version| {
        let tried = cluster.json(&["deploy", cluster.write("canary.toml", &versioned(version)), "--canary", host]);
        assert_eq!(tried["hosts"], host);
    };
    cluster.deploy(&versioned(1));
    try_on("cn1", 2);
    assert_eq!(versions(&cluster), [2, 1]);

    ranger.stop();
    let _ranger = cluster.ranger(&[]);
    let status = status_when(&cluster, "all are back", |it| list(&it["hosts"]).iter().all(|it| it["state"] == "up"));
    assert_eq!(json!([status["graph"], status["canary"]]), json!([1, { "graph": 2, "hosts": "cn1" }]));
    assert_eq!(versions(&cluster), [2, 1]);

    cluster.deploy(&versioned(2));
    assert_eq!((versions(&cluster), &cluster.json(&["status"])["canary"]), ([2, 2], &Value::Null));
    try_on("cn1", 3);
    assert_eq!(versions(&cluster), [3, 2]);
    try_on("cn2", 4);
    assert_eq!(versions(&cluster), [2, 4]);
    cluster.ok(&["rollback"]);
    assert_eq!(versions(&cluster), [2, 2]);

    // Deploying the file that the others run ends a trial too, and is no step for a rollback to undo.
    try_on("cn2", 5);
    assert_eq!(cluster.deploy(&versioned(2))["diff"]["changes"][0]["name"], "tag");
    assert_eq!(versions(&cluster), [2, 2]);
    cluster.ok(&["rollback"]);
    assert_eq!(versions(&cluster), [1, 1]);
    numbers::assert_each_once(&cluster, &numbers::drain(&cluster));
    assert!(cluster.sunk("numbers.jsonl").iter().all(|record| record["version"] == record["on_ranger"]));
}

#[test]
fn a_canary_can_be_a_clusters_first_graph() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 2);
    let file = cluster.write("first.toml", &versioned(1));
    assert!(refusal(&cluster, &["deploy", file, "--canary", "cn9"]).contains("none of the canary's hosts"));
    cluster.ok(&["deploy", file, "--canary", "cn1"]);
    numbers::flows_past(&cluster, 0.0, 1);
    assert_eq!(cluster.json(&["rollback"])["outcome"], "deployed");
    assert_eq!(cluster.json(&["spy", "list"])["spies"], json!([]));
    assert_eq!(of(&cluster.sunk("numbers.jsonl"), "cn2"), [Value::Null; 0]);
}

#[test]
fn one_hosts_refusal_leaves_every_host_on_the_old_graph() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 2);
    cluster.deploy(&versioned(1));
    let file = cluster.write("new.toml", &(versioned(2) + &bridge("up", "tag", "cn2")));
    for command in ["plan", "deploy"] {
        assert!(refusal(&cluster, &[command, file]).contains("cn2 would not run this graph"));
    }
    assert_eq!(versions(&cluster), [1, 1]);
    assert_eq!(cluster.deploy(&versioned(3))["graph"], 2);
    assert!(cluster.json(&["log"])["log"][1]["detail"].as_str().unwrap().starts_with("refused by cn2"));
}

#[test]
fn of_two_deploys_at_once_one_is_refused_and_the_log_names_who_made_the_other() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let patrols = numbers::patrols(&cluster, 2);
    cluster.deploy(&versioned(1));
    let people = [("ada", 2), ("bo", 3)];
    for (name, version) in people {
        std::fs::create_dir(cluster.dir().join(name)).unwrap();
        cluster.ok(&["credential", "issue", "admin", "--name", name, "--out", name]);
        cluster.write(&format!("{name}.toml"), &versioned(version));
    }

    // Whichever comes first waits for this patrol's answer.
    patrols[1].signal(Signal::STOP);
    let mut deploys = people.map(|(name, _)| cluster.spawn(&["deploy", &format!("{name}.toml"), "--dir", name]));
    let codes = deploys.each_mut().map(|deploy| deploy.wait().code().unwrap());
    assert!(codes == [0, 1] || codes == [1, 0], "{codes:?}");
    let (won, lost) = (codes[0] as usize, codes[1] as usize);
    let (name, version) = people[won];
    let complaint = deploys[lost].log();
    assert!(complaint.contains(name) && complaint.contains("is under way"), "{complaint}");
    assert!(deploys[won].stdout().contains("not reached, and will catch up: cn2"));

    patrols[1].signal(Signal::CONT);
    status_when(&cluster, "cn2 has caught up", |status| entry(&status["hosts"], "host", "cn2")["graph"] == 2);
    assert_eq!(versions(&cluster), [version; 2]);
    cluster.ok(&["rollback", "--dir", people[lost].0]);
    let log = cluster.json(&["log"]);
    let [_, deploy, rollback] = list(&log["log"]) else { panic!("{log}") };
    for (entry, what, who) in [(deploy, "deploy", name), (rollback, "rollback", people[lost].0)] {
        assert!(entry["what"] == what && entry["who"].as_str().unwrap().contains(who), "{entry}");
    }
    assert_eq!(deploy["detail"], "graph 2, which changes tag");
}

#[test]
fn unchanged_stones_keep_their_state_on_patrols_relays_and_the_ranger() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _daemons = (numbers::patrols(&cluster, 2), numbers::relay(&cluster, "agg1"));
    let graph = |version: u64| {
        let mut text = versioned(version) + &bridge("up", "tag", "agg1");
        for (place, from) in [("patrol", "tag"), ("relay", "up"), ("ranger", "home")] {
            text += &stone(&format!("{place}_rate"), "rate", from, "as = 'delta'");
            text += &stone(&format!("{place}_alert"), "alert", from, "when = 'seq >= 0'");
        }
        text += &stone("changed_alert", "alert", "tag", &format!("when = 'seq + {version} > 0'"));
        text += &bridge("from_patrols", "patrol_rate,patrol_alert,changed_alert", "ranger");
        text += &bridge("from_relay", "relay_rate,relay_alert", "ranger");
        text + &stone("all", "file", "from_patrols,from_relay,ranger_rate,ranger_alert", "path = '{stream}.jsonl'")
    };
    for version in 1..=4 {
        cluster.deploy(&graph(version));
        assert_eq!(versions(&cluster), [version; 2]);
    }
    for (host, made) in numbers::drain(&cluster) {
        let emitted = |stream: &str| of(&cluster.sunk(&format!("{stream}.jsonl")), &host);
        for place in ["patrol", "relay", "ranger"] {
            let changes: Vec<_> = emitted(&format!("{place}_rate")).iter().map(|it| number(&it["seq"])).collect();
            assert_eq!(changes, vec![1; made as usize - 1], "the rate on the {place}");
            assert_eq!(emitted(&format!("{place}_alert")).len(), 1, "the alert on the {place}");
        }
        assert_eq!(emitted("changed_alert").len(), 4);
    }
}

#[test]
fn a_deploy_mends_a_broken_sink_and_what_was_queued_arrives_once_and_in_order() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let (samples, _patrol, spy) = Samples::start(&cluster);
    // The sink cannot open a directory as its file.
    std::fs::create_dir_all(cluster.dir().join("out/broken/samples.jsonl")).unwrap();
    let graph = |dir: &str| {
        let stones = [
            stone("even", "filter", "samples", "where = 'n in [2, 4, 6]'"),
            stone("means", "window", "even", "size = '1m'\nwait = '1h'\nset = { mean = 'mean(n)' }"),
            stone("changes", "rate", "samples", "as = 'delta'"),
            bridge("home", "samples,means,changes", "ranger"),
            stone("out", "file", "home", &format!("path = '{dir}/{{stream}}.jsonl'")),
        ];
        spy.clone() + &stones.concat()
    };
    cluster.deploy(&graph("broken"));
    samples.add(1..=5);
    let stuck = status_when(&cluster, "five samples and four changes wait for the sink", |status| {
        status["routes"][0]["pending"] == 9 && status["sinks"][0]["trouble"].is_string()
    });
    assert_eq!(stuck["routes"][0]["delivered"], 0);

    refusal(&cluster, &["deploy", cluster.write("bad.toml", &graph("mended").replace("mean(n)", "mean("))]);
    assert_eq!(cluster.ok(&["graph"]), graph("broken"));
    cluster.deploy(&graph("mended"));
    samples.add(6..=8);
    drop(samples);
    let status = status_when(&cluster, "all has arrived", |status| status["routes"][0]["delivered"] == 8 + 7 + 1);
    let column = |stream: &str, field: &str| -> Value {
        cluster.sunk(&format!("mended/{stream}.jsonl")).iter().map(|record| record[field].clone()).collect()
    };
    assert_eq!(column("samples", "n"), json!([1, 2, 3, 4, 5, 6, 7, 8]));
    assert_eq!(column("changes", "n"), json!([1, 1, 1, 1, 1, 1, 1]));
    assert_eq!(column("means", "mean"), json!([4.0]));
    assert_eq!(status["sinks"][0]["trouble"], Value::Null);
}

#[test]
fn commands_are_refused_where_a_canarys_spy_or_zoom_is_not() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = numbers::patrols(&cluster, 2);
    cluster.deploy(&versioned(1));
    let tried = versioned(2) + "[spies.load]\n[zooms.near]\nenable = { load = '100ms' }\nlasts = '1m'\n";
    assert_eq!(
        cluster.json(&["deploy", cluster.write("tried.toml", &tried), "--canary", "cn1"])["diff"]["hosts"],
        "cn1"
    );
    assert_eq!(cluster.ok(&["graph", "--canary"]), tried);
    for command in [["zoom", "start", "near"], ["spy", "enable", "load"]] {
        let on = |host| cluster.run(&[&command[..], &["--on", host]].concat()).status.code();
        assert_eq!([on("cn1"), on("cn2"), on("ranger")], [Some(0), Some(1), Some(1)], "{command:?}");
    }
    let notes = &cluster.json(&["plan", cluster.write("other.toml", &versioned(3))])["notes"];
    assert_eq!(*notes, json!(["this ends the trial of graph 2 on cn1"]));
}

#[test]
fn a_bridge_with_no_relay_and_a_silence_that_is_not_there_are_named() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let deployed = cluster.deploy(&(numbers::spy("cn1", "1s") + &bridge("up", "seq", "head01")));
    let note = json!(["bridge `up` points at head01, where no relay is connected, so its records wait"]);
    assert_eq!([&deployed["notes"], &cluster.json(&["status"])["notes"]], [&note, &note]);
    assert_eq!(cluster.run(&["silence", "stop", "cn1"]).status.code(), Some(1));
}
