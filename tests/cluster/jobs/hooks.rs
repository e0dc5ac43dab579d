//! The hooks when things go wrong, and a site's plug-ins.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::rig::{Node, graph, is_bound, site};
use crate::fixtures::{assert_has, exits, pick, script};
use crate::harness::{CAIRN, Cluster, until};

#[test]
fn a_hook_exits_with_zero_whatever_is_wrong_and_says_what() {
    let dir = tempfile::tempdir().unwrap();
    let hook =
        |args: &[&str]| exits(0, Command::new(CAIRN).arg("job").args(args).env_clear().env("CAIRN_DIR", dir.path()));
    assert_has(&hook(&["begin", "7", "--socket", "none"]), "cannot reach a patrol");
    assert_has(&hook(&["end"]), "SLURM_JOB_ID is not set");
    assert_has(&hook(&["begin", "7", "--cpus", "many"]), "invalid value");
    assert_has(&hook(&["end", "7", "--bogus"]), "unexpected argument");
    exits(2, Command::new(CAIRN).args(["job", "run", "--bogus", "begin"]));
    let prolog = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/slurm/prolog");
    exits(0, Command::new("sh").arg(prolog).env_clear());

    let (cluster, _ranger, node) = site("");
    let _patrol = node.up(&cluster);
    let socket = node.socket().display().to_string();
    assert_has(&hook(&["begin", "a\nb", "--socket", &socket]), "no control character");
    assert_has(&hook(&["begin", "7", "--cgroup", "../x", "--socket", &socket]), "not the path of a job's own cgroup");
}

#[test]
fn calls_to_a_patrol_that_hangs_or_is_down_arrive_later_and_count_once() {
    let (cluster, _ranger, node) = site("");
    let mut patrol = node.up(&cluster);
    patrol.signal(Signal::STOP);
    node.hook(&["begin", "1", "--nodes", "1", "--name", "frozen"]);
    patrol.signal(Signal::CONT);
    node.hook(&["end", "1", "--exit-code", "4"]);
    node.hook(&["end", "1", "--exit-code", "4"]);
    cluster.ended("1");
    patrol.stop();
    node.hook(&["begin", "2", "--nodes", "1", "--name", "down"]);
    node.hook(&["end", "2"]);
    fs::write(node.dir.join("socket.notes/0"), "{cut").unwrap();
    let patrol = node.up(&cluster);
    cluster.ended("2");
    assert_eq!(
        pick(&cluster.rows("SELECT * FROM jobs ORDER BY job"), "name exit_code cpu_seconds"),
        json!([["frozen", 4, null], ["down", null, null]])
    );
    patrol.logs("is left out");
    assert_eq!(fs::read_dir(node.dir.join("socket.notes")).unwrap().count(), 0);
}

#[test]
fn a_reboot_ends_the_running_jobs_and_a_damaged_ledger_is_set_aside() {
    let (cluster, _ranger, node) = site("");
    let mut patrol = node.up(&cluster);
    node.hook(&["begin", "3", "--nodes", "1"]);
    patrol.stop();
    let ledger = cluster.dir().join("patrols/cn1/jobs.json");
    fs::write(&ledger, fs::read_to_string(&ledger).unwrap().replace("\"boot\":\"", "\"boot\":\"before-")).unwrap();
    let mut patrol = node.up(&cluster);
    assert!(is_bound(&cluster.ended("3"), "elapsed_seconds"));
    patrol.stop();
    fs::write(&ledger, "{").unwrap();
    node.up(&cluster).logs("jobs.json.unread");
    assert_eq!(fs::read_to_string(ledger.with_added_extension("unread")).unwrap(), "{");
}

#[test]
fn plug_ins_run_before_and_after_within_their_time_and_their_fields_are_reduced() {
    let (cluster, ranger) = Cluster::start(&[]);
    let plugins = cluster.dir().join("plugins");
    script(&plugins.join("slow"), "[ $CAIRN_PHASE = before ] || sleep 600");
    script(&plugins.join("odd"), "echo '{\"cut\":'");
    script(&plugins.join("mine"), "cat >\"$1.new\"; mv \"$1.new\" \"$1\"");
    exits(
        0,
        Command::new("install")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plugins/package-runs"))
            .arg(&plugins),
    );
    drop(ranger);
    let flags = ["--allow-exec", plugins.to_str().unwrap()];
    let _ranger = cluster.ranger(&flags);
    let keys = "plugins.solver = { program = 'package-runs', args = ['runs.log'] }\n\
                plugins.slow = { program = 'slow', timeout = '2s' }\nplugins.odd = { program = 'odd' }";
    let own = "[stones.usage]\nkind = 'reduce'\nfrom = 'ended'\nset = { runs = 'sum(solver_runs)', longest = \
               'max(solver_longest_seconds)', hosts = 'each(host)', all = 'each(solver_runs)' }\n\
               [stones.mine]\nkind = 'exec'\nfrom = 'usage'\nprogram = 'mine'\nargs = ['usage.json']\n[zooms.closer]";
    cluster.deploy(&graph(keys).replace("[zooms.closer]", own));
    let nodes = ["cn1", "cn2"].map(|name| Node::new(&cluster, name));
    let _patrols = nodes.each_ref().map(|node| node.start(&cluster, &mut node.patrol(&cluster, &flags)));
    for (node, runs) in nodes.iter().zip(["5 1.5\n6 90\n5 7.25\n5 $(reboot)\n", "5 3\n"]) {
        fs::write(node.dir.join("runs.log"), "5 100\n").unwrap();
        node.hook(&["begin", "5", "--nodes", "2"]);
        cluster
            .report_when("5", |report| report["per_node"].as_array().unwrap().iter().any(|it| it["host"] == node.name));
        fs::write(node.dir.join("runs.log"), format!("5 100\n{runs}")).unwrap();
    }
    for (node, count) in nodes.iter().zip(1..) {
        node.hook(&["end", "5"]);
        cluster.report_when("5", |report| report["state"] == "ended" && report["nodes"] == count);
    }
    let usage = until("the site's program has run", || fs::read_to_string(cluster.dir().join("usage.json")).ok());
    let usage = crate::harness::records(&usage);
    assert_eq!(pick(&usage, "runs longest hosts all"), json!([[3.0, 7.25, ["cn1", "cn2"], [2.0, 1.0]]]));
    assert_has(usage[0]["plugin_errors"][0].as_str().unwrap(), "odd printed `{\"cut\":`");
    assert_eq!(usage[0]["plugin_errors"][1], "slow timed out after 2s, and was killed");
}
