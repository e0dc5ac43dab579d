//! A torus's overviews: a minimap for each way to look at it, and one for each hyperplane.

use super::frame::{Stats, number};
use super::projection::Lattice;
use super::scene::{Paint, Panel, Shape};
use super::torus::{Axes, Plane, Torus};

const MAP: f32 = 170.0;
const GLYPHS: f32 = 44.0;

/// A stretch of a ring, with the values behind it along the diagonal axis.
struct Segment {
    ends: [[f32; 2]; 2],
    stats: Option<Stats>,
    paint: Paint,
    tip: String,
}

/// Their ends are within a square of the size 1.
fn segments(torus: &Torus<'_>, axes: Axes, planes: &[Plane]) -> Vec<Segment> {
    let (Lattice([width, height, depth]), scale) = (torus.lattice(axes), &torus.frame.scale);
    let (flat, names) =
        (Lattice([width, height, 1]), axes.0.map(|axis| torus.names.get(axis).copied().unwrap_or_default()));
    let extent = flat.extent([1.0; 2]);
    let place =
        |at| [0, 1].map(|axis| if extent[axis] > 0.0 { flat.position(at, [1.0; 2])[axis] / extent[axis] } else { 0.5 });
    let segment = |(at @ [x, y, _], to, axis): ([usize; 3], [usize; 3], usize)| {
        let nodes = Vec::from_iter(
            planes.iter().flat_map(|&plane| (0..depth).map(move |k| torus.node(axes, plane, [x, y, k]))),
        );
        let values = Vec::from_iter(nodes.iter().filter_map(|&node| torus.value(node, axes.0[axis])));
        let stats = Stats::of(values.iter().copied());
        let is_out = stats.is_none() && nodes.iter().all(|&node| torus.frame.is_out(torus.edge(node, axes.0[axis])));
        let figures = stats
            .as_ref()
            .map_or("no data".into(), |it| format!("mean {}, variance {}", scale.text(it.mean), number(it.variance)));
        let tip = format!(
            "Along {} from {} = {x}, {} = {y}\n{figures}\n{} of {} have a value",
            names[axis],
            names[0],
            names[1],
            values.len(),
            nodes.len()
        );
        Segment {
            ends: [at, to].map(place),
            paint: if is_out { Paint::Faded } else { scale.paint(stats.as_ref().map(|it| it.mean)) },
            stats,
            tip,
        }
    };
    flat.links().map(segment).collect()
}

fn corners(segment: &Segment, [left, top]: [f32; 2], side: f32) -> [[f32; 3]; 2] {
    segment.ends.map(|[x, y]| [left + x * side, top + y * side, 0.0])
}

/// The mean, the deviation and the range of each hyperplane's links, against the whole scale.
fn glyphs(torus: &Torus<'_>, panel: &mut Panel, axes: Axes, [left, top]: [f32; 2]) {
    let (scale, pitch) = (&torus.frame.scale, (MAP + 8.0) / torus.planes(axes).count() as f32);
    let height = |value: f64| top + GLYPHS * (1.0 - scale.share(value));
    for (at, plane) in torus.planes(axes).enumerate() {
        let nodes = torus.lattice(axes).places().map(|at| torus.node(axes, plane, at));
        let values =
            Vec::from_iter(nodes.flat_map(|node| axes.0[..3].iter().filter_map(move |&axis| torus.value(node, axis))));
        let (stats, is_on, x) =
            (Stats::of(values.into_iter()), torus.is_on(axes, plane), left - 4.0 + (at as f32 + 0.5) * pitch);
        let figures = stats.as_ref().map_or("no data".into(), |it| {
            let [mean, deviation, min, max] =
                [it.mean, it.variance.sqrt(), it.min, it.max].map(|value| scale.text(value));
            format!("mean {mean}, deviation {deviation}\nfrom {min} to {max}")
        });
        let (corner, size) = ([x - pitch / 2.0, top - 3.0], [pitch, GLYPHS + 6.0]);
        let tip = format!("Hyperplane {}{}\n{figures}", torus.title(axes, plane), if is_on { "" } else { ", off" });
        torus.lead_to(
            panel.cell(corner, size, if stats.is_some() { Paint::Clear } else { Paint::Missing }).tip(tip),
            axes,
            plane,
        );
        if let Some(Stats { mean, variance, min, max }) = stats {
            let (half, [ink, fill]) = (
                (0.36 * pitch).min(7.0),
                if is_on { [Paint::Ink, scale.paint(Some(mean))] } else { [Paint::Faded; 2] },
            );
            panel.add(Shape::Line, [x, height(min), 0.0], [x, height(max), 0.0], 1.0, ink);
            let [upper, lower] = [1.0, -1.0].map(|sign| height(mean + sign * variance.sqrt()));
            panel.cell([x - half, upper - 1.0], [2.0 * half, lower - upper + 2.0], fill);
            panel.add(Shape::Line, [x - half, height(mean), 0.0], [x + half, height(mean), 0.0], 1.2, ink);
        }
        if (axes, plane) == (torus.axes, torus.plane) {
            panel.cell([corner[0], top + GLYPHS + 4.0], [pitch, 3.0], Paint::Accent);
        }
    }
}

pub(super) fn all(torus: &Torus<'_>, has_circles: bool) -> Panel {
    let note = match torus.is_5d() {
        true => {
            "Each is named by its diagonal, horizontal and vertical axis, and the fourth. Below it, each hyperplane has its mean, deviation and range. Choose a minimap or a hyperplane; with Shift, a hyperplane is switched off or on."
        }
        false => {
            "Each is named by its diagonal, horizontal and vertical axis, and has the means along the first. Choose one for the projection."
        }
    };
    let mut panel = Panel::new("Minimaps", "Minimaps", note);
    let on = |axes: Axes| Vec::from_iter(torus.planes(axes).filter(|&plane| torus.is_on(axes, plane)));
    let maps = Vec::from_iter(torus.ways().into_iter().map(|axes| (axes, segments(torus, axes, &on(axes)))));
    let widest = maps
        .iter()
        .flat_map(|map| &map.1)
        .filter_map(|it| it.stats.as_ref())
        .map(|it| it.variance)
        .fold(f64::MIN_POSITIVE, f64::max);
    for (at, (axes, segments)) in maps.into_iter().enumerate() {
        let (corner @ [left, top], name) =
            ([(at % 6) as f32 * (MAP + 40.0), (at / 6) as f32 * (MAP + GLYPHS + 70.0)], torus.name_of(axes));
        let (around, size) = ([left - 10.0, top - 10.0], [MAP + 20.0; 2]);
        panel.label([left + MAP / 2.0, top - 21.0], &name, Paint::Ink);
        panel.cell(around, size, Paint::Clear).tip(format!("Minimap {name}")).go([("axes", &name)]);
        for segment in &segments {
            let [at, to] = corners(segment, corner, MAP);
            panel.add(Shape::Line, at, to, 5.0, segment.paint).tip(segment.tip.clone()).go([("axes", &name)]);
        }
        for segment in segments.iter().filter(|_| has_circles) {
            let ([at, to], variance) =
                (corners(segment, corner, MAP), segment.stats.as_ref().map_or(0.0, |it| it.variance));
            let middle = [0, 1, 2].map(|axis| (at[axis] + to[axis]) / 2.0);
            (variance > 0.0)
                .then(|| panel.add(Shape::Ring, middle, middle, 9.0 * (variance / widest).sqrt() as f32, Paint::Ink));
        }
        (axes == torus.axes).then(|| panel.outline(around, size));
        torus.is_5d().then(|| glyphs(torus, &mut panel, axes, [left, top + MAP + 20.0]));
    }
    panel
}

/// In columns of four along the fourth axis, with the fifth axis's two side by side.
pub(super) fn hyperplanes(torus: &Torus<'_>) -> Panel {
    const SIDE: f32 = 100.0;
    let note = "Choose one for the 3D slice; with Shift, it is switched off or on.";
    let (mut panel, axes) =
        (Panel::new("Hyperplanes", format!("Hyperplanes of {}", torus.name_of(torus.axes)), note), torus.axes);
    let rows = torus.planes(axes).last().map_or(1, |[fourth, _]| (fourth + 1).div_ceil(4));
    for plane @ [fourth, fifth] in torus.planes(axes) {
        let corner @ [left, top] =
            [((fourth / rows) as f32 * 2.3 + fifth as f32) * (SIDE + 30.0), (fourth % rows) as f32 * (SIDE + 46.0)];
        let (around, size, title, is_on) =
            ([left - 8.0, top - 8.0], [SIDE + 16.0; 2], torus.title(axes, plane), torus.is_on(axes, plane));
        panel.label([left + SIDE / 2.0, top - 19.0], &title, if is_on { Paint::Ink } else { Paint::Faint });
        torus.lead_to(
            panel
                .cell(around, size, Paint::Clear)
                .tip(format!("Hyperplane {title}{}", if is_on { "" } else { ", off" })),
            axes,
            plane,
        );
        for segment in segments(torus, axes, &[plane]) {
            let [at, to] = corners(&segment, corner, SIDE);
            torus.lead_to(
                panel.add(Shape::Line, at, to, 4.0, if is_on { segment.paint } else { Paint::Faded }).tip(segment.tip),
                axes,
                plane,
            );
        }
        (plane == torus.plane).then(|| panel.outline(around, size));
    }
    panel
}
