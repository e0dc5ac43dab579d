//! Whether a spy runs and how often. A command outranks a zoom, and a zoom the graph file.

use std::time::Duration;

use cairn_proto::{Mono, wire};

use crate::graph::SpyDef;

/// What a spy is told to do, and by whom.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Setting {
    /// `None` is off.
    pub every: Option<Duration>,
    pub set_by: String,
    pub until: Option<Mono>,
}

/// A running zoom's wish for one spy.
pub(super) struct Boost<'a> {
    pub zoom: &'a str,
    pub every: Duration,
    pub until: Mono,
}

/// The commands that hold on this host, oldest first, each with its end on this host's clock.
#[derive(Default)]
pub(super) struct Switches(Vec<(wire::Switch, Option<Mono>)>);

impl Switches {
    /// Hearing of a lease again never lengthens it.
    pub fn set(&mut self, switches: Vec<wire::Switch>, now: Mono) {
        let until = |switch: &wire::Switch| {
            let known = self.0.iter().find(|(old, _)| old.id == switch.id).and_then(|(_, until)| *until);
            switch.remaining.map(|left| now + Duration::from_nanos(left)).into_iter().chain(known).min()
        };
        self.0 = switches.into_iter().map(|switch| (until(&switch), switch)).map(|(until, s)| (s, until)).collect();
    }

    /// When the next lease ends.
    pub fn deadline(&self, now: Mono) -> Option<Mono> {
        self.0.iter().filter_map(|(_, until)| *until).filter(|&until| now < until).min()
    }

    pub fn setting<'a>(&self, def: &SpyDef, boosts: impl Iterator<Item = Boost<'a>>, now: Mono) -> Setting {
        let mut setting = Setting { every: def.enabled.then_some(def.every), set_by: "graph".into(), until: None };
        for Boost { zoom, every, until } in boosts {
            if setting.every.is_none_or(|slower| every < slower) {
                setting = Setting { every: Some(every), set_by: format!("zoom {zoom}"), until: Some(until) };
            }
        }
        // A command that names no interval leaves that to the zooms and the file.
        let usual = setting.every.unwrap_or(def.every);
        let mut leased = None;
        for (switch, until) in self.0.iter().filter(|(s, until)| s.spy == def.name && until.is_none_or(|end| now < end))
        {
            let every = switch.on.then(|| switch.every.map_or(usual, Duration::from_nanos));
            let lease = every.filter(|_| until.is_some());
            if lease.zip(leased).is_none_or(|(new, old)| new <= old) {
                setting = Setting { every, set_by: "command".into(), until: *until };
                leased = lease;
            }
        }
        setting
    }
}
