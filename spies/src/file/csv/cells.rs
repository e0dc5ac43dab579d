//! Splits a CSV record into cells.
//!
//! The `csv` crate does not say whether a cell was quoted, which tells `"123"` from `123`, and it lets a stray quote
//! swallow the lines that follow.

use std::borrow::Cow;

use cairn_proto::MAX_FIELDS;

/// The most cells in a record: its fields, its time and its host.
const MAX_CELLS: usize = MAX_FIELDS + 2;

pub(super) struct Cell<'a> {
    pub text: Cow<'a, str>,
    pub quoted: bool,
}

pub(super) enum Misfit {
    /// The text ends inside quotes, after this many whole cells.
    Open(usize),
    Broken(String),
}

/// Spaces round a cell are dropped, unless they are inside its quotes. With a space as the delimiter, a run is one.
pub(super) fn split(record: &str, delimiter: u8) -> Result<Vec<Cell<'_>>, Misfit> {
    let delimiter = char::from(delimiter);
    let padding = |c: char| (c.is_whitespace() && (c != delimiter || c == ' ')) || c == '\u{feff}';
    let (mut cells, mut rest) = (Vec::new(), record.trim_end_matches(padding));
    while cells.len() < MAX_CELLS {
        rest = rest.trim_start_matches(padding);
        let quoted = match rest.strip_prefix('"') {
            Some(inside) => {
                let end = closing_quote(inside).ok_or(Misfit::Open(cells.len()))?;
                rest = &inside[end + 1..];
                Some(&inside[..end])
            }
            None => None,
        };
        let (bare, next) = rest.split_once(delimiter).map_or((rest, None), |(bare, next)| (bare, Some(next)));
        cells.push(match (quoted, bare.trim_end()) {
            (None, bare) => Cell { text: bare.into(), quoted: false },
            (Some(text), "") if text.contains('"') => Cell { text: text.replace("\"\"", "\"").into(), quoted: true },
            (Some(text), "") => Cell { text: text.into(), quoted: true },
            _ => return Err(Misfit::Broken(format!("cell {} goes on after its closing quote", cells.len() + 1))),
        });
        let Some(next) = next else { return Ok(cells) };
        rest = next;
    }
    Err(Misfit::Broken(format!("the line has more than {MAX_CELLS} cells")))
}

fn closing_quote(inside: &str) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + inside[from..].find('"')?;
        if !inside[at + 1..].starts_with('"') {
            return Some(at);
        }
        from = at + 2;
    }
}

/// Whether quotes mark text in this record. They say nothing where every cell has them.
pub(super) fn quotes_matter(cells: &[Cell<'_>]) -> bool {
    cells.iter().any(|cell| !cell.quoted && !cell.text.is_empty())
}
