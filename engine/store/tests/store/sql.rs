//! SQL over history.

use std::time::Duration;

use cairn_proto::{BatchBuilder, Field, Schema, Stamp, Type};
use cairn_store::{Limit, Retention, Writer};
use serde_json::json;

use crate::{Place, ask, at, commit, load};

/// Four hosts with three full blocks each, and ten more seconds that are still recent.
fn cluster() -> (Place, Writer) {
    let place = Place::new();
    place.fill([load(1..=4, 0..1800)]);
    let mut writer = place.writer();
    commit(&mut writer, [load(1..=4, 1800..1810)]);
    (place, writer)
}

#[test]
fn conditions_skip_blocks_and_give_what_a_full_pass_gives() {
    let (place, _writer) = cluster();
    for (condition, rows, blocks) in [
        ("1", 7240, 16),
        ("host = 'cn2'", 1810, 4),
        ("host IN ('cn1', 'cn3', 'none')", 3620, 8),
        ("host MATCH 'cn[2-3]' AND n < 1800", 3600, 10),
        ("host LIKE 'CN4' AND time < '2026-01-01 00:30'", 1800, 3),
        ("time >= '2026-01-01T00:10:00Z' AND time < '2026-01-01T00:20:00Z'", 2400, 4),
        ("time > '2026-01-01T00:09:59Z' AND time <= '2026-01-01T01:10:00+01:00'", 4, 4),
        ("time = 1767225605", 4, 4),
        ("time BETWEEN '2026-01-01' AND '2026-01-01 00:00:01' AND host = 'cn1'", 2, 1),
        ("time > ago('1s') OR time = NULL", 0, 0),
        ("n = 600", 4, 8),
        ("n >= 1199.5 AND level > 3", 610, 6),
        ("level < 1", 0, 7),
        ("state = 'odd'", 1, 5),
        ("state = 'ODD' COLLATE NOCASE", 1, 16),
        ("n = '600'", 4, 16),
        ("host = 'cn1' OR time < '2026-01-01 00:00:10'", 1840, 7),
    ] {
        let history = place.history();
        let found = ask(&history, &format!("SELECT count(*), total(n) FROM load WHERE {condition}")).unwrap();
        assert_eq!((&found[0][0], history.blocks_read()), (&json!(rows), blocks), "{condition}");
        let unaided = format!("SELECT count(*), total(n) FROM load WHERE CASE WHEN {condition} THEN 1 END");
        assert_eq!(found, place.ask(&unaided), "{condition}");
    }
}

#[test]
fn helpers_bucket_time_and_list_tables_with_their_units() {
    let (place, _writer) = cluster();
    let buckets = place.ask("SELECT bucket(time, '20m'), count(*), quantile(n, 0.5), stddev(level), max(_interval) FROM load WHERE host = 'cn1' GROUP BY 1");
    assert_eq!(
        buckets,
        json!([["2026-01-01T00:00:00Z", 1200, 599.0, 0.0, 1.0], ["2026-01-01T00:20:00Z", 610, 1504.0, 0.0, 1.0]])
    );
    assert_eq!(
        place.ask("SELECT strftime('%H:%M', max(time)), sqrt(-1), pow(2, 3) FROM load"),
        json!([["00:30", null, 8.0]])
    );
    let tables = place.ask("SELECT name, store, records, first, last FROM cairn_tables");
    assert_eq!(tables, json!([["load", "history", 7240, "2026-01-01T00:00:00Z", "2026-01-01T00:30:09Z"]]));
    assert_eq!(
        place.ask("SELECT name, type, unit FROM cairn_columns WHERE unit NOT NULL"),
        json!([["level", "f64", "W"]])
    );
    let joined = "SELECT count(*), sum(a.level * b.level) FROM load a JOIN load b USING (time, host) WHERE a.n < 100";
    assert_eq!(place.ask(joined), json!([[400, 3000.0]]));
}

#[test]
fn fields_come_and_go_and_odd_names_stay_names() {
    let place = Place::new();
    let record = |stream, second, fields: &[(&str, Type)], fill: &dyn Fn(&mut cairn_proto::Row<'_>)| {
        let mut rows =
            BatchBuilder::new(Schema::new(stream, fields.iter().map(|&(name, ty)| Field::gauge(name, ty))).unwrap());
        fill(&mut rows.row(Stamp::event(at(second), "a \"b\"\n'c")));
        rows.finish()
    };
    place.fill([
        record("levels.hot", 0, &[("x", Type::U64), ("Time", Type::Str)], &|row| {
            _ = row.push(u64::MAX).push("2026-01-01T00:00:00.000000000Z")
        }),
        record("levels.hot", 1, &[("\"); --", Type::Bool), ("x", Type::Str), ("X", Type::F64)], &|row| {
            _ = row.push(true).push("007").push(1.0)
        }),
    ]);
    let names: Vec<_> = place.history().tables()[0].columns.iter().map(|column| column.name.clone()).collect();
    assert_eq!(names, ["x", "Time_2", "\"); --", "X_2"]);
    assert_eq!(
        place.ask("SELECT * FROM levels_hot WHERE host = 'a \"b\"\n''c' ORDER BY time"),
        json!([
            ["2026-01-01T00:00:00Z", "a \"b\"\n'c", u64::MAX as f64, "2026-01-01T00:00:00.000000000Z", null, null],
            ["2026-01-01T00:00:01Z", "a \"b\"\n'c", "007", null, true, 1.0],
        ])
    );
    assert_eq!(place.ask("SELECT count(*) FROM levels_hot WHERE X_2 > 0"), json!([[1]]));
}

#[test]
fn a_revised_window_counts_once() {
    let place = Place::new();
    let fields = [
        Field::key("k", Type::Str),
        Field::gauge("n", Type::U64),
        Field::gauge("complete", Type::Bool),
        Field::gauge("revision", Type::U64),
    ];
    let mut rows = BatchBuilder::new(Schema::new("sums", fields).unwrap());
    (0..20).for_each(|second| {
        ["a", "b"]
            .into_iter()
            .for_each(|key| _ = rows.row(Stamp::event(at(second), "ranger")).push(key).push(10).push(false).push(0))
    });
    place.fill([rows.finish()]);
    for (n, revision) in [(12, Some(1)), (15, Some(2)), (1, None)] {
        rows.row(Stamp::event(at(3), "ranger")).push("a").push(n).push(true).push(revision);
    }
    let mut writer = place.writer();
    commit(&mut writer, [rows.finish()]);
    assert_eq!(place.ask("SELECT k, sum(n) FROM sums GROUP BY 1"), json!([["a", 206], ["b", 200]]));
    assert_eq!(place.ask("SELECT count(*) FROM sums WHERE n = 10 AND k = 'a'"), json!([[19]]));
}

#[test]
fn a_stream_in_two_stores_must_be_named_in_full() {
    let place = Place::new();
    place.fill([load(1..=1, 0..5)]);
    commit(&mut Writer::open(&place.dir().join("long-term.db"), Retention::default()).unwrap(), [load(1..=1, 0..3)]);
    assert_eq!(
        place.ask("SELECT (SELECT count(*) FROM history__load), count(*) FROM long_term__load"),
        json!([[5, 3]])
    );
    assert_eq!(
        ask(&place.history(), "SELECT * FROM load").unwrap_err(),
        "several stores have `load`; say which: history__load, long_term__load"
    );
}

#[test]
fn a_query_can_change_nothing_and_its_mistakes_are_named() {
    let (place, _writer) = cluster();
    let stray = place.dir().join("stray");
    let (attach, vacuum) = (format!("ATTACH '{}' AS x", stray.display()), format!("VACUUM INTO '{}'", stray.display()));
    for (sql, cause) in [
        ("DELETE FROM load", "read-only"),
        ("CREATE TABLE t (x)", "read-only"),
        ("PRAGMA writable_schema = 1", "read-only"),
        (&attach, "read-only"),
        (&vacuum, "read-only"),
        ("SELECT load_extension('x')", "read-only"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("", "empty"),
        ("SELECT * FROM laod", "did you mean `load`"),
        ("SELECT levle FROM load", "did you mean `level`"),
        ("SELECT \"levle\" FROM load", "no such column"),
        ("SELECT * FROM load WHERE time > 'yesterday'", "`yesterday` is not a time"),
        ("SELECT * FROM load WHERE time != '1/2/2026'", "`1/2/2026` is not a time"),
        ("SELECT * FROM load WHERE time > 2026", "`2026` is not a time"),
        ("SELECT bucket(time, 5) FROM load", "like '5m'"),
        ("SELECT * FROM load WHERE host MATCH 'cn[1'", "`[`"),
        ("SELECT zeroblob(1e9)", "too big"),
    ] {
        let error = ask(&place.history(), sql).expect_err(sql);
        assert!(error.contains(cause), "{sql}: {error}");
    }
    assert!(!stray.exists());
}

#[test]
fn a_query_that_would_never_end_is_stopped() {
    let endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT count(*) FROM n";
    let error = Place::new().history().query(endless, Limit::new(Duration::from_millis(50)), |_| true).unwrap_err();
    assert!(error.0.starts_with("the query took longer than 50ms"), "{error}");
}

#[test]
fn a_query_that_cannot_mean_what_it_says_gets_a_warning() {
    let place = Place::new();
    place.fill([load(1..=2, 0..5)]);
    for (sql, words) in [
        ("SELECT max(time) - min(time) FROM load", "seconds(time)"),
        ("SELECT count(*) FROM load WHERE host MATCH 'compute'", "knows no groups"),
    ] {
        let history = place.history();
        assert_eq!(ask(&history, sql), Ok(json!([[0]])));
        assert!(history.warnings()[0].contains(words), "{sql}");
    }
}
