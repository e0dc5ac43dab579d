//! What is written to a real database reads back the same.

use std::collections::{BTreeMap, BTreeSet};

use cairn_runtime::sinks::http::{Client, Keys};
use cairn_runtime::sinks::metrics::hash;
use cairn_runtime::sinks::secret::Secret;
use serde_json::{Value, json};

use crate::harness::{Process, until};
use crate::rig::{Rig, Sample, Victoria, noted, samples};
use crate::servers::{self, certificates, free_port, program};

const PASSWORD: &str = "open sesame";
const PASSWORD_BCRYPT: &str = "$2b$04$3MtxUPU1yoV2VzU4fJ9fyOmQyUvjFhsCEWxHcAa5IMtG2bSI8WK8y";
const LOGIN: &str = "ca_file = 'ca.pem'\nuser = 'cairn'\npassword = { file = 'password' }";

/// Names that users choose. `x_y` is what its neighbours would turn into.
const NAMES: [&str; 7] = ["run \"b\",c=1", "x\ny", "x_y", "x y", "d\\", "", "größe"];
const KEYS: &str = "keys = ['name']\ncounters = ['sent']";

fn jobs() -> Vec<Value> {
    let job = |(n, name)| {
        json!({"time": n, "name": name, "load": n as f64 - 0.5, "sent": 4_000_000_000 + n, "up": n % 2 == 0,
               "cores": [n, null, 7], "spare": null, "state": "a \"b\"\n\\"})
    };
    NAMES.iter().enumerate().map(job).collect()
}

/// The samples of [`jobs`], for a sink that gives a counter this name, and writes names with `rename`.
fn expected(rig: &Rig, prefix: &str, counter: &str, rename: fn(&str) -> String, db: Option<&str>) -> BTreeSet<Sample> {
    let mut samples = BTreeSet::new();
    for (n, name) in NAMES.iter().enumerate() {
        for (metric, index, value) in [
            ("load", "", n as f64 - 0.5),
            (counter, "", 4e9 + n as f64),
            ("up", "", ((n + 1) % 2) as f64),
            ("cores", "0", n as f64),
            ("cores", "2", 7.0),
        ] {
            let name = rename(name);
            let mut labels =
                BTreeMap::from([("host", "n1"), ("name", &name), ("index", index), ("db", db.unwrap_or(""))]);
            labels.retain(|_, value| !value.is_empty());
            let time = rig.start + 1000 * n as i64;
            samples.insert((format!("{prefix}_job_{metric}"), json!(labels).to_string(), time, value.to_string()));
        }
    }
    samples
}

fn in_influx(name: &str) -> String {
    match name {
        "x\ny" => format!("x_y_{}", hash(name)),
        "d\\" => format!("d__{}", hash(name)),
        _ => name.into(),
    }
}

fn in_opentsdb(name: &str) -> String {
    match name {
        "run \"b\",c=1" => format!("run__b__c_1_{}", hash(name)),
        "x y" => format!("x_y_{}", hash(name)),
        _ => in_influx(name),
    }
}

/// Writes the certificates and the password, and gives the keys of a client that uses them.
fn login(rig: &Rig, port: u16) -> Keys {
    let dir = rig.cluster.dir();
    certificates(dir);
    rig.cluster.write("password", &format!("{PASSWORD}\n"));
    Keys {
        ca_file: Some(dir.join("ca.pem")),
        cert_file: Some(dir.join("client.pem")),
        key_file: Some(dir.join("client.key")),
        user: Some("cairn".into()),
        password: Some(Secret::File(dir.join("password"))),
        ..Keys::new(format!("https://127.0.0.1:{port}"))
    }
}

/// A Prometheus that wants a client's certificate and a password, with a reader's keys and a sink's.
pub fn prometheus(rig: &Rig) -> Option<(Process, Keys, String)> {
    let (program, port) = (program("prometheus")?, free_port());
    let reader = login(rig, port);
    rig.cluster.write("empty.yml", "{}");
    let tls = "cert_file: server.pem, key_file: server.key, client_ca_file: ca.pem, \
               client_auth_type: RequireAndVerifyClientCert";
    rig.cluster
        .write("web.yml", &format!("tls_server_config: {{{tls}}}\nbasic_auth_users: {{cairn: '{PASSWORD_BCRYPT}'}}"));
    let listen = format!("--web.listen-address=127.0.0.1:{port}");
    let files = ["--config.file=empty.yml", "--web.config.file=web.yml", "--storage.tsdb.path=tsdb"];
    let args = [&files[..], &[&listen, "--web.enable-remote-write-receiver"]].concat();
    let server = servers::start(&program, rig.cluster.dir(), port, &args);
    server.logs("Server is ready");
    let url = format!("https://127.0.0.1:{port}/api/v1/write");
    let sink =
        format!("kind = 'remote_write'\nurl = '{url}'\ncert_file = 'client.pem'\nkey_file = 'client.key'\n{LOGIN}");
    Some((server, reader, sink))
}

#[test]
fn prometheus_holds_the_same_values_and_only_from_a_sink_with_the_right_keys() {
    let rig = Rig::start();
    let Some((_server, reader, sink)) = prometheus(&rig) else { return };
    rig.cluster.write("wrong", "not the password");
    let wrong = [
        ("password", sink.replace("'password' }", "'wrong' }"), "401 Unauthorized"),
        ("authority", sink.replace("'ca.pem'", "'client.pem'"), "UnknownIssuer"),
        ("key", sink.replace("client.key", "server.key"), "cannot use server.key with client.pem"),
        (
            "plain",
            format!("kind = 'remote_write'\n{}", sink.lines().nth(1).unwrap().replace("https", "http")),
            "https://",
        ),
    ];
    let sinks = [("good", sink.as_str())].into_iter().chain(wrong.iter().map(|(name, keys, _)| (*name, keys.as_str())));
    rig.feed(KEYS, &jobs(), &sinks.collect::<Vec<_>>());
    let notes = rig.written("good", NAMES.len());
    assert_eq!(notes, [("omitted `state` of `job`: it is text and not a key".into(), 7)].into());
    assert_eq!(samples(&reader, "cairn_.*"), expected(&rig, "cairn", "sent_total", str::to_owned, None));
    for (name, _, words) in wrong {
        assert_eq!(rig.troubled(name, words)["written"], 0);
    }
}

#[test]
fn a_sample_that_prometheus_refuses_costs_no_other_sample_of_its_request() {
    let rig = Rig::start();
    let Some((_server, reader, sink)) = prometheus(&rig) else { return };
    rig.feed("", &[json!({"time": 100, "host": "ahead", "v": 1})], &[("first", &sink)]);
    rig.written("first", 1);
    let host = |n| if n == 3 || n == 30 { "ahead" } else { "n1" };
    let records: Vec<_> = (0..40).map(|n| json!({"time": n, "host": host(n), "v": n})).collect();
    rig.feed("", &records, &[("second", &sink)]);
    let reason = "dropped samples: the server answered 400 Bad Request: out of order sample";
    assert_eq!(rig.written("second", 40), [(reason.into(), 2)].into());
    assert_eq!(samples(&reader, "cairn_job_v").len(), 1 + 38);
}

#[test]
fn victoria_metrics_holds_the_same_values_by_every_protocol() {
    let Some(program) = program("victoria-metrics") else { return };
    let (rig, victoria) = (Rig::start(), Victoria::new());
    let _server = victoria.start(&program, rig.cluster.dir());
    let sinks = victoria.sinks();
    // It would store the text of a line as the number 0.
    let mut jobs = jobs();
    jobs.iter_mut().for_each(|job| job["state"] = Value::Null);
    rig.feed(KEYS, &jobs, &sinks.each_ref().map(|(name, keys)| (*name, keys.as_str())));
    for (sink, expected, renamed) in [
        ("write", expected(&rig, "write", "sent_total", str::to_owned, None), 0),
        ("one", expected(&rig, "one", "sent", in_influx, Some("site")), 2),
        ("two", expected(&rig, "two", "sent", in_influx, None), 2),
        ("telnet", expected(&rig, "telnet", "sent_total", in_opentsdb, None), 4 * 5),
        ("put", expected(&rig, "put", "sent_total", in_opentsdb, None), 4 * 5),
    ] {
        let notes = rig.written(sink, NAMES.len());
        assert_eq!((noted(&notes, "renamed tag values"), noted(&notes, "")), (renamed, renamed), "{notes:?}");
        let read = || Some(victoria.samples(&format!("{sink}_.*"))).filter(|found| found.len() >= expected.len());
        assert_eq!(until(&format!("the samples of `{sink}` can be read"), read), expected);
    }
}

#[test]
fn influxdb_holds_the_same_values_and_each_point_that_it_refuses_is_counted() {
    let Some(program) = program("influxd") else { return };
    let (rig, port) = (Rig::start(), free_port());
    let reader = Client::new(&login(&rig, port)).unwrap();
    // Debian's build has the first key, and InfluxData's the second.
    let config = format!(
        "reporting-enabled = false\nreporting-disabled = true\nbind-address = '127.0.0.1:{}'\n\
         [meta]\ndir = 'meta'\n[data]\ndir = 'data'\nwal-dir = 'wal'\n\
         [monitor]\nstore-enabled = false\n[http]\nbind-address = '127.0.0.1:{port}'\nauth-enabled = true\n\
         https-enabled = true\nhttps-certificate = 'server.pem'\nhttps-private-key = 'server.key'\n",
        free_port()
    );
    let _server =
        servers::start(&program, rig.cluster.dir(), port, &["-config", rig.cluster.write("influx.conf", &config)]);
    let query = |query: &str| {
        let reply = reader.post("/query", &[("q", query), ("db", "a site"), ("epoch", "ms")], &[], &[]).unwrap();
        assert_eq!(reply.status, 200, "{}", reply.reason);
        serde_json::from_slice::<Value>(&reply.body).unwrap()["results"][0]["series"][0]["values"].clone()
    };
    query(&format!("CREATE USER cairn WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES"));

    let sink = format!("kind = 'influx'\nurl = 'https://127.0.0.1:{port}'\ndatabase = 'a site'\n{LOGIN}");
    rig.feed(KEYS, &jobs(), &[("first", &sink)]);
    rig.troubled("first", "database not found");
    query("CREATE DATABASE \"a site\"");
    let notes = rig.written("first", NAMES.len());
    assert_eq!((noted(&notes, "renamed tag values"), noted(&notes, "newline"), notes.len()), (2, 7, 2), "{notes:?}");
    let row = |(n, name): (usize, &&str)| {
        let (time, name) = (rig.start + 1000 * n as i64, Some(in_influx(name)).filter(|name| !name.is_empty()));
        json!([time, "n1", name, n as f64 - 0.5, 4_000_000_000 + n, (n + 1) % 2, "a \"b\"\\n\\"])
    };
    let rows: Value = NAMES.iter().enumerate().map(row).collect();
    assert_eq!(query(r#"SELECT "host", "name", "load", "sent", "up", "state" FROM cairn_job"#), rows);
    let cores = query(r#"SELECT "index", "cores" FROM cairn_job WHERE "name" = 'x y'"#);
    assert_eq!(cores, json!([[rig.start + 3000, "0", 3], [rig.start + 3000, "2", 7]]));

    // `load` was a float. The record before it and the one after are stored all the same.
    let odd = "a b,c=d";
    let records =
        [json!({"time": 20, odd: i64::MAX}), json!({"time": 21, "load": 1}), json!({"time": 22, odd: i64::MIN})];
    rig.feed(&format!("types = {{ load = 'i64', '{odd}' = 'i64' }}"), &records, &[("second", &sink)]);
    let notes = rig.written("second", 3);
    assert_eq!((noted(&notes, "field type conflict"), notes.len()), (1, 1), "{notes:?}");
    let stored = query(&format!("SELECT \"{odd}\" FROM cairn_job"));
    assert_eq!(stored, json!([[rig.start + 20_000, i64::MAX], [rig.start + 22_000, i64::MIN]]));
}
