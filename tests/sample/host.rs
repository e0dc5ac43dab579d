//! `cpu`, `cores`, `mem`, `vmstat` and `load`, on made-up files.

use crate::{pick, run, sample, tree};

#[test]
fn iowait_that_steps_back_is_no_reset() {
    for (spy, label) in [("cores", "cpu0"), ("cpu", "cpu ")] {
        let lines = ["1000 0 500 8000 300", "1060 0 520 8022 298", "1060 0 520 8118 302"];
        let files = lines.map(|line| format!("{label} {line} 0 0 0 0 0\n"));
        let rates = sample(&format!("{spy} --rate"), "stat", &files.each_ref().map(String::as_str)).clean();
        assert_eq!(pick(&rates, "busy,total,idle,iowait"), "800,1000,200,0 0,1000,980,20");
    }
}

#[test]
fn any_small_step_back_is_held_and_a_reboot_gives_no_rate() {
    let files = [
        "cpu 9000 0 500 8000 0 0 0 70\n",
        "cpu 9050 0 500 7999 0 0 0 68\n",
        "cpu 10 0 10 80 0 0 0 0\n",
        "cpu 20 0 10 170 0 0 0 0\n",
    ];
    assert_eq!(pick(&sample("cpu --rate", "stat", &files).clean(), "busy,total,steal"), "500,500,0 100,1000,0");
}

#[test]
fn offline_cpus_are_absent_and_one_that_returns_starts_anew() {
    let files = [
        "cpu0 10 0 0 90 0 0 0 0 0 0\ncpu1 20 0 0 80 0 0 0 0 0 0\ncpu8 30 0 0 70 0 0 0 0 0 0\n",
        "cpu0 60 0 0 140 0 0 0 0 0 0\ncpu8 130 0 0 70 0 0 0 0 0 0\n",
        "cpu0 60 0 0 240 0 0 0 0 0 0\ncpu1 25 0 0 90 0 0 0 0 0 0\n",
        "cpu1 50 0 0 165 0 0 0 0 0 0\n",
    ];
    let rates = sample("cores --rate", "stat", &files).clean();
    assert_eq!(pick(&rates, "cpu,busy,total"), "0,500,1000 8,1000,1000 0,0,1000 1,250,1000");
}

#[test]
fn guest_time_counts_once_and_columns_that_a_kernel_lacks_are_null() {
    let records = sample("cores", "stat", &["cpu0 50 10 5 30 1 2 1 1 40 10 77\ncpu1 1 2 3 4\n"]).clean();
    assert_eq!(pick(&records, "busy,total,guest,iowait"), "690,1000,400,10 60,100,null,null");
}

#[test]
fn a_bad_cpu_line_is_named_and_loses_no_other() {
    let ran =
        sample("cores", "stat", &["cpu0 1 2 3 4\ncpu1 1 2 x\x1b 4\ncpu2 1 2\ncpu99999999 1 2 3 4\ncpu4 1 2 3 4\n"]);
    ran.complained(1, "proc/stat, line 2: system is `x\\u{1b}`, not a whole number");
    ran.complained(1, "line 3: system is missing");
    ran.complained(1, "3 pieces were rejected");
    assert_eq!(pick(&ran.records(), "cpu"), "0 4");
}

#[test]
fn the_processor_is_described_at_the_start_and_on_change() {
    let cpu = |socket, core| format!("model name\t: Big: One\nphysical id\t: {socket}\ncore id\t\t: {core}\n\n");
    let cpuinfo = [cpu(0, 0), cpu(0, 0), cpu(1, 0)].concat();
    let stat = "cpu 1 1 1 1\ncpu0 1 1 1 1\ncpu1 1 1 1 1\ncpu2 1 1 1 1\n";
    let x86 = tree(&[("proc/stat", stat), ("proc/cpuinfo", &cpuinfo)]);
    let arm = tree(&[
        ("proc/stat", "cpu 1 1 1 1\ncpu7 1 1 1 1\n"),
        ("sys/devices/system/cpu/cpu7/topology/physical_package_id", "36\n"),
        ("sys/devices/system/cpu/cpu7/topology/core_id", "7\n"),
    ]);
    let records = run("cpu --info --json", &[&x86, &x86, &arm]).clean();
    assert_eq!(pick(&records, "model,cpus,cores,sockets"), "Big: One,3,2,2 null,1,1,1");
}

#[test]
fn available_memory_is_estimated_only_when_the_kernel_does_not_give_it() {
    let old = "MemTotal: 1000000 kB\nMemFree:   100000 kB\nBuffers:    50000 kB\nCached:    450000 kB\n";
    let new = old.replace("Buffers", "MemAvailable: 550000 kB\nBuffers");
    let records = sample("mem", "meminfo", &[old, &new, old]).clean();
    let (estimated, given) = ("614400000,409600000,true,51200000,null", "563200000,460800000,false,51200000,null");
    let fields = "available,used,available_estimated,buffers,swap_used";
    assert_eq!(pick(&records, fields), [estimated, given, estimated].join(" "));
    assert_eq!(pick(&sample("mem --info", "meminfo", &[old, &new]).clean(), "total"), "1024000000");
}

#[test]
fn a_new_kernels_memory_line_is_a_field_and_a_bad_one_is_null() {
    let ran =
        sample("mem", "meminfo", &["MemTotal: 4 kB\nMemFree: 2 MB\nCXLPool(far): 3 kB\nHugePages_Total: 7\nUsed: 1\n"]);
    ran.complained(1, "line 2: the unit of MemFree is `MB`, not kB");
    ran.complained(1, "line 5: the name is `Used`");
    assert_eq!(pick(&ran.records(), "total,free,used,cxl_pool_far,huge_pages_total"), "4096,null,null,3072,7");
}

#[test]
fn vmstat_levels_pass_through_and_a_fallen_counter_is_null_alone() {
    let files = [
        "nr_mapped 90\nnr_dirtied 10\nworkingset_nodes 5\npgfault 100\nthp_split 9\n",
        "nr_mapped 70\nnr_dirtied 15\nworkingset_nodes 4\npgfault 400\nthp_split 8\n",
    ];
    let rates = sample("vmstat --rate", "vmstat", &files).clean();
    assert_eq!(
        pick(&rates, "nr_mapped,nr_dirtied,workingset_nodes,pgfault,thp_split,oom_kill"),
        "70,5,4,300,null,null"
    );
}

#[test]
fn the_load_is_read_and_nonsense_is_refused() {
    let records = sample("load", "loadavg", &["0.21 10.37 0.39 3/719 19737\n"]).clean();
    assert_eq!(pick(&records, "load1,load5,load15,running,threads"), "0.21,10.37,0.39,3,719");
    sample("load", "loadavg", &["0.21 NaN 0.39 3/719 1\n"]).complained(1, "line 1: load5 is `NaN`");
    sample("load", "loadavg", &[""]).complained(1, "loadavg has no readable line");
}
