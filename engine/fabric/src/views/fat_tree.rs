//! A fat tree: its switches by level, the links between them, and the hosts below each leaf.

use std::collections::BTreeMap;

use super::frame::Frame;
use super::scene::{Paint, Panel, Shape};
use super::{Choice, links};

const WIDTH: f32 = 1240.0;
const LEVEL: f32 = 210.0;
const SWITCH: f32 = 20.0;
const HOST: f32 = 10.0;

/// The order that has `s9` before `s10`.
fn natural(name: &str) -> Vec<(usize, String)> {
    let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    parts
        .map(|part| {
            (if part[0].is_ascii_digit() { part.len() } else { usize::MAX }, String::from_utf8_lossy(part).into())
        })
        .collect()
}

/// As much of a name's end as there is room for.
fn short(name: &str, room: f32) -> String {
    let letters = Vec::from_iter(name.chars());
    String::from_iter(&letters[letters.len().saturating_sub((room / 7.5) as usize)..])
}

pub(super) fn panels(frame: &Frame<'_>, choice: &mut Choice) -> Result<Vec<Panel>, String> {
    let (topology, peaks) = (frame.topology, choice.peaks()?);
    let direction = choice.menu("direction", "Direction", [("both", "Both"), ("up", "Up"), ("down", "Down")])?;
    let (level_of, mut levels) = (|node: usize| topology.nodes[node].place[0], BTreeMap::<usize, Vec<usize>>::new());
    let mut order = Vec::from_iter(0..topology.nodes.len());
    order.sort_by_cached_key(|&node| natural(topology.name(node)));
    order
        .iter()
        .filter(|&&node| !topology.is_host(node))
        .for_each(|&node| levels.entry(level_of(node)).or_default().push(node));
    // The links between two nodes, of which the lower comes first.
    let mut bundles = BTreeMap::<[usize; 2], Vec<usize>>::new();
    for (at, link) in topology.links.iter().enumerate() {
        let mut ends = [link.source.node, link.target.node];
        ends.sort_by_key(|&node| (level_of(node), node));
        bundles.entry(ends).or_default().extend(["both", &link.class].contains(&direction.as_str()).then_some(at));
    }
    let width = levels.values().map(|level| level.len() as f32 * (3.0 * HOST + 6.0)).fold(WIDTH, f32::max);
    let note = "Lines are the links between switches, and small cells those of hosts. Choose any, or a switch, for single links.";
    let (mut panel, mut places) =
        (Panel::new("Levels", "Switches by level", note), vec![([0.0; 2], 0.0); topology.nodes.len()]);
    for (&level, switches) in &levels {
        let (pitch, y) = (width / switches.len() as f32, -LEVEL * level as f32);
        switches
            .iter()
            .enumerate()
            .for_each(|(at, &switch)| places[switch] = ([(at as f32 + 0.5) * pitch, y], pitch - 6.0));
        panel.label([-32.0, y], format!("Level {level}"), Paint::Ink);
    }
    let mut lines = Vec::from_iter(bundles.iter().filter(|(ends, _)| !topology.is_host(ends[0])));
    lines.sort_by_cached_key(
        |(_, links)| if let Paint::Shade(shade) = frame.paint(links, peaks) { Some(shade) } else { None },
    );
    for (ends, links) in lines {
        let ([lower, upper], [[x, y], [far_x, far_y]]) =
            (ends.map(|node| topology.name(node)), ends.map(|node| places[node].0));
        let (at, to) =
            ([x, y - SWITCH / 2.0, 0.0], [far_x, if y == far_y { y - SWITCH } else { far_y + SWITCH / 2.0 }, 0.0]);
        let is_chosen = [choice.get("sender"), choice.get("receiver")] == [Some(lower), Some(upper)];
        let line = panel.add(Shape::Line, at, to, if is_chosen { 5.0 } else { 1.6 }, frame.paint(links, peaks));
        line.tip(frame.tip(&format!("{lower} and {upper}"), links)).go([
            ("sender", &lower),
            ("receiver", &upper),
            ("node", &""),
            ("link", &""),
        ]);
    }
    let mut below = vec![0; topology.nodes.len()];
    for &node in &order {
        let (name, ([x, y], room)) = (topology.name(node), places[node]);
        let go = [("node", &name as &dyn ToString), ("sender", &""), ("receiver", &""), ("link", &"")];
        if !topology.is_host(node) {
            let size = [room.min(150.0), SWITCH];
            let at = [x - size[0] / 2.0, y - SWITCH / 2.0];
            panel.cell(at, size, Paint::Rule).tip(format!("{name}\nlevel {}", level_of(node))).go(go);
            panel.label([x, y], short(name, size[0]), Paint::Ink);
            (choice.get("node") == Some(name)).then(|| panel.outline(at, size));
            continue;
        }
        for (&[_, switch], links) in
            bundles.range([node, 0]..[node + 1, 0]).filter(|(ends, _)| !topology.is_host(ends[1]))
        {
            let (([x, y], room), index) = (places[switch], below[switch]);
            let columns = ((room.min(150.0) / HOST) as usize).max(1);
            // A spine's own hosts are above it, clear of its links.
            let down = if level_of(switch) == 1 {
                SWITCH / 2.0 + 6.0 + (index / columns) as f32 * HOST
            } else {
                -SWITCH - 6.0 - (index / columns) as f32 * HOST
            };
            let at = [x + ((index % columns) as f32 - columns as f32 / 2.0) * HOST, y + down];
            panel.cell(at, [HOST - 1.0; 2], frame.paint(links, peaks)).tip(frame.tip(name, links)).go(go);
            (choice.get("node") == Some(name)).then(|| panel.outline(at, [HOST - 1.0; 2]));
            below[switch] += 1;
        }
    }
    let Some((lower, upper)) = choice.get("sender").zip(choice.get("receiver")) else { return Ok(vec![panel]) };
    let node = |name: &str| topology.nodes.get_index_of(name).ok_or(format!("there is no switch `{name}`"));
    let from = |ends: [usize; 2]| {
        Vec::from_iter(
            (0..topology.links.len())
                .filter(|&at| [topology.links[at].source.node, topology.links[at].target.node] == ends),
        )
    };
    let lists = [
        (&*format!("From {lower}"), from([node(lower)?, node(upper)?])),
        (&*format!("From {upper}"), from([node(upper)?, node(lower)?])),
    ];
    Ok(vec![panel, links::list(frame, "Between", format!("Between {lower} and {upper}"), &lists)])
}
