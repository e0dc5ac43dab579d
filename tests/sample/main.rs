//! The spies, mostly through `cairn sample`.

mod captured;
mod command;
mod devices;
mod exporters;
mod fidelity;
mod gpus;
#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod host;
mod jobs;
mod lustre;
mod mounts;
mod ports;
mod processes;
mod profiles;
mod sensors;
#[allow(dead_code)]
#[path = "../sinks/servers.rs"]
mod servers;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// What one run of the command did.
struct Ran {
    code: i32,
    out: String,
    errors: String,
}

impl Ran {
    fn of(output: std::process::Output) -> Ran {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), out: text(output.stdout), errors: text(output.stderr) }
    }

    fn records(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The records of a run that found nothing wrong.
    #[track_caller]
    fn clean(&self) -> Vec<Value> {
        assert_eq!((self.code, self.errors.as_str()), (0, ""));
        self.records()
    }

    #[track_caller]
    fn complained(&self, code: i32, complaint: &str) {
        assert!(self.code == code && self.errors.contains(complaint), "exit {}: {}", self.code, self.errors);
    }
}

/// Runs `cairn sample` with the words of `arguments`, and a `--root` for each of `roots`.
fn run(arguments: &str, roots: &[impl AsRef<Path>]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cairn"));
    command.arg("sample").args(arguments.split(' '));
    for root in roots {
        command.arg("--root").arg(root.as_ref());
    }
    Ran::of(command.output().unwrap())
}

/// A directory with these files.
fn tree(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    dir
}

/// Samples as JSON, with each of `contents` as one snapshot of `proc/FILE`.
fn sample(arguments: &str, file: &str, contents: &[&str]) -> Ran {
    let roots: Vec<_> = contents.iter().map(|content| tree(&[(format!("proc/{file}"), content)])).collect();
    run(&format!("{arguments} --json"), &roots)
}

/// The values of `fields` in each record, as text: `a,b c,d` for two fields of two records.
#[track_caller]
fn pick(records: &[Value], fields: &str) -> String {
    let value = |record: &Value, field: &str| match record.get(field).unwrap_or_else(|| panic!("no {field}")) {
        Value::String(text) => text.clone(),
        other => other.to_string().trim_end_matches(".0").into(),
    };
    let row = |record| fields.split(',').map(|field| value(record, field)).collect::<Vec<_>>().join(",");
    records.iter().map(row).collect::<Vec<_>>().join(" ")
}
