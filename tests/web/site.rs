//! A small cluster with known values, and a client for its web server.

use std::io::{BufRead, BufReader, Read};

use serde_json::Value;

use crate::harness::{CAIRN, Cluster, Process, until};

/// A host's, a job's and a value's text, which must stay text wherever it goes.
pub const MARKUP: &str = "<img/src=x/onerror=alert(1)>";

/// `level.value` is 10 on cn1 and 90 on cn2, where `hot` fires. cn3 never joins.
pub const GRAPH: &str = r#"
[nodes]
compute = "cn[1-3]"
left = "cn1"

[spies]
cpu = {}
cores = {}
mem = {}
net = {}
disk = {}
jobs = { every = "1s" }
io = { every = "200ms" }
count = { kind = "sequence", on = "compute", every = "500ms", rows = 3 }
past = { kind = "file", on = "ranger", path = "past.csv" }

[stones]
level = { kind = "transform", from = "count", set = { value = "if(host == 'cn1', 10, 90)" }, keep = ["value"] }
hot = { kind = "alert", from = "level", when = "value > 50" }
up = { kind = "bridge", to = "ranger", from = ["cpu", "cores", "mem", "net", "disk", "level", "jobs", "jobs.started", "jobs.running", "io"] }
history = { kind = "store", from = ["up", "past"] }

[zooms.closer]
enable = { cpu = "50ms", cores = "50ms" }
lasts = "5m"
"#;

/// The first of January 2026, in Unix seconds.
const DAY: u64 = 1_767_225_600;

/// Each 10 s of that day `watts` is 100 and the hour, but nothing is known from 10:00 to 14:00.
fn past() -> String {
    let seconds = (0..86_400).step_by(10).filter(|second| !(10..14).contains(&(second / 3600)));
    let rows = seconds.map(|second| format!("{},cn1,{},\n", DAY + second, 100 + second / 3600));
    format!("time,host,watts,note\n{}{DAY},other,,{MARKUP}\n", rows.collect::<String>())
}

/// A server, and the token to show it.
#[derive(Clone)]
pub struct Door {
    pub url: String,
    pub token: String,
}

impl Door {
    /// The address that a daemon has printed after `lead`.
    pub fn of(daemon: &Process, lead: &str) -> Door {
        Door::at(&daemon.logs(lead))
    }

    /// Starts `cairn fabric view`.
    pub fn of_files(place: &Cluster, files: &[&str]) -> (Door, Process) {
        let server = place.spawn(&[&["fabric", "view", "--web", "0"], files].concat());
        (Door::at(&until("it serves", || Some(server.stdout().lines().next()?.to_owned()))), server)
    }

    fn at(printed: &str) -> Door {
        let (url, token) = printed.split_once("/#token=").unwrap();
        Door { url: url.into(), token: token.into() }
    }

    pub fn send(&self, path: &str, body: Option<Value>) -> ureq::http::Response<ureq::Body> {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let (url, bearer) = (format!("{}{path}", self.url), format!("Bearer {}", self.token));
        match body {
            Some(body) => {
                agent.post(url).header("Authorization", bearer).content_type("application/json").send(body.to_string())
            }
            None => agent.get(url).header("Authorization", bearer).call(),
        }
        .unwrap()
    }

    pub fn ask(&self, path: &str, body: Option<Value>) -> (u16, Value) {
        let (mut response, mut text) = (self.send(&format!("/api/v1/{path}"), body), String::new());
        response.body_mut().as_reader().read_to_string(&mut text).unwrap();
        (response.status().as_u16(), serde_json::from_str(&text).unwrap_or_else(|_| panic!("{path}: {text}")))
    }

    #[track_caller]
    pub fn ok(&self, path: &str, body: Option<Value>) -> Value {
        let (status, answer) = self.ask(path, body);
        assert_eq!(status, 200, "{path}: {answer}");
        answer
    }

    /// The lines of a stream. The empty ones are null, so that a wait for another ends.
    pub fn lines(&self, path: &str, body: Option<Value>) -> impl Iterator<Item = Value> + use<> {
        let response = self.send(&format!("/api/v1/{path}"), body);
        assert_eq!(response.status(), 200, "{path}");
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap_or_default())
    }
}

pub struct Site {
    pub cluster: Cluster,
    pub ranger: Process,
    pub patrols: Vec<Process>,
    pub admin: Door,
    pub viewer: Door,
}

impl Site {
    /// With no graph and no patrol.
    pub fn bare() -> Site {
        let (cluster, ranger) = Cluster::start(&["--web", "0", "--allow-read", "."]);
        let (admin, viewer) = (Door::of(&ranger, "web page: "), Door::of(&ranger, "web page for viewers: "));
        Site { cluster, ranger, patrols: Vec::new(), admin, viewer }
    }

    pub fn new() -> Site {
        let mut site = Site::bare();
        site.cluster.write("past.csv", &past());
        site.patrols =
            ["cn1", "cn2"].map(|name| site.cluster.patrol(name, &["--socket", &format!("{name}.socket")])).into();
        site.cluster.deploy(GRAPH);
        let stored = |sql: &str| site.cluster.run(&["query", "--csv", sql]).stdout.ends_with(b"\n1\n").then_some(());
        until("the past is stored", || stored("SELECT count(*) = 7201 FROM past"));
        until("samples are stored", || stored("SELECT count(DISTINCT cpu.host) = 2 FROM cpu, cores, mem, level"));
        site
    }

    pub fn subscriptions(&self) -> u64 {
        self.cluster.json(&["status"])["subscriptions"].as_u64().unwrap()
    }

    /// Begins a job on these hosts, as a scheduler's hooks would.
    pub fn begin(&self, job: &str, hosts: &[&str]) {
        let uid = rustix::process::getuid().as_raw().to_string();
        for host in hosts {
            let flags = [
                "--uid",
                &uid,
                "--account",
                MARKUP,
                "--nodes",
                &hosts.join(","),
                "--socket",
                &format!("{host}.socket"),
            ];
            self.cluster.ok(&[&["job", "begin", job], &flags[..]].concat());
        }
        let nodes =
            || serde_json::from_slice::<Value>(&self.cluster.run(&["job", "report", job, "--json"]).stdout).ok();
        until("the job has begun", || {
            nodes().filter(|report| report["per_node"].as_array().unwrap().len() == hosts.len())
        });
    }

    /// Runs a job of two nodes, of which cn1 makes 5,000 small writes under the tracer.
    pub fn run_traced(&self, job: &str, traces: &str) {
        self.begin(job, &["cn1", "cn2"]);
        let script = format!("dd if=/dev/zero of='{}' bs=64 count=5000", MARKUP.replace('/', " "));
        let words = ["trace", "run", "--out", traces, "--socket", "cn1.socket", "--", "sh", "-c", &script];
        until("the spy is at work", || self.cluster.dir().join("cn1.socket.io/control").exists().then_some(()));
        assert!(self.cluster.command(CAIRN, &words).env("SLURM_JOB_ID", job).output().unwrap().status.success());
        for socket in ["cn1.socket", "cn2.socket"] {
            self.cluster.ok(&["job", "end", job, "--exit-code", "0", "--socket", socket]);
        }
        let is_whole =
            |report: &Value| report["complete"] == true && report["traced_io"]["writes"].as_u64() >= Some(5000);
        until("the job has ended", || Some(self.cluster.json(&["job", "report", job])).filter(is_whole));
    }
}
