//! Counts and bytes beside those that `strace` sees in the very same run.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::{Bench, calls, has, list, pick};

/// Reads, bytes read, writes and bytes written.
type Moved = BTreeMap<String, [u64; 4]>;

/// Adds a line such as `write(3</path>, ""..., 5) = 5`.
fn add(moved: &mut Moved, line: &str) -> Option<()> {
    let (call, rest) = line.split_once('(')?;
    let bytes: u64 = rest.rsplit_once(" = ")?.1.parse().ok()?;
    let paths = rest.split('<').skip(1).filter_map(|part| Some(part.split_once('>')?.0));
    let writes: &[bool] = match call {
        "copy_file_range" | "splice" => &[false, true],
        "sendfile" => &[true, false],
        _ => &[call.contains("write")],
    };
    for (path, &is_write) in paths.zip(writes) {
        let sums = &mut moved.entry(path.into()).or_default()[2 * usize::from(is_write)..];
        (sums[0], sums[1]) = (sums[0] + 1, sums[1] + bytes);
    }
    Some(())
}

/// Compares the two for every file under `data`, where the command runs. Gives the report.
#[track_caller]
fn compare(bench: &Bench, words: &[&str]) -> Value {
    bench.write("data/input", vec![b'x'; 300_001]);
    bench.write("strace/keep", "");
    let calls = "trace=/^(p?(read|write)(64|v2?)?|copy_file_range|sendfile|splice)$";
    let strace = ["strace", "-ff", "--seccomp-bpf", "-qq", "-y", "-s0", "-e", calls, "-o", "strace/of"];
    bench.ok(&[&strace, &["cairn", "trace", "run", "--out", "out", "--", "env", "-C", "data"][..], words].concat());
    let mut seen = Moved::new();
    for log in bench.dir.join("strace").read_dir().unwrap() {
        std::fs::read_to_string(log.unwrap().path()).unwrap().lines().for_each(|line| _ = add(&mut seen, line));
    }
    let (report, data) = (bench.report("out"), bench.path("data/"));
    let sums =
        |file: &Value| ["reads", "bytes_read", "writes", "bytes_written"].map(|name| file[name].as_u64().unwrap());
    let mut traced: Moved =
        list(&report, "files").iter().map(|it| (it["path"].as_str().unwrap().into(), sums(it))).collect();
    for moved in [&mut seen, &mut traced] {
        moved.retain(|path, sums| path.starts_with(&data) && *sums != [0; 4]);
    }
    assert!(seen.values().any(|sums| sums[3] > 0), "{seen:?}");
    assert_eq!(traced, seen);
    assert_eq!(pick(&report, "complete missing"), json!([true, []]));
    report
}

#[test]
fn dd_cp_tar_and_a_shell_agree_with_strace() {
    if has(&["strace"]) {
        let bench = Bench::new();
        let script = "dd if=input of=by-dd bs=4096; cp --reflink=never input copy; cat input >>copy; mkdir tree; cp copy tree; \
                      tar cf all.tar input tree; tar xf all.tar -C tree; sort input -o sorted; echo end >>sorted";
        let report = compare(&bench, &["sh", "-ec", script]);
        let file = bench.file(&report, "data/by-dd");
        assert_eq!(
            pick(file, "writes bytes_written write_sizes sequential_write_share sequential_read_share opens"),
            json!([74, 300_001, [0, 1, 73, 0, 0, 0, 0, 0, 0, 0], 1.0, null, 1])
        );
    }
}

#[test]
fn python_agrees_with_strace() {
    if has(&["strace", "python3"]) {
        let script = "
import os, shutil, subprocess
with open('text', 'w') as out:
    for n in range(20000): print(n, file=out)
sum(map(int, open('text')))
shutil.copyfile('input', 'copy')
fd = os.open('raw', os.O_RDWR | os.O_CREAT)
for at in (900, 100, 500): os.pwrite(fd, b'abc', at)
os.writev(fd, [b'a', b'bc']); os.preadv(fd, [bytearray(10)], 5); os.pread(fd, 10, 898)
subprocess.run(['echo', 'child'], stdout=open('log', 'w'))
os.write(os.dup(fd), b'after')";
        let bench = Bench::new();
        let report = compare(&bench, &["python3", "-c", script]);
        assert_eq!(pick(bench.file(&report, "data/raw"), "writes sequential_write_share"), json!([5, 0.25]));
    }
}

#[test]
fn fortran_agrees_with_strace() {
    if has(&["strace", "gfortran"]) {
        let bench = Bench::new();
        bench.build(&["gfortran"], "records.f90");
        let report = compare(&bench, &["../records"]);
        assert_eq!(bench.written(&report, "data/field.bin")[1], 20 * (80_000 + 8));
    }
}

#[test]
fn c_and_cpp_streams_agree_with_strace() {
    if has(&["strace", "g++"]) {
        let bench = Bench::new();
        bench.build(&["g++", "-D_FORTIFY_SOURCE=2"], "streams.cpp");
        let report = compare(&bench, &["../streams"]);
        assert_eq!(bench.written(&report, "data/unclosed"), [1, 4]);
        assert!(calls(&report, "stdio_write")[0] > 10);
    }
}

#[test]
fn lammps_writing_restart_files_on_two_ranks_agrees_with_strace() {
    let melt = concat!(env!("CARGO_MANIFEST_DIR"), "/target/servers/usr/share/lammps/examples/melt/in.melt");
    let Ok(input) = std::fs::read_to_string(melt) else {
        return println!("skipped: LAMMPS's examples are not there; `tests/run --prepare` fetches them");
    };
    let Some(bench) = Bench::for_mpi().filter(|_| has(&["strace", "lmp", "mpirun.openmpi"])) else { return };
    let (setup, _) = input.rsplit_once("\nrun").unwrap();
    bench.write("data/in.melt", format!("{setup}\nrestart 10 part.%.*\nrun 20\nwrite_restart whole\n"));
    let report = compare(&bench, &["mpirun.openmpi", "-n", "2", "lmp", "-in", "in.melt"]);
    for (name, rank) in [("part.0.10", 0), ("part.1.20", 1), ("whole", 0)] {
        let (file, size) = (bench.file(&report, &format!("data/{name}")), bench.dir.join("data").join(name).metadata());
        assert_eq!(pick(&file["by_process"][0], "rank bytes_written"), json!([rank, size.unwrap().len()]));
    }
    assert_eq!(
        calls(&report, "MPI_Send")[1] + calls(&report, "MPI_Rsend")[1] + calls(&report, "MPI_Sendrecv")[1],
        calls(&report, "received")[1] + calls(&report, "MPI_Recv")[1]
    );
}

#[test]
fn a_static_program_is_traced_once_it_is_linked_with_the_wrapper() {
    if has(&["strace", "g++", "gfortran"]) {
        for (compiler, source, program) in
            [("g++", "streams.cpp", "../streams"), ("gfortran", "records.f90", "../records")]
        {
            let bench = Bench::new();
            bench.build(&["cairn", "trace", "link", "--", compiler, "-static"], source);
            assert!(!bench.run(&["ldd", &program[3..]]).status.success());
            compare(&bench, &[program]);
        }
    }
}
