//! The store, from its writer to its readers.

mod damage;
mod keeping;
mod sql;

use std::path::{Path, PathBuf};
use std::time::Duration;

use cairn_proto::{Batch, BatchBuilder, Field, Mono, Schema, Stamp, Time, Type};
use cairn_store::{History, Limit, Reply, Retention, Selection, Writer};
use serde_json::Value;

/// 2026-01-01T00:00:00Z.
const START: i64 = 1_767_225_600;

fn at(second: i64) -> Time {
    Time((START + second) * 1_000_000_000)
}

struct Place(tempfile::TempDir);

impl Place {
    fn new() -> Place {
        Place(tempfile::tempdir().unwrap())
    }

    fn dir(&self) -> &Path {
        self.0.path()
    }

    fn file(&self) -> PathBuf {
        self.dir().join("history.db")
    }

    fn writer(&self) -> Writer {
        Writer::open(&self.file(), Retention::default()).unwrap()
    }

    /// Commits the batches, and closes the store, which seals them.
    fn fill(&self, batches: impl IntoIterator<Item = Batch>) {
        commit(&mut self.writer(), batches);
    }

    fn history(&self) -> History {
        History::open(self.dir()).unwrap()
    }

    /// The rows of a query, as JSON.
    #[track_caller]
    fn ask(&self, sql: &str) -> Value {
        ask(&self.history(), sql).unwrap()
    }

    fn scan(&self, table: &str) -> Vec<Batch> {
        let mut batches = Vec::new();
        let keep = |batch| {
            batches.push(batch);
            true
        };
        self.history().scan(&Selection::new(table), keep).unwrap();
        batches
    }
}

fn commit(writer: &mut Writer, batches: impl IntoIterator<Item = Batch>) {
    batches.into_iter().for_each(|batch| writer.write(batch));
    writer.commit(b"checkpoint", at(0)).unwrap();
}

fn ask(history: &History, sql: &str) -> Result<Value, String> {
    let mut rows = Vec::new();
    let keep = |reply| {
        rows.extend(if let Reply::Row(row) = reply { Some(Value::Array(row)) } else { None });
        true
    };
    history.query(sql, Limit::new(Duration::from_secs(60)), keep).map_err(|error| error.0)?;
    Ok(rows.into())
}

/// Records of the stream `load`, in which `n` is the second and `level` is the host's number.
fn load(hosts: std::ops::RangeInclusive<u64>, seconds: std::ops::Range<i64>) -> Batch {
    let fields = [Field::counter("n"), Field::gauge("level", Type::F64).unit("W"), Field::gauge("state", Type::Str)];
    let mut rows = BatchBuilder::new(Schema::new("load", fields).unwrap());
    for (second, host) in seconds.flat_map(|second| hosts.clone().map(move |host| (second, host))) {
        let (clock, interval) = (Some(Mono(1 + second as u64 * 1_000_000_007)), Some(Duration::from_secs(1)));
        let stamp = Stamp { time: at(second), host: &format!("cn{host}"), clock, interval };
        rows.row(stamp).push(second as u64).push(host as f64).push(if host == 2 && second == 700 {
            "odd"
        } else {
            "usual"
        });
    }
    rows.finish()
}
