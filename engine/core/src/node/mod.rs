//! The state machine that every patrol, relay and ranger is.
//!
//! A shell gives it [`Input`]s, carries out its [`Effect`]s until there are none, and then sleeps until its deadline.
//! The daemons are one such shell and the simulator is another. This module is for those two, and may change.
//!
//! Records begin in `local`, wait in an `outbox`, and cross to the `lanes` of the next host or of the same one. A lane
//! is a `relay`, which holds them until the next hop has settled them, or an `end`, which settles them.

mod alerts;
mod arbiter;
mod baseline;
mod builtin;
mod coverage;
mod end;
mod env;
mod flows;
mod gates;
mod io;
mod jobs;
mod lanes;
mod links;
mod local;
mod origin;
mod outbox;
mod parcel;
mod pipeline;
mod plan;
mod progress;
mod queue;
mod relay;
mod roster;
mod senders;
mod spies;
mod switches;
mod taps;
mod watch;
mod zooms;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::{Mono, Now, wire};

pub use self::arbiter::Arbiter;
pub use self::builtin::Costs;
pub(crate) use self::builtin::own_spies;
use self::env::{Env, LOOP_DOWN, LOOP_UP, Looped};
pub use self::env::{Me, Options, Post};
pub use self::io::{Downlink, Effect, Input, Level, Peer, Read, SinkEvent, SinkId, Spool, SpyId, Uplink};
use self::lanes::Lanes;
use self::local::Local;
pub use self::parcel::{Kind, Parcel};
pub use self::plan::{Epoch, Plan};
use crate::graph::RouteId;

/// How often it looks for plans and lanes that are no longer needed, while there may be some.
const SWEEP: Duration = Duration::from_secs(5);
/// The least difference between the two clocks' advances that counts as a step of the wall clock, in nanoseconds.
const CLOCK_STEP: u64 = 100_000_000;

/// Stopping goes in the order in which records flow, so that each part has all its input when it finishes.
enum Phase {
    Running,
    Outboxes,
    /// The relay lanes that are still to finish, last first.
    Relays(Vec<RouteId>),
    Ends,
    Stopped,
}

/// One host's part of a graph.
pub struct Node {
    env: Env,
    local: Local,
    lanes: Lanes,
    phase: Phase,
    hurried: bool,
    /// Whether there has been input since the last turn.
    unsettled: bool,
    /// Whether the last turn was put off until the reads of a tick were in.
    put_off: bool,
    told_ended: bool,
    told_plans: Vec<Epoch>,
    next_sweep: Option<Mono>,
}

impl Node {
    /// A node with an empty graph.
    pub fn new(me: Me, options: Options, now: Now) -> Node {
        let mut env = Env::new(me, options, now);
        let mut lanes = Lanes::default();
        lanes.senders.accept(LOOP_DOWN, None);
        Node {
            local: Local::new(&mut env),
            env,
            lanes,
            phase: Phase::Running,
            hurried: false,
            unsettled: false,
            put_off: false,
            told_ended: false,
            told_plans: Vec::new(),
            next_sweep: None,
        }
    }

    /// The plan that it runs.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.env.plans.current
    }

    /// Takes one input. Several may be given before the effects are taken, which saves work.
    pub fn handle(&mut self, now: Now, input: Input) {
        self.set_clock(now);
        self.unsettled = true;
        let Node { env, local, lanes, .. } = self;
        match input {
            Input::Timeout => {}
            Input::Run(..) | Input::Standing(_) | Input::Zoom(_) | Input::Sampled { .. } if env.stopping => {}
            Input::Run(plan, standing) => self.run(&plan, standing),
            Input::Plan(epoch, plan) => {
                let asked = env.plans.wanted.contains(&epoch);
                env.plans.learn(epoch, plan.clone(), now.mono);
                // A ranger that starts again names the plans it had in use, whose stones have state to take up.
                plan.as_ref().filter(|_| !asked && env.me.post == Post::Ranger).inspect(|plan| lanes.open(plan, env));
                local.gates.recover(&plan.unwrap_or_else(|| env.plans.current.clone()), env);
            }
            Input::Standing(standing) => self.stand(standing),
            Input::Taps(taps) => {
                env.taps.set(&taps, |stream| local.info(&env.plans.current, stream), &env.me, &mut env.effects)
            }
            Input::Zoom(order) => zooms::order(order, env),
            Input::RangerPresent(present) => {
                zooms::ranger_present(present, env);
                local.tell_jobs_again(env);
                env.effects.extend(env.plans.wanted.iter().filter(|_| present).map(|&epoch| Effect::NeedPlan(epoch)));
            }
            Input::Redial => env.links.retry_now(now.mono),
            Input::Patrol { host, connected } => env.roster.set_patrol(host, connected, now.mono),
            Input::Sampled { spy, sample, error, cpu } => local.sampled(spy, sample, error, cpu, env),
            Input::Connected(link) => env.links.heard(link, false, now.mono, &mut env.effects),
            Input::UplinkClosed(link, why) => env.links.closed(link, &why, now.mono, &mut env.effects),
            Input::Reply(link, reply) => {
                env.links.heard(link, true, now.mono, &mut env.effects);
                self.reply(link, reply);
            }
            Input::Accepted { link, only_host } => lanes.senders.accept(link, only_host),
            Input::DownlinkClosed(link) => lanes.closed(link),
            Input::Forward(link, None) => env.effects.push_back(Effect::Reply(link, wire::Reply::default())),
            Input::Forward(link, Some(parcel)) => lanes.receive(link, parcel, env),
            Input::Sink(sink, event) => lanes.sink_event(sink, event, env),
            Input::Stop => self.stop(),
            Input::Hurry => self.hurried = true,
        }
    }

    /// The way in for an application's record, whose result is then given as [`Input::Sampled`]. It is `None` while the
    /// `app` spy of this name is off.
    ///
    /// # Errors
    /// If this host has no such spy, or the node is stopping.
    pub fn opening(&self, name: &str, now: Now) -> Result<Option<Read>, String> {
        self.local.opening(name, now, &self.env)
    }

    /// The next thing to do. The result of a quick [`Effect::Read`] is best given before asking again, so that the
    /// samples of one tick travel together.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        while self.env.effects.is_empty() && std::mem::take(&mut self.unsettled) {
            self.turn();
        }
        self.env.effects.pop_front()
    }

    /// When to give [`Input::Timeout`]. It holds once `poll_effect` has nothing more.
    pub fn next_deadline(&self) -> Option<Mono> {
        let env = &self.env;
        let leases = [env.zooms.deadline(), env.roster.deadline()];
        let parts = [self.local.deadline(env), self.lanes.deadline(env), env.links.deadline(), self.next_sweep];
        parts.into_iter().chain(leases).flatten().min()
    }

    /// Its state and its counts, as of the last input.
    pub fn report(&self) -> wire::Report {
        let mut alerts = alerts::Alerts::default();
        self.lanes.pipelines().chain([&self.local.pipeline]).for_each(|stones| stones.firing(&self.env, &mut alerts));
        let (alerts, more_alerts) = alerts.finish();
        wire::Report {
            epoch: self.plan().epoch.0,
            spies: self.local.report(&self.env),
            routes: self.local.gates.report(&self.env),
            stones: self.env.stones.values().cloned().collect(),
            sinks: self.lanes.report(),
            flows: self.env.flows.report(self.env.now.mono),
            alerts,
            more_alerts,
        }
    }

    /// The bytes of records that it holds in spools, and for other hosts.
    pub fn held_bytes(&self) -> usize {
        self.local.gates.spooled_bytes() + self.lanes.held_bytes()
    }

    fn set_clock(&mut self, now: Now) {
        let before = std::mem::replace(&mut self.env.now, now);
        let step = now.wall.0.saturating_sub((before.wall + now.mono.since(before.mono)).0);
        if step.unsigned_abs() >= CLOCK_STEP {
            let seconds = format!("{:+.1}", step as f64 / 1e9);
            self.env.event(Level::Warning, "clock step", &seconds, format!("the wall clock stepped by {seconds} s"));
            self.local.clock_stepped(&self.env);
        }
    }

    fn run(&mut self, plan: &Arc<Plan>, standing: wire::Standing) {
        let env = &mut self.env;
        let old = env.plans.current.clone();
        if plan.epoch != old.epoch {
            self.local.switch(plan, env);
            self.lanes.replan(env);
            zooms::replan(env);
            let fingerprint = |plan: &Plan, name: &str| {
                plan.graph.stones.iter().find(|def| def.name == name).map(|def| def.fingerprint)
            };
            env.stones
                .retain(|name, _| fingerprint(plan, name).is_some_and(|new| Some(new) == fingerprint(&old, name)));
            let number = plan.epoch.number().to_string();
            env.events.push(builtin::Event::Node {
                what: "deploy",
                detail: format!("running graph {number}"),
                subject: number,
            });
            self.told_ended = false;
        }
        self.stand(standing);
    }

    fn stand(&mut self, standing: wire::Standing) {
        let env = &mut self.env;
        env.roster.set_silences(&standing.silences, &env.plans.current.graph, env.now.mono);
        self.local.command(standing.switches, env);
    }

    fn reply(&mut self, link: Uplink, reply: wire::Reply) {
        if reply.answer.is_some() {
            self.local.gates.reply(link, &reply, &mut self.env);
            self.lanes.reply(link, reply, &mut self.env);
        }
    }

    fn stop(&mut self) {
        if matches!(self.phase, Phase::Running) {
            let env = &mut self.env;
            zooms::end_all(env);
            self.local.emit_events(env);
            (env.stopping, self.phase) = (true, Phase::Outboxes);
            self.local.turn(true, env);
            self.lanes.senders.dismiss(env);
        }
    }

    /// Gives every part its turn, and sets `unsettled` if they have left each other work.
    fn turn(&mut self) {
        while let Some(looped) = self.env.looped.pop_front() {
            match looped {
                Looped::Forward(parcel) => self.lanes.receive(LOOP_DOWN, parcel, &mut self.env),
                Looped::Reply(reply) => self.reply(LOOP_UP, reply),
            }
        }
        let Node { env, local, lanes, .. } = self;
        env.roster.expire(env.now.mono);
        zooms::turn(env);
        self.put_off = local.tick(|| lanes.held_bytes(), env) && !self.put_off;
        if self.put_off {
            self.unsettled = true;
            return;
        }
        local.emit_events(env);
        self.sweep();
        let Node { env, local, lanes, .. } = self;
        local.turn(false, env);
        lanes.turn(env);
        let failed = env.links.maintain(env.now.mono, &mut env.effects);
        local.read_eagerly(env);
        let more = failed || !env.looped.is_empty() || !env.events.is_empty() || env.zooms.has_news();
        if !more && !self.told_ended && local.has_ended(env) {
            self.told_ended = true;
            env.effects.push_back(Effect::SpiesEnded);
        }
        self.unsettled = more || self.go_on_stopping();
    }

    fn sweep(&mut self) {
        let Node { env, local, lanes, .. } = self;
        if self.next_sweep.take_if(|due| *due <= env.now.mono).is_some() {
            lanes.keep_awaited_plans(env);
            let retired = env.plans.retire_idle(env.now.mono);
            local.gates.sweep(env);
            lanes.sweep(&retired, env);
        }
        if self.next_sweep.is_none()
            && (env.plans.has_others() || lanes.has_leftovers() || local.gates.has_old_records())
        {
            self.next_sweep = Some(env.now.mono + SWEEP);
        }
        let in_use = || lanes.unwired_plans().chain(env.plans.epochs());
        if env.me.post == Post::Ranger && !in_use().eq(self.told_plans.iter().copied()) {
            self.told_plans = in_use().collect();
            let epochs: BTreeSet<Epoch> = in_use().collect();
            env.effects.push_back(Effect::PlansInUse(epochs.into_iter().collect()));
        }
    }

    /// Takes the next step of stopping, if the one before is done. True if it took one.
    fn go_on_stopping(&mut self) -> bool {
        let Node { env, local, lanes, hurried, .. } = self;
        match &mut self.phase {
            Phase::Outboxes if *hurried || local.gates.is_empty() => {
                self.phase = Phase::Relays(lanes.relays_in_order().into_iter().rev().collect());
            }
            Phase::Relays(left) if *hurried || lanes.relays_are_idle() => match left.pop() {
                Some(next) => lanes.finish_relay(next, env),
                None => {
                    // The ranger's open windows are in its sinks' checkpoints, and go on when it is back.
                    if env.me.post != Post::Ranger {
                        lanes.finish_ends(env);
                    }
                    self.phase = Phase::Ends;
                }
            },
            Phase::Ends if lanes.ends_are_idle() && (*hurried || local.gates.is_empty()) => {
                self.phase = Phase::Stopped;
                env.effects.push_back(Effect::Stopped);
            }
            _ => return false,
        }
        true
    }
}
