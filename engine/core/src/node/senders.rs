//! The hosts that send to this node, and what each of their queues has been told.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use cairn_proto::wire::{self, reply::Answer};
use cairn_proto::{Batch, Mono, column};

use super::env::{Env, LOOP_DOWN, Sender};
use super::parcel::Parcel;
use super::relay::STRANDED_AFTER;
use super::{Downlink, Effect, Epoch};
use crate::graph::RouteId;
use crate::graph::routes::LaneId;

/// A sender that has sent this much for this long gets a sign of life, since its own request for one may be stuck
/// behind its parcels.
const SIGN_OF_LIFE: (usize, Duration) = (256 << 10, Duration::from_secs(1));
/// The most queues that one sender is followed on.
const MAX_QUEUES: usize = 8192;

/// So many paused queues may have been told to go on and not be heard from yet, each for at most this long. Each sends
/// all that it holds, so thousands at once would swamp the node with parcels that it has no room for.
const INVITED: (usize, Duration) = (128, Duration::from_secs(1));

/// One queue of one sender.
struct Inflow {
    route: RouteId,
    lane: Option<LaneId>,
    attempt: u64,
    /// Whether the rest of that attempt is being ignored.
    ignored: bool,
    stranded: bool,
}

#[derive(Default)]
struct Upstream {
    only_host: Option<String>,
    queues: BTreeMap<u64, Inflow>,
    /// Since when it has been sending with no sign of life, and how much.
    unanswered: Option<(Mono, usize)>,
}

/// What a paused sender waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wait {
    Plan(Epoch),
    Room(LaneId),
}

/// The queues that wait for one thing.
struct Paused {
    since: Mono,
    queues: BTreeSet<(Downlink, u64)>,
    /// The last that was told to go on. The others follow it in a ring, so that none waits for ever.
    last: (Downlink, u64),
}

impl Paused {
    fn take_next(&mut self) -> Option<(Downlink, u64)> {
        let after = self.queues.range((Bound::Excluded(self.last), Bound::Unbounded));
        self.last = *after.chain(&self.queues).next()?;
        self.queues.take(&self.last)
    }
}

#[derive(Default)]
pub(super) struct Senders {
    links: BTreeMap<Downlink, Upstream>,
    /// By queue: the link of its latest attempt.
    carriers: BTreeMap<u64, Downlink>,
    paused: BTreeMap<Wait, Paused>,
    /// The queues that have been told that there is room, and until when they are waited for.
    invited: BTreeMap<(Downlink, u64), Mono>,
}

/// Whether a parcel speaks of no other host.
fn is_about(parcel: &Parcel, host: &str) -> bool {
    let only = |batch: &Batch| {
        batch.column(column::HOST).slots.chunk_by(|a, b| a == b).all(|run| batch.parts().heap.str(run[0]) == host)
    };
    parcel.batches.iter().all(only) && parcel.marks.iter().all(|mark| mark.host == host)
}

/// Tells a sender that a parcel will never be taken, if it waits for an answer.
pub(super) fn refuse(link: Downlink, parcel: &Parcel, why: String, env: &mut Env) {
    if !parcel.coverage.is_empty() {
        env.reply(Sender { link, route: parcel.route, id: parcel.id }, Answer::Refused(why));
    }
}

impl Inflow {
    fn tell(&self, link: Downlink, answer: Answer, env: &mut Env) {
        env.reply(Sender { link, route: self.route, id: 0 }, answer);
    }

    fn strand(&mut self, link: Downlink, stranded: bool, env: &mut Env) {
        if std::mem::replace(&mut self.stranded, stranded) != stranded {
            self.tell(link, Answer::Stranded(stranded), env);
        }
    }
}

impl Upstream {
    fn show_life(&mut self, link: Downlink, parcel: &Parcel, env: &mut Env) {
        let (since, bytes) = self.unanswered.get_or_insert((env.now.mono, 0));
        *bytes += parcel.batches.iter().map(Batch::bytes).sum::<usize>();
        if *since + SIGN_OF_LIFE.1 <= env.now.mono {
            env.effects.extend((*bytes > SIGN_OF_LIFE.0).then(|| Effect::Reply(link, wire::Reply::default())));
            self.unanswered = None;
        }
    }
}

impl Senders {
    pub fn accept(&mut self, link: Downlink, only_host: Option<String>) {
        self.links.insert(link, Upstream { only_host, ..Upstream::default() });
    }

    pub fn closed(&mut self, link: Downlink) {
        for queue in self.links.remove(&link).into_iter().flat_map(|sender| sender.queues.into_keys()) {
            if self.carriers.get(&queue) == Some(&link) {
                self.carriers.remove(&queue);
            }
            self.invited.remove(&(link, queue));
            self.paused.values_mut().for_each(|paused| _ = paused.queues.remove(&(link, queue)));
        }
    }

    fn inflow(&mut self, link: Downlink, queue: u64) -> Option<&mut Inflow> {
        self.links.get_mut(&link)?.queues.get_mut(&queue)
    }

    /// Whether a parcel is to be looked at. A queue's parcels are taken in the order in which it sent them, so those
    /// that straggle in over a link that it has left are not.
    pub fn admit(&mut self, link: Downlink, parcel: &Parcel, env: &mut Env) -> bool {
        let Some(sender) = self.links.get_mut(&link) else { return false };
        if link != LOOP_DOWN {
            sender.show_life(link, parcel, env);
        }
        if let Some(host) = sender.only_host.as_ref().filter(|host| !is_about(parcel, host)) {
            refuse(link, parcel, format!("the credential of `{host}` does not speak for other hosts"), env);
            return false;
        }
        if sender.queues.len() >= MAX_QUEUES {
            sender.queues.retain(|_, inflow| inflow.ignored);
            self.carriers.retain(|queue, carrier| *carrier != link || sender.queues.contains_key(queue));
            if sender.queues.len() >= MAX_QUEUES {
                return false;
            }
        }
        let Parcel { route, queue, attempt, .. } = *parcel;
        let new = Inflow { route, lane: None, attempt, ignored: false, stranded: false };
        let inflow = sender.queues.entry(queue).or_insert(new);
        inflow.ignored &= std::mem::replace(&mut inflow.attempt, attempt) == attempt;
        if inflow.ignored {
            return false;
        }
        self.invited.remove(&(link, queue));
        let carrier = *self.carriers.entry(queue).or_insert(link);
        if carrier != link {
            let is_older = self.inflow(carrier, queue).is_some_and(|other| attempt < other.attempt);
            let (older, newer) = if is_older { (link, carrier) } else { (carrier, link) };
            self.inflow(older, queue).into_iter().for_each(|inflow| inflow.ignored = true);
            self.carriers.insert(queue, newer);
            return !is_older;
        }
        true
    }

    /// Notes which lane takes a queue's parcels, and tells it whether that lane can pass them on.
    pub fn direct(&mut self, link: Downlink, queue: u64, lane: LaneId, stranded: bool, env: &mut Env) {
        if let Some(inflow) = self.inflow(link, queue) {
            inflow.lane = Some(lane);
            inflow.strand(link, stranded, env);
        }
    }

    /// Ignores a parcel and the rest of its attempt, and has them sent again when the wait is over.
    pub fn pause(&mut self, link: Downlink, parcel: &Parcel, wait: Wait, env: &mut Env) {
        self.inflow(link, parcel.queue).into_iter().for_each(|inflow| inflow.ignored = true);
        let first = Paused { since: env.now.mono, queues: BTreeSet::new(), last: (link, parcel.queue) };
        self.paused.entry(wait).or_insert(first).queues.insert((link, parcel.queue));
        env.reply(Sender { link, route: parcel.route, id: parcel.id }, Answer::Busy(parcel.attempt));
    }

    pub fn has_paused(&self) -> bool {
        !self.paused.is_empty()
    }

    /// Lets the senders go on whose wait is over. Those that wait too long for a plan are sent elsewhere meanwhile.
    pub fn resume(&mut self, is_over: impl Fn(Wait, &Env) -> bool, env: &mut Env) {
        let now = env.now.mono;
        self.invited.retain(|_, until| now < *until);
        let mut all = std::mem::take(&mut self.paused);
        all.retain(|&wait, paused| {
            let over = is_over(wait, env);
            match wait {
                Wait::Room(_) => {
                    while over
                        && self.invited.len() < INVITED.0
                        && let Some(queue) = paused.take_next()
                    {
                        if let Some(inflow) = self.wanted(queue, env) {
                            inflow.tell(queue.0, Answer::Resume(true), env);
                            self.invited.insert(queue, now + INVITED.1);
                        }
                    }
                }
                Wait::Plan(_) if over || paused.since + STRANDED_AFTER <= now => paused.queues.retain(|&queue| {
                    let Some(inflow) = self.wanted(queue, env) else { return false };
                    inflow.strand(queue.0, !over, env);
                    if over {
                        inflow.tell(queue.0, Answer::Resume(true), env);
                    }
                    !over
                }),
                Wait::Plan(_) => {}
            }
            !paused.queues.is_empty()
        });
        self.paused = all;
    }

    /// A queue, unless it is another host's and the node is stopping.
    fn wanted(&mut self, (link, queue): (Downlink, u64), env: &Env) -> Option<&mut Inflow> {
        self.inflow(link, queue).filter(|_| !env.stopping || link == LOOP_DOWN)
    }

    fn each(&mut self) -> impl Iterator<Item = (Downlink, &mut Inflow)> {
        self.links.iter_mut().flat_map(|(&link, sender)| sender.queues.values_mut().map(move |inflow| (link, inflow)))
    }

    /// Tells a lane's senders whether it can pass their records on.
    pub fn strand(&mut self, lane: LaneId, stranded: bool, env: &mut Env) {
        for (link, inflow) in self.each().filter(|(_, inflow)| inflow.lane == Some(lane)) {
            inflow.strand(link, stranded || env.stopping && link != LOOP_DOWN, env);
        }
    }

    /// Sends all other hosts elsewhere, because the node is stopping.
    pub fn dismiss(&mut self, env: &mut Env) {
        self.each().filter(|(link, _)| *link != LOOP_DOWN).for_each(|(link, inflow)| inflow.strand(link, true, env));
    }

    /// Asks the senders of a lane that is gone to send again what it held.
    pub fn start_again(&mut self, lane: LaneId, env: &mut Env) {
        for (link, inflow) in self.each().filter(|(_, inflow)| inflow.lane == Some(lane)) {
            inflow.tell(link, Answer::Again(true), env);
        }
    }

    pub fn deadline(&self, now: Mono) -> Option<Mono> {
        let due = |(wait, paused): (&Wait, &Paused)| match wait {
            Wait::Plan(_) => Some(paused.since + STRANDED_AFTER),
            Wait::Room(_) => self.invited.values().copied().min(),
        };
        self.paused.iter().filter_map(due).filter(|&due| now < due).min()
    }
}

#[cfg(test)]
mod tests {
    use cairn_proto::{Now, Time};

    use super::super::{Kind, Me, Options, Post};
    use super::*;

    fn parcel(queue: u64, attempt: u64) -> Parcel {
        let (route, epoch, (coverage, batches, marks)) = (RouteId(1), Epoch(1), Default::default());
        Parcel { route, epoch, id: 1, attempt, kind: Kind::Records, coverage, batches, marks, queue }
    }

    /// The senders that are told to go on.
    fn resumed(senders: &mut Senders, env: &mut Env) -> Vec<u64> {
        senders.resume(|_, _| true, env);
        let link = |effect| match effect {
            Effect::Reply(Downlink(link), wire::Reply { answer: Some(Answer::Resume(_)), .. }) => Some(link),
            _ => None,
        };
        env.effects.drain(..).filter_map(link).collect()
    }

    #[test]
    fn a_paused_crowd_goes_on_a_few_at_a_time_and_each_in_its_turn() {
        let me = Me { name: "ranger".into(), post: Post::Ranger, incarnation: 1 };
        let env = &mut Env::new(me, Options::default(), Now { wall: Time(0), mono: Mono(0) });
        let (senders, wait) = (&mut Senders::default(), Wait::Room(LaneId::Relay(RouteId(1))));
        let turn_away = |senders: &mut Senders, host, attempt, env: &mut Env| {
            assert!(senders.admit(Downlink(host), &parcel(host, attempt), env));
            senders.pause(Downlink(host), &parcel(host, attempt), wait, env);
        };
        for host in 1..=200 {
            senders.accept(Downlink(host), None);
            turn_away(senders, host, 1, env);
        }
        assert_eq!(resumed(senders, env), Vec::from_iter(2..=129));
        assert_eq!(resumed(senders, env), [0; 0]);

        // One that is heard from makes way for the next, and if there is no room for it, goes behind the rest.
        turn_away(senders, 2, 2, env);
        assert_eq!(resumed(senders, env), [130]);
        env.now.mono = senders.deadline(env.now.mono).unwrap();
        assert_eq!(resumed(senders, env), Vec::from_iter((131..=200).chain([1, 2])));
        assert_eq!(senders.deadline(env.now.mono), None);
    }
}
