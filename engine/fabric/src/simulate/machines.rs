//! Made-up machines. A dragonfly and a fat tree are written as their tools would list them, and read back.

use std::fmt::Write;
use std::sync::Arc;

use crate::Topology;
use crate::formats::{self, File};
use crate::topology::GROUP;

pub(crate) const HEADING: &str = "# A simulated machine, from `cairn fabric simulate`.\n";
/// The colour of each network tile of a router in the slots 0 to 7. In the others the rows are mirrored.
const TILES: [&str; 5] = ["GBBBBBBK", "GGBBBBKK", "GGGGKKKK", "GGGGKKKK", "GGGGKKKK"];

fn read_back(text: String) -> Result<(Arc<Topology>, String), String> {
    let file = File { path: "the simulated machine".into(), text };
    Ok((formats::parse(&file, &|_| Ok(()))?.topology, file.text))
}

/// A torus of three or five axes.
///
/// # Errors
/// If it has another number, or is too large.
pub fn torus(sizes: &[usize]) -> Result<Topology, String> {
    let nodes = sizes.iter().try_fold(1_usize, |nodes, &size| nodes.checked_mul(size).filter(|_| size <= 256));
    let names = match sizes {
        _ if !matches!(nodes, Some(2..=131_072)) => {
            return Err("a torus has from 2 to 131,072 nodes, and up to 256 on an axis".into());
        }
        [_, _, _] => "xyz",
        [_, _, _, _, 1 | 2] => "abcde",
        _ => return Err("a torus has three axes, or five of which the last has the size 1 or 2".into()),
    };
    let mut topology = Topology::torus(names.chars().map(String::from).zip(sizes.iter().copied()).collect());
    for node in 0..topology.nodes.len() {
        for (axis, &size) in sizes.iter().enumerate() {
            let (at, stride) = (topology.nodes[node].place[axis], sizes[axis + 1..].iter().product::<usize>());
            let peers = [1, size - 1]
                .into_iter()
                .take((size - 1).min(2))
                .map(|step| node - at * stride + (at + step) % size * stride);
            let links = Vec::from_iter(peers.filter_map(|peer| topology.step(node, peer)));
            topology.links.extend(links);
        }
    }
    Ok(topology)
}

/// A Cray XC of full groups, and its `rtr --interconnect`.
///
/// # Errors
/// If there are too many or too few groups.
pub fn dragonfly(groups: usize) -> Result<(Arc<Topology>, String), String> {
    let (per_group, (rows, slots)) = (GROUP.0 * GROUP.1, GROUP);
    if !(1..=64).contains(&groups) {
        return Err("a dragonfly has from 1 to 64 groups".into());
    }
    let tile = |router: usize, colour: u8, nth: usize| {
        let colour_of =
            |tile: usize| TILES[tile / 8].as_bytes()[if router % slots < 8 { tile % 8 } else { 7 - tile % 8 }];
        (router, (0..40).filter(|&tile| colour_of(tile) == colour).nth(nth).unwrap_or_default())
    };
    // A router's nth link of a colour leads to the nth of the others.
    let among = |own: usize, other: usize| other - usize::from(other > own);
    let end = |(router, tile): (usize, usize)| {
        let (group, chassis, slot) = (router / per_group, router / slots % rows, router % slots);
        format!(
            "c{}-0c{}s{slot}a0l{}{}({group}:{chassis}:{slot})",
            2 * group + chassis / 3,
            chassis % 3,
            tile / 8,
            tile % 8
        )
    };
    let (mut text, cables) = (String::from(HEADING), (10 * per_group / (groups - 1).max(1)).min(48));
    for router in 0..groups * per_group {
        let (group, chassis, slot) = (router / per_group, router / slots % rows, router % slots);
        let mut line = |colour: &str, own, peer: Option<_>| {
            _ = writeln!(text, "{} {colour} -> {}", end(own), peer.map_or("unused".into(), end))
        };
        for other in (0..slots).filter(|&other| other != slot) {
            line(
                "green",
                tile(router, b'G', among(slot, other)),
                Some(tile(router - slot + other, b'G', among(other, slot))),
            );
        }
        for (other, lane) in (0..rows * 3).map(|at| (at / 3, at % 3)).filter(|it| it.0 != chassis) {
            let peer = tile(router - chassis * slots + other * slots, b'K', 3 * among(other, chassis) + lane);
            line("black", tile(router, b'K', 3 * among(chassis, other) + lane), Some(peer));
        }
        for nth in 0..10 {
            let port = nth * per_group + router % per_group;
            let (other, cable) = (port / cables + usize::from(port / cables >= group), port % cables);
            let far = (other < groups).then(|| among(other, group) * cables + cable);
            line(
                "blue",
                tile(router, b'B', nth),
                far.map(|far| tile(other * per_group + far % per_group, b'B', far / per_group)),
            );
        }
    }
    read_back(text)
}

/// Leaves with 16 hosts each and two cables to each of four spines, and their `ibnetdiscover --ports`.
///
/// # Errors
/// If there are too many or too few leaves.
pub fn fat_tree(leaves: usize) -> Result<(Arc<Topology>, String), String> {
    if !(1..=127).contains(&leaves) {
        return Err("a fat tree has from 1 to 127 leaves".into());
    }
    let mut text = String::from(HEADING);
    for (leaf, port) in (0..leaves).flat_map(|leaf| (0..24).map(move |port| (leaf, port))) {
        let (host, spine) = (16 * leaf + port + 1, port.saturating_sub(16) / 2 + 1);
        let near = ("SW", 5 + leaf, port + 1, format!("leaf{}", leaf + 1));
        let far = if port < 16 {
            ("CA", 200 + host, 1, format!("sim{host:05} mlx5_0"))
        } else {
            ("SW", spine, 2 * leaf + port % 2 + 1, format!("spine{spine}"))
        };
        let end = |(kind, lid, port, _): &(&str, usize, usize, String)| format!("{kind} {lid:5} {port:3} 0x{lid:016x}");
        for (from, to) in [(&near, &far), (&far, &near)] {
            _ = writeln!(text, "{} 4x NDR - {} ( '{}' - '{}' )", end(from), end(to), from.3, to.3);
        }
    }
    read_back(text)
}
