//! The findings that need no MPI, each beside a program that must not get it.

use serde_json::json;

use crate::rig::{Bench, assert_has, has, kinds, pick};

#[test]
fn many_small_writes_are_found_but_not_few_or_large_ones_or_those_to_a_device() {
    let bench = Bench::new();
    let report = bench.trace("small", &["dd", "if=/dev/zero", "of=data", "bs=64", "count=5000"]);
    assert_eq!(kinds(&report), ["small_writes"]);
    assert_eq!(
        pick(&report["findings"][0]["evidence"], "small_writes bytes_written files"),
        json!([5000, 320_000, [{ "path": bench.path("data"), "small_writes": 5000, "writes": 5000 }]])
    );
    let text = bench.ok(&["cairn", "trace", "report", "small"]);
    assert_has(&text, &format!("5000 of the 5000 writes to {} were of 10 KiB or less", bench.path("data")));
    assert_has(&text, "Written 312.5 KiB in 5000 calls");
    for (out, flags) in [
        ("few", ["of=data", "bs=64", "count=900"]),
        ("large", ["of=data2", "bs=11k", "count=1100"]),
        ("device", ["of=/dev/null", "bs=1", "count=5000"]),
    ] {
        assert!(
            !kinds(&bench.trace(out, &[&["dd", "if=/dev/zero"], &flags[..]].concat())).contains(&"small_writes"),
            "{out}"
        );
    }
}

#[test]
fn processes_that_create_their_files_at_once_are_found_but_not_those_that_take_turns() {
    let bench = Bench::new();
    let meet = "for n in 1 2 3 4; do (echo >at$n; until [ -e at1 -a -e at2 -a -e at3 -a -e at4 ]; do sleep 0.01; done) & done; wait";
    let report = bench.trace("once", &["sh", "-c", meet]);
    assert_eq!(kinds(&report), ["file_per_process"]);
    assert_eq!(pick(&report["findings"][0]["evidence"], "processes file_count"), json!([4, 4]));
    assert!(kinds(&bench.trace("turns", &["sh", "-c", "for n in 1 2 3 4 5; do (echo >turn$n); done"])).is_empty());
}

#[test]
fn many_syncs_are_found_but_not_one() {
    let bench = Bench::with_steps();
    let report = bench.trace("many", &["--level", "counters", "./steps", "data", "1", "sync"]);
    assert_eq!(kinds(&report), ["syncs"]);
    let expected = json!([bench.path("data"), bench.file(&report, "data")["syncs"]]);
    assert_eq!(pick(&report["findings"][0]["evidence"], "path syncs"), expected);
    let report = bench.trace("one", &["sync", "--file-system", "data"]);
    assert_eq!((kinds(&report), &report["totals"]["syncs"]), (vec![], &json!(1)));
}

#[test]
fn time_lost_in_metadata_is_found() {
    if has(&["python3"]) {
        let bench = Bench::new();
        // Following a chain of long links takes the kernel much longer than the call takes Python.
        (0..30).for_each(|n| {
            let (to, from) = (format!("{}l{}", "./".repeat(1000), n + 1), bench.dir.join(format!("tree/l{n}")));
            bench.write("tree/l30", "");
            std::os::unix::fs::symlink(to, from).unwrap();
        });
        let script = "import os, time\nn = 0\nwhile n < 2000 or time.process_time() < 1: n += 1; os.stat('tree/l0')";
        let report = bench.trace("out", &["python3", "-c", script]);
        assert_eq!(kinds(&report), ["metadata"]);
        let evidence = &report["findings"][0]["evidence"];
        assert_eq!(
            (&evidence["call"], &evidence["directories"][0]["path"]),
            (&json!("stat"), &json!(bench.path("tree")))
        );
    }
}
