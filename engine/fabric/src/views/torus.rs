//! A torus's views: what they are told, and the values between neighbours that all of them draw.

use std::collections::BTreeSet;

use super::frame::Frame;
use super::projection::Lattice;
use super::scene::{Mark, Paint, Panel, Point, Shape};
use super::{Choice, minimaps, slices};

/// The positions of the horizontal, vertical, diagonal and fourth axes. The fifth is always the last.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Axes(pub [usize; 4]);

/// A place on the fourth and the fifth axis, which leaves a 3D torus.
pub(super) type Plane = [usize; 2];

/// A 3D torus is treated as one whose last two axes have the size 1.
pub(super) struct Torus<'a> {
    pub frame: &'a Frame<'a>,
    pub names: Vec<&'a str>,
    sizes: [usize; 5],
    /// For each node and axis, the links that are shown between it and the next node.
    edges: Vec<[Vec<usize>; 5]>,
    pub axes: Axes,
    pub plane: Plane,
    /// The hyperplanes that are switched off, by their [`key`](Self::key).
    pub off: BTreeSet<String>,
}

impl Torus<'_> {
    pub fn is_5d(&self) -> bool {
        self.names.len() == 5
    }

    /// Every way to look at it.
    pub fn ways(&self) -> Vec<Axes> {
        if !self.is_5d() {
            return [[2, 1, 0, 3], [0, 2, 1, 3], [0, 1, 2, 3]].map(Axes).into();
        }
        let way = |diagonal: usize, fourth: usize| {
            let rest = Vec::from_iter((0..4).filter(|axis| ![diagonal, fourth].contains(axis)));
            (diagonal != fourth).then(|| Axes([rest[0], rest[1], diagonal, fourth]))
        };
        (0..4).flat_map(|diagonal| (0..4).rev().filter_map(move |fourth| way(diagonal, fourth))).collect()
    }

    /// Such as `a,b,c/d`: the diagonal, horizontal and vertical axes, and the fourth.
    pub fn name_of(&self, Axes([x, y, k, fourth]): Axes) -> String {
        let fourth = self.names.get(fourth).map(|name| format!("/{name}")).unwrap_or_default();
        format!("{},{},{}{fourth}", self.names[k], self.names[x], self.names[y])
    }

    pub fn lattice(&self, axes: Axes) -> Lattice {
        Lattice([0, 1, 2].map(|at| self.sizes[axes.0[at]]))
    }

    pub fn planes(&self, axes: Axes) -> impl Iterator<Item = Plane> + Clone + use<> {
        let fifth = self.sizes[4];
        (0..self.sizes[axes.0[3]] * fifth).map(move |at| [at / fifth, at % fifth])
    }

    /// Such as `d2e0`.
    pub fn key(&self, axes: Axes, [fourth, fifth]: Plane) -> String {
        if self.is_5d() { format!("{}{fourth}{}{fifth}", self.names[axes.0[3]], self.names[4]) } else { String::new() }
    }

    pub fn title(&self, axes: Axes, [fourth, fifth]: Plane) -> String {
        format!("{} = {fourth}, {} = {fifth}", self.names[axes.0[3]], self.names[4])
    }

    pub fn is_on(&self, axes: Axes, plane: Plane) -> bool {
        !self.off.contains(&self.key(axes, plane))
    }

    pub fn node(&self, axes: Axes, [fourth, fifth]: Plane, [x, y, k]: [usize; 3]) -> usize {
        let mut place = [fifth; 5];
        axes.0.into_iter().zip([x, y, k, fourth]).for_each(|(axis, at)| place[axis] = at);
        place.into_iter().zip(self.sizes).fold(0, |node, (at, size)| node * size + at)
    }

    pub fn edge(&self, node: usize, axis: usize) -> &[usize] {
        &self.edges[node][axis]
    }

    /// The mean of an edge's directions.
    pub fn value(&self, node: usize, axis: usize) -> Option<f64> {
        self.frame.stats(self.edge(node, axis)).map(|stats| stats.mean)
    }

    /// A click on a hyperplane chooses it, and with Shift switches it.
    pub fn lead_to(&self, mark: &mut Mark, axes: Axes, plane: Plane) {
        let key = self.key(axes, plane);
        mark.go([("axes", &self.name_of(axes)), ("plane", &key)]);
        mark.also = vec![("off", Vec::from_iter(&self.off ^ &BTreeSet::from([key])).join(","))];
    }

    pub fn draw_edge(&self, panel: &mut Panel, (node, axis): (usize, usize), at: Point, to: Point, width: f32) {
        let links = self.edge(node, axis);
        let line = panel.add(Shape::Line, at, to, width, self.frame.paint(links, false)).tip(self.frame.tip("", links));
        if let Some(&link) = self.frame.ranked(links).first() {
            line.go([("link", &self.frame.topology.link_name(link))]);
        }
    }

    pub fn draw_node(&self, panel: &mut Panel, node: usize, at: Point, radius: f32) {
        let (frame, name) = (self.frame, self.frame.topology.name(node));
        let (paint, told) = match () {
            () if !frame.node_passes[node] => (Paint::Faded, String::new()),
            () if frame.node_field.is_empty() => (Paint::Faint, String::new()),
            () => (
                frame.node_scale.paint(frame.node_values[node]),
                format!("\n{}: {}", frame.node_field, frame.node_scale.told(frame.node_values[node])),
            ),
        };
        let radius = if frame.node_field.is_empty() { 0.6 * radius } else { radius };
        panel
            .add(Shape::Dot, at, at, radius, paint)
            .tip(format!("Node {name}{told}"))
            .go([("node", &name), ("link", &"")]);
    }
}

fn turn(choice: &Choice) -> Result<Option<[f32; 2]>, String> {
    let degrees = |text: &str| text.trim().parse().ok().filter(|it: &f32| it.is_finite());
    let parse = |text: &str| text.split_once(',').and_then(|(yaw, pitch)| Some([degrees(yaw)?, degrees(pitch)?]));
    choice
        .get("turn")
        .map(|text| parse(text).ok_or("write `turn` as two angles in degrees, such as `30,20`".into()))
        .transpose()
}

pub(super) fn panels(frame: &Frame<'_>, axes: &[(String, usize)], choice: &mut Choice) -> Result<Vec<Panel>, String> {
    let direction = choice.menu(
        "direction",
        "Direction",
        [("both", "Mean of both"), ("positive", "Positive"), ("negative", "Negative")],
    )?;
    let mut edges = vec![<[Vec<usize>; 5]>::default(); frame.topology.nodes.len()];
    for (at, link) in frame.topology.links.iter().enumerate() {
        let (axis, is_positive) = (
            axes.iter().position(|axis| axis.0 == link.class).unwrap_or(0),
            link.source.port[link.class.len()..].starts_with('+'),
        );
        if direction == "both" || is_positive == (direction == "positive") {
            edges[if is_positive { link.source.node } else { link.target.node }][axis].push(at);
        }
    }
    let (names, sizes) = (
        axes.iter().map(|axis| axis.0.as_str()).collect(),
        std::array::from_fn(|at| axes.get(at).map_or(1, |axis| axis.1)),
    );
    let off = choice.get("off").into_iter().flat_map(|keys| keys.split(',')).map(String::from).collect();
    let mut torus = Torus { frame, names, sizes, edges, axes: Axes([0, 1, 2, 3]), plane: [0, 0], off };
    let ways = torus.ways();
    let chosen = choice.menu("axes", "Axes", ways.iter().map(|&way| (torus.name_of(way), torus.name_of(way))))?;
    torus.axes = ways.iter().copied().find(|&way| torus.name_of(way) == chosen).unwrap_or(ways[0]);
    let keys = BTreeSet::from_iter(
        ways.iter()
            .flat_map(|&way| torus.planes(way).map(move |plane| (way, plane)))
            .map(|(way, plane)| torus.key(way, plane)),
    );
    if let Some(key) = torus.off.iter().map(String::as_str).chain(choice.get("plane")).find(|key| !keys.contains(*key))
    {
        return Err(format!("there is no hyperplane `{key}`"));
    }
    // One that was chosen under other axes gives way to the first.
    torus.plane = torus
        .planes(torus.axes)
        .find(|&plane| choice.get("plane") == Some(&torus.key(torus.axes, plane)))
        .unwrap_or([0, 0]);
    let has_circles = choice.menu("variance", "Variance", [("hidden", "Hidden"), ("circles", "Circles")])? == "circles";
    let mut panels = vec![minimaps::all(&torus, has_circles)];
    if torus.is_5d() {
        let is_inset = choice.menu("layout", "4D slices", [("side", "Side by side"), ("inset", "Inset")])? == "inset";
        let mode = choice.menu(
            "mode",
            "Their links",
            [("all", "All"), ("outer", "Fourth and fifth axis"), ("fifth", "Fifth axis")],
        )?;
        panels.extend([minimaps::hyperplanes(&torus), slices::stacked(&torus, is_inset, &mode)]);
    } else {
        panels.push(slices::flat(&torus));
    }
    panels.push(slices::solid(&torus));
    let turn = turn(choice)?;
    panels.iter_mut().filter_map(|panel| panel.turn.as_mut()).for_each(|own| *own = turn.unwrap_or(*own));
    Ok(panels)
}
