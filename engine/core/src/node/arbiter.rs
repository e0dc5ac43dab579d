//! The ranger's view of zooms: where each runs, and whether another host may start one.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_proto::Mono;
use cairn_proto::wire::{self, zoom_order::What};

use super::zooms::condition_of;
use crate::graph::{Fingerprint, Graph, ZoomDef};

/// One zoom on one host. Both times may be past.
#[derive(Debug)]
struct Run {
    until: Mono,
    cool_at: Mono,
    cause: String,
}

/// Knows the zooms of a cluster. Hosts end theirs on their own, so nothing here can leave one on.
#[derive(Debug, Default)]
pub struct Arbiter {
    /// By zoom and host. As on the hosts, a zoom that a deploy has changed is another zoom.
    zooms: BTreeMap<(String, Fingerprint), BTreeMap<String, Run>>,
}

impl Arbiter {
    fn known(&mut self, def: &ZoomDef, now: Mono) -> &mut BTreeMap<String, Run> {
        let key = (def.name.clone(), def.fingerprint);
        if !self.zooms.contains_key(&key) {
            self.zooms.retain(|_, hosts| hosts.values().any(|run| now < run.cool_at));
        }
        self.zooms.entry(key).or_default()
    }

    /// Notes what a host says of a zoom.
    pub fn heard(&mut self, graph: &Graph, host: &str, state: wire::ZoomState, now: Mono) {
        for (_, hosts) in self.zooms.iter_mut().filter(|((zoom, _), _)| *zoom == state.zoom) {
            hosts.remove(host);
        }
        if let Ok(at) = graph.zoom(&state.zoom) {
            let [until, cool_at] = [state.remaining, state.cooling].map(|left| now + Duration::from_nanos(left));
            self.known(&graph.zooms[at], now).insert(host.into(), Run { until, cool_at, cause: state.cause });
        }
    }

    /// Notes that a host has started again, and so runs no zoom.
    pub fn restarted(&mut self, host: &str) {
        self.zooms.values_mut().for_each(|hosts| _ = hosts.remove(host));
    }

    /// Decides on a wish from `asker`, and gives the orders for hosts. `present` are those that can take one,
    /// and for the zoom of a job only that job's.
    pub fn wish(
        &mut self,
        graph: &Graph,
        asker: &str,
        wish: &wire::ZoomWish,
        present: impl IntoIterator<Item = String>,
        now: Mono,
    ) -> Vec<(String, wire::ZoomOrder)> {
        let Ok(def) = graph.zoom(&wish.zoom).map(|at| &graph.zooms[at]) else { return Vec::new() };
        let known = self.known(def, now);
        let covered = |host: &String| {
            def.group.as_ref().map_or(def.is_of_job || *host == wish.host, |group| group.contains(host))
        };
        let cool = |host: &String| known.get(host).is_none_or(|run| run.cool_at <= now);
        let mut hosts: Vec<String> = present.into_iter().filter(covered).filter(cool).collect();
        // If there is no room for all, the host in trouble comes first.
        hosts.sort_by_cached_key(|host| (*host != wish.host, host.clone()));
        if !hosts.is_empty() {
            hosts.truncate(self.room(def, now));
        }
        let cause = if def.group.is_some() || def.is_of_job {
            format!("{} on {}", condition_of(def), wish.host)
        } else {
            condition_of(def)
        };
        let mut orders = self.start(def, hosts, def.lasts, &cause, now);
        if orders.iter().all(|(host, _)| host != asker) {
            let what = Some(What::Deny(wire::Nothing {}));
            orders.push((asker.into(), wire::ZoomOrder { zoom: def.name.clone(), cause, what }));
        }
        orders
    }

    /// How long it is until a zoom has ended and cooled down on a host.
    pub fn cooling(&mut self, def: &ZoomDef, host: &str, now: Mono) -> Option<Duration> {
        self.known(def, now).get(host).map(|run| run.cool_at.since(now)).filter(|left| !left.is_zero())
    }

    /// On how many more hosts a zoom may run.
    pub fn room(&self, def: &ZoomDef, now: Mono) -> usize {
        let running = self.running(now).filter(|run| run.0 == def.name).count();
        def.max_hosts.map_or(usize::MAX, |most| most.saturating_sub(running))
    }

    /// Counts a zoom as running on `hosts`, and gives the orders that start it.
    pub fn start(
        &mut self,
        def: &ZoomDef,
        hosts: Vec<String>,
        lasts: Duration,
        cause: &str,
        now: Mono,
    ) -> Vec<(String, wire::ZoomOrder)> {
        let known = self.known(def, now);
        let run = || Run { until: now + lasts, cool_at: now + lasts + def.cooldown, cause: cause.into() };
        known.extend(hosts.iter().map(|host| (host.clone(), run())));
        let what = Some(What::Start(lasts.as_nanos().try_into().unwrap_or(u64::MAX)));
        let order = wire::ZoomOrder { zoom: def.name.clone(), cause: cause.into(), what };
        hosts.into_iter().map(|host| (host, order.clone())).collect()
    }

    /// Each zoom that runs: its name, its host, the time that it has left, and its cause.
    pub fn running(&self, now: Mono) -> impl Iterator<Item = (&str, &str, Duration, &str)> {
        self.zooms.iter().flat_map(move |((zoom, _), hosts)| {
            let running = hosts.iter().filter(move |(_, run)| now < run.until);
            running.map(move |(host, run)| (zoom.as_str(), host.as_str(), run.until.since(now), run.cause.as_str()))
        })
    }
}
