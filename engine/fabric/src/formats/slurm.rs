//! Slurm's `topology.conf` for its tree plug-in. It has no ports, so parallel cables are one link.

use cairn_core::graph::HostSet;
use indexmap::IndexMap;

use super::{File, Line, MAX_NODES};
use crate::{End, Kind, Link, Topology};

pub(super) fn is_sign(line: &str) -> bool {
    ["switchname", "blockname"].iter().any(|key| line.to_lowercase().starts_with(key))
}

struct Switch<'a> {
    line: Line<'a>,
    hosts: HostSet,
    children: HostSet,
}

fn switch<'a>(line: Line<'a>, text: &str) -> Result<(String, Switch<'a>), String> {
    let (mut name, mut switch) = (None, Switch { line, hosts: HostSet::default(), children: HostSet::default() });
    let text = Vec::from_iter(text.split('=').map(str::trim)).join("=");
    for word in text.split_whitespace() {
        let pair = word
            .split_once('=')
            .map(|(key, value)| (key, value.trim_matches('"')))
            .filter(|(_, value)| !value.is_empty());
        let (key, value) = pair.ok_or_else(|| line.expected("words like `SwitchName=s1 Nodes=cn[1-8]`"))?;
        let list = || HostSet::parse_listed(value).map_err(|problem| line.fault(format!("`{key}`: {problem}")));
        match key.to_lowercase().as_str() {
            "switchname" if name.is_none() => name = Some(value.to_owned()),
            "nodes" => switch.hosts = switch.hosts.union(&list()?),
            "switches" => switch.children = switch.children.union(&list()?),
            "linkspeed" => {}
            "blockname" => {
                return Err(line.fault("blocks say nothing about cables; Cairn reads the form with `SwitchName`"));
            }
            _ => {
                return Err(line.fault(format!(
                    "`{key}` is unknown or repeated; a line has `SwitchName`, and `Nodes` or `Switches`"
                )));
            }
        }
    }
    let name = name.filter(|_| !switch.hosts.is_empty() || !switch.children.is_empty());
    Ok((name.ok_or_else(|| line.expected("`SwitchName`, and `Nodes` or `Switches`"))?, switch))
}

pub(super) fn parse(file: &File) -> Result<Topology, String> {
    let (mut switches, mut lines, mut listed) = (IndexMap::<String, Switch<'_>>::new(), file.lines(), 0);
    let bare = |line: Line<'_>| line.text.split('#').next().unwrap_or_default().trim_end().to_owned();
    while let Some(line) = lines.next() {
        let mut text = bare(line);
        while text.ends_with('\\') {
            text.pop();
            text += &lines
                .next()
                .map(|next| format!("{}{}", if text.ends_with(',') { "" } else { " " }, bare(next)))
                .unwrap_or_default();
        }
        let (name, switch) = switch(line, &text)?;
        listed += switch.hosts.listed() + switch.children.listed();
        if listed > MAX_NODES {
            return Err(line.fault(format!("there are more than {MAX_NODES} cables")));
        } else if let Some(earlier) = switches.insert(name.clone(), switch) {
            return Err(line.fault(format!("the switch `{name}` is on line {} already", earlier.line.number)));
        }
    }
    let mut topology = Topology::new("topology.conf", Kind::FatTree);
    switches.keys().for_each(|name| _ = topology.add(name, &[1]));
    for (at, Switch { line, hosts, children }) in switches.values().enumerate() {
        let mut below = Vec::new();
        for host in hosts.names() {
            if switches.contains_key(&host) {
                return Err(line.fault(format!("`{host}` is both a node and a switch")));
            }
            below.push(topology.add_host(&host));
        }
        for child in children.names() {
            below.push(
                switches
                    .get_index_of(&child)
                    .ok_or_else(|| line.fault(format!("no line defines the switch `{child}`")))?,
            );
        }
        for (from, to) in below.into_iter().flat_map(|node| [(node, at), (at, node)]) {
            let [source, target] = [from, to].map(|node| End { node, port: String::new() });
            topology.links.push(Link { source, target, class: String::new() });
        }
    }
    topology.settle_levels();
    check_loops(&switches).map(|()| topology)
}

/// Takes away switches with no parent until none is left.
fn check_loops(switches: &IndexMap<String, Switch<'_>>) -> Result<(), String> {
    let children = |at: usize| switches[at].children.names().filter_map(|name| switches.get_index_of(&name));
    let mut parents = vec![0; switches.len()];
    (0..switches.len()).flat_map(children).for_each(|child| parents[child] += 1);
    let mut free = Vec::from_iter((0..switches.len()).filter(|&at| parents[at] == 0));
    while let Some(at) = free.pop() {
        for child in children(at) {
            parents[child] -= 1;
            free.extend((parents[child] == 0).then_some(child));
        }
    }
    let looped = parents.iter().rposition(|&left| left > 0).and_then(|at| switches.get_index(at));
    looped
        .map_or(Ok(()), |(name, switch)| Err(switch.line.fault(format!("`{name}` is in or below a loop of switches"))))
}
