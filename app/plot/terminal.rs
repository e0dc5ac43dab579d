//! A plot in characters: Braille dots for lines and half blocks for heat, or plain marks where there is no colour.

use super::axes::{Axis, period, time_ticks};
use super::{PALETTE, Panel, Rgb, Style, heat_colour, method, panels, shortened};
use crate::series::Chart;
use crate::show::columns;

/// The columns for the labels to the left of the axes. It is fixed, since the steps are chosen before they are read.
const GUTTER: usize = 14;
const MARKS: [char; 8] = ['*', 'o', '+', 'x', '#', '@', '%', '='];
/// From low to high. A gap is a space.
const SHADES: [char; 9] = ['.', ':', '-', '=', '+', '*', '#', '%', '@'];
const GREY: Rgb = [95, 95, 95];
/// The bit of each dot in a Braille character, by column and row.
const DOTS: [[u8; 4]; 2] = [[1, 2, 4, 64], [8, 16, 32, 128]];

/// What the terminal can show.
#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    pub height: usize,
    pub colour: bool,
    /// Whether it has more than 256 colours.
    pub true_colour: bool,
    pub unicode: bool,
}

impl Screen {
    /// The steps that fill its width.
    pub fn steps(&self, style: Style) -> usize {
        self.room() * if style == Style::Lines && self.unicode { 2 } else { 1 }
    }

    fn room(&self) -> usize {
        self.width.saturating_sub(GUTTER + 2).max(10)
    }

    /// `layer` is 38 for the text and 48 for its background.
    fn code(&self, layer: u8, [red, green, blue]: Rgb) -> String {
        let level = |value: u8| if value < 48 { 0 } else { (value.max(75) - 35) / 40 };
        match self.true_colour {
            true => format!("\x1b[{layer};2;{red};{green};{blue}m"),
            false => format!("\x1b[{layer};5;{}m", 16 + 36 * level(red) + 6 * level(green) + level(blue)),
        }
    }

    /// Black would vanish on a dark terminal, so it is the terminal's own colour.
    fn painted(&self, text: impl std::fmt::Display, colour: Rgb) -> String {
        if self.colour && colour != [0; 3] {
            format!("{}{text}\x1b[0m", self.code(38, colour))
        } else {
            text.to_string()
        }
    }

    fn row(&self, label: &str, cells: &str) -> String {
        let label = (2..GUTTER).rev().map(|most| shortened(label, most)).find(|label| columns(label) < GUTTER);
        let label = label.unwrap_or_default();
        let edge = [['|', '+'], ['│', '┤']][usize::from(self.unicode)][usize::from(!label.is_empty())];
        format!("{}{label} {edge}{}", " ".repeat(GUTTER - 1 - columns(&label)), cells.trim_end())
    }

    /// Entries side by side, in as many lines as they need. Each comes with its width.
    fn flowed(&self, entries: impl IntoIterator<Item = (String, usize)>, out: &mut Vec<String>) {
        let mut used = usize::MAX;
        for (entry, width) in entries {
            match out.last_mut().filter(|_| used.saturating_add(width + 3) <= self.room()) {
                Some(line) => (*line, used) = (format!("{line}   {entry}"), used + width + 3),
                None => {
                    out.push(format!("{:GUTTER$} {entry}", ""));
                    used = width;
                }
            }
        }
    }
}

/// The lines of text for a chart that has series.
pub fn terminal(chart: &Chart, style: Style, screen: Screen) -> Vec<String> {
    let (panels, mut out) = (panels(chart, style), Vec::new());
    let tall = (screen.height.saturating_sub(2) / panels.len()).saturating_sub(6).max(5);
    for panel in &panels {
        let (mut rows, mut legend) = (Vec::new(), Vec::new());
        let per_row = match style {
            Style::Lines => lines(panel, screen, tall.min(25), &mut rows, &mut legend),
            Style::Heatmap { .. } => heatmap(panel, style, screen, tall, &mut rows, &mut legend),
        };
        out.extend((!out.is_empty()).then(String::new));
        out.push(format!("{}  ({})", panel.title, method(chart, panel, style, per_row)));
        out.append(&mut rows);
        let (room, [corner, rule, tick]) =
            (screen.room(), if screen.unicode { ['└', '─', '┬'] } else { ['+', '-', '+'] });
        let (mut rule, mut labels) = (vec![rule; room], String::new());
        for (share, text) in time_ticks(&chart.grid, room) {
            let at = ((share * room as f64) as usize).min(room - 1);
            let start = (GUTTER + 1 + at - text.len() / 2).min(GUTTER + 2 + room - text.len());
            rule[at] = tick;
            labels = format!("{labels:start$}{text}");
        }
        out.extend([format!("{:GUTTER$}{corner}{}", "", String::from_iter(rule)), labels]);
        screen.flowed(legend, &mut out);
    }
    out.push(format!("{:GUTTER$} {}", "", period(&chart.grid)));
    out
}

/// Gives the number of series to a row, as [`heatmap`] does.
fn lines(
    panel: &Panel<'_>,
    screen: Screen,
    tall: usize,
    out: &mut Vec<String>,
    legend: &mut Vec<(String, usize)>,
) -> usize {
    let axis = Axis::new(panel.bounds(Style::Lines), panel.unit, (tall / 2).max(2));
    // Each tick is in the middle of a row.
    let parts = axis.ticks.len() - 1;
    let tall = ((tall - 1) / parts).max(1) * parts + 1;
    let braille = screen.unicode && (screen.colour || panel.lines.len() == 1);
    let (across, down) = if braille { (2, 4) } else { (1, 1) };
    let (room, steps) = (screen.room(), panel.lines[0].points.len());
    let y = |value: f64| ((1.0 - axis.share(value)) * ((tall - 1) * down) as f64).round() as usize + down / 2;
    let mut cells = vec![vec![(0u8, None); room]; tall];
    let mut ordered: Vec<_> = panel.lines.iter().collect();
    ordered.sort_by_key(|line| line.colour.map(std::cmp::Reverse));
    for line in ordered {
        let mut dot = |x: usize, y: usize| {
            // A character has one colour, so it shows only the dots of the last line in it.
            let cell = &mut cells[y / down][x / across];
            *cell = (if cell.1 == line.colour { cell.0 } else { 0 } | DOTS[x % across][y % down], line.colour);
        };
        let mut last = None;
        for (at, point) in line.points.iter().enumerate() {
            let (from, to) = (at * room * across / steps, (at + 1) * room * across / steps);
            if let Some(point) = point {
                let mean = y(point.mean);
                let joined = last.filter(|_| braille).unwrap_or(mean);
                (mean.min(joined + 1)..=mean.max(joined.saturating_sub(1))).for_each(|y| dot(from, y));
                (from..to).for_each(|x| dot(x, mean));
                // Only a spike is marked, since the whole range would hide the means.
                let far = [y(point.min), y(point.max)].into_iter().filter(|y| y.abs_diff(mean) * 6 > tall * down);
                far.for_each(|y| dot(from, y));
            }
            last = point.map(|point| y(point.mean));
        }
    }
    let ink = |dots: u8, colour: Option<usize>| {
        let mark = char::from_u32(0x2800 + u32::from(dots)).filter(|_| braille);
        screen.painted(mark.unwrap_or(colour.map_or('.', |at| MARKS[at])), colour.map_or(GREY, |at| PALETTE[at]))
    };
    for (at, row) in cells.iter().enumerate() {
        let pitch = (tall - 1) / parts;
        let label = if at % pitch == 0 { &axis.ticks[parts - at / pitch].1 } else { "" };
        let row: String =
            row.iter().map(|&(dots, colour)| if dots == 0 { " ".into() } else { ink(dots, colour) }).collect();
        out.push(screen.row(label, &row));
    }
    let entry = |(colour, text): (Option<usize>, String)| (format!("{} {text}", ink(255, colour)), columns(&text) + 2);
    legend.extend(panel.legend().into_iter().map(entry));
    1
}

fn heatmap(
    panel: &Panel<'_>,
    style: Style,
    screen: Screen,
    tall: usize,
    out: &mut Vec<String>,
    legend: &mut Vec<(String, usize)>,
) -> usize {
    let (axis, blocks) = (Axis::new(panel.bounds(style), panel.unit, 5), screen.colour && screen.unicode);
    let halves = if blocks && panel.lines.len() > tall { 2 } else { 1 };
    let ((rows, per_row), room) = (panel.rows(tall * halves, style), screen.room());
    let cell = |upper: Option<f64>, lower: Option<f64>| match (upper, lower) {
        (None, None) => " ".into(),
        (Some(share), _) if !blocks => SHADES[(share * (SHADES.len() - 1) as f64).round() as usize].to_string(),
        (Some(upper), Some(lower)) => screen.code(48, heat_colour(lower)) + &screen.painted('▀', heat_colour(upper)),
        (Some(upper), None) => screen.painted('▀', heat_colour(upper)),
        (None, Some(lower)) => screen.painted('▄', heat_colour(lower)),
    };
    for pair in rows.chunks(halves) {
        let share = |half: usize, x: usize| {
            let values = &pair.get(half)?.1;
            let first = x * values.len() / room;
            let within = &values[first..((x + 1) * values.len() / room).max(first + 1)];
            within.iter().flatten().map(|&value| axis.share(value)).reduce(f64::max)
        };
        let cells: String = (0..room).map(|x| cell(share(0, x), share(halves - 1, x))).collect();
        out.push(screen.row(pair[0].0, &cells));
    }
    let entry = |(share, text): &(f64, String)| {
        (format!("{} {text}", cell(Some(*share), Some(*share)).repeat(2)), columns(text) + 3)
    };
    legend.extend(axis.ticks.iter().map(entry).chain([("blank: no data".into(), 14)]));
    per_row
}
