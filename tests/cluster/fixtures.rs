//! A graph whose records are numbered, ways to look at a cluster, and a peer that a test drives frame by frame.

use std::fs;
use std::path::Path;
use std::process::Command;

use cairn_proto::wire::{self, hello::Purpose};
use cairn_runtime::transport::{Connection, Endpoint, Reader, Writer};
use cairn_runtime::trust::Credential;
use serde_json::Value;

use crate::harness::{CAIRN, Cluster, until};

/// `cn1` and `cn2` count, and the ranger writes that to `kept.jsonl`. `keys` are the spy's.
pub fn counting(keys: &str) -> String {
    format!(
        "[nodes]\ncompute = 'cn[1-2]'\n[spies.count]\nkind = 'sequence'\non = 'compute'\n{keys}\n\
         [stones.home]\nkind = 'bridge'\nfrom = 'count'\nto = 'ranger'\n\
         [stones.kept]\nkind = 'file'\nfrom = 'home'\npath = 'kept.jsonl'\n"
    )
}

pub fn numbers(records: &[Value], host: &str) -> Vec<u64> {
    records.iter().filter(|record| record["host"] == host).map(|record| record["seq"].as_u64().unwrap()).collect()
}

/// The lengths of the runs that count up from 0. Any gap or repeat fails the test.
#[track_caller]
pub fn runs(numbers: &[u64]) -> Vec<u64> {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b);
    runs.inspect(|run| assert_eq!(run[0], 0, "in {numbers:?}")).map(|run| run.len() as u64).collect()
}

/// The messages of a command that must end with this exit code.
#[track_caller]
pub fn exits(code: i32, command: &mut Command) -> String {
    let mut process = crate::harness::Process::start(command);
    assert_eq!(process.wait().code(), Some(code));
    process.log()
}

pub fn make_fifo(path: &Path) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap();
}

impl Cluster {
    /// The messages of a command that must fail.
    #[track_caller]
    pub fn failure(&self, args: &[&str]) -> String {
        exits(1, &mut self.command(CAIRN, args))
    }

    /// The numbers that a host of the `counting` graph has in the sink.
    pub fn counted(&self, host: &str) -> Vec<u64> {
        numbers(&self.sunk("kept.jsonl"), host)
    }

    /// Waits until the sink has a few more of a host's records than it has now.
    #[track_caller]
    pub fn goes_on(&self, host: &str) {
        let before = self.counted(host).len();
        until(&format!("{host} delivers more"), || (self.counted(host).len() > before + 2).then_some(()));
    }

    /// One row of `spy list`. On a busy machine a host may miss a question, and is asked again.
    #[track_caller]
    pub fn spy_on(&self, host: &str, name: &str) -> Value {
        until(&format!("{host} reports on {name}"), || {
            let list = self.json(&["spy", "list", "--on", host]);
            list["spies"].as_array().unwrap().iter().find(|spy| spy["spy"] == name).cloned()
        })
    }

    /// Waits until a spy is in a state.
    #[track_caller]
    pub fn spy_becomes(&self, host: &str, name: &str, state: &str) -> Value {
        until(&format!("{name} is {state} on {host}"), || {
            Some(self.spy_on(host, name)).filter(|it| it["state"] == state)
        })
    }

    /// One host of `status`, or null.
    pub fn member(&self, host: &str) -> Value {
        let status = self.json(&["status"]);
        status["hosts"].as_array().unwrap().iter().find(|it| it["host"] == host).cloned().unwrap_or_default()
    }

    /// Makes a directory that has only this credential, like another machine's, and gives its name back.
    pub fn dir_with<'a>(&self, name: &'a str, credential: &str) -> &'a str {
        fs::create_dir(self.dir().join(name)).unwrap();
        fs::copy(self.dir().join(credential), self.dir().join(name).join(credential)).unwrap();
        name
    }

    /// Connects to the ranger with a credential, and none of the checks that Cairn's own programs make first.
    pub async fn dial(&self, credential: &str) -> Connection {
        let credential = Credential::load(&self.dir().join(credential)).unwrap();
        Endpoint::client(&credential).unwrap().connect(&self.address).await.unwrap()
    }
}

pub fn hello(host: &str, purpose: Purpose) -> wire::Hello {
    wire::Hello { version: 1, host: host.into(), forwarded: None, purpose: Some(purpose) }
}

pub async fn open(connection: &Connection, hello: &wire::Hello) -> (Writer, Reader) {
    let (mut writer, reader) = connection.open().await.unwrap();
    writer.send(hello).await.unwrap();
    (writer, reader)
}

/// Waits for the ranger to close a connection, and gives its reason.
pub async fn cut_off(connection: &Connection) -> String {
    let closed = tokio::time::timeout(std::time::Duration::from_secs(60), connection.closed()).await;
    closed.expect("the ranger kept the connection").to_string()
}

/// The values of these fields in each record. One that a record lacks is null.
pub fn pick(records: &[Value], fields: &str) -> Value {
    records.iter().map(|record| fields.split(' ').map(|field| record[field].clone()).collect::<Value>()).collect()
}

/// Writes a shell script that only this user can change. Another process writes it, or a child that some thread forks
/// meanwhile would keep it busy.
pub fn script(path: &Path, text: &str) {
    let write = r#"umask 077; mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" >"$1.new"; chmod +x "$1.new"; mv "$1.new" "$1""#;
    exits(0, Command::new("sh").args(["-c", write, "sh"]).arg(path).arg(text));
}

/// How many threads of a process have this name.
pub fn threads(process: &crate::harness::Process, name: &str) -> usize {
    let all = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
    all.filter(|thread| std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|it| it.trim_end() == name))
        .count()
}
