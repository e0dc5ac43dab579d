//! `energy`, `thermal`, `pressure`, `numa`, `edac` and `kmsg`, and `--all`.

use std::path::Path;

use tempfile::TempDir;

use crate::captured::Page;
use crate::harness::{Process, captured, records, until};
use crate::{pick, run, sample, tree};

const RANGE: &str = "262143328850";

fn rapl(energy: &str, range: &str) -> TempDir {
    let files = [("name", "package-0"), ("energy_uj", energy), ("max_energy_range_uj", range)];
    tree(&files.map(|(name, text)| (format!("sys/class/powercap/intel-rapl:0/{name}"), text)))
}

#[test]
fn energy_goes_on_past_a_wrap_and_is_null_where_it_cannot_be_known() {
    let read = |flags: &str, range, readings: &[&str]| {
        let roots: Vec<_> = readings.iter().map(|energy| rapl(energy, range)).collect();
        pick(&run(&format!("energy --json {flags}"), &roots).clean(), "energy,power")
    };
    let wrap = ["262000000000", "856671150"];
    assert_eq!(read("--every 5s", RANGE, &wrap), "262000,null 263000,200");
    assert_eq!(read("--every 5s --rate", RANGE, &wrap), "200,200");
    assert_eq!(read("--every 5s --rate", "", &wrap), "null,null");
    // It may have wrapped twice in an hour, and a fall from the middle of the range within a second is a reset.
    assert_eq!(read("--every 1h --rate", RANGE, &["1000000", "2000000"]), "null,null");
    assert_eq!(read("--rate", RANGE, &["100000000000", "5", "100000005", "200000005"]), "null,null null,100 100,100");
    assert_eq!(read("--every 1s", RANGE, &["1000000", "200000000000", "200100000000"]), "1,null null,null 101,100");
    run("energy", &[rapl("262143328851", RANGE)]).complained(1, "above its range");
}

#[test]
fn energy_is_counted_between_samples_that_are_far_apart() {
    // In 26 s this counter could wrap unseen.
    let root = rapl("24000000000", "25000000000");
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_cairn"));
    let spy = Process::start(
        command.args(["sample", "energy", "--count=2", "--every=26s", "--json", "--root"]).arg(root.path()),
    );
    let samples = |count| until("it has sampled", || Some(records(&spy.stdout())).filter(|all| all.len() == count));
    samples(1);
    std::fs::write(root.path().join("sys/class/powercap/intel-rapl:0/energy_uj"), "500000000").unwrap();
    assert_eq!(pick(&samples(2), "energy"), "24000 25500");
}

#[test]
fn zones_of_one_name_stay_apart() {
    let files = [("0/name", "psys"), ("0/energy_uj", "1000000"), ("1/name", "psys"), ("1/energy_uj", "2000000")];
    let root = tree(&files.map(|(name, text)| (format!("sys/class/powercap/intel-rapl:{name}"), text)));
    assert_eq!(pick(&run("energy --json", &[root]).clean(), "zone,energy"), "psys,1 psys intel-rapl:1,2");
}

#[test]
fn crays_counters_have_their_zones() {
    let files = [
        ("energy", "5000 J 1700000000000000 us\n"),
        ("power", "610 W 1700000000000000 us\n"),
        ("power_cap", "0 W\n"),
        ("accel0_energy", "900 J\n"),
        ("accel0_power_cap", "400 W\n"),
        ("freshness", "12\n"),
    ];
    let root = tree(&files.map(|(name, text)| (format!("sys/cray/pm_counters/{name}"), text)));
    assert_eq!(
        pick(&run("energy --json", &[root]).clean(), "source,zone,energy,power,power_cap"),
        "cray,accel0,900,null,400 cray,node,5000,610,null"
    );
}

#[test]
fn a_sensor_that_is_faulty_or_impossible_is_null_and_none_counts_twice() {
    let files = "hwmon/hwmon0/name=coretemp|hwmon/hwmon0/temp1_input=45500|hwmon/hwmon0/temp1_label=Package id 0|hwmon/hwmon0/temp1_crit=100000|\
        hwmon/hwmon0/temp1_max=65261850|hwmon/hwmon0/temp2_input=-128000|hwmon/hwmon0/temp3_input=0|hwmon/hwmon0/temp3_fault=1|\
        hwmon/hwmon1/name=acpitz|hwmon/hwmon1/temp1_input=-5000|hwmon/hwmon2/name=drivetemp|hwmon/hwmon2/temp1_input=30000|\
        thermal/thermal_zone0/type=acpitz|thermal/thermal_zone0/temp=-5000|thermal/thermal_zone1/type=soc|thermal/thermal_zone1/temp=60000|\
        thermal/thermal_zone1/trip_point_0_type=critical|thermal/thermal_zone1/trip_point_0_temp=95000";
    let files: Vec<_> = files
        .split('|')
        .filter_map(|file| file.split_once('='))
        .map(|(name, text)| (format!("sys/class/{name}"), text))
        .collect();
    let root = [tree(&files)];
    std::os::unix::fs::symlink("../../../coretemp.0", root[0].path().join("sys/class/hwmon/hwmon0/device")).unwrap();
    assert_eq!(
        pick(&run("thermal --json", &root).clean(), "device,sensor,label,temperature"),
        "coretemp.0,temp1,Package id 0,45.5 coretemp.0,temp2,null,null coretemp.0,temp3,null,null hwmon1,temp1,null,-5 thermal_zone1,temp,null,60"
    );
    assert_eq!(
        pick(&run("thermal.info --json", &root).clean(), "high,critical"),
        "null,100 null,null null,null null,null null,95"
    );
}

#[test]
fn pressure_that_the_kernel_does_not_measure_is_null() {
    let cpu = "some avg10=1.50 avg60=0.25 avg300=0.00 total=99\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0\n";
    assert_eq!(
        pick(&sample("pressure", "pressure/cpu", &[cpu]).clean(), "resource,some_avg10,some_time,full_time"),
        "cpu,1.5,99,null"
    );
    sample("pressure", "pressure/io", &["some avg10=x"]).complained(1, "line 1: some_avg10 is `avg10=x`");
    sample("pressure", "stat", &[""]).complained(1, "psi=1");
}

#[test]
fn modules_are_counted_once_where_the_kernel_also_has_rows() {
    let files = [
        ("ce_count", "3"),
        ("dimm0/dimm_ce_count", "3"),
        ("dimm0/dimm_label", "CPU0_A1"),
        ("csrow0/ch0_ce_count", "3"),
    ];
    let root = [tree(&files.map(|(name, text)| (format!("sys/devices/system/edac/mc/mc1/{name}"), text)))];
    assert_eq!(
        pick(&run("edac.dimms --json", &root).clean(), "controller,dimm,label,corrected,uncorrected"),
        "1,dimm0,CPU0_A1,3,null"
    );
}

#[test]
fn captured_sensors_agree_with_node_exporter() {
    let Some(data) = captured() else { return };
    let (root, mut compared) = ([data.join("node_exporter")], 0);
    let (page, ours) =
        (Page::of(&root[0].join("e2e-output.txt"), "node_"), |spy: &str| run(&format!("{spy} --json"), &root).clean());
    for (zone, (name, id)) in ours("energy").iter().zip([("package", "0"), ("core", "0:0")]) {
        let metric = format!(
            "rapl_{name}_joules_total{{index=\"0\",path=\"collector/fixtures/sys/class/powercap/intel-rapl:{id}\"}}"
        );
        compared += page.agree(zone, "energy", &metric, 1.0);
    }
    for it in ours("pressure") {
        for (field, word) in [("some_time", "waiting"), ("full_time", "stalled")] {
            compared += page.agree(
                &it,
                field,
                &format!("pressure_{}_{word}_seconds_total", it["resource"].as_str().unwrap()),
                1e6,
            );
        }
    }
    for node in ours("numa") {
        let pairs = "total=MemTotal free=MemFree file_pages=FilePages anon_pages=AnonPages shmem=Shmem slab=Slab dirty=Dirty \
            huge_pages_total=HugePages_Total numa_hit=numa_hit_total numa_miss=numa_miss_total other_node=other_node_total";
        for (field, metric) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            compared += page.agree(&node, field, &format!("memory_numa_{metric}{{node=\"{}\"}}", node["node"]), 1.0);
        }
    }
    for (field, word) in [("corrected", "correctable"), ("uncorrected", "uncorrectable")] {
        compared += page.agree(&ours("edac")[0], field, &format!("edac_{word}_errors_total{{controller=\"0\"}}"), 1.0);
        for dimm in ours("edac.dimms") {
            let (row, channel) = dimm["dimm"].as_str().unwrap()[5..].split_once("/ch").unwrap();
            let labels = format!(
                "channel=\"{channel}\",controller=\"0\",csrow=\"{row}\",dimm_label=\"mc0_csrow{row}_channel{channel}\""
            );
            compared += page.agree(&dimm, field, &format!("edac_channel_{word}_errors_total{{{labels}}}"), 1.0);
        }
    }
    assert!(compared > 50, "only {compared} values were compared");
    assert_eq!(
        pick(&run("energy --json", &[data.join("procfs/fixtures")]).clean(), "zone,energy"),
        "package-0,240422.366267 package-0/core,118821.284256 package-10,240422.366267"
    );
}

#[test]
fn kernel_messages_keep_their_text_and_a_gap_is_counted() {
    let log = "6,10,5140900,-;caf\\xc3\\xa9; \\x1b[0m\\xc2\\x9b\n SUBSYSTEM=net\n4,11,6000000,-,caller=T1;NVRM: Xid (PCI:0000:3b:00): 79, pid=1, fallen\n\
               12,15,7000000,c;NVRM: Xid (PCI:0000:3b:00): 48, forged\n";
    let ran = run("kmsg --json", &[tree(&[("dev/kmsg", log)])]);
    assert_eq!(
        pick(&ran.records(), "level,facility,sequence,uptime,xid"),
        "info,0,10,5.1409,null warning,0,11,6,79 warning,1,15,7,null"
    );
    assert_eq!(ran.records()[0]["message"], "café; \\x1b[0m\\xc2\\x9b");
    ran.complained(1, "overwrote 3 messages");
    ran.complained(1, "3 pieces were rejected");
    if std::fs::File::open("/dev/kmsg").is_err() {
        return println!("skipped: /dev/kmsg cannot be read");
    }
    let real = run("kmsg --json --set backlog=true --count 2", &[] as &[&Path]).records();
    assert_eq!(real[0]["sequence"].as_u64().unwrap() + 1, real[1]["sequence"]);
}

#[test]
fn all_says_what_each_spy_finds_and_why_not_even_if_one_hangs() {
    let root = [rapl("5", RANGE)];
    std::fs::create_dir(root[0].path().join("proc")).unwrap();
    std::fs::write(root[0].path().join("proc/loadavg"), "garbage").unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, root[0].path().join("proc/meminfo"), rustix::fs::Mode::RUSR).unwrap();
    let found = run("--all --json", &root).clean();
    let of = |spy: &str| found.iter().find(|it| it["spy"] == spy).unwrap().clone();
    assert_eq!(found.len(), cairn::registry().spies().len());
    assert_eq!(
        pick(&["energy", "infiniband", "load", "mem", "tau"].map(of), "state,records"),
        "found,1 unsupported,null failed,null stalled,null skipped,null"
    );
    assert_eq!(of("energy")["things"][0], "rapl package-0");
    assert!(of("infiniband")["why"].as_str().unwrap().ends_with("sys/class/infiniband lists no port"));
}
