//! The sinks `nats`, `prometheus` and `webhook`, each on a relay, with what their tests share.

mod keys;
mod nats;
mod page;
mod webhook;

use serde_json::{Value, json};

use crate::harness::{CAIRN, Cluster, Process, until};
use crate::servers::certificates;

/// In the relay's variable `CAIRN_SECRET_A`, and in the file `secret`.
const SECRET: &str = "hunter2-Zq81xWv";
/// Values that break careless formats.
const ODD: [&str; 5] = ["run \"b\",c=1", "x\ny", "d\\", "a.b *>", "größe"];
const COUNTING: &str = "kind = 'sequence'\nevery = '20ms'";
const REPLAYING: &str = "kind = 'file'\npath = 'in.jsonl'";

/// A ranger, the patrol `cn1`, and the relay `agg1`.
struct Rig {
    relay: Process,
    others: [Process; 2],
    cluster: Cluster,
}

impl Rig {
    fn start() -> Rig {
        let (cluster, ranger) = Cluster::start(&[]);
        cluster.write("secret", &format!("{SECRET}\n"));
        let args = ["patrol", "--name", "agg1", "--listen", "127.0.0.1:0", "--allow-read", "."];
        let mut command = cluster.command(CAIRN, &args);
        let relay = Process::start(command.env("CAIRN_SECRET_A", SECRET).env("CAIRN_LOG", "trace"));
        let patrol = cluster.patrol("cn1", &["--allow-read", "."]);
        relay.logs("joined the ranger");
        Rig { relay, others: [patrol, ranger], cluster }
    }

    /// Sends the spy `s` of `cn1` to the relay, where the file `kept.jsonl` and each of `sinks` read it.
    fn deploy(&self, spy: &str, kind: &str, sinks: &[(&str, &str)]) {
        let sinks = sinks.iter().map(|(name, keys)| format!("[stones.{name}]\nkind = '{kind}'\nfrom = 'up'\n{keys}\n"));
        self.cluster.deploy(&format!(
            "[spies.s]\non = 'cn1'\n{spy}\n[stones.up]\nkind = 'bridge'\nfrom = 's'\nto = 'agg1'\n\
             [stones.kept]\nkind = 'file'\nfrom = 'up'\npath = 'kept.jsonl'\n{}",
            sinks.collect::<String>()
        ));
    }

    /// Writes what [`REPLAYING`] reads.
    fn input(&self, records: impl IntoIterator<Item = Value>) {
        self.cluster.write("in.jsonl", &records.into_iter().map(|record| format!("{record}\n")).collect::<String>());
    }

    /// What the file has, in the form that a feed gives it.
    fn kept(&self) -> Vec<Value> {
        let mut records = self.cluster.sunk("kept.jsonl");
        records.iter_mut().for_each(|record| record["stream"] = json!("s"));
        records
    }

    /// Waits until the file has some more records than it has now, and gives them all.
    fn more_kept(&self) -> Vec<Value> {
        let before = self.kept().len();
        until("the other sink goes on", || Some(self.kept()).filter(|kept| kept.len() > before + 10))
    }

    fn sink(&self, name: &str) -> Value {
        let status = self.cluster.json(&["status"]);
        status["sinks"].as_array().unwrap().iter().find(|sink| sink["sink"] == name).cloned().unwrap_or_default()
    }

    /// Waits until `status` shows a sink as failed, with these words.
    #[track_caller]
    fn fails(&self, name: &str, words: &str) -> String {
        until(&format!("`{name}` fails with `{words}`"), || {
            self.sink(name)["trouble"].as_str().filter(|why| why.contains(words)).map(str::to_owned)
        })
    }

    /// Waits until `status` has counted this many, for a reason with these words.
    #[track_caller]
    fn counts(&self, name: &str, words: &str, count: u64) {
        until(&format!("`{name}` counts {count} of `{words}`"), || {
            let notes = self.sink(name)["notes"].as_object()?.clone();
            notes.iter().any(|(why, found)| why.contains(words) && *found == count).then_some(())
        });
    }

    #[track_caller]
    fn assert_hidden(&self, secret: &str) {
        let commands: [&[&str]; 5] =
            [&["status"], &["status", "--json"], &["plan", "graph.toml"], &["log"], &["graph"]];
        let logs = self.others.iter().chain([&self.relay]).map(Process::log);
        for text in commands.into_iter().map(|command| self.cluster.ok(command)).chain(logs) {
            assert!(!text.contains(secret), "{secret} shows in:\n{text}");
        }
    }

    /// Writes the files of [`certificates`], and an unrelated authority `other/ca.pem`.
    fn make_certificates(&self) {
        let other = self.cluster.dir().join("other");
        std::fs::create_dir(&other).unwrap();
        certificates(&other);
        certificates(self.cluster.dir());
    }
}
