//! What the ranger answers. The command line prints these with `--json`.
//!
//! Times are RFC 3339, durations are seconds, and a set of hosts is a host list, which is empty for none.

use std::collections::{BTreeMap, BTreeSet};

use cairn_core::graph::{Diagnostic, Diff, Guarantee};
use serde::{Deserialize, Serialize};

/// What came of a deploy, a plan or a rollback.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deployment {
    /// How far it got.
    pub outcome: Outcome,
    /// The number of the graph that now runs, if it does.
    pub graph: Option<u64>,
    /// The hosts that it is tried on, if not all.
    pub canary: Option<String>,
    /// What it changes.
    pub diff: Diff,
    /// The file's mistakes.
    pub errors: Vec<Diagnostic>,
    /// What is allowed and probably not meant.
    pub warnings: Vec<Diagnostic>,
    /// Why hosts will not run it.
    pub refusals: Vec<Refusal>,
    /// The hosts that run it, or before a deploy those that were asked.
    pub hosts: String,
    /// The hosts that could not be reached. They catch up when they return.
    pub unreachable: String,
    /// The spies for which a command still outranks the file.
    pub overridden: Vec<String>,
    /// What else to know, in sentences.
    pub notes: Vec<String>,
}

impl Deployment {
    pub(crate) fn new(outcome: Outcome) -> Deployment {
        let (diff, errors, warnings, refusals, hosts, unreachable, overridden, notes) = Default::default();
        Deployment {
            outcome,
            graph: None,
            canary: None,
            diff,
            errors,
            warnings,
            refusals,
            hosts,
            unreachable,
            overridden,
            notes,
        }
    }
}

/// How far a deploy got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The file has mistakes. Nothing has changed.
    Invalid,
    /// A host will not run it. Nothing has changed.
    Refused,
    /// It could be deployed. Nothing has changed.
    Planned,
    /// The same file runs already.
    Unchanged,
    /// It runs.
    Deployed,
}

/// Why some hosts will not run a graph.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The hosts.
    pub hosts: String,
    /// The cause.
    pub why: String,
}

/// What came of a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Applied {
    /// The hosts on which it has taken effect.
    pub hosts: String,
    /// The hosts that could not be reached. A spy command reaches them when they return, and a zoom does not.
    pub unreachable: String,
    /// After a spy command, that spy on each of the hosts.
    pub spies: Vec<SpyStatus>,
}

/// The spies of some hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spies {
    /// By host, and then in the graph's order.
    pub spies: Vec<SpyStatus>,
    /// The hosts that did not answer.
    pub unreachable: String,
}

/// One spy on one host. Counts start when a deploy adds or changes it, or its patrol starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SpyStatus {
    /// The host.
    pub host: String,
    /// Its name in the graph.
    pub spy: String,
    /// Its kind.
    pub kind: String,
    /// What it is doing.
    pub state: SpyState,
    /// The cause of that state, or of the last input that it rejected.
    pub why: Option<String>,
    /// Its interval, if it is read on ticks.
    pub every: Option<f64>,
    /// Who has decided that: `graph`, `command` or `zoom NAME`.
    pub set_by: String,
    /// How much longer that holds, if it has an end.
    pub remaining: Option<f64>,
    /// How often it has been read.
    pub samples: u64,
    /// The records that it has emitted.
    pub records: u64,
    /// The lines or items of input that it could not read.
    pub rejected: u64,
    /// The CPU time that its reads have taken. Null before the first, and for the spies that are part of the daemon.
    pub cpu: Option<f64>,
}

/// What a spy is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SpyState {
    /// It is being read.
    Running,
    /// It is switched off.
    Off,
    /// The host lacks its source.
    Unsupported,
    /// A read has not returned.
    Stalled,
    /// Its last read failed.
    Failed,
    /// It has nothing more to give.
    Ended,
}

/// The state of a cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The number of the deployed graph.
    pub graph: Option<u64>,
    /// The graph that is being tried.
    pub canary: Option<Canary>,
    /// The ranger, and every patrol that has joined.
    pub hosts: Vec<Host>,
    /// The hosts that the graph lists and that have never joined.
    pub absent: String,
    /// The account of each route.
    pub routes: Vec<Route>,
    /// Each sink on each host that runs it.
    pub sinks: Vec<SinkStatus>,
    /// The stones that have dropped records or have a warning.
    pub stones: Vec<StoneStatus>,
    /// The spies that have stalled, failed or rejected input, or that their host keeps slower than was asked.
    pub troubled_spies: Vec<SpyStatus>,
    /// The zooms that run.
    pub zooms: Vec<Zoom>,
    /// The alerts that fire, on the hosts that have answered.
    #[serde(default)]
    pub alerts: Vec<Alert>,
    /// Each stream's records a second, over the hosts that have answered. Null until it has been measured, and absent
    /// if it has had no record.
    #[serde(default)]
    pub rates: BTreeMap<String, Option<f64>>,
    /// The hosts that each running job holds.
    #[serde(default)]
    pub jobs: BTreeMap<String, String>,
    /// The silences that hold.
    pub silences: Vec<Silence>,
    /// How many clients are subscribed.
    pub subscriptions: u64,
    /// What else to know, in sentences.
    pub notes: Vec<String>,
}

/// A graph that runs on a few hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Canary {
    /// Its number.
    pub graph: u64,
    /// The hosts.
    pub hosts: String,
}

/// A member of a cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    /// Its name.
    pub host: String,
    /// Whether it answers.
    pub state: HostState,
    /// Since when, if the ranger has seen that begin.
    pub since: Option<String>,
    /// The graph that it ran when it last answered.
    pub graph: Option<u64>,
    /// The relay that it has joined through.
    pub via: Option<String>,
    /// Its address, if it is a relay.
    pub relay: Option<String>,
    /// Its version of Cairn.
    pub version: Option<String>,
    /// How many of its runs ended with no last report. The routes lack what those did after they last answered.
    pub crashes: u64,
    /// Why it cannot run its graph in full.
    pub trouble: Option<String>,
}

/// Whether a host answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HostState {
    /// It does.
    Up,
    /// It does not, and has not said why.
    Silent,
    /// It was told to stop.
    Stopped,
}

/// One way from spies to a sink, summed over the hosts where it begins: `produced = delivered + pending + lost`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// Its streams, its bridges and its end, such as `cpu,mem > up > history`.
    pub route: String,
    /// What it promises. A route that only an earlier graph had has none.
    pub guarantee: Option<Guarantee>,
    /// What keeps it from promising more.
    pub caveats: Vec<String>,
    /// The records that have entered it.
    pub produced: u64,
    /// Those that its end has acknowledged, whether or not a stone on the way filtered them out.
    pub delivered: u64,
    /// Those that wait.
    pub pending: u64,
    /// Those that were declared lost.
    pub lost: u64,
    /// The lost ones, by reason.
    pub reasons: BTreeMap<String, u64>,
    /// How many hosts send to each first receiver.
    pub senders: BTreeMap<String, u64>,
    /// The hosts that did not answer, and are counted as of when they last did.
    pub outdated: String,
}

/// One sink on one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SinkStatus {
    /// Its name.
    pub sink: String,
    /// The host.
    pub host: String,
    /// The records that it has committed since it was opened.
    pub written: u64,
    /// Why it is not taking records.
    pub trouble: Option<String>,
    /// What it has left out or changed, by reason.
    #[serde(default)]
    pub notes: BTreeMap<String, u64>,
}

/// What a stone has to say, over all its hosts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoneStatus {
    /// Its name.
    pub stone: String,
    /// The hosts on which it has something to say.
    pub hosts: String,
    /// The records that it could not use, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// What the graph's author should know.
    pub warnings: BTreeSet<String>,
}

/// A zoom on one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Zoom {
    /// Its name.
    pub zoom: String,
    /// The host.
    pub host: String,
    /// How much longer it runs.
    pub remaining: f64,
    /// The condition or command that started it.
    pub cause: String,
}

/// An `alert` stone that fires about one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alert {
    /// The stone.
    pub alert: String,
    /// The host of the record that set it off.
    pub host: String,
    /// When its condition became true.
    pub since: String,
    /// For how many of the host's keys, such as its disks.
    pub groups: u64,
}

/// Hosts for which no alert starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Silence {
    /// The hosts.
    pub hosts: String,
    /// How much longer it holds, if it has an end.
    pub remaining: Option<f64>,
    /// Why.
    pub reason: Option<String>,
    /// Who started it.
    pub who: String,
}

/// One change to a cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// When.
    pub time: String,
    /// The credential's role and name, and in brackets the account that the client claimed and its address.
    pub who: String,
    /// The command, such as `deploy` or `spy enable`.
    pub what: String,
    /// What it changed.
    pub detail: String,
}

/// The graph that a cluster runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deployed {
    /// Its number.
    pub graph: u64,
    /// The file.
    pub text: String,
    /// The canary's file, if one runs.
    pub canary: Option<String>,
}
