//! How far the hosts that feed a lane have come.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_proto::wire::Mark;
use cairn_proto::{Mono, Time};

use super::Plan;
use super::env::{Env, Post};
use super::pipeline::Pipeline;
use crate::graph::HostSet;
use crate::graph::routes::{LaneId, Leg, Reader};

/// Where nobody knows which hosts to expect: how long after its pane a sender that has gone quiet is still waited for.
const PRESENT: Duration = Duration::from_secs(10);
/// With more senders than this, progress is worked out at most once in `PAUSE`.
const FEW: usize = 64;
const PAUSE: Duration = Duration::from_millis(50);
/// The most senders that a lane follows.
const MAX_SENDERS: usize = 1 << 20;

/// Whom a lane waits for on one route.
enum Expect {
    /// These hosts, of which there are so many.
    Hosts(HostSet, u64),
    /// This node alone.
    Me,
    /// Those that it has heard from within this long.
    Present(Duration),
}

struct Source {
    gate: usize,
    route: u64,
    expect: Expect,
}

pub(super) struct Progress {
    lane: LaneId,
    /// By route and host: how far it has come, and when it said so.
    marks: BTreeMap<u64, BTreeMap<String, (Time, Mono)>>,
    senders: usize,
    /// What `sources` and the stones' expectations were worked out from.
    basis: Option<(super::Epoch, usize, u64, usize)>,
    sources: Vec<Source>,
    /// By gate of the leading plan.
    gates: BTreeMap<usize, Time>,
    stale: bool,
    not_before: Mono,
}

impl Progress {
    pub fn new(lane: LaneId) -> Progress {
        let (marks, gates) = Default::default();
        Progress { lane, marks, senders: 0, basis: None, sources: Vec::new(), gates, stale: false, not_before: Mono(0) }
    }

    /// Takes a mark whose records are all here.
    pub fn count(&mut self, mark: &Mark, now: Mono) {
        let hosts = self.marks.entry(mark.route).or_default();
        if let Some(known) = hosts.get_mut(&mark.host) {
            *known = (Time(mark.time), now);
        } else if self.senders < MAX_SENDERS {
            hosts.insert(mark.host.clone(), (Time(mark.time), now));
            self.senders += 1;
        }
        self.stale = true;
    }

    /// The progress of the slowest gate.
    pub fn lowest(&self) -> Time {
        self.gates.values().copied().min().unwrap_or(Time::MIN)
    }

    pub fn deadline(&self) -> Option<Mono> {
        self.stale.then_some(self.not_before)
    }

    /// Advances the lane's stones if there is new progress, if their deadline has come, or to `finish` them.
    pub fn drive(&mut self, pipeline: &mut Pipeline, finish: bool, env: &mut Env) -> bool {
        let now = env.now.mono;
        let Some(plan) = pipeline.leading(env).cloned() else {
            self.stale = false;
            return false;
        };
        let basis = Some((plan.epoch, pipeline.plans().count(), env.roster.version, self.senders));
        self.stale |= self.basis != basis;
        let due = finish
            || pipeline.deadline().is_some_and(|due| due <= now)
            || self.deadline().is_some_and(|due| due <= now);
        if !due {
            return false;
        }
        if std::mem::replace(&mut self.basis, basis) != basis {
            self.find_sources(&plan, env);
            pipeline.expect(|plan, stone| self.expected(plan, stone, env), env);
        }
        self.gates.clear();
        for source in &self.sources {
            if let Some(time) = self.reached(source, env) {
                self.gates.entry(source.gate).and_modify(|low| *low = time.min(*low)).or_insert(time);
            }
        }
        self.stale = false;
        self.not_before = if self.senders > FEW { now + PAUSE } else { now };
        let outside = |plan: &Plan, reader: Reader| match plan.routes.gate_into(&plan.graph, reader) {
            Some(gate) if self.sources.iter().any(|source| source.gate == gate) => {
                self.gates.get(&gate).copied().unwrap_or(Time::MIN)
            }
            _ => Time::MAX,
        };
        pipeline.advance(outside, finish, env);
        true
    }

    /// Whether all of a leg's senders send to this node, and this node knows who they are.
    fn hears_all(&self, plan: &Plan, leg: &Leg, origin: &HostSet, env: &Env) -> bool {
        let alone = plan.graph.bridge(plan.routes.gates[leg.gate].stone).is_some_and(|bridge| bridge.to.listed() == 1);
        matches!(self.lane, LaneId::End(_)) && (env.me.post == Post::Ranger || alone && !origin.has_all())
    }

    fn find_sources(&mut self, plan: &Plan, env: &Env) {
        let source = |first: &Leg| {
            let leg = plan.routes.onward(first).find(|leg| leg.lane == self.lane).filter(|leg| leg.wants_progress)?;
            let (gate, origin) = (&plan.routes.gates[leg.gate], &plan.routes.gates[first.gate].origin);
            let expect = match plan.graph.bridge(gate.stone) {
                None if !env.me.is_in(origin) => return None,
                Some(bridge) if !env.me.is_in(&bridge.to) => return None,
                Some(_) if env.me.post != Post::Solo => match self.hears_all(plan, leg, origin, env) {
                    true => Expect::Hosts(origin.clone(), env.roster.count(origin)),
                    false => Expect::Present(PRESENT + first.pane.unwrap_or_default()),
                },
                _ => Expect::Me,
            };
            Some(Source { gate: leg.gate, route: first.id.0, expect })
        };
        self.sources = plan.routes.first_legs().filter_map(source).collect();
    }

    /// `None` if nobody is waited for.
    fn reached(&self, source: &Source, env: &Env) -> Option<Time> {
        let marks = self.marks.get(&source.route).into_iter().flatten();
        match &source.expect {
            Expect::Me => Some(marks.map(|(_, mark)| mark.0).min().unwrap_or(Time::MIN)),
            Expect::Present(within) => {
                marks.filter(|(_, mark)| env.now.mono.since(mark.1) <= *within).map(|(_, mark)| mark.0).min()
            }
            Expect::Hosts(hosts, count) => {
                let times = marks.filter(|(host, _)| env.roster.expects(hosts, host)).map(|(_, mark)| mark.0);
                let (heard, lowest) = times.fold((0, Time::MAX), |(heard, lowest), time| (heard + 1, lowest.min(time)));
                (*count > 0).then_some(if heard < *count { Time::MIN } else { lowest })
            }
        }
    }

    /// How many hosts feed a stone. Nobody can know that if a spy reads other hosts' records from a file.
    fn expected(&self, plan: &Plan, stone: usize, env: &Env) -> Option<u64> {
        let spies = plan.graph.spies_behind(&plan.graph.stones[stone].from);
        let spies = || spies.iter().map(|&spy| &plan.graph.spies[spy]);
        if spies().any(|spy| spy.blueprint.outline.other_hosts) {
            return None;
        }
        if self.sources.iter().any(|source| matches!(source.expect, Expect::Present(_))) {
            return None;
        }
        if self.sources.iter().all(|source| matches!(source.expect, Expect::Me)) {
            return Some(1);
        }
        Some(env.roster.count(&spies().fold(HostSet::default(), |all, spy| all.union(&spy.on))))
    }

    /// Forgets the senders on routes that no wired plan has.
    pub fn prune(&mut self, pipeline: &Pipeline) {
        self.marks
            .retain(|&route, _| pipeline.plans().any(|plan| plan.routes.leg(crate::graph::RouteId(route)).is_some()));
        self.senders = self.marks.values().map(BTreeMap::len).sum();
    }
}
