//! The I/O of a job's traced processes, from the records of the `io` spy.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use cairn_proto::{Record, Time};
use serde_json::{Value as Json, json};

/// How many files and trace directories a report names.
const LISTED: usize = 10;
/// The counters that are summed. The times, in nanoseconds, come last.
const SUMS: [&str; 9] = [
    "bytes_read",
    "bytes_written",
    "reads",
    "writes",
    "small_writes",
    "read_time",
    "write_time",
    "sync_time",
    "metadata_time",
];

type Sums = [u64; SUMS.len()];

#[derive(Default)]
struct Process {
    time: Time,
    is_final: bool,
    is_whole: bool,
    traces: Option<String>,
    files: HashMap<String, Sums>,
}

/// Each process's last records, which hold its totals.
#[derive(Default)]
pub struct Traced(HashMap<(String, u64, u64), Process>);

impl Traced {
    /// Whether a table is of the spy's own records, and not of their rates. `role_of` gives a field's role.
    pub fn reads<'a>(role_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        let has = |name| role_of(name).is_some();
        ["pid", "since", "path", "uid", "job", "ended"].into_iter().all(has)
            && SUMS.into_iter().all(|name| role_of(name) == Some("counter"))
    }

    /// Takes the job's records in any order, and any of them twice.
    pub fn add(&mut self, record: Record<'_>) {
        let number = |name| record.get(name).as_u64().unwrap_or(0);
        let process = self.0.entry((record.host().into(), number("pid"), number("since"))).or_default();
        let is_final = record.get("ended").as_bool() == Some(true);
        if (is_final, record.time()) > (process.is_final, process.time) {
            let is_whole = record.get("whole").as_bool() != Some(false);
            let traces = record.get("traces").as_str().map(String::from);
            *process = Process { time: record.time(), is_final, is_whole, traces, files: HashMap::new() };
        }
        if (is_final, record.time()) == (process.is_final, process.time) {
            process.files.insert(record.get("path").as_str().unwrap_or_default().into(), SUMS.map(number));
        }
    }

    /// Null if no process was traced.
    pub fn finish(self) -> Json {
        if self.0.is_empty() {
            return Json::Null;
        }
        let (mut total, mut files) = (Sums::default(), BTreeMap::<&str, Sums>::new());
        for (path, sums) in self.0.values().flat_map(|process| &process.files) {
            for into in [&mut total, files.entry(path).or_default()] {
                into.iter_mut().zip(sums).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
            }
        }
        let mut files: Vec<_> = files.into_iter().filter(|(_, sums)| sums[0] > 0 || sums[1] > 0).collect();
        files.sort_by_key(|(_, sums)| Reverse(sums[0].saturating_add(sums[1])));
        let spelled = |mut fields: Json, sums: Sums| {
            for (name, sum) in SUMS.into_iter().zip(sums) {
                match name.strip_suffix("_time") {
                    Some(stem) => fields[format!("{stem}_seconds")] = json!(sum as f64 / 1e9),
                    None => fields[name] = json!(sum),
                }
            }
            fields
        };
        let is_complete = self.0.values().all(|process| process.is_final && process.is_whole);
        let mut report = spelled(json!({ "processes": self.0.len(), "complete": is_complete }), total);
        report["files"] =
            files.iter().take(LISTED).map(|(path, sums)| spelled(json!({ "path": path }), *sums)).collect();
        report["more_files"] = files.len().saturating_sub(LISTED).into();
        let traces = BTreeSet::from_iter(self.0.values().filter_map(|process| process.traces.as_deref()));
        report["traces"] = traces.into_iter().take(LISTED).collect();
        report
    }
}
