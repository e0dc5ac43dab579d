//! `cairn run`: one process that needs no set-up.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::fixtures::{exits, make_fifo, numbers, runs};
use crate::harness::{CAIRN, Process, assert_has, records, until};

/// A new user's home, which is also where commands run.
pub struct Home(tempfile::TempDir);

impl Home {
    pub fn new() -> Home {
        Home(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write<'a>(&self, name: &'a str, text: &str) -> &'a str {
        fs::write(self.path(name), text).unwrap();
        name
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        command
    }

    pub fn cairn(&self, args: &[&str]) -> Command {
        self.command(CAIRN, args)
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let mut process = Process::start(&mut self.cairn(args));
        assert!(process.wait().success());
        process.stdout()
    }

    /// Starts a run, and waits for its first record.
    fn start(&self, graph: &str) -> Process {
        let run = Process::start(&mut self.cairn(&["run", self.write("graph.toml", graph), "--name", "here"]));
        until("it prints", || records(&run.stdout()).pop());
        run
    }
}

/// Sends the spy `in`, which has these keys, to a path.
pub fn piping(keys: &str, to: &str) -> String {
    format!("[spies.in]\n{keys}\n[stones.out]\nkind = 'file'\nfrom = 'in'\npath = '{to}'\n")
}

const TICKING: &str = "kind = 'sequence'\nevery = '20ms'";
const FLOOD: &str = "kind = 'sequence'\nevery = '0s'\nrows = 1000";

#[test]
fn a_missing_input_or_a_sink_that_cannot_be_written_ends_the_run_with_the_cause() {
    let home = Home::new();
    home.write("plain", "");
    home.write("in.csv", "n\n1\n");
    let cases = [
        (piping("kind = 'file'\npath = 'absent.csv'", "-"), "spy `in` failed", "absent.csv"),
        (piping("kind = 'file'\npath = '.'", "-"), "spy `in` failed", "directory"),
        (piping("kind = 'file'\npath = 'in.csv'", "plain/out.csv"), "sink `out` failed", "Not a directory"),
        (piping(TICKING, "plain/out.csv"), "sink `out` failed", "Not a directory"),
        (piping(FLOOD, "/dev/full"), "sink `out` failed", "No space left"),
        ("# cut short".into(), "error: ", "the graph file is empty"),
    ];
    let start = |at: usize| {
        let name = format!("{at}.toml");
        Process::start(&mut home.cairn(&["run", home.write(&name, &cases[at].0), "--dir", &at.to_string()]))
    };
    for (mut run, (_, what, why)) in (0..cases.len()).map(start).collect::<Vec<_>>().into_iter().zip(&cases) {
        assert_eq!(run.wait().code(), Some(1));
        let error = run.log().split_off(run.log().find("error: ").unwrap());
        [what, why].into_iter().for_each(|part| assert_has(&error, part));
    }
    assert_has(&exits(1, &mut home.cairn(&["run", "absent.toml"])), "absent.toml");
    assert_has(&exits(1, &mut home.cairn(&["run", home.write("bad.toml", "[spies.cpuu]")])), "did you mean `cpu`?");
}

#[test]
fn a_reader_that_has_seen_enough_is_no_failure() {
    let home = Home::new();
    let (flood, ticks) = (piping(FLOOD, "-"), piping(TICKING, "/dev/stdout"));
    let mut live = Process::start(&mut home.cairn(&["run", home.write("quiet.toml", &piping(TICKING, "/dev/null"))]));
    until("it can be reached", || home.cairn(&["status"]).output().unwrap().status.success().then_some(()));
    for args in [
        &["run", home.write("flood.toml", &flood), "--dir", "a"][..],
        &["run", home.write("ticks.toml", &ticks), "--dir", "a"],
        &["run", "--dir", "a"],
        &["tap", "in"],
    ] {
        let mut run = home.cairn(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(run.stdout.take().unwrap()).lines().next().is_some());
        until("it ends", || run.try_wait().unwrap());
        let output = run.wait_with_output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && !log.contains("WARN") && !log.contains("error"), "{args:?}: {log}");
    }
    live.stop();
}

#[test]
fn a_signal_drains_a_run_whose_input_is_still_open() {
    let home = Home::new();
    make_fifo(&home.path("in.jsonl"));
    let mut input = fs::File::options().read(true).write(true).open(home.path("in.jsonl")).unwrap();
    input.write_all(b"{\"seq\":0}\n{\"seq\":1}\n").unwrap();
    let window = "[stones.sum]\nkind = 'window'\nfrom = 'in'\nsize = '3650d'\nwait = '1h'\nset = { n = 'count()' }\n\
                  [stones.sums]\nkind = 'file'\nfrom = 'sum'\npath = 'sums.jsonl'";
    let mut run = home.start(&(piping("kind = 'file'\npath = 'in.jsonl'", "-") + window));
    until("both are read", || records(&run.stdout()).get(1).cloned());
    run.signal(Signal::INT);
    assert!(run.wait().success());
    assert_eq!(records(&fs::read_to_string(home.path("sums.jsonl")).unwrap())[0]["n"], 2);
}

#[test]
fn with_no_graph_it_shows_this_machine_for_as_long_as_asked() {
    let home = Home::new();
    let mut plain = Process::start(&mut home.cairn(&["run", "--dir", "plain"]));
    let json = records(&home.ok(&["run", "--json", "--for", "2500ms", "--name", "here"]));
    assert!(json.iter().all(|record| record["host"] == "here" && record["time"].is_string()));
    assert!(json.iter().any(|record| record["used"].as_u64() > Some(0)), "{json:?}");
    until("there is a rate", || plain.stdout().lines().find(|line| line.contains('%')).map(drop));
    plain.stop();
    assert!(!plain.stdout().contains('\x1b') && !plain.log().contains("WARN"));
    let error: Value = {
        let output = home.cairn(&["run", "--json", home.write("bad.toml", "[spies.cpuu]")]).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        serde_json::from_slice(&output.stdout).unwrap()
    };
    assert_eq!(error["errors"][0]["line"], 1);
}

#[test]
fn logs_wait_until_the_live_screen_has_left_the_terminal() {
    if Command::new("script").arg("--version").output().is_err() {
        return println!("skipped: `script` of util-linux, which gives a run a terminal, is not installed");
    }
    let home = Home::new();
    let mut command = home.command("script", &["-qefc", "echo $$; exec \"$CAIRN\" run --for 2m", "/dev/null"]);
    let mut terminal =
        Process::start(command.env("CAIRN", CAIRN).envs(std::env::var_os("PATH").map(|it| ("PATH", it))));
    let frames = || terminal.stdout().matches("\x1b[H").count();
    until("it draws", || (frames() > 0).then_some(()));
    home.ok(&["spy", "disable", "procs"]);
    let before = frames();
    until("it draws again", || (frames() > before + 1).then_some(()));
    let run = terminal.stdout().lines().next().unwrap().trim().parse().ok().and_then(Pid::from_raw);
    kill_process(run.unwrap(), Signal::INT).unwrap();
    assert!(terminal.wait().success());
    let shown = terminal.stdout();
    assert!(shown.find("spy disable: procs") > shown.rfind("\x1b[J"), "{shown:?}");
}

#[test]
fn clients_find_the_run_with_no_flags() {
    let home = Home::new();
    assert_has(&exits(1, &mut home.cairn(&["status"])), "start one, or pass --ranger");
    let spare = "[spies.spare]\nkind = 'sequence'\non = 'cn[1-9]'\nenabled = false\n";
    let mut run = home.start(&(piping(TICKING, "-") + spare));
    let ask = |args: &[&str]| -> Value { serde_json::from_str(&home.ok(&[args, &["--json"]].concat())).unwrap() };
    assert_eq!(ask(&["tap", "in", "--count", "1"])["host"], "here");
    assert_eq!(ask(&["spy", "enable", "spare", "--every", "30ms"])["spies"][0]["every"], 0.03);
    assert_eq!(ask(&["tap", "spare", "--count", "1"])["host"], "here");
    assert_eq!(ask(&["status"])["hosts"][0]["state"], "up");

    // A sink that a deploy has broken waits for the next deploy, and loses nothing.
    let deploy = |path| ask(&["deploy", home.write("next.toml", &piping(TICKING, path))])["graph"].take();
    assert_eq!(deploy("graph.toml/out.jsonl"), 2);
    run.logs("sink `out`");
    assert_eq!(deploy("out.jsonl"), 3);
    let moved = || records(&fs::read_to_string(home.path("out.jsonl")).unwrap_or_default());
    until("the sink has moved", || moved().pop());
    run.stop();
    assert_eq!(runs(&numbers(&[records(&run.stdout()), moved()].concat(), "here")).len(), 1);

    let mut killed = home.start(&piping(TICKING, "-"));
    killed.signal(Signal::KILL);
    killed.wait();
    assert_has(&exits(1, &mut home.cairn(&["status"])), "start one, or pass --ranger");
}

#[test]
fn a_second_run_on_one_directory_works_and_leaves_clients_to_the_first() {
    let home = Home::new();
    let mut first = home.start(&piping(TICKING, "-"));
    let mut second = home.start(&piping("kind = 'sequence'\nevery = '30ms'", "-"));
    second.logs("give it a --dir of its own");
    second.stop();
    assert_eq!(home.ok(&["graph"]), piping(TICKING, "-"));
    first.stop();
}

#[test]
fn a_run_needs_no_home() {
    let home = Home::new();
    let graph = home.write("graph.toml", &piping("kind = 'sequence'\nevery = '0s'\ncount = 3", "-"));
    // Not even root can make a directory in these.
    for place in [None, Some("".into()), Some("/proc".into()), Some(home.path(graph))] {
        let mut command = home.cairn(&["run", graph, "--name", "here"]);
        command.env_remove("HOME").envs(place.map(|place: PathBuf| ("HOME", place)));
        let mut run = Process::start(&mut command);
        assert!(run.wait().success());
        assert_eq!(numbers(&records(&run.stdout()), "here"), [0, 1, 2]);
    }
    assert_eq!(fs::read_dir(home.path("")).unwrap().count(), 1);
}

#[test]
fn every_shipped_graph_runs_here() {
    let files =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/graphs")).unwrap().map(|entry| entry.unwrap().path());
    let start = |path: PathBuf| {
        let home = Home::new();
        (Process::start(&mut home.cairn(&["run", path.to_str().unwrap(), "--name", "here"])), home, path)
    };
    // These need a server or a topology, so the tests of sinks, fabrics and the page run them.
    let is_elsewhere =
        |path: &PathBuf| ["scale-out.toml", "aries.toml", "fat-tree.toml"].iter().any(|it| path.ends_with(it));
    let is_local = |path: &PathBuf| path.extension().is_some_and(|it| it == "toml") && !is_elsewhere(path);
    let started: Vec<_> = files.filter(is_local).map(start).collect();
    assert!(started.len() >= 3);
    for (mut run, home, path) in started {
        until("every spy has been read twice, or is slow", || {
            let list: Value =
                serde_json::from_slice(&home.cairn(&["spy", "list", "--json"]).output().ok()?.stdout).ok()?;
            let read = |spy: &Value| spy["samples"].as_u64() >= Some(if spy["every"] == 1.0 { 2 } else { 1 });
            list["spies"].as_array()?.iter().all(|spy| spy["every"].is_null() || read(spy)).then_some(())
        });
        let status: Value = serde_json::from_str(&home.ok(&["status", "--json"])).unwrap();
        assert_eq!(json!([status["troubled_spies"], status["stones"]]), json!([[], []]), "{path:?}");
        run.stop();
        assert!(!run.log().contains("WARN"), "{path:?}: {}", run.log());
        for (graph, output) in [("node.toml", "here/cpu_use.csv"), ("cluster.toml", "cluster.csv")] {
            assert!(!path.ends_with(graph) || fs::read_to_string(home.path(output)).unwrap().lines().count() > 1);
        }
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let home = Home::new();
    for args in [
        &[][..],
        &["rnu"],
        &["run", "--for", "soon"],
        &["run", "--name", "two\nlines"],
        &["run", "a.toml", "b.toml"],
        &["patrol"],
        &["patrol", "--ranger", "127.0.0.1:0", "--name", "cn 1"],
        &["patrol", "--ranger", "127.0.0.1:0", "--advertise", "here"],
        &["ranger", "--min-interval", "-1s"],
        &["ranger", "--listen", "here:there"],
        &["patrol", "--ranger", "udp://head"],
        &["status", "--ranger", "head:70000"],
        &["deploy"],
        &["spy"],
        &["spy", "enable"],
        &["spy", "disable", "cpu", "--every", "1s"],
        &["tap"],
        &["tap", "cpu", "--count", "many"],
    ] {
        assert_has(&exits(2, &mut home.cairn(args)), "--help");
    }
}
