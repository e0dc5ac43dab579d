//! What `cairn check` says about wrong keys.

use std::process::Command;

use crate::harness::CAIRN;

#[test]
fn a_wrong_key_is_refused_with_its_cause() {
    const SERVER: &str = "url = 'nats://127.0.0.1'";
    const HOOK: &str = "url = 'http://127.0.0.1/'";
    let dir = tempfile::tempdir().unwrap();
    for (kind, url, keys, cause) in [
        ("nats", "url = 'http://127.0.0.1'", "", "not a URL such as"),
        ("nats", "url = 'nats://127.0.0.1,'", "", "not a URL such as"),
        ("nats", "url = 'nats://127.0.0.1,nats://a:b@127.0.0.1'", "", "cannot hold a user"),
        ("nats", SERVER, "subject = 'a.{hots}'", "{host}"),
        ("nats", SERVER, "subject = 'a.>'", "cannot hold '>'"),
        ("nats", SERVER, "subject = 'a b'", "cannot hold ' '"),
        ("nats", SERVER, "subject = 'a..b'", "needs some text"),
        ("nats", SERVER, "subject = '$JS.API.STREAM.PURGE.{stream}'", "belong to the server"),
        ("nats", SERVER, "user = 'a'", "`user` needs `password`"),
        ("nats", SERVER, "key_file = 'a'", "`key_file` needs `cert_file`"),
        ("nats", SERVER, "token = { file = 'a' }\nnkey = { file = 'b' }", "but not both"),
        ("nats", SERVER, "token = 'a'", "cannot stand in a graph file"),
        ("webhook", HOOK, "batch = 0", "at least 1"),
        ("webhook", HOOK, "batch = 2\nformat = 'object'", "holds one record"),
        ("webhook", HOOK, "progress = 1", "progress"),
        ("prometheus", "", "listen = ':9464'", "every interface"),
        ("prometheus", "", "listen = 70000", "write a port"),
        ("prometheus", "", "expire = '0s'", "more than zero"),
        ("prometheus", "", "max_series = 0", "at least 1"),
        ("prometheus", "", "password = { file = 'a' }", "`password` needs `user`"),
        ("prometheus", "", "cert_file = 'a'", "`cert_file` needs `key_file`"),
    ] {
        let path = dir.path().join("graph.toml");
        std::fs::write(&path, format!("[spies.mem]\n[stones.out]\nkind = '{kind}'\nfrom = 'mem'\n{url}\n{keys}"))
            .unwrap();
        let output = Command::new(CAIRN).arg("check").arg(&path).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(cause), "{kind} with {url} {keys}:\n{said}");
    }
}
