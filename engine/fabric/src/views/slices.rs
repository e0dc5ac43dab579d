//! A torus's views of single links: the flat projection, the 4D slices that stack it, and a 3D slice as a lattice.

use super::scene::{Paint, Panel, Point, Shape};
use super::torus::{Plane, Torus};

/// The units that a step of the projection takes.
const STEP: f32 = 8.0;
/// The steps between two slices on the fourth axis.
const SPACING: f32 = 10.0;
/// The units between two nodes of the lattice.
const EDGE: f32 = 70.0;

fn project(torus: &Torus<'_>, panel: &mut Panel, plane: Plane, has_links: bool, point: impl Fn([usize; 3]) -> Point) {
    let (axes, lattice) = (torus.axes, torus.lattice(torus.axes));
    for (at, to, axis) in lattice.links().filter(|_| has_links) {
        torus.draw_edge(panel, (torus.node(axes, plane, at), axes.0[axis]), point(at), point(to), 2.6);
    }
    lattice.places().for_each(|at| torus.draw_node(panel, torus.node(axes, plane, at), point(at), 3.2));
}

pub(super) fn flat(torus: &Torus<'_>) -> Panel {
    let note = "The short diagonals are the links along the first axis. Links between rings, and those that wrap around, are not drawn.";
    let (mut panel, lattice) = (
        Panel::new("Projection", format!("Projection {}", torus.name_of(torus.axes)), note),
        torus.lattice(torus.axes),
    );
    project(torus, &mut panel, [0, 0], true, |at| {
        let [x, y] = lattice.position(at, [lattice.0[2] as f32 + 2.0; 2]);
        [x * STEP, y * STEP, 0.0]
    });
    panel
}

/// `mode` is `all`, `outer` for the links of the fourth and fifth axis, or `fifth`.
pub(super) fn stacked(torus: &Torus<'_>, is_inset: bool, mode: &str) -> Panel {
    let note = match is_inset {
        true => {
            "The fifth axis's second hyperplane is drawn just inside the first, and the short connectors are its links."
        }
        false => {
            "The fourth axis leads into the depth, and the fifth axis's second hyperplane is on the right. Its links are drawn only inset."
        }
    };
    let (axes, lattice) = (torus.axes, torus.lattice(torus.axes));
    let (mut panel, pitch) = (
        Panel::new("4D slices", format!("4D slices of {}", torus.name_of(axes)), note),
        [2.5, 4.0].map(|gap| lattice.0[2] as f32 + gap),
    );
    panel.turn = Some([20.0, 20.0]);
    let point = |[fourth, fifth]: Plane, at: [usize; 3]| {
        let ([x, y], [right, down]) = (lattice.position(at, pitch), lattice.inward(at));
        let [dx, dy] = match is_inset {
            true => [if right == 0.0 { 0.5 } else { 0.4 * right }, if down == 0.0 { 0.45 } else { 1.5 * down }],
            false => [1.5 * lattice.extent(pitch)[0].max(pitch[0]), 0.0],
        };
        [x + dx * fifth as f32, y + dy * fifth as f32, fourth as f32 * SPACING].map(|steps| steps * STEP)
    };
    let on = Vec::from_iter(torus.planes(axes).filter(|&plane| torus.is_on(axes, plane)));
    for &plane @ [fourth, fifth] in &on {
        project(torus, &mut panel, plane, mode == "all", |at| point(plane, at));
        let onward = [([fourth + 1, fifth], axes.0[3], mode != "fifth"), ([fourth, fifth + 1], 4, is_inset)];
        for (next, axis, _) in onward.into_iter().filter(|(next, _, is_drawn)| *is_drawn && on.contains(next)) {
            let width = if axis == 4 { 2.6 } else { 1.2 };
            lattice.places().for_each(|at| {
                torus.draw_edge(
                    &mut panel,
                    (torus.node(axes, plane, at), axis),
                    point(plane, at),
                    point(next, at),
                    width,
                )
            });
        }
    }
    panel
}

pub(super) fn solid(torus: &Torus<'_>) -> Panel {
    let (axes, lattice) = (torus.axes, torus.lattice(torus.axes));
    let title =
        if torus.is_5d() { format!("3D slice at {}", torus.title(axes, torus.plane)) } else { "3D view".into() };
    let mut panel = Panel::new("3D slice", title, "A stub on the high side is a link that wraps around.");
    panel.turn = Some([28.0, 18.0]);
    for at in lattice.places() {
        let (node, point) = (torus.node(axes, torus.plane, at), at.map(|index| index as f32 * EDGE));
        for axis in 0..3 {
            let (wraps, mut to) = (at[axis] + 1 == lattice.0[axis], point);
            to[axis] += if wraps { 0.35 * EDGE } else { EDGE };
            // An axis of the size 1 or 2 has no link of its own that wraps.
            (!wraps || lattice.0[axis] > 2).then(|| torus.draw_edge(&mut panel, (node, axes.0[axis]), point, to, 3.0));
        }
        torus.draw_node(&mut panel, node, point, 7.0);
    }
    for axis in 0..3 {
        let mut end = [0.0; 3];
        end[axis] = (lattice.0[axis] as f32 - 0.4) * EDGE;
        panel.add(Shape::Text, end, end, 18.0, Paint::Ink).tip(torus.names[axes.0[axis]].into());
    }
    panel
}
