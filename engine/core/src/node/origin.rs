//! A route at the host where it begins: its stream of offsets, and the account of what became of each record.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairn_proto::wire::{self, Mark, Span};
use cairn_proto::{Mono, Time};

use super::coverage::{Coverage, total};
use super::env::{Env, LOOP_UP};
use super::queue::{Entry, Load, Outcome, Queue};
use super::{Epoch, Level, Plan};
use crate::graph::RouteId;
use crate::graph::routes::Leg;

pub(super) const SPOOL_FULL: &str = "the spool was full";

/// What an entry of the queue stands for.
pub(super) enum Tag {
    /// Records of this chunk of the outbox.
    Chunk(u64),
    /// Word of a loss. `counted` of its records never left this host, so they were lost for certain.
    Loss { counted: u64 },
}

pub(super) struct Origin {
    pub id: RouteId,
    name: String,
    /// The name of its end.
    pub end: String,
    pub queue: Queue<Tag>,
    /// When it became a route of the node's plan, and when it ceased to be one.
    pub since: Mono,
    pub until: Option<Mono>,
    /// Its next record, as an empty span.
    next: Span,
    produced: u64,
    delivered: u64,
    lost: BTreeMap<String, u64>,
    /// Dropped records that the end has not been told of, and how many of them are counted already.
    untold: (Coverage, u64, Epoch),
    /// Whether word of a loss is in the queue. There is one at a time, so that a long outage takes no memory.
    telling: bool,
    /// Whether it has dropped records since it was last empty.
    losing: bool,
}

impl Origin {
    pub fn new(plan: &Arc<Plan>, leg: &Leg, env: &mut Env) -> Origin {
        let stream = env.unique_id();
        Origin {
            id: leg.id,
            name: plan.routes.name(&plan.graph, leg),
            end: plan.graph.stones[leg.end].name.clone(),
            queue: Queue::new(leg.id, plan.clone(), env),
            since: env.now.mono,
            until: Some(env.now.mono),
            next: Span { stream, start: 0, length: 0 },
            produced: 0,
            delivered: 0,
            lost: BTreeMap::new(),
            untold: Default::default(),
            telling: false,
            losing: false,
        }
    }

    /// Follows a deploy.
    pub fn replan(&mut self, env: &Env) {
        let (plan, now) = (&env.plans.current, env.now.mono);
        match plan.routes.leg(self.id).filter(|leg| env.me.is_in(&plan.routes.gates[leg.gate].origin)) {
            Some(leg) => {
                self.name = plan.routes.name(&plan.graph, leg);
                if self.until.take().is_some() {
                    self.since = now;
                }
            }
            None => _ = self.until.get_or_insert(now),
        }
        self.queue.aim(plan, env);
    }

    /// Gives offsets to the next `records`.
    pub fn allot(&mut self, records: u64) -> Span {
        let span = Span { length: records, ..self.next };
        self.next.start += records;
        span
    }

    pub fn push(&mut self, env: &mut Env, epoch: Epoch, span: Span, load: Load, bytes: usize, chunk: u64) {
        self.produced += span.length;
        self.queue.push(env, epoch, vec![span], load, bytes, Some(Tag::Chunk(chunk)));
    }

    /// Promises that no record from before `time` is still to be queued.
    pub fn mark(&mut self, time: Time, env: &Env) {
        let oldest =
            self.queue.entries().find(|entry| matches!(entry.tag, Some(Tag::Chunk(_)))).map(|entry| entry.coverage[0]);
        let start = match oldest {
            // Records of an earlier run are in another stream, which a mark cannot speak of.
            Some(span) if span.stream != self.next.stream => return,
            Some(span) => span.start,
            None => self.next.start,
        };
        let dropped = self.queue.dropped.spans().into_iter().filter(|span| span.stream == self.next.stream);
        let start = dropped.map(|span| span.start).fold(start, u64::min);
        let unsettled = Some(Span { start, length: self.next.start.saturating_sub(start), ..self.next });
        self.queue.marks = vec![Mark { route: self.id.0, host: env.me.mark_name().into(), time: time.0, unsettled }];
    }

    fn lose(&mut self, records: u64, reason: &str, env: &mut Env) {
        if records > 0 {
            *self.lost.entry(reason.into()).or_default() += records;
            if !std::mem::replace(&mut self.losing, true) {
                env.event(
                    Level::Warning,
                    "loss",
                    &self.name,
                    format!("route {} is losing records: {reason}", self.name),
                );
            }
        }
    }

    /// Drops the records of a chunk. Any that were sent may have arrived, so the end decides whether those are lost.
    pub fn shed(&mut self, chunk: u64, env: &mut Env) {
        // Only word of a loss and context can be ahead of the oldest chunk.
        let depth = 1 + self.queue.entries().take_while(|entry| !matches!(entry.tag, Some(Tag::Chunk(_)))).count();
        let Some(entry) =
            self.queue.abandon(depth, env, |entry| matches!(entry.tag, Some(Tag::Chunk(c)) if c == chunk))
        else {
            return;
        };
        let earlier_run = entry.coverage[0].stream != self.next.stream;
        let certain = if entry.sent || earlier_run { 0 } else { total(&entry.coverage) };
        self.lose(certain, SPOOL_FULL, env);
        self.queue.dropped.insert(&entry.coverage);
        self.untold.0.insert(&entry.coverage);
        (self.untold.1, self.untold.2) = (self.untold.1 + certain, entry.epoch);
        self.tell(env);
    }

    /// Accounts for records of an earlier run that were dropped before they could be queued.
    pub fn forfeit(&mut self, epoch: Epoch, span: Span, env: &mut Env) {
        self.produced += span.length;
        self.queue.dropped.insert(&[span]);
        self.untold.0.insert(&[span]);
        self.untold.2 = epoch;
        self.tell(env);
    }

    fn tell(&mut self, env: &mut Env) {
        if !self.telling && !self.untold.0.is_empty() {
            let (coverage, counted, epoch) = std::mem::take(&mut self.untold);
            self.queue.push(env, epoch, coverage.spans(), Load::Lost, 0, Some(Tag::Loss { counted }));
            self.telling = true;
        }
    }

    /// Accounts for an entry that has left the queue, and gives the chunk that it no longer needs.
    pub fn decide(&mut self, entry: Entry<Tag>, outcome: Outcome, env: &mut Env) -> Option<u64> {
        let (chunk, counted) = match entry.tag? {
            Tag::Chunk(chunk) => (Some(chunk), 0),
            Tag::Loss { counted } => (None, counted),
        };
        let open = total(&entry.coverage) - counted;
        let (lost, reason) = match &outcome {
            Outcome::Settled(lost) if chunk.is_none() => (lost.saturating_sub(counted).min(open), SPOOL_FULL),
            Outcome::Settled(_) => (0, ""),
            Outcome::Refused(why) => (open, why.as_str()),
            // A sender never cuts its parcels anew, so only a faulty receiver says this.
            Outcome::Mixed(_) => (open, "the receiver had part of a parcel"),
        };
        self.delivered += open - lost;
        self.lose(lost, reason, env);
        if chunk.is_none() {
            (self.telling, self.queue.dropped) = (false, self.untold.0.clone());
            self.tell(env);
        }
        self.losing &= lost > 0 || !self.queue.is_empty();
        chunk
    }

    pub fn report(&self, unsealed: u64, env: &Env) -> wire::RouteReport {
        let unsealed = if self.until.is_none() { unsealed } else { 0 };
        let stored = self.queue.entries().filter(|entry| matches!(entry.load, Load::Stored(_)));
        wire::RouteReport {
            id: self.id.0,
            name: self.name.clone(),
            produced: self.produced + unsealed,
            delivered: self.delivered,
            pending: self.pending() + unsealed,
            lost: self.lost.clone(),
            peer: match self.queue.link() {
                Some(LOOP_UP) => env.me.name.to_string(),
                link => link.and_then(|link| env.links.peer(link)).map(ToString::to_string).unwrap_or_default(),
            },
            on_disk: stored.map(|entry| total(&entry.coverage)).sum(),
        }
    }

    /// Counted from the queue and not as what is left over, so that the account can be checked.
    fn pending(&self) -> u64 {
        let queued = self.queue.entries().map(|entry| match entry.tag {
            Some(Tag::Loss { counted }) => total(&entry.coverage) - counted,
            _ => total(&entry.coverage),
        });
        queued.sum::<u64>() + total(&self.untold.0.spans()) - self.untold.1
    }
}
