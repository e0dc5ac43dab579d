//! Lines of styled text that never outgrow the terminal, and the bars on them.

use cairn_proto::text::printable;

use crate::show::columns;

/// What the terminal can show.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub width: usize,
    pub height: usize,
    pub colour: bool,
    pub unicode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ink {
    Plain,
    Strong,
    Faint,
    Title,
    Low,
    High,
    Full,
}

impl Ink {
    fn of_level(percent: f64) -> Ink {
        match percent {
            ..70.0 => Ink::Low,
            ..90.0 => Ink::High,
            _ => Ink::Full,
        }
    }

    /// The terminal's own palette, which suits its background.
    fn code(self) -> Option<&'static str> {
        match self {
            Ink::Plain => None,
            Ink::Strong => Some("1"),
            Ink::Faint => Some("2"),
            Ink::Title => Some("1;36"),
            Ink::Low => Some("32"),
            Ink::High => Some("33"),
            Ink::Full => Some("31"),
        }
    }
}

/// A line being written.
#[derive(Debug)]
pub struct Line {
    look: Look,
    text: String,
    used: usize,
}

impl Line {
    pub fn new(look: Look) -> Line {
        Line { look, text: String::new(), used: 0 }
    }

    /// The columns that are left.
    pub fn room(&self) -> usize {
        self.look.width.saturating_sub(self.used)
    }

    /// Adds `text` whole or not at all, because part of a number is a wrong number. Nothing follows what did not fit.
    pub fn put(mut self, ink: Ink, text: &str) -> Line {
        let text = printable(text);
        self.used += columns(&text);
        match ink.code().filter(|_| self.look.colour) {
            _ if self.used > self.look.width || text.is_empty() => {}
            Some(code) => self.text.extend(["\x1b[", code, "m", &text, "\x1b[0m"]),
            None => self.text.push_str(&text),
        }
        self
    }

    /// Adds a name in just `width` columns, with a mark if it had to be cut.
    pub fn name(self, ink: Ink, name: &str, width: usize) -> Line {
        let mut name: String = printable(name).chars().take(4 * width + 1).collect();
        if columns(&name) > width {
            while columns(&name) >= width && name.pop().is_some() {}
            name.push(if self.look.unicode { '…' } else { '~' });
        }
        let padding = " ".repeat(width.saturating_sub(columns(&name)));
        self.put(ink, &name).put(Ink::Plain, &padding)
    }

    pub fn bar(self, percent: Option<f64>, width: usize) -> Line {
        let percent = percent.unwrap_or(0.0).clamp(0.0, 100.0);
        let filled = (percent / 100.0 * width as f64).round() as usize;
        let (full, empty) = if self.look.unicode { ("■", "·") } else { ("#", ".") };
        self.put(Ink::of_level(percent), &full.repeat(filled)).put(Ink::Faint, &empty.repeat(width - filled))
    }

    /// Adds an upright bar, one column wide.
    pub fn spark(self, percent: Option<f64>) -> Line {
        let Some(percent) = percent else { return self.put(Ink::Faint, " ") };
        let steps = if self.look.unicode { "▁▂▃▄▅▆▇█" } else { "_.:-=+*#" };
        let step = steps.chars().nth((percent.clamp(0.0, 100.0) * 0.07).round() as usize).unwrap_or(' ');
        self.put(Ink::of_level(percent), step.encode_utf8(&mut [0; 4]))
    }

    pub fn finish(mut self) -> String {
        self.text.truncate(self.text.trim_end().len());
        self.text
    }
}
