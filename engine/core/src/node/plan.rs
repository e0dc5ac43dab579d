//! A graph as it was deployed, and the plans that a node has in use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::Mono;

use crate::Registry;
use crate::graph::routes::{Leg, hash};
use crate::graph::{Graph, RouteId, Routes};

/// How long a plan that is not the node's own stays loaded after its last record.
const LINGER: Duration = Duration::from_secs(60);

/// Names one deploy. It holds the deploy's number and part of a hash of its text, so a ranger that has lost its state
/// and counts from 1 again cannot be taken to mean an old plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Epoch(pub u64);

impl Epoch {
    const HASH_BITS: u32 = 24;

    /// The epoch of the deploy with this number and text.
    pub fn new(number: u64, text: &str) -> Epoch {
        Epoch(number << Epoch::HASH_BITS | hash(&[text.as_bytes()]) >> (64 - Epoch::HASH_BITS))
    }

    /// The number that people see. Zero is the empty graph that a node starts with.
    pub fn number(self) -> u64 {
        self.0 >> Epoch::HASH_BITS
    }
}

/// A checked graph, its routes and its epoch.
#[derive(Debug)]
pub struct Plan {
    /// The deploy that it belongs to.
    pub epoch: Epoch,
    /// The graph.
    pub graph: Graph,
    /// The graph's routes.
    pub routes: Routes,
}

impl Plan {
    /// Reads a graph file that was checked when it was deployed.
    ///
    /// # Errors
    /// The first thing that is wrong with it, such as a kind that `registry` lacks.
    pub fn parse(epoch: Epoch, text: &str, registry: &Registry) -> Result<Arc<Plan>, String> {
        let graph = Graph::parse(text, registry)
            .map_err(|errors| errors.first().map(ToString::to_string).unwrap_or_default())?;
        Plan::new(epoch, graph)
    }

    /// The plan of a cluster to which nothing has been deployed.
    pub fn empty() -> Arc<Plan> {
        Plan::parse(Epoch::default(), "", &Registry::without_sinks()).expect("an empty file is a graph")
    }

    /// Finds a graph's routes.
    ///
    /// # Errors
    /// If there are too many.
    pub fn new(epoch: Epoch, graph: Graph) -> Result<Arc<Plan>, String> {
        Ok(Arc::new(Plan { epoch, routes: Routes::new(&graph)?, graph }))
    }
}

/// The node's own plan, and those that records on their way still name.
#[derive(Debug)]
pub(super) struct Plans {
    pub current: Arc<Plan>,
    /// Each with when it was last needed.
    others: BTreeMap<Epoch, (Arc<Plan>, Mono)>,
    /// Epochs that the ranger does not know.
    gone: BTreeSet<Epoch>,
    /// Epochs that it has been asked for.
    pub wanted: BTreeSet<Epoch>,
}

impl Plans {
    /// The most epochs that are remembered as wanted or gone, since a peer may name any.
    const MAX_UNKNOWN: usize = 4096;

    pub fn new(current: Arc<Plan>) -> Plans {
        Plans { current, others: BTreeMap::new(), gone: BTreeSet::new(), wanted: BTreeSet::new() }
    }

    /// The plan for records of `epoch`, if it is known yet. The node's own stands in for one that is gone for good.
    pub fn get(&mut self, epoch: Epoch, now: Mono) -> Option<Arc<Plan>> {
        match self.others.get_mut(&epoch) {
            Some((plan, used)) => {
                *used = now;
                Some(plan.clone())
            }
            None => (epoch == self.current.epoch || self.gone.contains(&epoch)).then(|| self.current.clone()),
        }
    }

    /// A plan that is loaded. Looking at it does not keep it so.
    pub fn peek(&self, epoch: Epoch) -> Option<&Plan> {
        if epoch == self.current.epoch { Some(&self.current) } else { self.others.get(&epoch).map(|other| &*other.0) }
    }

    /// Notes that a plan is needed. True if the ranger has not been asked yet.
    pub fn want(&mut self, epoch: Epoch) -> bool {
        if self.wanted.len() >= Plans::MAX_UNKNOWN {
            self.wanted.pop_first();
        }
        self.wanted.insert(epoch)
    }

    pub fn learn(&mut self, epoch: Epoch, plan: Option<Arc<Plan>>, now: Mono) {
        self.wanted.remove(&epoch);
        match plan {
            _ if epoch == self.current.epoch => {}
            Some(plan) => _ = self.others.entry(epoch).or_insert((plan, now)),
            None => {
                if self.gone.len() >= Plans::MAX_UNKNOWN {
                    self.gone.pop_first();
                }
                self.gone.insert(epoch);
            }
        }
    }

    pub fn switch(&mut self, plan: Arc<Plan>, now: Mono) {
        self.wanted.remove(&plan.epoch);
        self.others.remove(&plan.epoch);
        let old = std::mem::replace(&mut self.current, plan);
        if old.epoch.number() > 0 {
            self.learn(old.epoch, Some(old), now);
        }
    }

    /// The leg as the node's own plan has it, or else as `fallback` does.
    pub fn leg<'a>(&'a self, route: RouteId, fallback: &'a Plan) -> Option<(&'a Plan, &'a Leg)> {
        [&*self.current, fallback].into_iter().find_map(|plan| Some((plan, plan.routes.leg(route)?)))
    }

    /// Unloads the plans that have not been needed for a while, and gives their epochs.
    pub fn retire_idle(&mut self, now: Mono) -> Vec<Epoch> {
        self.others.extract_if(.., |_, (_, used)| *used + LINGER <= now).map(|(epoch, _)| epoch).collect()
    }

    pub fn epochs(&self) -> impl Iterator<Item = Epoch> + '_ {
        self.others.keys().copied().chain([self.current.epoch])
    }

    pub fn has_others(&self) -> bool {
        !self.others.is_empty()
    }
}
