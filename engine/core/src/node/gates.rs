//! All of a node's outboxes, and which gate of its plan each one serves.

use std::sync::Arc;

use cairn_proto::{Mono, Time, wire};
use prost::Message;

use super::coverage::total;
use super::env::Env;
use super::outbox::{Outbox, Stored};
use super::pipeline::Exits;
use super::{Epoch, Level, Plan, Uplink};
use crate::graph::routes::Gate;
use crate::graph::{RouteId, StreamId};

/// How many outboxes of earlier plans stay in the account under their own routes' names.
const MAX_OLD: usize = 64;

#[derive(Default)]
pub(super) struct Gates {
    /// Each with its gate in the node's plan, if records still begin there.
    outboxes: Vec<(Outbox, Option<usize>)>,
    /// By gate, and by spy: the outboxes that it feeds.
    by_gate: Vec<Option<usize>>,
    by_spy: Vec<Vec<usize>>,
    /// What an earlier run left in the disk spool, until each of its routes is known.
    stored: Vec<Stored>,
}

impl Gates {
    pub fn new(env: &mut Env) -> Gates {
        let found = env.spool.as_mut().map(|spool| spool.recover()).unwrap_or_default();
        let read = |(key, head, bytes): (u64, Vec<u8>, usize)| {
            let head = Message::decode(&head[..]).unwrap_or_default();
            Stored { key, head, bytes, chunk: env.next_id(), taken: false }
        };
        Gates { stored: found.into_iter().map(read).collect(), ..Gates::default() }
    }

    fn outbox(&mut self, gate: &Gate) -> usize {
        self.outboxes.iter().position(|(outbox, _)| outbox.name() == gate.name).unwrap_or_else(|| {
            self.outboxes.push((Outbox::new(&gate.name), None));
            self.outboxes.len() - 1
        })
    }

    /// Follows a deploy. What was open must have been sealed under the old plan.
    pub fn replan(&mut self, env: &mut Env) {
        let plan = env.plans.current.clone();
        let is_old = |(outbox, gate): &(Outbox, Option<usize>)| gate.is_none() && outbox.is_empty();
        while self.outboxes.iter().filter(|entry| is_old(entry)).count() > MAX_OLD {
            if let Some(at) = self.outboxes.iter().position(is_old) {
                let routes: Vec<_> = self.outboxes.remove(at).0.report(env).collect();
                routes.into_iter().for_each(|route| env.retire(route));
            }
        }
        self.outboxes.iter_mut().for_each(|entry| entry.1 = None);
        self.by_gate = vec![None; plan.routes.gates.len()];
        self.by_spy = vec![Vec::new(); plan.graph.spies.len()];
        for (at, gate) in plan.routes.gates.iter().enumerate() {
            if !gate.sources.is_empty() && env.me.is_in(&gate.origin) {
                let outbox = self.outbox(gate);
                (self.by_gate[at], self.outboxes[outbox].1) = (Some(outbox), Some(at));
                plan.graph.spies_behind(&gate.sources).into_iter().for_each(|spy| self.by_spy[spy].push(outbox));
            }
        }
        for (outbox, gate) in &mut self.outboxes {
            outbox.replan(gate.map(|gate| &plan.routes.gates[gate]), env);
        }
        self.recover(&plan, env);
    }

    /// Queues what an earlier run left on the routes that `plan` has, and asks for the plans of the rest.
    ///
    /// All of a route's records are queued at once, so they stay in order and ahead of new ones.
    pub fn recover(&mut self, plan: &Arc<Plan>, env: &mut Env) {
        if env.plans.current.epoch.number() == 0 {
            return;
        }
        let mut loaded = None;
        for mut stored in std::mem::take(&mut self.stored) {
            for part in std::mem::take(&mut stored.head.routes) {
                match plan.routes.leg(RouteId(part.route)) {
                    Some(leg) => {
                        let at = self.outbox(&plan.routes.gates[leg.gate]);
                        self.outboxes[at].0.recover(plan, leg, &mut stored, part.span.unwrap_or_default(), env);
                    }
                    None => stored.head.routes.push(part),
                }
            }
            let epoch = Epoch(stored.head.epoch);
            match env.plans.get(epoch, env.now.mono) {
                _ if stored.head.routes.is_empty() => self.close(stored, env),
                Some(own) if own.epoch != epoch || own.epoch == plan.epoch => self.close(stored, env),
                Some(own) => {
                    loaded = Some(own);
                    self.stored.push(stored);
                }
                None => {
                    env.need_plan(epoch);
                    self.stored.push(stored);
                }
            }
        }
        loaded.inspect(|plan| self.recover(plan, env));
    }

    /// Ends an entry's recovery. The routes that it still names are in no plan.
    fn close(&mut self, stored: Stored, env: &mut Env) {
        let lost: u64 = stored.head.routes.iter().map(|part| total(part.span.as_slice())).sum();
        if lost > 0 {
            let why = "the ranger no longer has the graph of these records";
            env.log(Level::Warning, format!("{lost} records in the disk spool are lost: {why}"));
            env.retire(wire::RouteReport { produced: lost, lost: [(why.into(), lost)].into(), ..Default::default() });
        }
        if stored.taken {
            self.outboxes.iter_mut().for_each(|(outbox, _)| outbox.release(Some(stored.chunk), env));
        } else {
            env.spool.iter_mut().for_each(|spool| spool.remove(stored.key));
        }
    }

    /// Takes the records that have left the local stones of the node's plan.
    #[inline]
    pub fn take(&mut self, exits: &mut Exits, env: &mut Env) {
        for (_, reader, batch) in exits.drain(..) {
            let routes = &env.plans.current.routes;
            let gate = routes.gate(reader.stone, None).or_else(|| routes.gate(reader.stone, Some(reader.input)));
            if let Some(outbox) = gate.and_then(|gate| self.by_gate[gate]) {
                self.outboxes[outbox].0.push(batch, env);
            }
        }
    }

    pub fn seal(&mut self, env: &mut Env) {
        self.outboxes.iter_mut().for_each(|(outbox, _)| outbox.seal(env));
    }

    pub fn reply(&mut self, link: Uplink, reply: &wire::Reply, env: &mut Env) {
        self.outboxes.iter_mut().for_each(|(outbox, _)| outbox.reply(link, reply, env));
    }

    pub fn turn(&mut self, progress: impl Fn(StreamId) -> Time, env: &mut Env) {
        for (outbox, gate) in &mut self.outboxes {
            let sources =
                gate.filter(|_| outbox.wants_progress()).map(|gate| &env.plans.current.routes.gates[gate].sources);
            let progress = sources.and_then(|sources| sources.iter().map(|&stream| progress(stream)).min());
            outbox.turn(progress.unwrap_or(Time::MIN), env);
        }
    }

    pub fn sweep(&mut self, env: &mut Env) {
        self.outboxes.iter_mut().for_each(|(outbox, _)| outbox.sweep(env));
    }

    fn each(&self) -> impl Iterator<Item = &Outbox> {
        self.outboxes.iter().map(|entry| &entry.0)
    }

    /// Whether every outbox that a spy feeds can take more.
    pub fn has_room(&self, spy: usize) -> bool {
        self.by_spy[spy].iter().all(|&outbox| self.outboxes[outbox].0.has_room())
    }

    pub fn is_empty(&self) -> bool {
        self.each().all(Outbox::is_empty)
    }

    pub fn wants_progress(&self) -> bool {
        self.each().any(Outbox::wants_progress)
    }

    pub fn has_old_records(&self) -> bool {
        self.each().any(Outbox::has_old_records)
    }

    pub fn deadline(&self) -> Option<Mono> {
        self.each().filter_map(Outbox::deadline).min()
    }

    pub fn spooled_bytes(&self) -> usize {
        self.each().map(Outbox::spooled_bytes).sum()
    }

    pub fn report(&self, env: &Env) -> Vec<wire::RouteReport> {
        let retired = Some(&env.retired).filter(|retired| retired.produced > 0).cloned();
        self.each().flat_map(|outbox| outbox.report(env)).chain(retired).collect()
    }
}
