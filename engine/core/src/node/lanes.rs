//! The receiving side of a node: it hands each parcel to the lane of its route, or tells the sender why not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::wire::{self, reply::Answer};
use cairn_proto::{Batch, Mono, column};

use super::end::End;
use super::env::{Env, LOOP_DOWN, Sender};
use super::outbox::REMOVED_DEADLINE;
use super::parcel::Parcel;
use super::pipeline::{Pass, Pipeline};
use super::relay::Relay;
use super::{Downlink, Effect, Epoch, Plan, SinkEvent, SinkId, Uplink};
use crate::graph::RouteId;
use crate::graph::routes::{LaneId, Leg, Reader};

/// A sender whose parcels have had no answer for this long gets a sign of life, since its own request for one may be
/// stuck behind them.
const SIGN_OF_LIFE: Duration = Duration::from_secs(1);
/// The most routes that one sender is followed on.
const MAX_ROUTES: usize = 8192;

/// What one sender has been told about one route.
#[derive(Default)]
struct Inflow {
    lane: Option<LaneId>,
    /// The attempt whose parcels are being ignored.
    refused: Option<u64>,
    stranded: bool,
}

#[derive(Default)]
struct Upstream {
    only_host: Option<String>,
    routes: BTreeMap<RouteId, Inflow>,
    /// Since when it has been sending with no answer, and how much.
    unanswered: Option<(Mono, usize)>,
}

/// What a paused sender waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    Plan(Epoch),
    Room(LaneId),
}

#[derive(Default)]
pub(super) struct Lanes {
    ends: BTreeMap<LaneId, End>,
    relays: BTreeMap<RouteId, Relay>,
    senders: BTreeMap<Downlink, Upstream>,
    paused: BTreeMap<Wait, BTreeMap<(Downlink, RouteId), ()>>,
    /// The relay lanes whose senders have been told that they are stranded.
    stranded: Vec<RouteId>,
}

/// Runs a parcel's records from its gate into a lane's stones.
pub(super) fn enter(
    pipeline: &mut Pipeline,
    plan: &Plan,
    leg: &Leg,
    batches: Arc<Vec<Batch>>,
    pass: Pass,
    env: &mut Env,
) {
    let gate = &plan.routes.gates[leg.gate];
    for batch in Arc::unwrap_or_clone(batches) {
        match gate.hop {
            Some(input) => pipeline.feed_reader(plan.epoch, Reader { stone: gate.stone, input }, batch, pass, env),
            None => pipeline.feed(plan.epoch, plan.graph.stones[gate.stone].outputs[0], batch, pass, env),
        }
    }
}

/// Whether a parcel speaks of no other host.
fn is_about(parcel: &Parcel, host: &str) -> bool {
    let only = |batch: &Batch| {
        batch.column(column::HOST).slots.chunk_by(|a, b| a == b).all(|run| batch.parts().heap.str(run[0]) == host)
    };
    parcel.batches.iter().all(only) && parcel.marks.iter().all(|mark| mark.host == host)
}

impl Lanes {
    pub fn accept(&mut self, link: Downlink, only_host: Option<String>) {
        self.senders.insert(link, Upstream { only_host, ..Upstream::default() });
    }

    pub fn closed(&mut self, link: Downlink) {
        let Some(sender) = self.senders.remove(&link) else { return };
        for waiting in self.paused.values_mut() {
            sender.routes.keys().for_each(|&route| _ = waiting.remove(&(link, route)));
        }
    }

    pub fn receive(&mut self, link: Downlink, parcel: Parcel, env: &mut Env) {
        let Some(sender) = self.senders.get_mut(&link) else { return };
        let from = Sender { link, route: parcel.route, id: parcel.id };
        let needs_answer = !parcel.coverage.is_empty();
        let refuse = |why: String, env: &mut Env| {
            if needs_answer {
                env.reply(from, Answer::Refused(why))
            }
        };
        if link != LOOP_DOWN {
            let (since, bytes) = sender.unanswered.get_or_insert((env.now.mono, 0));
            *bytes += parcel.batches.iter().map(Batch::bytes).sum::<usize>();
            if *since + SIGN_OF_LIFE <= env.now.mono && std::mem::take(bytes) > 256 << 10 {
                env.effects.push_back(Effect::Reply(link, wire::Reply::default()));
            }
            if *since + SIGN_OF_LIFE <= env.now.mono {
                sender.unanswered = None;
            }
        }
        if let Some(host) = sender.only_host.as_ref().filter(|host| !is_about(&parcel, host)) {
            return refuse(format!("the credential of `{host}` does not speak for other hosts"), env);
        }
        if sender.routes.len() >= MAX_ROUTES {
            sender.routes.retain(|_, inflow| inflow.refused.is_some());
            if sender.routes.len() >= MAX_ROUTES {
                return;
            }
        }
        let inflow = sender.routes.entry(parcel.route).or_default();
        if inflow.refused.take_if(|attempt| *attempt != parcel.attempt).is_none() && inflow.refused.is_some() {
            return;
        }
        let wait = match env.plans.get(parcel.epoch, env.now.mono) {
            None => {
                env.need_plan(parcel.epoch);
                Wait::Plan(parcel.epoch)
            }
            Some(plan) => {
                // Only a host's own records take a hop within it.
                let crosses = |leg: &&Leg| link == LOOP_DOWN || plan.routes.gates[leg.gate].hop.is_none();
                let Some(leg) = plan.routes.leg(parcel.route).filter(crosses) else {
                    return refuse("the ranger no longer has the graph of these records".into(), env);
                };
                let leaving = env.stopping && link != LOOP_DOWN;
                let stranded = leaving || matches!(leg.lane, LaneId::Relay(next) if self.stranded.contains(&next));
                inflow.lane = Some(leg.lane);
                if std::mem::replace(&mut inflow.stranded, stranded) != stranded {
                    env.reply(from, Answer::Stranded(stranded));
                }
                self.wire(&plan, leg, env);
                match leg.lane {
                    lane if leaving || !self.has_room(lane, 1) => Wait::Room(lane),
                    LaneId::Relay(next) => {
                        return self
                            .relays
                            .get_mut(&next)
                            .map_or((), |lane| lane.receive(from, &plan, leg, parcel, env));
                    }
                    lane => {
                        return self.ends.get_mut(&lane).map_or((), |lane| lane.receive(from, &plan, leg, parcel, env));
                    }
                }
            }
        };
        if let Some(inflow) = self.senders.get_mut(&link).and_then(|sender| sender.routes.get_mut(&parcel.route)) {
            inflow.refused = Some(parcel.attempt);
        }
        self.paused.entry(wait).or_default().insert((link, parcel.route), ());
        env.reply(from, Answer::Busy(parcel.attempt));
    }

    fn wire(&mut self, plan: &Arc<Plan>, leg: &Leg, env: &mut Env) {
        match leg.lane {
            LaneId::Relay(next) => {
                self.relays.entry(next).or_insert_with(|| Relay::new(next, plan, env)).wire(plan, leg, env)
            }
            lane => self.ends.entry(lane).or_insert_with(|| End::new(plan, leg, env)).wire(plan, env),
        }
    }

    /// Whether a lane is within its bound divided by `margin`. One that is gone will be made anew.
    fn has_room(&self, lane: LaneId, margin: usize) -> bool {
        match lane {
            LaneId::Relay(next) => self.relays.get(&next).is_none_or(|lane| lane.has_room(margin)),
            lane => self.ends.get(&lane).is_none_or(|lane| lane.has_room(margin)),
        }
    }

    /// Opens the ends that a plan puts on this node, so that a sink's trouble shows before any record comes.
    pub fn open(&mut self, plan: &Arc<Plan>, env: &mut Env) {
        for leg in plan.routes.legs.iter().filter(|leg| leg.next.is_none()) {
            let gate = &plan.routes.gates[leg.gate];
            if env.me.is_in(plan.graph.bridge(gate.stone).map_or(&gate.origin, |bridge| &bridge.to)) {
                self.wire(plan, leg, env);
            }
        }
    }

    /// Follows a deploy.
    pub fn replan(&mut self, env: &mut Env) {
        self.open(&env.plans.current.clone(), env);
        self.ends.values_mut().for_each(|end| end.replan(env));
        self.relays.values_mut().for_each(|relay| relay.replan(env));
    }

    /// Takes out the plans that are no longer in use, and then the lanes that have no plan and no hope or no work.
    pub fn sweep(&mut self, retired: &[Epoch], env: &mut Env) {
        for &epoch in retired {
            self.relays.values_mut().for_each(|relay| relay.unwire(epoch, env));
            self.ends.values_mut().for_each(|end| end.unwire(epoch, env));
        }
        let now = env.now.mono;
        let spent = |plans: bool, idle: bool, worked_at: Mono| !plans && (idle || worked_at + REMOVED_DEADLINE <= now);
        let relays = self.relays.extract_if(.., |_, relay| spent(relay.has_plans(), relay.is_idle(), relay.worked_at));
        let mut gone: Vec<LaneId> = relays.map(|(next, _)| LaneId::Relay(next)).collect();
        for (lane, end) in self.ends.extract_if(.., |_, end| spent(end.has_plans(), end.is_idle(), end.worked_at)) {
            gone.push(lane);
            end.close(env);
        }
        gone.into_iter().for_each(|lane| self.tell_senders(Some(lane), &Answer::Again(true), env));
    }

    /// Whether `sweep` has a lane to look after.
    pub fn has_leftovers(&self) -> bool {
        self.ends.values().any(|end| !end.has_plans()) || self.relays.values().any(|relay| !relay.has_plans())
    }

    /// Tells the senders of one lane, or with `None` all those on other hosts.
    pub fn tell_senders(&mut self, lane: Option<LaneId>, answer: &Answer, env: &mut Env) {
        for (&link, sender) in self.senders.iter_mut().filter(|(link, _)| lane.is_some() || **link != LOOP_DOWN) {
            for (&route, inflow) in sender.routes.iter_mut().filter(|(_, inflow)| lane.is_none() || inflow.lane == lane)
            {
                if let Answer::Stranded(stranded) = answer {
                    inflow.stranded = *stranded;
                }
                env.reply(Sender { link, route, id: 0 }, answer.clone());
            }
        }
    }

    pub fn reply(&mut self, link: Uplink, reply: wire::Reply, env: &mut Env) {
        if let Some(relay) = self.relays.get_mut(&RouteId(reply.route)) {
            relay.reply(link, reply, env);
        }
    }

    pub fn sink_event(&mut self, sink: SinkId, event: SinkEvent, env: &mut Env) {
        if let Some(end) = self.ends.values_mut().find(|end| end.sink_id() == Some(sink)) {
            end.sink_event(event, env);
        }
    }

    /// Gives every lane its turn, and lets paused senders go on where they can.
    pub fn turn(&mut self, env: &mut Env) {
        self.relays.values_mut().for_each(|relay| relay.turn(false, env));
        self.ends.values_mut().for_each(|end| end.turn(false, env));

        let stranded: Vec<RouteId> =
            self.relays.iter().filter(|(_, relay)| relay.is_stranded(env.now.mono)).map(|found| *found.0).collect();
        let before = std::mem::replace(&mut self.stranded, stranded.clone());
        for next in stranded.iter().chain(&before).filter(|next| stranded.contains(next) != before.contains(next)) {
            self.tell_senders(Some(LaneId::Relay(*next)), &Answer::Stranded(stranded.contains(next)), env);
        }

        for wait in self.paused.keys().copied().collect::<Vec<_>>() {
            let over = match wait {
                Wait::Plan(epoch) => !env.plans.wanted.contains(&epoch),
                Wait::Room(lane) => self.has_room(lane, 2),
            };
            if let Some(waiting) = self.paused.get_mut(&wait).filter(|_| over) {
                let leaving = env.stopping;
                for ((link, route), ()) in waiting.extract_if(.., |(link, _), ()| !leaving || *link == LOOP_DOWN) {
                    env.reply(Sender { link, route, id: 0 }, Answer::Resume(true));
                }
            }
        }
        self.paused.retain(|_, waiting| !waiting.is_empty());
    }

    /// The relay lanes in the graph's order, so that finishing one feeds only later ones.
    pub fn relays_in_order(&self) -> Vec<RouteId> {
        let mut relays: Vec<_> = self.relays.iter().map(|(next, relay)| (relay.position(), *next)).collect();
        relays.sort();
        relays.into_iter().map(|(_, next)| next).collect()
    }

    pub fn finish_relay(&mut self, next: RouteId, env: &mut Env) {
        self.relays.get_mut(&next).into_iter().for_each(|relay| relay.turn(true, env));
    }

    pub fn finish_ends(&mut self, env: &mut Env) {
        self.ends.values_mut().for_each(|end| end.turn(true, env));
    }

    pub fn relays_are_idle(&self) -> bool {
        self.relays.values().all(Relay::is_idle)
    }

    pub fn ends_are_idle(&self) -> bool {
        self.ends.values().all(End::is_idle)
    }

    pub fn deadline(&self, env: &Env) -> Option<Mono> {
        let relays = self.relays.values().filter_map(|relay| relay.deadline(env.now.mono));
        relays.chain(self.ends.values().filter_map(|end| end.deadline(env))).min()
    }

    pub fn held_bytes(&self) -> usize {
        self.relays.values().map(Relay::bytes).sum()
    }

    pub fn report(&self) -> Vec<wire::SinkReport> {
        self.ends.values().filter_map(End::report).collect()
    }
}
