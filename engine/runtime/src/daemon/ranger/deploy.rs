//! Deploys: every host is asked first, then the new epoch goes to disk, and then each host switches.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairn_core::graph::{Graph, HostSet, compress, diff};
use cairn_core::node::{Epoch, Plan};
use cairn_proto::wire::{self, order::What};

use super::Ranger;
use super::archive::{Canary, State};
use super::members::Answers;
use super::standing::holds;
use crate::client::{Deployment, Outcome, Refusal};
use crate::clock;
use crate::daemon::lock;

/// How many graphs back rollbacks can go.
const MAX_EARLIER: usize = 100;

/// What becomes of the new graph.
enum Aim {
    Look(Option<HostSet>),
    Everywhere,
    Canary(HostSet),
    Back,
}

/// Holds the right to deploy.
struct Turn<'a>(&'a Ranger);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(&self.0.deploying) = None;
    }
}

fn refusals(answers: &Answers) -> Vec<Refusal> {
    let mut by_cause: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (host, answer) in answers.answered.iter().filter(|(_, answer)| !answer.refusal.is_empty()) {
        by_cause.entry(&answer.refusal).or_default().push(host);
    }
    by_cause.into_iter().map(|(why, hosts)| Refusal { hosts: compress(hosts), why: why.into() }).collect()
}

/// Only the canary's hosts change.
fn narrow(result: &mut Deployment, canary: &HostSet) {
    let touched = HostSet::parse_listed(&result.diff.hosts).unwrap_or_default().intersection(canary);
    if touched.is_empty() && !result.diff.is_empty() {
        result.notes.push(format!("no change runs on {canary} itself, so it shows only in records that begin there"));
    }
    result.diff.hosts = touched.to_string();
}

impl Ranger {
    fn take_turn(&self, who: &str) -> Result<Turn<'_>, String> {
        match &mut *lock(&self.deploying) {
            Some(other) => Err(format!("a deploy by {other} is under way; look at the result, and try again")),
            free => Ok(free.insert(who.into())).map(|_| Turn(self)),
        }
    }

    pub(super) async fn deploy(&self, who: &str, request: wire::Deploy) -> Result<Deployment, String> {
        let _turn = (!request.dry_run).then(|| self.take_turn(who)).transpose()?;

        let graph = match Graph::parse(&request.text, &self.registry) {
            Ok(graph) => graph,
            Err(errors) => return Ok(Deployment { errors, ..Deployment::new(Outcome::Invalid) }),
        };
        let canary = Some(&request.canary).filter(|hosts| !hosts.is_empty()).map(|hosts| graph.hosts(hosts));
        let canary = canary.transpose().map_err(|problem| format!("cannot read the canary's hosts: {problem}"))?;
        if let Some(hosts) = canary.as_ref().filter(|hosts| self.present(hosts).is_empty()) {
            return Err(format!("none of the canary's hosts is connected: {hosts}"));
        }
        let aim = if request.dry_run { Aim::Look(canary) } else { canary.map_or(Aim::Everywhere, Aim::Canary) };
        self.roll_out(who, graph, aim).await
    }

    /// Ends a canary, or with none returns to the graph before the current one.
    pub(super) async fn rollback(&self, who: &str) -> Result<Deployment, String> {
        let (_turn, state) = (self.take_turn(who)?, self.archive.state());
        let epoch = state.canary.as_ref().map(|_| &state.current).or(state.earlier.last());
        let epoch = *epoch.ok_or("there is no earlier graph to return to")?;
        let text = self.archive.text(epoch).ok_or_else(|| format!("the file of graph {} is gone", epoch.number()))?;
        let graph = Graph::parse(&text, &self.registry).map_err(|errors| {
            format!(
                "graph {} no longer passes its check: {}",
                epoch.number(),
                errors.first().map(ToString::to_string).unwrap_or_default()
            )
        })?;
        self.roll_out(who, graph, Aim::Back).await
    }

    async fn roll_out(&self, who: &str, graph: Graph, aim: Aim) -> Result<Deployment, String> {
        let state = self.archive.state();
        let what = if matches!(aim, Aim::Back) { "rollback" } else { "deploy" };
        let is_current = self.archive.plan(state.current).graph.text == graph.text;
        // Giving every host the graph that most of them run ends the trial, just as a rollback does.
        let aim = if is_current && state.canary.is_some() && matches!(aim, Aim::Everywhere) { Aim::Back } else { aim };
        let trial = state.canary.as_ref().filter(|_| is_current && matches!(aim, Aim::Back | Aim::Look(None)));
        let old = self.archive.plan(trial.map_or(state.current, |canary| canary.epoch));
        let same = is_current && matches!(aim, Aim::Everywhere);
        let epoch = if same { state.current } else { Epoch::new(state.number + 1, &graph.text) };
        let plan = Plan::new(epoch, graph)?;

        let offer = wire::Plan { epoch: epoch.0, text: Some(plan.graph.text.to_string()) };
        let asked = self.ask(|_| Some(What::Prepare(offer.clone()))).await;
        let commands = state
            .standing
            .switches
            .iter()
            .filter(|switch| switch.on.is_some() && holds(switch.until, clock::now().wall));
        let mut overridden: Vec<String> =
            commands.map(|switch| switch.spy.clone()).filter(|spy| plan.graph.spy(spy).is_ok()).collect();
        overridden.sort();
        overridden.dedup();
        let mut result = Deployment {
            canary: if let Aim::Canary(hosts) | Aim::Look(Some(hosts)) = &aim { Some(hosts.to_string()) } else { None },
            diff: diff(&old.graph, &plan.graph),
            warnings: plan.graph.warnings.clone(),
            refusals: refusals(&asked),
            hosts: asked.hosts(),
            unreachable: compress(self.absent(&plan.graph.named_hosts()).chain(asked.silent.clone())),
            overridden,
            notes: self.dead_ends(&plan.graph),
            ..Deployment::new(Outcome::Planned)
        };
        if let Aim::Canary(hosts) = &aim {
            narrow(&mut result, hosts);
        }
        if let Some(Canary { epoch, hosts }) = &state.canary {
            let (tried, number) = (self.archive.plan(*epoch), epoch.number());
            let change = diff(&tried.graph, &plan.graph);
            let resets: Vec<_> =
                change.changes.iter().filter(|it| it.resets.is_some()).map(|it| it.name.as_str()).collect();
            let resets =
                if resets.is_empty() { String::new() } else { format!(", where it resets {}", resets.join(", ")) };
            result.notes.push(format!("this ends the trial of graph {number} on {hosts}{resets}"));
            trial.inspect(|_| narrow(&mut result, hosts));
        }
        if let Some(Refusal { hosts, why }) = result.refusals.first() {
            if !matches!(aim, Aim::Look(_)) {
                self.archive.log(who, what, format!("refused by {hosts}: {why}")).await;
            }
            return Ok(Deployment { outcome: Outcome::Refused, ..result });
        }
        if matches!(aim, Aim::Look(_)) {
            return Ok(result);
        }
        result.graph = Some(epoch.number());
        if same {
            return Ok(Deployment { outcome: Outcome::Unchanged, ..result });
        }

        self.archive.add(&plan).await?;
        self.archive.update(|state| commit(state, &plan, &aim)).await?;
        // Logged before the wait for the hosts, in which the ranger may stop.
        let changes: Vec<_> = result.diff.changes.iter().map(|change| change.name.as_str()).collect();
        let changes = if changes.is_empty() { "nothing".into() } else { changes.join(", ") };
        let on = result.canary.as_ref().map(|hosts| format!(" on the canary {hosts}")).unwrap_or_default();
        self.archive.log(who, what, format!("graph {}{on}, which changes {changes}", epoch.number())).await;
        self.widen_subscriptions(&plan.graph);
        self.drop_stale_subscriptions();
        // Those that did not answer a moment ago are told, and not waited for again.
        for host in &asked.silent {
            let me = self.members.get(host).map(|member| member.me.clone());
            me.inspect(|me| self.tell(host, self.assignment(me)));
        }
        let silent: std::collections::HashSet<&str> = asked.silent.iter().map(String::as_str).collect();
        let running = self.ask(|me| (!silent.contains(&*me.name)).then(|| self.assignment(me))).await;
        let runs_it = |answer: &wire::Answer| answer.report.as_ref().is_some_and(|report| report.epoch == epoch.0);
        result.hosts = compress(running.answered.iter().filter(|(_, answer)| runs_it(answer)).map(|(host, _)| host));
        result.unreachable =
            compress(self.absent(&plan.graph.named_hosts()).chain(asked.silent.clone()).chain(running.silent));
        Ok(Deployment { outcome: Outcome::Deployed, ..result })
    }
}

fn commit(state: &mut State, plan: &Arc<Plan>, aim: &Aim) {
    state.number = plan.epoch.number();
    if !state.in_use.contains(&state.current) {
        state.in_use.push(state.current);
    }
    match (aim, state.canary.take()) {
        (Aim::Canary(hosts), _) => {
            state.canary = Some(Canary { epoch: plan.epoch, hosts: hosts.clone() });
            return;
        }
        (Aim::Back, Some(_)) => {}
        (Aim::Back, None) => _ = state.earlier.pop(),
        _ => state.earlier.extend(Some(state.current).filter(|epoch| epoch.number() > 0)),
    }
    state.earlier.drain(..state.earlier.len().saturating_sub(MAX_EARLIER));
    state.current = plan.epoch;
    state.standing.switches.retain(|switch| plan.graph.spy(&switch.spy).is_ok());
}
