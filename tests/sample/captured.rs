//! Trees captured from real machines, under `CAIRN_TEST_DATA`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::captured;
use crate::run;

/// What an exporter printed for the same input, by metric and labels.
pub struct Page(pub HashMap<String, f64>);

impl Page {
    pub fn of(path: &Path, prefix: &str) -> Page {
        let text = std::fs::read_to_string(path).unwrap();
        let pairs = text.lines().filter_map(|line| line.strip_prefix(prefix)?.rsplit_once(' '));
        Page(pairs.filter_map(|(metric, value)| Some((metric.into(), value.parse().ok()?))).collect())
    }

    /// Both must have the same value, or neither any. `units` is how many of ours make one of theirs.
    #[track_caller]
    pub fn agree(&self, record: &Value, field: &str, metric: &str, units: f64) -> usize {
        let ours = record.get(field).unwrap_or_else(|| panic!("no {field}"));
        let ours = ours.as_f64().or(ours.as_bool().map(f64::from)).map(|value| value / units);
        let theirs = self.0.get(metric).copied();
        let close = ours.zip(theirs).map_or(ours == theirs, |(ours, theirs)| (ours - theirs).abs() <= theirs * 1e-12);
        assert!(close, "{field} is {ours:?}, and {metric} is {theirs:?}");
        usize::from(ours.is_some())
    }
}

fn find_roots(dir: &Path, roots: &mut Vec<PathBuf>) {
    for entry in std::fs::read_dir(dir).unwrap().map(Result::unwrap).filter(|e| e.file_type().unwrap().is_dir()) {
        if entry.file_name() == "proc" { roots.push(dir.into()) } else { find_roots(&entry.path(), roots) }
    }
}

#[test]
fn every_captured_tree_is_read_with_no_complaint() {
    let Some(data) = captured() else { return };
    let mut roots = Vec::new();
    find_roots(&data, &mut roots);
    let files = ["stat", "stat", "meminfo", "vmstat", "net/dev", "diskstats", "loadavg", "[0-9]*/stat"];
    let mut read = 0;
    for root in &roots {
        let entries = || std::fs::read_dir(root.join("proc")).unwrap().map(Result::unwrap);
        for (spy, file) in crate::fidelity::SPIES.into_iter().zip(files) {
            let present = match spy {
                "procs" => entries().any(|entry| entry.path().join("stat").exists()),
                _ => root.join("proc").join(file).exists(),
            };
            let ran = run(&format!("{spy} --json"), &[root]);
            if present {
                assert!(!ran.clean().is_empty(), "{spy} in {root:?}");
                read += 1;
            } else {
                ran.complained(1, &root.display().to_string());
            }
        }
    }
    assert!(read >= 14, "only {read} files in {roots:?}");
}

#[test]
fn values_agree_with_node_exporters_for_its_own_tree() {
    let Some(data) = captured() else { return };
    let root = data.join("node_exporter");
    let page = Page::of(&root.join("e2e-output.txt"), "node_");
    let theirs = &page.0;
    let ours = |spy: &str| run(&format!("{spy} --json"), &[&root]).clean();
    let agree = |record: &Value, field: &str, metric: &str, units: f64| page.agree(record, field, metric, units);
    let mut compared = 0;

    for core in ours("cores") {
        let labels = |mode| format!("seconds_total{{cpu=\"{}\",mode=\"{mode}\"}}", core["cpu"]);
        for mode in ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"] {
            compared += agree(&core, mode, &format!("cpu_{}", labels(mode)), 1000.0);
        }
        compared += agree(&core, "guest", &format!("cpu_guest_{}", labels("user")), 1000.0);
        compared += agree(&core, "guest_nice", &format!("cpu_guest_{}", labels("nice")), 1000.0);
    }
    // It leaves out some partitions and virtual devices.
    for disk in ours("disk") {
        let metric = |name: &str| format!("disk_{name}{{device={}}}", disk["device"]);
        let pairs = "reads=reads_completed reads_merged=reads_merged read_bytes=read_bytes read_time=read_time_seconds \
            writes=writes_completed writes_merged=writes_merged write_bytes=written_bytes write_time=write_time_seconds \
            busy_time=io_time_seconds queue_time=io_time_weighted_seconds discards=discards_completed \
            discards_merged=discards_merged discard_bytes=discarded_sectors discard_time=discard_time_seconds \
            flushes=flush_requests flush_time=flush_requests_time_seconds";
        let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
        for (field, name) in pairs.filter(|_| theirs.contains_key(&metric("io_now"))) {
            let units = [("seconds", 1000.0), ("sectors", 512.0)].into_iter().find(|(unit, _)| name.ends_with(unit));
            compared += agree(&disk, field, &metric(&format!("{name}_total")), units.map_or(1.0, |(_, units)| units));
        }
    }
    let (cpu, load, vmstat, mem) = (&ours("cpu")[0], &ours("load")[0], &ours("vmstat")[0], &ours("mem")[0]);
    for (field, metric) in [("context_switches", "context_switches"), ("interrupts", "intr"), ("forks", "forks")] {
        compared += agree(cpu, field, &format!("{metric}_total"), 1.0);
    }
    for field in ["load1", "load5", "load15"] {
        compared += agree(load, field, field, 1.0);
    }
    let squashed = |name: &str| name.to_lowercase().replace('_', "");
    for metric in theirs.keys() {
        if let Some(field) = metric.strip_prefix("vmstat_") {
            compared += agree(vmstat, field, metric, 1.0);
        } else if let Some(label) = metric.strip_prefix("memory_").filter(|label| !label.contains('{')) {
            let wanted = match label.trim_end_matches("_bytes") {
                "MemTotal" => "total",
                "MemFree" => "free",
                "Committed_AS" => "committed",
                "SReclaimable" => "slab_reclaimable",
                "SUnreclaim" => "slab_unreclaimable",
                "HugePages_Rsvd" => "huge_pages_reserved",
                "HugePages_Surp" => "huge_pages_surplus",
                other => other,
            };
            let field = mem.as_object().unwrap().keys().find(|field| squashed(field) == squashed(wanted));
            compared += agree(mem, field.unwrap_or_else(|| panic!("no field for {metric}")), metric, 1.0);
        }
    }
    assert!(compared > 250, "only {compared} values were compared");
}
