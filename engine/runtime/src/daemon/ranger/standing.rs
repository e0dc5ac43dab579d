//! The commands that still hold: spies that were switched, and hosts whose alerts are silenced.

use std::time::Duration;

use cairn_core::graph::HostSet;
use cairn_core::node::Me;
use cairn_proto::{Time, wire};
use serde::{Deserialize, Serialize};

/// The most commands of each sort.
const MAX_COMMANDS: usize = 4096;

/// Stores hosts as a host list.
pub(super) mod host_list {
    use cairn_core::graph::HostSet;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(hosts: &HostSet, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(hosts)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<HostSet, D::Error> {
        HostSet::parse_listed(&String::deserialize(from)?).map_err(D::Error::custom)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Switch {
    pub id: u64,
    pub spy: String,
    #[serde(with = "host_list")]
    pub hosts: HostSet,
    /// `None` hands the spy back to the graph, for hosts that an earlier command for `all` covers.
    pub on: Option<bool>,
    pub every: Option<Duration>,
    pub until: Option<Time>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Silence {
    #[serde(with = "host_list")]
    pub hosts: HostSet,
    pub until: Option<Time>,
    pub reason: String,
    pub who: String,
}

/// Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Standing {
    pub switches: Vec<Switch>,
    pub silences: Vec<Silence>,
}

pub(super) fn holds(until: Option<Time>, now: Time) -> bool {
    until.is_none_or(|until| now < until)
}

impl Standing {
    pub fn switch(&mut self, new: Switch, now: Time) -> Result<(), String> {
        // When a lease ends, what was before it holds again. Any other command replaces those before it.
        for old in self.switches.iter_mut().filter(|old| old.spy == new.spy && new.until.is_none()) {
            old.hosts = old.hosts.without(&new.hosts);
        }
        self.switches.retain(|old| !old.hosts.is_empty() && holds(old.until, now));
        if new.on.is_none() && !self.switches.iter().any(|old| old.spy == new.spy && old.hosts.has_all()) {
            return Ok(());
        }
        if self.switches.len() >= MAX_COMMANDS {
            return Err(format!("{MAX_COMMANDS} commands hold already; end some with `cairn spy reset`"));
        }
        self.switches.push(new);
        Ok(())
    }

    /// Ends the silences of `hosts`, and starts `new` if there is one.
    pub fn silence(&mut self, hosts: &HostSet, new: Option<Silence>, now: Time) -> Result<(), String> {
        let covers = |old: &Silence| holds(old.until, now) && !old.hosts.intersection(hosts).is_empty();
        if new.is_none() && !self.silences.iter().any(covers) {
            return Err(format!("no host among {hosts} is silenced; `cairn silence list` shows those that are"));
        }
        self.silences.iter_mut().for_each(|old| old.hosts = old.hosts.without(hosts));
        self.silences.retain(|old| !old.hosts.is_empty() && holds(old.until, now));
        match new {
            None if self.silences.iter().any(|old| old.hosts.has_all()) => {
                Err("all hosts are silenced; end that silence with `all`".into())
            }
            Some(_) if self.silences.len() >= MAX_COMMANDS => Err(format!("{MAX_COMMANDS} silences hold already")),
            new => {
                self.silences.extend(new);
                Ok(())
            }
        }
    }

    /// What one host must know. An alert may run anywhere, so each hears of every silence.
    pub fn for_host(&self, host: &Me, now: Time) -> wire::Standing {
        let nanos = |span: Duration| span.as_nanos() as u64;
        let remaining = |until: Option<Time>| until.map(|until| nanos(until.since(now)));
        let mut switches: Vec<wire::Switch> = Vec::new();
        for switch in self.switches.iter().filter(|switch| host.is_in(&switch.hosts) && holds(switch.until, now)) {
            let Switch { id, ref spy, on, every, until, .. } = *switch;
            match on {
                Some(on) => switches.push(wire::Switch {
                    id,
                    spy: spy.clone(),
                    on,
                    every: every.map(nanos),
                    remaining: remaining(until),
                }),
                None => switches.retain(|old| old.spy != *spy),
            }
        }
        let silences = self.silences.iter().filter(|silence| holds(silence.until, now)).map(|silence| wire::Silence {
            hosts: silence.hosts.to_string(),
            remaining: remaining(silence.until),
            ..Default::default()
        });
        wire::Standing { switches, silences: silences.collect() }
    }
}
