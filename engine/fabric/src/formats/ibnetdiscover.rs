//! The output of `ibnetdiscover`, in blocks or with `--ports` a line for each port.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use regex::Regex;

use super::{File, Line, check_both_ends};
use crate::{End, Kind, Link, Topology};

pub(super) fn is_block(line: &str) -> bool {
    matches!(Vec::from_iter(line.split_whitespace().take(3))[..], ["Switch" | "Ca" | "Hca", _, id] if id.starts_with('"'))
}

pub(super) fn is_port(line: &str) -> bool {
    matches!(Vec::from_iter(line.split_whitespace().take(4))[..], ["CA" | "SW", _, _, guid] if guid.starts_with("0x"))
}

/// What a file says, before anything has a name.
#[derive(Default)]
struct Found<'a> {
    /// Whether each GUID is a switch's, and its description.
    devices: IndexMap<u64, (bool, &'a str)>,
    /// Both ends of each link, as a GUID and a port.
    links: Vec<([(u64, &'a str); 2], Line<'a>)>,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

fn guid(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).expect("the patterns take up to 16 hexadecimal digits")
}

pub(super) fn blocks(file: &File) -> Result<Topology, String> {
    let head = pattern(r#"^(Switch|Ca|Hca|Rt)\s+[0-9]+\s+"[A-Z]-([0-9a-fA-F]{1,16})"\s*(?:#\s*"(.*)")?"#);
    let port = pattern(r#"^\[([0-9]+)\][^"]*"[A-Z]-([0-9a-fA-F]{1,16})"\[([0-9]+)\]"#);
    let (mut found, mut current) = (Found::default(), None);
    let is_title = |text: &str| ["Chassis ", "Non-Chassis ", "Hostname:"].iter().any(|lead| text.starts_with(lead));
    let is_setting =
        |text: &str| text.split_once('=').is_some_and(|(key, _)| key.bytes().all(|it| it.is_ascii_lowercase()));
    for line in file.lines().skip_while(|line| !is_block(line.text) && !line.text.starts_with('[')) {
        if let Some(head) = head.captures(line.text) {
            let device = (&head[1] == "Switch", head.get(3).map_or("", |it| it.as_str()));
            if found.devices.insert(*current.insert(guid(&head[2])), device).is_some() {
                return Err(line.fault(format!("the GUID {} has a block already", &head[2])));
            }
        } else if let Some(((_, [port, peer, far]), own)) = port.captures(line.text).map(|it| it.extract()).zip(current)
        {
            found.links.push(([(own, port), (guid(peer), far)], line));
        } else if !is_setting(line.text) && !is_title(line.text) {
            return Err(line.expected("a `Switch` or `Ca` line, or after one a port like `[1] \"H-GUID\"[1]`"));
        }
    }
    if let Some(([_, (peer, _)], line)) =
        found.links.iter().find(|([_, (peer, _)], _)| !found.devices.contains_key(peer))
    {
        return Err(line.fault(format!(
            "this port leads to {peer:016x}, which has no block; the file is cut off, or lacks lines"
        )));
    }
    let (topology, lines) = found.build("ibnetdiscover");
    check_both_ends(&topology, &lines)?;
    Ok(finish(topology))
}

/// This form is often filtered, so a link may be there from one end only.
pub(super) fn ports(file: &File) -> Result<Topology, String> {
    let end = r"(CA|SW|RT)\s+[0-9]+\s+([0-9]+)\s+0x([0-9a-fA-F]{1,16})";
    let joined = pattern(&format!(r"^{end}\s+\S+\s+\S+\s+-\s+{end}\s+\(\s*'(.*)' - '(.*)'\s*\)$"));
    let (unused, mut found) = (pattern(&format!(r"^{end}\s+\S+\s+\S+\s+'(.*)'$")), Found::default());
    for line in file.lines().skip_while(|line| !is_port(line.text)) {
        if let Some((_, [kind, port, id, far_kind, far_port, far_id, name, far_name])) =
            joined.captures(line.text).map(|it| it.extract())
        {
            found.devices.extend([(guid(id), (kind == "SW", name)), (guid(far_id), (far_kind == "SW", far_name))]);
            found.links.push(([(guid(id), port), (guid(far_id), far_port)], line));
        } else {
            let wrong = || line.expected("`TYPE lid port guid width speed - TYPE lid port guid ( 'name' - 'name' )`");
            let (_, [kind, _, id, name]) = unused.captures(line.text).ok_or_else(wrong)?.extract();
            found.devices.extend((kind == "SW").then(|| (guid(id), (true, name))));
        }
    }
    let listed: HashSet<_> = found.links.iter().map(|(ends, _)| ends[0]).collect();
    let lone = found.links.iter().filter(|(ends, _)| !listed.contains(&ends[1]));
    let lone = Vec::from_iter(lone.map(|&([near, far], line)| ([far, near], line)));
    found.links.extend(&lone);
    let (mut topology, lines) = found.build("ibnetdiscover --ports");
    check_both_ends(&topology, &lines)?;
    let note = |(_, first): &(_, Line<'_>)| {
        format!(
            "cables listed from one end only: {}, the first on line {}; the file may be an excerpt",
            lone.len(),
            first.number
        )
    };
    topology.notes.extend(lone.first().map(note));
    Ok(finish(topology))
}

fn finish(mut topology: Topology) -> Topology {
    topology.settle_levels();
    topology
}

/// The host and the adapter in a description such as `cn1 mlx5_0`. A factory's own text has no host.
fn host_of(description: &str) -> Option<(&str, &str)> {
    match Vec::from_iter(description.split_whitespace())[..] {
        ["localhost" | "localhost.localdomain" | "@", ..] => None,
        [host, adapter] => Some((host, adapter)),
        [host] => Some((host, "HCA")),
        _ => None,
    }
}

impl<'a> Found<'a> {
    fn build(&self, format: &'static str) -> (Topology, Vec<Line<'a>>) {
        let (mut topology, mut lines, mut uses) =
            (Topology::new(format, Kind::FatTree), Vec::new(), HashMap::<_, usize>::new());
        let is_internal = |description: &str| description.contains("Aggregation Node");
        // A managed switch calls itself `MF0;NAME:MODEL/U1`.
        let named = |&(is_switch, text): &(bool, &'a str)| match is_switch {
            true => Some((text.split_once(';').and_then(|(_, rest)| rest.split(':').next()).unwrap_or(text), ""))
                .filter(|it| !it.0.is_empty()),
            false => host_of(text),
        };
        self.devices.values().filter_map(named).for_each(|name| *uses.entry(name).or_default() += 1);
        let (mut nameless, mut internal) = (0, 0);
        for (&id, device) in &self.devices {
            if is_internal(device.1) {
                internal += 1;
                continue;
            }
            let name = named(device).filter(|name| uses[name] == 1 && (device.0 || !uses.contains_key(&(name.0, ""))));
            nameless += usize::from(name.is_none());
            let (name, adapter) =
                name.map_or((format!("0x{id:016x}"), "HCA"), |(name, adapter)| (name.into(), adapter));
            let entry = if device.0 {
                (topology.add(&name, &[1]), String::new())
            } else {
                (topology.add_host(&name), adapter.into())
            };
            topology.guids.insert(id, entry);
        }
        for (ends, line) in &self.links {
            let end = |(id, port): (u64, &str)| {
                let (node, adapter) = topology.guids.get(&id)?;
                Some(End {
                    node: *node,
                    port: if adapter.is_empty() { port.into() } else { format!("{adapter}/{port}") },
                })
            };
            if let [Some(source), Some(target)] = ends.map(end) {
                topology.links.push(Link { source, target, class: String::new() });
                lines.push(*line);
            }
        }
        topology.notes.extend(
            (internal > 0).then(|| format!("aggregation nodes, which are parts of switches and left out: {internal}")),
        );
        topology.notes.extend(
            (nameless > 0).then(|| format!("devices with no name of their own, which go by their GUID: {nameless}")),
        );
        (topology, lines)
    }
}
