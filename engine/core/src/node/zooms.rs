//! The zooms that run on this host. Each is a lease that ends on this host's own clock.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_proto::wire::{self, notice::What as Notice, zoom_order::What};
use cairn_proto::{Batch, Mono, Time};

use super::Effect;
use super::builtin::Event;
use super::env::{Env, Post};
use super::switches::Boost;
use super::watch::Watch;
use crate::graph::{Fingerprint, Graph, ZoomDef};

/// How long a host waits for the ranger's word before it zooms on its own.
const ASK: Duration = Duration::from_millis(500);
/// How long after asking the ranger about a host it does not ask again.
const ASK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Lease {
    fingerprint: Option<Fingerprint>,
    cooldown: Duration,
    /// Its end and its cause, while it runs.
    running: Option<(Mono, String)>,
    /// Its condition does not start it before this.
    cool_at: Mono,
    /// When it starts if the ranger has not answered.
    asked: Option<Mono>,
    /// The hosts and jobs that the ranger has lately been asked about.
    wished: BTreeMap<(String, String), Mono>,
}

#[derive(Default)]
pub(super) struct Zooms {
    watches: Vec<Watch>,
    leases: BTreeMap<String, Lease>,
    ranger_present: bool,
    /// Whether one has started or ended since this was last cleared.
    pub changed: bool,
}

/// What a zoom's record says of a start by its condition.
pub(super) fn condition_of(def: &ZoomDef) -> String {
    def.trigger.as_ref().map(|trigger| trigger.when.text().into()).unwrap_or_default()
}

impl Zooms {
    #[inline]
    pub fn observe(&mut self, stream: &str, batch: &Batch, now: Time) {
        self.watches.iter_mut().filter(|watch| watch.stream == stream).for_each(|watch| watch.observe(batch, now));
    }

    /// Whether a condition has been met that `turn` has not seen.
    pub fn has_news(&self) -> bool {
        self.watches.iter().any(|watch| !watch.met.is_empty())
    }

    fn running<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = (&'a ZoomDef, Mono)> {
        graph.zooms.iter().filter_map(|def| Some((def, self.leases.get(&def.name)?.running.as_ref()?.0)))
    }

    /// What the running zooms want of a spy.
    pub fn boosts<'a>(&'a self, graph: &'a Graph, spy: usize) -> impl Iterator<Item = Boost<'a>> {
        self.running(graph).filter_map(move |(def, until)| {
            Some(Boost { zoom: &def.name, every: def.enable.iter().find(|entry| entry.0 == spy)?.1, until })
        })
    }

    /// Whether a running zoom releases this stone.
    pub fn releases(&self, graph: &Graph, stone: usize) -> bool {
        self.running(graph).any(|(def, _)| def.release.contains(&stone))
    }

    pub fn deadline(&self) -> Option<Mono> {
        self.leases.values().flat_map(|lease| [lease.running.as_ref().map(|run| run.0), lease.asked]).flatten().min()
    }
}

/// Follows a deploy. A zoom that it has changed or removed ends.
pub(super) fn replan(env: &mut Env) {
    let plan = env.plans.current.clone();
    let kept = |fingerprint| plan.graph.zooms.iter().any(|def| Some(def.fingerprint) == fingerprint);
    let gone: Vec<String> =
        env.zooms.leases.iter().filter(|(_, lease)| !kept(lease.fingerprint)).map(|l| l.0.clone()).collect();
    for name in gone {
        env.zooms.leases.entry(name.clone()).or_default().cooldown = Duration::ZERO;
        end(&name, "the graph changed", env);
        env.zooms.leases.remove(&name);
    }
    let Zooms { watches, leases, .. } = &mut env.zooms;
    watches.retain(|watch| kept(Some(watch.fingerprint)));
    for def in &plan.graph.zooms {
        let lease = leases.entry(def.name.clone()).or_default();
        lease.cooldown = def.cooldown;
        if lease.fingerprint.replace(def.fingerprint).is_none() {
            watches.extend(Watch::new(def, &plan.graph));
        }
    }
}

/// Ends every zoom, because the node is stopping.
pub(super) fn end_all(env: &mut Env) {
    env.zooms.watches.clear();
    for name in env.zooms.leases.keys().cloned().collect::<Vec<_>>() {
        end(&name, "the host stopped", env);
    }
    env.zooms.leases.clear();
}

/// A ranger that has come back is told what runs here, and what is cooling down.
pub(super) fn ranger_present(present: bool, env: &mut Env) {
    env.zooms.ranger_present = present;
    for (zoom, lease) in env.zooms.leases.iter().filter(|_| present) {
        if lease.running.is_some() || env.now.mono < lease.cool_at {
            env.effects.push_back(lease.state(zoom, env.now.mono));
        }
    }
}

pub(super) fn order(order: wire::ZoomOrder, env: &mut Env) {
    match order.what {
        Some(What::Start(lasts)) => start(&order.zoom, Duration::from_nanos(lasts), order.cause, env),
        Some(What::Stop(_)) => end(&order.zoom, &order.cause, env),
        Some(What::Deny(_)) => env.zooms.leases.get_mut(&order.zoom).into_iter().for_each(|lease| lease.asked = None),
        None => {}
    }
}

/// Ends the zooms whose time is up, and acts on the conditions that have been met.
pub(super) fn turn(env: &mut Env) {
    let now = env.now.mono;
    if !env.zooms.has_news() && env.zooms.deadline().is_none_or(|due| now < due) {
        return;
    }
    let plan = env.plans.current.clone();
    for def in &plan.graph.zooms {
        let Some(lease) = env.zooms.leases.get_mut(&def.name) else { continue };
        lease.wished.retain(|_, again| now < *again);
        if lease.asked.is_some_and(|due| due <= now) {
            start(&def.name, def.lasts, condition_of(def), env);
        } else if lease.running.as_ref().is_some_and(|(until, _)| *until <= now) {
            end(&def.name, "its time was up", env);
        }
        let watch = env.zooms.watches.iter_mut().find(|watch| watch.zoom == def.name);
        for subject in watch.map(|watch| std::mem::take(&mut watch.met)).unwrap_or_default() {
            met(def, subject, env);
        }
    }
}

fn met(def: &ZoomDef, subject: (String, String), env: &mut Env) {
    let Some(lease) = env.zooms.leases.get_mut(&def.name) else { return };
    let (now, me) = (env.now.mono, &env.me);
    let covers_me = def.group.as_ref().map_or(subject.0 == *me.name, |group| me.is_in(group));
    let ready = covers_me && lease.running.is_none() && lease.cool_at <= now;
    let is_wide = def.group.is_some() || def.is_of_job;
    let for_others = is_wide || !covers_me;
    let can_ask = env.zooms.ranger_present && me.post != Post::Solo;
    // The ranger starts a group or a job, so that all its hosts start together.
    let must_ask = can_ask && (def.max_hosts.is_some() || is_wide);
    if can_ask && (for_others || ready && must_ask) && !lease.wished.contains_key(&subject) {
        lease.wished.insert(subject.clone(), now + ASK_AGAIN);
        let (host, job) = subject;
        lease.asked = lease.asked.or((ready && must_ask).then_some(now + ASK));
        env.effects.push_back(Effect::Notify(Notice::Wish(wire::ZoomWish { zoom: def.name.clone(), host, job })));
    }
    if ready && !must_ask {
        start(&def.name, def.lasts, condition_of(def), env);
    }
}

/// Starts a zoom, or gives one that runs a new end.
fn start(zoom: &str, lasts: Duration, cause: String, env: &mut Env) {
    let Some(lease) = env.zooms.leases.get_mut(zoom) else { return };
    let until = env.now.mono + lasts;
    (lease.asked, lease.cool_at) = (None, until + lease.cooldown);
    if lease.running.replace((until, cause.clone())).is_none() {
        env.events.push(Event::Zoom { zoom: zoom.into(), lasts: Some(lasts), cause });
    }
    env.effects.push_back(lease.state(zoom, env.now.mono));
    env.zooms.changed = true;
}

fn end(zoom: &str, cause: &str, env: &mut Env) {
    let Some(lease) = env.zooms.leases.get_mut(zoom) else { return };
    lease.asked = None;
    if lease.running.take().is_some() {
        lease.cool_at = env.now.mono + lease.cooldown;
        env.effects.push_back(lease.state(zoom, env.now.mono));
        env.events.push(Event::Zoom { zoom: zoom.into(), lasts: None, cause: cause.into() });
        env.zooms.changed = true;
    }
}

impl Lease {
    fn state(&self, zoom: &str, now: Mono) -> Effect {
        let left = |until: Mono| until.0.saturating_sub(now.0);
        let (remaining, cause) =
            self.running.as_ref().map(|(until, cause)| (left(*until), cause.clone())).unwrap_or_default();
        Effect::Notify(Notice::Zoom(wire::ZoomState {
            zoom: zoom.into(),
            remaining,
            cause,
            cooling: left(self.cool_at),
        }))
    }
}
