//! The middle of a route. A relay keeps nothing durable: it holds what it was sent until the next hop has settled it,
//! and then passes the word back.
//!
//! Most stones run as records arrive. Those that make partial windows run later, on a whole set of held parcels at
//! once, with fresh state. Their output is then a function of that set, and can be made again without a parcel that
//! turns out to have been settled by way of another relay.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::wire::{self, Mark, Span, reply::Answer};
use cairn_proto::{Batch, Mono, Time};

use super::coverage::{Coverage, Overlap};
use super::env::{Env, Sender};
use super::lanes::enter;
use super::parcel::{Kind, Parcel, repack, weight};
use super::pipeline::{Exits, Pass, Pipeline};
use super::progress::Progress;
use super::queue::{Load, Outcome, Queue};
use super::{Downlink, Epoch, Plan, Uplink};
use crate::graph::RouteId;
use crate::graph::routes::{LaneId, Leg, Stage};
use crate::stones::Memory;

/// The longest that parcels are held for a partial window, and the most bytes. A window may leave in several parts.
const HOLD: Duration = Duration::from_secs(5);
const HOLD_BYTES: usize = 4 << 20;
/// How long a relay has no way onward before it tells its senders to try another.
pub(super) const STRANDED_AFTER: Duration = Duration::from_secs(1);
/// The most streams for which repeats are kept from stones with memory.
const MAX_SEEN: usize = 1 << 16;

/// One parcel that was received, or one lot of records that a stone here made on its own.
struct Item {
    from: Option<Sender>,
    coverage: Vec<Span>,
    /// What it put into the partial windows.
    inputs: Exits,
    bytes: usize,
}

/// The items behind one parcel of the queue, and the plan whose partial windows they go through.
struct Lot {
    items: Vec<Item>,
    windows: Option<(Arc<Plan>, Arc<Stage>)>,
}

pub(super) struct Relay {
    next: RouteId,
    pub pipeline: Pipeline,
    progress: Progress,
    stages: BTreeMap<Epoch, (Arc<Plan>, Arc<Stage>)>,
    queue: Queue<Lot>,
    /// Items that wait for their partial windows to be made, and since when anything has.
    held: BTreeMap<Epoch, Vec<Item>>,
    held_bytes: usize,
    held_until: Option<Mono>,
    /// The pane that the senders were in at the last cut.
    pane: Time,
    marks: BTreeMap<(u64, String), Mark>,
    /// What its stones have had, if any of them must not have a record twice.
    seen: Option<(Coverage, usize)>,
    /// The next record that its stones make on their own, as an empty span.
    own: Span,
    bytes: usize,
    limit: usize,
    no_way_since: Option<Mono>,
    /// When it last had an answer, or was waiting for none.
    pub worked_at: Mono,
}

impl Relay {
    pub fn new(next: RouteId, plan: &Arc<Plan>, env: &mut Env) -> Relay {
        let lane = LaneId::Relay(next);
        let stream = env.unique_id();
        Relay {
            next,
            pipeline: Pipeline::new(Some(lane)),
            progress: Progress::new(lane),
            stages: BTreeMap::new(),
            queue: Queue::new(next, plan.clone(), env),
            held: BTreeMap::new(),
            held_bytes: 0,
            held_until: None,
            pane: Time::MIN,
            marks: BTreeMap::new(),
            seen: None,
            own: Span { stream, start: 0, length: 0 },
            bytes: 0,
            limit: 0,
            no_way_since: None,
            worked_at: env.now.mono,
        }
    }

    /// Makes ready for records of `plan`.
    pub fn wire(&mut self, plan: &Arc<Plan>, leg: &Leg, env: &mut Env) {
        if self.pipeline.has(plan.epoch) {
            return;
        }
        let stage = &leg.stage;
        let first: Vec<usize> = stage.steps.iter().copied().filter(|stone| !stage.partial.contains(stone)).collect();
        self.pipeline.wire(plan, &first, |stone| Some(stone) == stage.exit || stage.partial.contains(&stone), env);
        if first.iter().any(|&stone| plan.graph.memory(stone) == Memory::Other) {
            self.seen.get_or_insert_default();
        }
        self.stages.insert(plan.epoch, (plan.clone(), stage.clone()));
        self.queue.aim(plan, env);
        self.replan(env);
    }

    /// Follows a deploy.
    pub fn replan(&mut self, env: &Env) {
        self.queue.aim(&self.queue.plan().clone(), env);
        let bridge = env
            .plans
            .leg(self.next, self.queue.plan())
            .and_then(|(plan, leg)| plan.graph.bridge(plan.routes.gates[leg.gate].stone));
        self.limit = bridge.map_or(self.limit, |bridge| bridge.spool_bytes.try_into().unwrap_or(usize::MAX));
    }

    pub fn unwire(&mut self, epoch: Epoch, env: &mut Env) {
        self.pipeline.unwire(epoch, env);
        self.progress.prune(&self.pipeline);
        self.take_own_output(env);
        self.cut(env);
        self.stages.remove(&epoch);
    }

    pub fn has_plans(&self) -> bool {
        !self.stages.is_empty()
    }

    pub fn has_room(&self, margin: usize) -> bool {
        self.bytes <= self.limit / margin
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.queue.is_empty()
    }

    pub fn is_stranded(&self, now: Mono) -> bool {
        self.no_way_since.is_some_and(|since| since + STRANDED_AFTER <= now)
    }

    /// Where its exit comes in the graph's order.
    pub fn position(&self) -> Option<usize> {
        self.stages.values().next_back()?.1.exit
    }

    pub fn receive(&mut self, from: Sender, plan: &Arc<Plan>, leg: &Leg, parcel: Parcel, env: &mut Env) {
        let Parcel { kind, coverage, batches, marks, .. } = parcel;
        // Two relays below may carry one host's records at once, each from its own place in the stream.
        let gate = &plan.routes.gates[leg.gate];
        let relayed = gate.hop.is_none() && gate.sources.len() < plan.graph.stones[gate.stone].from.len();
        self.pipeline.apart = (relayed && self.seen.is_none()).then_some(from.link);
        match kind {
            Kind::Context => {
                enter(&mut self.pipeline, plan, leg, batches, Pass::Context, env);
                let onward = batches_of(std::mem::take(&mut self.pipeline.exits));
                if self.queue.wants_baseline(plan.epoch, env) && leg.stage.partial.is_empty() && !onward.is_empty() {
                    let bytes = weight(&onward);
                    self.queue.push(env, plan.epoch, Vec::new(), Load::Context(Arc::new(onward)), bytes, None);
                }
            }
            _ if coverage.is_empty() => {}
            Kind::Lost => {
                // It must not overtake records of its coverage that are held here.
                self.cut(env);
                let item = Item { from: Some(from), coverage: coverage.clone(), inputs: Vec::new(), bytes: weight([]) };
                self.bytes += item.bytes;
                self.queue.push(
                    env,
                    plan.epoch,
                    coverage,
                    Load::Lost,
                    0,
                    Some(Lot { items: vec![item], windows: None }),
                );
            }
            Kind::Records => {
                if self.is_first_sight(&coverage) {
                    enter(&mut self.pipeline, plan, leg, batches, Pass::Live, env);
                }
                let inputs = std::mem::take(&mut self.pipeline.exits);
                self.add(plan.epoch, Some(from), coverage, inputs, env);
            }
        }
        self.pipeline.apart = None;
        for mark in marks {
            self.progress.count(&mark, env.now.mono);
            self.marks.insert((mark.route, mark.host.clone()), mark);
        }
    }

    pub fn closed(&mut self, link: Downlink) {
        self.pipeline.forget(link);
    }

    fn is_first_sight(&mut self, coverage: &[Span]) -> bool {
        let Some((seen, parcels)) = &mut self.seen else { return true };
        let first = seen.overlap(coverage) != Overlap::All;
        seen.insert(coverage);
        *parcels += 1;
        if parcels.is_multiple_of(MAX_SEEN) && seen.spans().len() > MAX_SEEN {
            *seen = Coverage::of(coverage);
        }
        first
    }

    /// Gives offsets to records that no parcel caused, so that the end can settle them once too.
    fn take_own_output(&mut self, env: &mut Env) {
        for exit in std::mem::take(&mut self.pipeline.exits) {
            let span = Span { length: exit.2.len() as u64, ..self.own };
            self.own.start += span.length;
            self.add(exit.0, None, vec![span], vec![exit], env);
        }
    }

    fn add(&mut self, epoch: Epoch, from: Option<Sender>, coverage: Vec<Span>, inputs: Exits, env: &mut Env) {
        let bytes = weight(inputs.iter().map(|input| &input.2)) + size_of_val(coverage.as_slice());
        self.bytes += bytes;
        let mut item = Item { from, coverage, inputs, bytes };
        if self.stages.get(&epoch).is_some_and(|(_, stage)| !stage.partial.is_empty()) {
            self.held_bytes += bytes;
            self.held.entry(epoch).or_default().push(item);
        } else {
            let (coverage, records) = (item.coverage.clone(), batches_of(std::mem::take(&mut item.inputs)));
            self.queue.push(
                env,
                epoch,
                coverage,
                Load::Records(Arc::new(records)),
                bytes,
                Some(Lot { items: vec![item], windows: None }),
            );
        }
    }

    /// Makes the partial windows of all that is held.
    fn cut(&mut self, env: &mut Env) {
        (self.held_bytes, self.held_until) = (0, None);
        for (epoch, items) in std::mem::take(&mut self.held) {
            if let Some((plan, stage)) = self.stages.get(&epoch).cloned() {
                self.aggregate(&plan, &stage, items, env);
            }
        }
    }

    fn aggregate(&mut self, plan: &Arc<Plan>, stage: &Arc<Stage>, mut items: Vec<Item>, env: &mut Env) {
        while !items.is_empty() {
            // A parcel that came twice must not count twice in one window. It goes in another, for the end to refuse.
            let mut coverage = Coverage::default();
            let is_new = |item: &Item| {
                let new = coverage.count(&item.coverage) == 0;
                coverage.insert(if new { &item.coverage } else { &[] });
                new
            };
            let (lot, repeats): (Vec<Item>, Vec<Item>) = items.into_iter().partition(is_new);
            items = repeats;

            let mut windows = Pipeline::new(Some(LaneId::Relay(self.next)));
            windows.wire(plan, &stage.partial, |stone| Some(stone) == stage.exit, env);
            for (_, reader, batch) in lot.iter().flat_map(|item| &item.inputs) {
                windows.feed_reader(plan.epoch, *reader, batch.clone(), Pass::Live, env);
            }
            windows.unwire(plan.epoch, env);
            let records = batches_of(windows.exits);
            let (bytes, lot) = (weight(&records), Lot { items: lot, windows: Some((plan.clone(), stage.clone())) });
            self.queue.push(env, plan.epoch, coverage.spans(), Load::Records(Arc::new(records)), bytes, Some(lot));
        }
    }

    pub fn reply(&mut self, link: Uplink, reply: wire::Reply, env: &mut Env) {
        let Some((entry, outcome)) = self.queue.reply(link, reply, env) else { return };
        let Some(Lot { items, windows }) = entry.tag else { return };
        self.worked_at = env.now.mono;
        let settled = if let Outcome::Mixed(spans) = &outcome { Coverage::of(spans) } else { Coverage::default() };
        let mut unsettled = Vec::new();
        for item in items {
            let answer = match (&outcome, settled.overlap(&item.coverage)) {
                (Outcome::Settled(lost), _) => Answer::Settled(*lost),
                (Outcome::Refused(why), _) => Answer::Refused(why.clone()),
                (Outcome::Mixed(_), Overlap::All) => Answer::Settled(0),
                (Outcome::Mixed(_), Overlap::None) if windows.is_some() => {
                    unsettled.push(item);
                    continue;
                }
                (Outcome::Mixed(_), _) => {
                    Answer::Mixed(wire::Overlap { settled: settled.intersection(&item.coverage) })
                }
            };
            self.bytes -= item.bytes;
            item.from.into_iter().for_each(|to| env.reply(to, answer.clone()));
        }
        if let Some((plan, stage)) = windows {
            self.aggregate(&plan, &stage, unsettled, env);
        }
    }

    /// Advances the stones, makes the partial windows that are due, and sends.
    pub fn turn(&mut self, finish: bool, env: &mut Env) {
        let now = env.now.mono;
        if self.progress.drive(&mut self.pipeline, finish, env) {
            self.take_own_output(env);
        }
        if !self.held.is_empty() && self.is_time_to_cut(env) {
            self.cut(env);
        }
        if self.held.is_empty() && !self.marks.is_empty() && self.queue.marks.is_empty() {
            self.pass_marks_on(env);
        }
        if self.is_idle() {
            self.worked_at = now;
        }
        self.queue.choose(env);
        self.queue.send(env);
        self.no_way_since = if self.queue.has_way { None } else { self.no_way_since.or(Some(now)) };
    }

    fn is_time_to_cut(&mut self, env: &Env) -> bool {
        let Some((plan, stage)) = self.stages.get(&env.plans.current.epoch).filter(|_| self.held.len() == 1) else {
            return true;
        };
        let windowing = || stage.partial.iter().filter_map(|&stone| plan.graph.step(stone)?.outline.windowing.as_ref());
        let until =
            *self.held_until.get_or_insert(env.now.mono + windowing().map(|w| w.wait).fold(HOLD, Duration::min));
        let lowest = self.progress.lowest();
        let pane = windowing().map(|w| lowest.floor(w.pane)).max().unwrap_or(lowest);
        std::mem::replace(&mut self.pane, pane) < pane
            || lowest == Time::MAX
            || until <= env.now.mono
            || env.stopping
            || !self.held.contains_key(&plan.epoch)
            || self.held_bytes >= HOLD_BYTES.min(self.limit / 4)
    }

    /// No sender has come further than the records that the stones here still hold.
    fn pass_marks_on(&mut self, env: &Env) {
        let leading = self.pipeline.leading(env).filter(|_| self.seen.is_some());
        let streams = leading
            .into_iter()
            .flat_map(|plan| (0..plan.graph.streams.len()).map(|at| (plan.epoch, crate::graph::StreamId(at))));
        let held =
            streams.filter_map(|(epoch, stream)| self.pipeline.progress(epoch, stream)).min().unwrap_or(Time::MAX);
        let marks = std::mem::take(&mut self.marks).into_values();
        self.queue.marks = marks.map(|mark| Mark { time: mark.time.min(held.0), ..mark }).collect();
    }

    pub fn deadline(&self, now: Mono) -> Option<Mono> {
        let stranded = self.no_way_since.map(|since| since + STRANDED_AFTER).filter(|&due| now < due);
        [self.held_until, stranded, self.progress.deadline(), self.pipeline.deadline()].into_iter().flatten().min()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

fn batches_of(exits: Exits) -> Vec<Batch> {
    repack(exits.into_iter().map(|exit| exit.2).collect())
}
