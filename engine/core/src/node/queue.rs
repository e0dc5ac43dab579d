//! The sending side of one leg: parcels wait here, in order, until the end of the route has settled them.

use std::collections::VecDeque;
use std::sync::Arc;

use cairn_proto::wire::{self, Mark, Span, reply::Answer};
use cairn_proto::{Batch, codec};
use prost::Message;

use super::baseline::{Baseline, firsts};
use super::coverage::Coverage;
use super::env::{Env, LOOP_UP};
use super::links::{Reach, rank};
use super::parcel::{Kind, Parcel, weight};
use super::{Epoch, Peer, Plan, Uplink};
use crate::graph::RouteId;

/// The most bytes that are sent and not acknowledged.
const WINDOW: usize = 8 << 20;
/// How many relays that cannot pass records on are tried, before a sender takes it that none can.
const MAX_STRANDED: usize = 3;

#[derive(Clone, Debug)]
pub(super) enum Load {
    Records(Arc<Vec<Batch>>),
    /// Records in the disk spool, under this key.
    Stored(u64),
    /// Records that serve only as a baseline. With none, it ends the baseline before it.
    Context(Arc<Vec<Batch>>),
    /// Word that the coverage is lost.
    Lost,
}

#[derive(Debug)]
pub(super) struct Entry<T> {
    pub id: u64,
    pub epoch: Epoch,
    pub coverage: Vec<Span>,
    pub load: Load,
    bytes: usize,
    /// Whether it has ever left this node, and so may have arrived.
    pub sent: bool,
    /// The owner's part. Context has none.
    pub tag: Option<T>,
}

/// What became of an entry.
pub(super) enum Outcome {
    /// For word of a loss, this says how many records really are lost.
    Settled(u64),
    Mixed(Vec<Span>),
    Refused(String),
}

pub(super) struct Queue<T> {
    id: u64,
    route: RouteId,
    /// A plan that has this leg.
    plan: Arc<Plan>,
    /// Empty for a hop within the host.
    ranking: Vec<Peer>,
    entries: VecDeque<Entry<T>>,
    /// The id of the next entry to send.
    cursor: u64,
    in_flight: usize,
    link: Option<Uplink>,
    attempt: u64,
    /// Whether this attempt has sent nothing but word of losses.
    fresh: bool,
    /// Whether the receiver has asked for a pause.
    paused: bool,
    stranded: Vec<Uplink>,
    /// Whether there is a link to a receiver that can pass records on.
    pub has_way: bool,
    baseline: Option<Baseline>,
    /// Records that were dropped, until the end has answered. Copies of them may still be on their way.
    pub dropped: Coverage,
    /// Progress, which goes out behind the last entry.
    pub marks: Vec<Mark>,
}

impl<T> Queue<T> {
    pub fn new(route: RouteId, plan: Arc<Plan>, env: &mut Env) -> Queue<T> {
        let mut queue = Queue {
            id: env.unique_id(),
            route,
            plan: plan.clone(),
            ranking: Vec::new(),
            entries: VecDeque::new(),
            cursor: 0,
            in_flight: 0,
            link: None,
            attempt: 0,
            fresh: true,
            paused: false,
            stranded: Vec::new(),
            has_way: false,
            baseline: None,
            dropped: Coverage::default(),
            marks: Vec::new(),
        };
        queue.aim(&plan, env);
        queue
    }

    /// Takes up a plan that has this leg, and works out where to send.
    ///
    /// A bridge that keeps its name takes what is pending to its new address. Where the route ends right there, the old
    /// address comes first, since only it knows what has been settled; and the ranger is never replaced.
    pub fn aim(&mut self, plan: &Arc<Plan>, env: &Env) {
        let current = &env.plans.current;
        if let Some(newest) = [current, plan].into_iter().find(|plan| plan.routes.leg(self.route).is_some()) {
            self.plan = newest.clone();
        }
        let Some(leg) = self.plan.routes.leg(self.route) else { return };
        if leg.wants_baseline {
            self.baseline.get_or_insert_default();
        }
        let ranking = |plan: &Plan, name: &str| {
            let stone = plan.graph.stones.iter().position(|def| def.name == name)?;
            Some(rank(&env.me.name, &plan.graph.stones[stone].on, &plan.graph.bridge(stone)?.to))
        };
        let name = &self.plan.routes.gates[leg.gate].name;
        self.ranking = match (ranking(&self.plan, name), ranking(current, name)) {
            (None, _) => Vec::new(),
            (_, Some(new)) if leg.next.is_some() => new,
            (Some(old), Some(new)) if old != new && old != [Peer::Ranger] => [old, new].concat(),
            (Some(old), _) => old,
        };
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn link(&self) -> Option<Uplink> {
        self.link
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry<T>> {
        self.entries.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn push(&mut self, env: &mut Env, epoch: Epoch, coverage: Vec<Span>, load: Load, bytes: usize, tag: Option<T>) {
        self.entries.push_back(Entry { id: env.next_id(), epoch, coverage, load, bytes, sent: false, tag });
    }

    /// Gives up on the first entry that `wanted` picks among the oldest `depth`.
    pub fn abandon(&mut self, depth: usize, env: &mut Env, wanted: impl Fn(&Entry<T>) -> bool) -> Option<Entry<T>> {
        let at = self.entries.iter().take(depth).position(wanted)?;
        self.finish(at, env)
    }

    /// Takes an entry out. If a baseline is kept, its records stay as context until all before them are gone.
    fn finish(&mut self, at: usize, env: &mut Env) -> Option<Entry<T>> {
        let entry = self.entries.remove(at)?;
        let keep = !matches!(entry.load, Load::Lost) && self.wants_baseline(entry.epoch, env);
        if let Some(batches) = keep.then(|| records(&entry.load, env).ok()).flatten().filter(|b| !b.is_empty()) {
            self.entries.insert(at, Entry { coverage: Vec::new(), load: Load::Context(batches), tag: None, ..entry });
        } else if entry.id < self.cursor {
            self.in_flight -= entry.bytes;
        }
        self.fold(env);
        Some(entry)
    }

    /// Whether records of `epoch` serve as a baseline. Those of another plan may be the output of the very `rate` that
    /// now lies ahead.
    pub fn wants_baseline(&self, epoch: Epoch, env: &Env) -> bool {
        let leg = || env.plans.peek(epoch).and_then(|plan| plan.routes.leg(self.route));
        self.baseline.is_some() && leg().is_none_or(|leg| leg.wants_baseline)
    }

    /// Moves the context that no records are ahead of into the baseline.
    fn fold(&mut self, env: &mut Env) {
        let at = self.entries.iter().take_while(|entry| matches!(entry.load, Load::Lost)).count();
        let mut unsent = false;
        while let Some(&Entry { id, bytes, load: Load::Context(ref batches), .. }) = self.entries.get(at) {
            match &mut self.baseline {
                Some(baseline) if batches.is_empty() => *baseline = Baseline::default(),
                Some(baseline) => baseline.add(batches.clone()),
                None => {}
            }
            self.entries.remove(at);
            self.in_flight -= if id < self.cursor { bytes } else { 0 };
            unsent |= id >= self.cursor;
        }
        // The receiver has not had it, so the next records must open a new attempt.
        if unsent && !self.fresh {
            self.rewind(0, env);
        }
    }

    /// Handles a receiver's reply, and gives the entry that it decides.
    pub fn reply(&mut self, link: Uplink, reply: wire::Reply, env: &mut Env) -> Option<(Entry<T>, Outcome)> {
        let current = self.link == Some(link);
        let outcome = match reply.answer? {
            Answer::Settled(lost) => Some(Outcome::Settled(lost)),
            Answer::Mixed(overlap) => Some(Outcome::Mixed(overlap.settled)),
            Answer::Refused(why) => Some(Outcome::Refused(why)),
            Answer::Busy(attempt) if current && attempt == self.attempt => {
                self.rewind(reply.id, env);
                self.paused = true;
                None
            }
            Answer::Resume(_) if current => {
                self.paused = false;
                None
            }
            Answer::Again(_) if current => {
                self.rewind(0, env);
                None
            }
            Answer::Stranded(stranded) => {
                self.stranded.retain(|&other| other != link && (other == LOOP_UP || env.links.peer(other).is_some()));
                self.stranded.extend(stranded.then_some(link));
                None
            }
            Answer::Busy(_) | Answer::Resume(_) | Answer::Again(_) => None,
        }?;
        let at = self.entries.binary_search_by_key(&reply.id, |entry| entry.id).ok()?;
        self.entries[at].tag.as_ref()?;
        Some((self.finish(at, env)?, outcome))
    }

    fn rewind(&mut self, to: u64, env: &mut Env) {
        self.cursor = self.cursor.min(to);
        self.in_flight = self.entries.iter().take_while(|entry| entry.id < self.cursor).map(|entry| entry.bytes).sum();
        self.attempt = env.next_id();
        (self.fresh, self.paused) = (true, false);
    }

    /// Picks the best receiver that works. True if it is another than before.
    pub fn choose(&mut self, env: &mut Env) -> bool {
        let (mut good, mut stranded) = (self.ranking.is_empty().then_some(LOOP_UP), Vec::new());
        for peer in &self.ranking {
            let reach = if env.me.is(peer) {
                Reach::Up(LOOP_UP)
            } else {
                env.links.reach(peer, env.now.mono, &mut env.effects)
            };
            match reach {
                Reach::Up(link) if self.stranded.contains(&link) => stranded.push(link),
                Reach::Up(link) => good = Some(link),
                Reach::Soon => {
                    // The link that it has serves meanwhile, if that still works.
                    good = self.link.filter(|link| env.links.peer(*link).is_some() && !self.stranded.contains(link));
                    break;
                }
                Reach::Down => {}
            }
            if good.is_some() || stranded.len() == MAX_STRANDED {
                break;
            }
        }
        self.has_way = good.is_some();
        let link = good.or(self.link.filter(|link| stranded.contains(link))).or(stranded.first().copied());
        let changed = std::mem::replace(&mut self.link, link) != link;
        if changed {
            self.rewind(0, env);
        }
        changed
    }

    /// Sends what the window allows. Gives the entries that the disk spool could not read back, with the cause.
    pub fn send(&mut self, env: &mut Env) -> Vec<(Entry<T>, String)> {
        let mut unreadable = Vec::new();
        let Some(link) = self.link else { return unreadable };
        let mut at = self.entries.partition_point(|entry| entry.id < self.cursor);
        while !self.paused && self.in_flight < WINDOW && at < self.entries.len() {
            let Entry { id, epoch, bytes, .. } = self.entries[at];
            let batches = match records(&self.entries[at].load, env) {
                Ok(batches) => batches,
                Err(why) => {
                    unreadable.extend(self.entries.remove(at).map(|entry| (entry, why)));
                    continue;
                }
            };
            if !matches!(self.entries[at].load, Load::Lost) && std::mem::take(&mut self.fresh) {
                // Said first, so that no such copy is taken after the records that follow it. No entry has the id 0.
                if !self.dropped.is_empty() {
                    env.forward(link, Parcel { coverage: self.dropped.spans(), ..self.parcel(epoch, 0, Kind::Lost) });
                }
                if let Some(context) = self.opening(at, &batches).filter(|_| self.wants_baseline(epoch, env)) {
                    env.forward(link, Parcel { batches: context, ..self.parcel(epoch, id, Kind::Context) });
                }
            }
            let kind = match self.entries[at].load {
                Load::Records(_) | Load::Stored(_) => Kind::Records,
                Load::Context(_) => Kind::Context,
                Load::Lost => Kind::Lost,
            };
            let marks = if at + 1 == self.entries.len() { std::mem::take(&mut self.marks) } else { Vec::new() };
            let coverage = self.entries[at].coverage.clone();
            env.forward(link, Parcel { coverage, batches, marks, ..self.parcel(epoch, id, kind) });
            self.entries[at].sent = true;
            (self.cursor, at) = (id + 1, at + 1);
            self.in_flight += bytes;
        }
        if !self.paused && at == self.entries.len() && !self.marks.is_empty() {
            let marks = std::mem::take(&mut self.marks);
            env.forward(link, Parcel { marks, ..self.parcel(self.plan.epoch, self.cursor, Kind::Records) });
        }
        self.fold(env);
        if !self.entries.is_empty() {
            env.links.await_answer(link);
        }
        unreadable
    }

    /// The context with which an attempt opens, unless the receiver has had the records before the entry `at`.
    fn opening(&mut self, at: usize, batches: &[Batch]) -> Option<Arc<Vec<Batch>>> {
        let is_first = self.entries.range(..at).all(|before| matches!(before.load, Load::Lost));
        let known = self.baseline.as_mut().filter(|_| is_first)?.records();
        let replays = || self.plan.routes.leg(self.route).is_some_and(|leg| leg.baseline_for_relay);
        Some(if known.is_empty() && replays() { firsts(batches) } else { known }).filter(|context| !context.is_empty())
    }

    /// Gives the stones of `epoch` their baseline: the records that came last before those that will be queued next.
    /// If there are none, the old baseline is dropped in its turn.
    pub fn rebase(&mut self, epoch: Epoch, mut latest: Baseline, env: &mut Env) {
        if self.entries.is_empty() {
            self.baseline = Some(latest);
            self.rewind(0, env);
        } else {
            let context = latest.records();
            let bytes = weight(context.iter());
            self.push(env, epoch, Vec::new(), Load::Context(context), bytes, None);
        }
    }

    fn parcel(&self, epoch: Epoch, id: u64, kind: Kind) -> Parcel {
        let (route, queue, attempt, (coverage, batches, marks)) =
            (self.route, self.id, self.attempt, Default::default());
        Parcel { route, epoch, id, attempt, kind, coverage, batches, marks, queue }
    }
}

fn records(load: &Load, env: &mut Env) -> Result<Arc<Vec<Batch>>, String> {
    match load {
        Load::Records(batches) | Load::Context(batches) => Ok(batches.clone()),
        Load::Lost => Ok(Arc::default()),
        Load::Stored(key) => {
            let bytes = env.spool.as_mut().ok_or("there is no disk spool")?.read(*key)?;
            let body = wire::SpoolBody::decode(bytes.as_slice()).map_err(|error| error.to_string())?;
            codec::unpack(body.batches).map(Arc::new).map_err(|error| error.to_string())
        }
    }
}
