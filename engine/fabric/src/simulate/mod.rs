//! Simulated counters: what a pattern of traffic puts on each link, once its ranks are mapped to nodes.
//!
//! It counts packets along routes. It has no queues, no time and no adaptive routing.

mod machines;
mod output;
mod ranks;
mod routes;

pub(crate) use machines::HEADING;
pub use machines::{dragonfly, fat_tree, torus};
pub use output::files;
pub use ranks::{Mapping, Pattern};

use crate::{Kind, Topology};

const MAX_RANKS: usize = 1 << 21;
/// The most pairs of nodes that talk in one phase.
const MAX_PAIRS: usize = 1 << 25;

/// The packets of one phase of a pattern.
pub struct Phase {
    /// What the pattern calls it.
    pub name: &'static str,
    /// On each link.
    pub packets: Vec<f64>,
    /// What each node has sent to others.
    pub(crate) sent: Vec<f64>,
    /// The ranks that talk among themselves.
    pub(crate) groups: Vec<Vec<usize>>,
}

/// A pattern under one mapping.
pub struct Outcome {
    /// The mapping's name.
    pub name: String,
    /// In the order in which they run.
    pub phases: Vec<Phase>,
    /// The node of each rank.
    pub(crate) nodes: Vec<usize>,
}

impl Outcome {
    /// A link's packets in all phases.
    pub fn total(&self, link: usize) -> f64 {
        self.phases.iter().map(|phase| phase.packets[link]).sum()
    }
}

/// Runs a pattern with `per_node` ranks on each host.
///
/// # Errors
/// If the pattern or the mapping does not fit the machine.
pub fn run(topology: &Topology, pattern: Pattern, mapping: &Mapping, per_node: usize) -> Result<Outcome, String> {
    let all = 0..topology.nodes.len();
    let hosts: Vec<_> = match topology.kind {
        Kind::Torus(_) => all.collect(),
        Kind::Dragonfly => all.flat_map(|router| [router; 4]).collect(),
        Kind::FatTree => all.filter(|&node| topology.is_host(node)).collect(),
    };
    if topology.links.is_empty() || !(2..=MAX_RANKS).contains(&hosts.len().saturating_mul(per_node)) {
        return Err(format!("a simulation needs links, and from 2 to {MAX_RANKS} ranks"));
    }
    let nodes =
        Vec::from_iter(mapping.place(&topology.kind, hosts.len(), per_node)?.into_iter().map(|host| hosts[host]));
    let phase = |(name, groups): (&'static str, Vec<Vec<usize>>)| {
        let demand = ranks::demand(pattern, &groups, &nodes);
        if demand.iter().map(|(senders, receivers)| senders.len() * receivers.len()).sum::<usize>() > MAX_PAIRS {
            return Err(format!("more than {MAX_PAIRS} pairs of nodes would talk; choose a smaller machine"));
        }
        let (packets, sent) = routes::load(topology, &demand)?;
        Ok(Phase { name, packets, sent, groups })
    };
    let phases = pattern.phases(nodes.len())?.into_iter().map(phase).collect::<Result<_, String>>()?;
    Ok(Outcome { name: mapping.to_string(), phases, nodes })
}
