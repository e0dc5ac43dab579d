//! What the ranger's daemon does beside its node: plans, sessions, commands, subscriptions and zooms.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::node::{Arbiter, Epoch, Input, Plan};
use cairn_proto::wire::{self, notice::What};

use super::disk::Store;
use super::probe::Probe;
use super::{Event, RANGER, World, ms, secs};

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::without_sinks().spy::<Probe>().sink::<Store>());

/// How long a session outlives a cut.
const PATIENCE: Duration = secs(3);

/// All but `arbiter` and `connected` is on the ranger's disk.
#[derive(Default)]
pub(super) struct Control {
    plans: BTreeMap<Epoch, Arc<Plan>>,
    pub in_use: Vec<Epoch>,
    known: BTreeSet<usize>,
    connected: BTreeSet<usize>,
    /// Each with its end, and a switch with its host if it is not for all.
    switches: Vec<(wire::Switch, Option<Duration>, Option<usize>)>,
    silences: Vec<(String, Option<Duration>)>,
    taps: Vec<wire::Tap>,
    arbiter: Arbiter,
}

fn nanos(span: Duration) -> u64 {
    span.as_nanos() as u64
}

impl World {
    /// The newest plan.
    pub fn plan(&self) -> Arc<Plan> {
        self.control.plans.values().next_back().cloned().unwrap_or_else(Plan::empty)
    }

    /// Deletes an old plan from the ranger's disk.
    pub fn forget_plan(&mut self, epoch: Epoch) {
        self.control.plans.remove(&epoch);
    }

    pub fn plans_in_use(&self) -> &[Epoch] {
        &self.control.in_use
    }

    /// Makes a graph the ranger's plan. Each patrol hears of it in its own time.
    #[track_caller]
    pub fn deploy(&mut self, text: &str) -> Epoch {
        let epoch = Epoch::new(self.plan().epoch.number() + 1, text);
        let plan = Plan::parse(epoch, text, &REGISTRY).unwrap_or_else(|why| panic!("{why}\n{text}"));
        self.note(RANGER, || format!("DEPLOY {}\n{text}", epoch.number()));
        self.control.plans.insert(epoch, plan);
        self.tell_all();
        epoch
    }

    /// Does what `cairn spy enable` or `disable` does.
    pub fn switch(
        &mut self,
        spy: &str,
        host: Option<usize>,
        on: bool,
        every: Option<Duration>,
        lasts: Option<Duration>,
    ) {
        let id = self.control.switches.len() as u64 + 1;
        let switch = wire::Switch { id, spy: spy.into(), on, every: every.map(nanos), remaining: None };
        self.control.switches.push((switch, lasts.map(|lasts| self.now + lasts), host));
        self.tell_all();
    }

    pub fn silence(&mut self, hosts: &str, lasts: Option<Duration>) {
        self.control.silences.push((hosts.into(), lasts.map(|lasts| self.now + lasts)));
        self.tell_all();
    }

    /// Replaces the subscriptions.
    pub fn tap(&mut self, taps: Vec<wire::Tap>) {
        self.control.taps = taps;
        self.tell_all();
    }

    /// Does what `cairn zoom start` does.
    pub fn start_zoom(&mut self, zoom: &str, host: usize) {
        let (plan, now) = (self.plan(), self.clock(RANGER).mono);
        let (def, hosts) = (&plan.graph.zooms[plan.graph.zoom(zoom).unwrap()], vec![self.hosts[host].name.clone()]);
        let orders = self.control.arbiter.start(def, hosts, def.lasts, "command", now);
        self.order(orders);
    }

    fn tell_all(&mut self) {
        for host in 0..self.hosts.len() {
            let delay = if host == RANGER { Duration::ZERO } else { ms(1) + self.within(self.lag) };
            self.after(delay, host, Event::Session);
        }
    }

    fn standing(&self, host: usize) -> wire::Standing {
        let holds = |until: Option<Duration>| until.is_none_or(|until| self.now < until);
        let left = |until: Option<Duration>| until.map(|until| nanos(until - self.now));
        let switches =
            self.control.switches.iter().filter(|(_, until, on)| holds(*until) && on.is_none_or(|on| on == host));
        let silences = self.control.silences.iter().filter(|(_, until)| holds(*until));
        wire::Standing {
            switches: switches
                .map(|(switch, until, _)| wire::Switch { remaining: left(*until), ..switch.clone() })
                .collect(),
            silences: silences
                .map(|(hosts, until)| wire::Silence {
                    hosts: hosts.clone(),
                    remaining: left(*until),
                    ..Default::default()
                })
                .collect(),
        }
    }

    pub(super) fn started(&mut self, host: usize) {
        if host != RANGER {
            self.control.arbiter.restarted(&self.hosts[host].name);
            let delay = ms(1) + self.within(self.lag);
            return self.after(delay, host, Event::Session);
        }
        for known in self.control.known.clone() {
            self.handle(RANGER, Input::Patrol { host: self.hosts[known].name.clone(), connected: Some(false) });
        }
        self.handle(RANGER, Input::Run(self.plan(), self.standing(RANGER)));
        for epoch in self.control.in_use.clone() {
            if epoch != self.plan().epoch {
                self.handle(RANGER, Input::Plan(epoch, self.control.plans.get(&epoch).cloned()));
            }
        }
        self.give(RANGER, Input::RangerPresent(true));
        self.tell_all();
    }

    pub(super) fn ended(&mut self, host: usize) {
        if host == RANGER {
            (self.control.arbiter, self.control.connected) = Default::default();
            self.tell_all();
        } else {
            self.part(host);
        }
    }

    pub(super) fn cut_session(&mut self, host: usize, span: Duration) {
        self.after(PATIENCE.min(span), host, Event::Session);
    }

    fn reaches_ranger(&self, host: usize) -> bool {
        self.node(RANGER).is_some() && self.cut_until(RANGER, host) <= self.now
    }

    fn part(&mut self, host: usize) {
        if self.control.connected.remove(&host) {
            let input = Input::Patrol { host: self.hosts[host].name.clone(), connected: Some(false) };
            self.after(Duration::ZERO, RANGER, Event::Input(input));
        }
    }

    pub(super) fn session(&mut self, host: usize) {
        if !self.reaches_ranger(host) {
            self.part(host);
            if let Some(left) = self.cut_until(RANGER, host).checked_sub(self.now).filter(|left| !left.is_zero()) {
                self.after(left, host, Event::Session);
            }
            if std::mem::take(&mut self.process(host).joined) {
                self.give(host, Input::RangerPresent(false));
            }
            return;
        }
        self.handle(host, Input::Run(self.plan(), self.standing(host)));
        self.handle(host, Input::Taps(self.control.taps.clone()));
        if host != RANGER && self.control.connected.insert(host) {
            self.control.known.insert(host);
            self.process(host).joined = true;
            let input = Input::Patrol { host: self.hosts[host].name.clone(), connected: Some(true) };
            self.after(Duration::ZERO, RANGER, Event::Input(input));
            self.handle(host, Input::RangerPresent(true));
            self.handle(host, Input::Redial);
        }
        self.drain(host);
    }

    /// A request that cannot reach the ranger is dropped. The node asks again when the ranger is back.
    pub(super) fn need_plan(&mut self, host: usize, epoch: Epoch) {
        self.mark("plan asked for");
        if host == RANGER || self.control.connected.contains(&host) {
            let delay = self.cut_until(RANGER, host).saturating_sub(self.now) + self.within(self.lag);
            self.after(delay, host, Event::Input(Input::Plan(epoch, self.control.plans.get(&epoch).cloned())));
        }
    }

    pub(super) fn notify(&mut self, host: usize, what: What) {
        if self.reaches_ranger(host) {
            self.after(ms(2), RANGER, Event::Notice(host, what));
        }
    }

    pub(super) fn notice(&mut self, from: usize, what: What) {
        let (plan, now, name) = (self.plan(), self.clock(RANGER).mono, &self.hosts[from].name);
        let Control { arbiter, connected, .. } = &mut self.control;
        match what {
            What::Zoom(state) => arbiter.heard(&plan.graph, name, state, now),
            What::Wish(wish) => {
                let present = connected.iter().map(|&host| self.hosts[host].name.clone());
                let orders = arbiter.wish(&plan.graph, name, &wish, present, now);
                self.order(orders);
            }
            other => panic!("a node has no reason to say {other:?}"),
        }
    }

    fn order(&mut self, orders: Vec<(String, wire::ZoomOrder)>) {
        for (name, order) in orders {
            let host = self.host(&name);
            if self.reaches_ranger(host) {
                self.after(ms(2), host, Event::Input(Input::Zoom(order)));
            }
        }
    }
}
