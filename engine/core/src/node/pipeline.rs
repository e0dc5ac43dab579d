//! Runs batches through a set of stones on one thread.
//!
//! A pipeline has one wiring for each plan whose records it takes. A stone with the same fingerprint in several
//! wirings is one instance, which is how it keeps its state through a deploy.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairn_proto::{Batch, Mono, Time};

use super::alerts::Alerts;
use super::env::Env;
use super::{Downlink, Epoch, Level, Plan};
use crate::graph::routes::{LaneId, Reader};
use crate::graph::{Fingerprint, StreamId};
use crate::stones::{Context, Memory, Output, Stone};

struct Instance {
    stone: Box<dyn Stone>,
    /// Its copies for [`Pipeline::apart`].
    apart: BTreeMap<Downlink, Box<dyn Stone>>,
    fingerprint: Fingerprint,
    expected: Option<u64>,
}

#[derive(Clone, Copy)]
enum Target {
    Step(Reader),
    Exit(Reader),
}

struct Wiring {
    plan: Arc<Plan>,
    steps: Vec<usize>,
    /// By stone: its place in `Pipeline::instances`.
    slots: Vec<Option<usize>>,
    /// By stream.
    targets: Vec<Vec<Target>>,
    /// By stream, for those that its steps make.
    progress: Vec<Option<Time>>,
}

/// Whether records are real, or only there to give `rate` stones a baseline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    Live,
    Context,
}

/// Records that have left a pipeline: the plan that they passed through, and who reads them.
pub(super) type Exits = Vec<(Epoch, Reader, Batch)>;

#[derive(Default)]
pub(super) struct Pipeline {
    /// `None` for the node's local stones.
    lane: Option<LaneId>,
    instances: Vec<Option<Instance>>,
    wirings: BTreeMap<Epoch, Arc<Wiring>>,
    /// Saved state whose stone has not been built yet.
    dormant: BTreeMap<Fingerprint, Vec<u8>>,
    spare: Vec<Output>,
    pub exits: Exits,
    /// While it is set, records pass through this sender's own copy of each `rate`.
    pub apart: Option<Downlink>,
}

impl Pipeline {
    pub fn new(lane: Option<LaneId>) -> Pipeline {
        Pipeline { lane, ..Pipeline::default() }
    }

    pub fn has(&self, epoch: Epoch) -> bool {
        self.wirings.contains_key(&epoch)
    }

    pub fn plans(&self) -> impl DoubleEndedIterator<Item = &Arc<Plan>> {
        self.wirings.values().map(|wiring| &wiring.plan)
    }

    /// The node's own plan if it is wired here, or else the newest that is.
    pub fn leading(&self, env: &Env) -> Option<&Arc<Plan>> {
        self.wirings.get(&env.plans.current.epoch).or(self.wirings.values().next_back()).map(|wiring| &wiring.plan)
    }

    /// Adds a plan's `steps`, in the graph's order. Readers for which `is_exit` holds get their records in `exits`.
    pub fn wire(&mut self, plan: &Arc<Plan>, steps: &[usize], is_exit: impl Fn(usize) -> bool, env: &mut Env) {
        let graph = &plan.graph;
        let mut slots = vec![None; graph.stones.len()];
        for &stone in steps {
            slots[stone] = self.instance(plan, stone, env);
        }
        let target = |&(stone, input): &(usize, usize)| match slots[stone] {
            Some(_) => Some(Target::Step(Reader { stone, input })),
            None => is_exit(stone).then_some(Target::Exit(Reader { stone, input })),
        };
        let targets = graph.streams.iter().map(|stream| stream.readers.iter().filter_map(target).collect()).collect();
        let wiring = Wiring {
            plan: plan.clone(),
            steps: steps.into(),
            slots,
            targets,
            progress: vec![None; graph.streams.len()],
        };
        self.wirings.insert(plan.epoch, Arc::new(wiring));
    }

    fn instance(&mut self, plan: &Plan, stone: usize, env: &mut Env) -> Option<usize> {
        let def = &plan.graph.stones[stone];
        let same = |slot: &Option<Instance>| slot.as_ref().is_some_and(|old| old.fingerprint == def.fingerprint);
        if let Some(slot) = self.instances.iter().position(same) {
            return Some(slot);
        }
        let blueprint = plan.graph.step(stone)?;
        let mut stone = blueprint.build();
        if let Some(Err(why)) = self.dormant.remove(&def.fingerprint).map(|state| stone.restore(&state, env.now)) {
            env.log(
                Level::Warning,
                format!("stone `{}` starts afresh, since its saved state cannot be read: {why}", def.name),
            );
            stone = blueprint.build();
        }
        let slot = self.instances.iter().position(Option::is_none).unwrap_or(self.instances.len());
        self.instances.resize_with(self.instances.len().max(slot + 1), || None);
        self.instances[slot] =
            Some(Instance { stone, apart: BTreeMap::new(), fingerprint: def.fingerprint, expected: None });
        Some(slot)
    }

    /// Takes a plan out. The stones that only it has emit what they hold, through its wiring.
    pub fn unwire(&mut self, epoch: Epoch, env: &mut Env) {
        let Some(wiring) = self.wirings.remove(&epoch) else { return };
        for &stone in &wiring.steps {
            let slot = wiring.slots[stone];
            if !self.wirings.values().any(|other| other.slots.contains(&slot)) {
                self.call(&wiring, stone, Pass::Live, env, |stone, cx| stone.finish(Time::MIN, cx));
                slot.into_iter().for_each(|slot| self.instances[slot] = None);
            }
        }
    }

    /// Sets how many hosts feed each stone.
    pub fn expect(&mut self, hosts: impl Fn(&Plan, usize) -> Option<u64>, env: &Env) {
        for wiring in self.wirings.values().chain(self.wirings.get(&env.plans.current.epoch)) {
            for &stone in wiring.steps.iter().filter(|&&stone| wiring.plan.graph.memory(stone) == Memory::Other) {
                let instance = wiring.slots[stone].and_then(|slot| self.instances[slot].as_mut());
                instance.into_iter().for_each(|instance| instance.expected = hosts(&wiring.plan, stone));
            }
        }
    }

    /// Runs records that have appeared on a stream.
    pub fn feed(&mut self, epoch: Epoch, stream: StreamId, batch: Batch, pass: Pass, env: &mut Env) {
        if let Some(wiring) = self.wirings.get(&epoch).filter(|_| !batch.is_empty()).cloned() {
            self.spread(&wiring, stream, batch, pass, env);
        }
    }

    /// Runs records that are for one reader alone.
    pub fn feed_reader(&mut self, epoch: Epoch, reader: Reader, batch: Batch, pass: Pass, env: &mut Env) {
        if let Some(wiring) = self.wirings.get(&epoch).filter(|_| !batch.is_empty()).cloned() {
            let target = if wiring.slots[reader.stone].is_some() { Target::Step(reader) } else { Target::Exit(reader) };
            self.give(&wiring, target, batch, pass, env);
        }
    }

    fn witnesses(&self, plan: &Plan, stream: StreamId) -> bool {
        plan.routes.witness[stream.0] == self.lane
    }

    fn spread(&mut self, wiring: &Wiring, stream: StreamId, batch: Batch, pass: Pass, env: &mut Env) {
        if pass == Pass::Live && self.witnesses(&wiring.plan, stream) {
            env.observe(&wiring.plan, stream, &batch);
        }
        if let Some((&last, others)) = wiring.targets[stream.0].split_last() {
            others.iter().for_each(|&target| self.give(wiring, target, batch.clone(), pass, env));
            self.give(wiring, last, batch, pass, env);
        }
    }

    fn give(&mut self, wiring: &Wiring, target: Target, batch: Batch, pass: Pass, env: &mut Env) {
        match target {
            Target::Exit(reader) => self.exits.push((wiring.plan.epoch, reader, batch)),
            Target::Step(reader)
                if pass == Pass::Context && wiring.plan.graph.memory(reader.stone) == Memory::Other => {}
            Target::Step(reader) => {
                _ = self.call(wiring, reader.stone, pass, env, |stone, cx| stone.push(reader.input, batch, cx))
            }
        }
    }

    /// Calls a stone, and runs what it emits through those that read it.
    fn call<R>(
        &mut self,
        wiring: &Wiring,
        stone: usize,
        pass: Pass,
        env: &mut Env,
        action: impl FnOnce(&mut dyn Stone, &mut Context<'_>) -> R,
    ) -> Option<R> {
        let instance = self.instances[wiring.slots[stone]?].as_mut()?;
        let mut output = self.spare.pop().unwrap_or_default();
        let silenced = |host: &str| env.roster.is_silenced(host);
        let mut cx = Context::new(env.now, &env.me.name, &mut output);
        (cx.expected, cx.silenced) = (instance.expected, &silenced);
        cx.baseline_only = pass == Pass::Context;
        cx.replays = matches!(self.lane, Some(LaneId::Relay(_)));
        let blueprint = || wiring.plan.graph.step(stone).filter(|step| step.outline.memory == Memory::LastRecord);
        let copy = match self.apart.and_then(|link| Some((link, blueprint()?))) {
            Some((link, blueprint)) => instance.apart.entry(link).or_insert_with(|| blueprint.build()),
            None => &mut instance.stone,
        };
        let result = action(copy.as_mut(), &mut cx);

        let def = &wiring.plan.graph.stones[stone];
        if !output.dropped.is_empty() || !output.warnings.is_empty() {
            if pass == Pass::Context || !def.outputs.first().is_some_and(|&stream| self.witnesses(&wiring.plan, stream))
            {
                output.dropped.clear();
            }
            env.note(&def.name, &mut output);
        }
        for (port, batch) in output.batches.drain(..) {
            let absorbed = pass == Pass::Context && wiring.plan.graph.memory(stone) != Memory::None;
            if let Some(&stream) = def.outputs.get(port).filter(|_| !absorbed) {
                self.spread(wiring, stream, batch, pass, env);
            }
        }
        self.spare.push(output);
        Some(result)
    }

    /// Passes progress and time through the stones. `outside` gives the progress of an input that no step here makes.
    ///
    /// Stones that only an older plan has get no progress: they miss the newer records, so nothing of theirs is whole.
    pub fn advance(&mut self, outside: impl Fn(&Plan, Reader) -> Time, finish: bool, env: &mut Env) {
        let Some(leading) = self.leading(env).map(|plan| plan.epoch) else { return };
        if self.wirings.len() > 1 {
            let mut done: Vec<Option<usize>> =
                self.wirings[&leading].slots.iter().copied().filter(Option::is_some).collect();
            for wiring in self.wirings.values().rev().cloned().collect::<Vec<_>>() {
                for &stone in &wiring.steps {
                    if !done.contains(&wiring.slots[stone]) {
                        done.push(wiring.slots[stone]);
                        self.call(&wiring, stone, Pass::Live, env, |stone, cx| step(stone, Time::MIN, finish, cx));
                    }
                }
            }
        }
        let Some(mut wiring) = self.wirings.remove(&leading) else { return };
        for at in 0..wiring.steps.len() {
            let stone = wiring.steps[at];
            let input = wiring.progress_into(stone, &outside);
            let output = self.call(&wiring, stone, Pass::Live, env, |stone, cx| step(stone, input, finish, cx));
            if let Some(Wiring { plan, progress, .. }) = Arc::get_mut(&mut wiring) {
                plan.graph.stones[stone].outputs.iter().for_each(|stream| progress[stream.0] = output);
            }
        }
        self.wirings.insert(leading, wiring);
    }

    /// The progress of a stream that a step makes, as of the last `advance`.
    pub fn progress(&self, epoch: Epoch, stream: StreamId) -> Option<Time> {
        self.wirings.get(&epoch)?.progress[stream.0]
    }

    /// Opens or closes a `buffer`.
    pub fn release(&mut self, epoch: Epoch, stone: usize, open: bool, env: &mut Env) {
        if let Some(wiring) = self.wirings.get(&epoch).cloned() {
            self.call(&wiring, stone, Pass::Live, env, |stone, cx| stone.release(open, cx));
        }
    }

    /// Drops a sender's copies.
    pub fn forget(&mut self, link: Downlink) {
        self.instances.iter_mut().flatten().for_each(|instance| _ = instance.apart.remove(&link));
    }

    /// Tells of each group that fires in the `alert` stones whose records this pipeline shows.
    pub fn firing(&self, env: &Env, alerts: &mut Alerts) {
        let Some(wiring) = self.leading(env).and_then(|plan| self.wirings.get(&plan.epoch)) else { return };
        for &stone in &wiring.steps {
            let def = &wiring.plan.graph.stones[stone];
            let is_shown = def.outputs.first().is_some_and(|&stream| self.witnesses(&wiring.plan, stream));
            if let Some(instance) =
                wiring.slots[stone].and_then(|slot| self.instances[slot].as_ref().filter(|_| is_shown))
            {
                instance.stone.firing(&mut |host, since| alerts.add(&def.name, host, since));
            }
        }
    }

    pub fn deadline(&self) -> Option<Mono> {
        self.instances.iter().flatten().filter_map(|instance| instance.stone.deadline()).min()
    }

    pub fn save(&self) -> BTreeMap<Fingerprint, Vec<u8>> {
        let live =
            self.instances.iter().flatten().filter_map(|instance| Some((instance.fingerprint, instance.stone.save()?)));
        self.dormant.clone().into_iter().chain(live).collect()
    }

    /// Keeps saved state for the stones that are yet to be wired.
    pub fn set_dormant(&mut self, states: BTreeMap<Fingerprint, Vec<u8>>) {
        self.dormant = states;
    }
}

impl Wiring {
    fn progress_into(&self, stone: usize, outside: &impl Fn(&Plan, Reader) -> Time) -> Time {
        let inputs = self.plan.graph.stones[stone].from.iter().enumerate();
        let each = inputs.map(|(input, stream)| {
            self.progress[stream.0].unwrap_or_else(|| outside(&self.plan, Reader { stone, input }))
        });
        each.min().unwrap_or(Time::MAX)
    }
}

fn step(stone: &mut dyn Stone, progress: Time, finish: bool, cx: &mut Context<'_>) -> Time {
    let output = stone.advance(progress, cx);
    if finish {
        stone.finish(progress, cx);
    }
    if finish { progress } else { output }
}
