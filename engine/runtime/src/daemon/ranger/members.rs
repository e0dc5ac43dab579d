//! The hosts that the ranger knows, and how it gives them orders.

use std::sync::Arc;
use std::time::Duration;

use cairn_core::graph::{Body, Bridge, Graph, HostSet, StoneDef, compress};
use cairn_core::node::{Input, Me, Plan, Post};
use cairn_proto::Time;
use cairn_proto::wire::{self, order::What};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::Ranger;
use super::accounts::Account;
use super::archive::Roster;
use crate::clock;
use crate::daemon::lock;

/// How long hosts have to answer, counted from the last answer that came.
const PATIENCE: Duration = Duration::from_secs(2);
/// The wait as a whole is at least this much longer for each host, since all the orders go out before an answer is read.
const EACH: Duration = Duration::from_micros(500);
/// While one host is waited for, the others' answers are collected this often.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The roster is written at most this often, since thousands of patrols may join at once.
const SAVE_EVERY: Duration = Duration::from_millis(500);

/// An order, and who waits for its answer.
pub(super) type Letter = (What, Option<oneshot::Sender<wire::Answer>>);

pub(super) struct Session {
    pub id: u64,
    pub orders: mpsc::UnboundedSender<Letter>,
    /// The relay that it has joined through.
    pub via: Option<String>,
}

pub(super) struct Member {
    pub me: Me,
    pub session: Option<Session>,
    /// When it last came or went, since the ranger started.
    pub since: Option<Time>,
    /// Whether it said that it was stopping.
    pub stopped: bool,
    pub software: Option<String>,
    /// Why it cannot run its graph in full.
    pub trouble: Option<String>,
    pub account: Account,
    pub jobs: Vec<wire::HeldJob>,
}

impl Member {
    pub fn send(&self, letter: Letter) {
        if let Some(session) = &self.session {
            _ = session.orders.send(letter);
        }
    }

    pub fn new(me: Me) -> Member {
        Member {
            me,
            session: None,
            since: None,
            stopped: false,
            software: None,
            trouble: None,
            account: Account::default(),
            jobs: Vec::new(),
        }
    }
}

/// What came of asking some hosts.
#[derive(Default)]
pub(super) struct Answers {
    pub answered: Vec<(String, wire::Answer)>,
    pub silent: Vec<String>,
}

impl Answers {
    fn add(&mut self, host: String, answer: Option<wire::Answer>) {
        match answer {
            Some(answer) => self.answered.push((host, answer)),
            None => self.silent.push(host),
        }
    }

    pub fn hosts(&self) -> String {
        compress(self.answered.iter().map(|(host, _)| host))
    }
}

impl Ranger {
    /// Gives one host an order that needs no answer.
    pub(super) fn tell(&self, host: &str, what: What) {
        if let Some(member) = self.members.get(host) {
            member.send((what, None));
        }
    }

    /// Gives each host the order that `order` has for it, and waits for the answers. `order` must not use `members`.
    pub(super) async fn ask(&self, order: impl Fn(&Me) -> Option<What>) -> Answers {
        let (mut answers, mut waiting) = (Answers::default(), Vec::new());
        for member in &self.members {
            let Some(what) = order(&member.me) else { continue };
            let (sender, receiver) = oneshot::channel();
            member.send((what, Some(sender)));
            waiting.push((member.key().clone(), receiver));
        }
        let mut deadline = Instant::now() + PATIENCE + EACH * waiting.len() as u32;
        while let Some((_, receiver)) = waiting.last_mut().filter(|_| Instant::now() < deadline) {
            let before = answers.answered.len();
            if let Ok(result) = timeout(LOOK_EVERY, receiver).await {
                answers.add(waiting.pop().map(|(host, _)| host).unwrap_or_default(), result.ok());
            } else {
                waiting.retain_mut(|(host, receiver)| match receiver.try_recv() {
                    Err(TryRecvError::Empty) => true,
                    result => {
                        answers.add(std::mem::take(host), result.ok());
                        false
                    }
                });
            }
            if answers.answered.len() > before {
                deadline = deadline.max(Instant::now() + PATIENCE);
            }
        }
        waiting.into_iter().for_each(|(host, mut receiver)| answers.add(host, receiver.try_recv().ok()));
        answers.answered.sort_by(|a, b| a.0.cmp(&b.0));
        answers
    }

    /// The listed hosts that have never joined.
    pub(super) fn absent<'a>(&'a self, hosts: &'a HostSet) -> impl Iterator<Item = String> + 'a {
        hosts.names().filter(|host| self.me.post != Post::Solo && !self.members.contains_key(host))
    }

    /// The hosts among `hosts` that are connected.
    pub(super) fn present(&self, hosts: &HostSet) -> Vec<String> {
        let present = self.members.iter().filter(|member| member.session.is_some() && member.me.is_in(hosts));
        present.map(|member| member.key().clone()).collect()
    }

    /// The graph that a host should be running.
    pub(super) fn plan_of(&self, host: &Me) -> Arc<Plan> {
        self.archive.plan(self.archive.state().epoch_of(host))
    }

    /// A sentence for each bridge that has no relay to send to.
    pub(super) fn dead_ends(&self, graph: &Graph) -> Vec<String> {
        let relays = self.relays().addresses;
        let is_up = |host: &String| self.members.get(host).is_some_and(|member| member.session.is_some());
        let dead_end = |def: &StoneDef| match &def.body {
            Body::Bridge(Bridge { to, .. })
                if !self.me.is_in(to) && !relays.keys().any(|relay| to.contains(relay) && is_up(relay)) =>
            {
                let hint = if to.contains(&crate::daemon::host_name()) {
                    "; in a graph the ranger is called `ranger`"
                } else {
                    ""
                };
                Some(format!(
                    "bridge `{}` points at {to}, where no relay is connected, so its records wait{hint}",
                    def.name
                ))
            }
            _ => None,
        };
        graph.stones.iter().filter_map(dead_end).collect()
    }

    pub(super) fn relays(&self) -> wire::Relays {
        let revoked = self.archive.state().revoked.iter().cloned().collect();
        wire::Relays { addresses: lock(&self.relays).clone(), revoked }
    }

    /// Notes where a host listens, and tells everyone if that is news.
    pub(super) fn set_address(&self, host: &str, address: Option<String>) {
        let before = match address.clone() {
            Some(address) => lock(&self.relays).insert(host.into(), address),
            None => lock(&self.relays).remove(host),
        };
        if before != address {
            self.roster_changed.notify_one();
        }
        // A relay that is back at its old address is worth dialling at once too.
        if before.is_some() || address.is_some() {
            let relays = self.relays();
            for member in &self.members {
                member.send((What::Relays(relays.clone()), None));
            }
        }
    }

    /// All that a host should be running now.
    pub(super) fn assignment(&self, host: &Me) -> What {
        let state = self.archive.state();
        let epoch = state.epoch_of(host);
        What::Assign(wire::Assignment {
            plan: Some(wire::Plan { epoch: epoch.0, text: self.archive.text(epoch) }),
            standing: Some(state.standing.for_host(host, clock::now().wall)),
            relays: Some(self.relays()),
        })
    }

    /// A member with the account that it had when the ranger last ran.
    pub(super) fn known_member(&self, me: Me) -> Member {
        Member { account: self.archive.roster.accounts.get(&*me.name).cloned().unwrap_or_default(), ..Member::new(me) }
    }

    pub(super) fn load_roster(&self) {
        for (host, address) in &self.archive.roster.hosts {
            let me = Me { name: host.as_str().into(), post: Post::Patrol, incarnation: 0 };
            self.members.insert(host.clone(), self.known_member(me));
            lock(&self.relays).extend(address.clone().map(|address| (host.clone(), address)));
            self.station.input(Input::Patrol { host: host.clone(), connected: Some(false) });
        }
    }

    pub(super) async fn keep_roster(self: Arc<Self>) {
        loop {
            self.roster_changed.notified().await;
            self.save_roster().await;
            sleep(SAVE_EVERY).await;
        }
    }

    pub(super) async fn save_roster(&self) {
        let relays = self.relays().addresses;
        let patrols = self.members.iter().filter(|member| member.me.post == Post::Patrol);
        let hosts = patrols.map(|member| (member.key().clone(), relays.get(member.key()).cloned())).collect();
        let accounts = self.members.iter().map(|member| (member.key().clone(), member.account.clone())).collect();
        self.archive.save_roster(&Roster { hosts, accounts }).await.unwrap_or_else(|why| tracing::warn!("{why}"));
    }
}
