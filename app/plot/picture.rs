//! Lays a plot out in pixels: the panels one above the other, on one time axis.

use anyhow::{Result, ensure};

use super::axes::{Axis, period, time_ticks};
use super::canvas::{Canvas, Format, Place, Shape};
use super::{PALETTE, Panel, Rgb, Style, heat_colour, method, panels};
use crate::series::{Chart, Point};

pub(super) const INK: Rgb = [40, 40, 40];
pub(super) const FAINT: Rgb = [105, 105, 105];
pub(super) const RULE: Rgb = [228, 228, 228];
const CROWD: Rgb = [190, 190, 190];
/// The size of text, and the height of a line of it.
pub(super) const TEXT: f64 = 12.0;
const ROW: f64 = 18.0;
pub(super) const MARGIN: f64 = 14.0;
/// What a panel has above its axes and below them.
const HEAD: f64 = 44.0;
const FOOT: f64 = 26.0;

/// Where a panel's data goes.
#[derive(Clone, Copy)]
struct Area {
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
}

impl Area {
    fn x(&self, share: f64) -> f64 {
        self.left + share * (self.right - self.left)
    }

    fn y(&self, share: f64) -> f64 {
        self.bottom - share * (self.bottom - self.top)
    }
}

impl Canvas {
    pub(super) fn label(&mut self, text: &str, at: Place, align: f64, colour: Rgb) {
        self.add(Shape::Text { text: text.into(), at, align, size: TEXT }, colour, 1.0);
    }

    pub(super) fn fill(&mut self, from: Place, to: Place, colour: Rgb) {
        self.add(Shape::Box(from, to), colour, 1.0);
    }

    pub(super) fn widest<'a>(&self, texts: impl Iterator<Item = &'a String>) -> f64 {
        texts.map(|text| self.width(text, TEXT)).fold(0.0, f64::max)
    }
}

/// The file of a chart that has series. Without a `height`, it is as high as its panels and rows need.
pub fn picture(chart: &Chart, style: Style, format: Format, width: u32, height: Option<u32>) -> Result<Vec<u8>> {
    let panels = panels(chart, style);
    let rows = panels.iter().map(|panel| panel.lines.len()).max().unwrap_or(1) as f64;
    let wanted = match style {
        Style::Lines => {
            if panels.len() == 1 {
                420.0
            } else {
                230.0
            }
        }
        Style::Heatmap { .. } => (rows * ROW).clamp(120.0, 540.0).max((rows * 2.0).min(2000.0)),
    };
    let height = height.unwrap_or(((wanted + HEAD + FOOT) * panels.len() as f64 + ROW + MARGIN).min(8000.0) as u32);
    let mut canvas = Canvas::new((width, height))?;
    let (width, each) = (f64::from(width), ((f64::from(height) - ROW - MARGIN) / panels.len() as f64).floor());
    let tall = each - HEAD - FOOT;
    ensure!(tall >= 2.0 * ROW, "{height} pixels are too few for {} panels; raise --height", panels.len());

    // An axis ends on a tick, so with few ticks much of a colour scale would go unused.
    let pitch = if style == Style::Lines { 45.0 } else { 24.0 };
    let axis = |panel: &Panel<'_>| Axis::new(panel.bounds(style), panel.unit, (tall / pitch).clamp(2.0, 8.0) as usize);
    let axes: Vec<Axis> = panels.iter().map(axis).collect();
    let values = canvas.widest(axes.iter().flat_map(|axis| &axis.ticks).map(|tick| &tick.1));
    let legends: Vec<_> = panels.iter().map(Panel::legend).collect();
    let (left, right) = match style {
        Style::Lines => (values, 44.0 + canvas.widest(legends.iter().flatten().map(|entry| &entry.1))),
        Style::Heatmap { .. } => {
            let names = canvas.widest(panels.iter().flat_map(|panel| &panel.lines).map(|line| &line.label));
            (names, 44.0 + values.max(canvas.width("no data", TEXT)))
        }
    };
    let (left, right) = ((MARGIN + left + 8.0).round(), (width - MARGIN - right).round());
    ensure!(right - left >= 60.0, "{width} pixels leave no room beside the labels; raise --width");

    let ticks = time_ticks(&chart.grid, ((right - left) / (0.75 * TEXT)) as usize);
    for (at, (panel, axis)) in panels.iter().zip(&axes).enumerate() {
        let top = at as f64 * each + HEAD;
        let area = Area { left, right, top, bottom: top + tall };
        for (share, text) in &ticks {
            let (x, from) = (area.x(*share).min(right - 1.0), if style == Style::Lines { top } else { area.bottom });
            canvas.fill((x, from), (x + 1.0, area.bottom), RULE);
            canvas.fill((x, area.bottom), (x + 1.0, area.bottom + 5.0), FAINT);
            canvas.label(text, (x, area.bottom + 15.0), 0.5, INK);
        }
        let per_row = match style {
            Style::Lines => lines(&mut canvas, area, panel, axis),
            Style::Heatmap { .. } => heatmap(&mut canvas, area, panel, axis, style),
        };
        canvas.fill((left, area.bottom), (right, area.bottom + 1.0), FAINT);
        canvas.add(Shape::Text { text: panel.title.clone(), at: (left, top - 20.0), align: 0.0, size: 15.0 }, INK, 1.0);
        let (note, start) = (method(chart, panel, style, per_row), left + canvas.width(&panel.title, 15.0) + 16.0);
        if start + canvas.width(&note, TEXT) < width {
            canvas.label(&note, (start, top - 19.0), 0.0, FAINT);
        }
    }
    canvas.label(&period(&chart.grid), (f64::midpoint(left, right), f64::from(height) - ROW), 0.5, FAINT);
    canvas.encode(format)
}

/// Gives the number of series to a row, as [`heatmap`] does.
fn lines(canvas: &mut Canvas, area: Area, panel: &Panel<'_>, axis: &Axis) -> usize {
    for (share, text) in &axis.ticks {
        canvas.fill((area.left, area.y(*share)), (area.right, area.y(*share) + 1.0), RULE);
        canvas.label(text, (area.left - 8.0, area.y(*share)), 1.0, INK);
    }
    let steps = panel.lines[0].points.len() as f64;
    let (x, y) = (|step: f64| area.x(step / steps), |value: f64| area.y(axis.share(value)));
    let colour = |colour: Option<usize>| colour.map_or(CROWD, |at| PALETTE[at]);
    // Grey lines lie under the others, and each range lies under all the means.
    for coloured in [false, true] {
        let chosen = || panel.lines.iter().filter(|line| line.colour.is_some() == coloured);
        for line in chosen() {
            for (at, point) in line.points.iter().enumerate().filter_map(|(at, point)| Some((at as f64, (*point)?))) {
                let (from, to) = ((x(at), y(point.max)), (x(at + 1.0).max(x(at) + 1.0), y(point.min)));
                if to.1 - from.1 >= if coloured { 2.0 } else { 12.0 } {
                    canvas.add(Shape::Box(from, to), colour(line.colour), 0.3);
                }
            }
        }
        for line in chosen() {
            let mut start = 0;
            for run in line.points.chunk_by(|a, b| a.is_some() == b.is_some()) {
                let (first, points) = (start as f64, Vec::<Point>::from_iter(run.iter().flatten().copied()));
                start += run.len();
                let Some((head, tail)) = points.first().zip(points.last()) else { continue };
                // A run reaches the edges of its steps, and a lone step is wide enough to see.
                let ends = ((x(first), y(head.mean)), (x(start as f64).max(x(first) + 3.0), y(tail.mean)));
                let middles = points.iter().enumerate().map(|(at, point)| (x(first + at as f64 + 0.5), y(point.mean)));
                let path = [ends.0].into_iter().chain(middles).chain([ends.1]).collect();
                canvas.add(Shape::Path(path, if coloured { 1.5 } else { 1.0 }), colour(line.colour), 1.0);
            }
        }
    }
    let legend = panel.legend();
    let pitch = ROW.min((area.bottom - area.top + FOOT) / legend.len() as f64);
    for (at, (shade, text)) in legend.iter().enumerate() {
        let y = area.top + 6.0 + at as f64 * pitch;
        canvas.fill((area.right + 16.0, y - 2.0), (area.right + 36.0, y + 2.0), colour(*shade));
        canvas.label(text, (area.right + 44.0, y), 0.0, INK);
    }
    1
}

fn heatmap(canvas: &mut Canvas, area: Area, panel: &Panel<'_>, axis: &Axis, style: Style) -> usize {
    let tall = area.bottom - area.top;
    let (rows, per_row) = panel.rows(tall as usize, style);
    let pitch = tall / rows.len() as f64;
    let named = [1, 2, 5, 10, 20, 50].into_iter().find(|&every| every as f64 * pitch >= TEXT + 2.0).unwrap_or(50);
    for (at, (name, values)) in rows.iter().enumerate() {
        let (top, mut start) = (area.top + at as f64 * pitch, 0);
        let bottom = top + pitch - if pitch >= 8.0 { 1.0 } else { 0.0 };
        let shades: Vec<_> = values.iter().map(|value| value.map(|value| heat_colour(axis.share(value)))).collect();
        for run in shades.chunk_by(|a, b| a == b) {
            let [from, to] = [start, start + run.len()].map(|step| area.x(step as f64 / values.len() as f64));
            run[0].into_iter().for_each(|shade| canvas.fill((from, top), (to, bottom), shade));
            start += run.len();
        }
        if at % named == 0 {
            let middle = top + pitch / 2.0;
            canvas.label(name, (area.left - 8.0, middle), 1.0, INK);
            canvas.fill((area.left - 4.0, middle - 0.5), (area.left, middle + 0.5), FAINT);
        }
    }
    let bar =
        Area { left: area.right + 16.0, right: area.right + 34.0, bottom: area.top + tall.min(360.0) - 26.0, ..area };
    for y in (0..(bar.bottom - bar.top) as usize).map(|pixel| bar.top + pixel as f64) {
        canvas.fill((bar.left, y), (bar.right, y + 1.0), heat_colour((bar.bottom - y) / (bar.bottom - bar.top)));
    }
    for (share, text) in &axis.ticks {
        canvas.fill((bar.right, bar.y(*share) - 0.5), (bar.right + 4.0, bar.y(*share) + 0.5), FAINT);
        canvas.label(text, (bar.right + 8.0, bar.y(*share)), 0.0, INK);
    }
    canvas.fill((bar.left, bar.bottom + 14.0), (bar.right, bar.bottom + 26.0), FAINT);
    canvas.fill((bar.left + 1.0, bar.bottom + 15.0), (bar.right - 1.0, bar.bottom + 25.0), [255; 3]);
    canvas.label("no data", (bar.right + 8.0, bar.bottom + 20.0), 0.0, FAINT);
    per_row
}
