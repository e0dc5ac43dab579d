//! Marks. Their units are about a pixel, with y growing downward.

use serde::Serialize;

pub(super) type Point = [f32; 3];
/// The settings that a click changes. An empty value removes one.
pub(super) type Go = Vec<(&'static str, String)>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Shape {
    /// `size` wide.
    Line,
    /// Between two corners. With a `size` it is an outline.
    Box,
    /// With the radius `size`.
    Dot,
    Ring,
    /// `text`, `size` high, in the middle of a line about as long as it.
    Text,
    /// The same, from the start of that line.
    Caption,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Paint {
    /// No value is known.
    Missing,
    /// It is outside the filter.
    Faded,
    /// It is not painted, and only takes the pointer.
    Clear,
    Ink,
    Faint,
    Rule,
    Accent,
    /// A place on the colour scale, from 0 to 255.
    #[serde(untagged)]
    Shade(u8),
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Mark {
    pub shape: Shape,
    pub at: Point,
    pub to: Point,
    pub size: f32,
    pub paint: Paint,
    /// For all but a text, the lines of its tooltip.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub go: Go,
    /// For a click with Shift.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also: Go,
}

impl Mark {
    pub fn tip(&mut self, text: String) -> &mut Mark {
        self.text = text;
        self
    }

    pub fn go<const N: usize>(&mut self, go: [(&'static str, &dyn ToString); N]) -> &mut Mark {
        self.go = go.into_iter().map(|(name, value)| (name, value.to_string())).collect();
        self
    }
}

/// One picture.
#[derive(Clone, Debug, Serialize)]
pub struct Panel {
    /// What it is, whatever it shows.
    pub name: &'static str,
    /// What it shows.
    pub title: String,
    pub(super) note: &'static str,
    /// If it can be rotated, the degrees around the upright axis and then around the level one.
    pub(super) turn: Option<[f32; 2]>,
    pub(super) marks: Vec<Mark>,
}

/// A setting with a list of values.
#[derive(Clone, Debug, Serialize)]
pub struct Menu {
    pub(super) name: &'static str,
    pub(super) label: &'static str,
    /// Values and their texts.
    pub(super) options: Vec<[String; 2]>,
    pub(super) chosen: String,
}

pub(super) const LETTER: f32 = 12.0;

pub(super) fn width_of(text: &str) -> f32 {
    0.62 * LETTER * text.chars().count() as f32
}

impl Panel {
    pub(super) fn new(name: &'static str, title: impl Into<String>, note: &'static str) -> Panel {
        Panel { name, title: title.into(), note, turn: None, marks: Vec::new() }
    }

    pub(super) fn add(&mut self, shape: Shape, at: Point, to: Point, size: f32, paint: Paint) -> &mut Mark {
        let [at, to] = [at, to].map(|point| point.map(|part| (part * 10.0).round() / 10.0));
        self.marks.push_mut(Mark { shape, at, to, size, paint, text: String::new(), go: Go::new(), also: Go::new() })
    }

    pub(super) fn cell(&mut self, [x, y]: [f32; 2], [width, height]: [f32; 2], paint: Paint) -> &mut Mark {
        self.add(Shape::Box, [x, y, 0.0], [x + width, y + height, 0.0], 0.0, paint)
    }

    /// Marks a cell as the chosen one.
    pub(super) fn outline(&mut self, [x, y]: [f32; 2], [width, height]: [f32; 2]) {
        self.cell([x - 1.0, y - 1.0], [width + 2.0, height + 2.0], Paint::Accent).size = 2.5;
        // The scale has that colour too.
        self.cell([x + 0.7, y + 0.7], [width - 1.4, height - 1.4], Paint::Rule).size = 1.2;
    }

    /// A text with its middle at a place.
    pub(super) fn label(&mut self, [x, y]: [f32; 2], text: impl ToString, paint: Paint) -> &mut Mark {
        let (text, half) = (text.to_string(), width_of(&text.to_string()) / 2.0);
        self.add(Shape::Text, [x - half, y, 0.0], [x + half, y, 0.0], LETTER, paint).tip(text)
    }

    /// A text that starts at a place.
    pub(super) fn caption(&mut self, [x, y]: [f32; 2], text: impl ToString, paint: Paint) {
        let mark = self.label([x + width_of(&text.to_string()) / 2.0, y], text, paint);
        mark.shape = Shape::Caption;
    }
}
