//! Energy, traffic and GPUs, from simulated counters and the simulated GPUs of `nvml.c`.

use rustix::process::Signal;
use serde_json::json;

use super::rig::{Node, is_bound, number, site};
use crate::fixtures::pick;
use crate::harness::{assert_has, until};
use crate::nvidia::StandIn;

fn rapl(node: &Node, zone: &str, name: &str, microjoules: u64) {
    for (file, text) in [("name", name), ("max_energy_range_uj", "262143328850"), ("enabled", "1")] {
        node.put(&format!("class/powercap/intel-rapl:{zone}/{file}"), text);
    }
    node.put(&format!("class/powercap/intel-rapl:{zone}/energy_uj"), microjoules);
}

#[test]
fn energy_is_counted_across_a_wrap_and_a_restart_and_traffic_by_its_change() {
    let (cluster, _ranger, node) = site("periodic = false");
    let set = |package, dram, cap: u64, words: u64| {
        rapl(&node, "0", "package-0", package);
        rapl(&node, "0:0", "core", package);
        rapl(&node, "0:1", "dram", dram);
        node.put("class/powercap/intel-rapl:0/constraint_0_power_limit_uw", cap * 1_000_000);
        node.put("class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", words);
        node.put("class/infiniband/mlx5_0/ports/1/counters/port_rcv_data", 2 * words);
        let stats = format!("snapshot_time 1.0 secs.usecs\nwrite_bytes 5 samples [bytes] 1 9 {}\n", 10 * words);
        node.put("kernel/debug/lustre/llite/fs1-ffff/stats", stats);
    };
    set(262_142_328_850, 5_000_000, 200, 1000);
    let mut patrol = node.up(&cluster);
    node.hook(&["begin", "1", "--nodes", "1"]);
    cluster.report_when("1", |_| true);
    patrol.signal(Signal::KILL);
    patrol.wait();
    set(2_000_000, 6_000_000, 150, 1250);
    let _patrol = node.up(&cluster);
    node.hook(&["end", "1"]);
    let fields = "energy_joules energy_apportioned power_cap_watts power_cap_changed infiniband_tx_bytes \
                  infiniband_rx_bytes lustre_write_bytes lustre_read_bytes shared lower_bounds";
    assert_eq!(pick(&[cluster.ended("1")], fields), json!([[4.0, false, 150.0, true, 1000, 2000, 2500, 0, false, []]]));

    // Two jobs share by CPU time, and a counter that is cleared leaves a lower bound.
    let cpu = |job: u32, seconds: u64| {
        node.put(&format!("fs/cgroup/b/{job}/cpu.stat"), format!("usage_usec {seconds}000000"))
    };
    for job in [2, 3] {
        cpu(job, 0);
        node.hook(&["begin", &job.to_string(), "--cgroup", &format!("b/{job}")]);
        cluster.report_when(&job.to_string(), |_| true);
    }
    cpu(2, 3);
    cpu(3, 1);
    set(102_000_000, 6_000_000, 150, 0);
    ["2", "3"].iter().for_each(|job| node.hook(&["end", job]));
    assert_eq!(
        pick(
            &["2", "3"].map(|job| cluster.ended(job)),
            "energy_joules energy_apportioned power_cap_changed shared infiniband_tx_bytes"
        ),
        json!([[75.0, true, false, true, null], [25.0, true, false, true, null]])
    );
}

#[test]
fn a_cray_node_has_its_own_meter_and_a_reset_of_it_is_a_lower_bound() {
    let (cluster, _ranger, node) = site("periodic = false");
    let _patrol = node.up(&cluster);
    for (job, joules) in [("1", [1000, 1318]), ("2", [1318, 7])] {
        for (hook, joules) in ["begin", "end"].into_iter().zip(joules) {
            node.put("cray/pm_counters/energy", format!("{joules} J 1700000000000000 us"));
            node.hook(&[hook, job]);
            cluster.report_when(job, |report| (report["state"] == "ended") == (hook == "end"));
        }
    }
    let [whole, reset] = ["1", "2"].map(|job| cluster.ended(job));
    assert_eq!((number(&whole, "energy_joules"), is_bound(&whole, "energy_joules")), (318.0, false));
    assert!(is_bound(&reset, "energy_joules"));
}

#[test]
fn a_job_is_charged_the_gpus_of_its_minor_numbers_by_samples_or_by_the_drivers_accounting() {
    let Some(gpus) = StandIn::build() else { return };
    let (cluster, _ranger, node) = site("every = '100ms'");
    let _patrol = node.start(&cluster, gpus.lend(&mut node.patrol(&cluster, &[])));
    for (job, minors) in [("7", "0"), ("8", "1")] {
        node.hook(&["begin", job, "--gpus", minors, "--nodes", "1"]);
    }
    let running = cluster.report_when("8", |report| report["idle_gpus"] == 1);
    assert!(number(&running, "gpu_idle_seconds") > 0.3);
    ["7", "8"].iter().for_each(|job| node.hook(&["end", job]));
    let [busy, idle] = ["7", "8"].map(|job| cluster.ended(job));
    assert_eq!(busy["per_node"][0]["gpu_uuids"], json!(["GPU-bb"]));
    assert_eq!((number(&busy, "gpu_utilization").round(), &busy["gpu_source"]), (95.0, &json!("samples")));
    assert_eq!(idle["idle_gpu_list"], json!([{"host": "cn1", "uuid": "GPU-aa"}]));
    assert_has(&cluster.ok(&["job", "report", "8"]), "1 GPU stayed idle: GPU-aa on cn1.");
    until("the driver is let go", || {
        std::fs::read_to_string(gpus.file("log")).unwrap().ends_with("shutdown 0\n").then_some(())
    });

    // One process ended before the job. Two overlap by 100 ms, in which the GPU's time counts once.
    node.hook(&["begin", "9", "--gpus", "0,1", "--nodes", "1"]);
    let report = cluster.report_when("9", |report| report["elapsed_seconds"].as_f64() > Some(0.5));
    let began = report["started"].as_str().unwrap().parse::<cairn::record::Time>().unwrap().0 / 1000;
    let runs = [(began - 9_000_000, 5000, 99, 70), (began + 1000, 200, 50, 30), (began + 101_000, 300, 100, 20)];
    let lines = runs.map(|(start, millis, percent, mebibytes)| format!("{start} {millis} {percent} {mebibytes}\n"));
    std::fs::write(gpus.file("draft"), lines.concat()).unwrap();
    std::fs::rename(gpus.file("draft"), gpus.file("accounting")).unwrap();
    node.hook(&["end", "9"]);
    let report = cluster.ended("9");
    assert_eq!(
        pick(std::slice::from_ref(&report), "gpu_source gpus idle_gpus gpu_max_memory_bytes"),
        json!([["accounting", 2, 1, 30 << 20]])
    );
    assert_eq!(["gpu_seconds", "gpu_busy_seconds"].map(|name| (1e3 * number(&report, name)).round()), [400.0, 300.0]);

    // A driver that hangs holds up no record for long.
    node.hook(&["begin", "10", "--gpus", "0", "--nodes", "1"]);
    cluster.report_when("10", |report| !report["gpu_seconds"].is_null());
    gpus.set("hang", true);
    node.hook(&["end", "10"]);
    assert!(is_bound(&cluster.ended("10"), "gpu_seconds"));
}
