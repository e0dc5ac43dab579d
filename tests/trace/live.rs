//! The `io` spy, on a patrol beside traced programs.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{CAIRN, Cluster, Process, records, until};
use crate::rig::{Bench, assert_has, list, pick};

struct Site {
    bench: Bench,
    cluster: Cluster,
    patrol: Process,
    _ranger: Process,
}

impl Site {
    /// The shipped graph of jobs, with quicker spies and one more.
    fn new() -> Site {
        let (bench, (cluster, ranger)) = (Bench::with_steps(), Cluster::start(&[]));
        let graph = include_str!("../../graphs/jobs.toml").replace("[spies.io]\n", "[spies.io]\nevery = '100ms'\n");
        cluster.deploy(&format!("[spies.quiet]\nkind = 'io'\nlevel = 'counters'\nenabled = false\n{graph}"));
        let patrol = cluster.patrol("cn1", &["--socket", &bench.path("socket")]);
        until("the spy is at work", || bench.dir.join("socket.io/control").exists().then_some(()));
        Site { bench, cluster, patrol, _ranger: ranger }
    }

    fn start(&self, job: &str, words: &[&str]) -> Process {
        let words = [&["cairn", "trace", "run", "--out", "out", "--append"], words].concat();
        Process::start(self.bench.command(&words).env("SLURM_JOB_ID", job))
    }

    /// Waits until the last record of a file in the store is as wanted.
    #[track_caller]
    fn last(&self, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let sql = format!("SELECT * FROM io WHERE path = '{}' ORDER BY time DESC LIMIT 1", self.bench.path(name));
        let look = || records(&String::from_utf8_lossy(&self.cluster.run(&["query", &sql, "--json"]).stdout)).pop();
        until(&format!("the spy tells of {name}"), || look().filter(&is_wanted))
    }

    fn level_becomes(&self, level: &str) -> u64 {
        self.last("data", |record| record["level"] == level)["writes"].as_u64().unwrap()
    }

    fn traced_io(&self, job: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        until("the job's report has its I/O", || {
            let report: Value =
                serde_json::from_slice(&self.cluster.run(&["job", "report", job, "--json"]).stdout).ok()?;
            Some(report["traced_io"].clone()).filter(&is_wanted)
        })
    }

    fn begin(&self, job: &str, uid: u32) {
        until("the job has begun", || {
            self.bench.ok(&["cairn", "job", "begin", job, "--uid", &uid.to_string(), "--nodes", "cn1"]);
            self.cluster.run(&["job", "report", job]).status.success().then_some(())
        });
    }
}

fn last_number(process: &Process) -> u64 {
    process.stdout().lines().last().unwrap().parse().unwrap()
}

#[test]
fn counters_reach_the_jobs_report_even_of_processes_that_are_brief_or_killed() {
    let (site, me) = (Site::new(), rustix::process::geteuid().as_raw());
    site.begin("41", me);
    site.begin("42", me + 1);
    assert_eq!(site.cluster.json(&["job", "report", "41"])["traced_io"], Value::Null);
    let mut running = site.start("41", &["./steps", "data", "until", "done", "kill"]);
    let so_far = site.traced_io("41", |io| io["writes"].as_u64() > Some(0));
    assert_eq!(pick(&so_far, "processes complete"), json!([1, false]));
    assert_has(&site.cluster.ok(&["job", "report", "41"]), "Traced I/O so far, 1 process:");
    assert!(site.start("41", &["./steps", "brief", "7"]).wait().success());
    assert!(site.start("42", &["./steps", "foreign", "7"]).wait().success());
    site.bench.write("done", "");
    running.wait();
    site.bench.ok(&["cairn", "job", "end", "41"]);

    let (io, writes) =
        (site.traced_io("41", |io| io["complete"] == true && io["processes"] == 2), last_number(&running));
    assert_eq!(pick(&io, "writes bytes_written"), json!([writes + 7, 100 * (writes + 7)]));
    let brief = list(&io, "files").iter().find(|file| file["path"] == site.bench.path("brief")).unwrap();
    assert_eq!(pick(brief, "writes small_writes bytes_read"), json!([7, 7, 0]));
    assert_has(&site.cluster.ok(&["job", "report", "41"]), "brief: 700 B written in 7 calls");
    // Job 42 is another user's, whatever the process says.
    assert_eq!(pick(&site.last("foreign", |_| true), "job uid rank"), json!(["42", me, null]));
    assert_eq!(site.cluster.json(&["job", "report", "42"])["traced_io"], Value::Null);
    until("nothing is left over", || (site.bench.dir.join("socket.io").read_dir().unwrap().count() == 1).then_some(()));
}

#[test]
fn a_command_and_a_zoom_switch_a_running_program_between_counters_and_events() {
    let site = Site::new();
    site.begin("7", rustix::process::geteuid().as_raw());
    let mut program =
        site.start("7", &["--level", "counters", "--include", "data", "./steps", "data", "until", "done"]);
    let mut marks = vec![site.level_becomes("counters")];
    assert_eq!(site.bench.report("out")["events"], 0);
    for command in [
        "spy enable io_events",
        "spy disable io_events",
        "spy reset io_events",
        "zoom start io_calls --job 7",
        "zoom stop io_calls --job 7",
    ] {
        site.cluster.ok(&Vec::from_iter(command.split(' ')));
        let is_on = command.contains("enable") || command.contains("start");
        marks.push(site.level_becomes(if is_on { "events" } else { "counters" }));
    }
    site.bench.write("done", "");
    assert!(program.wait().success());
    assert_eq!(site.bench.written(&site.bench.report("out"), "data")[0], last_number(&program));
    let writes = Vec::from_iter(
        site.bench.events("out").iter().map(|event| event["args"]["offset"].as_u64().unwrap() / 100 + 1),
    );
    let runs = Vec::from_iter(writes.chunk_by(|one, next| one + 1 == *next).map(|run| run[0]..=run[run.len() - 1]));
    assert_eq!(runs.len(), 2, "{runs:?}");
    assert_eq!(
        Vec::from_iter(marks.iter().map(|mark| runs.iter().any(|run| run.contains(mark)))),
        [false, true, false, false, true, false]
    );
}

#[test]
fn a_wish_lapses_when_the_patrol_is_killed_and_the_next_one_has_the_totals() {
    let mut site = Site::new();
    site.cluster.ok(&["spy", "enable", "quiet", "--every", "100ms"]);
    let mut program = site.start("7", &["./steps", "data", "until", "done"]);
    site.level_becomes("counters");
    site.patrol.signal(Signal::KILL);
    site.patrol.wait();
    let events = || site.bench.report("out")["events"].as_u64();
    let before = events();
    until("it records events again", || (events() > before).then_some(()));
    site.bench.write("done", "");
    assert!(program.wait().success());
    site.patrol = site.cluster.patrol("cn1", &["--socket", &site.bench.path("socket")]);
    assert_eq!(site.last("data", |record| record["ended"] == true)["writes"], last_number(&program));
}

#[test]
fn a_spy_that_comes_late_has_all_since_the_start_and_more_files_than_slots_add_up() {
    let bench = Bench::new();
    let script = "for n in $(seq 100); do echo abc >f$n; done; echo ready; until [ -e done ]; do sleep 0.05; done";
    let mut traced = bench.command(&["cairn", "trace", "run", "--out", "out", "sh", "-c", script]);
    // It finds the daemon's socket in the usual place.
    let mut program = Process::start(traced.env_remove("CAIRN_SOCKET"));
    until("it has written", || (program.stdout() == "ready\n").then_some(()));
    bench.write("graph.toml", "[spies.io]\nevery = '100ms'\n[stones.out]\nkind = 'file'\npath = '-'\nfrom = 'io'\n");
    let daemon = Process::start(bench.command(&["cairn", "run", "graph.toml", "--json"]).env_remove("CAIRN_SOCKET"));
    let of_shell = |ended: bool| {
        let all = records(&daemon.stdout());
        Vec::from_iter(all.into_iter().filter(|record| record["pid"] == program.id() && record["ended"] == ended))
    };
    until("the spy has found it", || of_shell(false).pop());
    bench.write("done", "");
    let last = until("it has ended", || Some(of_shell(true)).filter(|last| last.len() == 64));
    assert_eq!(last.iter().map(|record| record["bytes_written"].as_u64().unwrap()).sum::<u64>(), 400);
    assert_eq!(pick(&last[0], "path writes job"), json!(["(other files)", 37, null]));
    assert!(program.wait().success());
}

#[test]
fn what_users_leave_in_the_directory_is_counted_and_cleared_away() {
    let site = Site::new();
    let dir = site.bench.dir.join("socket.io");
    assert_eq!(dir.metadata().unwrap().permissions().mode() & 0o7777, 0o1733);
    let script = "mkdir junk; cd junk; echo >short.live; head -c 45056 /dev/zero >zero.live; mkfifo pipe.live; ln -s ../steps link.live; \
                  touch -h -d '1 hour ago' *; mv * ../socket.io";
    site.bench.ok(&["sh", "-ec", script]);
    until("they are gone", || (dir.read_dir().unwrap().count() == 1).then_some(()));
    site.patrol.logs("zero.live: it is not a trace of Cairn's");
    assert!(site.start("7", &["./steps", "data", "3"]).wait().success());
    site.last("data", |record| record["writes"] == 3);
    assert_has(&site.bench.exits(1, &[CAIRN, "sample", "io"]), "only a running daemon has traced processes");
}
