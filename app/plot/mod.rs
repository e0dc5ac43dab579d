//! Draws a chart as lines or as a heat map, in a picture or on a terminal. This file decides what goes in each panel.

mod axes;
mod canvas;
mod picture;
mod terminal;
mod timeline;

use cairn_proto::text::printable;

pub use self::canvas::Format;
pub use self::picture::picture;
pub use self::terminal::{Screen, terminal};
pub use self::timeline::{Activity, Timeline};
use crate::series::{Chart, Point, Series};

type Rgb = [u8; 3];

/// Okabe and Ito's colours, which stay apart in the common kinds of colour blindness. The yellow is darkened.
const PALETTE: [Rgb; 8] = [
    [0, 114, 178],
    [230, 159, 0],
    [0, 158, 115],
    [213, 94, 0],
    [86, 180, 233],
    [204, 121, 167],
    [0, 0, 0],
    [214, 200, 40],
];
/// How many lines stand out when there are more than colours.
const PICKED: usize = 6;
/// The most characters of a name.
const MAX_LABEL: usize = 40;

/// What kind of plot to draw.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Lines,
    /// Coloured by each step's mean, or by its maximum.
    Heatmap {
        peak: bool,
    },
}

/// One set of axes.
struct Panel<'a> {
    /// The table and fields.
    title: String,
    unit: &'a str,
    lines: Vec<Line<'a>>,
}

struct Line<'a> {
    label: String,
    points: &'a [Option<Point>],
    /// Its place in the palette. A line without one is grey, and is only counted in the legend.
    colour: Option<usize>,
}

/// Text that is safe in a terminal and in XML, with its middle left out if it is long.
fn shortened(text: &str, most: usize) -> String {
    let chars: Vec<char> = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}").chars().collect();
    if chars.len() <= most {
        return chars.into_iter().collect();
    }
    let kept = most.saturating_sub(2);
    chars[..kept.div_ceil(2)].iter().chain(&['.', '.']).chain(&chars[chars.len() - kept / 2..]).collect()
}

/// A panel for each field. Lines of a single thing share a panel if they share a unit.
fn panels(chart: &Chart, style: Style) -> Vec<Panel<'_>> {
    let thing = |series: &Series| {
        let keys = series.keys.iter().map(|(_, value)| value.as_str());
        Vec::from_iter([series.host.as_str()].into_iter().chain(keys)).join(" ")
    };
    let mut groups: Vec<Vec<&Series>> = Vec::new();
    let shared = style == Style::Lines && chart.series.windows(2).all(|pair| thing(&pair[0]) == thing(&pair[1]));
    for series in &chart.series {
        let fits = |first: &Series| if shared { first.unit == series.unit } else { first.field == series.field };
        match groups.iter_mut().find(|group| fits(group[0])) {
            Some(group) => group.push(series),
            None => groups.push(vec![series]),
        }
    }
    // While there are colours enough, a thing has the same one in every panel.
    let mut things: Vec<String> = Vec::new();
    for name in chart.series.iter().map(thing) {
        if things.len() <= PALETTE.len() && !things.contains(&name) {
            things.push(name);
        }
    }
    let mut panels = Vec::new();
    for group in groups {
        let mut fields: Vec<&str> = group.iter().map(|series| series.field.as_str()).collect();
        fields.dedup();
        let peak = |at: usize| group[at].points.iter().flatten().map(|point| point.max).fold(f64::MIN, f64::max);
        let mut picked: Vec<(usize, f64)> = (0..group.len()).map(|at| (at, peak(at))).collect();
        if picked.len() > PALETTE.len() {
            picked.sort_by(|a, b| b.1.total_cmp(&a.1));
            picked.truncate(PICKED);
        }
        let lines = group.iter().enumerate().map(|(at, series)| Line {
            label: shortened(&if fields.len() > 1 { series.field.clone() } else { thing(series) }, MAX_LABEL),
            points: &series.points,
            colour: match fields.len() == 1 && things.len() <= PALETTE.len() {
                true => things.iter().position(|name| *name == thing(series)),
                false => picked.iter().position(|&(line, _)| line == at),
            },
        });
        let whose = if fields.len() > 1 { format!(" on {}", thing(group[0])) } else { String::new() };
        let title = shortened(&format!("{}: {}{whose}", chart.table, fields.join(", ")), 2 * MAX_LABEL);
        panels.push(Panel { title, unit: &group[0].unit, lines: lines.collect() });
    }
    panels
}

/// A label, and a value for each step.
type Row<'a> = (&'a str, Vec<Option<f64>>);

impl Panel<'_> {
    /// The least and greatest value that it draws.
    fn bounds(&self, style: Style) -> (f64, f64) {
        let ends = self.lines.iter().flat_map(|line| line.points.iter().flatten()).map(|point| match style {
            Style::Lines => (point.min, point.max),
            Style::Heatmap { .. } => (heat(point, style), heat(point, style)),
        });
        ends.fold((f64::MAX, f64::MIN), |all, one| (all.0.min(one.0), all.1.max(one.1)))
    }

    /// Each entry's colour and text. The grey lines have one entry between them.
    fn legend(&self) -> Vec<(Option<usize>, String)> {
        let mut entries: Vec<_> = self.lines.iter().filter(|line| line.colour.is_some()).collect();
        entries.sort_by_key(|line| line.colour);
        let others = self.lines.len() - entries.len();
        let others = (others > 0).then(|| (None, format!("{others} others")));
        entries.into_iter().map(|line| (line.colour, line.label.clone())).chain(others).collect()
    }

    /// At most `most` rows, each with its first line's label. Lines that must share a row give it their highest value.
    fn rows(&self, most: usize, style: Style) -> (Vec<Row<'_>>, usize) {
        let each = self.lines.len().div_ceil(most.max(1));
        let rows = self.lines.chunks(each).map(|lines| {
            let at =
                |step: usize| lines.iter().filter_map(|line| Some(heat(&line.points[step]?, style))).reduce(f64::max);
            (lines[0].label.as_str(), (0..lines[0].points.len()).map(at).collect())
        });
        (rows.collect(), each)
    }
}

fn heat(point: &Point, style: Style) -> f64 {
    if style == (Style::Heatmap { peak: true }) { point.max } else { point.mean }
}

/// Viridis, which grows lighter all the way, for a share from 0 to 1.
pub fn heat_colour(share: f64) -> Rgb {
    /// More shades cannot be told apart, and make an SVG larger.
    const SHADES: f64 = 63.0;
    let colour = plotters::style::colors::colormaps::ViridisRGB::get_color((share * SHADES).round() / SHADES);
    [colour.0, colour.1, colour.2]
}

/// What a value in the plot is.
fn method(chart: &Chart, panel: &Panel<'_>, style: Style, per_row: usize) -> String {
    let step = crate::quantity::quantity(chart.grid.step.as_millis() as f64, "ms").replace(".0 ", " ");
    let what = match style {
        Style::Lines => "mean and range",
        Style::Heatmap { peak: true } => "maximum",
        Style::Heatmap { peak: false } => "mean",
    };
    let rows = if per_row > 1 { format!(", highest of {per_row} series a row") } else { String::new() };
    let named = if style == Style::Lines && panel.lines.len() > PALETTE.len() { ", highest peaks named" } else { "" };
    format!("{what} of each {step}{rows}{named}")
}
