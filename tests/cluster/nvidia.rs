//! The `nvml` spy, through the real loading code, on the simulated GPUs of `nvml.c`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::fixtures::{exits, pick, script, threads};
use crate::harness::{CAIRN, Cluster, Process, assert_has, records, until};

const GRAPH: &str = "[spies.gpu]\nkind = 'nvml'\nevery = '150ms'\n[spies.load]\nevery = '100ms'\n\
    [stones.out]\nkind = 'file'\nfrom = ['gpu', 'gpu.events', 'load', 'events']\npath = '{stream}.jsonl'";

pub struct StandIn(tempfile::TempDir);

impl StandIn {
    pub fn build() -> Option<StandIn> {
        let top = Path::new(env!("CARGO_MANIFEST_DIR"));
        let targets = fs::read_dir(top.join("target/nvml/targets")).into_iter().flatten();
        let Some(include) = targets.map(|target| target.unwrap().path().join("include")).next() else {
            println!("skipped: nvml.h is not installed; `tests/run --prepare` fetches it");
            return None;
        };
        let stand_in = StandIn(tempfile::tempdir().unwrap());
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wall", "-Werror", "-Wmissing-prototypes", "-Wno-deprecated-declarations"]);
        exits(
            0,
            compiler
                .arg("-isystem")
                .arg(include)
                .arg(top.join("tests/cluster/nvml.c"))
                .arg("-o")
                .arg(stand_in.file("libnvidia-ml.so.1")),
        );
        Some(stand_in)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn set(&self, fault: &str, on: bool) {
        if on { fs::write(self.file(fault), "") } else { fs::remove_file(self.file(fault)) }.unwrap();
    }

    pub fn lend<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let path = format!("{}:{}", self.0.path().display(), std::env::var("PATH").unwrap());
        command.env("LD_LIBRARY_PATH", self.0.path()).env("STAND_IN", self.0.path()).env("PATH", path)
    }

    /// These fields of two samples.
    fn sample(&self, stream: &str, fields: &str) -> Value {
        let output = self
            .lend(Command::new(CAIRN).args(["sample", stream, "--count=2", "--every=250ms", "--json"]))
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        pick(&records(&String::from_utf8(output.stdout).unwrap()), fields)
    }

    fn patrol(&self, graph: &str) -> (Cluster, Process, Process) {
        let (cluster, ranger) = Cluster::start(&[]);
        let patrol = Process::start(self.lend(&mut cluster.command(CAIRN, &["patrol", "--name", "gpu01"])));
        patrol.logs("joined the ranger");
        cluster.deploy(graph);
        cluster.ok(&["tap", "gpu", "--count", "1", "--for", "60s"]);
        (cluster, ranger, patrol)
    }
}

/// Waits until these fields of the last two records are so.
fn becomes(cluster: &Cluster, fields: &str, wanted: Value) {
    until(&format!("{fields} are {wanted}"), || {
        Some(())
            .filter(|()| cluster.sunk("gpu.jsonl").last_chunk::<2>().is_some_and(|last| pick(last, fields) == wanted))
    });
}

#[test]
fn every_reading_has_its_unit_and_what_a_gpu_lacks_is_null() {
    let Some(gpus) = StandIn::build() else { return };
    let last = |fields: &str| json!(gpus.sample("nvml", fields).as_array().unwrap()[2..]);
    assert_eq!(
        last(
            "uuid gpu_index lost gpus utilization memory_utilization memory_used memory_total power power_average power_limit energy"
        ),
        json!([
            ["GPU-aa", 0, false, 2, 0.0, 9.0, 1 << 20, 80 << 20, 70.0, 68.0, 700.0, 1234.5],
            ["GPU-bb", 1, false, 2, 95.0, 9.0, 1 << 20, 80 << 20, 68.0, null, 700.0, 1234.5]
        ])
    );
    assert_eq!(
        last(
            "temperature memory_temperature pstate graphics_clock sm_clock memory_clock throttle_idle throttle_power_cap ecc_corrected ecc_uncorrected"
        ),
        json!([
            [41.0, 50.0, 2, 1000, 1001, 1002, true, false, 7, 1],
            [41.0, null, 2, 1000, 1001, 1002, false, true, null, null]
        ])
    );
    assert_eq!(
        last("pcie_replays pcie_generation pcie_width nvlink_tx_bytes nvlink_rx_bytes nvlink_errors"),
        json!([[3, 5, 16, 180 * 1024, 360 * 1024, 4], [3, 5, 16, null, null, null]])
    );
    let without = json!([null, null, 1024, 2048]);
    assert_eq!(
        gpus.sample("nvml", "sm_activity sm_occupancy pcie_tx pcie_rx"),
        json!([without, without, [60.5, 25.0, 1 << 19, 3 << 19], without])
    );
    // The driver has no new sample of the processes the second time.
    assert_eq!(
        gpus.sample("nvml.procs", "uuid pid name memory_used utilization gpu_instance"),
        json!([
            ["GPU-bb", 100, "solver100", 1 << 20, 95.0, null],
            ["GPU-bb", 101, "solver101", null, 0.0, null],
            ["GPU-bb", 100, "solver100", 1 << 20, null, null],
            ["GPU-bb", 101, "solver101", null, null, null]
        ])
    );
    assert_eq!(
        gpus.sample("nvml.info", "model serial driver pci memory_total power_limit max_graphics_clock max_sm_clock max_memory_clock compute_mode mig")[0],
        json!(["Simulated GPU", "0000", "590.1", "0000:3b:00.0", 80 << 20, 700.0, 2000, 2001, 2002, "exclusive_process", false])
    );
}

#[test]
fn nvlink_errors_come_from_the_counters_of_the_gpus_own_generation() {
    let Some(gpus) = StandIn::build() else { return };
    for (generation, errors) in [("ampere", 6), ("hopper", 4), ("blackwell", 18)] {
        gpus.set(generation, true);
        assert_eq!(gpus.sample("nvml", "nvlink_errors")[0], json!([errors]), "{generation}");
        gpus.set(generation, false);
    }
}

#[test]
fn the_gpu_behind_a_device_file_is_found_by_its_minor_and_not_its_index() {
    let Some(gpus) = StandIn::build() else { return };
    let graph = "[spies.nvml]\n[stones.both]\nkind = 'join'\nfrom = ['nvml', 'nvml.info']\nby = ['host', 'uuid']\n\
        [stones.held]\nkind = 'filter'\nfrom = 'both'\nwhere = 'minor == 0'\n[stones.out]\nkind = 'file'\nfrom = 'held'\npath = 'held.jsonl'";
    let (cluster, _ranger, _patrol) = gpus.patrol(&format!("{graph}\n[spies.gpu]\nkind = 'load'"));
    let held = until("a record is joined", || cluster.sunk("held.jsonl").pop());
    assert_eq!(pick(&[held], "uuid gpu_index utilization"), json!([["GPU-bb", 1, 95.0]]));
}

#[test]
fn mig_instances_have_records_and_the_whole_gpu_has_no_utilization() {
    let Some(gpus) = StandIn::build() else { return };
    gpus.set("mig", true);
    assert_eq!(gpus.sample("nvml", "uuid utilization")[0], json!(["GPU-aa", null]));
    let instances =
        gpus.sample("nvml.mig", "uuid gpu_instance compute_instance mig_uuid multiprocessors memory_used sm_activity");
    assert_eq!(
        json!([instances[2], instances[3]]),
        json!([["GPU-aa", 3, 0, "MIG-3", 14, 4 << 20, 63.5], ["GPU-aa", 5, 0, "MIG-5", 14, 6 << 20, 65.5]])
    );
    assert_eq!(
        gpus.sample("nvml.procs", "uuid pid gpu_instance compute_instance utilization")[0],
        json!(["GPU-aa", 50, 5, 0, null])
    );
}

#[test]
fn codes_for_no_value_are_null() {
    let Some(gpus) = StandIn::build() else { return };
    gpus.set("blank", true);
    let fields = "utilization sm_activity power power_average energy temperature memory_temperature pstate sm_clock pcie_tx pcie_replays nvlink_tx_bytes nvlink_errors";
    assert_eq!(gpus.sample("nvml", fields), json!(vec![vec![Value::Null; 13]; 4]));
}

#[test]
fn a_driver_that_is_absent_or_wrong_and_a_gpu_that_is_closed_or_lost_each_say_so() {
    let Some(gpus) = StandIn::build() else { return };
    for (fault, state, words) in [
        ("no-driver", "unsupported", "driver is not loaded"),
        ("mismatch", "failed", "mismatch"),
        ("closed", "failed", "lists 2 GPUs, but a cgroup"),
        ("lost", "found", "lost-1 is lost"),
    ] {
        gpus.set(fault, true);
        let output = gpus.lend(Command::new(CAIRN).args(["sample", "--all", "--json"])).output().unwrap();
        let found =
            records(&String::from_utf8(output.stdout).unwrap()).into_iter().find(|it| it["spy"] == "nvml").unwrap();
        assert!(found["state"] == state && found["why"].as_str().unwrap().contains(words), "{found}");
        gpus.set(fault, false);
    }
    gpus.set("lost", true);
    assert_eq!(gpus.sample("nvml", "uuid gpu_index lost gpus")[1], json!(["lost-1", 1, true, 1]));
    gpus.set("cgroup", true);
    assert_eq!(gpus.sample("nvml", "uuid gpus"), json!([["GPU-aa", 1], ["GPU-aa", 1]]));
}

#[test]
fn a_lost_gpu_has_events_and_no_readings_while_the_other_goes_on() {
    let Some(gpus) = StandIn::build() else { return };
    let (cluster, _ranger, _patrol) = gpus.patrol(GRAPH);
    fs::write(gpus.file("xid"), "79").unwrap();
    gpus.set("lost", true);
    becomes(&cluster, "uuid lost gpus temperature", json!([["GPU-aa", false, 1, 41.0], ["GPU-bb", true, 1, null]]));
    gpus.set("lost", false);
    becomes(&cluster, "lost gpus", json!([[false, 2], [false, 2]]));
    let mut events = until("it is back", || Some(cluster.sunk("gpu.events.jsonl")).filter(|events| events.len() == 3));
    events.sort_by_key(|event| event["what"].to_string());
    assert_eq!(
        pick(&events, "uuid what xid"),
        json!([["GPU-bb", "back", null], ["GPU-bb", "lost", null], ["GPU-bb", "xid", 79]])
    );

    gpus.set("broken", true);
    becomes(&cluster, "uuid lost gpus", json!([["GPU-aa", true, 0], ["GPU-bb", true, 0]]));
    // The next samples come from a new session, which cannot name them.
    let before = cluster.sunk("gpu.jsonl").len();
    let later = until("there are more", || cluster.sunk("gpu.jsonl").get(before..before + 8).map(<[_]>::to_vec));
    assert!(later.iter().all(|gpu| gpu["uuid"] == ["GPU-aa", "GPU-bb"][gpu["gpu_index"].as_u64().unwrap() as usize]));
    gpus.set("broken", false);
    becomes(&cluster, "lost gpus", json!([[false, 2], [false, 2]]));
    assert_has(&fs::read_to_string(gpus.file("log")).unwrap(), "shutdown 0\ninit 0\n");
}

#[test]
fn a_hung_driver_holds_one_thread_and_gives_no_stale_reading_and_a_disabled_spy_lets_go() {
    let Some(gpus) = StandIn::build() else { return };
    let (cluster, _ranger, mut patrol) = gpus.patrol(GRAPH);
    let is_loaded = || fs::read_to_string(format!("/proc/{}/maps", patrol.id())).unwrap().contains("libnvidia-ml");
    // The temperature is read before the call that hangs.
    gpus.set("hang", true);
    cluster.spy_becomes("gpu01", "gpu", "stalled");
    gpus.set("hot", true);
    let (stuck, others) = (cluster.sunk("gpu.jsonl").len(), cluster.sunk("load.jsonl").len());
    until("another spy goes on", || (cluster.sunk("load.jsonl").len() > others + 5).then_some(()));
    gpus.set("hang", false);
    becomes(&cluster, "temperature", json!([[90.0], [90.0]]));
    assert!(cluster.sunk("gpu.jsonl")[stuck..].iter().all(|record| record["temperature"] == 90.0));

    gpus.set("hang", true);
    cluster.spy_becomes("gpu01", "gpu", "stalled");
    for command in ["disable", "enable"].repeat(3) {
        cluster.ok(&["spy", command, "gpu"]);
    }
    assert_eq!(threads(&patrol, "spy gpu"), 1);
    gpus.set("hot", false);
    gpus.set("hang", false);
    becomes(&cluster, "temperature", json!([[41.0], [41.0]]));

    assert!(is_loaded());
    cluster.ok(&["spy", "disable", "gpu"]);
    until("the library and the thread are gone", || (!is_loaded() && threads(&patrol, "spy gpu") == 0).then_some(()));
    let log = fs::read_to_string(gpus.file("log")).unwrap();
    assert_eq!(log.replace("init 0\nshutdown 0\n", ""), "", "each start has its shutdown, with nothing left allocated");
    cluster.ok(&["spy", "enable", "gpu"]);
    until("it is loaded again", || is_loaded().then_some(()));
    gpus.set("hang", true);
    cluster.spy_becomes("gpu01", "gpu", "stalled");
    patrol.stop();
}

#[test]
fn the_shipped_graph_zooms_in_on_a_hot_gpu_and_alerts_on_a_lost_one() {
    let Some(gpus) = StandIn::build() else { return };
    let graph = include_str!("../../graphs/gpu-cluster.toml").split("[[tests]]").next().unwrap();
    let graph = graph
        .replace("every = \"10s\"", "every = \"1s\"")
        .replace("< 8", "< 2")
        .replace("for = \"30s\"", "")
        .replace("for = \"20s\"", "for = \"1s\"");
    let (cluster, _ranger, patrol) = gpus.patrol(&graph);
    gpus.set("hot", true);
    until("the zoom runs", || Some(()).filter(|()| cluster.spy_on("gpu01", "gpu")["every"] == 0.5));
    assert_eq!(cluster.spy_on("gpu01", "procs")["set_by"], "zoom closer");
    gpus.set("lost", true);
    let alerts = until("there are three", || Some(cluster.sunk("gpu-alerts.jsonl")).filter(|alerts| alerts.len() >= 3));
    assert_eq!(
        pick(&alerts, "alert uuid"),
        json!([["throttled", "GPU-bb"], ["gpu.events", "GPU-bb"], ["gpu_missing", null]])
    );
    assert_eq!(cluster.json(&["query", "SELECT count(DISTINCT pid) n FROM gpu_procs"])["n"], 2);
    assert!(!patrol.log().contains("WARN"), "{}", patrol.log());
}

#[test]
fn the_real_library_has_every_call_that_the_stand_in_has() {
    let Some(data) = crate::harness::captured() else { return };
    let capture =
        fs::read_to_string(data.join("nvidia_gpu_exporter/captures/linux-x86_64__nvidia-h100-mig__590.48.01.txt"))
            .unwrap();
    let calls: Vec<_> = include_str!("nvml.c")
        .lines()
        .filter_map(|line| line.strip_prefix("nvmlReturn_t ")?.split('(').next())
        .collect();
    let missing: Vec<_> = calls.iter().filter(|call| !capture.lines().any(|line| line == **call)).collect();
    assert!(calls.len() > 40 && missing.is_empty(), "{missing:?}");
}

#[test]
fn the_command_for_real_gpus_finds_a_difference() {
    let Some(gpus) = StandIn::build() else { return };
    gpus.set("cgroup", true);
    let compare = |limit: &str| {
        let table = format!("uuid, index, power.limit [W], temperature.gpu\nGPU-aa, 0, {limit} W, 42");
        script(
            &gpus.file("nvidia-smi"),
            &format!("case $1 in --query-compute*) echo gpu_uuid, pid ;; *) echo '{table}' ;; esac"),
        );
        let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compare_gpus.py");
        let output = gpus.lend(Command::new(program).arg(CAIRN)).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "the tool lacks most fields");
        String::from_utf8(output.stdout).unwrap()
    };
    let report = compare("700.00");
    ["same    xml GPU-aa power_limit", "same    csv GPU-aa temperature", "DIFFERS xml GPU-aa pstate"]
        .iter()
        .for_each(|line| assert_has(&report, line));
    assert_has(&compare("350.00"), "DIFFERS xml GPU-aa power_limit");
}
