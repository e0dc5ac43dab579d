//! Which hosts should be heard from, and which are silenced.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_proto::{Mono, wire};

use crate::graph::{Graph, HostSet};

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// On the ranger: every known patrol, and since when it has not been connected.
    pub patrols: BTreeMap<String, Option<Mono>>,
    silences: Vec<(HostSet, Option<Mono>)>,
    /// Grows with every change, so that counts can be cached.
    pub version: u64,
}

impl Roster {
    pub fn set_patrol(&mut self, host: String, connected: Option<bool>, now: Mono) {
        self.version += 1;
        match connected {
            Some(connected) => self.patrols.insert(host, (!connected).then_some(now)),
            None => self.patrols.remove(&host),
        };
    }

    pub fn set_silences(&mut self, silences: &[wire::Silence], graph: &Graph, now: Mono) {
        self.version += 1;
        let read = |silence: &wire::Silence| {
            Some((graph.hosts(&silence.hosts).ok()?, silence.remaining.map(|left| now + Duration::from_nanos(left))))
        };
        self.silences = silences.iter().filter_map(read).collect();
    }

    pub fn expire(&mut self, now: Mono) {
        if self.deadline().is_some_and(|due| due <= now) {
            self.version += 1;
            self.silences.retain(|(_, until)| until.is_none_or(|until| now < until));
        }
    }

    pub fn deadline(&self) -> Option<Mono> {
        self.silences.iter().filter_map(|(_, until)| *until).min()
    }

    pub fn is_silenced(&self, host: &str) -> bool {
        self.silences.iter().any(|(hosts, _)| hosts.contains(host))
    }

    /// Nothing waits for a host that is silenced and away.
    fn is_excused(&self, host: &str) -> bool {
        self.is_silenced(host) && self.patrols.get(host) != Some(&None)
    }

    /// Whether `host`, as a progress mark names it, is one of those that [`count`](Self::count) counts.
    pub fn expects(&self, hosts: &HostSet, host: &str) -> bool {
        if host.is_empty() {
            return hosts.has_ranger();
        }
        (hosts.position(host).is_some() || hosts.has_all() && self.patrols.contains_key(host)) && !self.is_excused(host)
    }

    /// The patrols that `hosts` stands for.
    pub fn members<'a>(&'a self, hosts: &'a HostSet) -> impl Iterator<Item = String> + 'a {
        let unlisted = self.patrols.keys().filter(|host| hosts.has_all() && hosts.position(host).is_none());
        hosts.names().chain(unlisted.cloned())
    }

    /// How many of `hosts` should be heard from.
    pub fn count(&self, hosts: &HostSet) -> u64 {
        self.members(hosts).filter(|host| !self.is_excused(host)).count() as u64 + u64::from(hosts.has_ranger())
    }
}
