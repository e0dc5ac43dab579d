//! Decides what each cell under a header means, since CSV has no types of its own.

use std::time::Duration;

use cairn_proto::{Role, Type, Value};

use super::cells::{Cell, quotes_matter};
use super::{header, ldms};
use crate::file::config::Options;
use crate::file::number::{self, Mark, Numbers, Reading};
use crate::file::{Reader, json, shown, text};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Unknown,
    Numbers,
    Text,
}

struct Column {
    name: String,
    content: Content,
    pinned: Option<Type>,
    key: bool,
    /// A column with no name is a field only from its first value on, so that a separator at the end adds none.
    used: bool,
}

pub(super) struct Columns {
    /// As the file spells them.
    header: Vec<String>,
    columns: Vec<Column>,
    time: Option<usize>,
    host: Option<usize>,
    /// In a file of LDMS, the column that names the host if no other does. It stays a field too.
    producer: Option<usize>,
    /// A record may leave out the unnamed columns at the end.
    least: usize,
    pub numbers: Numbers,
}

/// What a cell looks like, on its own.
enum Look<'a> {
    Missing,
    /// Null among numbers, and a word among words.
    NoNumber,
    /// Text by its quotes or its apostrophe.
    Marked(&'a str),
    /// A truth value or an array.
    Typed(Value<'a>),
    Numeric(Reading),
}

fn look<'a>(cell: &'a Cell<'_>, quotes_matter: bool, numbers: &Numbers) -> Look<'a> {
    if let Some(text) = text::unguarded(&cell.text) {
        return Look::Marked(text);
    }
    if let Some(array) = json::array(&cell.text) {
        return Look::Typed(array);
    }
    let bare = cell.text.trim();
    let marked = cell.quoted && quotes_matter;
    match numbers.read(bare) {
        // A decimal comma may be all that the quotes are for.
        reading @ (Reading::Number(_) | Reading::Ambiguous) if !marked || bare.contains(',') => Look::Numeric(reading),
        _ if marked => Look::Marked(&cell.text),
        _ if text::is_missing(bare) => Look::Missing,
        _ if text::is_no_number(bare) => Look::NoNumber,
        reading => text::truth(bare).map_or(Look::Numeric(reading), |truth| Look::Typed(truth.into())),
    }
}

impl Column {
    /// The cell's value, and what the column holds if the record is accepted.
    fn read<'a>(&self, cell: &'a Cell<'_>, look: Look<'a>) -> Result<(Value<'a>, Content), String> {
        let word = || Value::from(cell.text.as_ref());
        let misfit = |why: &str| {
            let name = shown(&self.name);
            Err(format!(
                "`{}` in `{name}` {why} `types = {{ {name:?} = \"string\" }}` if it is text",
                shown(&cell.text)
            ))
        };
        let value = match (look, self.content) {
            (Look::Marked(""), Content::Numbers) => Value::Null,
            (Look::Marked(text), _) => text.into(),
            _ if self.pinned == Some(Type::Str) && !cell.text.is_empty() => word(),
            (Look::Missing, _) => Value::Null,
            (_, Content::Text) => word(),
            (Look::NoNumber, _) => Value::Null,
            (Look::Typed(value), _) => value,
            (Look::Numeric(Reading::Number(value)), _) => return Ok((value, Content::Numbers)),
            (Look::Numeric(Reading::Ambiguous), _) if !self.key => {
                return misfit("is ambiguous; set `decimal = \".\"` or `decimal = \",\"` if it is a number, or");
            }
            _ if self.pinned.is_some() => word(),
            (Look::Numeric(Reading::Other), Content::Numbers) if !self.key => {
                return misfit("is not a number, as the others there are; set");
            }
            // One id does not make text of all the numbers that follow it.
            (Look::Numeric(_), Content::Numbers) if !self.key => word(),
            (Look::Numeric(_), _) => return Ok((word(), Content::Text)),
        };
        Ok((value, self.content))
    }
}

impl Columns {
    /// # Errors
    /// If a column that the graph file names for the time or the host is not there.
    pub(super) fn new(header: Vec<String>, delimiter: u8, options: &Options) -> Result<Columns, String> {
        let (ldms_time, producer) = ldms::stamp_columns(&header).unzip();
        let time = options.time.find(header.iter().map(String::as_str))?.or(ldms_time);
        let host = options.host.find(header.iter().map(String::as_str))?;
        let column = |(name, spelled): (String, &String)| Column {
            content: Content::Unknown,
            pinned: options.typing.types.get(&name).copied(),
            key: options.typing.role(&name) == Role::Key,
            used: !spelled.is_empty(),
            name,
        };
        let columns = header::distinct(&header, [time, host]).into_iter().zip(&header).map(column).collect();
        let least = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let numbers = Numbers { given: options.config.decimal, seen: None, delimiter };
        Ok(Columns { header, columns, time, host, producer, least, numbers })
    }

    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub(super) fn is_header(&self, cells: &[Cell<'_>]) -> bool {
        cells.len() == self.header.len() && cells.iter().zip(&self.header).all(|(cell, name)| cell.text.trim() == name)
    }

    pub(super) fn fits(&self, cells: &[Cell<'_>]) -> bool {
        cells.len() >= self.least && cells.iter().skip(self.width()).all(|cell| cell.text.is_empty())
    }

    /// Learns from the first records what the columns hold, so that one odd cell at the top does not decide that.
    pub(super) fn survey(&mut self, mut rows: Vec<Vec<Cell<'_>>>, options: &Options) {
        rows.retain(|row| self.fits(row) && self.time.is_none_or(|at| options.times.read(&row[at].text).is_ok()));
        let cells = || rows.iter().flat_map(|row| row.iter().enumerate()).filter(|(at, _)| Some(*at) != self.host);
        let marks: Vec<Mark> = cells().filter_map(|(_, cell)| number::mark_of(&cell.text)).collect();
        let agreed = marks.first().copied().filter(|first| marks.iter().all(|mark| mark == first));
        // In a file of commas, `"0,1"` may well be a list.
        self.numbers.seen = agreed.filter(|_| self.numbers.delimiter != b',');

        let mut counts = vec![(0, 0, false); self.width()];
        for row in &rows {
            let quotes_matter = quotes_matter(row);
            for (cell, (numbers, words, ids)) in row.iter().zip(&mut counts) {
                match look(cell, quotes_matter, &self.numbers) {
                    Look::Numeric(Reading::Number(_) | Reading::Ambiguous) => *numbers += 1,
                    Look::Numeric(Reading::Other) | Look::Marked(_) => *words += 1,
                    Look::Numeric(Reading::Id) => *ids = true,
                    _ => {}
                }
            }
        }
        for (column, (numbers, words, ids)) in self.columns.iter_mut().zip(counts).filter(|(c, _)| c.pinned.is_none()) {
            if ids || words > numbers || (column.key && words > 0) {
                column.content = Content::Text;
            } else if numbers > words {
                column.content = Content::Numbers;
            }
        }
    }

    pub(super) fn read(&mut self, cells: &[Cell<'_>], reader: &mut Reader<'_>) -> Result<(), String> {
        if !self.fits(cells) {
            let (found, wanted) = (cells.len(), self.width());
            let plural = if found == 1 { "" } else { "s" };
            let are_digits = cells.iter().all(|cell| cell.text.ends_with(|c: char| c.is_ascii_digit()));
            let may_be_one = (found, wanted, self.numbers.delimiter) == (2, 1, b',') && are_digits;
            let advice = if may_be_one { "; set `decimal = \",\"` if it is one number" } else { "" };
            return Err(format!("the line has {found} cell{plural}, and the header has {wanted}{advice}"));
        }
        let text = |at: Option<usize>| at.map(|at| text::unguarded(&cells[at].text).unwrap_or(&cells[at].text));
        let mut stamp = reader.stamp(text(self.time), text(self.host.or(self.producer)))?;
        if self.producer.is_some() && self.time == Some(0) && self.header[0] == "#Time_msec" {
            stamp.time = stamp.time
                + Duration::from_micros(cells[1].text.trim().parse().ok().filter(|&rest| rest < 1000).unwrap_or(0));
        }
        let (quotes_matter, mut changes) = (quotes_matter(cells), Vec::new());
        let mut fields = Vec::with_capacity(cells.len());
        for (at, (column, cell)) in self.columns.iter().zip(cells).enumerate() {
            if [self.time, self.host].contains(&Some(at)) || (!column.used && cell.text.is_empty()) {
                continue;
            }
            let (value, content) = column.read(cell, look(cell, quotes_matter, &self.numbers))?;
            fields.push((column.name.as_str(), value));
            if content != column.content || !column.used {
                changes.push((at, content));
            }
        }
        if self.producer.is_some() {
            ldms::apply_flags(&mut fields);
        }
        reader.options.config.arrays.iter().for_each(|name| ldms::gather(&mut fields, name));
        reader.table.push(&reader.options.typing, stamp, &mut fields)?;
        for (at, content) in changes {
            (self.columns[at].content, self.columns[at].used) = (content, true);
        }
        Ok(())
    }
}
