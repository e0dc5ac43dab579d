//! The end of a route: it settles each source record once, and acknowledges after its sink has committed.
//!
//! A commit holds the sink's data, the settled ranges and the state of the stones before the sink. So a record that
//! lies in an open window can be acknowledged at once, and a restart carries on from a state that fits the data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::wire::{self, Mark, Span, reply::Answer};
use cairn_proto::{Mono, Time};
use serde::{Deserialize, Serialize};

use super::coverage::{Coverage, Overlap, range};
use super::env::{Env, Post, Sender};
use super::lanes::enter;
use super::parcel::{Kind, Parcel, weight};
use super::pipeline::{Pass, Pipeline};
use super::progress::Progress;
use super::{Effect, Epoch, Level, Plan, SinkEvent, SinkId};
use crate::graph::routes::{LaneId, Leg};
use crate::graph::{Body, Fingerprint};

/// The most bytes that wait for a sink's commit. Senders keep the rest.
const BACKLOG: usize = 32 << 20;
/// A commit costs an fsync, so it waits for this long after the last, or for this many bytes.
const COMMIT_EVERY: Duration = Duration::from_millis(200);
const COMMIT_BYTES: usize = 2 << 20;
/// Large checkpoints are spaced so as to take about this many bytes a second.
const CHECKPOINT_RATE: f64 = 8e6;
/// How long a source stream is remembered after its last record, and the most that are.
const REMEMBER: Duration = Duration::from_secs(30 * 86_400);
const MAX_STREAMS: usize = 1 << 20;
/// How many lost ranges of a stream are kept, to answer word of a loss that comes twice.
const LOST_RANGES: usize = 256;
const CHECKPOINT_VERSION: u8 = 1;

/// The part of a checkpoint that says which source records are dealt with.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    /// Applied, or declared lost.
    settled: Coverage,
    lost: Coverage,
    last_seen: BTreeMap<u64, Time>,
}

type Checkpoint<L> = (u8, L, BTreeMap<Fingerprint, Vec<u8>>);

/// What has happened since a commit began.
#[derive(Default)]
struct Work {
    /// No answer goes out before what it speaks of is committed.
    answers: Vec<(Sender, Answer)>,
    bytes: usize,
    records: u64,
    /// The plans that were taken out. Until the commit, the sink's checkpoint holds the state of their stones.
    unwired: Vec<Epoch>,
}

struct Sink {
    id: SinkId,
    fingerprint: Fingerprint,
    trouble: Option<String>,
    written: u64,
}

pub(super) struct End {
    lane: LaneId,
    name: String,
    sink: Option<Sink>,
    /// `None` once the sink's last checkpoint is back. Until then, the plans that wait to be wired.
    unopened: Option<Vec<Arc<Plan>>>,
    pub pipeline: Pipeline,
    progress: Progress,
    /// Marks whose records are not all here yet.
    early: BTreeMap<(u64, String), Mark>,
    ledger: Ledger,
    work: Work,
    committing: Option<(u64, Work)>,
    next_commit: Mono,
    /// When it last committed, or had nothing to.
    pub worked_at: Mono,
}

impl End {
    pub fn new(plan: &Arc<Plan>, leg: &Leg, env: &mut Env) -> End {
        let mut end = End {
            lane: leg.lane,
            name: plan.graph.stones[leg.end].name.clone(),
            sink: None,
            unopened: leg.stage.exit.map(|_| Vec::new()),
            pipeline: Pipeline::new(Some(leg.lane)),
            progress: Progress::new(leg.lane),
            early: BTreeMap::new(),
            ledger: Ledger::default(),
            work: Work::default(),
            committing: None,
            next_commit: env.now.mono,
            worked_at: env.now.mono,
        };
        end.open_sink(plan, env);
        end
    }

    fn leg<'a>(&self, plan: &'a Plan) -> Option<&'a Leg> {
        plan.routes.legs.iter().find(|leg| leg.lane == self.lane)
    }

    /// Opens the sink as the node's own plan describes it, or else as `plan` does.
    fn open_sink(&mut self, plan: &Plan, env: &mut Env) {
        let current = env.plans.current.clone();
        let Some(def) = [&*current, plan].into_iter().find_map(|plan| Some(&plan.graph.stones[self.leg(plan)?.end]))
        else {
            return;
        };
        let Body::Sink(blueprint) = &def.body else { return };
        let is_new = self.sink.as_ref().is_none_or(|sink| sink.fingerprint != def.fingerprint);
        let id = SinkId(env.next_id());
        let sink = self.sink.get_or_insert(Sink { id, fingerprint: def.fingerprint, trouble: None, written: 0 });
        if is_new {
            sink.fingerprint = def.fingerprint;
            env.effects.push_back(Effect::OpenSink {
                sink: sink.id,
                name: def.name.clone(),
                blueprint: blueprint.clone(),
            });
        }
    }

    /// Makes ready for records of `plan`.
    pub fn wire(&mut self, plan: &Arc<Plan>, env: &mut Env) {
        let Some(leg) = Some(plan).filter(|plan| !self.pipeline.has(plan.epoch)).and_then(|plan| self.leg(plan)) else {
            return;
        };
        match &mut self.unopened {
            Some(waiting) if waiting.iter().any(|other| other.epoch == plan.epoch) => {}
            Some(waiting) => waiting.push(plan.clone()),
            None => self.pipeline.wire(plan, &leg.stage.steps, |stone| Some(stone) == leg.stage.exit, env),
        }
    }

    /// Follows a deploy that has this end, here or on another host.
    pub fn replan(&mut self, env: &mut Env) {
        self.open_sink(&env.plans.current.clone(), env);
    }

    pub fn unwire(&mut self, epoch: Epoch, env: &mut Env) {
        self.unopened.iter_mut().for_each(|waiting| waiting.retain(|plan| plan.epoch != epoch));
        if self.pipeline.has(epoch) && self.sink.is_some() && env.me.post == Post::Ranger {
            self.work.unwired.push(epoch);
            self.work.bytes += weight([]);
        }
        self.pipeline.unwire(epoch, env);
        self.progress.prune(&self.pipeline);
        self.write(env);
    }

    /// The plans that are no longer loaded, and that a restart would need to read the last checkpoint.
    pub fn unwired_plans(&self) -> impl Iterator<Item = Epoch> + '_ {
        self.committing.iter().map(|(_, work)| work).chain([&self.work]).flat_map(|work| work.unwired.iter().copied())
    }

    /// The plans whose stones may have state in a checkpoint that is not back yet.
    pub fn awaited_plans(&self) -> impl Iterator<Item = Epoch> + '_ {
        self.unopened.iter().flatten().map(|plan| plan.epoch)
    }

    pub fn has_plans(&self) -> bool {
        self.pipeline.plans().next().is_some() || self.unopened.as_ref().is_some_and(|waiting| !waiting.is_empty())
    }

    pub fn has_room(&self, margin: usize) -> bool {
        let backlog = self.work.bytes + self.committing.as_ref().map_or(0, |(_, work)| work.bytes);
        self.unopened.is_none() && backlog < BACKLOG / margin
    }

    pub fn is_idle(&self) -> bool {
        self.work.bytes == 0 && self.committing.is_none()
    }

    pub fn receive(&mut self, from: Sender, plan: &Arc<Plan>, leg: &Leg, parcel: Parcel, env: &mut Env) {
        let Parcel { kind, coverage, batches, marks, .. } = parcel;
        let answer = match (kind, self.ledger.settled.overlap(&coverage)) {
            (Kind::Context, _) => {
                enter(&mut self.pipeline, plan, leg, batches, Pass::Context, env);
                self.pipeline.exits.clear();
                None
            }
            _ if coverage.is_empty() => None,
            (Kind::Lost, _) => Some(Answer::Settled(self.lose(&coverage, env))),
            (Kind::Records, Overlap::All) => Some(Answer::Settled(0)),
            (Kind::Records, Overlap::Part) => {
                Some(Answer::Mixed(wire::Overlap { settled: self.ledger.settled.intersection(&coverage) }))
            }
            (Kind::Records, Overlap::None) => {
                self.settle(&coverage, env);
                self.work.bytes += weight(batches.iter());
                enter(&mut self.pipeline, plan, leg, batches, Pass::Live, env);
                self.write(env);
                Some(Answer::Settled(0))
            }
        };
        if let Some(answer) = answer {
            self.work.bytes += weight([]) + size_of_val(coverage.as_slice());
            self.work.answers.push((from, answer));
        }
        for mark in marks {
            if self.ledger.settled.overlap(mark.unsettled.as_slice()) == Overlap::All {
                self.progress.count(&mark, env.now.mono);
                if !self.early.is_empty() {
                    self.early.remove(&(mark.route, mark.host));
                }
            } else if self.early.len() < MAX_STREAMS {
                self.early.insert((mark.route, mark.host.clone()), mark);
            }
        }
    }

    fn settle(&mut self, coverage: &[Span], env: &Env) {
        self.ledger.settled.insert(coverage);
        self.ledger.last_seen.extend(coverage.iter().map(|span| (span.stream, env.now.wall)));
    }

    /// Settles as lost what has not arrived, and counts all of `coverage` that is lost.
    fn lose(&mut self, coverage: &[Span], env: &Env) -> u64 {
        for span in coverage {
            for gap in self.ledger.settled.stream(span.stream).gaps(range(span)) {
                self.ledger.lost.stream(span.stream).insert(gap);
            }
        }
        self.settle(coverage, env);
        let lost = self.ledger.lost.count(coverage);
        coverage.iter().for_each(|span| self.ledger.lost.stream(span.stream).keep_last(LOST_RANGES));
        lost
    }

    fn write(&mut self, env: &mut Env) {
        for (_, _, batch) in self.pipeline.exits.drain(..) {
            self.work.bytes += size_of_val(&batch) + batch.bytes() / 4;
            self.work.records += batch.len() as u64;
            env.effects.extend(self.sink.as_ref().map(|sink| Effect::Write(sink.id, batch)));
        }
    }

    /// Advances the stones, and commits if it is time. With `finish`, the stones emit all that they hold.
    pub fn turn(&mut self, finish: bool, env: &mut Env) {
        let now = env.now.mono;
        let commit_due = self.commit_due(env).is_some_and(|due| due <= now);
        if commit_due {
            let arrived = |mark: &Mark| self.ledger.settled.overlap(mark.unsettled.as_slice()) == Overlap::All;
            self.early.extract_if(.., |_, mark| arrived(mark)).for_each(|(_, mark)| self.progress.count(&mark, now));
        }
        if self.progress.drive(&mut self.pipeline, finish, env) {
            self.write(env);
        }
        if self.is_idle() && self.unopened.is_none() {
            self.worked_at = now;
        } else if self.commit_due(env).is_some_and(|due| due <= now) {
            self.commit(env);
        }
    }

    fn commit_due(&self, env: &Env) -> Option<Mono> {
        let pressing = self.sink.is_none() || env.stopping || self.work.bytes >= COMMIT_BYTES;
        (self.work.bytes > 0 && self.committing.is_none()).then_some(if pressing {
            env.now.mono
        } else {
            self.next_commit
        })
    }

    fn commit(&mut self, env: &mut Env) {
        let number = env.next_id();
        self.committing = Some((number, std::mem::take(&mut self.work)));
        self.forget_old_streams(env.now.wall);
        let Some(sink) = &self.sink else { return self.committed(number, env) };
        // What a patrol or `cairn run` holds in its stones is emitted when it stops, and is not to be taken up again.
        let stones = if env.me.post == Post::Ranger { self.pipeline.save() } else { BTreeMap::new() };
        let checkpoint: Checkpoint<&Ledger> = (CHECKPOINT_VERSION, &self.ledger, stones);
        let checkpoint = postcard::to_stdvec(&checkpoint).unwrap_or_default();
        self.next_commit =
            env.now.mono + COMMIT_EVERY.max(Duration::from_secs_f64(checkpoint.len() as f64 / CHECKPOINT_RATE));
        env.effects.push_back(Effect::Commit { sink: sink.id, number, checkpoint });
    }

    fn forget_old_streams(&mut self, now: Time) {
        let Ledger { settled, lost, last_seen } = &mut self.ledger;
        // A step of the clock must not empty the ledger, so age counts only where the ledger is large.
        if last_seen.len() > MAX_STREAMS / 16 {
            let mut times: Vec<Time> = last_seen.values().copied().collect();
            let over = times.len().checked_sub(MAX_STREAMS).map(|excess| *times.select_nth_unstable(excess).1);
            let cut = over.unwrap_or(Time::MIN).max(now - REMEMBER);
            for (stream, _) in last_seen.extract_if(.., |_, seen| *seen < cut) {
                settled.forget(stream);
                lost.forget(stream);
            }
        }
    }

    fn committed(&mut self, number: u64, env: &mut Env) {
        if let Some((_, work)) = self.committing.take_if(|(begun, _)| *begun == number) {
            self.sink.iter_mut().for_each(|sink| sink.written += work.records);
            self.worked_at = env.now.mono;
            work.answers.into_iter().for_each(|(to, answer)| env.reply(to, answer));
        }
    }

    pub fn sink_id(&self) -> Option<SinkId> {
        self.sink.as_ref().map(|sink| sink.id)
    }

    pub fn sink_event(&mut self, event: SinkEvent, env: &mut Env) {
        let name = &self.name;
        let trouble = match event {
            SinkEvent::Ready(checkpoint) => return self.restore(checkpoint, env),
            SinkEvent::Committed(number) => return self.committed(number, env),
            SinkEvent::Failed(why) => {
                env.event(Level::Warning, "sink failed", name, format!("sink `{name}` is not taking records: {why}"));
                Some(why)
            }
            SinkEvent::Recovered => {
                env.event(Level::Info, "sink recovered", name, format!("sink `{name}` works again"));
                None
            }
        };
        self.sink.iter_mut().for_each(|sink| sink.trouble.clone_from(&trouble));
    }

    fn restore(&mut self, checkpoint: Option<Vec<u8>>, env: &mut Env) {
        let Some(waiting) = self.unopened.take() else { return };
        match checkpoint.as_deref().map(postcard::from_bytes::<Checkpoint<Ledger>>) {
            None => {}
            Some(Ok((CHECKPOINT_VERSION, ledger, stones))) => {
                self.ledger = ledger;
                self.pipeline.set_dormant(stones);
            }
            Some(_) => {
                let text = format!(
                    "the checkpoint of sink `{}` is damaged or from a newer version; records may repeat",
                    self.name
                );
                env.event(Level::Warning, "checkpoint unreadable", &self.name, text);
            }
        }
        waiting.iter().for_each(|plan| self.wire(plan, env));
        self.pipeline.set_dormant(BTreeMap::new());
    }

    pub fn close(self, env: &mut Env) {
        env.effects.extend(self.sink_id().map(Effect::CloseSink));
    }

    pub fn deadline(&self, env: &Env) -> Option<Mono> {
        [self.commit_due(env), self.progress.deadline(), self.pipeline.deadline()].into_iter().flatten().min()
    }

    pub fn report(&self) -> Option<wire::SinkReport> {
        let sink = self.sink.as_ref()?;
        Some(wire::SinkReport {
            name: self.name.clone(),
            written: sink.written,
            trouble: sink.trouble.clone().unwrap_or_default(),
            ..wire::SinkReport::default()
        })
    }
}
