//! Jobs: the list, a report, and what its traces show.

use std::path::Path;

use axum::extract::{Query, State};
use cairn_core::graph::{HostSet, compress};
use cairn_runtime::client::Client;
use cairn_runtime::jobs::{Filter, Question};
use serde::Deserialize;
use serde_json::{Value, json};

use super::history::moment;
use super::{Answer, By, Failure, Ranger, To, answer};
use crate::plot::Timeline;
use crate::trace::report::Report;
use crate::trace::{Set, activity};
use crate::when;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listed {
    user: Option<String>,
    account: Option<String>,
    from: Option<String>,
    to: Option<String>,
}

pub async fn list(State(ranger): To, caller: By, Query(Listed { user, account, from, to }): Query<Listed>) -> Answer {
    let now = when::now();
    let to = to.map(|to| moment("to", &to, now)).transpose()?;
    let from = from.map_or_else(|| moment("from", "7d", to.unwrap_or(now)), |from| moment("from", &from, now))?;
    let question = Question::List(Filter { user, account, from, to });
    ranger.ask(caller.0, move |_, client| answer(client.jobs(&question)?)).await
}

/// The hosts that a report lists or has heard from, as a host list.
pub fn hosts_in(report: &Value) -> String {
    let listed = report["nodelist"].as_str().and_then(|list| HostSet::parse_listed(list).ok()).unwrap_or_default();
    let heard = report["per_node"].as_array().into_iter().flatten().filter_map(|node| node["host"].as_str());
    compress(listed.names().chain(heard.map(String::from)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    id: String,
}

pub async fn report(State(ranger): To, caller: By, Query(Job { id }): Query<Job>) -> Answer {
    let work = move |_: &_, client: &Client| {
        let report = client.jobs(&Question::Report { job: id })?;
        let (heading, lines) =
            cairn_core::jobs::outline(&serde_json::from_value(report.clone()).map_err(Failure::wrong)?);
        answer(json!({ "heading": heading, "lines": lines, "hosts": hosts_in(&report), "report": report }))
    };
    ranger.ask(caller.0, work).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Traced {
    id: String,
    /// Which of the report's `traced_io.traces`.
    #[serde(default)]
    index: usize,
    width: Option<u32>,
    /// Seconds into the run.
    from: Option<f64>,
    to: Option<f64>,
}

/// The job's user has named the directory, so it is read only if the ranger's flags allow that.
fn open(ranger: &Ranger, dir: &Path, report: &Value) -> Result<Set, Failure> {
    let is_allowed = |path: &Path| ranger.inside.permit.check_read(path).is_ok();
    if !dir.is_absolute()
        || !is_allowed(dir)
        || !Set::paths(dir).unwrap_or_default().iter().all(|path| is_allowed(path))
    {
        let dir = dir.display();
        return Err(Failure::wrong(format!(
            "the ranger may not read the traces in {dir}; start it with --allow-read for a directory above them, or run \
             `cairn trace report` on them"
        )));
    }
    // A directory that is appended to may have other jobs, and earlier ones of the same id.
    let started = report["started"].as_str().filter(|_| report["earlier_runs"] != 0).and_then(|it| it.parse().ok());
    let is_recent = |wall: u64| started.is_none_or(|started: cairn_proto::Time| wall as i64 >= started.0);
    let set = Set::open_some(dir, |it| (report["job"] == it.job || report["job"] == it.within) && is_recent(it.wall))?;
    match set.processes.is_empty() {
        true => Err(Failure::wrong(format!("{} no longer has a trace of this job", dir.display()))),
        false => Ok(set),
    }
}

pub async fn trace(State(ranger): To, caller: By, Query(wanted): Query<Traced>) -> Answer {
    let work = move |ranger: &Ranger, client: &Client| {
        let report = client.jobs(&Question::Report { job: wanted.id })?;
        let dir = report["traced_io"]["traces"][wanted.index].as_str();
        let dir = dir.ok_or_else(|| Failure::wrong("no `io` spy has seen this job run under `cairn trace run`"))?;
        let set = open(ranger, Path::new(dir), &report)?;
        let nanos = |seconds: f64| (seconds * 1e9) as u64;
        let range = wanted.from.map_or(0, nanos)..wanted.to.map_or(set.nanos().max(1), nanos);
        if range.is_empty() {
            return Err(Failure::wrong("`to` must be after `from`"));
        }
        let mut told = Report::of(&set, false).verdict();
        (told["directory"], told["seconds"]) = (dir.into(), (set.nanos() as f64 / 1e9).into());
        told["timeline"] = Value::Null;
        if set.sum(|header| header.events) > 0 {
            let rows = activity::rows(&set);
            let mut timeline = Timeline::new(
                rows.iter().map(|row| row.0.as_str()),
                range,
                wanted.width.unwrap_or(1200).clamp(600, 4000),
            )?;
            activity::fill(&set, &rows, &mut timeline)?;
            told["timeline"] = timeline.shares();
        }
        answer(told)
    };
    ranger.ask(caller.0, work).await
}
