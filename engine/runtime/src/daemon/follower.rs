//! Carries out the ranger's orders on one node.

use std::path::PathBuf;
use std::sync::Arc;

use cairn_core::Registry;
use cairn_core::graph::{Body, Graph};
use cairn_core::node::{Epoch, Input, Me, Plan, Post};
use cairn_proto::text::printable;
use cairn_proto::wire::{self, order::What};

use super::peers::Peers;
use super::station::Handle;
use crate::permit::Permit;

pub(super) struct Follower {
    pub me: Me,
    pub registry: Registry,
    pub permit: Arc<Permit>,
    pub out: PathBuf,
    /// Whether senders can reach this node.
    pub listens: bool,
    pub station: Handle,
    pub peers: Arc<Peers>,
    /// The plan that was parsed last, which is the one that the next order is likely to name.
    pub parsed: Option<Arc<Plan>>,
}

impl Follower {
    /// Gives the answer, if the order asks for one.
    pub async fn obey(&mut self, order: wire::Order) -> Option<wire::Answer> {
        let refusal = order.what.map_or(Ok(()), |what| self.carry_out(what)).err().unwrap_or_default();
        if order.id == 0 {
            return None;
        }
        Some(wire::Answer { id: order.id, refusal, report: Some(self.station.report().await) })
    }

    pub fn carry_out(&mut self, what: What) -> Result<(), String> {
        match what {
            What::Prepare(plan) => return self.parse(&plan).and_then(|plan| self.admit(&plan.graph)),
            What::Assign(assignment) => {
                return self
                    .assign(assignment)
                    .inspect_err(|why| tracing::warn!("this host cannot run all of its graph: {}", printable(why)));
            }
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
            What::Report(_) | What::Rejected(_) => {}
        }
        Ok(())
    }

    fn set_relays(&self, relays: wire::Relays) {
        self.peers.set_relays(relays.addresses);
        self.station.input(Input::Redial);
    }

    /// A host that was away at the deploy runs what it may of the graph. What it may not shows as failed.
    fn assign(&mut self, assignment: wire::Assignment) -> Result<(), String> {
        self.set_relays(assignment.relays.unwrap_or_default());
        let plan = self.parse(&assignment.plan.unwrap_or_default())?;
        self.station.input(Input::Run(plan.clone(), assignment.standing.unwrap_or_default()));
        self.admit(&plan.graph)
    }

    fn parse(&mut self, plan: &wire::Plan) -> Result<Arc<Plan>, String> {
        let epoch = Epoch(plan.epoch);
        let parsed = match self.parsed.take().filter(|parsed| parsed.epoch == epoch) {
            Some(parsed) => parsed,
            None => Plan::parse(epoch, plan.text(), &self.registry)?,
        };
        Ok(self.parsed.insert(parsed).clone())
    }

    /// Checks this node's part of a graph against its own flags.
    fn admit(&self, graph: &Graph) -> Result<(), String> {
        for spy in graph.spies.iter().filter(|spy| self.me.is_in(&spy.on)) {
            let allowed = spy.blueprint.outline.reads.iter().try_for_each(|path| self.permit.check_read(path));
            allowed.map_err(|why| format!("spy `{}`: {why}", spy.name))?;
        }
        for stone in &graph.stones {
            match &stone.body {
                Body::Sink(sink) if self.me.is_in(&stone.on) => {
                    let allowed =
                        sink.outline.writes.iter().try_for_each(|path| self.permit.check_write(path, &self.out));
                    allowed.map_err(|why| format!("sink `{}`: {why}", stone.name))?;
                }
                Body::Bridge(bridge) if self.me.post == Post::Patrol && !self.listens && self.me.is_in(&bridge.to) => {
                    return Err(format!(
                        "bridge `{}` points at this host; to make it a relay, start it with --listen",
                        stone.name
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
