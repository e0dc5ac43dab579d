//! Paints a picture as one SVG document, with its panels below each other and compared runs side by side.

use std::fmt::Write;

use cairn_proto::text::printable;

use super::Picture;
use super::scene::{Mark, Paint, Panel, Point, Shape, width_of};

const MARGIN: f32 = 24.0;
const MISSING: &str = "#9aa3b0";

fn escaped(text: &str) -> String {
    let lines = Vec::from_iter(text.lines().map(printable)).join("\n");
    lines.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// The page's `fabric-panel.js` does the same, as the pointer moves.
fn turned([x, y, z]: Point, turn: Option<[f32; 2]>) -> Point {
    let [(sin_yaw, cos_yaw), (sin_pitch, cos_pitch)] =
        turn.unwrap_or_default().map(|angle| angle.to_radians().sin_cos());
    let depth = z * cos_yaw - x * sin_yaw;
    [x * cos_yaw + z * sin_yaw, y * cos_pitch - depth * sin_pitch, depth * cos_pitch + y * sin_pitch]
}

fn element(mark: &Mark, [[x, y, _], [far_x, far_y, _]]: [Point; 2], shade: &dyn Fn(u8) -> String) -> String {
    let colour = match mark.paint {
        Paint::Shade(level) => &shade(level),
        Paint::Missing if mark.shape == Shape::Box => "url(#missing)",
        Paint::Missing => MISSING,
        Paint::Faded => "#eceef2",
        Paint::Clear => "none",
        Paint::Ink => "#1b2028",
        Paint::Faint => "#586272",
        Paint::Rule => "#d9dde4",
        Paint::Accent => "#0b62a8",
    };
    let (size, text, is_missing) = (mark.size, escaped(&mark.text), mark.paint == Paint::Missing);
    let (filled, stroked) = (format!(r#"fill="{colour}""#), |width: f32| {
        format!(r#"fill="none" stroke="{colour}" stroke-width="{width}""#)
    });
    let circle = format!(r#"cx="{x:.1}" cy="{y:.1}" r="{size:.1}""#);
    let (tag, attributes) = match mark.shape {
        Shape::Text => {
            return format!(
                r#"<text x="{:.1}" y="{y:.1}" dy=".35em" font-size="{size}" text-anchor="middle" {filled}>{text}</text>"#,
                (x + far_x) / 2.0
            );
        }
        Shape::Caption => {
            return format!(r#"<text x="{x:.1}" y="{y:.1}" dy=".35em" font-size="{size}" {filled}>{text}</text>"#);
        }
        Shape::Line => {
            let style = if is_missing { stroked(1.0) + r#" stroke-dasharray="3 3""# } else { stroked(size) };
            ("path", format!(r#"d="M{x:.1} {y:.1}L{far_x:.1} {far_y:.1}" {style}"#))
        }
        Shape::Box => {
            let style = if size > 0.0 { stroked(size) } else { filled };
            ("rect", format!(r#"x="{x:.1}" y="{y:.1}" width="{:.1}" height="{:.1}" {style}"#, far_x - x, far_y - y))
        }
        Shape::Dot if !is_missing => ("circle", format!("{circle} {filled}")),
        Shape::Dot | Shape::Ring => ("circle", format!("{circle} {}", stroked(1.0))),
    };
    if text.is_empty() {
        format!("<{tag} {attributes}/>")
    } else {
        format!("<{tag} {attributes}><title>{text}</title></{tag}>")
    }
}

/// Paints a panel with its corner at a place, and gives its size.
fn paint(out: &mut String, panel: &Panel, [left, top]: [f32; 2], shade: &dyn Fn(u8) -> String) -> [f32; 2] {
    let mut marks = Vec::from_iter(
        panel.marks.iter().map(|mark| (mark, [mark.at, mark.to].map(|point| turned(point, panel.turn)))),
    );
    marks.sort_by(|(_, a), (_, b)| (b[0][2] + b[1][2] + 0.0).total_cmp(&(a[0][2] + a[1][2] + 0.0)));
    let bound = |axis: usize, pick: fn(f32, f32) -> f32| {
        marks.iter().flat_map(|it| it.1).map(|point| point[axis]).reduce(pick).unwrap_or(0.0)
    };
    let [low, high] = [f32::min as fn(f32, f32) -> f32, f32::max].map(|pick| [bound(0, pick), bound(1, pick)]);
    _ = writeln!(out, r#"<g transform="translate({:.1} {:.1})">"#, left - low[0], top - low[1]);
    marks.iter().for_each(|(mark, ends)| _ = writeln!(out, "{}", element(mark, *ends, shade)));
    out.push_str("</g>\n");
    [high[0] - low[0], high[1] - low[1]]
}

/// `shade` gives the colour of a place on the scale, from 0 to 255.
pub fn svg(picture: &Picture, shade: &dyn Fn(u8) -> String) -> String {
    let (mut body, mut left, mut height) = (String::new(), MARGIN, 0.0_f32);
    for side in &picture.sides {
        let mut head = Panel::new("", "", "");
        head.caption(
            [0.0, 0.0],
            format!("{}{}", side.title, if side.simulated { " (simulated data)" } else { "" }),
            Paint::Ink,
        );
        for (row, [field, low, high]) in picture.scales.iter().enumerate() {
            let (y, x) = (24.0 * (row + 1) as f32, width_of(&format!("{field}: {low} ")));
            head.caption([0.0, y], format!("{field}: {low}"), Paint::Ink);
            (0..64).for_each(|step| {
                _ = head.cell([x + 3.0 * f32::from(step), y - 6.0], [3.5, 12.0], Paint::Shade(4 * step + step / 16))
            });
            head.caption(
                [x + 200.0, y],
                format!("{high}. Hatched or dashed: no data. Pale: filtered out."),
                Paint::Ink,
            );
        }
        let [mut width, mut top] = paint(&mut body, &head, [left, MARGIN], shade);
        for panel in &side.panels {
            top += 2.5 * MARGIN;
            _ = writeln!(
                body,
                r#"<text x="{left}" y="{top}" font-size="15" font-weight="bold">{}</text>"#,
                escaped(&panel.title)
            );
            let size = paint(&mut body, panel, [left, top + MARGIN], shade);
            (width, top) = (width.max(size[0]).max(1.4 * width_of(&panel.title)), top + size[1]);
        }
        (left, height) = (left + width + MARGIN, height.max(top + 2.0 * MARGIN));
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{left:.0}" height="{height:.0}" viewBox="0 0 {left:.0} {height:.0}" font-family="DejaVu Sans, sans-serif">
<defs><pattern id="missing" width="5" height="5" patternUnits="userSpaceOnUse"><path d="M0 5L5 0" stroke="{MISSING}"/></pattern></defs>
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#
    )
}
