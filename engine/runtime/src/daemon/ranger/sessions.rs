//! The ranger's end of each member's session.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use cairn_core::graph::{MAX_HOSTS, ZoomDef};
use cairn_core::node::{Epoch, Input, Me, Plan, Post};
use cairn_proto::text::printable;
use cairn_proto::wire::{self, notice::What as Notice, order::What};
use prost::Message;
use tokio::sync::{mpsc, oneshot};

use super::Ranger;
use super::accounts::Account;
use super::members::{Letter, Member, Session};
use crate::clock;
use crate::daemon::follower::Follower;
use crate::daemon::server::Caller;
use crate::daemon::session::signed;
use crate::daemon::{lock, random};
use crate::transport::{Endpoint, Reader, TransportError, Writer};
use crate::trust::Credential;

/// A patrol that has this many orders waiting is not reading them.
const MAX_WAITING: usize = 16_384;
/// The largest notice is a report.
const MAX_NOTICE: usize = 4 << 20;
/// The most bytes in a patrol's version or address, which the ranger keeps and passes on.
const MAX_JOIN_TEXT: usize = 300;

/// Sends orders, signed if they pass through a relay.
struct Sealer {
    writer: Writer,
    credential: Option<Credential>,
    challenge: Vec<u8>,
    count: u64,
}

impl Sealer {
    async fn send(&mut self, id: u64, what: What) -> Result<(), TransportError> {
        let mut sealed =
            wire::Sealed { order: wire::Order { id, what: Some(what) }.encode_to_vec(), ..Default::default() };
        if let Some(credential) = self.credential.as_ref().filter(|_| !self.challenge.is_empty()) {
            sealed.signature = credential.sign(&signed(&self.challenge, self.count, &sealed.order));
            sealed.certificate = if self.count == 0 { credential.certificate().into() } else { Vec::new() };
        }
        self.count += 1;
        self.writer.send(&sealed).await
    }
}

/// Where senders reach a relay. One that listens on every interface is at the address that it came from.
fn address(join: &wire::Join, caller: &Caller) -> Option<String> {
    let address = Some(&join.address).filter(|address| !address.is_empty() && caller.facts.may_relay)?;
    match (address.parse::<SocketAddr>(), caller.facts.ip.parse::<IpAddr>()) {
        (Ok(bound), Ok(ip)) if bound.ip().is_unspecified() => Some(SocketAddr::new(ip, bound.port()).to_string()),
        _ => Some(address.clone()),
    }
}

impl Ranger {
    /// Makes its own node a member, and starts that on the plans that were in use.
    pub(super) fn enlist_own_node(self: &Arc<Self>, mut follower: Follower) {
        let (orders, mut letters) = mpsc::unbounded_channel::<Letter>();
        let mut member = self.known_member(self.me.clone());
        (member.since, member.software) = (Some(clock::now().wall), Some(crate::VERSION.into()));
        _ = follower.carry_out(self.assignment(&self.me));
        // It runs already. The answer to the same order says what it may not do.
        _ = orders.send((self.assignment(&self.me), Some(oneshot::channel().0)));
        member.session = Some(Session { id: 0, orders, via: None });
        self.members.insert(self.me.name.to_string(), member);
        let state = self.archive.state();
        for &epoch in state.in_use.iter().filter(|epoch| epoch.number() > 0 && **epoch != state.epoch_of(&self.me)) {
            _ = follower.carry_out(What::Plan(wire::Plan { epoch: epoch.0, text: self.archive.text(epoch) }));
        }
        let ranger = self.clone();
        tokio::spawn(async move {
            while let Some((what, waiting)) = letters.recv().await {
                let assigns = matches!(what, What::Assign(_));
                if let Some(answer) =
                    follower.obey(wire::Order { id: waiting.is_some().into(), what: Some(what) }).await
                {
                    ranger.answered(&ranger.me.name, answer, assigns, waiting);
                }
            }
        });
    }

    /// Serves a patrol from when it joins until it leaves.
    pub(super) async fn session(
        &self,
        caller: Caller,
        join: wire::Join,
        writer: Writer,
        mut reader: Reader,
    ) -> Result<(), TransportError> {
        writer.set_priority(1);
        reader.set_limit(MAX_NOTICE);
        let credential = self.door.as_ref().map(Endpoint::credential);
        let mut sealer = Sealer { writer, credential, challenge: join.challenge.clone(), count: 0 };
        let host = caller.host.as_str();
        if join.software.len().max(join.address.len()) > MAX_JOIN_TEXT {
            return Err(reader.reject(format!("its version or address is longer than {MAX_JOIN_TEXT} bytes")));
        }
        if let Some(why) = self.objection(host, join.incarnation).await {
            tracing::warn!("refused a patrol at {}: {why}", printable(&caller.facts.ip));
            sealer.send(0, What::Rejected(why)).await?;
            return sealer.writer.finish().await;
        }
        let (id, mut letters) = self.admit(&caller, &join);
        let waiting = Mutex::new(BTreeMap::new());
        let send = async {
            let mut last = 0;
            while let Some((what, asker)) = letters.recv().await {
                let assigns = matches!(what, What::Assign(_));
                let wants_answer = assigns || asker.is_some();
                if wants_answer {
                    last += 1;
                    lock(&waiting).insert(last, (assigns, asker));
                }
                if letters.len() + lock(&waiting).len() > MAX_WAITING {
                    break;
                }
                sealer.send(if wants_answer { last } else { 0 }, what).await?;
            }
            Err(TransportError::Abandoned)
        };
        let receive = async {
            while let Some(notice) = reader.next::<wire::Notice>().await? {
                match notice.what.filter(|_| self.is_current(host, id)) {
                    Some(Notice::Answer(answer)) => {
                        let (assigns, asker) = lock(&waiting).remove(&answer.id).unwrap_or_default();
                        self.answered(host, answer, assigns, asker);
                    }
                    Some(notice) => self.heard(host, notice),
                    None => {}
                }
            }
            Ok(())
        };
        let result = tokio::select! {
            result = send => result,
            result = receive => result,
        };
        self.left(host, id, &result);
        result
    }

    /// A name is taken if another run answers to it. One that has crashed does not, and so makes way for its successor.
    async fn objection(&self, host: &str, incarnation: u64) -> Option<String> {
        if ["all", super::NAME].contains(&host) {
            return Some(format!("`{host}` is a group in every graph"));
        } else if self.members.len() >= MAX_HOSTS && !self.members.contains_key(host) {
            return Some(format!("it knows {MAX_HOSTS} hosts already; drop those that have left with `cairn forget`"));
        }
        self.members.get(host).filter(|member| member.session.is_some() && member.me.incarnation != incarnation)?;
        let answers = self.ask(|me| (&*me.name == host).then_some(What::Report(wire::Nothing {}))).await;
        (!answers.answered.is_empty())
            .then(|| format!("another patrol is running under the name {host}; give this one its own --name"))
    }

    fn admit(&self, caller: &Caller, join: &wire::Join) -> (u64, mpsc::UnboundedReceiver<Letter>) {
        let (host, id) = (&caller.host, u64::from_le_bytes(random()));
        let me = Me { name: host.as_str().into(), post: Post::Patrol, incarnation: join.incarnation };
        self.set_address(host, address(join, caller));
        let (orders, letters) = mpsc::unbounded_channel();
        // Subscriptions go first, so that they have the first sample too.
        _ = orders.send((self.taps(&me), None));
        _ = orders.send((self.assignment(&me), None));
        let via = Some(caller.facts.relay.clone()).filter(|relay| !relay.is_empty());
        let way = via.as_ref().map(|relay| format!(" through {relay}")).unwrap_or_default();
        tracing::info!("{host} has joined from {}", printable(&format!("{}{way}", caller.facts.ip)));

        let mut member = self.members.entry(host.clone()).or_insert_with(|| Member {
            account: Account::after(&join.earlier),
            ..Member::new(Me { incarnation: 0, ..me.clone() })
        });
        let known = member.me.incarnation;
        if known != join.incarnation {
            member.account.begin_run(known, &join.earlier);
            self.roster_changed.notify_one();
            lock(&self.arbiter).restarted(host);
        }
        (member.me, member.session, member.stopped) = (me, Some(Session { id, orders, via }), false);
        member.jobs.clear();
        (member.since, member.software) = (Some(clock::now().wall), Some(join.software.clone()));
        self.station.input(Input::Patrol { host: host.clone(), connected: Some(true) });
        (id, letters)
    }

    fn is_current(&self, host: &str, id: u64) -> bool {
        self.members.get(host).is_some_and(|member| member.session.as_ref().is_some_and(|session| session.id == id))
    }

    fn left(&self, host: &str, id: u64, result: &Result<(), TransportError>) {
        let Some(mut member) = self.is_current(host, id).then(|| self.members.get_mut(host)).flatten() else { return };
        (member.session, member.since) = (None, Some(clock::now().wall));
        self.station.input(Input::Patrol { host: host.into(), connected: Some(false) });
        match result {
            _ if member.stopped => tracing::info!("{host} has stopped"),
            Err(TransportError::Closed(_)) => {}
            Err(error) => tracing::warn!("lost {host}: {error}"),
            Ok(()) => tracing::warn!("lost {host}"),
        }
    }

    fn answered(
        &self,
        host: &str,
        mut answer: wire::Answer,
        assigns: bool,
        asker: Option<oneshot::Sender<wire::Answer>>,
    ) {
        answer.health.iter_mut().for_each(|health| health.heard = clock::now().wall.0);
        if let Some(mut member) = self.members.get_mut(host) {
            member.account.latest.clone_from(&answer.report);
            if assigns {
                member.trouble = Some(answer.refusal.clone()).filter(|why| !why.is_empty());
            }
        }
        if let Some(asker) = asker {
            _ = asker.send(answer);
        }
    }

    /// Acts on what a member says unasked.
    pub(super) fn heard(&self, host: &str, notice: Notice) {
        let now = clock::now().mono;
        match notice {
            Notice::NeedPlan(epoch) => {
                self.tell(host, What::Plan(wire::Plan { epoch, text: self.archive.text(Epoch(epoch)) }))
            }
            Notice::Wish(wish) => {
                let Some(plan) = self.plan_with_zoom(host, &wish.zoom) else { return };
                let mut present = match plan.graph.zoom(&wish.zoom).map(|at| &plan.graph.zooms[at]) {
                    Ok(ZoomDef { group: Some(group), .. }) => self.present(group),
                    Ok(ZoomDef { is_of_job: true, .. }) => self.hosts_for(&wish),
                    _ => vec![wish.host.clone()],
                };
                present.retain(|host| self.can_zoom(host, &wish.zoom));
                let orders = lock(&self.arbiter).wish(&plan.graph, host, &wish, present, now);
                orders.into_iter().for_each(|(host, order)| self.tell(&host, What::Zoom(order)));
            }
            Notice::Zoom(state) => {
                _ = self
                    .plan_with_zoom(host, &state.zoom)
                    .map(|plan| lock(&self.arbiter).heard(&plan.graph, host, state, now))
            }
            Notice::Farewell(report) => {
                if let Some(mut member) = self.members.get_mut(host) {
                    let run = member.me.incarnation;
                    member.account.farewell(run, report);
                    self.roster_changed.notify_one();
                    member.stopped = true;
                }
            }
            Notice::Jobs(held) => {
                self.members.get_mut(host).into_iter().for_each(|mut member| member.jobs.clone_from(&held.jobs))
            }
            Notice::Report(_) | Notice::Answer(_) => {}
        }
    }

    /// The host's own plan if it has the zoom. A canary's records may meet their zoom on a host outside the canary.
    fn plan_with_zoom(&self, host: &str, zoom: &str) -> Option<Arc<Plan>> {
        let own = self.members.get(host).map(|member| self.plan_of(&member.me));
        own.into_iter().chain(self.archive.plans()).find(|plan| plan.graph.zoom(zoom).is_ok())
    }

    /// Whether a host is connected, and its graph has this zoom and something that the zoom changes.
    pub(super) fn can_zoom(&self, host: &str, zoom: &str) -> bool {
        let member = self.members.get(host).filter(|member| member.session.is_some());
        let Some((plan, member)) = member.map(|member| (self.plan_of(&member.me), member)) else { return false };
        let graph = &plan.graph;
        graph.zoom(zoom).is_ok_and(|at| {
            let (def, spy_hosts) = (&graph.zooms[at], |&(spy, _): &(usize, _)| &graph.spies[spy].on);
            let mut places = def
                .enable
                .iter()
                .map(spy_hosts)
                .chain(def.release.iter().map(|&stone| &graph.stones[stone].on))
                .peekable();
            places.peek().is_none() || places.any(|hosts| member.me.is_in(hosts))
        })
    }
}
