//! Carries out the ranger's orders on one node.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::graph::{Body, Graph, StoneDef};
use cairn_core::node::{Epoch, Input, Me, Plan, Post};
use cairn_proto::text::printable;
use cairn_proto::wire::{self, order::What};
use tokio::task::JoinHandle;

use super::handle::Handle;
use super::lock;
use super::peers::Peers;
use crate::permit::Permit;

/// How long a graph's paths may take to look up. One on a hung mount never answers.
const LOOK_UP: Duration = Duration::from_secs(1);

/// The plan that was parsed last, which is the one that the next order is likely to name. Simulated patrols share it.
pub(super) type Parsed = Arc<Mutex<Option<Arc<Plan>>>>;

pub(super) struct Follower {
    pub me: Me,
    pub registry: Registry,
    pub permit: Arc<Permit>,
    pub out: PathBuf,
    /// Whether senders can reach this node.
    pub listens: bool,
    pub station: Handle,
    pub peers: Arc<Peers>,
    pub parsed: Parsed,
    /// A look-up of paths that has not returned.
    pub hung: Option<JoinHandle<Result<(), String>>>,
}

impl Follower {
    /// Gives the answer, if the order asks for one.
    pub async fn obey(&mut self, order: wire::Order) -> Option<wire::Answer> {
        let assigns = matches!(order.what, Some(What::Assign(_)));
        let has_plan = assigns || matches!(order.what, Some(What::Prepare(_)));
        let examined = self.peers.endpoint.clone().filter(|_| matches!(order.what, Some(What::Examine(_))));
        let mut result = order.what.map_or(Ok(()), |what| self.carry_out(what));
        let plan = lock(&self.parsed).clone();
        if let Some(plan) = plan.filter(|_| has_plan && result.is_ok()) {
            result = self.admit(plan).await;
        }
        let refusal = result.err().unwrap_or_default();
        if assigns && !refusal.is_empty() {
            tracing::warn!("this host cannot run all of its graph: {}", printable(&refusal));
        }
        if order.id == 0 {
            return None;
        }
        let report = Some(self.station.report().await);
        let health = if let Some(endpoint) = examined { Some(endpoint.health().await) } else { None };
        Some(wire::Answer { id: order.id, refusal, report, health })
    }

    pub fn carry_out(&mut self, what: What) -> Result<(), String> {
        match what {
            What::Prepare(plan) => _ = self.parse(&plan)?,
            What::Assign(assignment) => self.assign(assignment)?,
            What::Plan(plan) => {
                let parsed = plan.text.as_ref().map(|text| Plan::parse(Epoch(plan.epoch), text, &self.registry));
                let parsed = parsed.and_then(|parsed| {
                    let number = Epoch(plan.epoch).number();
                    parsed.inspect_err(|why| tracing::warn!("cannot read graph {number}: {}", printable(why))).ok()
                });
                self.station.input(Input::Plan(Epoch(plan.epoch), parsed));
            }
            What::Standing(standing) => self.station.input(Input::Standing(standing)),
            What::Relays(relays) => self.set_relays(relays),
            What::Taps(taps) => self.station.input(Input::Taps(taps.taps)),
            What::Zoom(order) => self.station.input(Input::Zoom(order)),
            What::Report(_) | What::Examine(_) | What::Rejected(_) => {}
        }
        Ok(())
    }

    fn set_relays(&self, relays: wire::Relays) {
        self.peers.set_relays(relays);
        self.station.input(Input::Redial);
    }

    /// A host that was away at the deploy runs what it may of the graph. What it may not shows as failed.
    fn assign(&mut self, assignment: wire::Assignment) -> Result<(), String> {
        self.set_relays(assignment.relays.unwrap_or_default());
        let plan = self.parse(&assignment.plan.unwrap_or_default())?;
        self.station.input(Input::Run(plan, assignment.standing.unwrap_or_default()));
        Ok(())
    }

    fn parse(&mut self, plan: &wire::Plan) -> Result<Arc<Plan>, String> {
        let epoch = Epoch(plan.epoch);
        let mut last = lock(&self.parsed);
        let parsed = match last.take().filter(|parsed| parsed.epoch == epoch) {
            Some(parsed) => parsed,
            None => Plan::parse(epoch, plan.text(), &self.registry)?,
        };
        Ok(last.insert(parsed).clone())
    }

    /// Checks this node's part of a graph against its own flags. Paths that cannot be looked up in time pass here, and
    /// are judged by their spy or sink, on its own thread, before it opens them.
    async fn admit(&mut self, plan: Arc<Plan>) -> Result<(), String> {
        let is_deaf = self.me.post == Post::Patrol && !self.listens;
        let points_here = |stone: &&StoneDef| matches!(&stone.body, Body::Bridge(bridge) if self.me.is_in(&bridge.to));
        if let Some(StoneDef { name, .. }) = plan.graph.stones.iter().find(points_here).filter(|_| is_deaf) {
            return Err(format!("bridge `{name}` points at this host; to make it a relay, start it with --listen"));
        }
        let mut outlines =
            plan.graph.spies.iter().filter(|spy| self.me.is_in(&spy.on)).map(|spy| &spy.blueprint.outline);
        let reads = outlines.any(|outline| !outline.reads.is_empty() || !outline.runs.is_empty());
        let has_paths = |stone: &StoneDef| matches!(stone.body, Body::Sink(_)) || !topology_of(stone).is_empty();
        let stones = plan.graph.stones.iter().any(|stone| self.me.is_in(&stone.on) && has_paths(stone));
        if !reads && !stones || self.hung.as_ref().is_some_and(|look_up| !look_up.is_finished()) {
            return Ok(());
        }
        let (me, permit, out) = (self.me.clone(), self.permit.clone(), self.out.clone());
        let look_up = tokio::task::spawn_blocking(move || check_paths(&plan.graph, &me, &permit, &out));
        let result = tokio::time::timeout(LOOK_UP, self.hung.insert(look_up)).await;
        result.ok().and_then(Result::ok).unwrap_or(Ok(()))
    }
}

fn topology_of(stone: &StoneDef) -> &[PathBuf] {
    if let Body::Step(step) = &stone.body { &step.outline.topology } else { &[] }
}

fn check_paths(graph: &Graph, me: &Me, permit: &Permit, out: &Path) -> Result<(), String> {
    for spy in graph.spies.iter().filter(|spy| me.is_in(&spy.on)) {
        permit.check_spy(&spy.blueprint.outline).map_err(|why| format!("spy `{}`: {why}", spy.name))?;
    }
    for stone in graph.stones.iter().filter(|stone| me.is_in(&stone.on)) {
        if !topology_of(stone).is_empty() {
            let topology = cairn_fabric::read(topology_of(stone), &|path| permit.check_read(path));
            topology.map_err(|why| format!("stone `{}`: {why}", stone.name))?;
        }
        if let Body::Sink(sink) = &stone.body {
            let allowed = permit.check_sink(&sink.outline, out);
            allowed.map_err(|why| format!("sink `{}`: {why}", stone.name))?;
        }
    }
    Ok(())
}
