//! `cairn export`, read back by the `file` spy, SQLite and pyarrow.

use std::path::Path;
use std::process::{Command, Output};

use cairn_proto::{Batch, BatchBuilder, Field, Scalar, Schema, Stamp, Time, Type, Value};
use cairn_store::{DIRECTORY, Retention, Writer};
use serde_json::{Value as Json, json};

use crate::harness::{CAIRN, Cluster, records, until};

const ODD: &str = "=say \"hi\",\nthen 'go'";
/// 2023-11-14T22:13:20Z
pub const START: i64 = 1_700_000_000_000_000_000;

/// The directory of a ranger that has stopped.
pub struct Stopped(tempfile::TempDir);

impl Stopped {
    pub fn with(batches: impl IntoIterator<Item = Batch>) -> Stopped {
        let dir = tempfile::tempdir().unwrap();
        let stores = dir.path().join(DIRECTORY);
        std::fs::create_dir(&stores).unwrap();
        let mut writer = Writer::open(&stores.join("history.db"), Retention::default()).unwrap();
        for batch in batches {
            writer.write(batch);
            writer.commit(b"", Time(START)).unwrap();
        }
        Stopped(dir)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).env("CAIRN_DIR", self.path()).env_remove("CAIRN_RANGER");
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.command(CAIRN).args(args).output().unwrap()
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, args: &[&str], why: &str) {
        let output = self.run(args);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(why), "{args:?}: {said}");
    }

    fn files(&self, under: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path().join(under)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// What `script` prints as JSON. It has the file in `f`.
    fn pyarrow(&self, file: &str, script: &str) -> Option<Json> {
        let python = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin/python");
        if !Command::new(python).args(["-c", "import pyarrow"]).output().is_ok_and(|it| it.status.success()) {
            println!("skipped: pyarrow is not installed; `tests/run --prepare` installs it");
            return None;
        }
        let script =
            format!("import json, pyarrow.parquet as pq\nf = pq.ParquetFile('{file}')\nprint(json.dumps({script}))");
        let output = self.command(python).args(["-c", &script]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Some(serde_json::from_slice(&output.stdout).unwrap())
    }
}

fn one(stream: &str, nanos: i64, host: &str, fields: Vec<(Field, Value<'_>)>) -> Batch {
    let mut batch = BatchBuilder::new(Schema::new(stream, fields.iter().map(|it| it.0.clone())).unwrap());
    let mut row = batch.row(Stamp::event(Time(START + nanos), host));
    fields.into_iter().for_each(|(_, value)| _ = row.push(value));
    batch.finish()
}

/// A table whose fields come, go and change type, and a plain one.
fn awkward() -> Stopped {
    let (gauge, list) = (Field::gauge, Field::gauge("list", Type::Array(Scalar::F64)));
    let (disk, big) = (Field::key("disk", Type::Str), Field::counter("big").unit("bytes"));
    let first = vec![
        (disk.clone(), "007".into()),
        (big.clone(), u64::MAX.into()),
        (gauge(ODD, Type::Str), "=1+1".into()),
        (list.clone(), Value::Array(vec![0.5.into(), Value::Null])),
        (gauge("widens", Type::I64), Value::I64(-3)),
        (gauge("turns", Type::I64), Value::I64(7)),
        (gauge("huge", Type::I64), Value::I64(i64::MAX)),
    ];
    let second = vec![
        (disk.clone(), ODD.into()),
        (big, Value::U64(1)),
        (list, Value::Array(Vec::new())),
        (gauge("widens", Type::F64), 0.1.into()),
        (gauge("turns", Type::Str), "down".into()),
        (gauge("huge", Type::F64), 0.5.into()),
        (gauge("Big", Type::Bool), true.into()),
    ];
    Stopped::with([
        one("io.odd", 1, "cn1", first),
        one("io.odd", 1_000_000_002, "cn1", second),
        one("io.odd", 2_000_000_000, "cn2", vec![(disk, "".into())]),
        one("load", 0, "cn1", vec![(gauge("load1", Type::F64), 1.5.into())]),
    ])
}

/// The records of `io.odd`, in a format that keeps each value's own type.
fn expected() -> Vec<Json> {
    vec![
        json!({ "time": "2023-11-14T22:13:20.000000001Z", "host": "cn1", "disk": "007", "big": u64::MAX, ODD: "=1+1",
                "list": [0.5, null], "widens": -3, "turns": 7, "huge": i64::MAX, "Big": null }),
        json!({ "time": "2023-11-14T22:13:21.000000002Z", "host": "cn1", "disk": ODD, "big": 1, ODD: null,
                "list": [], "widens": 0.1, "turns": "down", "huge": 0.5, "Big": true }),
        json!({ "time": "2023-11-14T22:13:22Z", "host": "cn2", "disk": "", "big": null, ODD: null,
                "list": null, "widens": null, "turns": null, "huge": null, "Big": null }),
    ]
}

/// In order of time, without nulls, and with every small number as a float.
fn plain(mut records: Vec<Json>) -> Vec<Json> {
    records.sort_by_key(|record| record["time"].as_str().map(String::from));
    for record in records.iter_mut().filter_map(Json::as_object_mut) {
        record.retain(|_, value| !value.is_null());
        for value in record.values_mut() {
            value.as_f64().filter(|number| number.abs() < 1e9).into_iter().for_each(|number| *value = number.into());
        }
    }
    records
}

#[test]
fn the_file_spy_reads_json_lines_and_csv_back() {
    let dir = awkward();
    let read = |file: &str| {
        dir.ok(&["export", "io.odd", "--out", file]);
        let graph = format!(
            "spies.in = {{ kind = 'file', path = '{file}' }}\nstones.out = {{ kind = 'file', from = 'in', path = '-' }}"
        );
        std::fs::write(dir.path().join("read.toml"), graph).unwrap();
        plain(records(&dir.ok(&["run", "read.toml", "--dir", "reader"])))
    };
    assert_eq!(read("a.jsonl"), plain(expected()));
    let lines = records(&dir.ok(&["export", "io_odd", "--out", "-", "--json"]));
    assert!(lines.len() == 3 && expected().iter().all(|record| lines.contains(record)), "{lines:?}");

    let mut in_csv = expected();
    in_csv[0]["turns"] = "7".into();
    assert_eq!(read("a.csv"), plain(in_csv));
    let text = std::fs::read_to_string(dir.path().join("a.csv")).unwrap();
    assert!(text.starts_with("time,host,disk,big,\"'=say") && text.contains("\"'=1+1\""), "{text}");
    assert!(!text.contains("\"=") && !text.contains(",="), "{text}");
}

#[test]
fn sqlite_has_every_table_with_exact_values_and_units() {
    let dir = awkward();
    let report: Json = serde_json::from_str(&dir.ok(&["export", "--out", "all.db", "--json"])).unwrap();
    assert_eq!(report["tables"][0], json!({ "table": "io_odd", "records": 3, "path": "all.db" }));
    let db = rusqlite::Connection::open(dir.path().join("all.db")).unwrap();
    let row = |columns: &str, from: &str| -> Json {
        let sql = format!("SELECT json_array({columns}) FROM {from}");
        serde_json::from_str(&db.query_row(&sql, [], |row| row.get::<_, String>(0)).unwrap()).unwrap()
    };
    let columns = format!("time, disk, big, \"{}\", list, widens, turns, huge, Big_2", ODD.replace('"', "\"\""));
    assert_eq!(
        row(&columns, "io_odd ORDER BY time"),
        json!([
            "2023-11-14T22:13:20.000000001Z",
            "007",
            u64::MAX.to_string(),
            "=1+1",
            "[0.5,null]",
            -3,
            7,
            i64::MAX,
            null
        ])
    );
    assert_eq!(row("disk, big, widens, turns, Big_2", "io_odd WHERE big = 1"), json!([ODD, 1, 0.1, "down", 1]));
    assert_eq!(row("time, load1", "load"), json!(["2023-11-14T22:13:20.000000000Z", 1.5]));
    assert_eq!(row("type, unit, role", "cairn_columns WHERE name = 'big'"), json!(["u64", "bytes", "counter"]));
    assert_eq!(row("field, unit", "cairn_columns WHERE name = 'Big_2'"), json!(["Big", null]));
}

#[test]
fn pyarrow_reads_exact_values_lists_and_units_from_parquet() {
    let dir = awkward();
    dir.ok(&["export", "--out", "all", "--format", "parquet"]);
    assert_eq!(dir.files("all"), ["io_odd.parquet", "load.parquet"]);
    let script = "[[str(field.type) for field in f.schema_arrow], json.loads(f.metadata.metadata[b'cairn']),
        (t := f.read().sort_by('time')).set_column(0, 'time', t['time'].cast('int64')).to_pylist()]";
    let Some(read) = dir.pyarrow("all/io_odd.parquet", script) else { return };
    let (time, list) = ("timestamp[ns, tz=UTC]", "list<element: double>");
    assert_eq!(
        read[0],
        json!([time, "string", "string", "uint64", "string", list, "double", "string", "string", "bool"])
    );
    assert_eq!(read[1]["columns"]["big"], json!({ "type": "u64", "unit": "bytes", "role": "counter" }));
    let mut rows = expected();
    rows.iter_mut()
        .zip([1, 1_000_000_002, 2_000_000_000])
        .for_each(|(row, nanos)| row["time"] = (START + nanos).into());
    (rows[0]["widens"], rows[0]["turns"]) = ((-3.0).into(), "7".into());
    // No kind of number holds both of these.
    (rows[0]["huge"], rows[1]["huge"]) = (i64::MAX.to_string().into(), "0.5".into());
    assert_eq!(read[2], json!(rows));

    dir.ok(&["export", "load", "--out", "none.parquet", "--last", "1s"]);
    let read = dir.pyarrow("none.parquet", "[f.read().num_rows, f.schema_arrow.names]");
    assert_eq!(read, Some(json!([0, ["time", "host", "load1"]])));
}

/// `count` records of a megabyte each.
fn bulky(count: i64) -> Stopped {
    let text = |n: i64| (Field::gauge("text", Type::Str), format!("{n:02}").repeat(500_000).into());
    Stopped::with((0..count).map(|n| one("bulk", n, "cn1", vec![text(n)])))
}

#[test]
fn a_large_table_goes_to_parquet_in_row_groups() {
    let dir = bulky(40);
    dir.ok(&["export", "bulk", "--out", "bulk.parquet"]);
    let script = "[f.num_row_groups, sorted(int(text[-2:]) for text in f.read()['text'].to_pylist())]";
    let Some(read) = dir.pyarrow("bulk.parquet", script) else { return };
    assert_eq!(read, json!([2, Vec::from_iter(0..40)]));
}

#[test]
fn flags_choose_hosts_times_and_fields() {
    let dir = awkward();
    let export =
        |flags: &[&str]| dir.ok(&[&["export", "io_odd", "--out", "-", "--fields", "widens,big"], flags].concat());
    assert_eq!(export(&["--on", "cn[2-3]"]), "time,host,disk,widens,big\n2023-11-14T22:13:22Z,cn2,\"\",,\n");
    let between = export(&["--from", "2023-11-14 22:13:21", "--to", "2023-11-14T23:13:22+01:00"]);
    assert!(between.ends_with(",0.1,1\n") && between.matches("2023-").count() == 1, "{between}");
    assert_eq!(export(&["--last", "1s", "--to", "1700000002"]), between);
    assert_eq!(export(&["--to", "2h"]).matches("2023-").count(), 3);
    assert_eq!(export(&["--from", "2h"]).matches("2023-").count(), 0);
    // Only one table has the field, whose name has a comma.
    assert!(dir.ok(&["export", "--out", "-", "--fields", ODD]).starts_with("time,host,disk,\"'=say"));

    dir.refuses(&["export", "lod", "--out", "x.csv"], "`load`");
    dir.refuses(&["export", "load", "--out", "x.csv", "--fields", "lod1"], "`load1`");
    dir.refuses(&["export", "load", "--out", "x.csv", "--from", "12:00:00"], "is not a time");
    dir.refuses(&["export", "load", "--out", "x.csv", "--from", "1h", "--to", "2h"], "the range is empty");
    dir.refuses(&["export", "load", "--out", "x.txt"], "pass --format");
    dir.refuses(&["export", "--out", "x.csv"], "only SQLite holds several tables");
    dir.refuses(&["export", "--out", "-", "--format", "sqlite"], "name a file");
    dir.refuses(&["export", "load", "--out", "no/x.csv"], "cannot make a file in no");
    assert_eq!(dir.files("."), ["history"]);
}

#[test]
fn a_file_is_replaced_only_with_force_and_history_never() {
    let dir = awkward();
    std::fs::create_dir(dir.path().join("all")).unwrap();
    std::fs::write(dir.path().join("all/load.csv"), "mine").unwrap();
    dir.refuses(&["export", "--out", "all", "--format", "csv"], "all/load.csv exists; pass --force");
    assert_eq!(dir.files("all"), ["load.csv"]);
    assert_eq!(std::fs::read_to_string(dir.path().join("all/load.csv")).unwrap(), "mine");
    dir.refuses(&["export", "--out", "history/history.db", "--force"], "holds history itself");
    dir.ok(&["export", "--out", "all", "--format", "csv", "--force"]);
    assert!(std::fs::read_to_string(dir.path().join("all/load.csv")).unwrap().ends_with(",cn1,1.5\n"));
}

#[test]
fn an_export_that_runs_out_of_room_leaves_nothing_and_keeps_the_old_file() {
    let dir = bulky(2);
    std::fs::write(dir.path().join("old.csv"), "mine").unwrap();
    for out in ["old.csv", "new.db", "new --format jsonl"] {
        let script = format!("trap '' XFSZ; ulimit -f 500; exec \"$0\" export --force --out {out}");
        let output = dir.command("sh").args(["-c", &script, CAIRN]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains("cannot export to"), "{said}");
        assert_eq!(dir.files("."), ["history", "old.csv"]);
    }
    assert_eq!(std::fs::read_to_string(dir.path().join("old.csv")).unwrap(), "mine");
}

#[test]
fn a_running_ranger_exports_a_group_of_its_graph() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let _patrols = ["cn1", "cn2"].map(|name| cluster.patrol(name, &[]));
    cluster.deploy(
        "nodes = { second = ['cn2'], chosen = 'second' }
         spies.seq = { kind = 'sequence', every = '10ms', count = 3 }
         stones.home = { kind = 'bridge', from = 'seq', to = 'ranger' }
         stones.history = { kind = 'store', from = 'home' }",
    );
    let export = |flags: &[&str]| {
        let output = cluster.run(&[&["export", "--out", "-", "--json"], flags].concat());
        records(&String::from_utf8(output.stdout).unwrap())
    };
    until("every record is stored", || (export(&[]).len() == 6).then_some(()));
    let chosen: Vec<_> = export(&["--on", "chosen"]).iter().map(|it| json!([it["host"], it["seq"]])).collect();
    assert_eq!(chosen, [0, 1, 2].map(|seq| json!(["cn2", seq])));
}

#[test]
fn an_export_that_lacks_a_damaged_block_fails_and_one_of_no_known_host_says_so() {
    let mut rows = BatchBuilder::new(Schema::new("t", [Field::gauge("x", Type::U64)]).unwrap());
    ["a", "b"].into_iter().for_each(|host| _ = rows.row(Stamp::event(Time(START), host)).push(1));
    let stopped = Stopped::with([rows.finish()]);
    let said = stopped.run(&["export", "t", "--on", "compute", "-o", "-"]).stderr;
    assert!(String::from_utf8(said).unwrap().contains("--on means the hosts compute"));
    let db = rusqlite::Connection::open(stopped.path().join(DIRECTORY).join("history.db")).unwrap();
    db.execute("UPDATE blocks SET data = x'00' WHERE id = 1", []).unwrap();
    stopped.refuses(&["export", "t", "-o", "t.csv"], "is damaged");
    assert_eq!(std::fs::read_to_string(stopped.path().join("t.csv")).unwrap().lines().count(), 2);
}

#[test]
fn a_backup_is_of_the_ranger_though_a_run_shares_its_directory() {
    let (cluster, _ranger) = Cluster::start(&[]);
    let graph = "[spies.load]\non = 'ranger'\n[stones.kept]\nkind = 'store'\nfrom = 'load'";
    cluster.deploy(graph);
    let _run = cluster.spawn(&["run", cluster.write("run.toml", graph)]);
    until("both keep history", || {
        ["run", "ranger"].iter().all(|it| cluster.dir().join(it).join("history/kept.db").exists()).then_some(())
    });
    assert!(cluster.json(&["backup", "copy"])["from"].as_str().unwrap().ends_with("ranger/history"));
}
