//! A dragonfly: the matrix of its groups, and the routers of two of those.

use std::collections::{BTreeSet, HashMap};

use super::frame::Frame;
use super::scene::{Paint, Panel};
use super::{Choice, links};
use crate::topology::GROUP;

const ROUTER: f32 = 21.0;

pub(super) fn panels(frame: &Frame<'_>, choice: &mut Choice) -> Result<Vec<Panel>, String> {
    let (topology, peaks) = (frame.topology, choice.peaks()?);
    let (groups, group_of) = (BTreeSet::from_iter(topology.nodes.values().map(|node| node.place[0])), |node: usize| {
        topology.nodes[node].place[0]
    });
    let mut between = HashMap::<[usize; 2], Vec<usize>>::new();
    for (at, link) in topology.links.iter().enumerate() {
        between.entry([link.source.node, link.target.node].map(group_of)).or_default().push(at);
    }
    let group = |name: &str| {
        let known = |text: &str| {
            text.parse()
                .ok()
                .filter(|group| groups.contains(group))
                .ok_or(format!("`{name}`: there is no group {text}"))
        };
        choice.get(name).map(known).transpose()
    };
    let (sender, receiver) = (group("sender")?, group("receiver")?);
    let pair = sender.or(receiver).zip(receiver.or(sender)).map(<[usize; 2]>::from);
    let mut panels = vec![matrix(frame, &groups, &between, pair, peaks)];
    if let Some(pair @ [sender, receiver]) = pair {
        panels.push(routers(frame, pair, choice.get("node"), peaks));
        let blue = [("Blue", between.remove(&pair).unwrap_or_default())];
        panels.extend(
            (sender != receiver)
                .then(|| links::list(frame, "Between", format!("From group {sender} to group {receiver}"), &blue)),
        );
    }
    Ok(panels)
}

fn matrix(
    frame: &Frame<'_>,
    groups: &BTreeSet<usize>,
    between: &HashMap<[usize; 2], Vec<usize>>,
    chosen: Option<[usize; 2]>,
    peaks: bool,
) -> Panel {
    let note =
        "A row receives and a column sends. The diagonal has the links within a group. Choose a cell for its routers.";
    let (mut panel, count) = (Panel::new("Groups", "Group by group", note), groups.last().map_or(0, |last| last + 1));
    let side = (480.0 / count as f32).clamp(24.0, 56.0);
    panel.label([side * count as f32 / 2.0, -30.0], "Sender", Paint::Ink);
    panel.label([-58.0, side * count as f32 / 2.0], "Receiver", Paint::Ink);
    for receiver in 0..count {
        let middle = (receiver as f32 + 0.5) * side;
        panel.label([middle, -11.0], receiver, Paint::Faint);
        panel.label([-14.0, middle], receiver, Paint::Faint);
        for sender in 0..count {
            let (at, links) = (
                [sender as f32 * side, receiver as f32 * side],
                between.get(&[sender, receiver]).map_or(&[][..], Vec::as_slice),
            );
            let cell = panel.cell(at, [side - 2.0; 2], frame.paint(links, peaks));
            let heading = if sender == receiver {
                format!("Within group {sender}")
            } else {
                format!("From group {sender} to group {receiver}")
            };
            match [sender, receiver].into_iter().find(|group| !groups.contains(group)) {
                Some(hole) => cell.tip(format!("The machine has no group {hole}")),
                None => cell.tip(frame.tip(&heading, links)).go([
                    ("sender", &sender),
                    ("receiver", &receiver),
                    ("node", &""),
                    ("link", &""),
                ]),
            };
        }
    }
    chosen.inspect(|pair| panel.outline(pair.map(|group| group as f32 * side), [side - 2.0; 2]));
    panel
}

fn routers(frame: &Frame<'_>, [sender, receiver]: [usize; 2], chosen: Option<&str>, peaks: bool) -> Panel {
    let title = if sender == receiver {
        format!("The routers of group {sender}")
    } else {
        format!("The routers of groups {sender} and {receiver}")
    };
    let note = "A row is a chassis and a column a slot. A router has the colour of the links that arrive. Choose one for its links.";
    let (mut panel, topology) = (Panel::new("Routers", title, note), frame.topology);
    let (arrivals, places) = (
        topology.arrivals(),
        HashMap::<_, _>::from_iter(topology.nodes.values().enumerate().map(|(at, node)| (&node.place[..], at))),
    );
    for (row, group) in [sender, receiver].into_iter().take(if sender == receiver { 1 } else { 2 }).enumerate() {
        for (column, class) in ["green", "black", "blue"].into_iter().enumerate() {
            let [left, top] =
                [column as f32 * (GROUP.1 + 2) as f32 * ROUTER, row as f32 * (GROUP.0 + 3) as f32 * ROUTER];
            panel.caption([left, top - 30.0], format!("Group {group}, {class} links"), Paint::Ink);
            (0..GROUP.1).for_each(|slot| {
                _ = panel.label([left + (slot as f32 + 0.45) * ROUTER, top - 10.0], slot, Paint::Faint)
            });
            (0..GROUP.0).for_each(|chassis| {
                _ = panel.label([left - 10.0, top + (chassis as f32 + 0.45) * ROUTER], chassis, Paint::Faint)
            });
            for (chassis, slot) in (0..GROUP.0).flat_map(|chassis| (0..GROUP.1).map(move |slot| (chassis, slot))) {
                let (at, size) = ([left + slot as f32 * ROUTER, top + chassis as f32 * ROUTER], [ROUTER - 2.0; 2]);
                let Some(&router) = places.get(&[group, chassis, slot][..]) else {
                    panel.cell(at, size, Paint::Missing).tip(format!("No router is at ({group}:{chassis}:{slot})"));
                    continue;
                };
                let (name, links) = (
                    topology.name(router),
                    Vec::from_iter(arrivals[router].iter().copied().filter(|&it| topology.links[it].class == class)),
                );
                let tip = frame.tip(&format!("{name} ({group}:{chassis}:{slot}), {class}"), &links);
                panel.cell(at, size, frame.paint(&links, peaks)).tip(tip).go([("node", &name), ("link", &"")]);
                if chosen == Some(name) {
                    panel.outline(at, size);
                }
            }
        }
    }
    panel
}
