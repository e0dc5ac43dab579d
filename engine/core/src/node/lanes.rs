//! The receiving side of a node: it hands each parcel to the lane of its route, or tells the sender why not.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairn_proto::{Batch, Mono, wire};

use super::end::End;
use super::env::{Env, LOOP_DOWN, Sender};
use super::outbox::REMOVED_DEADLINE;
use super::parcel::Parcel;
use super::pipeline::{Pass, Pipeline};
use super::relay::Relay;
use super::senders::{Senders, Wait, refuse};
use super::{Downlink, Epoch, Plan, SinkEvent, SinkId, Uplink};
use crate::graph::RouteId;
use crate::graph::routes::{LaneId, Leg, Reader};

#[derive(Default)]
pub(super) struct Lanes {
    ends: BTreeMap<LaneId, End>,
    relays: BTreeMap<RouteId, Relay>,
    pub senders: Senders,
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

impl Lanes {
    pub fn closed(&mut self, link: Downlink) {
        self.senders.closed(link);
        self.relays.values_mut().for_each(|relay| relay.closed(link));
    }

    pub fn receive(&mut self, link: Downlink, parcel: Parcel, env: &mut Env) {
        if !self.senders.admit(link, &parcel, env) {
            return;
        }
        let Some(plan) = env.plans.get(parcel.epoch, env.now.mono) else {
            env.need_plan(parcel.epoch);
            return self.senders.pause(link, &parcel, Wait::Plan(parcel.epoch), env);
        };
        // Only a host's own records take a hop within it.
        let crosses = |leg: &&Leg| link == LOOP_DOWN || plan.routes.gates[leg.gate].hop.is_none();
        let Some(leg) = plan.routes.leg(parcel.route).filter(crosses) else {
            return refuse(link, &parcel, "the ranger no longer has the graph of these records".into(), env);
        };
        let leaving = env.stopping && link != LOOP_DOWN;
        let stranded = leaving || matches!(leg.lane, LaneId::Relay(next) if self.stranded.contains(&next));
        self.senders.direct(link, parcel.queue, leg.lane, stranded, env);
        self.wire(&plan, leg, env);
        let from = Sender { link, route: parcel.route, id: parcel.id };
        match leg.lane {
            lane if leaving || !self.has_room(lane, 1) => self.senders.pause(link, &parcel, Wait::Room(lane), env),
            LaneId::Relay(next) => {
                self.relays.get_mut(&next).map_or((), |lane| lane.receive(from, &plan, leg, parcel, env))
            }
            lane => self.ends.get_mut(&lane).map_or((), |lane| lane.receive(from, &plan, leg, parcel, env)),
        }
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

    /// Keeps plans loaded for the sinks that are still opening. One that a deploy has removed gets a deadline.
    pub fn keep_awaited_plans(&self, env: &mut Env) {
        let now = env.now.mono;
        for (lane, end) in &self.ends {
            if now < end.worked_at + REMOVED_DEADLINE
                || env.plans.current.routes.legs.iter().any(|leg| leg.lane == *lane)
            {
                end.awaited_plans().for_each(|epoch| _ = env.plans.get(epoch, now));
            }
        }
    }

    pub fn unwired_plans(&self) -> impl Iterator<Item = Epoch> + '_ {
        self.ends.values().flat_map(End::unwired_plans)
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
        gone.into_iter().for_each(|lane| self.senders.start_again(lane, env));
    }

    /// Whether `sweep` has a lane to look after.
    pub fn has_leftovers(&self) -> bool {
        self.ends.values().any(|end| !end.has_plans()) || self.relays.values().any(|relay| !relay.has_plans())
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
            self.senders.strand(LaneId::Relay(*next), stranded.contains(next), env);
        }

        if !self.senders.has_paused() {
            return;
        }
        let mut senders = std::mem::take(&mut self.senders);
        let is_over = |wait, env: &Env| match wait {
            Wait::Plan(epoch) => !env.plans.wanted.contains(&epoch),
            Wait::Room(lane) => self.has_room(lane, 2),
        };
        senders.resume(is_over, env);
        self.senders = senders;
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
        let ends = self.ends.values().filter_map(|end| end.deadline(env));
        relays.chain(ends).chain(self.senders.deadline(env.now.mono)).min()
    }

    pub fn held_bytes(&self) -> usize {
        self.relays.values().map(Relay::bytes).sum()
    }

    pub fn pipelines(&self) -> impl Iterator<Item = &Pipeline> {
        self.ends.values().map(|end| &end.pipeline).chain(self.relays.values().map(|relay| &relay.pipeline))
    }

    pub fn report(&self) -> Vec<wire::SinkReport> {
        self.ends.values().filter_map(End::report).collect()
    }
}
