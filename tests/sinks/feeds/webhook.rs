//! The `webhook` sink, against a small server that answers as each test tells it to.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{COUNTING, ODD, REPLAYING, Rig, SECRET};
use crate::harness::{records, until};

#[derive(Clone)]
struct Request {
    at: Instant,
    path: String,
    headers: HashMap<String, String>,
    body: String,
    status: u16,
}

impl Request {
    fn records(&self) -> Vec<Value> {
        serde_json::from_str(&self.body).unwrap()
    }
}

struct Receiver {
    address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

/// The status and the body. With status 0 the connection is closed instead. A 429 asks for a wait of a second.
type Answer = (u16, String);

fn serve(socket: impl Read + Write, answer: &impl Fn(&Request) -> Answer, log: &Mutex<Vec<Request>>) -> Option<()> {
    let mut socket = BufReader::new(socket);
    let head: Vec<_> = (&mut socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, String> = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().unwrap()];
    socket.read_exact(&mut body).ok()?;
    let path = head[0].strip_prefix("POST ").unwrap().split(' ').next()?.into();
    let request = Request { at: Instant::now(), path, headers, body: String::from_utf8(body).unwrap(), status: 0 };
    let (status, text) = answer(&request);
    log.lock().unwrap().push(Request { status, ..request });
    let wait = if status == 429 { "Retry-After: 1\r\n" } else { "" };
    let reply =
        format!("HTTP/1.1 {status} X\r\n{wait}Connection: close\r\nContent-Length: {}\r\n\r\n{text}", text.len());
    (status != 0).then(|| socket.get_mut().write_all(reply.as_bytes()).ok())?
}

impl Receiver {
    fn start(tls: Option<ServerConfig>, answer: impl Fn(&Request) -> Answer + Send + 'static) -> Receiver {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Receiver { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let (log, tls) = (receiver.requests.clone(), tls.map(Arc::new));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => serve(StreamOwned::new(tls, socket), &answer, &log),
                    None => serve(socket, &answer, &log),
                };
            }
        });
        receiver
    }

    fn url(&self, path: &str) -> String {
        format!("url = 'http://{}{path}'\n", self.address)
    }

    fn requests(&self, path: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.path == path).cloned().collect()
    }

    /// Waits until it has accepted `count` records in arrays, and gives all that it has.
    #[track_caller]
    fn accepted(&self, path: &str, count: usize) -> Vec<Value> {
        until(&format!("{path} has {count} records"), || {
            let requests = self.requests(path).into_iter().filter(|request| request.status == 200);
            Some(requests.flat_map(|request| request.records()).collect::<Vec<_>>()).filter(|all| all.len() >= count)
        })
    }
}

#[test]
fn each_format_carries_odd_names_and_equal_records_have_different_keys() {
    let (rig, receiver) = (Rig::start(), Receiver::start(None, |_| (200, String::new())));
    let record = |name| json!({ "time": 1_700_000_000, "host": name, "stream": name });
    rig.input(ODD.into_iter().chain(["same"; 2]).map(record));
    let keys =
        |format: &str, batch| format!("{}format = '{format}'\nbatch = {batch}", receiver.url(&format!("/{format}")));
    rig.deploy(REPLAYING, "webhook", &[("a", &keys("array", 3)), ("l", &keys("jsonl", 3)), ("o", &keys("object", 1))]);
    let record = |name| json!({ "time": "2023-11-14T22:13:20Z", "host": name, "stream": name, "_stream": "s" });
    let expected: Vec<_> = ODD.into_iter().chain(["same"; 2]).map(record).collect();
    type Parse = fn(&Request) -> Vec<Value>;
    let formats: [(&str, &str, usize, Parse); 3] = [
        ("/array", "application/json", 3, Request::records),
        ("/jsonl", "application/x-ndjson", 3, |request| records(&request.body)),
        ("/object", "application/json", 1, |request| vec![serde_json::from_str(&request.body).unwrap()]),
    ];
    for (path, kind, most, parse) in formats {
        let all = |requests: &[Request]| requests.iter().flat_map(parse).collect::<Vec<_>>();
        let requests = until("all arrive", || Some(receiver.requests(path)).filter(|it| all(it).len() >= 7));
        assert_eq!(all(&requests), expected);
        assert!(requests.iter().all(|it| it.headers["content-type"] == kind && parse(it).len() <= most));
        let keys: HashSet<_> = requests.iter().map(|request| &request.headers["idempotency-key"]).collect();
        assert_eq!(keys.len(), requests.len());
    }
}

#[test]
fn a_request_that_fails_is_repeated_exactly_and_what_was_accepted_is_not() {
    let status = Arc::new(AtomicUsize::new(200));
    let told = status.clone();
    let receiver = Receiver::start(None, move |_| (told.load(Ordering::SeqCst) as u16, "not now".into()));
    let rig = Rig::start();
    rig.deploy(COUNTING, "webhook", &[("out", &receiver.url("/"))]);
    receiver.accepted("/", 3);
    for (code, words) in [(0, "no answer from"), (503, "503"), (401, "401"), (403, "403"), (404, "404"), (429, "429")] {
        status.store(code, Ordering::SeqCst);
        rig.relay.logs(&if code == 0 { words.into() } else { format!("answered {words}") });
        rig.more_kept();
        if code == 404 {
            rig.fails("out", "404 Not Found: not now; check `url`");
        }
        status.store(200, Ordering::SeqCst);
        let kept = rig.kept();
        assert_eq!(receiver.accepted("/", kept.len())[..kept.len()], kept);
    }
    for pair in receiver.requests("/").windows(2) {
        let [before, after] = [&pair[0], &pair[1]].map(|it| (&it.headers["idempotency-key"], &it.body));
        assert_eq!((before.0 == after.0, before.1 == after.1), (pair[0].status != 200, pair[0].status != 200));
        assert!(pair[0].status != 429 || pair[1].at - pair[0].at >= Duration::from_secs(1));
    }
}

#[test]
fn refused_records_are_counted_once_with_the_reason_and_a_large_request_is_halved() {
    let seen = AtomicUsize::new(0);
    let receiver = Receiver::start(None, move |request| match &request.records()[..] {
        [_, _, ..] => (413, "too large".into()),
        _ if seen.fetch_add(1, Ordering::SeqCst) % 3 == 2 => (500, String::new()),
        [one] if one["n"] == 1 || one["n"] == 4 => (422, "no such\nchannel".into()),
        _ => (200, String::new()),
    });
    let rig = Rig::start();
    rig.input((0..8).map(|n| json!({ "n": n })));
    rig.deploy(REPLAYING, "webhook", &[("out", &receiver.url("/"))]);
    let numbers: Vec<_> = receiver.accepted("/", 6).iter().map(|record| record["n"].clone()).collect();
    assert_eq!(numbers, [0, 2, 3, 5, 6, 7]);
    rig.counts("out", "no such\\nchannel", 2);
    assert_eq!(receiver.requests("/").iter().filter(|request| request.status == 422).count(), 2);
}

#[test]
fn tls_is_checked_and_neither_a_secret_url_nor_a_token_shows() {
    let rig = Rig::start();
    rig.make_certificates();
    let chain = vec![CertificateDer::from_pem_file(rig.cluster.dir().join("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(rig.cluster.dir().join("server.key")).unwrap();
    #[allow(deprecated)]
    let tls = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
    let receiver = Receiver::start(Some(tls), |request| match request.headers.get("authorization") {
        Some(shown) if *shown == format!("Bearer {SECRET}") => (200, String::new()),
        shown => (403, format!("{shown:?} may not post to {}", request.path)),
    });
    let path = "/services/T0K3N-in-the-path";
    rig.cluster.write("hook", &format!("https://{}{path}\n", receiver.address));
    rig.cluster.write("wrong", &format!("not-{SECRET}"));
    let good = "url = { file = 'hook' }\nca_file = 'ca.pem'\ntoken = { env = 'CAIRN_SECRET_A' }";
    let (stranger, wrong) =
        (good.replace("ca.pem", "other/ca.pem"), good.replace("env = 'CAIRN_SECRET_A'", "file = 'wrong'"));
    rig.deploy(COUNTING, "webhook", &[("good", good), ("stranger", &stranger), ("wrong", &wrong)]);
    rig.fails("stranger", "invalid peer certificate");
    rig.fails("wrong", "may not post to ***");
    let kept = rig.more_kept();
    assert_eq!(receiver.accepted(path, kept.len())[..kept.len()], kept);
    rig.assert_hidden(SECRET);
    rig.assert_hidden("T0K3N");
}
