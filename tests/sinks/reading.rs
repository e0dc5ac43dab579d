//! Reading back from a server: `cairn plot --prometheus`, and the shipped graph with its dashboard.

use std::path::Path;

use cairn_runtime::sinks::http::{Client, Keys};
use serde_json::{Value, json};

use crate::harness::{Cluster, until};
use crate::receivers::prometheus;
use crate::rig::{Rig, Victoria};
use crate::servers::program;

/// A minute of two names on two hosts. `n2` is silent from 20 s to 40 s.
fn minute() -> Vec<Value> {
    let rows = (0..60u64).flat_map(|time| [(time, "n1", "a \"b\"\n"), (time, "n1", "c"), (time, "n2", "c")]);
    let heard = rows.filter(|&(time, host, _)| host == "n1" || !(20..40).contains(&time));
    let row = |(time, host, name): (u64, &str, &str)| {
        let (level, sent) = ((time * 7 % 10) as f64 + 0.5, time * 100 * name.len() as u64);
        json!({"time": time, "host": host, "name": name, "level": level, "sent": sent})
    };
    heard.map(row).collect()
}

/// Writes [`minute`] to a store and through `sink`, and requires the same charts of both. `server` has the flags.
fn same_charts(rig: &Rig, sink: &str, server: &[&str]) {
    let records = minute();
    rig.feed("keys = ['name']\ncounters = ['sent']", &records, &[("far", sink), ("near", "kind = 'store'")]);
    for name in ["far", "near"] {
        rig.written(name, records.len());
    }
    let [from, to] = [0, 60].map(|seconds| (rig.start / 1000 + seconds).to_string());
    let chart = |args: &[&str], source: &[&str]| {
        let output =
            rig.cluster.run(&[&["plot", "job", "--json", "--from", &from, "--to", &to], args, source].concat());
        serde_json::from_slice::<Value>(&output.stdout).map_or(json!([]), |mut chart| chart["series"].take())
    };
    let count = |series: &Value| series.as_array().unwrap().len();
    until("the server shows its samples", || (count(&chart(&["level", "sent"], server)) == 6).then_some(()));

    let silent = chart(&["level", "--steps", "6", "--on", "n2"], server);
    assert_eq!([&silent[0]["mean"], &silent[0]["max"]], [5.0, 9.5].map(|x| json!([x, x, null, null, x, x])).each_ref());
    let rates = chart(&["sent", "--steps", "6", "--where", "name=a \"b\"\n"], server);
    assert_eq!((count(&rates), &rates[0]["mean"][3], &rates[0]["unit"]), (1, &json!(600.0), &json!("1/s")));
    for args in [["level", "--steps", "6"], ["level", "--steps", "60"], ["sent", "--steps", "60"]] {
        assert_eq!(chart(&args, server), chart(&args, &[]), "{args:?}");
    }

    let output = rig.cluster.run(&[&["plot", "job", "levl"], server].concat());
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("did you mean `level`"));
}

#[test]
fn a_chart_from_victoria_metrics_is_the_one_from_the_store() {
    let Some(program) = program("victoria-metrics") else { return };
    let (rig, victoria) = (Rig::start(), Victoria::new());
    let _server = victoria.start(&program, rig.cluster.dir());
    let url = format!("http://127.0.0.1:{}", victoria.http);
    same_charts(&rig, &format!("kind = 'remote_write'\nurl = '{url}/api/v1/write'"), &["--prometheus", &url]);
}

#[test]
fn a_chart_from_prometheus_is_the_one_from_the_store() {
    let rig = Rig::start();
    let Some((_server, _, sink)) = prometheus(&rig) else { return };
    let url = sink.split('\'').find_map(|text| text.strip_suffix("/api/v1/write")).unwrap();
    let tls = ["--ca-file", "ca.pem", "--cert-file", "client.pem", "--key-file", "client.key", "--prometheus", url];
    same_charts(&rig, &sink, &[&tls[..], &["--user", "cairn", "--password-file", "password"]].concat());

    let output = rig.cluster.run(&[&["plot", "job", "level"], &tls[..]].concat());
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("check the credentials"));
}

#[test]
fn the_scale_out_graph_fills_every_panel_of_its_dashboard() {
    let Some(program) = program("victoria-metrics") else { return };
    let shipped = |name| std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("graphs").join(name));
    let ((cluster, _ranger), victoria) = (Cluster::start(&[]), Victoria::new());
    let _server = victoria.start(&program, cluster.dir());
    let _relay = cluster.patrol("agg1", &["--listen", "127.0.0.1:0"]);
    let _patrol = cluster.patrol("cn0001", &["--allow-read", "."]);

    // A container may have no port or disk of its own.
    std::fs::create_dir_all(cluster.dir().join("node/proc/net")).unwrap();
    cluster.write("node/proc/net/dev", &format!("Inter-|\n face |\n  eth0: {}\n", "1 ".repeat(16)));
    cluster.write("node/proc/diskstats", "8 0 sda 1 1 1 1 1 1 1 1 0 1 1\n");
    let address = format!("127.0.0.1:{}", victoria.http);
    let mut graph = shipped("scale-out.toml").unwrap().replace("127.0.0.1:8428", &address);
    for spy in ["[spies.net]", "[spies.disk]"] {
        graph = graph.replace(spy, &format!("{spy}\nroot = 'node'"));
    }
    let faster = [("every = \"10s\"", "every = '200ms'"), ("flush = \"10s\"", "flush = '200ms'"), ("\"1m\"", "'1s'")];
    let graph = faster.iter().fold(graph, |graph, (slow, fast)| graph.replace(slow, fast)).replace("\"30s\"", "'1s'");
    cluster.deploy(graph.split("[[tests]]").next().unwrap());

    let client = Client::new(&Keys::new(format!("http://{address}"))).unwrap();
    let dashboard: Value = serde_json::from_str(&shipped("scale-out.grafana.json").unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap().replace("$host", "cn0001")).collect();
    assert!(queries.len() >= 10);
    for query in queries {
        until(&format!("`{query}` has a value"), || {
            let reply = client.get("/api/v1/query", &[("query", &query)], 1 << 20).unwrap();
            assert_eq!(reply.status, 200, "{query}: {}", reply.reason);
            let reply: Value = serde_json::from_slice(&reply.body).unwrap();
            reply["data"]["result"][0]["value"][1].as_str()?.parse::<f64>().ok().filter(|value| value.is_finite())
        });
    }
    let sql = ["query", "--json", "SELECT DISTINCT hosts, expected FROM cluster"];
    let summary = until("the ranger has a summary", || Some(cluster.run(&sql).stdout).filter(|rows| !rows.is_empty()));
    assert_eq!(serde_json::from_slice::<Value>(&summary).unwrap(), json!({"hosts": 1, "expected": 4096}));
}
