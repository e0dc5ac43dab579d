//! Questions about jobs, and their answers from history.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use cairn_core::graph::{HostSet, compress};
pub use cairn_core::jobs::Filter;
use cairn_core::jobs::{Heard, Listing, Traced, report};
use cairn_proto::{Record, Time};
use cairn_spies::jobs::Account;
use cairn_spies::jobs::fields::Stream;
use cairn_store::{History, Selection, Table};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// How long before a list's range a job may have begun.
const LONGEST_JOB: Duration = Duration::from_secs(30 * 86_400);
/// How long after a job's end the `io` spy may read the last counters of its processes.
const LAST_COUNTERS: Duration = Duration::from_secs(3600);

/// What `cairn job` and `cairn zoom --job` ask.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Question {
    Report { job: String },
    List(Filter),
    Zoom { zoom: String, job: String, start: bool, lasts: Option<Duration> },
}

/// The tables that hold jobs, as one user may see them.
struct Shelf {
    history: History,
    tables: Vec<(Stream, Table)>,
    only: Option<u32>,
}

impl Shelf {
    /// Gives each record from a time on. Without `fields` it has them all.
    fn scan(
        &self,
        stream: Stream,
        (from, to): (Time, Time),
        fields: Option<&[&str]>,
        mut each: impl FnMut(Record<'_>) -> Result<(), String>,
    ) -> Result<(), String> {
        for (_, table) in self.tables.iter().filter(|(kind, _)| *kind == stream) {
            let fields = fields.map(|names| names.iter().chain(&["uid", "job"]).map(|&name| name.into()).collect());
            let (selection, mut result) = (Selection { from, to, fields, ..Selection::new(&table.name) }, Ok(()));
            let is_open =
                |record: &Record<'_>| self.only.is_none_or(|uid| record.get("uid").as_u64() == Some(uid.into()));
            let take = |batch: cairn_proto::Batch| {
                result = batch.records().filter(is_open).try_for_each(&mut each);
                result.is_ok()
            };
            self.history.scan(&selection, take).map_err(|error| error.0)?;
            result?;
        }
        Ok(())
    }

    fn of_job(
        &self,
        job: &str,
        stream: Stream,
        range: (Time, Time),
        mut each: impl FnMut(Heard),
    ) -> Result<(), String> {
        self.scan(stream, range, None, |record| {
            if record.get("job").as_str() == Some(job) {
                each(Heard { host: record.host().into(), time: record.time(), record: Account::of(record) });
            }
            Ok(())
        })
    }

    fn report(&self, job: &str) -> Result<Json, String> {
        // The ids alone are quick to read, and tell when to look for the rest.
        let mut spans = [(Time::MAX, Time::MIN); 2];
        for (stream, (first, last)) in [Stream::Ended, Stream::Started].into_iter().zip(&mut spans) {
            self.scan(stream, (Time::MIN, Time::MAX), Some(&[]), |record| {
                if record.get("job").as_str() == Some(job) {
                    (*first, *last) = (record.time().min(*first), record.time().max(*last));
                }
                Ok(())
            })?;
        }
        let [of_ends, of_starts] = spans.map(|(first, last)| (first, last + Duration::from_nanos(1)));
        let (mut nodes, mut ends, mut unfinished, mut steps) =
            (Vec::new(), Ends::default(), BTreeMap::new(), Vec::new());
        self.of_job(job, Stream::Ended, of_ends, |node| {
            ends.note(job, &node.host, node.record.time("ended"));
            nodes.push(node);
        })?;
        for stream in [Stream::Started, Stream::Running] {
            let since = unfinished.values().map(|node: &Heard| node.time).min();
            let range = if stream == Stream::Started { of_starts } else { (since.unwrap_or(Time::MAX), Time::MAX) };
            self.of_job(job, stream, range, |node| {
                let is_newer = unfinished.get(&node.host).is_none_or(|known: &Heard| known.time <= node.time);
                if is_newer && !ends.covers(job, &node.host, node.record.time("started")) {
                    unfinished.insert(node.host.clone(), node);
                }
            })?;
        }
        let until = if unfinished.is_empty() { of_ends.1 } else { Time::MAX };
        nodes.extend(unfinished.into_values());
        let since = nodes.iter().filter_map(|node| node.record.time("started")).min().unwrap_or(Time::MAX);
        self.of_job(job, Stream::Steps, (since, until), |step| steps.push(step))?;
        let whose = if self.only.is_some() { " of yours" } else { "" };
        let mut report = report(nodes, &steps)
            .ok_or_else(|| format!("history has no job `{job}`{whose}; `cairn job list` shows those that it has"))?;
        report["traced_io"] = self.traced(job, &report)?;
        Ok(report)
    }

    /// What the `io` spy has seen of the job in a report.
    fn traced(&self, job: &str, report: &Json) -> Result<Json, String> {
        let time = |name: &str| report[name].as_str().and_then(|text| text.parse::<Time>().ok());
        let from = time("started").unwrap_or(Time::MIN);
        let to = time("ended").filter(|_| report["state"] == "ended").map_or(Time::MAX, |end| end + LAST_COUNTERS);
        let earliest = if report["earlier_runs"] == 0 { 0 } else { from.0.max(0) as u64 / 1000 };
        let listed = report["nodelist"].as_str().and_then(|list| HostSet::parse_listed(list).ok());
        let hosts = report["per_node"].as_array().into_iter().flatten().filter_map(|node| node["host"].as_str());
        let hosts = compress(listed.iter().flat_map(HostSet::names).chain(hosts.map(String::from)));
        // A process names its own job, so only one of the job's user is believed.
        let owner = report["uid"].as_u64().or(self.only.map(u64::from));
        let is_its = |record: &Record<'_>| {
            ["job", "within"].into_iter().any(|name| record.get(name).as_str() == Some(job))
                && owner.is_none_or(|uid| record.get("uid").as_u64() == Some(uid))
                && record.get("since").as_u64() >= Some(earliest)
        };
        let mut traced = Traced::default();
        for table in self.history.tables() {
            let role = |name: &str| table.columns.iter().find(|it| it.field == name).map(|it| it.role.as_str());
            if Traced::reads(role) {
                let hosts = HostSet::parse_listed(&hosts).ok();
                let take = |batch: cairn_proto::Batch| {
                    batch.records().filter(is_its).for_each(|record| traced.add(record));
                    true
                };
                let selection = Selection { from, to, hosts, ..Selection::new(&table.name) };
                self.history.scan(&selection, take).map_err(|error| error.0)?;
            }
        }
        Ok(traced.finish())
    }

    fn list(&self, filter: Filter) -> Result<Json, String> {
        let (from, to, mut ends) = (filter.from, filter.to, Ends::default());
        let (earliest, mut listing) = (from - LONGEST_JOB, Listing::new(filter));
        let time = |record: Record<'_>, name| record.get(name).as_str().and_then(|text| text.parse::<Time>().ok());
        // For each id: its first record, and whether any of its nodes ended in the range. The others may end days apart.
        let (mut ids, id) =
            (HashMap::new(), |record: Record<'_>| Ends::key(record.get("job").as_str().unwrap_or_default(), ""));
        self.scan(Stream::Ended, (earliest, Time::MAX), Some(&["ended"]), |record| {
            let (ended, (first, is_wanted)) =
                (time(record, "ended"), ids.entry(id(record)).or_insert((Time::MAX, false)));
            *first = record.time().min(*first);
            *is_wanted |= ended.is_some_and(|ended| (from..to.unwrap_or(Time::MAX)).contains(&ended));
            ends.note(record.get("job").as_str().unwrap_or_default(), record.host(), ended);
            Ok(())
        })?;
        let past: HashMap<_, _> = ids.extract_if(|_, (_, is_wanted)| !*is_wanted).collect();
        let first = ids.values().map(|(first, _)| *first).min().unwrap_or(Time::MAX);
        self.scan(Stream::Ended, (first, Time::MAX), None, |record| match ids.contains_key(&id(record)) {
            true => listing.add(record.host(), &Account::of(record)),
            false => Ok(()),
        })?;
        self.scan(Stream::Started, (earliest, to.unwrap_or(Time::MAX)), None, |record| {
            // A job that has ended elsewhere before the range is not running, whatever has become of this node.
            let is_past = past.get(&id(record)).is_some_and(|(first, _)| record.time() <= *first);
            match is_past
                || ends.covers(record.get("job").as_str().unwrap_or_default(), record.host(), time(record, "started"))
            {
                true => Ok(()),
                false => listing.add(record.host(), &Account::of(record)),
            }
        })?;
        Ok(listing.finish())
    }
}

/// When each job last ended on each host.
#[derive(Default)]
struct Ends(HashMap<u64, Option<Time>>);

impl Ends {
    fn key(job: &str, host: &str) -> u64 {
        xxh3_64_with_seed(job.as_bytes(), xxh3_64(host.as_bytes()))
    }

    fn note(&mut self, job: &str, host: &str, ended: Option<Time>) {
        let latest = self.0.entry(Ends::key(job, host)).or_default();
        *latest = ended.max(*latest);
    }

    /// Whether what began then has had its final record.
    fn covers(&self, job: &str, host: &str, started: Option<Time>) -> bool {
        self.0.get(&Ends::key(job, host)).is_some_and(|ended| started <= *ended)
    }
}

/// Answers from the stores in `directory`. With a user in `only`, no other's job exists.
pub(crate) fn answer(directory: &Path, question: Question, only: Option<u32>) -> Result<Json, String> {
    let history = History::open(directory).map_err(|error| error.0)?;
    let kind =
        |table: Table| Some((Stream::with(|name| table.columns.iter().any(|column| column.field == name))?, table));
    let shelf = Shelf { tables: history.tables().into_iter().filter_map(kind).collect(), history, only };
    if shelf.tables.is_empty() {
        return Err("history has no job yet; a graph needs a `jobs` spy and a `store`, as graphs/jobs.toml has".into());
    }
    let mut answer = match question {
        Question::Report { job } => shelf.report(&job)?,
        Question::List(filter) => shelf.list(filter)?,
        Question::Zoom { .. } => return Err("a zoom needs a running ranger".into()),
    };
    answer["warnings"] = shelf.history.warnings().into();
    Ok(answer)
}
