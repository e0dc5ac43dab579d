//! A graph cannot widen what a daemon's own flags allow.

use std::fs;

use serde_json::json;

use crate::fixtures::counting;
use crate::harness::{Cluster, assert_has, records, seconds, until};

/// Copies a file on one host.
fn copying(host: &str, from: &str, to: &str) -> String {
    format!(
        "[spies.in]\nkind = 'file'\non = '{host}'\npath = '{from}'\n[stones.out]\nkind = 'file'\nfrom = 'in'\npath = '{to}'"
    )
}

#[test]
fn a_refusal_names_the_flag_that_would_allow_the_path() {
    let (cluster, _ranger) = Cluster::start(&[]);
    fs::create_dir(cluster.dir().join("data")).unwrap();
    std::os::unix::fs::symlink("../admin.pem", cluster.dir().join("data/link")).unwrap();
    cluster.write("data/in.csv", "n\n7\n");
    let _strict = cluster.patrol("cn1", &[]);
    let lax = cluster.patrol("cn2", &["--allow-read", "data", "--allow-write", "copies", "--allow-stdio"]);
    for (host, from, to, flag) in [
        ("cn1", "data/in.csv", "a.jsonl", "--allow-read"),
        ("cn1", "/dev/null", "../copies/a.jsonl", "--allow-write"),
        ("cn1", "-", "a.jsonl", "--allow-stdio"),
        ("cn1", "/dev/null", "-", "--allow-stdio"),
        ("cn2", "data/link", "a.jsonl", "--allow-read"),
        ("cn2", "data/../admin.pem", "a.jsonl", "--allow-read"),
        ("cn2", "data/in.csv", "../{host}.jsonl", "--allow-write"),
        ("ranger", "data/in.csv", "a.jsonl", "--allow-read"),
        ("ranger", "/dev/null", "../ranger/state.json", "--allow-write"),
    ] {
        for command in ["plan", "deploy"] {
            let error = cluster.failure(&[command, cluster.write("graph.toml", &copying(host, from, to))]);
            assert_has(&error, &format!("{host} would not run this graph"));
            assert_has(&error, flag);
        }
    }
    let root = cluster.write("graph.toml", "[spies.mem]\nroot = 'data'");
    assert_has(&cluster.failure(&["deploy", root]), "cn1 would not run this graph: spy `mem`");
    assert!(!cluster.dir().join("out").exists() && !cluster.dir().join("copies").exists());

    let also = "\n[stones.shown]\nkind = 'file'\nfrom = 'in'\npath = '-'";
    cluster.deploy(&(copying("cn2", "data/in.csv", "../copies/a.jsonl") + also));
    assert_eq!(until("it is copied", || cluster.sunk("../copies/a.jsonl").pop())["n"], 7);
    assert_eq!(until("it is printed", || records(&lax.stdout()).pop())["n"], 7);
}

#[test]
fn a_daemon_that_could_not_refuse_the_deploy_runs_only_what_it_may() {
    let (cluster, mut ranger) = Cluster::start(&["--allow-read", "."]);
    cluster.write("in.csv", "n\n7\n");
    cluster.deploy(&(counting("every = '50ms'") + &copying("cn1,ranger", "in.csv", "{host}.jsonl")));
    until("the ranger reads it", || cluster.sunk("ranger.jsonl").pop());
    ranger.stop();
    let (_ranger, _patrol) = (cluster.ranger(&[]), cluster.patrol("cn1", &[]));
    for host in ["cn1", "ranger"] {
        assert_has(cluster.spy_becomes(host, "in", "failed")["why"].as_str().unwrap(), "--allow-read");
        assert_has(cluster.member(host)["trouble"].as_str().unwrap(), "--allow-read");
    }
    cluster.goes_on("cn1");
    assert_eq!((cluster.sunk("cn1.jsonl").len(), cluster.sunk("ranger.jsonl").len()), (0, 1));
}

#[test]
fn a_spy_is_kept_to_the_hosts_shortest_interval_and_says_so() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = [cluster.patrol("cn1", &["--min-interval", "200ms"]), cluster.patrol("cn2", &[])];
    cluster.deploy(&counting("every = '20ms'"));
    assert_eq!(["cn1", "cn2"].map(|host| cluster.spy_on(host, "count")["every"].clone()), [json!(0.2), json!(0.02)]);
    assert_has(&cluster.ok(&["status"]), "--min-interval allows no interval below 200ms");
    assert_has(
        &cluster.ok(&["spy", "enable", "count", "--every", "1ms"]),
        "--min-interval allows no interval below 10ms",
    );
    cluster.goes_on("cn1");
    let times: Vec<f64> = cluster.sunk("kept.jsonl").iter().filter(|it| it["host"] == "cn1").map(seconds).collect();
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] > 0.199), "{times:?}");
    assert!(!cluster.ok(&["spy", "enable", "count", "--every", "200ms"]).contains("--min-interval"));
}
