//! Where records begin: this host's spies, the stones that only they feed, and the gates out of those.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::kind::Problem;
use cairn_proto::{Batch, Mono, Now, Stamp, Time, wire};
use cairn_spies::{Pace, Sample, SpyError};

use super::builtin::{self, Own};
use super::env::Env;
use super::gates::Gates;
use super::pipeline::{Pass, Pipeline};
use super::spies::{Runner, restamp};
use super::switches::Switches;
use super::{Effect, Plan, Read, SpyId, jobs};
use crate::graph::routes::Reader;
use crate::graph::{Fingerprint, Producer, StreamId};
use crate::stones::Memory;

pub(super) struct Local {
    spies: Vec<Runner>,
    switches: Switches,
    /// When a command's lease ends.
    recheck: Option<Mono>,
    pub pipeline: Pipeline,
    /// Whether a local stone needs progress.
    has_memory: bool,
    /// The buffers that a zoom holds open.
    released: BTreeSet<Fingerprint>,
    /// The jobs that the ranger has been told of.
    jobs: Vec<wire::HeldJob>,
    pub gates: Gates,
}

/// How far a spy's stream has come. One that is not on this host has nothing to come.
fn spy_progress(spies: &[Runner], plan: &Plan, stream: StreamId, now: Time) -> Time {
    let producer = plan.graph.streams[stream.0].producer;
    spies.iter().find(|spy| producer == Producer::Spy(spy.index)).map_or(Time::MAX, |spy| spy.progress(now))
}

impl Local {
    pub fn new(env: &mut Env) -> Local {
        Local {
            spies: Vec::new(),
            switches: Switches::default(),
            recheck: None,
            pipeline: Pipeline::new(None),
            has_memory: false,
            released: BTreeSet::new(),
            jobs: Vec::new(),
            gates: Gates::new(env),
        }
    }

    /// Makes `plan` the node's own. The stones that it changes are first drained through the old one.
    pub fn switch(&mut self, plan: &Arc<Plan>, env: &mut Env) {
        let (old, graph, local) = (env.plans.current.clone(), &plan.graph, &plan.routes.local);
        let steps: Vec<usize> =
            (0..local.len()).filter(|&at| local[at] && env.me.is_in(&graph.stones[at].on)).collect();
        self.pipeline.wire(plan, &steps, |stone| !local[stone], env);
        self.pipeline.unwire(old.epoch, env);
        self.gates.take(&mut self.pipeline.exits, env);
        self.gates.seal(env);
        env.plans.switch(plan.clone(), env.now.mono);
        self.gates.replan(env);

        self.has_memory = steps.iter().any(|&stone| graph.memory(stone) == Memory::Other);
        let expected = |plan: &Plan, stone: usize| {
            let spies = plan.graph.spies_behind(&plan.graph.stones[stone].from);
            spies.into_iter().all(|spy| !plan.graph.spies[spy].blueprint.outline.other_hosts).then_some(1)
        };
        self.pipeline.expect(expected, env);
        self.released.retain(|&open| steps.iter().any(|&stone| graph.stones[stone].fingerprint == open));

        let mut before = std::mem::take(&mut self.spies);
        for (index, def) in graph.spies.iter().enumerate() {
            if env.me.is_in(&def.on) {
                let same = before.iter().position(|spy| spy.fingerprint == def.fingerprint);
                let mut spy = same.map_or_else(|| Runner::new(plan, index, env), |at| before.swap_remove(at));
                spy.replan(plan, index);
                self.spies.push(spy);
            }
        }
        env.effects.extend(before.iter().map(|spy| Effect::DropSpy(spy.id)));
        self.repeat_info(&old, plan, env);
    }

    /// A spy gives its capability records once, so a stone that is new to them gets them again.
    fn repeat_info(&mut self, old: &Plan, plan: &Plan, env: &mut Env) {
        let is_new =
            |stone: usize| old.graph.stones.iter().all(|def| def.fingerprint != plan.graph.stones[stone].fingerprint);
        for spy in &self.spies {
            let readers = spy.def().info.iter().flat_map(|info| &plan.graph.streams[info.0].readers);
            for (&(stone, input), batch) in
                readers.filter(|reader| is_new(reader.0)).flat_map(|r| spy.info.iter().map(move |b| (r, b)))
            {
                self.pipeline.feed_reader(
                    plan.epoch,
                    Reader { stone, input },
                    restamp(batch.clone(), env.now),
                    Pass::Live,
                    env,
                );
            }
        }
        self.gates.take(&mut self.pipeline.exits, env);
    }

    /// The last capability records of a stream.
    pub fn info(&self, plan: &Plan, stream: &str) -> &[Batch] {
        let named = |spy: &&Runner| spy.def().info.is_some_and(|info| plan.graph.streams[info.0].name == stream);
        self.spies.iter().find(named).map_or(&[], |spy| &spy.info)
    }

    pub fn command(&mut self, switches: Vec<wire::Switch>, env: &mut Env) {
        self.switches.set(switches, env.now.mono);
        self.apply_leases(env);
    }

    /// Sets each spy's pace and each buffer's state from the commands and zooms that hold now.
    pub fn apply_leases(&mut self, env: &mut Env) {
        let (plan, now) = (env.plans.current.clone(), env.now.mono);
        self.recheck = self.switches.deadline(now);
        for spy in &mut self.spies {
            spy.set(self.switches.setting(spy.def(), env.zooms.boosts(&plan.graph, spy.index), now), env);
            if let Some((batch, stream)) = jobs::retract(spy, env).zip(spy.def().info) {
                self.pipeline.feed(plan.epoch, stream, batch, Pass::Live, env);
            }
        }
        jobs::tell(&self.spies, &mut self.jobs, env);
        for &stone in plan.graph.zooms.iter().flat_map(|zoom| &zoom.release) {
            let (open, fingerprint) = (env.zooms.releases(&plan.graph, stone), plan.graph.stones[stone].fingerprint);
            if open && self.released.insert(fingerprint) {
                self.pipeline.release(plan.epoch, stone, true, env);
            }
        }
        for (stone, def) in plan.graph.stones.iter().enumerate() {
            if !env.zooms.releases(&plan.graph, stone) && self.released.remove(&def.fingerprint) {
                self.pipeline.release(plan.epoch, stone, false, env);
            }
        }
        self.gates.take(&mut self.pipeline.exits, env);
    }

    /// A new session of the ranger knows of none.
    pub fn tell_jobs_again(&mut self, env: &mut Env) {
        self.jobs.clear();
        jobs::tell(&self.spies, &mut self.jobs, env);
    }

    pub fn clock_stepped(&mut self, env: &Env) {
        self.spies.iter_mut().for_each(|spy| spy.clock_stepped(env.now));
    }

    /// Starts the reads whose tick has come. True if the shell has one to make.
    pub fn tick(&mut self, relaying: impl Fn() -> usize, env: &mut Env) -> bool {
        if std::mem::take(&mut env.zooms.changed) || self.recheck.is_some_and(|due| due <= env.now.mono) {
            self.apply_leases(env);
        }
        if env.stopping {
            return false;
        }
        let mut any = false;
        for at in 0..self.spies.len() {
            let (spy, gates) = (&mut self.spies[at], &self.gates);
            let index = spy.index;
            match (spy.tick(|| gates.has_room(index), env), spy.own) {
                (Some(read), Some(own)) => self.read_own(own, &read, relaying(), env),
                (Some(read), None) => {
                    env.effects.push_back(Effect::Read(read));
                    any = true;
                }
                (None, _) => {}
            }
        }
        any
    }

    fn read_own(&mut self, own: Own, read: &Read, relaying: usize, env: &mut Env) {
        let stamp = Stamp { time: read.time, host: &env.me.name, clock: Some(env.now.mono), interval: read.interval };
        let result = match own {
            Own::Hosts => builtin::hosts(read.def(), stamp, env),
            _ => Ok(builtin::cairn(
                read.def(),
                stamp,
                &self.gates.report(env),
                [self.gates.spooled_bytes(), relaying],
                env,
            )),
        };
        let mut sample = Sample::new(stamp);
        let error = result.map(|batch| sample.emit(batch)).err();
        self.sampled(read.spy, sample, error, Duration::ZERO, env);
    }

    /// Asks the spies that have no ticks for more, where there is room.
    pub fn read_eagerly(&mut self, env: &mut Env) {
        let may_go = |spy: &Runner| spy.pace() == Pace::Live || self.gates.has_room(spy.index);
        for spy in self.spies.iter_mut().filter(|spy| !env.stopping && spy.is_eager() && may_go(spy)) {
            env.effects.extend(spy.read_eagerly(env.now).map(Effect::Read));
        }
    }

    pub fn opening(&self, name: &str, now: Now, env: &Env) -> Result<Option<Read>, String> {
        let open = self.spies.iter().filter(|spy| spy.pace() == Pace::Pushed);
        match open.clone().find(|spy| spy.def().name == name) {
            _ if env.stopping => Err("the patrol is stopping".into()),
            Some(spy) => Ok(spy.opening(now)),
            None => Err(Problem::unknown("`app` spy", name, open.map(|spy| spy.def().name.as_str())).to_string()),
        }
    }

    pub fn sampled(&mut self, id: SpyId, mut sample: Sample, error: Option<SpyError>, cpu: Duration, env: &mut Env) {
        let Some(spy) = self.spies.iter_mut().find(|spy| spy.id == id) else { return };
        spy.sampled(&mut sample, error, cpu, env);
        let has_jobs = !sample.info.is_empty() && jobs::is_jobs(spy);
        let (epoch, output, info) = (env.plans.current.epoch, spy.def().output, spy.def().info);
        let info = info
            .into_iter()
            .flat_map(|stream| std::mem::take(&mut sample.info).into_iter().map(move |batch| (stream, batch)));
        let more = sample.more.into_iter().filter_map(|(at, batch)| Some((*spy.def().more.get(at)?, batch)));
        for (stream, batch) in info.chain(sample.batches.into_iter().map(|batch| (output, batch))).chain(more) {
            self.pipeline.feed(epoch, stream, batch, Pass::Live, env);
        }
        if has_jobs {
            jobs::tell(&self.spies, &mut self.jobs, env);
        }
        self.gates.take(&mut self.pipeline.exits, env);
    }

    /// Turns what has happened into records.
    pub fn emit_events(&mut self, env: &mut Env) {
        let events = std::mem::take(&mut env.events);
        for spy in
            self.spies.iter_mut().filter(|spy| !events.is_empty() && spy.is_on() && spy.own.is_some_and(Own::is_event))
        {
            let batch = builtin::events(spy.def(), &events, Stamp::event(env.now.wall, &env.me.name));
            spy.count(batch.len());
            self.pipeline.feed(env.plans.current.epoch, spy.def().output, batch, Pass::Live, env);
        }
        self.gates.take(&mut self.pipeline.exits, env);
    }

    /// Advances the stones, and sends what is due. With `finish`, the stones emit all that they hold.
    pub fn turn(&mut self, finish: bool, env: &mut Env) {
        let (plan, now, spies) = (env.plans.current.clone(), env.now, &self.spies);
        let due = self.pipeline.deadline().is_some_and(|due| due <= now.mono);
        if finish || due || self.has_memory || self.gates.wants_progress() {
            let input = |plan: &Plan, at: Reader| {
                spy_progress(spies, plan, plan.graph.stones[at.stone].from[at.input], now.wall)
            };
            self.pipeline.advance(input, finish, env);
            self.gates.take(&mut self.pipeline.exits, env);
        }
        let pipeline = &self.pipeline;
        let progress = |stream| {
            pipeline.progress(plan.epoch, stream).unwrap_or_else(|| spy_progress(spies, &plan, stream, now.wall))
        };
        self.gates.turn(progress, env);
    }

    /// Whether some spy has ended and none has more to give.
    pub fn has_ended(&self, env: &Env) -> bool {
        let over = |spy: &Runner| spy.is_over(env.me.post);
        self.spies.iter().any(over)
            && self.spies.iter().all(|spy| over(spy) || !spy.is_on() || spy.own.is_some_and(Own::is_event))
    }

    pub fn deadline(&self, env: &Env) -> Option<Mono> {
        let spies = self.spies.iter().filter_map(|spy| spy.deadline(env.now.mono)).min().filter(|_| !env.stopping);
        [spies, self.recheck, self.pipeline.deadline(), self.gates.deadline()].into_iter().flatten().min()
    }

    pub fn report(&self, env: &Env) -> Vec<wire::SpyReport> {
        let shown = self.spies.iter().filter(|spy| !env.plans.current.graph.hides(spy.def()));
        shown.map(|spy| spy.report(env.now.mono)).collect()
    }
}
