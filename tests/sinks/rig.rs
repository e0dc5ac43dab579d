//! A ranger that reads records from a file into sinks, the databases that they write to, and a mock of one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cairn_runtime::sinks::http::{Client, Keys};
use serde_json::{Value, json};

use crate::harness::{Cluster, Process, now, until};
use crate::servers::{self, free_port};

pub struct Rig {
    pub cluster: Cluster,
    pub ranger: Process,
    /// Ten minutes ago, in milliseconds. Records' times count from it.
    pub start: i64,
}

impl Rig {
    pub fn start() -> Rig {
        let (cluster, ranger) = Cluster::start(&["--allow-read", "."]);
        Rig { cluster, ranger, start: (now() as i64 - 600) * 1000 }
    }

    /// Deploys the spy `job`, which has these further keys and reads `records`, and sinks that read it. A record's
    /// `time` is seconds from the start, and its host is `n1` unless it says otherwise.
    pub fn feed(&self, keys: &str, records: &[Value], sinks: &[(&str, &str)]) {
        let line = |record: &Value| {
            let mut record = record.clone();
            record["time"] = json!(self.start + 1000 * record["time"].as_i64().unwrap());
            record["host"] = json!(record["host"].as_str().unwrap_or("n1"));
            format!("{record}\n")
        };
        let path = format!("{}.jsonl", sinks[0].0);
        self.cluster.write(&path, &records.iter().map(line).collect::<String>());
        let spy = format!("[spies.job]\nkind = 'file'\non = 'ranger'\npath = '{path}'\ntime_format = 'ms'\n{keys}\n");
        let sinks = sinks.iter().map(|(name, keys)| format!("[stones.{name}]\nfrom = 'job'\n{keys}\n"));
        self.cluster.deploy(&(spy + &sinks.collect::<String>()));
    }

    /// Waits until the status of a sink is as `wanted`.
    #[track_caller]
    pub fn status(&self, sink: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        until(&format!("`{sink}` has the status that is wanted"), || {
            let status = self.cluster.json(&["status"]);
            status["sinks"].as_array()?.iter().find(|status| status["sink"] == sink && wanted(status)).cloned()
        })
    }

    /// Waits until a sink has committed this many records, and gives its notes.
    #[track_caller]
    pub fn written(&self, sink: &str, records: usize) -> BTreeMap<String, u64> {
        serde_json::from_value(self.status(sink, |status| status["written"] == records)["notes"].take()).unwrap()
    }

    /// Waits until a sink's trouble has these words.
    #[track_caller]
    pub fn troubled(&self, sink: &str, words: &str) -> Value {
        self.status(sink, |status| status["trouble"].as_str().is_some_and(|trouble| trouble.contains(words)))
    }
}

/// The sum of the notes that have these words.
pub fn noted(notes: &BTreeMap<String, u64>, words: &str) -> u64 {
    notes.iter().filter(|(reason, _)| reason.contains(words)).map(|(_, count)| count).sum()
}

/// A metric, its labels in JSON, a time in milliseconds, and a value.
pub type Sample = (String, String, i64, String);

/// Every sample of the last hour whose metric matches `pattern`, from a server with Prometheus's API.
pub fn samples(keys: &Keys, pattern: &str) -> BTreeSet<Sample> {
    let query = format!("{{__name__=~\"{pattern}\"}}[1h]");
    let reply = Client::new(keys).unwrap().get("/api/v1/query", &[("query", &query)], 1 << 24).unwrap();
    assert_eq!(reply.status, 200, "{}", reply.reason);
    let (reply, mut samples) = (serde_json::from_slice::<Value>(&reply.body).unwrap(), BTreeSet::new());
    for series in reply["data"]["result"].as_array().unwrap() {
        let mut labels: BTreeMap<String, String> = serde_json::from_value(series["metric"].clone()).unwrap();
        let name = labels.remove("__name__").unwrap();
        for pair in series["values"].as_array().unwrap() {
            let time = (pair[0].as_f64().unwrap() * 1000.0).round() as i64;
            samples.insert((name.clone(), json!(labels).to_string(), time, pair[1].as_str().unwrap().into()));
        }
    }
    samples
}

/// The ports of a VictoriaMetrics.
pub struct Victoria {
    pub http: u16,
    pub telnet: u16,
    pub put: u16,
}

impl Victoria {
    pub fn new() -> Victoria {
        Victoria { http: free_port(), telnet: free_port(), put: free_port() }
    }

    pub fn start(&self, program: &Path, dir: &Path) -> Process {
        let listeners = [("http", self.http), ("opentsdb", self.telnet), ("opentsdbHTTP", self.put)];
        let listeners = listeners.map(|(name, port)| format!("-{name}ListenAddr=127.0.0.1:{port}"));
        let mut args = vec![
            "-search.latencyOffset=1ms",
            "-search.disableCache",
            "-loggerLevel=WARN",
            "-memory.allowedBytes=100MB",
        ];
        args.extend(listeners.iter().map(String::as_str));
        servers::start(program, dir, self.http, &args)
    }

    /// The name and keys of a sink for each protocol. Its prefix is its name.
    pub fn sinks(&self) -> [(&'static str, String); 5] {
        let Victoria { http, telnet, put } = self;
        [
            ("write", format!("kind = 'remote_write'\nurl = 'http://127.0.0.1:{http}/api/v1/write'")),
            ("one", format!("kind = 'influx'\nurl = 'http://127.0.0.1:{http}'\ndatabase = 'site'")),
            ("two", format!("kind = 'influx'\nurl = 'http://127.0.0.1:{http}/'\nbucket = 'b'\norg = 'o'")),
            ("telnet", format!("kind = 'opentsdb'\nurl = 'telnet://127.0.0.1:{telnet}'")),
            ("put", format!("kind = 'opentsdb'\nurl = 'http://127.0.0.1:{put}'")),
        ]
        .map(|(name, keys)| (name, format!("{keys}\nprefix = '{name}_'")))
    }

    pub fn samples(&self, pattern: &str) -> BTreeSet<Sample> {
        samples(&Keys::new(format!("http://127.0.0.1:{}", self.http)), pattern)
    }
}

#[derive(Clone)]
pub struct Request {
    /// The first line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }
}

/// An HTTP server that keeps each request, with the status that it gave.
pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<(Request, u16)>>>,
}

impl Mock {
    /// `answer` gives the status and the body. Every reply points a redirect at `/elsewhere`.
    pub fn start(mut answer: impl FnMut(&Request) -> (u16, String) + Send + 'static) -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Mock { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let seen = mock.seen.clone();
        let mut serve = move |stream| -> Option<()> {
            let (mut stream, mut head) = (BufReader::<std::net::TcpStream>::new(stream), String::new());
            while stream.read_line(&mut head).ok()? > 2 {}
            let mut body = vec![0; head.split_once("content-length: ")?.1.lines().next()?.parse().ok()?];
            stream.read_exact(&mut body).ok()?;
            let request = Request { head, body };
            let (status, body) = answer(&request);
            seen.lock().unwrap().push((request, status));
            let headers = format!("connection: close\r\nlocation: /elsewhere\r\ncontent-length: {}", body.len());
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").ok()
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(stream)));
        mock
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().iter().map(|(request, _)| request.clone()).collect()
    }

    /// The requests that it answered with success.
    pub fn taken(&self) -> Vec<Request> {
        self.seen.lock().unwrap().iter().filter(|(_, status)| *status < 300).map(|seen| seen.0.clone()).collect()
    }
}
