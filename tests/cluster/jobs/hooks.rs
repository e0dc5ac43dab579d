//! The hooks when things go wrong, and a site's plug-ins.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::rig::{Node, graph, is_bound, site};
use crate::fixtures::{exits, pick, script};
use crate::harness::{CAIRN, Cluster, assert_has, until};

#[test]
fn a_hook_exits_with_zero_whatever_is_wrong_and_says_what() {
    let dir = tempfile::tempdir().unwrap();
    let hook =
        |args: &[&str]| exits(0, Command::new(CAIRN).arg("job").args(args).env_clear().env("CAIRN_DIR", dir.path()));
    assert_has(&hook(&["begin", "7", "--socket", "none"]), "cannot reach a patrol");
    assert_has(&hook(&["end"]), "SLURM_JOB_ID is not set");
    assert_has(&hook(&["begin", "7", "--cpus", "many", "--socket", "none"]), "--cpus many is left out");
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
    node.hook(&["end", "3"]);
    patrol.stop();
    assert_eq!(cluster.rows("SELECT job FROM jobs").len(), 1);

    // These notes are older than any boot. One job has had no epilog.
    for (at, (call, job, hours)) in [("begin", "4", 1), ("end", "4", 3), ("begin", "5", 4)].into_iter().enumerate() {
        let note = json!({"job_call": call, "time": hours * 3_600_000_000_000_u64, "facts": {"job": job, "cpus": 4}});
        fs::write(node.dir.join(format!("socket.notes/{at}")), note.to_string()).unwrap();
    }
    let mut patrol = node.up(&cluster);
    let [whole, cut] = ["4", "5"].map(|job| cluster.ended(job));
    assert_eq!((&whole["cpu_held_seconds"], is_bound(&cut, "elapsed_seconds")), (&json!(28_800.0), true));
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

#[test]
fn every_run_of_a_burst_is_listed_and_so_is_one_that_is_killed_but_no_applications_record() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let stored = "[spies.app]\n[stones.sent]\nkind = 'bridge'\nfrom = 'app'\nto = 'ranger'\n[stones.kept]\nkind = 'store'\nfrom = 'sent'\n";
    cluster.deploy(&graph("").replace("[zooms.closer]", &format!("{stored}[zooms.closer]")));
    let node = Node::new(&cluster, "cn1");
    let _patrol = node.up(&cluster);
    let ended = format!("ended={}", cairn::record::Time((crate::harness::now() * 1e9) as i64));
    cluster.ok(&[
        "emit",
        "--socket",
        "cn1/socket",
        "app",
        "job=x",
        "source=hook",
        "started=a",
        &ended,
        "nodes_expected=1",
    ]);
    let shell = |script| {
        let mut command = cluster.command("sh", &["-c", script, CAIRN]);
        command.env("CAIRN_SOCKET", node.socket());
        command
    };
    exits(0, &mut shell(r#"seq 100 | xargs -P4 -n1 "$0" job run --report /dev/null true"#));
    let killed =
        crate::harness::Process::start(&mut shell(r#"exec "$0" job run sh -c 'exec tail --pid=$PPID -f /dev/null'"#));
    let count = |flags: &[&str]| cluster.json(&[&["job", "list"], flags].concat())["jobs"].as_array().unwrap().len();
    until("it is running", || (cluster.rows("SELECT 1 FROM jobs").len() == 100 && count(&[]) == 101).then_some(()));
    killed.signal(Signal::KILL);
    until("it has ended", || (count(&["--to", "now"]) == 101).then_some(()));
    assert_eq!((count(&[]), cluster.rows("SELECT 1 FROM app").len()), (101, 1));
}
