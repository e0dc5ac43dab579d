//! A cluster's status, host by host and spy by spy.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use cairn_core::graph::{HostSet, compress};
use cairn_runtime::client::{Alert, HostState, SpyStatus, Status, Zoom};
use serde::Serialize;

use crate::series::natural;

#[derive(Default, Serialize)]
pub struct Row<'a> {
    pub host: String,
    /// `up`, `silent`, `stopped`, `absent` if it has never joined, or `other` if only records name it.
    pub state: &'static str,
    pub since: Option<&'a str>,
    pub trouble: Option<&'a str>,
    /// Whether `cairn load` runs it.
    pub simulated: bool,
    pub silenced: bool,
    pub alerts: Vec<&'a Alert>,
    pub zooms: Vec<&'a Zoom>,
    pub jobs: Vec<&'a str>,
}

fn listed(hosts: &str) -> HostSet {
    HostSet::parse_listed(hosts).unwrap_or_default()
}

/// In the order of their names. The ranger is among them only if there is something to say of it.
pub fn rows(status: &Status) -> Vec<Row<'_>> {
    let mut rows = HashMap::new();
    for host in &status.hosts {
        let state = match host.state {
            HostState::Up => "up",
            HostState::Stopped => "stopped",
            _ => "silent",
        };
        let simulated = host.version.as_ref().is_some_and(|version| version.ends_with("(simulated)"));
        let (since, trouble) = (host.since.as_deref(), host.trouble.as_deref());
        rows.insert(host.host.clone(), Row { state, since, trouble, simulated, ..Row::default() });
    }
    rows.extend(listed(&status.absent).names().map(|host| (host, Row { state: "absent", ..Row::default() })));
    for alert in &status.alerts {
        rows.entry(alert.host.clone()).or_insert_with(|| Row { state: "other", ..Row::default() }).alerts.push(alert);
    }
    status.zooms.iter().for_each(|zoom| rows.get_mut(&zoom.host).into_iter().for_each(|row| row.zooms.push(zoom)));
    for (job, hosts) in &status.jobs {
        listed(hosts).names().for_each(|host| rows.get_mut(&host).into_iter().for_each(|row| row.jobs.push(job)));
    }
    let silenced = status.silences.iter().fold(HostSet::default(), |all, it| all.union(&listed(&it.hosts)));
    let row = |(host, row): (String, _)| Row { silenced: silenced.contains(&host), host, ..row };
    let is_notable = |row: &Row<'_>| row.host != "ranger" || !row.alerts.is_empty() || row.trouble.is_some();
    let mut rows: Vec<_> = rows.into_iter().map(row).filter(is_notable).collect();
    rows.sort_by(|a, b| natural(&a.host, &b.host));
    rows
}

/// One entry for the hosts on which a spy is in the same state. Its `host` is a host list, and its counts are sums.
pub fn alike(spies: &[SpyStatus]) -> Vec<SpyStatus> {
    let mut groups = BTreeMap::<_, Vec<&SpyStatus>>::new();
    for spy in spies {
        groups.entry((&spy.spy, spy.state, spy.every.map(f64::to_bits), &spy.set_by, &spy.why)).or_default().push(spy);
    }
    let whole = |all: Vec<&SpyStatus>| {
        let sum = |count: fn(&SpyStatus) -> u64| all.iter().map(|spy| count(spy)).fold(0, u64::saturating_add);
        let mut whole = all[0].clone();
        whole.host = compress(all.iter().map(|spy| &spy.host));
        (whole.samples, whole.records) = (sum(|spy| spy.samples), sum(|spy| spy.records));
        whole.rejected = sum(|spy| spy.rejected);
        whole.cpu = all.iter().filter_map(|spy| spy.cpu).reduce(|sum, cpu| sum + cpu);
        whole.remaining = all.iter().filter_map(|spy| spy.remaining).reduce(f64::max);
        whole
    };
    groups.into_values().map(whole).collect()
}

/// How long a status serves. Taking one asks every host, so a larger cluster is asked less often.
pub fn lifetime(status: &Status) -> Duration {
    Duration::from_secs(1) + Duration::from_millis(2) * status.hosts.len() as u32
}
