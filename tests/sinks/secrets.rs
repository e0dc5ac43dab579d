//! Secrets reach the server and nothing else, and a graph can name only those that the node allows.

use serde_json::json;

use crate::harness::{CAIRN, Cluster, Process, until};
use crate::rig::{Mock, Rig, noted};

const SECRET: &str = "hunter2-4711";

fn graph(on: &str, sink: &str) -> String {
    format!("[spies.count]\nkind = 'sequence'\non = '{on}'\nevery = '100ms'\n[stones.sink]\nfrom = 'count'\n{sink}\n")
}

/// All that `cairn check` says of a sink that must fail it, in both of its formats.
fn refusal(cluster: &Cluster, sink: &str) -> String {
    cluster.write("bad.toml", &graph("ranger", sink));
    let outputs = [cluster.run(&["check", "bad.toml"]), cluster.run(&["check", "bad.toml", "--json"])];
    assert!(outputs.iter().all(|output| !output.status.success()), "{sink}");
    String::from_utf8(outputs.map(|output| [output.stdout, output.stderr].concat()).concat()).unwrap()
}

#[test]
fn a_secret_in_a_graph_is_an_error_that_does_not_repeat_it() {
    let (cluster, _ranger) = Cluster::start(&[]);
    for (keys, words) in [
        ("url = 'http://127.0.0.1'\ntoken = 'S'", "cannot stand in a graph file"),
        ("url = 'http://127.0.0.1'\ntoken = '''\nS'''", "cannot stand in a graph file"),
        ("url = 'http://127.0.0.1'\nuser = 'u'\npassword = 'S'\nbatsh = 1", "unknown key `batsh`"),
        ("url = 'http://127.0.0.1'\ntoken = { value = 'S' }", "not the place of a secret"),
        ("url = 'http://127.0.0.1'\ntoken = S", "bad.toml"),
        ("url = 'http://127.0.0.1'\nheaders = { Authorization = 'Bearer S' }", "holds a secret"),
        ("url = 'http://127.0.0.1'\nheaders.x-api-key = 'S'", "holds a secret"),
        ("url = 'http://u:S@127.0.0.1'", "cannot hold a user, password or token"),
        ("url = 'http://u:a/S@127.0.0.1'", "cannot hold a user, password or token"),
        ("url = 'u:S@127.0.0.1'", "cannot hold a user, password or token"),
        ("url = 'http://127.0.0.1/?u=me&p=S'", "cannot hold a user, password or token"),
        ("url = 'telnet://u:S@127.0.0.1:1'", "no path, user or secret"),
    ] {
        let said = refusal(&cluster, &format!("kind = 'opentsdb'\n{}", keys.replace('S', SECRET)));
        assert!(said.contains(words) && !said.contains("hunter2"), "{keys}\n{said}");
    }
}

#[test]
fn keys_that_cannot_work_fail_the_check() {
    let (cluster, _ranger) = Cluster::start(&[]);
    for (kind, keys, words) in [
        ("remote_write", "url = '127.0.0.1:9090'", "must start with `http://`"),
        ("remote_write", "url = 'http://127.0.0.1:99999'", "port"),
        ("remote_write", "url = 'http://127.0.0.1'\ntoken = { env = 'HOME' }", "start with `CAIRN_SECRET_`"),
        ("remote_write", "url = 'http://127.0.0.1'\nca_file = 'ca.pem'", "is for TLS"),
        ("remote_write", "url = 'https://127.0.0.1'\ncert_file = 'a'", "needs `key_file`"),
        ("remote_write", "url = 'http://127.0.0.1'\nprefix = 'a.b'", "a prefix starts"),
        ("remote_write", "url = 'http://127.0.0.1'\nbatch = 0", "more than zero"),
        ("remote_write", "url = 'http://127.0.0.1'\nheaders = { A = \"b\\nC: d\" }", "control character"),
        ("influx", "url = 'http://127.0.0.1'", "either `database`"),
        ("influx", "url = 'http://127.0.0.1'\ndatabase = 'd'\norg = 'o'", "`org` needs `bucket`"),
        ("influx", "url = 'http://127.0.0.1/api/v2/write'\nbucket = 'b'", "only the server's address"),
        ("opentsdb", "url = 'telnet://127.0.0.1'\nuser = 'u'", "has no TLS"),
    ] {
        let said = refusal(&cluster, &format!("kind = '{kind}'\n{keys}"));
        assert!(said.contains(words), "{keys}\n{said}");
    }
}

#[test]
fn a_node_refuses_a_sink_that_reads_a_file_outside_what_it_allows() {
    let (cluster, _ranger) = Cluster::start(&[]);
    cluster.write("private", SECRET);
    let url = "url = 'https://127.0.0.1:1'";
    for keys in [
        format!("{url}\ntoken = {{ file = 'private' }}"),
        format!("{url}\nuser = 'u'\npassword = {{ file = 'private' }}"),
        format!("{url}\nheaders.A = {{ file = 'private' }}"),
        format!("{url}\nca_file = 'private'"),
        format!("{url}\ncert_file = '/dev/null'\nkey_file = 'private'"),
        "url = { file = 'private' }".into(),
    ] {
        let graph = graph("ranger", &format!("kind = 'remote_write'\n{keys}"));
        let output = cluster.run(&["deploy", cluster.write("graph.toml", &graph)]);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success() && said.contains("--allow-read"), "{keys}\n{said}");
    }
}

#[test]
fn secrets_are_read_again_after_a_failure_and_never_shown_though_the_server_echoes_them() {
    let mock = Mock::start(|request| {
        let echo = request.head.lines().filter(|line| line.contains("hunter2") || line.contains("Basic"));
        (if request.head.contains("-old") { 401 } else { 400 }, format!("you sent {:?}", echo.collect::<Vec<_>>()))
    });
    let rig = Rig::start();
    rig.cluster.write("url", &format!("{}/?tenant={SECRET}-url\n", mock.url));
    rig.cluster.write("password", SECRET);
    let sink = "kind = 'influx'\nbucket = 'b'\nurl = { file = 'url' }\nuser = 'u'\npassword = { file = 'password' }\n\
                headers = { X-Key = { file = 'key' } }";
    rig.feed("", &[json!({"time": 0, "v": 1})], &[("sink", sink)]);
    rig.troubled("sink", "cannot read key");
    rig.cluster.write("key", &format!("{SECRET}-old"));
    let mut shown = rig.troubled("sink", "the URL in the file url answered 401").to_string();
    rig.cluster.write("key", &format!("{SECRET}-new"));
    assert_eq!(noted(&rig.written("sink", 1), "you sent"), 1);

    const LOGIN: &str = "dTpodW50ZXIyLTQ3MTE=";
    let head = mock.requests().pop().unwrap().head;
    for sent in
        [format!("/api/v2/write?bucket=b&tenant={SECRET}-url"), format!("Basic {LOGIN}"), format!("{SECRET}-new")]
    {
        assert!(head.contains(&sent), "{head}");
    }
    rig.ranger.logs("400 Bad Request: you sent");
    shown.extend([rig.cluster.ok(&["status"]), rig.cluster.ok(&["plan", "graph.toml"]), rig.ranger.log()]);
    assert!(shown.contains("***") && !shown.contains("hunter2") && !shown.contains(&LOGIN[..8]), "{shown}");
}

#[test]
fn a_variable_is_read_on_the_host_of_the_sink_and_no_proxy_is_taken_from_there() {
    let [mock, proxy] = [(); 2].map(|()| Mock::start(|_| (204, String::new())));
    let (cluster, _ranger) = Cluster::start(&[]);
    let mut patrol = cluster.command(CAIRN, &["patrol", "--name", "cn1"]);
    patrol.env("CAIRN_SECRET_A", SECRET).env("ALL_PROXY", &proxy.url).env_remove("NO_PROXY").env_remove("no_proxy");
    let patrol = Process::start(&mut patrol);
    patrol.logs("joined the ranger");
    let keys = format!("url = '{}'\ntoken = {{ env = 'CAIRN_SECRET_A' }}", mock.url);
    let sinks =
        format!("kind = 'remote_write'\n{keys}\n[stones.b]\nfrom = 'count'\nkind = 'influx'\nbucket = 'b'\n{keys}");
    cluster.deploy(&format!("[nodes]\ncompute = 'cn1'\n{}", graph("compute", &sinks)));
    for scheme in ["Bearer", "Token"] {
        let header = format!("authorization: {scheme} {SECRET}\r\n");
        until("the token arrives", || mock.requests().into_iter().find(|request| request.head.contains(&header)));
    }
}

#[test]
fn a_secret_url_cannot_switch_tls_off_and_spaces_around_a_token_are_not_sent() {
    let ([plain, other], rig) = ([(); 2].map(|()| Mock::start(|_| (204, String::new()))), Rig::start());
    rig.cluster.write("url", &plain.url);
    rig.cluster.write("token", &format!("{SECRET} \r\n  \n"));
    let sink = |keys: &str| format!("kind = 'remote_write'\ntoken = {{ file = 'token' }}\n{keys}");
    let (strict, lax) = (sink("url = { file = 'url' }\nca_file = 'url'"), sink(&format!("url = '{}'", other.url)));
    rig.feed("", &[json!({"time": 0, "v": 1})], &[("strict", &strict), ("lax", &lax)]);
    rig.troubled("strict", "does not start with `https://`");
    rig.written("lax", 1);
    assert!(plain.requests().is_empty() && other.requests()[0].head.contains(&format!("Bearer {SECRET}\r\n")));
}
