//! `cairn job run`, with no daemon.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::{assert_exact, is_bound, number};
use crate::fixtures::{exits, pick};
use crate::harness::{CAIRN, Process, assert_has, until};

fn command(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(CAIRN);
    command.args(["job", "run"]).args(args).current_dir(dir).env("CAIRN_SOCKET", dir.join("none"));
    command
}

fn read(dir: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(dir.join("r.json")).unwrap()).unwrap()
}

/// The report, and what the command printed.
fn run(code: i32, words: &[&str]) -> (Value, String) {
    let dir = tempfile::tempdir().unwrap();
    let mut process = Process::start(command(dir.path(), &["--report", "r.json", "--"]).args(words));
    assert_eq!((process.wait().code(), process.log().as_str()), (Some(code), ""));
    (read(dir.path()), process.stdout())
}

#[test]
fn a_thousand_short_processes_have_the_kernels_time_and_their_exact_bytes() {
    let script = "for ((i = 0; i < 1000; i++)); do head -c 1001 /dev/zero; done >/dev/null; times; exit 3";
    let (report, times) = run(3, &["bash", "-c", script]);
    let seconds = |time: &str| {
        time.trim_end_matches('s').split('m').fold(0.0, |sum, part| 60.0 * sum + part.parse::<f64>().unwrap())
    };
    assert_exact(&report, times.split_whitespace().map(seconds).sum());
    assert_eq!(
        pick(std::slice::from_ref(&report), "write_bytes exit_code nodes nodes_expected complete"),
        json!([[1_001_000 + times.len(), 3, 1, 1, true]])
    );
    assert!(!is_bound(&report, "user_seconds"));
}

#[test]
fn bytes_and_memory_are_the_commands_alone() {
    let (idle, _) = run(0, &["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=0", "status=none"]);
    let (busy, _) = run(0, &["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=2", "status=none"]);
    let more = |name| number(&busy, name) - number(&idle, name);
    assert_eq!(
        (more("read_bytes"), more("write_bytes"), number(&idle, "write_bytes")),
        (134_217_728.0, 134_217_728.0, 0.0)
    );
    assert!((64.0..72.0).contains(&(number(&busy, "max_rss_bytes") / 1_048_576.0)));
    // A child that shared Cairn's memory until its `exec` would have all of that in its peak.
    let peak = tempfile::NamedTempFile::new().unwrap();
    let (small, _) = run(0, &["sh", "-c", "grep VmHWM /proc/$PPID/status >\"$0\"", peak.path().to_str().unwrap()]);
    let kibibytes: f64 = std::fs::read_to_string(peak).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(number(&small, "max_rss_bytes") < 0.5 * 1024.0 * kibibytes, "{small}, {kibibytes}");
    assert_eq!(busy["suggested_memory_bytes"], 128 << 20);
}

#[test]
fn the_memory_of_processes_that_run_together_adds_up() {
    let hold = "dd if=/dev/zero bs=40M count=1 status=none | sleep 4";
    let (report, _) = run(0, &["sh", "-c", &format!("{hold} & {hold}; wait")]);
    assert!((80.0..100.0).contains(&(number(&report, "peak_memory_bytes") / 1_048_576.0)), "{report}");
    assert!(number(&report, "max_rss_bytes") < 50e6 && is_bound(&report, "peak_memory_bytes"));
}

#[test]
fn an_orphan_counts_and_one_that_outlives_the_command_makes_lower_bounds() {
    let (report, _) = run(
        0,
        &[
            "sh",
            "-c",
            "p=$( (head -c 5000 /dev/zero >/dev/null & echo $!) ); while [ -e /proc/$p ]; do sleep 0.05; done",
        ],
    );
    assert!(number(&report, "write_bytes") > 5000.0 && !is_bound(&report, "write_bytes"), "{report}");
    let (report, _) = run(0, &["sh", "-c", "sleep 5 >/dev/null 2>&1 &"]);
    assert!(is_bound(&report, "user_seconds"));
}

#[test]
fn it_ends_as_its_command_does_and_passes_signals_on() {
    let dir = tempfile::tempdir().unwrap();
    let mut process =
        Process::start(&mut command(dir.path(), &["--report", "r.json", "sh", "-c", "echo up; exec sleep 600"]));
    until("it runs", || (!process.stdout().is_empty()).then_some(()));
    process.signal(Signal::TERM);
    assert_eq!(process.wait().signal(), Some(15));
    assert_eq!(pick(&[read(dir.path())], "exit_code exit_codes"), json!([[143, ["0:15"]]]));
    assert_has(&exits(127, &mut command(dir.path(), &["--", "no-such-program"])), "cannot run no-such-program");
    assert_has(
        &exits(1, &mut command(dir.path(), &["--report", "no/r.json", "touch", "ran"])),
        "cannot write no/r.json",
    );
    assert!(!dir.path().join("ran").exists());
    // The C library keeps the signals from 32 on for itself.
    let grep = ["grep", "^Sig[BI]", "/proc/self/status"];
    let masks =
        |text: &str| text.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap() << 33).collect::<Vec<_>>();
    let alone = Command::new(grep[0]).args(&grep[1..]).output().unwrap().stdout;
    assert_eq!(masks(&run(0, &grep).1), masks(&String::from_utf8(alone).unwrap()));
}

#[test]
fn the_report_goes_to_standard_error_and_words_stay_text() {
    let dir = tempfile::tempdir().unwrap();
    let mut process =
        Process::start(&mut command(dir.path(), &["--no-sampling", "--", "echo", "$(id) it's", "\u{1b}[2J"]));
    assert!(process.wait().success());
    assert_eq!(process.stdout(), "$(id) it's \u{1b}[2J\n");
    assert_has(&process.log(), ": ended with exit code 0\n  Command     echo '$(id) it'\\''s' '\\u{1b}[2J'\n");
}
