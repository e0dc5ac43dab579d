//! The `prometheus` sink, read by `promtool`, by a real Prometheus, and by clients that behave badly.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use cairn_runtime::sinks::http::{Client, Keys};
use serde_json::{Value, json};

use super::{COUNTING, ODD, REPLAYING, Rig, SECRET};
use crate::harness::{Process, until};
use crate::servers::{free_port, program};

/// Sends `request` and the empty line that ends it, and gives the answer's head and body.
fn ask(address: &str, request: &str) -> Option<(String, Vec<u8>)> {
    let (mut socket, mut answer) = (TcpStream::connect(address).ok()?, Vec::new());
    socket.write_all(format!("{request}\r\n\r\n").as_bytes()).ok()?;
    socket.read_to_end(&mut answer).ok()?;
    let body = answer.split_off(answer.windows(4).position(|end| end == b"\r\n\r\n")? + 4);
    Some((String::from_utf8(answer).unwrap(), body))
}

fn page(address: &str) -> Option<String> {
    ask(address, "GET /metrics HTTP/1.1\r\nHost: x").map(|(_, body)| String::from_utf8(body).unwrap())
}

#[track_caller]
fn page_with(address: &str, text: &str) -> String {
    until(&format!("the page has `{text}`"), || page(address).filter(|page| page.contains(text)))
}

/// Where a sink first listened.
fn address(process: &Process, sink: &str) -> String {
    process.logs(&format!("the sink `{sink}` serves ")).split('/').nth(2).unwrap().into()
}

#[track_caller]
fn assert_promtool_accepts(rig: &Rig, page: &str) {
    let file = File::open(rig.cluster.dir().join(rig.cluster.write("page", page))).unwrap();
    let output = rig.cluster.command(program("promtool").unwrap(), &["check", "metrics"]).stdin(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn promtool_accepts_the_page_of_every_built_in_spy() {
    if program("promtool").is_none() {
        return;
    }
    let rig = Rig::start();
    rig.input([json!({ "n": 1 })]);
    let (mut graph, mut streams) = (String::new(), Vec::new());
    let found = crate::harness::records(&rig.cluster.ok(&["sample", "--all", "--json"]));
    let gives_records = |name: &&str| {
        ["file", "hosts", "cairn", "events", "zooms"].contains(name)
            || found.iter().any(|it| it["spy"] == *name && it["records"].as_u64() > Some(0))
    };
    for name in cairn::registry().spies().iter().map(|spy| spy.about.name).filter(gives_records) {
        let keys = match name {
            "file" => "on = 'cn1'\npath = 'in.jsonl'",
            "hosts" => "on = 'ranger'",
            _ => "on = 'cn1'",
        };
        graph += &format!("[spies.{name}]\n{keys}\n");
        streams.push(name);
    }
    streams.extend(["cpu.info", "disk.info", "mem.info", "net.info"]);
    rig.cluster.deploy(&format!(
        "{graph}[zooms.z]\nwatch = 'sequence'\nwhen = 'seq >= 0'\nenable = {{ load = '500ms' }}\nlasts = '1m'\n\
         [stones.up]\nkind = 'bridge'\nfrom = {streams:?}\nto = 'ranger'\n\
         [stones.page]\nkind = 'prometheus'\nfrom = 'up'\nlisten = 0"
    ));
    let address = address(&rig.others[1], "page");
    // `events` has only text, and a host may have no disk that counts.
    for stream in streams.iter().filter(|stream| **stream != "events" && !stream.starts_with("disk")) {
        page_with(&address, &format!("\ncairn_{}_", stream.replace('.', "_")));
    }
    assert_promtool_accepts(&rig, &page_with(&address, "# TYPE cairn_cpu_busy_total counter\n"));
}

#[test]
fn prometheus_scrapes_odd_names_back_over_tls_with_a_token_or_a_password() {
    if program("prometheus").is_none() || program("promtool").is_none() {
        return;
    }
    let rig = Rig::start();
    rig.make_certificates();
    let names: Vec<_> = ODD.into_iter().chain([""]).collect();
    let values = [1.0, -0.1, 1e300, 9_007_199_254_740_992.0, 5e-324, 0.0];
    rig.input(
        names
            .iter()
            .zip(values)
            .map(|(name, m)| json!({ "host": "n1", "name": name, "level": m, "odd\n\\\"": [7, 8] })),
    );
    let tls = "listen = 0\nprefix = ''\ncert_file = 'server.pem'\nkey_file = 'server.key'\n";
    let token = format!("{tls}token = {{ env = 'CAIRN_SECRET_A' }}");
    let basic = "listen = 0\nprefix = ''\nuser = 'u'\npassword = { file = 'secret' }";
    let sinks = [("open", "listen = 0\nprefix = ''"), ("token", &token), ("basic", basic)];
    rig.deploy(&format!("{REPLAYING}\nkeys = ['name']"), "prometheus", &sinks);
    let [open, token, basic] = sinks.map(|(name, _)| address(&rig.relay, name));
    assert!(open.starts_with("127.0.0.1:"));

    let text = page_with(&open, "s_level{host=\"n1\"} 0");
    for label in [r#"name="run \"b\",c=1"} 1"#, r#"name="x\ny"} -0.1"#, r#"name="d\\"} 1e"#] {
        assert!(text.contains(&format!("\ns_level{{host=\"n1\",{label}")), "{label} is not in:\n{text}");
    }
    assert_promtool_accepts(&rig, &text);

    rig.cluster.write("wrong", "wrong");
    let bearer = |file| json!({ "scheme": "https", "tls_config": { "ca_file": "ca.pem" }, "authorization": { "credentials_file": file } });
    let password = |file| json!({ "basic_auth": { "username": "u", "password_file": file } });
    let jobs = [
        ("token", &token, bearer("secret")),
        ("basic", &basic, password("secret")),
        ("wrong_token", &token, bearer("wrong")),
        ("wrong_password", &basic, password("wrong")),
        ("none", &basic, json!({})),
    ];
    let jobs = jobs.map(|(name, target, mut job)| {
        job["job_name"] = json!(name);
        job["static_configs"] = json!([{ "targets": [target] }]);
        job
    });
    let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": jobs });
    rig.cluster.write("prometheus.yml", &config.to_string());
    let args = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"];
    let prometheus = Process::start(&mut rig.cluster.command(program("prometheus").unwrap(), &args));
    let client =
        Client::new(&Keys::new(format!("http://{}", prometheus.logs("msg=\"Listening on\" address=")))).unwrap();
    let query = |query: &str, count: usize| -> Vec<Value> {
        until(&format!("{query} has {count} series"), || {
            let reply = client.get("/api/v1/query", &[("query", query)], 1 << 20).ok()?;
            let reply: Value = serde_json::from_slice(&reply.body).ok()?;
            reply["data"]["result"].as_array().filter(|found| found.len() == count).cloned()
        })
    };
    for job in ["token", "basic"] {
        let found = query(&format!("s_level{{job='{job}',host='n1'}}"), names.len());
        for (name, value) in names.iter().zip(values) {
            let series = found.iter().find(|it| it["metric"]["name"].as_str().unwrap_or("") == *name).unwrap();
            assert_eq!(series["value"][1].as_str().unwrap().parse(), Ok(value));
        }
        query(&format!("s_odd{{job='{job}',index='1'}} == 8"), names.len());
    }
    query("up{job=~'wrong.*|none'} == 0", 3);
    assert!(ask(&basic, "GET /metrics HTTP/1.0").unwrap().0.contains(" 401 "));
    rig.assert_hidden(SECRET);
}

#[test]
fn a_port_in_use_is_a_state_and_a_deploy_rebinds_it() {
    let (rig, squatter) = (Rig::start(), TcpListener::bind(("127.0.0.1", free_port())).unwrap());
    let address = squatter.local_addr().unwrap().to_string();
    let deploy = |at, keys| rig.deploy(COUNTING, "prometheus", &[("out", &format!("listen = '{at}'\n{keys}"))]);
    deploy(&address, "");
    rig.fails("out", &format!("cannot listen on {address}: Address already in use"));
    rig.more_kept();
    drop(squatter);
    page_with(&address, "cairn_s_seq_total{host=\"cn1\"}");
    let _silent = TcpStream::connect(&address).unwrap();
    deploy(&address, "prefix = 'second_'");
    assert!(!page_with(&address, "second_s_seq_total").contains("cairn_"));
    let moved = format!("127.0.0.1:{}", free_port());
    deploy(&moved, "expire = '2s'");
    page_with(&moved, "cairn_s_seq_total");
    TcpListener::bind(&address).expect("the old port is free");

    rig.cluster.ok(&["spy", "disable", "s"]);
    until("the series expires", || page(&moved).filter(String::is_empty));
}

#[test]
fn silent_slow_and_wrong_clients_stall_nothing_and_series_are_bounded() {
    let rig = Rig::start();
    // The page is larger than a socket's buffers.
    let keys = format!("listen = 0\nmax_series = 3000\nprefix = '{}'", "p".repeat(1000));
    rig.deploy("kind = 'sequence'\nevery = '500ms'\nfields = 3009\ncount = 4", "prometheus", &[("out", &keys)]);
    let address = address(&rig.relay, "out");
    page_with(&address, "s_seq_total{");
    let _silent: Vec<_> = (0..40).map(|_| TcpStream::connect(&address).unwrap()).collect();
    let mut slow = TcpStream::connect(&address).unwrap();
    slow.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    for (request, status) in [("POST /metrics HTTP/1.0", " 405 "), ("GET / HTTP/1.0", " 404 "), ("\u{1}?", " 400 ")] {
        assert!(ask(&address, request).unwrap().0.contains(status), "{request}");
    }
    rig.counts("out", "`max_series` is 3000", 40);
    let text = page_with(&address, "s_seq_total{host=\"cn1\"} 3\n");
    assert_eq!(text.lines().filter(|line| !line.starts_with('#')).count(), 3000);

    let (head, packed) = ask(&address, "GET /metrics HTTP/1.0\r\nAccept-Encoding: br, gzip;q=0.5").unwrap();
    assert!(head.contains("content-encoding: gzip") && head.contains("text/plain; version=0.0.4"), "{head}");
    assert!(std::io::read_to_string(flate2::read::GzDecoder::new(&packed[..])).unwrap() == text);
    assert!(ask(&address, "GET /metrics HTTP/1.0\r\nAccept-Encoding: gzip;q=0").unwrap().1 == text.as_bytes());
}
