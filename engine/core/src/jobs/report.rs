//! A job's report: its totals, and what they suggest.

use std::collections::{BTreeMap, BTreeSet};

use cairn_proto::Time;
use cairn_spies::jobs::Account;
use cairn_spies::jobs::fields::{Rule, Stream};
use serde_json::{Map, Value as Json, json};

use super::{Fit, Totals};
use crate::hosts::{HostSet, compress};

/// What a job should ask for beyond its peak, and the step in which it is rounded up.
const HEADROOM: f64 = 1.2;
const MEMORY_STEP: u64 = 64 << 20;
/// A node whose time is this much above the mean stands out.
pub(super) const OUTLIER: f64 = 5.0;

/// One record of a job.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Heard {
    pub host: String,
    pub time: Time,
    pub record: Account,
}

/// The memory to ask for on each node.
pub(super) fn suggested_memory(job: &Account) -> Option<u64> {
    let bytes = |name| job.count(name);
    let wanted = if bytes("oom_kills") > Some(0) {
        bytes("memory_limit_bytes").or(bytes("peak_charged_bytes"))?.saturating_mul(2)
    } else {
        // A peak between two reads shows only in what the cgroup was charged.
        let unseen =
            bytes("peak_charged_bytes").zip(bytes("peak_cache_bytes")).map(|(all, cache)| all.saturating_sub(cache));
        (bytes("peak_memory_bytes").max(bytes("max_rss_bytes")).max(unseen)? as f64 * HEADROOM) as u64
    };
    wanted.max(1).checked_next_multiple_of(MEMORY_STEP)
}

/// Whether that may be too little, because no cgroup has kept the peak of all its processes.
pub(super) fn may_need_more(job: &Account) -> bool {
    job.count("peak_charged_bytes").is_none() || job.is_bound("peak_charged_bytes")
}

/// The node that took the longest, or if none stands out so, that which computed the longest.
fn slowest(nodes: &[&Heard]) -> Option<Json> {
    let by = |name: &str| {
        let mut sums = BTreeMap::<&str, f64>::new();
        for node in nodes {
            *sums.entry(&node.host).or_default() += node.record.number(name).filter(|_| !node.record.is_bound(name))?;
        }
        let mean = Some(sums.values().sum::<f64>() / sums.len() as f64).filter(|&mean| sums.len() > 1 && mean > 0.0)?;
        let (host, most) = sums.into_iter().max_by(|one, other| one.1.total_cmp(&other.1))?;
        let excess = 100.0 * (most / mean - 1.0);
        Some((excess, json!({ "host": host, "by": name, "seconds": most, "percent_above_mean": excess })))
    };
    // The nodes of a running job were last read at different times.
    let has_ended = nodes.iter().all(|node| node.record.get("ended").is_some());
    let longest = by("elapsed_seconds").filter(|(excess, _)| *excess > OUTLIER);
    longest.or_else(|| by("cpu_seconds")).filter(|_| has_ended).map(|(_, node)| node)
}

/// Every field of a stream, with null for what is not known, and then the others.
fn spelled_out(account: &Account, stream: Stream, of_node: bool) -> Map<String, Json> {
    let names = stream.columns().filter(|(_, rule)| of_node || *rule != Rule::Node).map(|(spec, _)| spec.name);
    let known = names.map(|name| (name.to_owned(), account.get(name).cloned().unwrap_or_default()));
    known.chain(account.others().map(|(name, value)| (name.clone(), value.clone()))).collect()
}

fn steps(run: &Totals, steps: &[Heard]) -> Vec<Json> {
    let whole = run.account();
    let is_its = |step: &&Heard| {
        let is_within = step.record.time("ended") >= whole.time("started");
        is_within && step.record.count("uid").is_none_or(|uid| whole.count("uid").is_none_or(|own| own == uid))
    };
    let mut by_name = indexmap::IndexMap::<_, Totals>::new();
    for Heard { host, record, .. } in steps.iter().filter(is_its) {
        let totals = by_name.entry(record.text("step")).or_default();
        if totals.fit(host, record) != Fit::Repeats {
            totals.add(host, record);
        }
    }
    let mut all: Vec<Account> = by_name.values().map(Totals::account).collect();
    all.sort_by_key(|step| step.time("started"));
    all.iter().map(|step| spelled_out(step, Stream::Steps, false).into()).collect()
}

/// The report on the latest run among `nodes`. They are final records, and the last ones of nodes that have given none.
pub fn report(mut nodes: Vec<Heard>, of_steps: &[Heard]) -> Option<Json> {
    nodes.sort_by_cached_key(|node| (node.record.time("started").unwrap_or(node.time), node.time));
    let mut runs: Vec<(Totals, Vec<&Heard>)> = Vec::new();
    for node in &nodes {
        let fits = runs.iter().map(|(totals, _)| totals.fit(&node.host, &node.record));
        let found = fits.enumerate().rfind(|(_, fit)| *fit != Fit::Foreign);
        if found.is_none() {
            runs.push(Default::default());
        }
        if let (at, Fit::Belongs) = found.unwrap_or((runs.len() - 1, Fit::Belongs)) {
            runs[at].0.add(&node.host, &node.record);
            runs[at].1.push(node);
        }
    }
    let (totals, mut nodes) = runs.pop()?;
    nodes.sort_by_key(|node| &node.host);
    let mut whole = totals.account();
    if suggested_memory(&whole).is_some() && may_need_more(&whole) {
        whole.bound(&["suggested_memory_bytes"]);
    }
    let (unfinished, ended): (Vec<&Heard>, Vec<&Heard>) = nodes.iter().partition(|it| it.record.get("ended").is_none());
    let heard: BTreeSet<&str> =
        if ended.is_empty() { &unfinished } else { &ended }.iter().map(|it| &*it.host).collect();
    let listed = whole.text("nodelist").and_then(|list| HostSet::parse_listed(list).ok()).unwrap_or_default();
    let known = listed.names().chain(unfinished.iter().map(|node| node.host.clone()));
    let lacks_any = whole.count("nodes") < whole.count("nodes_expected") || !ended.is_empty() && !unfinished.is_empty();
    let missing = compress(known.filter(|host| lacks_any && !heard.contains(host.as_str())));
    let idle = nodes
        .iter()
        .flat_map(|node| node.record.list("idle_gpu_uuids").map(|uuid| json!({ "host": node.host, "uuid": uuid })));
    let of_node = |node: &&Heard| {
        let mut fields = spelled_out(&node.record, Stream::Ended, true);
        fields.retain(|name, _| Stream::Ended.columns().all(|(spec, rule)| spec.name != name || *rule != Rule::Same));
        fields.shift_insert(0, "host".into(), node.host.as_str().into());
        Json::from(fields)
    };
    let mut report = spelled_out(&whole, Stream::Ended, false);
    report.extend(
        [
            ("complete", json!(totals.is_complete())),
            ("state", json!(if totals.has_ended() { "ended" } else { "running" })),
            ("as_of", json!(unfinished.iter().map(|node| node.time).min().map(|time| time.to_string()))),
            ("missing_nodes", json!(Some(missing).filter(|hosts| !hosts.is_empty()))),
            ("earlier_runs", json!(runs.len())),
            ("suggested_memory_bytes", json!(suggested_memory(&whole))),
            ("slowest_node", json!(slowest(&nodes))),
            ("idle_gpu_list", idle.collect()),
            ("steps", steps(&totals, of_steps).into()),
            ("per_node", nodes.iter().map(of_node).collect()),
        ]
        .map(|(name, value)| (name.to_owned(), value)),
    );
    Some(report.into())
}
