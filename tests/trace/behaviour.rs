//! A traced program does what it would have done, whatever becomes of the trace.

use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use crate::harness::{CAIRN, Process, until};
use crate::rig::{Bench, assert_has, inside, list, pick};

const TRACED: [&str; 6] = ["cairn", "trace", "run", "--out", "out", "--"];

impl Bench {
    /// One with the program `steps`.
    pub fn with_steps() -> Bench {
        let bench = Bench::new();
        bench.write("cairn_trace.h", bench.ok(&["cairn", "trace", "header"]));
        bench.build(&["cc"], "steps.c");
        bench
    }
}

#[test]
fn errors_children_threads_and_handlers_change_nothing_and_are_all_counted() {
    let bench = Bench::new();
    bench.build(&["cc"], "awkward.c");
    let bare = bench.run(&["./awkward"]);
    assert_eq!(bare.status.code(), Some(42));
    assert_has(&String::from_utf8_lossy(&bare.stdout), "write(3, \"x\", 1) = 1, errno 77");
    assert_eq!(bench.run(&[&TRACED[..], &["./awkward"]].concat()), bare);
    let report = bench.report("out");
    for name in ["shared", "vforked", "replaced", "threads", "handler", "interrupted", "duplicated", "crowded"] {
        let size = bench.dir.join(name).metadata().unwrap().len();
        assert_eq!((name, bench.written(&report, name)), (name, [size / 8, size]));
    }
    assert_eq!(bench.written(&report, "threads")[0], 80_020);
    assert_eq!(pick(bench.file(&report, "first"), "writes reads failures"), json!([1, 0, 3]));
    assert_eq!(bench.file(&report, "duplicated")["reads"], 0);
    assert!(!report["files"].to_string().contains("memfd"));
    assert_eq!(bench.file(&report, "missing/file")["failures"], 2);
    assert_eq!(report["complete"], true, "{}", report["missing"]);
    assert_has(report["notes"][0].as_str().unwrap(), "Too many open files");
}

#[test]
fn the_command_is_the_process_that_was_started_and_gets_its_signals() {
    let bench = Bench::new();
    let script = "trap 'echo caught' USR1; echo $$; while :; do sleep 0.05; done";
    let mut process = Process::start(&mut bench.command(&[&TRACED[..], &["sh", "-c", script]].concat()));
    until("it runs", || (process.stdout() == format!("{}\n", process.id())).then_some(()));
    process.signal(rustix::process::Signal::USR1);
    until("it has caught the signal", || process.stdout().ends_with("caught\n").then_some(()));
    process.signal(rustix::process::Signal::TERM);
    assert_eq!((process.wait().signal(), process.log().as_str()), (Some(15), ""));
}

#[test]
fn ignored_signals_and_closed_descriptors_are_passed_on() {
    let bench = Bench::new();
    let look = "grep -E '^Sig(Ign|Blk)' /proc/self/status; test -e /proc/self/fd/0; echo $?";
    for setup in ["", "trap '' PIPE HUP; exec <&-;"] {
        let under = |wrapper: &str| bench.ok(&["sh", "-c", &format!("{setup} {wrapper} sh -c \"$1\""), CAIRN, look]);
        assert_eq!(under("\"$0\" trace run --append --out out"), under(""));
        assert_eq!(under("\"$0\" job run"), under(""));
    }
}

#[test]
fn a_command_that_cannot_start_gets_a_shells_status() {
    let bench = Bench::new();
    bench.write("plain", "");
    assert_has(&bench.exits(127, &[&TRACED[..], &["./none"]].concat()), "cannot run ./none: No such file");
    assert_has(&bench.exits(126, &[&TRACED[..], &["./plain"]].concat()), "Permission denied");
    assert_has(
        &bench.exits(1, &["cairn", "trace", "run", "--out", "plain/x", "true"]),
        "cannot make the directory plain/x",
    );
}

#[test]
fn a_program_that_is_killed_leaves_every_call() {
    let bench = Bench::with_steps();
    assert_eq!(bench.run(&[&TRACED[..], &["./steps", "data", "30000", "kill"]].concat()).status.signal(), Some(9));
    assert_eq!(bench.written(&bench.report("out"), "data"), [30_000, 3_000_000]);
    let events = bench.events("out");
    let offsets = events.iter().filter(|event| event["name"] == "write").map(|event| event["args"]["offset"].as_u64());
    assert!(offsets.eq((0..30_000).map(|n| Some(100 * n))));
}

#[test]
fn a_full_disk_stops_only_the_tracing() {
    let Some(prefix) = inside(&["--mount"], "mkdir -p small; mount -t tmpfs -o size=512k none small") else { return };
    let mut bench = Bench::with_steps();
    bench.prefix = prefix;
    let script =
        "\"$0\" trace run --out small/out sh -c './steps data 200000; cat /dev/zero 2>&- >small/rest; ./steps more 7'
                  cp -r small/out kept; \"$0\" trace run --out small/other ./steps last 3";
    let output = bench.run(&["sh", "-ec", script, CAIRN]);
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stdout)), (Some(0), "200000\n7\n3\n"));
    assert_has(&String::from_utf8_lossy(&output.stderr), "warning: the command runs untraced: cannot write");
    let report = bench.report("kept");
    assert_eq!(bench.written(&report, "data"), [200_000, 20_000_000]);
    assert_eq!(report["complete"], false);
    assert_has(&report["missing"].to_string(), "could not write a trace");
    assert_has(&report["notes"].to_string(), "No space left on device");
    assert_eq!(json!(bench.events("kept").len()), report["events"]);
}

#[test]
fn a_limit_on_file_sizes_or_a_lost_directory_stops_only_the_tracing() {
    let bench = Bench::with_steps();
    let script = "ulimit -f 100; ./steps /dev/null 100000";
    let report = bench.trace("out", &["sh", "-c", script]);
    assert_eq!(list(&report, "files")[0]["writes"], 100_000);
    assert_has(&report["notes"].to_string(), "File too large");
    let script = "echo >a; rm gone/*.trace; chmod 500 gone; i=0; while [ $((i += 1)) -le 9000 ]; do echo >>a; done; chmod 700 gone";
    assert_eq!(bench.exits(0, &["cairn", "trace", "run", "--out", "gone", "sh", "-ec", script]), "");
    assert_eq!(bench.read("a").len(), 9001);
}

#[test]
fn a_sanitizer_and_another_preloaded_library_keep_working() {
    let bench = Bench::with_steps();
    bench.write(
        "hello.c",
        "#include <stdio.h>\n__attribute__((constructor)) static void hello(void) { puts(\"hello\"); }",
    );
    bench.ok(&["cc", "-shared", "-fPIC", "-o", "hello.so", "hello.c"]);
    let preload = format!("LD_PRELOAD={}", bench.path("hello.so"));
    assert_eq!(bench.ok(&[&["env", &preload], &TRACED[..], &["./steps", "data", "2"]].concat()), "2\nhello\n");
    if !bench.run(&["cc", "-fsanitize=address", "-shared", "-fPIC", "-o", "probe.so", "hello.c"]).status.success() {
        return println!("skipped: the C compiler has no AddressSanitizer");
    }
    bench.build(&["cc", "-fsanitize=address"], "steps.c");
    assert_eq!(bench.written(&bench.trace("checked", &["./steps", "data", "5"]), "data"), [5, 500]);
}
