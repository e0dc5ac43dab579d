//! The links that a node dials: when to try again, and when a silent peer has failed.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use cairn_proto::Mono;

use super::{Effect, Level, Peer, Uplink};
use crate::graph::HostSet;
use crate::graph::routes::hash;

/// How long a link with unacknowledged parcels may be quiet before it is asked for a sign of life.
const QUIET: Duration = Duration::from_millis(1500);
/// How long it then has to give one.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a dial may take before the next choice is dialled beside it.
const SLOW_DIAL: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(4);
/// How long a link stays open after the last queue has left it.
const UNUSED: Duration = Duration::from_secs(20);

#[derive(Debug)]
enum State {
    Dialling { link: Uplink, since: Mono },
    Up { link: Uplink, quiet_since: Option<Mono>, asked: Option<Mono> },
    Down { retry: Mono },
}

#[derive(Debug)]
struct Link {
    state: State,
    /// Failures since the peer last answered.
    failures: u32,
    wanted_at: Mono,
    /// Whether a queue has asked for it, and whether one waits for answers on it, since the last `maintain`.
    wanted: bool,
    awaited: bool,
}

/// Whether a peer can be sent to.
pub(super) enum Reach {
    Up(Uplink),
    /// Not yet, and worth waiting for.
    Soon,
    Down,
}

#[derive(Debug, Default)]
pub(super) struct Links {
    peers: BTreeMap<Peer, Link>,
    last: u64,
    seed: u64,
    deadline: Option<Mono>,
}

impl Links {
    pub fn new(seed: u64) -> Links {
        Links { seed, ..Links::default() }
    }

    /// Says whether `peer` is there, and dials it if it is time to.
    pub fn reach(&mut self, peer: &Peer, now: Mono, effects: &mut VecDeque<Effect>) -> Reach {
        if !self.peers.contains_key(peer) {
            let link =
                Link { state: State::Down { retry: now }, failures: 0, wanted_at: now, wanted: true, awaited: false };
            self.peers.insert(peer.clone(), link);
        }
        let Some(entry) = self.peers.get_mut(peer) else { return Reach::Down };
        entry.wanted = true;
        if matches!(entry.state, State::Down { retry } if retry <= now) {
            self.last += 1;
            entry.state = State::Dialling { link: Uplink(self.last), since: now };
            effects.push_back(Effect::Dial(Uplink(self.last), peer.clone()));
        }
        match entry.state {
            State::Up { link, .. } if entry.failures == 0 => Reach::Up(link),
            State::Dialling { since, .. } if entry.failures == 0 && now < since + SLOW_DIAL => Reach::Soon,
            _ => Reach::Down,
        }
    }

    fn find(&mut self, wanted: Uplink) -> Option<(&Peer, &mut Link)> {
        self.peers.iter_mut().find(
            |(_, entry)| matches!(entry.state, State::Dialling { link, .. } | State::Up { link, .. } if link == wanted),
        )
    }

    pub fn peer(&self, wanted: Uplink) -> Option<&Peer> {
        self.peers
            .iter()
            .find(|(_, entry)| matches!(entry.state, State::Up { link, .. } if link == wanted))
            .map(|found| found.0)
    }

    /// Notes that a queue has parcels on `link` that are not acknowledged.
    pub fn await_answer(&mut self, link: Uplink) {
        self.find(link).into_iter().for_each(|(_, entry)| entry.awaited = true);
    }

    /// Notes that a dial has succeeded, or that the peer has said something.
    ///
    /// A peer that has failed gets no records until it has answered: a handshake does not show that its node works.
    pub fn heard(&mut self, link: Uplink, answered: bool, now: Mono, effects: &mut VecDeque<Effect>) {
        if let Some((peer, entry)) = self.find(link) {
            let asked = (!answered && entry.failures > 0).then_some(now);
            effects.extend(asked.map(|_| Effect::Forward(link, None)));
            entry.state = State::Up { link, quiet_since: None, asked };
            if answered && std::mem::take(&mut entry.failures) > 0 {
                effects.push_back(Effect::Log(Level::Info, format!("the link to {peer} works again")));
            }
        }
    }

    pub fn closed(&mut self, link: Uplink, why: &str, now: Mono, effects: &mut VecDeque<Effect>) {
        let jitter = hash(&[&self.seed.to_le_bytes(), &link.0.to_le_bytes()]) % 1000;
        if let Some((peer, entry)) = self.find(link) {
            if entry.failures == 0 {
                effects.push_back(Effect::Log(Level::Warning, format!("no link to {peer}: {why}")));
            }
            // Handshakes are costly, so thousands of senders must not come back at one moment.
            let pause = (FIRST_RETRY * (1 << entry.failures.min(8))).min(LAST_RETRY);
            entry.state = State::Down { retry: now + pause / 2 + pause * jitter as u32 / 2000 };
            entry.failures += 1;
        }
    }

    /// Lets every peer be dialled at once, because there is news of where they are.
    pub fn retry_now(&mut self, now: Mono) {
        for entry in self.peers.values_mut() {
            if let State::Down { retry } = &mut entry.state {
                *retry = now;
            }
        }
    }

    /// Runs after every queue has had its turn. True if a link has failed, so that they need another.
    pub fn maintain(&mut self, now: Mono, effects: &mut VecDeque<Effect>) -> bool {
        let (mut dead, mut deadline) = (Vec::new(), None::<Mono>);
        self.peers.retain(|_, entry| {
            let (wanted, awaited) = (std::mem::take(&mut entry.wanted), std::mem::take(&mut entry.awaited));
            if wanted {
                entry.wanted_at = now;
            } else if now >= entry.wanted_at + UNUSED {
                if let State::Dialling { link, .. } | State::Up { link, .. } = entry.state {
                    effects.push_back(Effect::HangUp { link, dead: false });
                }
                return false;
            }
            let due = match &mut entry.state {
                _ if !wanted => Some(entry.wanted_at + UNUSED),
                State::Down { retry } => Some(*retry),
                State::Dialling { since, .. } => Some(*since + SLOW_DIAL).filter(|&due| now < due),
                State::Up { quiet_since, asked, .. } if !awaited && entry.failures == 0 => {
                    (*quiet_since, *asked) = (None, None);
                    None
                }
                State::Up { link, asked: Some(asked), .. } => {
                    dead.extend((now >= *asked + PATIENCE).then_some(*link));
                    Some(*asked + PATIENCE)
                }
                State::Up { link, quiet_since, asked } => match *quiet_since.get_or_insert(now) + QUIET {
                    due if now < due => Some(due),
                    _ => {
                        effects.push_back(Effect::Forward(*link, None));
                        Some(*asked.insert(now) + PATIENCE)
                    }
                },
            };
            deadline = deadline.into_iter().chain(due).min();
            true
        });
        self.deadline = deadline;
        for &link in &dead {
            effects.push_back(Effect::HangUp { link, dead: true });
            self.closed(link, "it gives no sign of life", now, effects);
        }
        !dead.is_empty()
    }

    pub fn deadline(&self) -> Option<Mono> {
        self.deadline
    }
}

/// The order in which the host `me` tries the receivers `to`.
///
/// A relay takes its own records. Senders that are listed take turns for their first choice, which spreads them
/// exactly. The other choices go by a hash of both names, so the senders of a failed relay spread over all the rest.
pub(super) fn rank(me: &str, senders: &HostSet, to: &HostSet) -> Vec<Peer> {
    if to.has_ranger() {
        return vec![Peer::Ranger];
    }
    let turn = senders.position(me).map(|position| position % to.listed().max(1));
    let mut relays: Vec<(usize, String)> = to.names().enumerate().collect();
    relays.sort_by_cached_key(|(at, name)| (name != me, Some(*at) != turn, hash(&[me.as_bytes(), name.as_bytes()])));
    relays.into_iter().map(|(_, name)| Peer::Relay(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn senders_spread_evenly_and_so_do_those_of_a_failed_relay() {
        let hosts = |text| HostSet::parse(text, &Default::default()).unwrap();
        let (senders, relays) = (hosts("cn[1-1200]"), hosts("agg[1-4]"));
        let (mut first, mut second) = (BTreeMap::new(), BTreeMap::new());
        for ranking in senders.names().map(|me| rank(&me, &senders, &relays)) {
            *first.entry(ranking[0].clone()).or_insert(0) += 1;
            if ranking[0] == Peer::Relay("agg1".into()) {
                *second.entry(ranking[1].clone()).or_insert(0) += 1;
            }
        }
        assert_eq!(first.into_values().collect::<Vec<_>>(), [300; 4]);
        assert!(second.len() == 3 && second.values().all(|count| (70..130).contains(count)), "{second:?}");
    }
}
