//! Jobs on several patrols, whose cgroups are simulated by files.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::rig::{Node, graph, is_bound, site};
use crate::fixtures::pick;
use crate::harness::{Cluster, assert_has, until};

fn used(node: &Node, job: &str, seconds: u64) {
    let stat = format!(
        "usage_usec {0}\nuser_usec {1}\nsystem_usec {2}\n",
        seconds * 1_000_000,
        seconds * 750_000,
        seconds * 250_000
    );
    node.put(&format!("fs/cgroup/b/{job}/cpu.stat"), stat);
}

#[test]
fn a_dead_node_leaves_a_job_incomplete_until_it_returns_and_every_output_follows() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let relay = cluster.patrol("relay1", &["--listen", "127.0.0.1:0"]);
    let via =
        "[stones.hop]\nkind = 'bridge'\nfrom = 'jobs'\nto = 'relay1'\n[stones.ended]\nkind = \"bridge\"\nfrom = 'hop'";
    cluster.deploy(&graph("on = 'cn[1-3]'").replace("[stones.ended]\nkind = \"bridge\"\nfrom = \"jobs\"", via));
    let nodes = ["cn1", "cn2", "cn3"].map(|name| Node::new(&cluster, name));
    let mut patrols =
        nodes.each_ref().map(|node| node.start(&cluster, &mut node.patrol(&cluster, &["--ranger", &relay.address()])));
    let uid = rustix::process::geteuid().as_raw().to_string();
    for (node, seconds) in nodes.iter().zip([10, 20, 30]) {
        used(node, "7", seconds);
        let facts =
            ["--nodes", "cn[1-3]", "--cpus", "4", "--uid", &uid, "--user", "ada", "--command", "/bin/my,app --x"];
        node.hook(&[&["begin", "7.head", "--cgroup", "b/7"], &facts[..]].concat());
    }
    let running = cluster.report_when("7.head", |report| report["cpu_seconds"] == 60.0);
    assert_eq!(pick(&[running], "state nodes complete"), json!([["running", 3, false]]));
    patrols[2].signal(Signal::KILL);
    patrols[2].wait();
    used(&nodes[2], "7", 70);
    nodes.iter().for_each(|node| node.hook(&["end", "7.head", "--exit-code", "0"]));

    let report = cluster.report_when("7.head", |report| report["state"] == "ended" && report["nodes"] == 2);
    let fields = "cpu_seconds nodes nodes_expected complete missing_nodes";
    assert_eq!(pick(std::slice::from_ref(&report), fields), json!([[60.0, 2, 3, false, "cn3"]]));
    assert!(is_bound(&report, "cpu_seconds"));
    assert_has(&cluster.ok(&["job", "report", "7.head"]), "INCOMPLETE, from 2 of 3 nodes, waiting for cn3");
    let totals = |wanted| {
        let sql = "SELECT nodes, complete, cpu_seconds, cpus, most_cpu_seconds FROM job_totals";
        until(&format!("the totals are {wanted}"), || {
            (pick(&cluster.rows(sql), "nodes complete cpu_seconds cpus most_cpu_seconds") == wanted).then_some(())
        })
    };
    totals(json!([[2, false, 30.0, 8, 20.0]]));
    let file = cluster.dir().join("out/reports/ada/7.head.txt");
    until("the user is told so", || fs::read_to_string(&file).ok().filter(|text| text.contains("INCOMPLETE")));

    ranger.stop();
    let mut ranger = cluster.ranger(&[]);
    patrols[2] = nodes[2].up(&cluster);
    let report = cluster.report_when("7.head", |report| report["complete"] == true);
    assert_eq!(pick(std::slice::from_ref(&report), fields), json!([[100.0, 3, 3, true, null]]));
    assert_eq!(pick(&[report["slowest_node"].clone()], "host"), json!([["cn3"]]));
    totals(json!([[3, true, 100.0, 12, 70.0]]));
    until("the user's file is replaced", || {
        fs::read_to_string(&file).ok().filter(|text| text.contains("complete, from 3 of 3"))
    });
    let line = format!(
        " ranger RUR 0 cairn [RUR@34] uid: {uid}, apid: 0, jobid: 7.head, cmdname: /bin/my\\x2capp, plugin: taskstats \
         {{\"utime\": 75000000, \"stime\": 25000000}}\n"
    );
    until("the log has it", || {
        fs::read_to_string(cluster.dir().join("out/rur.log")).ok().filter(|log| log.contains(&line))
    });
    ranger.stop();
    let offline = cluster
        .command(crate::harness::CAIRN, &["job", "report", "7.head"])
        .env_remove("CAIRN_RANGER")
        .output()
        .unwrap();
    assert_has(&String::from_utf8_lossy(&offline.stdout), "1m40s, 1m15s user, 25.0s system");
}

#[test]
fn the_list_filters_and_bills_each_run_of_an_id_once() {
    let (cluster, _ranger, node) = site("");
    let _patrol = node.up(&cluster);
    let jobs = [
        ("1", "ada", "physics", 3600),
        ("2", "bob", "physics", 1800),
        ("1", "ada", "chem'", 900),
        ("3", "ada", "physics", 5),
    ];
    for (at, (job, user, account, seconds)) in jobs.into_iter().enumerate() {
        let (path, uid) = (format!("b/{at}"), if user == "ada" { "5001" } else { "5002" });
        used(&node, &at.to_string(), seconds);
        node.hook(&[
            "begin",
            job,
            "--cgroup",
            &path,
            "--user",
            user,
            "--uid",
            uid,
            "--account",
            account,
            "--nodes",
            "1",
        ]);
        if job != "3" {
            node.hook(&["end", job]);
            cluster.report_when(job, |report| report["state"] == "ended" && report["account"] == account);
        }
    }
    cluster.report_when("3", |_| true);
    let list = |flags: &[&str], part: &str, fields| {
        pick(cluster.json(&[&["job", "list"], flags].concat())[part].as_array().unwrap(), fields)
    };
    assert_eq!(list(&[], "jobs", "job"), json!([["1"], ["2"], ["1"], ["3"]]));
    assert_eq!(
        list(&[], "totals", "account user jobs cpu_seconds"),
        json!([["chem'", "ada", 1, 900.0], ["physics", "ada", 1, 3600.0], ["physics", "bob", 1, 1800.0]])
    );
    assert_eq!(list(&["--user", "5002"], "jobs", "job"), json!([["2"]]));
    assert_eq!(list(&["--user", "ada", "--account", "physics", "--to", "now"], "jobs", "job"), json!([["1"]]));
    let middle = cluster.ended("2")["ended"].as_str().unwrap().to_owned();
    assert_eq!(list(&["--to", &middle], "jobs", "cpu_seconds"), json!([[3600.0]]));
    assert_eq!(list(&["--from", &middle, "--to", "now"], "jobs", "cpu_seconds"), json!([[1800.0], [900.0]]));
    assert_has(&cluster.ok(&["job", "list", "--totals"]), "1.7500");
    assert_eq!(pick(&[cluster.ended("1")], "cpu_seconds earlier_runs"), json!([[900.0, 1]]));
    assert_has(&cluster.failure(&["job", "report", "4"]), "history has no job `4`");
}

#[test]
fn a_condition_on_one_node_zooms_its_whole_job_and_the_records_bear_the_job() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let trigger = "[spies.sign]\nkind = 'app'\n[zooms.closer]\nwatch = 'sign'\nwhen = 'go'";
    cluster.deploy(
        &graph("")
            .replace("[zooms.closer]", trigger)
            .replace("jobs = \"2s\", cpu = \"1s\"", "jobs = '100ms', cpu = '100ms'"),
    );
    let nodes = ["cn1", "cn2", "cn3"].map(|name| Node::new(&cluster, name));
    let _patrols = nodes.each_ref().map(|node| node.up(&cluster));
    for (node, job) in nodes.iter().zip(["a", "a", "b"]) {
        node.hook(&["begin", job]);
    }
    cluster.report_when("a", |report| report["nodes"] == 2);
    cluster.ok(&["emit", "sign", "go=true", "--socket", "cn1/socket"]);
    let tagged = || pick(&cluster.rows("SELECT DISTINCT host, job FROM job_cpu ORDER BY 1"), "host job");
    until("both nodes send", || (tagged() == json!([["cn1", "a"], ["cn2", "a"]])).then_some(()));
    until("the job is sampled faster", || {
        (cluster.rows("SELECT 1 FROM jobs_running WHERE host = 'cn2'").len() > 12).then_some(())
    });
    assert_eq!(cluster.json(&["zoom", "stop", "closer", "--job", "a"])["hosts"], "cn[1-2]");
    assert_has(&cluster.failure(&["zoom", "start", "closer"]), "say which with --job");
    assert_has(&cluster.failure(&["zoom", "start", "closer", "--job", "run-cn1-1-2"]), "which holds no host");

    // A spy that is off can no longer say whose the node is.
    assert_eq!(cluster.json(&["zoom", "start", "closer", "--job", "b"])["hosts"], "cn3");
    cluster.ok(&["spy", "disable", "jobs", "--on", "cn3"]);
    until("the tag is null", || tagged().as_array().unwrap().contains(&json!(["cn3", null])).then_some(()));
    assert_has(&cluster.failure(&["zoom", "start", "closer", "--job", "b"]), "no host runs a job `b`");
}

#[test]
fn a_job_whose_nodes_end_days_apart_is_billed_whole_in_one_range() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    ranger.stop();
    let day =
        |days_ago: f64| cairn::record::Time(((crate::harness::now() - days_ago * 86_400.0) * 1e9) as i64).to_string();
    let node = |(host, ended): (&str, String)| {
        let record = json!({"time": ended, "host": host, "job": "7", "source": "hook", "uid": 5, "nodes_expected": 2,
            "started": day(9.0), "ended": ended, "cpu_seconds": 10.5});
        format!("{record}\n")
    };
    cluster.write("simulated.jsonl", &[("cn1", day(6.0)), ("cn2", day(2.0))].map(node).concat());
    let graph = "[spies.jobs]\nkind = 'file'\npath = 'simulated.jsonl'\n[stones.kept]\nkind = 'store'\nfrom = 'jobs'";
    cluster.ok(&["run", cluster.write("run.toml", graph), "--dir", "alone"]);
    let bill = |from, to| {
        cluster.json(&["job", "list", "--dir", "alone", "--ranger=", "--from", from, "--to", to])["total"].take()
    };
    assert_eq!(pick(&[bill("8d", "3d"), bill("3d", "now")], "jobs cpu_seconds"), json!([[0, null], [1, 21.0]]));
}
