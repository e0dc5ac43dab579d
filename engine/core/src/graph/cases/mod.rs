//! The `[[tests]]` of a graph file: what a case holds, and how its result is judged.

mod bench;
mod pairing;

use std::fmt;
use std::time::Duration;

use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_proto::{Batch, Record, Time, Value};
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Map, json};

use super::{Graph, StreamId};

/// The host of an input record that names none, and the host that the stones run on.
pub(super) const HOST: &str = "test";
/// The most records of each sort that a failure prints.
const SHOWN: usize = 20;

/// One `[[tests]]` section.
#[derive(Debug)]
pub struct Case {
    /// What it shows.
    pub name: String,
    /// One record each, in order of time.
    pub(super) records: Vec<(StreamId, Batch)>,
    pub(super) expected: Vec<(StreamId, Vec<Expected>)>,
    pub(super) until: Option<Time>,
    pub(super) tolerance: f64,
}

/// What a case says of one record. What it leaves out may be anything.
#[derive(Debug)]
pub(super) struct Expected {
    pub time: Option<Time>,
    pub host: Option<String>,
    pub fields: Vec<(String, Value<'static>)>,
}

/// How a case went.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The case's name.
    pub name: String,
    /// Whether it ran to its end and every stream was as expected.
    pub passed: bool,
    /// The streams that were not.
    pub mismatches: Vec<Mismatch>,
    /// What the stones dropped or warned of, and why the run stopped if it did.
    pub notes: Vec<String>,
}

/// How a stream differed from what a case expects.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// The stream's name.
    pub stream: String,
    /// How many records were as expected.
    pub matched: usize,
    /// The expected records that did not come.
    pub expected: Vec<Map<String, serde_json::Value>>,
    /// The records that came and were not expected, with the fields that the case lists.
    pub actual: Vec<Map<String, serde_json::Value>>,
}

impl Case {
    /// Runs the case through new stones of `graph`, which must be the one that it was read with.
    pub fn run(&self, graph: &Graph) -> Outcome {
        let run = bench::run(graph, self);
        let judge = |((stream, expected), batches): (&(StreamId, Vec<Expected>), &Vec<Batch>)| {
            let actual: Vec<Record> = batches.iter().flat_map(Batch::records).collect();
            let fits = |wanted: usize, got: usize| expected[wanted].fits(&actual[got], self.tolerance);
            let (missing, extra) = pairing::leftovers(expected.len(), actual.len(), fits);
            let listed: IndexSet<&str> = expected.iter().flat_map(|it| &it.fields).map(|it| it.0.as_str()).collect();
            (!missing.is_empty() || !extra.is_empty()).then(|| Mismatch {
                stream: graph.streams[stream.0].name.clone(),
                matched: expected.len() - missing.len(),
                expected: missing.iter().map(|&at| expected[at].to_json()).collect(),
                actual: extra.iter().map(|&at| Expected::of(&actual[at], &listed).to_json()).collect(),
            })
        };
        let mismatches: Vec<Mismatch> = self.expected.iter().zip(&run.seen).filter_map(judge).collect();
        Outcome { name: self.name.clone(), passed: run.ended && mismatches.is_empty(), mismatches, notes: run.notes }
    }
}

impl Expected {
    /// A record with the fields `listed`, or with all if none is.
    fn of(record: &Record<'_>, listed: &IndexSet<&str>) -> Expected {
        let all = record.schema().fields().iter().map(|field| field.name.as_str()).filter(|_| listed.is_empty());
        let fields = listed.iter().copied().chain(all).map(|name| (name.into(), record.get(name).into_owned()));
        Expected { time: Some(record.time()), host: Some(record.host().into()), fields: fields.collect() }
    }

    fn fits(&self, record: &Record<'_>, tolerance: f64) -> bool {
        self.time.is_none_or(|time| time == record.time())
            && self.host.as_ref().is_none_or(|host| host == record.host())
            && self.fields.iter().all(|(name, value)| close(value, &record.get(name), tolerance))
    }

    fn to_json(&self) -> Map<String, serde_json::Value> {
        // A time in 1970 was surely written as an offset.
        let offsets = Time(0)..Time(0) + Duration::from_secs(365 * 86_400);
        let written =
            |time: Time| if offsets.contains(&time) { Span(time.since(Time(0))).to_string() } else { time.to_string() };
        let stamp = [("time", self.time.map(written)), ("host", self.host.clone())];
        let stamp = stamp.into_iter().filter_map(|(key, text)| Some((key.into(), text?.into())));
        stamp.chain(self.fields.iter().map(|(name, value)| (name.clone(), json!(value)))).collect()
    }
}

/// Floats may differ by a fraction of the expected value, or of 1 where that is zero. All else is exact.
fn close(expected: &Value<'_>, actual: &Value<'_>, tolerance: f64) -> bool {
    match (expected, actual) {
        (Value::Array(expected), Value::Array(actual)) => {
            expected.len() == actual.len() && expected.iter().zip(actual).all(|(a, b)| close(a, b, tolerance))
        }
        (Value::F64(_), _) | (_, Value::F64(_)) => {
            expected.as_f64().zip(actual.as_f64()).is_some_and(|(wanted, got)| {
                (wanted - got).abs() <= tolerance * if wanted == 0.0 { 1.0 } else { wanted.abs() }
            })
        }
        (Value::I64(signed), Value::U64(unsigned)) | (Value::U64(unsigned), Value::I64(signed)) => {
            u64::try_from(*signed) == Ok(*unsigned)
        }
        _ => expected == actual,
    }
}

/// One line if it passed. There is no line end after the last line.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.passed { "ok    " } else { "FAILED" }, printable(&self.name))?;
        for Mismatch { stream, matched, expected, actual } in &self.mismatches {
            let (wanted, got) = (matched + expected.len(), matched + actual.len());
            write!(f, "\n  {}: {wanted} expected, {got} came, {matched} matched", printable(stream))?;
            for (sort, records) in [("expected", expected), ("actual  ", actual)] {
                for record in records.iter().take(SHOWN) {
                    write!(f, "\n    {sort} {}", printable(&json!(record).to_string()))?;
                }
                if records.len() > SHOWN {
                    write!(f, "\n    {sort} ... and {} more", records.len() - SHOWN)?;
                }
            }
        }
        self.notes.iter().filter(|_| !self.passed).try_for_each(|note| write!(f, "\n  note: {}", printable(note)))
    }
}
