//! The two outputs of Cray's `rtr`, for Aries.

use std::collections::{HashMap, HashSet};

use super::{File, Line, check_both_ends};
use crate::topology::GROUP;
use crate::{End, Kind, Link, Topology};

pub(super) const INTERCONNECT: &str = "rtr --interconnect";
pub(crate) const SYSTEM_MAP: &str = "rtr --system-map";
/// The largest XC has 241.
const MAX_GROUPS: usize = 256;
const NETWORK_TILES: usize = 40;
const GEMINI: &str = "this is a Gemini network, which Cairn does not read";

pub(super) fn is_interconnect(line: &str) -> bool {
    line.starts_with('c') && line.split_whitespace().nth(2) == Some("->")
}

pub(super) fn is_map(line: &str) -> bool {
    let mut words = line.split_whitespace();
    ["nid", "nic-addr"].iter().all(|name| words.next().is_some_and(|word| word.eq_ignore_ascii_case(name)))
}

/// A dragonfly in the making, in which each router has one place and each place one router.
struct Routers {
    topology: Topology,
    places: HashMap<[usize; 3], usize>,
}

impl Routers {
    fn new(format: &'static str) -> Routers {
        Routers { topology: Topology::new(format, Kind::Dragonfly), places: HashMap::new() }
    }

    fn add(&mut self, name: &str, place: [usize; 3], line: Line<'_>) -> Result<usize, String> {
        let shown = |place: &[usize]| format!("({}:{}:{})", place[0], place[1], place[2]);
        if place[0] >= MAX_GROUPS || place[1] >= GROUP.0 || place[2] >= GROUP.1 {
            return Err(line.fault(format!(
                "there is no place {}: groups end at 255, chassis at 5 and slots at 15",
                shown(&place)
            )));
        }
        let at = self.topology.add(name, &place);
        let (known, holder) = (&self.topology.nodes[at].place, *self.places.entry(place).or_insert(at));
        match () {
            () if *known != place => {
                Err(line.fault(format!("{name} is at {} here, and at {} before", shown(&place), shown(known))))
            }
            () if holder != at => {
                Err(line.fault(format!("{name} and {} are both at {}", self.topology.name(holder), shown(&place))))
            }
            () => Ok(at),
        }
    }
}

/// The router, the tile and the place in `c0-0c0s0a0l07(0:0:0)`.
fn endpoint(word: &str) -> Option<(&str, &str, [usize; 3])> {
    let (name, place) = word.strip_suffix(')')?.split_once('(')?;
    let place = place.split(':').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?;
    let (router, tile) =
        name.rsplit_once('l').filter(|(_, tile)| matches!(tile.as_bytes(), [b'0'..=b'5', b'0'..=b'7']))?;
    Some((router, tile, place.try_into().ok()?))
}

pub(super) fn interconnect(file: &File) -> Result<Topology, String> {
    let (mut routers, mut lines, mut tiles) = (Routers::new(INTERCONNECT), Vec::new(), HashMap::new());
    for line in file.lines().skip_while(|line| !line.text.contains("->")) {
        let wrong = || line.expected("a line like `c0-0c0s0a0l00(0:0:0) green -> c0-0c0s6a0l10(0:0:6)`");
        let mut end = |word: &str| {
            let (router, tile, place) = endpoint(word).ok_or_else(wrong)?;
            Ok::<_, String>((End { node: routers.add(router, place, line)?, port: tile.into() }, place))
        };
        let (source, class, peer) = match Vec::from_iter(line.text.split_whitespace())[..] {
            [_, "X+" | "X-" | "Y+" | "Y-" | "Z+" | "Z-", ..] => return Err(line.fault(GEMINI)),
            [source, class @ ("green" | "black" | "blue" | "ptile" | "host"), "->", peer] => (source, class, peer),
            _ => return Err(wrong()),
        };
        let (source, from) = end(source)?;
        let (count, last) = tiles.entry(source.node).or_insert((0, line));
        (*count, *last) = (*count + usize::from(!source.port.starts_with('5')), line);
        if peer == "unused" || peer == "processor" {
            continue;
        }
        let (target, to) = end(peer)?;
        let (fits, rule) = match class {
            "green" => (from[..2] == to[..2], "a green link stays in its chassis"),
            "black" => (from[0] == to[0] && from[1] != to[1], "a black link joins two chassis of a group"),
            "blue" => (from[0] != to[0], "a blue link joins two groups"),
            _ => (false, "a processor tile leads to `processor`"),
        };
        if !fits {
            return Err(line.fault(format!("{rule}, and this does not")));
        }
        routers.topology.links.push(Link { source, target, class: class.into() });
        lines.push(line);
    }
    check_both_ends(&routers.topology, &lines)?;
    let short = tiles.values().filter(|(count, _)| *count < NETWORK_TILES).count();
    let note = || format!("{short} of the routers have fewer than {NETWORK_TILES} network tiles listed");
    routers.topology.notes.extend((short > 0).then(note));
    Ok(routers.topology)
}

pub(super) fn system_map(file: &File) -> Result<Topology, String> {
    let (mut routers, mut nids) = (Routers::new(SYSTEM_MAP), HashSet::new());
    for line in file.lines().skip_while(|line| !is_map(line.text)).filter(|line| !line.text.starts_with("--")) {
        if is_map(line.text) {
            match line.text.to_lowercase().contains("gemini") {
                true => return Err(line.fault(GEMINI)),
                false => continue,
            }
        }
        let wrong = || line.expected("the seven columns `NID NIC-Addr Node Aries Blue Black Green`");
        let [nid, _, _, router, group, chassis, slot] = Vec::from_iter(line.text.split_whitespace())[..] else {
            return Err(wrong());
        };
        let number = |word: &str| word.parse::<usize>().map_err(|_| wrong());
        let (nid, at) = (number(nid)?, routers.add(router, [number(group)?, number(chassis)?, number(slot)?], line)?);
        if router.rsplit_once('s').and_then(|(_, rest)| rest.strip_suffix("a0")).is_some_and(|own| own != slot) {
            return Err(line.fault(format!("{router} cannot be in slot {slot}")));
        } else if !nids.insert(nid) {
            return Err(line.fault(format!("NID {nid} comes twice")));
        }
        routers.topology.nodes[at].hosts.push(format!("nid{nid:05}"));
    }
    if nids.is_empty() { Err(file.fault("it ends after its heading")) } else { Ok(routers.topology) }
}

pub(super) fn add_hosts(topology: &mut Topology, map: &Topology) -> Result<(), String> {
    for (name, mapped) in &map.nodes {
        let node = topology.nodes.get_mut(name).filter(|node| node.place == mapped.place);
        node.ok_or_else(|| {
            format!("the interconnect has no router {name} at that place, so the files are of two machines")
        })?
        .hosts = mapped.hosts.clone();
    }
    Ok(())
}
