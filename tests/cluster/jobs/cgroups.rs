//! Jobs in real cgroups, against the kernel's own count.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::rig::{Cgroups, assert_exact, is_bound, is_root, number, site};
use crate::fixtures::{make_fifo, pick};
use crate::harness::{assert_has, has, until};

const SPIN: &str = "timeout 2 sh -c 'while :; do :; done' || true";
const MANY: &str = "i=0; while [ $i -lt 1000 ]; do head -c 4096 /dev/zero >/dev/null; i=$((i + 1)); done; exit 3";

#[test]
fn a_short_job_one_of_a_thousand_processes_and_one_that_is_killed_have_the_kernels_time() {
    for version in [1, 2].into_iter().filter(|_| is_root("making cgroups")) {
        let (cluster, _ranger, node) = site("periodic = false");
        let Some(cgroups) = Cgroups::new(&node, version) else { return };
        let _patrol = node.up(&cluster);
        let killed = "echo up; (while :; do :; done) & (while :; do :; done) & wait";
        for (job, script) in [("short", SPIN), ("many", MANY), ("killed", killed)] {
            let path = format!("batch/{job}");
            node.hook(&["begin", job, "--cgroup", &path, "--nodes", "1", "--cpus", "2"]);
            let mut process = cgroups.start(&path, script, &[]);
            if job == "killed" {
                until("it has worked", || (!process.stdout().is_empty() && cgroups.seconds(&path) > 0.5).then_some(()));
                cgroups.kill(&path);
            }
            process.wait();
            node.hook(&["end", job]);
            let report = cluster.ended(job);
            assert_exact(&report, cgroups.seconds(&path));
            assert!(!is_bound(&report, "cpu_seconds") && !is_bound(&report, "processes"), "{report}");
        }
        let reports = ["short", "many", "killed"].map(|job| cluster.ended(job));
        assert_eq!(pick(&reports, "exit_code complete nodes"), json!([[0, true, 1], [3, true, 1], [137, true, 1]]));
        assert_eq!(pick(&reports[1..], "processes exit_codes"), json!([[1001, ["0:0", "3:0"]], [3, ["0:9"]]]));
        // The shell has what its children wrote only in its own file of /proc, and not in its exit record.
        assert_eq!((&reports[1]["write_bytes"], is_bound(&reports[1], "write_bytes")), (&json!(4096 * 1000), true));
        assert_eq!(cluster.rows("SELECT count(*) n FROM jobs"), [json!({"n": 3})]);
        assert!(cluster.rows("SELECT 1 FROM jobs_running").is_empty());
    }
}

#[test]
fn short_orphans_count_too() {
    if !is_root("making cgroups") {
        return;
    }
    let (cluster, _ranger, node) = site("periodic = false");
    let Some(cgroups) = Cgroups::new(&node, 1) else { return };
    let _patrol = node.up(&cluster);
    node.hook(&["begin", "1", "--cgroup", "batch/orphans"]);
    let script =
        "for i in $(seq 50); do (sh -c 'sleep 0.02; head -c 1M /dev/zero; exit 9' &); done | wc -c >/dev/null; sleep 1";
    cgroups.start("batch/orphans", script, &[]).wait();
    cgroups.kill("batch/orphans");
    node.hook(&["end", "1"]);
    assert_eq!(pick(&[cluster.ended("1")], "write_bytes exit_code"), json!([[50 << 20, 0]]));
}

#[test]
fn a_cgroup_whose_path_only_ends_like_a_jobs_is_no_part_of_it() {
    for version in [1, 2].into_iter().filter(|_| is_root("making cgroups")) {
        let (cluster, _ranger, node) = site("periodic = false");
        let Some(cgroups) = Cgroups::new(&node, version) else { return };
        let _patrol = node.up(&cluster);
        for job in ["1", "2"] {
            cgroups.make(&format!("batch/{job}"));
            node.hook(&["begin", job, "--cgroup", &format!("batch/{job}")]);
        }
        let writers = [("batch/1", 1), ("batch/2/batch/1", 2), ("user.slice/batch/1", 4)].map(|(path, mib)| {
            cgroups.start(path, &format!("sleep 1; head -c {mib}M /dev/zero >/dev/null; sleep 1"), &[])
        });
        for mut writer in writers {
            writer.wait();
        }
        let reports = ["1", "2"].map(|job| {
            node.hook(&["end", job]);
            cluster.ended(job)
        });
        assert_eq!(pick(&reports, "write_bytes"), json!([[1 << 20], [2 << 20]]));
    }
}

#[test]
fn processes_that_join_and_end_unseen_make_lower_bounds() {
    if !is_root("making cgroups") {
        return;
    }
    let (cluster, _ranger, node) = site("periodic = false");
    let Some(cgroups) = Cgroups::new(&node, 1) else { return };
    let patrol = node.up(&cluster);
    cgroups.make("batch/unseen");
    node.hook(&["begin", "1", "--cgroup", "batch/unseen"]);
    cgroups.start("batch/unseen", "sleep 0.5", &[]).wait();
    patrol.signal(Signal::STOP);
    cgroups.start("batch/unseen", "head -c 1M /dev/zero >/dev/null", &[]).wait();
    patrol.signal(Signal::CONT);
    node.hook(&["end", "1"]);
    assert!(is_bound(&cluster.ended("1"), "processes"));
}

#[test]
fn slurms_cgroups_are_found_with_no_hook_and_each_step_and_array_task_has_its_record() {
    if !is_root("making cgroups") {
        return;
    }
    for (version, above) in [(1, "slurm_n01/uid_0"), (2, "system.slice/slurmstepd.scope")] {
        let (cluster, _ranger, node) = site("every = '200ms'");
        let Some(cgroups) = Cgroups::new(&node, version) else { return };
        let _patrol = node.up(&cluster);
        let (job, name) = (format!("{above}/job_4{version}"), "a \"b\"\n\u{1b}[2J'; DROP--");
        let id = format!("4{version}");
        let variables = [
            ("SLURM_JOB_NAME", name),
            ("SLURM_JOB_NUM_NODES", "1"),
            ("SLURM_ARRAY_JOB_ID", "40"),
            ("SLURM_ARRAY_TASK_ID", "2"),
        ];
        let gate = node.dir.join("gate");
        let script = format!("until [ -e {} ]; do sleep 0.1; done; exit 5", gate.display());
        let mut batch = cgroups.start(&format!("{job}/step_batch"), &script, &variables);
        cluster.report_when(&id, |report| report["name"] == name && report["state"] == "running");
        cgroups.start(&format!("{job}/step_0/task_0"), SPIN, &variables).wait();
        let step = cgroups.seconds(&format!("{job}/step_0"));
        cluster.report_when(&id, |report| report["cpu_seconds"].as_f64() >= Some(step));
        cgroups.remove(&format!("{job}/step_0"));
        fs::write(gate, "").unwrap();
        batch.wait();
        let kernel = cgroups.seconds(&job);
        cluster.report_when(&id, |report| report["cpu_seconds"].as_f64() >= Some(kernel - 1e-6));
        cgroups.remove(&job);

        let report =
            cluster.report_when(&id, |it| it["state"] == "ended" && it["steps"].as_array().unwrap().len() == 2);
        assert_exact(&report, kernel);
        assert_exact(&report["steps"][1], step);
        assert_eq!(
            pick(std::slice::from_ref(&report), "source user array_job array_task exit_code complete"),
            json!([["cgroup", "root", "40", "2", 5, true]])
        );
        assert_eq!(pick(report["steps"].as_array().unwrap(), "step exit_code"), json!([["batch", 5], ["0", 0]]));
        let text = cluster.ok(&["job", "report", &id]);
        assert_has(&text, "a \"b\"\\n\\u{1b}[2J'; DROP--: ended with exit code 5\n");
        assert_eq!(cluster.rows("SELECT name FROM jobs"), [json!({ "name": name })]);
    }
}

#[test]
fn a_patrol_that_is_killed_in_mid_job_still_gives_the_total_and_says_what_it_missed() {
    if !is_root("making cgroups") {
        return;
    }
    let (cluster, _ranger, node) = site("");
    let Some(cgroups) = Cgroups::new(&node, 1) else { return };
    let mut patrol = node.up(&cluster);
    node.hook(&["begin", "9", "--cgroup", "batch/9", "--nodes", "1", "--account", "physics"]);
    let work = |script| cgroups.start("batch/9", script, &[]).wait();
    work("head -c 100000000 /dev/zero | cksum");
    patrol.signal(Signal::KILL);
    patrol.wait();
    work("head -c 300000000 /dev/zero | cksum");
    let _patrol = node.up(&cluster);
    work("head -c 100000000 /dev/zero | cksum");
    node.hook(&["end", "9"]);
    let report = cluster.ended("9");
    assert_exact(&report, cgroups.seconds("batch/9"));
    assert_eq!((is_bound(&report, "cpu_seconds"), is_bound(&report, "processes")), (false, true));
    assert_eq!(report["account"], "physics");

    // The next job in the same cgroup is not charged for this one.
    let before = cgroups.seconds("batch/9");
    node.hook(&["begin", "10", "--cgroup", "batch/9"]);
    work("true");
    node.hook(&["end", "10"]);
    assert_exact(&cluster.ended("10"), cgroups.seconds("batch/9") - before);
}

#[test]
fn notes_keep_the_time_of_a_cgroup_that_is_used_again_and_removed_while_the_patrol_is_down() {
    if !is_root("making cgroups") {
        return;
    }
    let (cluster, _ranger) = crate::harness::Cluster::start(&[]);
    // A hook reads the host's own cgroups. No Slurm's bear this node's name.
    cluster.deploy(&super::rig::graph("multiple_slurmd = true").replace("root = 'root'", ""));
    let node = super::rig::Node::new(&cluster, "cn1");
    let Some(cgroups) = Cgroups::new(&node, 1) else { return };
    let (mut patrol, path) = (node.up(&cluster), cgroups.whole_path("slot"));
    let work = || {
        cgroups.start("slot", "head -c 300000000 /dev/zero | cksum", &[]).wait();
        cgroups.seconds("slot")
    };
    node.hook(&["begin", "1", "--cgroup", &path, "--user", "nobody"]);
    let run = format!("{} job run --report /dev/null --socket {} true", crate::harness::CAIRN, node.socket().display());
    cgroups.start("slot", &run, &[]).wait();
    patrol.stop();
    let first = work();
    node.hook(&["end", "1"]);
    node.hook(&["begin", "2", "--cgroup", &path]);
    let both = work();
    node.hook(&["end", "2", "--cgroup", &path]);
    cgroups.remove("slot");
    let _patrol = node.up(&cluster);
    assert_exact(&cluster.ended("1"), first);
    assert_exact(&cluster.ended("2"), both - first);
    assert_eq!(
        pick(&cluster.rows("SELECT * FROM jobs ORDER BY job"), "uid within"),
        json!([[65534, null], [null, null], [0, "1"]])
    );
}

#[test]
fn a_cgroup_that_goes_unseen_leaves_a_lower_bound() {
    if !is_root("making cgroups") {
        return;
    }
    let (cluster, _ranger, node) = site("every = '200ms'");
    let Some(cgroups) = Cgroups::new(&node, 2) else { return };
    let mut patrol = node.up(&cluster);
    node.hook(&["begin", "11", "--cgroup", "batch/11", "--nodes", "1"]);
    let mut process = cgroups.start("batch/11", "while :; do :; done", &[]);
    cluster.report_when("11", |report| report["cpu_seconds"].as_f64() > Some(0.2));
    patrol.stop();
    cgroups.kill("batch/11");
    process.wait();
    let kernel = cgroups.seconds("batch/11");
    cgroups.remove("batch/11");
    node.hook(&["end", "11"]);
    let _patrol = node.up(&cluster);
    let report = cluster.ended("11");
    assert!(is_bound(&report, "cpu_seconds") && (0.2..=kernel).contains(&number(&report, "cpu_seconds")), "{report}");
    assert_has(&cluster.ok(&["job", "report", "11"]), "CPU         at least ");
}

#[test]
fn a_lower_bound_from_exit_records_is_not_above_the_kernels_time() {
    // It is at work whenever the kernel's clock ticks, and sleeps for half of the time between.
    const ON_THE_TICKS: &str = "
import time
COARSE = 6
tick, end = time.clock_getres(COARSE), time.monotonic() + 1.5
while time.monotonic() < end:
    before = time.clock_gettime(COARSE)
    while time.clock_gettime(COARSE) == before:
        pass
    time.sleep(tick / 2)
";
    if !is_root("making cgroups") || !has("python3") {
        return;
    }
    let (cluster, _ranger, node) = site("every = '200ms'");
    let Some(cgroups) = Cgroups::new(&node, 1) else { return };
    let patrol = node.up(&cluster);
    cgroups.make("batch/ticks");
    node.hook(&["begin", "1", "--cgroup", "batch/ticks"]);
    let go = node.dir.join("go");
    make_fifo(&go);
    let script = "echo up; read -r _ <\"$GO\"; exec python3 -c \"$PROGRAM\"";
    let mut process = cgroups.start("batch/ticks", script, &[("GO", go.to_str().unwrap()), ("PROGRAM", ON_THE_TICKS)]);
    cluster.report_when("1", |report| report["command"].as_str().is_some_and(|it| it.contains("echo up")));
    patrol.signal(Signal::STOP);
    fs::write(go, "\n").unwrap();
    assert!(process.wait().success());
    let kernel = cgroups.seconds("batch/ticks");
    cgroups.remove("batch/ticks");
    patrol.signal(Signal::CONT);
    node.hook(&["end", "1"]);
    let report = cluster.ended("1");
    assert!(is_bound(&report, "cpu_seconds"), "{report}");
    // The record lacks the time of the exit, and has the moment before the shell entered the cgroup.
    let own = number(&report, "cpu_seconds");
    assert!((0.75 * kernel..=kernel + 0.02).contains(&own), "the kernel counted {kernel}: {report}");
}

#[test]
fn a_job_that_runs_out_of_memory_is_told_to_ask_for_more() {
    if !is_root("making cgroups") {
        return;
    }
    let (cluster, _ranger, node) = site("");
    let Some(cgroups) = Cgroups::new(&node, 1) else { return };
    let Some(limit) = cgroups.memory("batch/12/memory.limit_in_bytes") else {
        return println!("skipped: a limit on memory needs cgroups of version 1");
    };
    let _patrol = node.up(&cluster);
    cgroups.make("batch/12");
    fs::write(&limit, "64M").unwrap();
    fs::write(limit.with_file_name("memory.swappiness"), "0").unwrap();
    node.hook(&["begin", "12", "--cgroup", "batch/12", "--nodes", "1"]);
    cgroups.start("batch/12", "exec dd if=/dev/zero of=/dev/null bs=200M count=1", &[]).wait();
    node.hook(&["end", "12"]);
    assert_eq!(
        pick(
            &[cluster.ended("12")],
            "oom_kills exit_code memory_limit_bytes peak_charged_bytes suggested_memory_bytes"
        ),
        json!([[1, 137, 64 << 20, 64 << 20, 128 << 20]])
    );
    assert_has(&cluster.ok(&["job", "report", "12"]), "ran out of memory");
}
