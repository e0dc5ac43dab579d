//! What is traced, and where it goes.

use serde_json::{Value, json};

use crate::rig::{Bench, assert_has, calls, has, inside, list, pick};

fn paths(bench: &Bench, report: &Value) -> Vec<String> {
    let paths = list(report, "files").iter().map(|file| file["path"].as_str().unwrap().replace(&bench.path(""), ""));
    let mut paths = Vec::from_iter(paths);
    paths.sort();
    paths
}

#[test]
fn the_longest_path_decides_whether_a_file_is_traced() {
    let bench = Bench::new();
    ["real/skip/but", "really"].iter().for_each(|dir| bench.write(&format!("{dir}/x"), ""));
    std::os::unix::fs::symlink("real", bench.dir.join("link")).unwrap();
    let script = "for f in link/a real/skip/b real/skip/but/c really/d; do echo >$f; done; cat /proc/uptime >/dev/null";
    let flags = ["--include", "link/", "--exclude", "real/./skip", "--include", "really/../real/skip/but"];
    let report = bench.trace("some", &[&flags[..], &["sh", "-c", script]].concat());
    assert_eq!(paths(&bench, &report), ["real/a", "real/skip/but/c"]);
    let all = paths(&bench, &bench.trace("all", &["sh", "-c", script]));
    assert!(all.contains(&"really/d".into()) && !all.iter().any(|path| path.starts_with("/proc")), "{all:?}");
}

#[test]
fn the_first_file_of_a_process_has_its_name() {
    let bench = Bench::with_steps();
    assert_eq!(paths(&bench, &bench.trace("out", &["./steps", "data", "1"])), ["data"]);
}

#[test]
fn the_size_cap_ends_the_events_and_not_the_counters() {
    let bench = Bench::with_steps();
    let report = bench.trace("out", &["--max-size", "20KiB", "./steps", "data", "50000"]);
    assert_eq!((bench.written(&report, "data"), &report["complete"]), ([50_000, 5_000_000], &json!(true)));
    let events = bench.events("out").len();
    assert!((1000..10_000).contains(&events), "{events}");
    assert_eq!(report["notes"], json!([format!("the events lack {} calls, past --max-size", 50_001 - events)]));
    let traces = bench.dir.join("out").read_dir().unwrap().flatten().filter(|entry| entry.path().is_file());
    assert_eq!(traces.map(|entry| entry.metadata().unwrap().len()).sum::<u64>(), 4096 + 8192 + 20 * 1024);
    assert_has(&bench.exits(0, &["cairn", "trace", "export", "out", "--otf", "t.otf"]), "warning: the events lack");
}

#[test]
fn counters_alone_give_the_same_totals_and_nothing_to_export() {
    let bench = Bench::with_steps();
    let report = bench.trace("out", &["--level", "counters", "./steps", "data", "300"]);
    assert_eq!((bench.written(&report, "data"), pick(&report, "events notes")), ([300, 30_000], json!([0, []])));
    assert_has(&bench.exits(1, &["cairn", "trace", "export", "out", "--otf", "t.otf"]), "at `--level counters`");
}

#[test]
fn c_starts_and_stops_the_trace() {
    let bench = Bench::with_steps();
    let words = ["./steps", "data", "1", "start", "20", "stop", "300", "start", "4000", "stop", "50000"];
    assert!(bench.ok(&words).ends_with("54321\n"));
    assert_eq!(bench.written(&bench.trace("all", &words), "data")[0], 4021);
    let report = bench.trace("paused", &[&["--paused"], &words[..]].concat());
    assert_eq!(
        (bench.written(&report, "data")[0], calls(&report, "start")[0], calls(&report, "access")[0]),
        (4020, 2, 0)
    );
}

#[test]
fn a_program_that_is_executed_begins_started_or_stopped_as_its_parent_is() {
    let bench = Bench::with_steps();
    let words = ["./steps", "data", "!./steps data 1", "start", "!./steps data 20", "stop", "!./steps data 300"];
    assert_eq!(bench.written(&bench.trace("all", &words), "data")[0], 21);
    assert_eq!(bench.written(&bench.trace("paused", &[&["--paused"], &words[..]].concat()), "data")[0], 20);
}

#[test]
fn the_run_begins_with_the_process_and_not_with_its_first_call() {
    let bench = Bench::with_steps();
    assert!(bench.trace("out", &["./steps", "late", "1"])["seconds"].as_f64() >= Some(1.0));
}

#[test]
fn an_interactive_step_of_slurm_is_no_rank_and_no_rank_adds_to_its_own_traces() {
    let bench = Bench::with_steps();
    for (tasks, ranks) in [("1", 0), ("2", 1)] {
        let size = format!("SLURM_STEP_NUM_TASKS={tasks}");
        let step = ["env", "SLURM_JOB_ID=5", "SLURM_STEP_ID=0", "SLURM_PROCID=0", &size];
        let words = [&step[..], &["cairn", "trace", "run", "--out", tasks, "./steps", "data", "1"]].concat();
        bench.ok(&words);
        assert_eq!(list(&bench.report(tasks), "ranks").len(), ranks);
        assert_has(&bench.exits(1, &words), "pass --append");
    }
}

#[test]
fn fortran_starts_and_stops_the_trace() {
    if has(&["gfortran"]) {
        let bench = Bench::new();
        bench.write("cairn_trace.f90", bench.ok(&["cairn", "trace", "header", "--fortran"]));
        bench.build(&["gfortran", "cairn_trace.f90"], "region.f90");
        let report = bench.trace("out", &["--paused", "./region"]);
        assert_eq!((paths(&bench, &report), bench.written(&report, "inside")), (vec!["inside".into()], [1, 6]));
    }
}

#[test]
fn old_traces_are_kept_and_added_to_only_if_that_is_asked() {
    let bench = Bench::with_steps();
    bench.trace("out", &["./steps", "data", "2"]);
    assert_has(&bench.exits(1, &["cairn", "trace", "run", "--out", "out", "./steps", "data", "30"]), "pass --append");
    assert_eq!(bench.written(&bench.trace("out", &["--append", "./steps", "data", "400"]), "data")[0], 402);
}

#[test]
fn a_directory_that_the_loader_cannot_use_will_do() {
    let mut bench = Bench::with_steps();
    for out in ["my traces", "12:30", "$LIB"] {
        assert_eq!(bench.written(&bench.trace(out, &["./steps", "data", "2"]), "data")[0], 2);
    }
    let Some(prefix) = inside(&["--mount"], "mkdir -p no; mount --bind no no; mount -o remount,bind,noexec no") else {
        return;
    };
    bench.prefix = prefix;
    assert_eq!(bench.written(&bench.trace("no/out", &["./steps", "data", "2"]), "data")[0], 2);
}

#[test]
fn a_static_program_without_the_wrapper_gets_a_hint_and_a_dynamic_one_with_it_is_counted_once() {
    let bench = Bench::with_steps();
    bench.build(&["cc", "-static"], "steps.c");
    let report = bench.trace("static", &["./steps", "data", "2"]);
    assert_eq!(pick(&report, "files seconds"), json!([[], null]));
    assert_has(&bench.ok(&["cairn", "trace", "report", "static"]), "needs `cairn trace link`");
    bench.build(&["cairn", "trace", "link", "cc"], "steps.c");
    assert_eq!(bench.written(&bench.trace("dynamic", &["./steps", "data", "2"]), "data")[0], 2);
    bench.write("part.c", "int main(void) { return 0; }");
    bench.ok(&["cairn", "trace", "link", "cc", "-r", "-o", "part.o", "part.c"]);
    bench.ok(&["cairn", "trace", "link", "cc", "-static", "-o", "whole", "part.o"]);
    bench.write("bad.c", "int main(void) { return missing; }");
    assert_has(&bench.exits(1, &["cairn", "trace", "link", "cc", "-c", "bad.c"]), "undeclared");
}
