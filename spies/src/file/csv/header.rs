//! Finds the delimiter and the header among the first lines of a CSV file.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::cells::{Cell, split};
use crate::file::config::Options;
use crate::file::lines::Line;
use crate::file::number::{self, Mark, Numbers, Reading};
use crate::file::{is_reserved, text};

/// In order of preference, the last first.
const DELIMITERS: [u8; 4] = *b"|,;\t";

pub(super) enum Found {
    /// The header is the line at this position.
    Header(usize),
    /// The first line is a record.
    Headless,
    /// More lines will tell.
    Unsure,
}

/// The delimiter that Excel's `sep=` line gives.
pub(super) fn declared(line: &str) -> Option<u8> {
    let line = line.trim_end_matches(['\r', '\n']).trim_start_matches('"');
    let (word, rest) = line.split_at_checked(4)?;
    rest.bytes().next().filter(|byte| word.eq_ignore_ascii_case("sep=") && byte.is_ascii() && *byte != b'"')
}

/// Whether a row holds a number or a time, as a header does not.
pub(super) fn has_values(cells: &[Cell<'_>], options: &Options) -> bool {
    let is_value = |text| matches!(number::plain(text), Reading::Number(_)) || options.times.read(text).is_ok();
    cells.iter().any(|cell| cell.text.contains(|c: char| c.is_ascii_digit()) && is_value(&cell.text))
}

fn texts<'a>(cells: &'a [Cell<'_>]) -> impl Iterator<Item = &'a str> + Clone {
    cells.iter().map(|cell| cell.text.as_ref())
}

/// Whether a row that is not a record names the time column, and so starts a table with other columns.
pub(super) fn starts_table(cells: &[Cell<'_>], options: &Options) -> bool {
    let is_value = |cell: &Cell<'_>| !cell.quoted && has_values(std::slice::from_ref(cell), options);
    options.time.position(texts(cells)).is_some() && !cells.iter().any(is_value)
}

/// Makes one line of a header at the top whose names have line breaks in them, if it names the time column.
pub(super) fn rejoin(queue: &mut VecDeque<Line>, most: usize, options: &Options) {
    let mut quotes = 0;
    let closes = |line: &Line| {
        quotes += line.text.matches('"').count();
        quotes.is_multiple_of(2)
    };
    let Some(last @ 1..) = queue.iter().take(most).position(closes) else { return };
    let joined: String = queue.range(..=last).map(|line| &*line.text).collect();
    let mut delimiters = DELIMITERS.into_iter().chain(options.config.delimiter.map(|c| c as u8));
    if delimiters.any(|delimiter| split(&joined, delimiter).is_ok_and(|cells| starts_table(&cells, options))) {
        queue.drain(1..=last);
        queue[0].text = joined;
    }
}

/// The usual number of cells in the rows, and how many rows have it.
fn usual_width(rows: &[Vec<Cell<'_>>]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.len()).or_insert(0) += 1);
    counts.into_iter().filter(|&(width, _)| width > 0).max_by_key(|&(_, count)| count).unwrap_or((1, 0))
}

/// Whether the graph file makes the comma the decimal mark, and the lines have no other use for it.
fn commas_are_decimal(lines: &[&Line], options: &Options) -> bool {
    let numbers = Numbers { given: options.config.decimal, seen: None, delimiter: b';' };
    let agrees =
        |line: &&Line| !line.text.contains(',') || matches!(numbers.read(line.text.trim()), Reading::Number(_));
    numbers.given == Some(Mark::Comma)
        && options.config.columns.as_ref().is_none_or(|names| names.len() == 1)
        && lines.iter().all(agrees)
}

/// The delimiter, and where the table starts among one or more lines that are not blank.
///
/// `complete` says that no more lines will come.
pub(super) fn locate(lines: &[&Line], delimiter: Option<u8>, options: &Options, complete: bool) -> (u8, Found) {
    let cut = |delimiter| lines.iter().map(|line| split(&line.text, delimiter).unwrap_or_default()).collect();
    let delimiters = delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let spare_commas = delimiter.is_none() && commas_are_decimal(lines, options);
    let tried = delimiters.iter().filter(|&&delimiter| !spare_commas || delimiter != b',');
    let tables = tried.map(|&delimiter| -> (u8, Vec<Vec<Cell<'_>>>) { (delimiter, cut(delimiter)) });

    // A row that names the time or the host is the header, unless it is a note like `Host,cn1` above a wider one.
    let named = |rows: &[Vec<Cell<'_>>]| {
        let rank = |(at, row): (usize, &Vec<Cell<'_>>)| {
            let (time, host) = (options.time.position(texts(row)), options.host.position(texts(row)));
            let filled = texts(row).filter(|text| !text.is_empty()).count();
            let below = time.and_then(|time| rows.get(at + 1)?.get(time)).map(|cell| options.times.read(&cell.text));
            let sure = below.is_some_and(|time| time.is_ok()) || (time.is_some() && host.is_some());
            let likely = time.or(host).is_some() && !has_values(row, options);
            (sure || likely).then_some((sure, if sure { 0 } else { filled }, std::cmp::Reverse(at)))
        };
        rows.iter().enumerate().filter_map(rank).max()
    };
    let score = |(_, rows): &(u8, Vec<Vec<Cell<'_>>>)| {
        let (width, count) = usual_width(rows);
        // Decimal commas can split the records evenly, but not the header too.
        (named(rows), if width > 1 { count } else { 0 }, width)
    };
    let Some((delimiter, rows)) = tables.max_by_key(score) else { return (b',', Found::Unsure) };
    let (width, _) = usual_width(&rows);
    // With one column, nothing says what the delimiter is.
    let single = rows.iter().all(|row| row.len() <= 1) && delimiters.len() > 1;
    let usual = if spare_commas { b';' } else { b',' };
    let delimiter = if single { usual } else { delimiter };

    if options.config.columns.is_some() {
        return (delimiter, Found::Headless);
    }
    let full = |row: &Vec<Cell<'_>>| row.len() >= width && 2 * texts(row).filter(|t| !t.is_empty()).count() >= width;
    let title = |row: &Vec<Cell<'_>>| width > 1 && texts(row).skip(1).all(str::is_empty);
    let first_full = rows.iter().position(|row| full(row) && !title(row)).unwrap_or(0);
    let valued = |at: usize| rows.get(at).is_some_and(|row| full(row) && has_values(row, options));
    let found = match named(&rows) {
        Some((true, _, at)) => Found::Header(at.0),
        _ if rows.len() < 2 && !complete => Found::Unsure,
        Some((_, _, at)) if (0..rows.len()).position(valued) == Some(at.0 + 1) => Found::Header(at.0),
        _ if !has_values(&rows[first_full], options) => Found::Header(first_full),
        _ => {
            // Records that are too wide leave the header narrower than usual.
            let narrow = |at: &usize| rows[*at].len() < width && !has_values(&rows[*at], options);
            first_full.checked_sub(1).filter(narrow).map_or(Found::Headless, Found::Header)
        }
    };
    (delimiter, found)
}

/// The names in a header.
pub(super) fn names(cells: &[Cell<'_>]) -> Vec<String> {
    texts(cells).map(|name| text::unguarded(name).unwrap_or(name).trim().to_owned()).collect()
}

/// Gives each field a name of its own. The columns at `skip` are not fields.
pub(super) fn distinct(names: &[String], skip: [Option<usize>; 2]) -> Vec<String> {
    // Each name that is taken, with the number of columns that have asked for it.
    let mut taken: HashMap<String, usize> = names.iter().map(|name| (name.clone(), 0)).collect();
    let name = |(at, name): (usize, &String)| {
        let wanted = match name.as_str() {
            _ if skip.contains(&Some(at)) => return name.clone(),
            "" => format!("column_{}", at + 1),
            name if is_reserved(name) => format!("{name}_"),
            name => name.to_owned(),
        };
        loop {
            let asked = *taken.entry(wanted.clone()).and_modify(|asked| *asked += 1).or_insert(1);
            if asked == 1 {
                return wanted;
            }
            let numbered = format!("{wanted}_{asked}");
            if !taken.contains_key(&numbered) {
                taken.insert(numbered.clone(), 1);
                return numbered;
            }
        }
    };
    names.iter().enumerate().map(name).collect()
}
