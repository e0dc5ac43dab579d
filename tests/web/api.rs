//! What the routes answer.

use std::io::Read;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Process, assert_has, has, until};
use crate::site::{Door, GRAPH, MARKUP, Site};

fn column(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

/// Waits until the heat map has these values.
#[track_caller]
fn heat_becomes(frames: &mut impl Iterator<Item = Value>, hosts: &mut Vec<Value>, wanted: impl Fn(&Value) -> bool) {
    until("the heat map has the values", || {
        let frame = frames.next().unwrap();
        hosts.extend(frame["hosts"].as_array().unwrap().clone());
        let names = hosts.iter().map(|host| host.as_str().unwrap());
        wanted(&Value::from_iter(names.zip(frame["values"].as_array().unwrap().clone()))).then_some(())
    });
}

#[track_caller]
fn heat_is(door: &Door, query: &str, wanted: impl Fn(&Value) -> bool) {
    heat_becomes(&mut door.lines(&format!("heat?{query}"), None), &mut Vec::new(), wanted);
}

#[test]
fn the_heat_map_has_each_hosts_newest_value_and_forgets_one_that_is_not_renewed() {
    let site = Site::new();
    let door = &site.viewer;
    heat_is(door, "stream=level&field=value&reduce=sum", |values| *values == json!({ "cn1": 30.0, "cn2": 270.0 }));
    heat_is(door, "stream=level&field=value&reduce=mean&on=left", |values| *values == json!({ "cn1": 10.0 }));
    heat_is(door, "stream=level&field=value&where=value%3E50", |values| *values == json!({ "cn2": 90.0 }));
    heat_is(door, "stream=cpu&field=total&of=total", |values| *values == json!({ "cn1": 100.0, "cn2": 100.0 }));
    // The counter is never this small.
    let cpus = std::fs::read_to_string("/proc/stat").unwrap().matches("cpu").count() as f64 - 1.0;
    heat_is(door, "stream=cpu&field=total", |it| {
        it["cn1"].as_f64().is_some_and(|rate| (rate / cpus - 1000.0).abs() < 200.0)
    });

    let (mut frames, mut hosts) = (door.lines("heat?stream=level&field=value", None), Vec::new());
    heat_becomes(&mut frames, &mut hosts, |values| *values == json!({ "cn1": 10.0, "cn2": 90.0 }));
    site.cluster.ok(&["spy", "disable", "count", "--on", "cn2"]);
    heat_becomes(&mut frames, &mut hosts, |values| *values == json!({ "cn1": 10.0, "cn2": null }));
    drop(frames);
    until("the subscriptions have ended", || (site.subscriptions() == 0).then_some(()));
}

#[test]
fn a_slow_spys_first_values_come_from_history() {
    let site = Site::bare();
    let _patrol = site.cluster.patrol("cn1", &[]);
    site.cluster.deploy(
        "spies.mem.every = '30d'\nstones.up = { kind = 'bridge', from = 'mem', to = 'ranger' }\nstones.kept = { kind = 'store', from = 'up' }",
    );
    let sql = Some(json!({ "sql": "SELECT total FROM mem" }));
    let total = until("it is stored", || site.viewer.ask("query", sql.clone()).1["rows"][0][0].as_f64());
    assert_eq!(
        site.viewer.lines("heat?stream=mem&field=total&reduce=sum", None).next().unwrap()["values"],
        json!([total])
    );
}

#[test]
fn hosts_have_their_states_alerts_zooms_and_jobs() {
    let mut site = Site::new();
    site.begin("7", &["cn2"]);
    site.admin.ok("zoom", Some(json!({ "zoom": "closer", "action": "start", "job": "7" })));
    let hosts = |query: &str| site.viewer.ok(&format!("hosts{query}"), None)["hosts"].clone();
    let all = hosts("");
    assert_eq!(
        (column(&all, "host"), column(&all, "state")),
        (json!(["cn1", "cn2", "cn3"]), json!(["up", "up", "absent"]))
    );
    assert_eq!(column(&all, "jobs"), json!([[], ["7"], []]));
    assert_eq!(
        (column(&all[1]["alerts"], "alert"), column(&all[1]["zooms"], "zoom")),
        (json!(["hot"]), json!(["closer"]))
    );
    assert_eq!((&all[0]["alerts"], &all[0]["zooms"]), (&json!([]), &json!([])));
    assert_has(
        &site.cluster.ok(&["status"]).split_whitespace().collect::<Vec<_>>().join(" "),
        "ALERT HOSTS SINCE hot cn2 20",
    );
    for (query, chosen) in
        [("?on=left", json!(["cn1"])), ("?on=cn[2-9]&job=7", json!(["cn2"])), ("?on=left&job=7", json!([]))]
    {
        assert_eq!(column(&hosts(&query.replace('[', "%5B").replace(']', "%5D")), "host"), chosen);
    }
    let rate = || site.viewer.ok("flows", None)["rates"]["level"].as_f64();
    until("both hosts have measured 6 records a second", || rate().filter(|rate| (rate - 12.0).abs() < 0.5));
    site.patrols[0].signal(Signal::KILL);
    site.patrols[0].wait();
    until("it is silent", || (site.viewer.ok("hosts", None)["hosts"][0]["state"] == "silent").then_some(()));
}

#[test]
fn a_chart_has_no_more_steps_than_asked_and_keeps_its_gap_and_a_query_is_exact() {
    let site = Site::new();
    let chart = site.viewer.ok("chart?table=past&field=watts&from=2026-01-01&to=2026-01-02&steps=24", None);
    let hours = (0..24).map(|hour| (!(10..14).contains(&hour)).then_some(100.0 + f64::from(hour)));
    assert_eq!(column(&chart["series"], "max"), json!([Vec::from_iter(hours)]));
    let share = || site.viewer.ok("chart?table=cores&field=total&of=total&on=cn1&key=cpu%3D0&from=1m&steps=1", None);
    let share = until("there is a rate", || share()["series"].get(0).cloned());
    assert_eq!(
        (&share["unit"], &share["mean"], &share["keys"]),
        (&json!("%"), &json!([100.0]), &json!({ "cpu": "0" }))
    );

    let sql = "SELECT 9007199254740993 AS n, watts, note FROM past WHERE host = 'other'";
    let result = site.viewer.ok("query", Some(json!({ "sql": sql })));
    assert_eq!(
        (&result["rows"], &result["truncated"]),
        (&json!([[9007199254740993_u64, null, MARKUP]]), &json!(false))
    );
    let many = "SELECT * FROM past UNION ALL SELECT * FROM past ORDER BY 1, 2";
    let result = site.viewer.ok("query", Some(json!({ "sql": many })));
    assert_eq!((result["rows"].as_array().unwrap().len(), &result["truncated"]), (10_000, &json!(true)));
    let csv = |sql: &str| {
        let mut text = String::new();
        let response = site.viewer.send("/api/v1/query", Some(json!({ "sql": sql, "format": "csv" })));
        response.into_body().into_reader().read_to_string(&mut text).map(|_| text)
    };
    assert_eq!(csv(many).unwrap(), site.cluster.ok(&["query", "--csv", many]));
    let fails_late = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, json(iif(i < 200000, '1', 'x')) FROM n";
    assert!(csv(fails_late).is_err(), "a part must not pass for the whole");
}

#[test]
fn a_wrong_request_is_refused_with_its_cause_and_changes_nothing() {
    let site = Site::new();
    let log = site.cluster.json(&["log"]);
    for (path, body, status, cause) in [
        ("subscribe?stream=cpuu", None, 400, "did you mean `cpu`?"),
        ("subscribe?stream=cpu&where=nothing%3E1", None, 400, "the condition is wrong"),
        ("subscribe?stream=cpu&hosts=cn1", None, 400, "unknown field `hosts`"),
        ("heat?stream=mem&field=usde", None, 400, "did you mean `used`?"),
        ("heat?stream=cpu&field=busy&of=running", None, 400, "is a counter"),
        ("chart?table=cpu&field=busy&of=running", None, 400, "is a counter"),
        ("chart?table=cpu&field=busy&from=soon", None, 400, "`from`:"),
        ("chart?table=cpu&field=busy&steps=0", None, 400, "from 1 to 10000"),
        ("hosts?on=cn%5B1-", None, 400, "a `[` is not closed"),
        ("job?id=1", None, 400, "history has no job"),
        ("nothing", None, 404, "/openapi.json"),
        ("deploy", None, 405, "Method Not Allowed"),
        ("query", Some(json!({ "sql": "DELETE FROM cpu", "format": "csv" })), 400, "SELECT"),
        ("switch", Some(json!({ "spy": "cpu", "action": "disable", "hosts": "cn1" })), 422, "unknown field `hosts`"),
        ("switch", Some(json!({ "spy": "cpu", "action": "disable", "on": "" })), 400, "the list of hosts is empty"),
        ("switch", Some(json!({ "spy": "cpu", "action": "enable", "every": "5" })), 422, "has no unit"),
        ("deploy", Some(json!({ "text": "version = 1", "base": 7 })), 409, "graph 1 has been deployed meanwhile"),
        ("deploy", Some(json!({ "text": "" })), 400, "the graph file is empty"),
    ] {
        let answer = site.admin.ask(path, body);
        assert_eq!(answer.0, status, "{path}: {}", answer.1);
        assert_has(answer.1["error"].as_str().unwrap(), cause);
    }
    assert_eq!(site.cluster.json(&["log"]), log);
}

#[test]
fn a_subscription_follows_its_stream_to_other_hosts_and_says_why_it_ends() {
    let site = Site::bare();
    let _patrols = ["cn1", "cn2"].map(|name| site.cluster.patrol(name, &[]));
    let graph = |host: &str| format!("[spies.count]\nkind = 'sequence'\nevery = '20ms'\non = '{host}'");
    site.cluster.deploy(&graph("cn1"));
    let mut lines = site.viewer.lines("subscribe?stream=count&where=seq%252%3D%3D0", None).take(2000);
    assert_eq!(lines.next().unwrap(), json!({ "notice": "start", "unreachable": "" }));
    site.cluster.deploy(&graph("cn2"));
    let moved =
        Vec::from_iter(lines.by_ref().filter(|line| line["host"] == "cn2").take(3).map(|line| line["seq"].clone()));
    assert_eq!(moved, [0, 2, 4]);
    site.cluster.deploy("version = 1");
    assert_eq!(lines.last().unwrap(), json!({ "notice": "end", "why": "a deploy has removed the stream `count`" }));
}

#[test]
fn the_sink_in_python_gets_every_hosts_records() {
    if !has("python3") {
        return;
    }
    let mut site = Site::new();
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/http_sink.py");
    let start = |stream| {
        Process::start(
            &mut site.cluster.command(program, &[&site.viewer.url, "ranger/web-viewer.token", stream, "value"]),
        )
    };
    let (mut wrong, sink) = (start("levle"), start("level"));
    assert!(!wrong.wait().success() && wrong.log().contains("did you mean `level`?"), "{}", wrong.log());
    until("both have come", || {
        (sink.stdout().contains("Z cn1 10\n") && sink.stdout().contains("Z cn2 90\n")).then_some(())
    });
    site.ranger.stop();
    assert_eq!(sink.stdout().lines().count(), 2);
}

#[test]
fn a_jobs_traces_are_read_only_where_the_ranger_may_read() {
    let (site, elsewhere) = (Site::new(), tempfile::tempdir().unwrap());
    site.run_traced("1", "traces");
    site.run_traced("2", elsewhere.path().to_str().unwrap());
    let trace = site.viewer.ok("job/trace?id=1", None);
    assert_eq!(trace["findings"], site.cluster.json(&["trace", "report", "traces"])["findings"]);
    assert_eq!(column(&trace["findings"], "kind"), json!(["small_writes"]));
    assert_has(site.viewer.ask("job/trace?id=2", None).1["error"].as_str().unwrap(), "--allow-read");
    let foreign = elsewhere.path().read_dir().unwrap().flatten().find(|it| it.path().is_file()).unwrap().path();
    std::fs::copy(&foreign, site.cluster.dir().join("traces/copied.trace")).unwrap();
    assert_eq!(site.viewer.ok("job/trace?id=1", None), trace, "another job's trace must be left out");
    std::os::unix::fs::symlink(foreign, site.cluster.dir().join("traces/linked.trace")).unwrap();
    assert_has(site.viewer.ask("job/trace?id=1", None).1["error"].as_str().unwrap(), "--allow-read");
}

#[test]
fn a_hosts_charts_are_those_of_its_spies_and_read_their_past_where_it_is_kept() {
    let site = Site::new();
    let graph = GRAPH.replace("mem = {}", "mem = { on = 'cn2' }").replace("\"cores\", \"mem\"", "\"mem\"");
    site.cluster.deploy(&graph.replace("cores = {}", "load = {}").replace(", cores = \"50ms\"", ""));
    let panels = site.viewer.ok("panels?on=cn1", None)["panels"].clone();
    let of =
        |title: &str| panels.as_array().unwrap().iter().find(|it| it["title"] == title).map(|it| it["table"].clone());
    assert_eq!(
        ["CPU use", "Load", "Memory", "level · value"].map(of),
        [Some(json!("cpu")), Some(json!(null)), None, Some(json!("level"))]
    );
}
