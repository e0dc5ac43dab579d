//! The links that packets take.

use std::collections::{BTreeMap, HashMap};

use super::ranks::Demand;
use crate::{Kind, Topology};

/// The packets on each link, and those that each node sends to others.
pub(super) fn load(topology: &Topology, demand: &Demand) -> Result<(Vec<f64>, Vec<f64>), String> {
    let (mut packets, mut sent) = (vec![0.0; topology.links.len()], vec![0.0; topology.nodes.len()]);
    let mut bound_for = BTreeMap::<usize, Vec<(&[(usize, f64)], f64)>>::new();
    for (senders, receivers) in demand {
        receivers.iter().for_each(|&(receiver, weight)| bound_for.entry(receiver).or_default().push((senders, weight)));
    }
    let arrivals = topology.arrivals();
    let between =
        topology.links.iter().enumerate().rev().map(|(at, link)| ([link.source.node, link.target.node], at)).collect();
    for (target, flows) in bound_for {
        let flows = flows
            .iter()
            .flat_map(|&(senders, weight)| senders.iter().map(move |&(sender, own)| (sender, own * weight)));
        let flows =
            Vec::from_iter(flows.filter(|flow| flow.0 != target).inspect(|&(sender, amount)| sent[sender] += amount));
        let stranded = match &topology.kind {
            Kind::Torus(axes) => flows
                .iter()
                .find(|&&flow| by_dimension(topology, axes, &between, flow, target, &mut packets).is_none())
                .map(|flow| flow.0),
            _ => by_shortest_paths(topology, &arrivals, &flows, target, &mut packets),
        };
        if let Some(sender) = stranded {
            return Err(format!("no route leads from {} to {}", topology.name(sender), topology.name(target)));
        }
    }
    Ok((packets, sent))
}

/// One axis after the other, the shorter way round. Of two equal ways, an even coordinate takes the positive.
fn by_dimension(
    topology: &Topology,
    axes: &[(String, usize)],
    between: &HashMap<[usize; 2], usize>,
    (mut node, amount): (usize, f64),
    target: usize,
    packets: &mut [f64],
) -> Option<()> {
    let mut stride = topology.nodes.len();
    for (axis, &(_, size)) in axes.iter().enumerate() {
        stride /= size;
        let (mut at, goal) = (topology.nodes[node].place[axis], topology.nodes[target].place[axis]);
        let ahead = (goal + size - at) % size;
        let step = if 2 * ahead < size || 2 * ahead == size && at.is_multiple_of(2) { 1 } else { size - 1 };
        while at != goal {
            let next = node - at * stride + (at + step) % size * stride;
            packets[*between.get(&[node, next])?] += amount;
            (node, at) = (next, (at + step) % size);
        }
    }
    Some(())
}

/// Each node shares what it has evenly among its links that lead nearer. Gives a sender that has no way.
fn by_shortest_paths(
    topology: &Topology,
    arrivals: &[Vec<usize>],
    flows: &[(usize, f64)],
    target: usize,
    packets: &mut [f64],
) -> Option<usize> {
    let (mut hops, mut ways, mut held) =
        (vec![usize::MAX; arrivals.len()], vec![0.0; arrivals.len()], vec![0.0; arrivals.len()]);
    let (mut order, mut nearer, mut next) = (vec![target], Vec::new(), 0);
    hops[target] = 0;
    while let Some(&node) = order.get(next) {
        next += 1;
        for &link in arrivals[node].iter().filter(|_| node == target || !topology.is_host(node)) {
            let source = topology.links[link].source.node;
            if hops[source] == usize::MAX {
                hops[source] = hops[node] + 1;
                order.push(source);
            }
            if hops[source] == hops[node] + 1 {
                ways[source] += 1.0;
                nearer.push((link, source, node));
            }
        }
    }
    flows.iter().for_each(|&(sender, amount)| held[sender] += amount);
    for (link, source, node) in nearer.into_iter().rev() {
        packets[link] += held[source] / ways[source];
        held[node] += held[source] / ways[source];
    }
    flows.iter().map(|flow| flow.0).find(|&sender| hops[sender] == usize::MAX)
}
