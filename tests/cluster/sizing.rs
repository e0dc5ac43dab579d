//! `cairn load`, and the flags that keep a daemon out of the jobs' way.

use serde_json::json;

use crate::harness::{Cluster, records, until};

const GRAPH: &str = include_str!("../../graphs/load.toml");

#[test]
fn more_patrols_than_may_shake_hands_at_once_all_join_and_each_record_is_stored_once() {
    let (cluster, _ranger) = Cluster::start(&[]);
    cluster.deploy(&GRAPH.replace("fields = 213", "fields = 2\ncount = 4"));
    let mut load = cluster.spawn(&["load", "--patrols", "300", "--spread", "1s", "--prefix", "n", "--json"]);
    until("every record is acknowledged", || {
        (cluster.json(&["status"])["routes"][0]["delivered"] == 1200).then_some(())
    });
    load.stop();
    let last = records(&load.stdout()).pop().unwrap();
    assert_eq!(["joined", "produced", "delivered", "lost"].map(|key| &last[key]), [300, 1200, 1200, 0]);
    let sql = "SELECT count(*) n, count(DISTINCT host || seq) different, max(host) last FROM simulated";
    assert_eq!(cluster.json(&["query", sql]), json!({"n": 1200, "different": 1200, "last": "n00300"}));
    let status = cluster.json(&["status"]);
    let hosts = status["hosts"].as_array().unwrap().iter().filter(|host| host["state"] == "stopped");
    assert_eq!(hosts.filter(|host| host["version"].as_str().unwrap().contains("simulated")).count(), 300);
}

#[test]
fn a_ranger_with_separate_threads_stores_and_shows_each_record_once() {
    for (flags, separate) in [(["--threads", "separate"], true), (["--threads", "shared"], false)] {
        let (cluster, mut ranger) = Cluster::start(&flags);
        let more = "[stones.even]\nkind = 'filter'\nfrom = 'up'\nwhere = 'seq % 2 == 0'";
        cluster.deploy(&format!("{}\n{more}", GRAPH.replace("fields = 213", "fields = 2").replace("1s", "100ms")));
        let mut load = cluster.spawn(&["load", "--patrols", "20", "--json"]);
        let shown = records(&cluster.ok(&["tap", "even", "--count", "200", "--for", "60s", "--json"]));
        assert_eq!(shown.iter().filter(|record| record["seq"].as_u64().unwrap() % 2 == 0).count(), 200);
        until("all have joined", || (ranger.log().matches("has joined").count() == 20).then_some(()));
        load.stop();
        // Each record takes two routes.
        let produced = records(&load.stdout()).pop().unwrap()["produced"].as_u64().unwrap() / 2;
        let sql = "SELECT count(*) n, count(DISTINCT host || seq) different FROM simulated";
        assert_eq!(cluster.json(&["query", sql]), json!({"n": produced, "different": produced}));
        let threads = std::fs::read_dir(format!("/proc/{}/task", ranger.id())).unwrap();
        let names: Vec<_> =
            threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok()).collect();
        assert!(names.contains(&"sink trial\n".into()), "{names:?}");
        assert_eq!(names.contains(&"stones\n".into()), separate, "{names:?}");
        ranger.stop();
    }
}

#[test]
fn a_load_that_proves_nothing_fails_and_says_why() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let refusal = |args: &[&str]| {
        let output = cluster.run(&[&["load", "--patrols"], args].concat());
        assert!(!output.status.success(), "{args:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(refusal(&["2", "--for", "3s"]).contains("deploy a graph"));
    assert!(refusal(&["0"]).contains("--patrols") && refusal(&["1", "--prefix", "a b"]).contains("--prefix"));
    ranger.stop();
    assert!(refusal(&["2"]).contains("no answer from"));
}

#[test]
fn every_thread_of_a_patrol_keeps_to_its_cpus_and_its_priority() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..1024).rfind(|&cpu| allowed.is_set(cpu)).unwrap().to_string();
    let patrol = cluster.patrol("cn1", &["--cpus", &cpu, "--nice", "19"]);
    cluster.deploy("[spies.procs]\nevery = '100ms'");
    cluster.ok(&["tap", "procs", "--count", "1", "--for", "60s"]);
    let threads = std::fs::read_dir(format!("/proc/{}/task", patrol.id())).unwrap().filter_map(|thread| {
        let read = |name| std::fs::read_to_string(thread.as_ref().ok()?.path().join(name)).ok();
        read("status").zip(read("stat"))
    });
    let threads: Vec<_> = threads.collect();
    assert!(threads.len() > 1);
    for (status, stat) in threads {
        assert!(status.contains(&format!("Cpus_allowed_list:\t{cpu}\n")), "{status}");
        assert_eq!(stat.rsplit_once(") ").unwrap().1.split(' ').nth(16), Some("19"));
    }
    for (list, words) in
        [("1023", "names CPU 1023"), (&format!("{cpu},1023"), "names CPU 1023"), ("3-1", "backwards"), ("x", "`x`")]
    {
        let output = cluster.run(&["patrol", "--name", "cn2", "--cpus", list]);
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(words), "{list}");
    }
}

#[test]
fn an_idle_patrol_outlasts_the_idle_timeout_and_one_that_stops_has_its_last_round_acknowledged() {
    let (cluster, ranger) = Cluster::start(&[]);
    let mut patrol = cluster.patrol("cn1", &[]);
    std::thread::sleep(std::time::Duration::from_secs(15));
    cluster.deploy(GRAPH);
    until("its rhythm is known", || (cluster.json(&["status"])["routes"][0]["delivered"].as_u64()? >= 3).then_some(()));
    patrol.stop();
    let route = cluster.json(&["status"])["routes"][0].take();
    assert_eq!((&route["delivered"], &route["lost"]), (&route["produced"], &json!(0)));
    assert_eq!(ranger.log().matches("has joined").count(), 1);
}
