//! The `lustre` spy.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::harness::captured;
use crate::{pick, run, tree};

const OLD: &str =
    "snapshot_time 1700000000.500000 secs.usecs\nread_bytes 3 samples [bytes] 100 500 900\nreaddir 7 samples [regs]\n";
const NEW: &str = "snapshot_time 1700000000.500000000 secs.nsecs\nstart_time 1699999000.000000000 secs.nsecs\n\
    elapsed_time 1000.500000000 secs.nsecs\nread 3 samples [usecs] 10 30 60 1400\nread_bytes 3 samples [bytes] 100 500 900 350000\n";
const DEBUG: &str = "sys/kernel/debug/lustre/llite/my-fs-ffff0001/stats";

#[test]
fn both_places_and_both_shapes_give_the_same_bytes() {
    for (path, text) in [("proc/fs/lustre/llite/my-fs-ffff0001/stats", OLD), (DEBUG, NEW)] {
        let ran = run("lustre --json", &[tree(&[(path, text), ("sys/fs/lustre/llite/my-fs-ffff0001/uuid", "")])]);
        assert_eq!(
            pick(&ran.clean(), "role,filesystem,read_bytes,reads,write_bytes,destroy"),
            "client,my-fs,900,3,0,null"
        );
    }
    let ran = run("lustre --json", &[tree(&[(DEBUG, &format!("{OLD}write_bytes 3 samples [bytes] 100"))])]);
    ran.complained(1, "line 4: the sum is missing");
    assert_eq!(pick(&ran.records(), "read_bytes,write_bytes"), "900,null");
}

#[test]
fn counts_that_are_closed_to_the_patrol_are_an_error_and_not_zero() {
    let root = tree(&[(DEBUG, NEW), ("sys/fs/lustre/llite/my-fs-ffff0001/uuid", "")]);
    let mode =
        |path: &str, mode| std::fs::set_permissions(root.path().join(path), PermissionsExt::from_mode(mode)).unwrap();
    assert!(
        std::process::Command::new("install")
            .arg(env!("CARGO_BIN_EXE_cairn"))
            .arg(root.path())
            .status()
            .unwrap()
            .success()
    );
    let mut command = std::process::Command::new(root.path().join("cairn"));
    if rustix::process::geteuid().is_root() {
        command.uid(65534);
    }
    mode("", 0o755);
    mode("sys/kernel/debug", 0);
    let output = command.args(["sample", "lustre", "--json", "--root"]).arg(root.path()).output().unwrap();
    mode("sys/kernel/debug", 0o700);
    let ran = crate::Ran::of(output);
    ran.complained(1, "stats: Permission denied");
    assert_eq!(pick(&ran.records(), "read_bytes,write_bytes"), "null,null");
}

#[test]
fn a_jobs_name_is_text_and_its_times_are_not_bytes() {
    let job = |id| {
        format!(
            "- job_id: {id}\n  snapshot_time: 1700000000.5 secs.nsecs\n  read: {{ samples: 2, unit: usecs, min: 1, max: 9, sum: 10, sumsq: 82 }}\n  \
             read_bytes: {{ samples: 2, unit: bytes, min: 1, max: 4095, sum: 4096, sumsq: 9, hist: {{ 4K: 1, 1: 1 }} }}\n"
        )
    };
    let stats = ["007", "\"my job: {x}\"", "", "007"].map(job).concat();
    let root = [tree(&[("proc/fs/lustre/obdfilter/fs1-OST0000/job_stats", format!("job_stats:\n{stats}"))])];
    assert_eq!(
        pick(&run("lustre.jobs --json", &root).clean(), "job,reads,read_bytes,write_bytes"),
        "007,2,4096,null my job: {x},2,4096,null ,2,4096,null"
    );
    assert!(run("lustre.jobs --json --set jobs=false", &root).records().is_empty());
}

#[test]
fn the_jobs_of_a_busy_server_are_read_past_the_limit_of_other_files() {
    let job = |id| format!("- job_id: {id}\n  open: {{ samples: {id}, unit: usecs }}\n{}\n", " ".repeat(70 << 10));
    let stats: String = (1..=1000).map(job).collect();
    assert!(stats.len() > 64 << 20);
    let jobs = run("lustre.jobs --json", &[tree(&[("proc/fs/lustre/mdt/fs1-MDT0000/job_stats", stats)])]).clean();
    assert_eq!(pick(&jobs[999..], "job,open"), "1000,1000");
}

/// Telegraf also gives `brw_stats`, which are histograms of the disks beneath, and a few counts that the spy has no field for.
#[test]
fn a_captured_server_agrees_with_telegraf() {
    let Some(data) = captured() else { return };
    let root = [data.join("telegraf/lustre_2.12")];
    let records =
        [run("lustre --json --set links=true", &root).clean(), run("lustre.jobs --json", &root).clean()].concat();
    let (mut compared, mut without) = (0, std::collections::BTreeSet::new());
    for line in std::fs::read_to_string(root[0].join("expected.out"))
        .unwrap()
        .lines()
        .filter(|line| !line.contains("brw_section"))
    {
        let (tags, values) = line.split_once(' ').unwrap();
        let tag = |name: &str| tags.split(',').find_map(|tag| tag.strip_prefix(name));
        for (name, value) in values.split(',').filter_map(|pair| pair.split_once('=')) {
            // It joins an OST and an MDT of one name, as this tree has them.
            let name = name.trim_start_matches("jobstats_");
            let of_ost = name.starts_with("ost_")
                || ["read", "write", "cache", "punch", "create", "destroy"].iter().any(|it| name.starts_with(it));
            let renamed = [
                ("read_calls", "reads"),
                ("write_calls", "writes"),
                ("punch", "truncate"),
                ("cache_hit", "cache_hits"),
                ("cache_miss", "cache_misses"),
                ("health", "healthy"),
            ];
            let field = renamed.iter().find(|it| it.0 == name).map_or(name.trim_start_matches("ost_"), |it| it.1);
            let is_it = |it: &&serde_json::Value| {
                let role = if of_ost { "ost" } else { "mdt" };
                tag("name=").is_none_or(|name| it["target"] == name && (field == "evictions" || it["role"] == role))
                    && (it["job"].as_str(), it["client"].as_str()) == (tag("jobid="), tag("client="))
            };
            match records.iter().find(is_it).unwrap_or_else(|| panic!("no record for {tags}")).get(field) {
                Some(ours) => {
                    assert_eq!(
                        ours.as_u64().or(ours.as_bool().map(u64::from)),
                        value.trim_end_matches('u').parse().ok(),
                        "{name} of {tags}"
                    );
                    compared += 1;
                }
                None => _ = without.insert(name.trim_end_matches("_pages").trim_end_matches("_samples").to_owned()),
            }
        }
    }
    assert!(compared > 80, "only {compared} values were compared");
    assert_eq!(
        Vec::from_iter(without).join(" "),
        "cache_access cache_hit cache_miss crossdir_rename get_info quotactl read_max_size read_min_size samedir_rename set_info write_max_size write_min_size"
    );
}

#[test]
fn a_captured_client_and_its_servers_are_read() {
    let Some(data) = captured() else { return };
    let root = [data.join("hpe_lustre_exporter")];
    let records = run("lustre --json --set links=true", &root).clean();
    assert_eq!(
        pick(&records, "role,filesystem,write_bytes"),
        "client,lustrefs,93813797294080 ost,lustrefs,16552048697344 mdt,lustrefs,null osc,lustrefs,65298098221056 mdc,lustrefs,null"
    );
    assert_eq!(run("lustre --json", &root).clean().len(), 3);
    let files = ["obdfilter/lustrefs-OST0000", "mdt/lustrefs-MDT0000"]
        .map(|dir| root[0].join(format!("proc/fs/lustre/{dir}/job_stats")));
    let jobs = run("lustre.jobs --json", &root).clean();
    assert_eq!(
        jobs.len(),
        files.map(|file| std::fs::read_to_string(file).unwrap().matches("- job_id").count()).iter().sum::<usize>()
    );
    assert_eq!(pick(&jobs[..1], "job,writes,write_bytes,truncate"), "24,64575,215147593728,1");
}
