//! `cairn sample --all`: what each spy finds on this node, and why not.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cairn_core::Registry;
use cairn_proto::Stamp;
use cairn_runtime::{clock, daemon};
use cairn_spies::plugin::Place;
use cairn_spies::{AnySpyKind, Blueprint, Sample, SpyError};
use serde::Serialize;

use super::table;

/// All are read at once, so this is also the longest that the command takes.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many of a spy's things the table names.
const NAMED: usize = 4;

#[derive(Serialize)]
struct Finding {
    spy: &'static str,
    /// `found`, `unsupported`, `failed`, `stalled`, or `skipped` for one that was not tried.
    state: &'static str,
    records: Option<usize>,
    /// The keys of those records.
    things: Vec<String>,
    why: Option<String>,
}

impl Finding {
    fn none(spy: &'static str, state: &'static str, why: String) -> Finding {
        Finding { spy, state, records: None, things: Vec::new(), why: Some(why) }
    }

    fn detail(&self) -> String {
        let more = self.things.len().checked_sub(NAMED).filter(|&more| more > 0).map(|more| format!("and {more} more"));
        let things: Vec<String> = self.things.iter().take(NAMED).cloned().chain(more).collect();
        let parts: Vec<String> =
            (!things.is_empty()).then(|| things.join(", ")).into_iter().chain(self.why.clone()).collect();
        parts.join("; ")
    }
}

pub fn run(registry: &Registry, root: Option<&Path>, json: bool) -> anyhow::Result<ExitCode> {
    let deadline = Instant::now() + PATIENCE;
    let start = |kind: &AnySpyKind| {
        let (spy, (sender, receiver)) = (kind.about.name, mpsc::channel());
        match configure(kind, root) {
            Ok(blueprint) => _ = std::thread::spawn(move || sender.send(look(spy, &blueprint))),
            Err(why) => _ = sender.send(Finding::none(spy, "skipped", why)),
        }
        (spy, receiver)
    };
    let wait = |(spy, receiver): (_, mpsc::Receiver<_>)| match receiver
        .recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        Ok(finding) => finding,
        Err(mpsc::RecvTimeoutError::Timeout) => {
            Finding::none(spy, "stalled", format!("its read has not returned in {} s", PATIENCE.as_secs()))
        }
        Err(mpsc::RecvTimeoutError::Disconnected) => Finding::none(spy, "failed", "it panicked".into()),
    };
    let started: Vec<_> = registry.spies().iter().map(start).collect();
    let mut findings: Vec<Finding> = started.into_iter().map(wait).collect();
    findings.sort_by_key(|finding| (finding.state == "skipped", finding.spy));

    let out = &mut std::io::stdout().lock();
    if json {
        findings.iter().try_for_each(|finding| writeln!(out, "{}", serde_json::json!(finding)))?;
    } else {
        let row = |it: &Finding| {
            [it.spy.into(), it.state.into(), it.records.map(|n| n.to_string()).unwrap_or_default(), it.detail()]
        };
        table::print(out, "", ["SPY", "STATE", "RECORDS", "WHAT, OR WHY NOT"], findings.iter().map(row))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn configure(kind: &AnySpyKind, root: Option<&Path>) -> Result<Blueprint, String> {
    if let Some(key) = kind.about.keys.iter().find(|key| key.default.is_none()) {
        return Err(format!("it needs a key: `cairn sample {} --set {}=...`", kind.about.name, key.name));
    } else if root.is_some() && !kind.keys.contains(&"root") {
        return Err("it takes no `--root`".into());
    }
    let section = root.map(|root| ("root".to_owned(), root.to_string_lossy().as_ref().into())).into_iter().collect();
    let mut problems = Vec::new();
    let blueprint = kind.configure(kind.about.name, &section, &mut problems);
    blueprint.ok_or_else(|| problems.first().map(ToString::to_string).unwrap_or_default())
}

fn look(spy: &'static str, blueprint: &Blueprint) -> Finding {
    let (now, host, outline) = (clock::now(), daemon::host_name(), &blueprint.outline);
    let mut sample =
        Sample::new(Stamp { time: now.wall, host: &host, clock: Some(now.mono), interval: Some(outline.every) });
    match blueprint.build(&Place::default()).and_then(|mut spy| spy.sample(&mut sample)) {
        Err(SpyError::Unsupported(why)) if why.starts_with(cairn_spies::ONLY_IN_DAEMONS) => {
            Finding::none(spy, "skipped", why)
        }
        Err(SpyError::Unsupported(why)) => Finding::none(spy, "unsupported", why),
        Err(error) => Finding::none(spy, "failed", error.to_string()),
        Ok(()) => {
            let records = sample.batches.iter().flat_map(|batch| batch.records());
            let name = |record: cairn_proto::Record<'_>| {
                let keys =
                    record.fields().filter(|(field, value)| field.role == cairn_proto::Role::Key && !value.is_null());
                keys.map(|(_, value)| value.as_str().map_or_else(|| value.to_string(), String::from))
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            let lost = |record: &cairn_proto::Record<'_>| record.get("lost").as_bool() == Some(true);
            let records: Vec<_> = records.collect();
            let lost = records.iter().copied().filter(lost).map(|record| format!("{} is lost", name(record)));
            let faults: Vec<String> = lost.chain(sample.complaints.iter().take(1).cloned()).collect();
            let mut things: Vec<String> = records.into_iter().map(name).collect();
            let records = outline.has_interval().then_some(things.len());
            things.retain(|thing| !thing.is_empty());
            let waits = records.is_none().then(|| "it can be read, and gives records as they come".into());
            Finding {
                spy,
                state: "found",
                records,
                things,
                why: (!faults.is_empty()).then(|| faults.join("; ")).or(waits),
            }
        }
    }
}
