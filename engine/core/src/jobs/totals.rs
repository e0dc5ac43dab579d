//! Adds up the nodes of one run of a job. A scheduler may use an id again, for a requeued job or for another.

use std::collections::BTreeSet;
use std::time::Duration;

use cairn_proto::Time;
use cairn_spies::jobs::Account;
use cairn_spies::jobs::fields::{self, Rule};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Records that lie further apart are of different jobs.
const APART: Duration = Duration::from_secs(86_400);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    sum: Account,
    /// Hashes of the hosts that have given a final record, and of those whose job still runs.
    hosts: [BTreeSet<u64>; 2],
    /// Of each host with its record's start.
    records: BTreeSet<u64>,
}

/// What a record with the same id is to some totals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Belongs,
    /// A patrol that has crashed may give one twice.
    Repeats,
    Foreign,
}

fn hashes(host: &str, record: &Account) -> (u64, u64) {
    let (host, time) = (xxh3_64(host.as_bytes()), record.text("started").or(record.text("ended")));
    (host, xxh3_64_with_seed(time.unwrap_or_default().as_bytes(), host))
}

/// Slurm gives no count at a first attempt. A record that has heard nothing from it has none either.
fn attempt(record: &Account) -> Option<u64> {
    record.count("attempt").or(record.get("nodes_expected").map(|_| 0))
}

impl Totals {
    pub fn fit(&self, host: &str, record: &Account) -> Fit {
        let ((host, both), sum) = (hashes(host, record), &self.sum);
        let differ = |one: Option<u64>, other: Option<u64>| one.zip(other).is_some_and(|(one, other)| one != other);
        let after = |one: &Account, other: &Account| {
            one.time("started").zip(other.time("ended")).is_some_and(|(start, end)| start.since(end) > APART)
        };
        // With no hooks, a node gives a record for each stretch in which the job has a step there.
        let is_again = self.hosts[0].contains(&host) && record.text("source") != Some("cgroup");
        if differ(sum.count("uid"), record.count("uid")) {
            Fit::Foreign
        } else if self.records.contains(&both) {
            Fit::Repeats
        } else if is_again || differ(attempt(sum), attempt(record)) || after(sum, record) || after(record, sum) {
            Fit::Foreign
        } else {
            Fit::Belongs
        }
    }

    pub fn add(&mut self, host: &str, record: &Account) {
        let (host, both) = hashes(host, record);
        self.sum.combine(record, self.hosts.iter().any(|hosts| hosts.contains(&host)));
        self.hosts[usize::from(record.get("ended").is_none())].insert(host);
        self.records.insert(both);
    }

    pub fn has_ended(&self) -> bool {
        !self.hosts[0].is_empty()
    }

    /// When it was last heard of.
    pub fn time(&self) -> Option<Time> {
        self.sum.time("ended").or(self.sum.time("started"))
    }

    /// The nodes that have given their final record, or while none has, those that have given any.
    fn nodes(&self) -> u64 {
        self.hosts[usize::from(!self.has_ended())].len() as u64
    }

    /// `None` if nothing says how many nodes there are.
    pub fn is_complete(&self) -> Option<bool> {
        let expected = self.sum.count("nodes_expected");
        if self.hosts[1].is_empty() { expected.map(|expected| self.nodes() >= expected) } else { Some(false) }
    }

    pub fn account(&self) -> Account {
        let mut all = self.sum.clone();
        let lacks_nodes = all.count("nodes_expected").is_some_and(|expected| self.nodes() < expected);
        if lacks_nodes || self.has_ended() && self.is_complete() == Some(false) {
            let figures = fields::all().filter(|(_, rule)| matches!(rule, Rule::Sum | Rule::Peak | Rule::Held));
            figures.for_each(|(spec, _)| _ = all.bound(&[spec.name]));
        }
        all.derive();
        all.set("nodes", self.nodes()).set("complete", self.is_complete());
        all
    }
}
