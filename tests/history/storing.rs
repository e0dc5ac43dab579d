//! The store under a real ranger: crashes, a full disk, and the ways to query it.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{CAIRN, Cluster, Process, records, until};

const NUMBERS: &str = "
    spies.seq = { kind = 'sequence', every = '20ms', rows = 5, fields = 20, values = 'random' }
    stones.home = { kind = 'bridge', from = 'seq', to = 'ranger' }
    stones.sums = { kind = 'window', from = 'home', size = '1s', by = [], set = { n = 'count()', total = 'sum(seq)' } }
    stones.history = { kind = 'store', from = ['home', 'sums'] }
";

fn query(cluster: &Cluster, sql: &str) -> Vec<Value> {
    records(&cluster.ok(&["query", "--json", sql]))
}

/// The result's first row, once the table is there.
fn first_row(cluster: &Cluster, sql: &str) -> Option<Value> {
    records(&String::from_utf8(cluster.run(&["query", "--json", sql]).stdout).unwrap()).pop()
}

/// Switches the spy off, and requires the store to have each number that the hosts made, once.
fn assert_each_once(cluster: &Cluster, hosts: usize) {
    let answered = |off: &Value| off["spies"].as_array().unwrap().len() == hosts;
    let off = until("every host has stopped", || Some(cluster.json(&["spy", "disable", "seq"])).filter(answered));
    until("nothing is pending", || (cluster.json(&["status"])["routes"][0]["pending"] == 0).then_some(()));
    let made = |spy: &Value| json!({ "host": spy["host"], "rows": spy["records"], "numbers": spy["records"], "next": spy["records"] });
    let sql =
        "SELECT host, count(*) AS rows, count(DISTINCT seq) AS numbers, max(seq) + 1 AS next FROM seq GROUP BY host";
    assert_eq!(query(cluster, sql), off["spies"].as_array().unwrap().iter().map(made).collect::<Vec<_>>());
    let sums =
        "SELECT (SELECT sum(n) FROM sums) = count(*) AND (SELECT sum(total) FROM sums) = sum(seq) AS agree FROM seq";
    until("the windows add up to the records", || first_row(cluster, sums).filter(|row| row["agree"] == 1));
}

#[test]
fn fifty_kills_of_the_ranger_lose_no_record_and_double_none() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let _patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    // A small `max_size` makes the store seal often, so that kills land there too. These records compress to far less.
    cluster.deploy(
        &NUMBERS
            .replace("fields = 20, values = 'random'", "fields = 100")
            .replace("'sums'] }", "'sums'], max_size = '4MiB' }"),
    );
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        ranger.logs("has joined");
        std::thread::sleep(Duration::from_millis(random.u64(..400)));
        ranger.signal(Signal::KILL);
        ranger.wait();
        ranger = cluster.ranger(&[]);
    }
    assert_each_once(&cluster, 2);
}

#[test]
fn a_full_disk_shows_in_status_harms_nothing_and_is_got_over() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    ranger.stop();
    let history = cluster.dir().join("ranger/history");
    std::fs::create_dir(&history).unwrap();
    let on_a_small_disk = |then: &str| {
        let script = format!("mount -t tmpfs -o size=32m none ranger/history && echo \"pid $$\" >&2 && {then}");
        let user = if rustix::process::geteuid().is_root() { "--mount" } else { "--map-root-user" };
        cluster.command("unshare", &[user, "--mount", "sh", "-c", &script, CAIRN])
    };
    if !on_a_small_disk("true").output().is_ok_and(|output| output.status.success()) {
        return println!("skipped: a full disk needs the right to mount a tmpfs in a namespace");
    }
    let ranger = Process::start(&mut on_a_small_disk("exec \"$0\" ranger --listen \"$CAIRN_RANGER\""));
    let filler = format!("/proc/{}/root{}/filler", ranger.logs("pid "), history.display());
    let _patrol = cluster.patrol("cn1", &[]);
    cluster.deploy(NUMBERS);
    let count = || Some(first_row(&cluster, "SELECT count(*) AS n FROM seq")?["n"].as_u64().unwrap());
    let before = until("records are stored", || count().filter(|&count| count > 100));

    assert!(std::fs::write(&filler, vec![0; 33 << 20]).is_err());
    let trouble = || cluster.json(&["status"])["sinks"][0]["trouble"].as_str().map(String::from);
    let why = until("the store is in trouble", trouble);
    assert!(why.contains("history.db") && why.contains("disk is full"), "{why}");
    assert!(until("what was stored can be read", count) >= before);

    std::fs::remove_file(&filler).unwrap();
    until("the store works again", || trouble().is_none().then_some(()));
    assert_each_once(&cluster, 1);
}

const ODD: &str = r#"
    spies.jobs = { kind = 'file', path = 'jobs.jsonl', on = 'ranger' }
    stones.history = { kind = 'store', from = 'jobs' }
"#;

#[test]
fn a_query_prints_tables_csv_and_json_from_a_running_ranger_a_stopped_one_and_a_backup() {
    let (cluster, mut ranger) = Cluster::start(&["--allow-read", "."]);
    let jobs = [
        json!({ "time": "2026-01-01T00:00:00.5Z", "host": "cn1", "name": "run \"b\",c=1\nd", "cpus": 12 }),
        json!({ "time": "2026-01-01T00:00:01Z", "host": "cn1", "name": "=1+1", "cpus": null }),
    ];
    cluster.write("jobs.jsonl", &jobs.iter().map(|job| format!("{job}\n")).collect::<String>());
    cluster.deploy(ODD);
    until("the jobs are stored", || first_row(&cluster, "SELECT count(*) AS n FROM jobs").filter(|row| row["n"] == 2));
    let sql = "SELECT * FROM jobs ORDER BY time";
    assert_eq!(query(&cluster, sql), jobs);
    let csv = "time,host,name,cpus\n2026-01-01T00:00:00.5Z,cn1,\"run \"\"b\"\",c=1\nd\",12\n2026-01-01T00:00:01Z,cn1,\"'=1+1\",\n";
    assert_eq!(cluster.ok(&["query", "--format", "csv", sql]), csv);
    assert_eq!(
        cluster.ok(&["query", "SELECT name, cpus FROM jobs"]),
        "name            cpus\nrun \"b\",c=1\\nd    12\n=1+1            NULL\n"
    );
    assert_eq!(cluster.json(&["query", "--tables"])["records"], 2);
    assert_eq!(records(&cluster.ok(&["query", "--json", "--columns", "jobs"])).len(), 4);

    let wrong = cluster.run(&["query", "DELETE FROM jobs"]);
    assert!(wrong.status.code() == Some(1) && String::from_utf8_lossy(&wrong.stderr).contains("read-only"));
    let endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT count(*) FROM n";
    assert!(
        String::from_utf8_lossy(&cluster.run(&["query", "--timeout", "100ms", endless]).stderr)
            .contains("longer than 100ms")
    );
    // A viewer may query.
    std::fs::remove_file(cluster.dir().join("admin.pem")).unwrap();
    assert_eq!(query(&cluster, sql), jobs);

    cluster.ok(&["backup", "copy"]);
    ranger.stop();
    for dir in [".", "copy"] {
        let output = cluster
            .command(CAIRN, &["query", "--json", "--dir", dir, sql])
            .env_remove("CAIRN_RANGER")
            .output()
            .unwrap();
        assert_eq!(records(&String::from_utf8(output.stdout).unwrap()), jobs, "{dir}");
    }
}

#[test]
fn a_run_with_no_graph_keeps_history() {
    let dir = tempfile::tempdir().unwrap();
    let cairn = |args: &[&str]| {
        let output =
            Command::new(CAIRN).args(args).env("CAIRN_DIR", dir.path()).env_remove("CAIRN_RANGER").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    cairn(&["run", "--for", "2500ms"]);
    let found = records(&cairn(&[
        "query",
        "--json",
        "SELECT count(*) > 0 AS some, min(total) > 0 AS real FROM mem WHERE time > ago('10m')",
    ]));
    assert_eq!(found, [json!({ "some": 1, "real": 1 })]);
}
