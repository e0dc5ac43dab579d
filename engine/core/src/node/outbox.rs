//! A gate on the host where records begin: it gathers them into chunks, and keeps those in a bounded spool until
//! every route through the gate has settled them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::wire::{self, Span};
use cairn_proto::{Batch, Mono, Time, codec};
use prost::Message;

use super::baseline::Baseline;
use super::env::Env;
use super::origin::Origin;
use super::parcel::{PARCEL_BYTES, repack, weight};
use super::queue::{Load, Outcome};
use super::{Epoch, Level, Plan, Uplink};
use crate::graph::routes::{Gate, Leg, hash};

/// The spool of a hop within the host.
const HOP_SPOOL: usize = 16 << 20;
/// How long records wait for a bridge or sink that a deploy has removed.
pub(super) const REMOVED_DEADLINE: Duration = Duration::from_secs(600);
/// How long a new route waits for the one that it replaces, so that records reach their sink in order.
const HANDOVER: Duration = Duration::from_secs(3);
/// How many routes of earlier plans stay in the account.
const MAX_OLD_ROUTES: usize = 64;

struct Chunk {
    bytes: usize,
    /// The routes that still need it.
    users: usize,
    key: Option<u64>,
}

/// An entry that an earlier run left in the disk spool.
pub(super) struct Stored {
    pub key: u64,
    /// Its routes are those that it is not queued on yet.
    pub head: wire::SpoolHead,
    pub bytes: usize,
    pub chunk: u64,
    /// Whether an outbox has made it a chunk.
    pub taken: bool,
}

#[derive(Default)]
pub(super) struct Outbox {
    name: String,
    flush: Duration,
    limit: usize,
    on_disk: bool,
    /// Whether only spies that wait for room feed it, so that it never has to drop.
    patient: bool,
    routes: Vec<Origin>,
    open: Vec<Batch>,
    open_bytes: usize,
    chunks: BTreeMap<u64, Chunk>,
    bytes: usize,
    /// The last records that were sealed, for a `rate` that a deploy adds or changes.
    latest: Option<Baseline>,
    /// The streams that they came from.
    sources: Vec<String>,
    /// When the open records, or progress, must be sent.
    due: Option<Mono>,
    wants_progress: bool,
    pane: Option<Duration>,
    /// The pane that progress was in, and the wall clock, at the last mark.
    marked: Option<(Time, Time)>,
    disk_failed: bool,
    deadline: Option<Mono>,
}

impl Outbox {
    pub fn new(name: &str) -> Outbox {
        Outbox { name: name.into(), ..Outbox::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Follows a deploy. `gate` is this gate in the node's new plan, if records still begin here.
    pub fn replan(&mut self, gate: Option<&Gate>, env: &mut Env) {
        let plan = env.plans.current.clone();
        let legs = || gate.iter().flat_map(|gate| &gate.legs).map(|&leg| &plan.routes.legs[leg]);
        if let Some(gate) = gate {
            self.configure(&plan, gate);
            // Records of other streams are no baseline for the new plan's stones.
            let sources: Vec<String> =
                gate.sources.iter().map(|stream| plan.graph.streams[stream.0].name.clone()).collect();
            self.latest.take_if(|_| self.sources != sources);
            self.sources = sources;
        }
        for leg in legs() {
            let latest = leg.wants_baseline.then(|| self.latest.clone().unwrap_or_default());
            let queue = &mut self.route(&plan, leg, env).queue;
            latest.into_iter().for_each(|latest| queue.rebase(plan.epoch, latest, env));
        }
        self.latest = legs().any(|leg| leg.wants_baseline).then(|| self.latest.take().unwrap_or_default());
        self.wants_progress = legs().any(|leg| leg.wants_progress);
        (self.pane, self.marked) = (legs().filter_map(|leg| leg.pane).min(), None);
        self.routes.iter_mut().for_each(|route| route.replan(env));
        let is_old = |route: &Origin| route.until.is_some() && route.queue.is_empty();
        let mut excess = self.routes.iter().filter(|route| is_old(route)).count().saturating_sub(MAX_OLD_ROUTES);
        let surplus = |route: &mut Origin| is_old(route) && excess.checked_sub(1).map(|less| excess = less).is_some();
        for route in self.routes.extract_if(.., surplus) {
            env.retire(route.report(0, env));
        }
    }

    fn configure(&mut self, plan: &Plan, gate: &Gate) {
        let bridge = plan.graph.bridge(gate.stone);
        self.flush = bridge.map_or(Duration::ZERO, |bridge| bridge.flush);
        self.limit = bridge.map_or(HOP_SPOOL, |bridge| bridge.spool_bytes.try_into().unwrap_or(usize::MAX));
        self.on_disk = bridge.is_some_and(|bridge| bridge.spool_on_disk);
        self.patient = plan
            .graph
            .spies_behind(&gate.sources)
            .iter()
            .all(|&spy| super::spies::waits_for_room(&plan.graph.spies[spy]));
    }

    fn route(&mut self, plan: &Arc<Plan>, leg: &Leg, env: &mut Env) -> &mut Origin {
        let at = self.routes.iter().position(|route| route.id == leg.id).unwrap_or(self.routes.len());
        if at == self.routes.len() {
            self.routes.push(Origin::new(plan, leg, env));
        }
        &mut self.routes[at]
    }

    /// Takes back one route's share of a chunk that an earlier run left. Until it is released, `stored` is a user too.
    pub fn recover(&mut self, plan: &Arc<Plan>, leg: &Leg, stored: &mut Stored, span: Span, env: &mut Env) {
        let (epoch, key, bytes, chunk) = (Epoch(stored.head.epoch), stored.key, stored.bytes, stored.chunk);
        if self.limit == 0 {
            self.configure(plan, &plan.routes.gates[leg.gate]);
        }
        if !std::mem::replace(&mut stored.taken, true) {
            self.chunks.insert(chunk, Chunk { bytes: weight([]) + bytes, users: 1, key: Some(key) });
            self.bytes += weight([]) + bytes;
        }
        let kept = self.chunks.get_mut(&chunk).map(|chunk| chunk.users += 1).is_some();
        match self.route(plan, leg, env) {
            route if kept => route.push(env, epoch, span, Load::Stored(key), bytes, chunk),
            route => route.forfeit(epoch, span, env),
        }
    }

    #[inline]
    pub fn push(&mut self, batch: Batch, env: &mut Env) {
        self.open_bytes += size_of::<Batch>() + batch.bytes();
        self.open.push(batch);
        if self.open_bytes >= PARCEL_BYTES.min(self.limit / 4) {
            self.seal(env);
        }
    }

    /// Whether a spy that can wait may give more.
    pub fn has_room(&self) -> bool {
        self.bytes + self.open_bytes <= self.limit / 2
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.routes.iter().all(|route| route.queue.is_empty())
    }

    /// Turns the open records into chunks of the node's present plan, and queues them on each of its routes.
    pub fn seal(&mut self, env: &mut Env) {
        self.open_bytes = 0;
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for batch in repack(std::mem::take(&mut self.open)) {
            if bytes + batch.bytes() > PARCEL_BYTES && !batches.is_empty() {
                self.add_chunk(std::mem::take(&mut batches), env);
                bytes = 0;
            }
            bytes += batch.bytes();
            batches.push(batch);
        }
        if !batches.is_empty() {
            self.add_chunk(batches, env);
        }
        while !self.patient && self.bytes > self.limit && self.chunks.len() > 1 {
            let Some(&oldest) = self.chunks.keys().next() else { break };
            self.routes.iter_mut().for_each(|route| route.shed(oldest, env));
            self.free(oldest, env);
        }
    }

    fn add_chunk(&mut self, batches: Vec<Batch>, env: &mut Env) {
        let (chunk, epoch, batches) = (env.next_id(), env.plans.current.epoch, Arc::new(batches));
        let records = batches.iter().map(|batch| batch.len() as u64).sum();
        let current = self.routes.iter_mut().filter(|route| route.until.is_none());
        let routes: Vec<_> =
            current.map(|route| wire::SpoolRoute { route: route.id.0, span: Some(route.allot(records)) }).collect();
        let head = wire::SpoolHead { epoch: epoch.0, routes };
        let stored = if self.on_disk { self.store(&head, &batches, env) } else { None };
        let in_memory = weight(batches.iter());
        let (load, bytes) =
            stored.map_or((Load::Records(batches.clone()), in_memory), |(key, bytes)| (Load::Stored(key), bytes));
        for (route, part) in self.routes.iter_mut().filter(|route| route.until.is_none()).zip(&head.routes) {
            route.push(env, epoch, part.span.unwrap_or_default(), load.clone(), in_memory, chunk);
        }
        self.latest.iter_mut().for_each(|latest| latest.add(batches.clone()));
        self.chunks.insert(chunk, Chunk { bytes, users: head.routes.len(), key: stored.map(|(key, _)| key) });
        self.bytes += bytes;
    }

    /// Writes a chunk to the disk spool, and gives its key and what it counts for. It stays in memory if that fails.
    fn store(&mut self, head: &wire::SpoolHead, batches: &[Batch], env: &mut Env) -> Option<(u64, usize)> {
        let body = wire::SpoolBody { batches: codec::pack(batches) }.encode_to_vec();
        let result = env.spool.as_mut()?.append(&head.encode_to_vec(), &body);
        if let (Err(why), false) = (&result, std::mem::replace(&mut self.disk_failed, result.is_err())) {
            env.event(
                Level::Warning,
                "spool failed",
                &self.name,
                format!("bridge `{}` keeps records in memory for now: {why}", self.name),
            );
        }
        Some((result.ok()?, weight([]) + body.len()))
    }

    fn free(&mut self, chunk: u64, env: &mut Env) {
        if let Some(Chunk { bytes, key, .. }) = self.chunks.remove(&chunk) {
            self.bytes -= bytes;
            if let (Some(key), Some(spool)) = (key, &mut env.spool) {
                spool.remove(key);
            }
        }
    }

    pub fn release(&mut self, chunk: Option<u64>, env: &mut Env) {
        if let Some((id, chunk)) = chunk.and_then(|id| Some((id, self.chunks.get_mut(&id)?))) {
            chunk.users -= 1;
            if chunk.users == 0 {
                self.free(id, env);
            }
        }
    }

    pub fn reply(&mut self, link: Uplink, reply: &wire::Reply, env: &mut Env) {
        let Some(route) = self.routes.iter_mut().find(|route| route.id.0 == reply.route) else { return };
        let done =
            route.queue.reply(link, reply.clone(), env).and_then(|(entry, outcome)| route.decide(entry, outcome, env));
        self.release(done, env);
    }

    pub fn wants_progress(&self) -> bool {
        self.wants_progress
    }

    /// Seals and sends what is due. No record from before `progress` is still to come.
    pub fn turn(&mut self, progress: Time, env: &mut Env) {
        let now = env.now;
        // A mark goes with every chunk, and on its own when progress or the clock enters another pane.
        let panes = self.pane.map(|pane| (progress.floor(pane), now.wall.floor(pane)));
        if !self.open.is_empty() || panes != self.marked {
            self.due = Some(self.due.unwrap_or_else(|| self.next_flush(env)));
        }
        if self.due.is_some_and(|due| due <= now.mono || env.stopping || progress == Time::MAX) {
            self.seal(env);
            (self.due, self.marked) = (None, panes);
            if self.wants_progress {
                self.routes
                    .iter_mut()
                    .filter(|route| route.until.is_none())
                    .for_each(|route| route.mark(progress, env));
            }
        }
        self.deadline = self.due.or(self.pane.map(|pane| now.mono_at(now.wall.floor(pane) + pane)));
        for at in 0..self.routes.len() {
            let route = &self.routes[at];
            if route.queue.is_empty() && route.until.is_some() {
                continue;
            }
            let replaces = |old: &Origin| old.until.is_some() && old.end == route.end && !old.queue.is_empty();
            let handover = Some(route.since + HANDOVER).filter(|&end| now.mono < end && route.until.is_none());
            let wait = handover.filter(|_| self.routes.iter().any(replaces));
            self.deadline = self.deadline.into_iter().chain(wait).min();
            let queue = &mut self.routes[at].queue;
            queue.choose(env);
            for (entry, why) in if wait.is_none() { queue.send(env) } else { Vec::new() } {
                env.log(Level::Warning, format!("bridge `{}` cannot read its spool: {why}", self.name));
                let done =
                    self.routes[at].decide(entry, Outcome::Refused("the disk spool could not be read".into()), env);
                self.release(done, env);
            }
        }
    }

    /// Hosts sample together and send apart: each has its own moment in the `flush` interval. A long interval gets a
    /// whole second, which is a tick of most spies, so that sending needs no wake-up of its own.
    fn next_flush(&self, env: &Env) -> Mono {
        const SECOND: u64 = 1_000_000_000;
        let flush = u64::try_from(self.flush.as_nanos()).unwrap_or(u64::MAX);
        let Some(phase) = hash(&[env.me.name.as_bytes()]).checked_rem(flush) else { return env.now.mono };
        let phase = Duration::from_nanos(if flush >= 2 * SECOND { phase - phase % SECOND } else { phase });
        env.now.mono_at((env.now.wall - phase).floor(self.flush) + phase + self.flush)
    }

    /// Declares lost what has waited too long for a bridge or sink that is gone.
    pub fn sweep(&mut self, env: &mut Env) {
        let plan = env.plans.current.clone();
        let kept = plan.routes.gates.iter().any(|gate| gate.name == self.name);
        for at in 0..self.routes.len() {
            let route = &self.routes[at];
            let removed = !kept || !plan.graph.stones.iter().any(|def| def.name == route.end);
            if removed && route.until.is_some_and(|until| until + REMOVED_DEADLINE <= env.now.mono) {
                while let Some(entry) = self.routes[at].queue.abandon(1, env, |_| true) {
                    let why = "the route was removed before it acknowledged them".into();
                    let done = self.routes[at].decide(entry, Outcome::Refused(why), env);
                    self.release(done, env);
                }
            }
        }
    }

    /// Whether a route of an earlier plan still has records.
    pub fn has_old_records(&self) -> bool {
        self.routes.iter().any(|route| route.until.is_some() && !route.queue.is_empty())
    }

    pub fn deadline(&self) -> Option<Mono> {
        self.deadline
    }

    pub fn spooled_bytes(&self) -> usize {
        self.bytes + self.open_bytes
    }

    pub fn report<'a>(&'a self, env: &'a Env) -> impl Iterator<Item = wire::RouteReport> + 'a {
        let unsealed = self.open.iter().map(|batch| batch.len() as u64).sum();
        self.routes.iter().map(move |route| route.report(unsealed, env))
    }
}
