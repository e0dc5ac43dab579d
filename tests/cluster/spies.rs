//! Spies that are switched by commands, that lack their source, or that hang on it.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixtures::{counting, make_fifo, runs};
use crate::harness::{Cluster, assert_has, now, seconds, until};

#[test]
fn a_command_with_an_end_ends_on_the_patrols_own_clock() {
    let (cluster, ranger) = Cluster::start(&[]);
    let _patrol = cluster.patrol("cn1", &[]);
    let clock = "[spies.clock]\nkind = 'sequence'\nevery = '50ms'\n\
                 [stones.here]\nkind = 'file'\nfrom = ['count', 'clock']\npath = '{stream}.jsonl'";
    cluster.deploy(&(counting("every = '50ms'\nenabled = false") + clock));
    let asked = now();
    cluster.ok(&["spy", "enable", "count", "--for", "1s"]);
    let answered = now();
    ranger.signal(Signal::STOP);
    until("the lease is long over", || cluster.sunk("clock.jsonl").iter().map(seconds).find(|&at| at > answered + 2.0));
    let times: Vec<f64> = cluster.sunk("count.jsonl").iter().map(seconds).collect();
    assert!(!times.is_empty() && times.iter().all(|time| (asked..answered + 1.0).contains(time)), "{times:?}");
    ranger.signal(Signal::CONT);
    assert_eq!(cluster.spy_becomes("cn1", "count", "off")["set_by"], "graph");
}

#[test]
fn a_command_outranks_the_file_until_it_is_reset() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    assert_has(&cluster.failure(&["spy", "enable", "count"]), "no graph is deployed");
    cluster.deploy(&counting("every = '1s'"));
    let settings = || {
        let setting = |spy: Value| json!([spy["state"], spy["every"], spy["set_by"]]);
        json!(["cn1", "cn2"].map(|host| setting(cluster.spy_on(host, "count"))))
    };
    cluster.ok(&["spy", "enable", "count", "--every", "100ms"]);
    cluster.ok(&["spy", "disable", "count", "--on", "cn2"]);
    assert_eq!(cluster.deploy(&counting("every = '2s'"))["overridden"], json!(["count"]));
    assert_eq!(settings(), json!([["running", 0.1, "command"], ["off", null, "command"]]));
    cluster.ok(&["spy", "reset", "count", "--on", "cn2"]);
    assert_eq!(settings(), json!([["running", 0.1, "command"], ["running", 2.0, "graph"]]));
    cluster.ok(&["spy", "reset", "count"]);
    assert_eq!(settings(), json!([["running", 2.0, "graph"], ["running", 2.0, "graph"]]));
    assert_eq!(cluster.deploy(&counting("every = '3s'"))["overridden"], json!([]));

    let log = cluster.json(&["log"]);
    for (args, complaint) in [
        (&["enable", "cuont"][..], "did you mean `count`?"),
        (&["disable", "count", "--on", "cm1"], "did you mean `cn1`?"),
        (&["disable", "count", "--on", "ranger"], "runs on compute, and not on ranger"),
        (&["disable", "count", "--on", ""], "the list of hosts is empty"),
        (&["enable", "count", "--every", "0s"], "cannot be zero"),
    ] {
        assert_has(&cluster.failure(&[&["spy"], args].concat()), complaint);
    }
    assert_eq!(cluster.json(&["log"]), log);
}

#[test]
fn a_command_reaches_the_hosts_that_were_away() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let mut patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(&counting("every = '1s'\nenabled = false"));
    patrol.stop();
    let applied = cluster.json(&["spy", "enable", "count", "--on", "compute", "--every", "50ms"]);
    assert_eq!((&applied["hosts"], &applied["unreachable"]), (&json!(""), &json!("cn[1-2]")));
    let patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    for host in ["cn1", "cn2"] {
        assert_eq!(cluster.spy_becomes(host, "count", "running")["every"], 0.05);
        cluster.goes_on(host);
    }

    patrols[1].signal(Signal::STOP);
    assert_has(&cluster.ok(&["spy", "disable", "count"]), "not reached, and will catch up: cn2");
    patrols[1].signal(Signal::CONT);
    cluster.spy_becomes("cn2", "count", "off");
}

#[test]
fn a_source_that_a_node_lacks_is_a_state_and_no_failed_deploy() {
    let (cluster, _ranger) = Cluster::start(&[]);
    fs::create_dir_all(cluster.dir().join("tree/proc")).unwrap();
    let _patrol = cluster.patrol("cn1", &["--allow-read", "tree"]);
    let graph = counting("every = '50ms'")
        + "[spies.load]\nroot = 'tree'\nevery = '50ms'\n[stones.out]\nkind = 'file'\nfrom = 'load'\npath = 'load.jsonl'";
    assert_eq!(cluster.deploy(&graph)["outcome"], "deployed");
    assert_has(cluster.spy_becomes("cn1", "load", "unsupported")["why"].as_str().unwrap(), "loadavg does not exist");
    cluster.goes_on("cn1");
    assert_eq!(cluster.json(&["status"])["troubled_spies"], json!([]));
    assert!(cluster.sunk("load.jsonl").is_empty());
}

#[test]
fn a_hung_read_stalls_one_spy_on_one_thread_and_holds_up_nothing() {
    const LOADAVG: &str = "1.50 1.00 0.50 1/100 4242\n";
    let (cluster, _ranger) = Cluster::start(&[]);
    let (source, spare) = (cluster.dir().join("tree/proc/loadavg"), cluster.dir().join("spare"));
    fs::create_dir_all(source.parent().unwrap()).unwrap();
    make_fifo(&source);
    let mut patrol = cluster.patrol("cn1", &["--allow-read", "tree"]);
    let hung = "[spies.load]\nroot = 'tree'\nevery = '50ms'\n\
                [stones.out]\nkind = 'file'\nfrom = ['load', 'events']\npath = '{stream}.jsonl'";
    cluster.deploy(&(counting("every = '50ms'") + hung));
    let events = |what: &str| cluster.sunk("events.jsonl").into_iter().filter(|it| it["what"] == what).count();
    let threads = || {
        let tasks = fs::read_dir(format!("/proc/{}/task", patrol.id())).unwrap();
        let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
        names.filter(|name| name == "spy load\n").count()
    };

    until("the stall is reported", || (events("spy stalled") > 0).then_some(()));
    cluster.goes_on("cn1");
    assert_eq!(cluster.json(&["status"])["troubled_spies"][0]["state"], "stalled");
    assert_eq!((events("spy stalled"), threads(), cluster.sunk("load.jsonl").len()), (1, 1, 0));
    // The read hung for 2 s before it counted as stalled, and the other spy was read all the while.
    let times: Vec<f64> = cluster.sunk("kept.jsonl").iter().map(seconds).collect();
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] < 1.9), "{times:?}");

    for command in ["disable", "enable", "disable", "reset"] {
        cluster.ok(&["spy", command, "load"]);
    }
    assert_eq!(threads(), 1);

    let mut writer = fs::File::options().write(true).open(&source).unwrap();
    fs::write(&spare, LOADAVG).unwrap();
    fs::rename(&spare, &source).unwrap();
    std::io::Write::write_all(&mut writer, LOADAVG.as_bytes()).unwrap();
    drop(writer);
    assert_eq!(until("it resumes", || cluster.sunk("load.jsonl").get(3).cloned())["load1"], 1.5);
    assert_eq!((cluster.spy_on("cn1", "load")["state"].as_str(), threads()), (Some("running"), 1));

    make_fifo(&spare);
    fs::rename(&spare, &source).unwrap();
    cluster.spy_becomes("cn1", "load", "stalled");
    patrol.stop();
    assert!(!patrol.log().contains("not acknowledged"), "{}", patrol.log());
    assert_eq!(runs(&cluster.counted("cn1")).len(), 1);
}
