//! Small MPI programs, under Open MPI and MPICH.

use serde_json::{Value, json};

use crate::exports::otf_records;
use crate::harness::{CAIRN, Process, until};
use crate::rig::{Bench, assert_has, calls, has, kinds, list, pick};

const MIB: u64 = 1 << 20;

/// With the program `checkpoint`, and the name of the launcher.
fn built(family: &str) -> Option<(Bench, String)> {
    let (compiler, launcher) = (format!("mpicc.{family}"), format!("mpirun.{family}"));
    let bench = Bench::for_mpi().filter(|_| has(&[&compiler, &launcher, "otfprint", "otfprofile"]))?;
    bench.build(&[&compiler], "checkpoint.c");
    Some((bench, launcher))
}

fn each_rank(report: &Value, names: &str) -> Value {
    list(report, "ranks").iter().map(|rank| pick(rank, names)).collect()
}

fn each_way_of_writing_gets_its_finding(family: &str) {
    let Some((bench, launcher)) = built(family) else { return };
    let trace = |way: &str| bench.trace(way, &[&launcher, "-n", "3", "./checkpoint", way]);
    let evidence = |report: &Value, kind: &str, names: &str| {
        let finding = list(report, "findings").iter().find(|finding| finding["kind"] == kind);
        pick(&finding.unwrap_or_else(|| panic!("no {kind} in {}", report["findings"]))["evidence"], names)
    };

    let report = trace("together");
    assert_eq!(pick(&report, "findings complete notes"), json!([[], true, []]));
    let file = bench.file(&report, "state");
    assert_eq!(pick(&file["mpi_io"], "opens writes bytes_written reads bytes_read"), json!([3, 3, 3 * MIB, 3, 300]));
    assert_eq!(file["bytes_written"], 3 * MIB);
    let events = bench.events("together");
    let offsets = |name: &str| {
        Value::from_iter(events.iter().filter(|it| it["name"] == name).map(|it| it["args"]["offset"].clone()))
    };
    assert_eq!(offsets("MPI_File_write_at_all"), json!([16, 16 + MIB, 16 + 2 * MIB]));
    assert_eq!(offsets("MPI_File_read"), json!([16, 20, 24]));
    assert_eq!(trace("late")["findings"], json!([]));

    let report = trace("serial");
    assert_eq!(evidence(&report, "one_rank", "rank ranks bytes path"), json!([0, 3, 3 * MIB, bench.path("state")]));
    assert!(!kinds(&report).contains(&"file_per_process"));
    assert_eq!(calls(&report, "MPI_Gather"), [3, 3 * MIB]);

    let report = trace("apart");
    assert_eq!(evidence(&report, "file_per_process", "processes file_count"), json!([3, 3]));
    assert!(!kinds(&report).contains(&"one_rank"));
    assert_eq!(pick(&bench.file(&report, "state.2")["by_process"][0], "rank bytes_written"), json!([2, MIB]));

    let report = trace("slow");
    assert_eq!(
        evidence(&report, "slow_writer", "rank waited_in path others_bytes_written"),
        json!([2, "MPI_Barrier", bench.path("state"), MIB])
    );
    assert_has(&bench.ok(&["cairn", "trace", "report", "slow"]), "A slow writer holds up the others: rank 2 took");
    assert_eq!(evidence(&trace("told"), "slow_writer", "rank waited_in"), json!([2, "MPI_Bcast"]));

    let report = trace("split");
    assert!(!kinds(&report).contains(&"one_rank"));
    assert_eq!(pick(&report["totals"]["mpi_io"], "writes bytes_written bytes_read"), json!([7, 4 * MIB, 120]));
    assert!(!report["files"].to_string().contains("/dev/shm/ucx"));
    bench.ok(&["cairn", "trace", "export", "split", "--otf", "split.otf"]);
    let operations = &otf_records(&bench, "split.otf")["EndFileOperation"];
    assert_eq!(operations.iter().filter(|line| line.contains("flags ASYNC, COLL")).count(), 9);
}

#[test]
fn ranks_that_are_still_waiting_are_named_while_they_run_and_once_they_are_killed() {
    let Some((bench, launcher)) = built("mpich") else { return };
    let words = ["cairn", "trace", "run", "--out", "out", &launcher, "-n", "3", "./checkpoint", "killed"];
    let (mut program, note) =
        (Process::start(&mut bench.command(&words)), "2 processes had not returned from MPI_Barrier");
    let report = || String::from_utf8(bench.run(&["cairn", "trace", "report", "out", "--json"]).stdout).unwrap();
    until("they wait", || report().contains(note).then_some(()));
    bench.write("seen", "");
    assert!(!program.wait().success());
    assert_has(&report(), note);
    bench.ok(&["cairn", "trace", "export", "out", "--timeline", "t.svg"]);
    assert_has(&bench.read("t.svg"), "Unfinished calls are drawn to the end");
}

#[test]
fn open_mpi_each_way_of_writing_gets_its_finding() {
    each_way_of_writing_gets_its_finding("openmpi");
}

#[test]
fn mpich_each_way_of_writing_gets_its_finding() {
    each_way_of_writing_gets_its_finding("mpich");
}

#[test]
fn messages_have_their_true_sizes_and_ranks_and_otf_has_each_of_them() {
    for family in ["openmpi", "mpich"] {
        let Some((bench, launcher)) = built(family) else { return };
        // Here each rank is started through Cairn.
        let printed =
            bench.ok(&[&launcher, "-n", "3", CAIRN, "trace", "run", "--out", "out", "./checkpoint", "messages"]);
        assert_eq!(printed, "2 1 3 1\n");
        let again = bench.run(&[&launcher, "-n", "3", CAIRN, "trace", "run", "--out", "out", "./checkpoint", "apart"]);
        assert_has(&String::from_utf8_lossy(&again.stderr), "pass --append");
        let events = bench.events("out");
        let of_rank_0 =
            events.iter().filter(|event| event["pid"] == 1 && event["cat"] == "MPI" && event["args"]["bytes"].is_u64());
        let seen = of_rank_0.map(|it| json!([it["name"], it["args"]["bytes"], it["args"]["peer"], it["args"]["tag"]]));
        let expected = json!([
            ["MPI_Sendrecv", 40, 1, 1],
            ["received", 40, 2, 1],
            ["MPI_Isend", 80, 1, 2],
            ["received", 80, 2, 2],
            ["MPI_Isend", 120, 1, 3],
            ["MPI_Recv", 120, 2, 3],
            ["MPI_Send", 0, null, null],
            ["MPI_Bcast", 0, null, null],
            ["MPI_Allreduce", 4, null, null]
        ]);
        assert_eq!(Value::from_iter(seen), expected, "{family}");
        assert_eq!(
            events.iter().filter(|event| event["name"] == "MPI_Send" && event["args"]["error"].is_u64()).count(),
            3
        );

        bench.ok(&["cairn", "trace", "export", "out", "--otf", "t.otf"]);
        let records = otf_records(&bench, "t.otf");
        let counts = ["SendMessage", "ReceiveMessage", "BeginCollective", "EndCollective", "Enter", "Leave"];
        assert_eq!(counts.map(|name| records[name].len()), [9, 9, 6, 6, events.len(), events.len()]);
        assert_has(&records["SendMessage"].concat(), "sender 3, receiver 1, group 1073741824, type 3, length 120");
        bench.ok(&["otfprofile", "-i", "t.otf", "--notex", "--csv", "-o", "profile"]);
        assert_has(&bench.read("profile.csv"), "FUNCTION;rank 2;MPI_Isend;2;");
    }
}

#[test]
fn fortran_bindings_are_counted_once() {
    for family in ["openmpi", "mpich"] {
        let (compiler, launcher) = (format!("mpif90.{family}"), format!("mpirun.{family}"));
        let Some(bench) = Bench::for_mpi().filter(|_| has(&[&compiler, &launcher, "gfortran"])) else { return };
        bench.build(&[&compiler], "shared.f90");
        let report = bench.trace("out", &[&launcher, "-n", "2", "./shared"]);
        let made = ["MPI_Init", "MPI_File_write_at_all", "MPI_Allreduce"].map(|name| calls(&report, name));
        assert_eq!((family, made), (family, [[2, 0], [2, 800], [2, 8]]));
    }
}

#[test]
fn two_launches_of_one_script_stay_apart() {
    let Some((bench, launcher)) = built("mpich") else { return };
    let script = format!("{launcher} -n 2 sh -c './checkpoint serial; echo >log'; {launcher} -n 2 ./checkpoint apart");
    let report = bench.trace("out", &["sh", "-ec", &script]);
    assert_eq!(each_rank(&report, "launch rank"), json!([[1, 0], [1, 1], [2, 0], [2, 1]]));
    let found = list(&report, "findings").iter().filter(|finding| finding["kind"] != "slow_writer");
    let found = Value::from_iter(found.map(|it| json!([it["kind"], it["evidence"]["launch"]])));
    assert_eq!(found, json!([["one_rank", 1], ["file_per_process", 2]]));
}

#[test]
fn a_rank_on_another_host_is_traced_and_one_that_leaves_no_trace_is_missed() {
    let Some((bench, launcher)) = built("openmpi") else { return };
    // A simulated login to a host that is this one under another name. As with ssh, no variable comes along.
    let login =
        "#!/bin/sh\nshift\nexec env -i PATH=\"$PATH\" TMPDIR=\"$PWD\" unshare --uts sh -c \"hostname far; $*\"\n";
    bench.write("login.txt", login);
    bench.ok(&["install", "login.txt", "login"]);
    let flags = [
        "--mca",
        "plm_rsh_agent",
        &bench.path("login"),
        "--mca",
        "btl",
        "self,tcp",
        "--mca",
        "btl_tcp_if_include",
        "lo",
    ];
    let ranks = [
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-H",
        "localhost",
        "./checkpoint",
        "apart",
        ":",
        "-H",
        "far",
        "./checkpoint",
        "apart",
    ];
    let report = bench.trace("out", &[&[launcher.as_str()], &flags[..], &ranks].concat());
    assert_eq!(pick(&bench.file(&report, "state.1")["by_process"][0], "rank host"), json!([1, "far"]));
    assert_eq!(report["complete"], true);
    bench.ok(&["sh", "-c", "rm out/far.*"]);
    assert_has(&bench.ok(&["cairn", "trace", "report", "out"]), "INCOMPLETE only 1 of 2 ranks left a trace");
}
