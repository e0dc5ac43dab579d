//! Traces that are old, damaged, or no traces at all.

use std::path::PathBuf;

use serde_json::json;

use crate::rig::{Bench, assert_has, calls, kinds, list, pick};

/// A bench with two traces in `out`, and the path and bytes of the larger.
fn two_traces() -> (Bench, PathBuf, Vec<u8>) {
    let bench = Bench::with_steps();
    bench.trace("out", &["./steps", "other", "5"]);
    bench.trace("out", &["--append", "./steps", "data", "5000"]);
    let paths = bench.dir.join("out").read_dir().unwrap().flatten().map(|entry| entry.path());
    let path = paths.filter(|path| path.is_file()).max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let bytes = std::fs::read(&path).unwrap();
    (bench, path, bytes)
}

#[test]
fn a_damaged_trace_is_named_and_the_rest_is_reported() {
    let (bench, path, bytes) = two_traces();
    let with = |at: usize, new: &[u8]| [&bytes[..at], new, &bytes[at + new.len()..]].concat();
    for (content, why, has_counters) in [
        (bytes[..20_000].to_vec(), "it is cut short: it has 20000 of", true),
        (with(12_288, &[9]), "the block at byte 12288 is damaged", true),
        (bytes[..100].to_vec(), "it ends inside its header", false),
        (with(8, &2u32.to_ne_bytes()), "it has format 2, and this Cairn reads format 1", false),
        (b"time,bytes\n".to_vec(), "it is not a trace of Cairn's", false),
    ] {
        std::fs::write(&path, content).unwrap();
        let report = bench.report("out");
        assert_has(report["missing"][0].as_str().unwrap(), &format!("{}: {why}", path.file_name().unwrap().display()));
        assert_eq!((&report["complete"], bench.written(&report, "other")), (&json!(false), [5, 500]));
        assert_eq!(bench.file(&report, "data")["writes"] == 5000, has_counters, "{why}");
    }
    std::fs::write(&path, with(12_288 + 16, &[255])).unwrap();
    let warning = bench.exits(0, &["cairn", "trace", "export", "out", "--chrome", "t.json"]);
    assert_has(&warning, "the event at byte 12304 is damaged");
}

#[test]
fn no_change_to_a_trace_makes_a_reader_fail() {
    let (bench, path, bytes) = two_traces();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let mut changed = bytes.clone();
        let part = [12..104, 1024..1500, 4096..4800, 12_288..12_500][round % 4].clone();
        for _ in 0..3 {
            let at = random.usize(part.clone());
            changed[at..at + 8].fill(random.choice([0x7f, 0xff, 0x01]).unwrap());
        }
        std::fs::write(&path, changed).unwrap();
        bench.ok(&["cairn", "trace", "report", "out"]);
        bench.ok(&[
            "cairn",
            "trace",
            "export",
            "out",
            "--force",
            "--otf",
            "t",
            "--chrome",
            "t.json",
            "--timeline",
            "t.svg",
        ]);
    }
}

#[test]
fn a_directory_without_traces_is_an_error() {
    let bench = Bench::new();
    assert_has(&bench.exits(1, &["cairn", "trace", "report", "none"]), "cannot read the directory none: No such file");
    assert_has(&bench.exits(1, &["cairn", "trace", "report", "."]), ". holds no trace");
    bench.write("a.trace", "text");
    assert_has(&bench.exits(1, &["cairn", "trace", "report", "."]), "a.trace: it is not a trace of Cairn's");
}

/// Two ranks of `checkpoint serial`, under MPICH.
#[test]
#[cfg(target_endian = "little")]
fn format_1_is_read_whole() {
    let (bench, dir) = (Bench::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/trace/format-1"));
    let report = bench.report(dir);
    assert_eq!(pick(&list(&report, "files")[0], "path writes bytes_written"), json!(["/mnt/state", 1, 2 << 20]));
    assert_eq!((&report["complete"], kinds(&report)), (&json!(true), vec!["one_rank"]));
    assert_eq!(calls(&report, "MPI_Gather"), [2, 2 << 20]);
    let names = Vec::from_iter(bench.events(dir).iter().map(|event| event["name"].as_str().unwrap().to_owned()));
    assert_eq!(
        names.join(" "),
        "MPI_Init MPI_Gather fopen stdio_write fclose MPI_Finalize MPI_Init MPI_Gather MPI_Finalize"
    );
}
