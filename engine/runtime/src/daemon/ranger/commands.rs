//! The commands that change what runs without a deploy: spy switches, zooms, silences, and forgetting a host.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_core::graph::{Graph, HostSet, compress};
use cairn_core::node::{Input, Me, Plan, Post};
use cairn_proto::kind::Problem;
use cairn_proto::text::closest;
use cairn_proto::units::Span;
use cairn_proto::wire::{self, order::What, switch_request::Action, zoom_order};

use super::Ranger;
use super::members::Answers;
use super::standing::{Silence, Switch};
use super::status::spy_states;
use crate::client::Applied;
use crate::clock;
use crate::daemon::{NO_GRAPH, lock, random};

/// The longest reason for a silence.
const MAX_REASON: usize = 1000;

/// A host list, or `None` if the text is empty.
pub(super) fn hosts(graph: &Graph, text: &str) -> Result<Option<HostSet>, String> {
    Some(text)
        .filter(|text| !text.is_empty())
        .map(|text| graph.hosts(text).map_err(|problem| problem.to_string()))
        .transpose()
}

pub(super) fn everyone() -> HostSet {
    HostSet::all().union(&HostSet::ranger())
}

fn span(nanos: Option<u64>, what: &str) -> Result<Option<Duration>, String> {
    if nanos == Some(0) { Err(format!("{what} cannot be zero")) } else { Ok(nanos.map(Duration::from_nanos)) }
}

fn phrase(word: &str, span: Option<Duration>) -> String {
    span.map(|span| format!(" {word} {}", Span(span))).unwrap_or_default()
}

impl Ranger {
    /// Looks something up in the current graph, or else in the canary's.
    pub(super) fn find<T>(&self, look: impl Fn(&Graph) -> Result<T, Problem>) -> Result<(Arc<Plan>, T), String> {
        if self.archive.state().number == 0 {
            return Err(NO_GRAPH.into());
        }
        let found = self.archive.plans().into_iter().map(|plan| look(&plan.graph).map(|found| (plan, found)));
        found
            .reduce(|first, second| first.or_else(|problem| second.or(Err(problem))))
            .ok_or("there is no graph")?
            .map_err(|problem| problem.to_string())
    }

    fn applied(&self, answers: Answers, hosts: &HostSet) -> Applied {
        let unreachable = compress(self.absent(hosts).chain(answers.silent.clone()));
        Applied { hosts: answers.hosts(), unreachable, spies: Vec::new() }
    }

    async fn send_standing(&self, wanted: impl Fn(&Me) -> bool) -> Answers {
        let (state, now) = (self.archive.state(), clock::now().wall);
        self.ask(|me| wanted(me).then(|| What::Standing(state.standing.for_host(me, now)))).await
    }

    /// Refuses hosts of which the ranger knows none, since that is most likely a slip.
    pub(super) fn check_known(&self, hosts: &HostSet, graph: &Graph) -> Result<(), String> {
        let listed = graph.named_hosts();
        if hosts.has_all()
            || hosts.names().any(|host| listed.position(&host).is_some())
            || self.members.iter().any(|member| member.me.is_in(hosts))
        {
            return Ok(());
        }
        let known: Vec<String> = self.members.iter().map(|member| member.key().clone()).chain(listed.names()).collect();
        let candidates = known.iter().chain(graph.groups.keys()).map(String::as_str);
        let help = match hosts.names().next().and_then(|host| closest(&host, candidates)) {
            Some(likely) => format!("did you mean `{likely}`?"),
            None => "`cairn status` shows the hosts".into(),
        };
        Err(format!("no host among {hosts} has joined or is listed in the graph; {help}"))
    }

    pub(super) async fn switch(&self, who: &str, request: wire::SwitchRequest) -> Result<Applied, String> {
        let (plan, spy) = self.find(|graph| graph.spy(&request.spy))?;
        let (graph, def) = (&plan.graph, &plan.graph.spies[spy]);
        let (every, lasts) =
            (span(request.every, "an interval")?, span(request.lasts, "the time that a command holds")?);
        if every.is_some() && !def.blueprint.outline.has_interval() {
            return Err(format!("the spy `{}` reads input as it comes, and has no interval", def.name));
        }
        let hosts = hosts(graph, &request.hosts)?.unwrap_or_else(everyone);
        self.check_known(&hosts, graph)?;
        let reached = hosts.intersection(&def.on);
        if reached.is_empty() && self.me.post != Post::Solo {
            return Err(format!("the spy `{}` runs on {}, and not on {hosts}", def.name, graph.describe(&def.on)));
        }
        let has_it = |me: &Me| self.plan_of(me).graph.spy(&def.name).is_ok();
        let covered: Vec<bool> =
            self.members.iter().filter(|it| it.me.is_in(&reached)).map(|it| has_it(&it.me)).collect();
        if !covered.is_empty() && !covered.contains(&true) {
            return Err(format!("while the canary runs, the graph of {reached} has no spy `{}`", def.name));
        }
        let (on, what) = match request.action() {
            Action::Enable => (Some(true), "spy enable"),
            Action::Disable => (Some(false), "spy disable"),
            Action::Reset => (None, "spy reset"),
        };
        let now = clock::now().wall;
        let until = lasts.filter(|_| on.is_some()).map(|lasts| now + lasts);
        let switch =
            Switch { id: u64::from_le_bytes(random()), spy: def.name.clone(), hosts: hosts.clone(), on, every, until };
        self.archive.change(|state| state.standing.switch(switch, now)).await?;
        let answers = self.send_standing(|me| me.is_in(&reached) && has_it(me)).await;
        self.archive
            .log(who, what, format!("{} on {reached}{}{}", def.name, phrase("every", every), phrase("for", lasts)))
            .await;
        let spies = spy_states(&answers).filter(|state| state.spy == def.name).collect();
        Ok(Applied { spies, ..self.applied(answers, &reached) })
    }

    pub(super) async fn zoom(&self, who: &str, request: wire::ZoomRequest) -> Result<Applied, String> {
        let (plan, zoom) = self.find(|graph| graph.zoom(&request.zoom))?;
        let (def, now) = (&plan.graph.zooms[zoom], clock::now().mono);
        let all = (!request.start || self.me.post == Post::Solo).then(everyone);
        let (one, flag) = if def.is_of_job { ("job", "--job") } else { ("host", "--on") };
        let hosts = hosts(&plan.graph, &request.hosts)?.or(all).or(def.group.clone());
        let hosts = hosts
            .ok_or_else(|| format!("the zoom `{}` covers one {one} at a time; say which with {flag}", def.name))?;
        self.check_known(&hosts, &plan.graph)?;
        let (mut present, cause) = (self.present(&hosts), format!("a command by {who}"));
        if request.start && present.is_empty() {
            return Err(format!("no host among {hosts} is connected"));
        }
        present.retain(|host| self.can_zoom(host, &def.name));
        let running: Vec<String> =
            lock(&self.arbiter).running(now).filter(|run| run.0 == def.name).map(|run| run.1.into()).collect();
        let lasts = span(request.lasts, "a zoom's time")?.unwrap_or(def.lasts);
        let orders: HashMap<String, wire::ZoomOrder> = if request.start {
            let mut arbiter = lock(&self.arbiter);
            let (wanted, room) =
                (present.iter().filter(|host| !running.contains(host)).count(), arbiter.room(def, now));
            if present.is_empty() {
                return Err(format!("the graph on {hosts} has nothing that zoom `{}` changes", def.name));
            } else if wanted > room {
                return Err(format!(
                    "the `max_hosts` of zoom `{}` leaves room for {room} more, and not for {wanted}; name fewer hosts, or stop it on others",
                    def.name
                ));
            }
            arbiter.start(def, present, lasts, &cause, now).into_iter().collect()
        } else {
            present.retain(|host| running.contains(host));
            let order =
                wire::ZoomOrder { zoom: def.name.clone(), cause, what: Some(zoom_order::What::Stop(wire::Nothing {})) };
            present.into_iter().map(|host| (host, order.clone())).collect()
        };
        let mut answers = self.ask(|me| orders.get(&*me.name).cloned().map(What::Zoom)).await;
        let away = self.members.iter().filter(|member| member.session.is_none() && member.me.is_in(&hosts));
        answers
            .silent
            .extend(away.map(|member| member.key().clone()).filter(|host| request.start || running.contains(host)));
        let (what, lasts) = if request.start { ("zoom start", Some(lasts)) } else { ("zoom stop", None) };
        self.archive.log(who, what, format!("{} on {hosts}{}", def.name, phrase("for", lasts))).await;
        Ok(self.applied(answers, &if request.start { hosts } else { HostSet::default() }))
    }

    pub(super) async fn silence(&self, who: &str, request: wire::SilenceRequest) -> Result<Applied, String> {
        let plan = self.archive.plan(self.archive.state().current);
        let hosts = hosts(&plan.graph, &request.hosts)?.ok_or("say which hosts")?;
        let (now, lasts) = (clock::now().wall, span(request.lasts, "a silence's time")?);
        if request.reason.len() > MAX_REASON {
            return Err(format!("a reason has at most {MAX_REASON} bytes"));
        } else if request.start {
            self.check_known(&hosts, &plan.graph)?;
        }
        let detail = format!(
            "{hosts}{}{}{}",
            phrase("for", lasts),
            if request.reason.is_empty() { "" } else { ": " },
            request.reason
        );
        let new = Silence {
            hosts: hosts.clone(),
            until: lasts.map(|lasts| now + lasts),
            reason: request.reason,
            who: who.into(),
        };
        self.archive.change(|state| state.standing.silence(&hosts, request.start.then_some(new), now)).await?;
        self.send_standing(|_| true).await;
        self.archive.log(who, if request.start { "silence start" } else { "silence stop" }, detail).await;
        Ok(Applied { hosts: hosts.to_string(), unreachable: String::new(), spies: Vec::new() })
    }

    /// Takes hosts that have left off the roster, so that nothing waits for them.
    pub(super) async fn forget(&self, who: &str, text: &str) -> Result<Applied, String> {
        let hosts = hosts(&self.archive.plan(self.archive.state().current).graph, text)?.ok_or("say which hosts")?;
        let (mut forgotten, mut accounts) = (Vec::new(), Vec::new());
        self.members.retain(|host, member| {
            let goes = member.session.is_none() && member.me.is_in(&hosts);
            forgotten.extend(goes.then(|| host.clone()));
            accounts.extend(goes.then(|| std::mem::take(&mut member.account)));
            !goes
        });
        if forgotten.is_empty() {
            return Err(match self.present(&hosts).is_empty() {
                true => format!("no host among {hosts} has joined; `cairn status` shows the hosts"),
                false => format!("no host among {hosts} has left; stop its patrol first"),
            });
        }
        if let Some(mut own) = self.members.get_mut(&*self.me.name) {
            accounts.into_iter().for_each(|account| own.account.absorb(account));
        }
        for host in &forgotten {
            self.set_address(host, None);
            self.station.input(Input::Patrol { host: host.clone(), connected: None });
        }
        self.save_roster().await;
        let hosts = compress(forgotten);
        self.archive.log(who, "forget", hosts.clone()).await;
        Ok(Applied { hosts, unreachable: String::new(), spies: Vec::new() })
    }
}
