//! Reads numbers as spreadsheets in many countries write them, and tells them from ids.

use cairn_proto::Value;
use serde::Deserialize;

/// The mark between the whole part and the fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) enum Mark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

/// What a cell is, as a number.
#[derive(Debug, PartialEq)]
pub(super) enum Reading {
    Number(Value<'static>),
    /// Digits that a number would not keep: there are zeros in front, or too many.
    Id,
    /// Its value depends on the decimal mark, which is not known.
    Ambiguous,
    Other,
}

/// What is known about how a file writes numbers.
#[derive(Clone, Copy)]
pub(super) struct Numbers {
    pub given: Option<Mark>,
    /// The mark that the file has been seen to use.
    pub seen: Option<Mark>,
    pub delimiter: u8,
}

/// A number as programs write it.
pub(super) fn plain(text: &str) -> Reading {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text).as_bytes();
    let value = match digits {
        [b'0', b'0'..=b'9', ..] if digits.iter().all(u8::is_ascii_digit) => return Reading::Id,
        [b'0', b'0'..=b'9', ..] => None,
        [_, ..] if digits.iter().all(u8::is_ascii_digit) => {
            let whole = text.parse().map(Value::I64).or_else(|_| text.parse().map(Value::U64));
            return whole.map_or(Reading::Id, Reading::Number);
        }
        [b'0'..=b'9' | b'.', ..] => text.parse::<f64>().ok().filter(|n| n.is_finite()).map(Value::F64),
        _ => None,
    };
    value.map_or(Reading::Other, Reading::Number)
}

/// The cell's value if `mark` is the decimal mark, and the other one or a fixed space groups thousands.
fn with_mark(text: &str, mark: Mark) -> Option<Value<'static>> {
    let (decimal, group) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = text.split_once(decimal).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<&str> = whole.split([group, '\u{a0}', '\u{202f}', '\u{2009}']).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let first = first.trim_start_matches(['-', '+']);
        if !(1..=3).contains(&first.len()) || first.starts_with('0') || rest.iter().any(|group| group.len() != 3) {
            return None;
        }
    }
    let tidy = groups.concat() + &fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default();
    if let Reading::Number(value) = plain(&tidy) { Some(value) } else { None }
}

/// The decimal mark that a cell gives away, if it does.
pub(super) fn mark_of(text: &str) -> Option<Mark> {
    match (with_mark(text, Mark::Point), with_mark(text, Mark::Comma)) {
        (Some(Value::F64(_)), None) => Some(Mark::Point),
        (None, Some(Value::F64(_))) => Some(Mark::Comma),
        _ => None,
    }
}

impl Numbers {
    pub(super) fn read(&self, text: &str) -> Reading {
        if let Some(size) = text.strip_prefix('\u{2212}').filter(|size| size.starts_with(|c: char| c.is_ascii_digit()))
        {
            return self.read(&format!("-{size}"));
        }
        // Semicolons are how spreadsheets save CSV where the comma is the decimal mark.
        let mark = self.given.or(self.seen);
        let points_are_decimal = mark.map_or(self.delimiter != b';', |mark| mark == Mark::Point);
        match plain(text) {
            Reading::Number(Value::F64(_)) if !points_are_decimal => {}
            Reading::Other if text.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '+') => {}
            settled => return settled,
        }
        if let Some(value) = self.given.and_then(|mark| with_mark(text, mark)) {
            return Reading::Number(value);
        }
        let commas_are_decimal = mark.map_or(self.delimiter != b',', |mark| mark == Mark::Comma);
        let (point, comma) = (text.contains('.'), text.contains(','));
        match (with_mark(text, Mark::Point), with_mark(text, Mark::Comma)) {
            (Some(one), Some(other)) if one == other => Reading::Number(one),
            (Some(_), Some(value)) if comma && mark == Some(Mark::Comma) => Reading::Number(value),
            (Some(value @ Value::F64(_)), None) => Reading::Number(value),
            (None, Some(value @ Value::F64(_))) if self.given.is_none() && (point || commas_are_decimal) => {
                Reading::Number(value)
            }
            // Versions and addresses look like thousands.
            (None, Some(_)) if !comma && mark != Some(Mark::Comma) => Reading::Other,
            (None, None) => Reading::Other,
            _ if self.given.is_some() => Reading::Other,
            _ => Reading::Ambiguous,
        }
    }
}
