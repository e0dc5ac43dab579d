//! The `jobs` spy on captured and written cgroups.

use crate::{pick, run, tree};

#[test]
fn each_layout_of_slurms_cgroups_is_one_job_without_its_steps_added() {
    let scope = "system.slice/slurmstepd.scope";
    for (path, text, job) in [
        ("cpu,cpuacct/slurm/uid_500/job_7/cpuacct.usage", "3000000000", "7,500"),
        ("cpu,cpuacct/slurm_n01/uid_500/job_7/cpuacct.usage", "3000000000", "7,500"),
        ("system.slice/slurmstepd.scope/job_7/cpu.stat", "usage_usec 3000000", "7,null"),
        ("system.slice/n01_slurmstepd.scope/job_7/cpu.stat", "usage_usec 3000000", "7,null"),
        ("system.slice/slurmstepd.scope/s0ABCDEFGH1200/cpu.stat", "usage_usec 3000000", "s0ABCDEFGH1200,null"),
    ] {
        let (dir, file) = path.rsplit_once('/').unwrap();
        let files = [
            (path.to_owned(), text.to_owned()),
            (format!("{dir}/step_0/{file}"), text.replace('3', "2")),
            (format!("{scope}/system/cpu.stat"), "usage_usec 9000000".into()),
        ];
        let root = tree(&files.map(|(path, text)| (format!("sys/fs/cgroup/{path}"), text)));
        let records = run("jobs --json", &[root]).clean();
        assert_eq!(pick(&records, "job,uid,cpu_seconds,user_seconds"), format!("{job},3,null"));
    }
}

#[test]
fn cache_is_apart_from_the_jobs_memory_and_shared_memory_is_not() {
    let files = [
        ("memory.max", "8589934592"),
        ("memory.current", "8589934592"),
        ("memory.stat", "anon 1073741824\nfile 7516192768\nshmem 536870912\n"),
        ("memory.events", "oom 3\noom_kill 2\n"),
        ("cpuset.cpus", "0-3,8\n"),
    ];
    let root =
        tree(&files.map(|(name, text)| (format!("sys/fs/cgroup/system.slice/slurmstepd.scope/job_7/{name}"), text)));
    assert_eq!(
        pick(
            &run("jobs --json", &[root]).clean(),
            "peak_memory_bytes,peak_cache_bytes,peak_charged_bytes,oom_kills,cpus,cpu_seconds"
        ),
        "1610612736,6979321856,8589934592,2,5,null"
    );
}

#[test]
fn the_cgroups_of_real_nodes_give_their_jobs() {
    let Some(data) = crate::harness::captured() else { return };
    let root = data.join("cgroup_exporter/fixtures");
    let records = run("jobs --json", &[&root]).clean();
    assert_eq!(pick(&records, "job,uid"), "10,20821 11,20821 4,null");
    assert_eq!(
        pick(&records[..1], "cpu_seconds,peak_memory_bytes,memory_limit_bytes"),
        "0.007710215,311296,2147483648"
    );
}
