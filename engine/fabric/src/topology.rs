//! What is connected to what.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use indexmap::IndexMap;
use serde_json::{Value, json};

/// The rows and columns of routers in a group of a Cray XC.
pub(crate) const GROUP: (usize, usize) = (6, 16);

/// The form of a network, which says what a [`Node::place`] means.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// A place is a group, a chassis in it, and a slot.
    Dragonfly,
    /// Each axis has a name and a size. A place has a coordinate on each.
    Torus(Vec<(String, usize)>),
    /// A place is a level: 0 for a host, 1 for a leaf switch.
    FatTree,
}

/// A router, a switch, or a host that has links of its own.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Where it is.
    pub place: Vec<usize>,
    /// The hosts that it serves directly. A host has itself.
    pub hosts: Vec<String>,
}

/// One end of a link.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct End {
    /// The position of its node.
    pub node: usize,
    /// A tile, a port's number, `ADAPTER/PORT`, or a direction. Empty if the file does not say.
    pub port: String,
}

/// One direction of a cable.
#[derive(Clone, Debug)]
pub struct Link {
    /// The sender.
    pub source: End,
    /// The receiver.
    pub target: End,
    /// A dragonfly's colour, a torus's axis, or `up`, `down` or `across`.
    pub class: String,
}

/// A network.
#[derive(Clone, Debug)]
pub struct Topology {
    /// The format of its file.
    pub format: &'static str,
    /// Its form.
    pub kind: Kind,
    /// By name.
    pub nodes: IndexMap<String, Node>,
    /// Empty if the format has none.
    pub links: Vec<Link>,
    /// The node of each GUID, and for an adapter its name.
    pub guids: HashMap<u64, (usize, String)>,
    /// What was left out or is in doubt.
    pub notes: Vec<String>,
}

impl Topology {
    pub(crate) fn new(format: &'static str, kind: Kind) -> Topology {
        let (nodes, links, guids, notes) = Default::default();
        Topology { format, kind, nodes, links, guids, notes }
    }

    /// The position of a node, which is added if it is new.
    pub(crate) fn add(&mut self, name: &str, place: &[usize]) -> usize {
        let known = self.nodes.get_index_of(name);
        known.unwrap_or_else(|| self.nodes.insert_full(name.into(), Node { place: place.into(), hosts: Vec::new() }).0)
    }

    /// Adds a host of a fat tree.
    pub(crate) fn add_host(&mut self, name: &str) -> usize {
        let at = self.add(name, &[0]);
        self.nodes[at].hosts = vec![name.into()];
        at
    }

    /// Every node of a torus, with the last axis varying fastest, and no link yet.
    pub(crate) fn torus(axes: Vec<(String, usize)>) -> Topology {
        let mut topology = Topology::new("Boxfish", Kind::Torus(axes.clone()));
        for node in 0..axes.iter().map(|axis| axis.1).product() {
            let mut place = Vec::from_iter(
                axes.iter().rev().scan(node, |rest, (_, size)| Some(std::mem::replace(rest, *rest / size) % size)),
            );
            place.reverse();
            topology.add(&Vec::from_iter(place.iter().map(usize::to_string)).join(","), &place);
        }
        topology
    }

    /// The link between two nodes of a torus, if they are neighbours. Its port at the source is its direction.
    pub(crate) fn step(&self, from: usize, to: usize) -> Option<Link> {
        let Kind::Torus(axes) = &self.kind else { return None };
        let (near, far) = (&self.nodes[from].place, &self.nodes[to].place);
        let [axis] = Vec::from_iter((0..axes.len()).filter(|&axis| near[axis] != far[axis]))[..] else { return None };
        let ((name, size), change) = (&axes[axis], far[axis] as isize - near[axis] as isize);
        let port = format!("{name}{}", if change == 1 || change < -1 { '+' } else { '-' });
        let (source, target) = (End { node: from, port }, End { node: to, port: String::new() });
        [1, size - 1].contains(&change.unsigned_abs()).then(|| Link { source, target, class: name.clone() })
    }

    /// A node's name.
    pub fn name(&self, node: usize) -> &str {
        self.nodes.get_index(node).map_or("", |(name, _)| name)
    }

    /// A link's name, which history and addresses go by: `SOURCE:PORT > TARGET:PORT`.
    pub fn link_name(&self, link: usize) -> String {
        let end =
            |end: &End| format!("{}{}{}", self.name(end.node), if end.port.is_empty() { "" } else { ":" }, end.port);
        format!("{} > {}", end(&self.links[link].source), end(&self.links[link].target))
    }

    /// The position of each link by its name.
    pub fn link_names(&self) -> HashMap<String, usize> {
        (0..self.links.len()).map(|link| (self.link_name(link), link)).collect()
    }

    pub(crate) fn is_host(&self, node: usize) -> bool {
        self.kind == Kind::FatTree && self.nodes[node].place == [0]
    }

    /// For each node, the links that arrive at it.
    pub(crate) fn arrivals(&self) -> Vec<Vec<usize>> {
        let mut all = vec![Vec::new(); self.nodes.len()];
        self.links.iter().enumerate().for_each(|(at, link)| all[link.target.node].push(at));
        all
    }

    /// Gives a fat tree's switches their levels, its leaves their hosts, and its links their classes.
    ///
    /// A management host often hangs on a spine, so of two neighbours with hosts only the one with more is a leaf.
    pub(crate) fn settle_levels(&mut self) {
        let around =
            |links: Vec<usize>| BTreeSet::from_iter(links.into_iter().map(|link| self.links[link].source.node));
        let peers = Vec::from_iter(self.arrivals().into_iter().map(around));
        let hosts = |node: usize| peers[node].iter().copied().filter(|&peer| self.is_host(peer));
        let mut switches = Vec::from_iter((0..peers.len()).filter(|&node| !self.is_host(node)));
        switches.sort_by_cached_key(|&switch| std::cmp::Reverse(hosts(switch).count()));
        let mut levels = Vec::from_iter((0..peers.len()).map(|node| self.is_host(node).then_some(0)));
        let mut queue = VecDeque::new();
        for &switch in switches.iter().filter(|&&switch| hosts(switch).next().is_some()) {
            if peers[switch].iter().all(|&peer| levels[peer] != Some(1)) {
                levels[switch] = Some(1);
                queue.push_back((switch, 1));
            }
        }
        while let Some((switch, level)) = queue.pop_front() {
            for &peer in &peers[switch] {
                if levels[peer].is_none() {
                    levels[peer] = Some(level + 1);
                    queue.push_back((peer, level + 1));
                }
            }
        }
        let served = |&switch: &usize| (switch, hosts(switch).map(|host| self.name(host).to_owned()).collect());
        for (switch, hosts) in Vec::from_iter(switches.iter().map(served)) {
            self.nodes[switch] = Node { place: vec![levels[switch].unwrap_or(1)], hosts };
        }
        for link in &mut self.links {
            let rise = self.nodes[link.target.node].place.cmp(&self.nodes[link.source.node].place);
            link.class = ["down", "across", "up"][(rise as i8 + 1) as usize].into();
        }
    }

    /// What `cairn fabric show` says. A count that the format cannot give is null.
    pub fn summary(&self) -> Value {
        let mut classes = BTreeMap::<&str, usize>::new();
        self.links.iter().for_each(|link| *classes.entry(&link.class).or_default() += 1);
        let hosts = BTreeSet::from_iter(self.nodes.values().flat_map(|node| &node.hosts)).len();
        let firsts = self.nodes.values().map(|node| node.place[0]);
        let (kind, own) = match &self.kind {
            Kind::Dragonfly => {
                let groups = BTreeSet::from_iter(firsts);
                let holes =
                    Vec::from_iter((0..groups.last().map_or(0, |last| *last)).filter(|it| !groups.contains(it)));
                let vacant = groups.len() * GROUP.0 * GROUP.1 - self.nodes.len();
                let routers = self.nodes.len();
                (
                    "dragonfly",
                    json!({ "routers": routers, "groups": groups, "missing_groups": holes, "vacant_slots": vacant }),
                )
            }
            Kind::Torus(axes) => {
                let (names, sizes): (Vec<_>, Vec<_>) = axes.iter().cloned().unzip();
                ("torus", json!({ "nodes": self.nodes.len(), "axes": names, "shape": sizes }))
            }
            Kind::FatTree => {
                let on = |level: usize| firsts.clone().filter(|&it| it == level).count();
                let levels = Vec::from_iter((1..=firsts.clone().max().unwrap_or(0)).map(on));
                ("fat-tree", json!({ "switches": self.nodes.len() - on(0), "levels": levels }))
            }
        };
        let mut all = json!({ "kind": kind, "format": self.format });
        own.as_object().into_iter().flatten().for_each(|(name, value)| all[name] = value.clone());
        all["hosts"] = json!(Some(hosts).filter(|&hosts| hosts > 0));
        all["links"] = json!(Some(self.links.len()).filter(|_| self.format != crate::formats::SYSTEM_MAP));
        (all["classes"], all["notes"]) = (json!(classes), json!(self.notes));
        all
    }
}
