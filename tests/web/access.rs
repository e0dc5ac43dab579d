//! Tokens, roles, addresses and TLS.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::{CAIRN, Cluster, Process, assert_has, until};
use crate::site::{Door, Site};

/// Each route of the API, with a body if it is a POST, and whether it is only for admins.
fn routes(door: &Door) -> Vec<(String, Option<Value>, bool)> {
    let description: Value =
        serde_json::from_reader(door.send("/openapi.json", None).into_body().into_reader()).unwrap();
    let paths = description["paths"].as_object().unwrap().iter();
    let route = |(path, methods): (&String, &Value)| {
        let is_change = methods["post"]["responses"]["403"].is_object();
        Some((path.strip_prefix("/api/v1/")?.into(), methods.get("post").map(|_| json!({})), is_change))
    };
    paths.filter_map(route).collect()
}

#[test]
fn every_route_needs_a_token_and_a_viewer_changes_nothing() {
    let site = Site::bare();
    site.cluster.deploy("[spies.load]\non = 'ranger'\n[zooms.z]\nenable = { load = '100ms' }\nlasts = '1m'");
    let (log, routes) = (site.cluster.json(&["log"]), routes(&site.admin));
    let source = include_str!("../../app/web/api/mod.rs");
    assert_eq!(routes.len() + 1, source.matches(".route(\"").count(), "openapi.json must list every route");
    for (path, body, is_change) in routes {
        assert_has(source, &format!(".route(\"/{path}\", {}(", if body.is_some() { "post" } else { "get" }));
        for token in ["", "wrong", &site.admin.token[..31]] {
            let stranger = Door { token: token.into(), ..site.admin.clone() };
            assert_eq!(stranger.ask(&format!("{path}?token={}", site.admin.token), body.clone()).0, 401, "{path}");
        }
        assert_eq!(site.viewer.ask(&path, body).0 == 403, is_change, "{path}");
    }
    for (path, body) in [
        ("deploy", json!({ "text": "version = 1" })),
        ("rollback", json!({})),
        ("switch", json!({ "spy": "load", "action": "disable" })),
        ("zoom", json!({ "zoom": "z", "action": "start", "on": "ranger" })),
    ] {
        assert_has(site.viewer.ask(path, Some(body)).1["error"].as_str().unwrap(), "a viewer cannot");
    }
    assert_eq!(site.cluster.json(&["log"]), log);
    site.admin.ok("switch", Some(json!({ "spy": "load", "action": "disable" })));
    assert_eq!(site.cluster.json(&["log"])["log"][1]["who"], "admin (web@127.0.0.1)");
}

#[test]
fn a_ranger_serves_on_loopback_with_no_clients_credential_and_keeps_its_tokens_to_itself() {
    let (cluster, mut ranger) = Cluster::start(&[]);
    let first = Door::of(&ranger, "web page: ");
    assert!(first.url.starts_with("http://127.0.0.1:"), "{}", first.url);
    let file = cluster.dir().join("ranger/web-admin.token");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    ranger.stop();
    ["admin.pem", "viewer.pem"].iter().for_each(|name| std::fs::remove_file(cluster.dir().join(name)).unwrap());
    let mut ranger = cluster.ranger(&[]);
    let again = Door::of(&ranger, "web page: ");
    assert_eq!((&again.token, &again.ok("status", None)["hosts"][0]["host"]), (&first.token, &json!("ranger")));
    assert_eq!(Door { token: String::new(), ..again }.send("/healthz", None).status(), 200);
    ranger.stop();

    std::fs::write(&file, "short\n").unwrap();
    let mut ranger = cluster.ranger(&[]);
    assert_has(&ranger.logs("there is no web page"), "delete the file to get a new one");
    ranger.stop();
    std::fs::remove_file(&file).unwrap();
    assert_ne!(Door::of(&cluster.ranger(&[]), "web page: ").token, first.token);
}

#[test]
fn the_page_outlasts_the_revocation_of_the_rangers_old_credential() {
    let (cluster, ranger) = Cluster::start(&["--web", "0"]);
    let door = Door::of(&ranger, "web page: ");
    let ask = || door.ok("query", Some(json!({ "sql": "SELECT 1" })));
    let before = ask();
    let renewed = cluster.json(&["credential", "renew", "ranger.pem"]);
    cluster.ok(&["credential", "revoke", renewed["replaces"].as_str().unwrap()]);
    assert_eq!(ask(), before);
}

#[test]
fn a_run_has_new_tokens_each_time_and_with_a_graph_a_page_only_if_asked() {
    let (cluster, _ranger) = Cluster::start(&["--no-web"]);
    let run = |flags: &[&str]| cluster.spawn(&[&["run"], flags].concat());
    let token = |mut run: Process| {
        let door = Door::of(&run, "web page: ");
        assert_eq!(door.ok("session", None)["alone"], true);
        run.stop();
        door.token
    };
    let graph = cluster.write("graph.toml", "[spies.load]");
    assert_ne!(token(run(&[])), token(run(&[graph, "--web", "0"])));
    for flags in [&[graph, "--for", "1s"], &["--no-web", "--for", "1s"]] {
        let mut quiet = run(flags);
        assert!(quiet.wait().success() && !quiet.log().contains("web page"), "{}", quiet.log());
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let refused = cluster.command(CAIRN, &["run", "--web", &taken.local_addr().unwrap().to_string()]).output().unwrap();
    assert_eq!(refused.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&refused.stderr), "cannot serve the web page at 127.0.0.1:");
}

#[test]
fn it_serves_over_tls_with_a_sites_certificate() {
    let (cluster, mut ranger) = Cluster::start(&["--no-web"]);
    ranger.stop();
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (cert, key) =
        (cluster.write("web.crt", &made.cert.pem()), cluster.write("web.key", &made.signing_key.serialize_pem()));
    let wrong = cluster.run(&["ranger", "--listen", "127.0.0.1:0", "--web-cert", key, "--web-key", key]);
    assert_has(&String::from_utf8_lossy(&wrong.stderr), "web.key holds no PEM certificate");

    let ranger = cluster.ranger(&["--web", "127.0.0.2:0", "--web-cert", cert, "--web-key", key]);
    let door = Door::of(&ranger, "web page: ");
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    // The warning is that ring has no post-quantum key exchange.
    #[allow(deprecated)]
    let config = Arc::new(rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth());
    let session = rustls::ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    let mut link =
        rustls::StreamOwned::new(session, TcpStream::connect(door.url.strip_prefix("https://").unwrap()).unwrap());
    let head = format!("Host: localhost\r\nConnection: close\r\nAuthorization: Bearer {}", door.token);
    write!(link, "GET /api/v1/session HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    let mut answer = String::new();
    _ = link.read_to_string(&mut answer);
    assert_has(&answer, "\"role\":\"admin\"");
}

#[test]
fn silent_connections_neither_keep_users_out_nor_end_their_streams() {
    let site = Site::bare();
    site.cluster.deploy("[spies.count]\nkind = 'sequence'\non = 'ranger'\nevery = '50ms'");
    let mut records = site.viewer.lines("subscribe?stream=count", None);
    let address = site.admin.url.strip_prefix("http://").unwrap();
    let mut silent = Vec::from_iter((0..300).map(|_| TcpStream::connect(address).unwrap()));
    assert_eq!(site.admin.ok("session", None)["role"], "admin");
    assert_eq!(silent[0].read(&mut [0]).unwrap_or(0), 0);
    let made = site.cluster.json(&["spy", "list"])["spies"][0]["records"].as_u64();
    until("a later record comes", || records.next().unwrap()["seq"].as_u64().filter(|&seq| Some(seq) > made));
}
