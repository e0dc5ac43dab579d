//! Reads CSV line by line: first the header, then records, which may run over several lines.

mod cells;
mod columns;
mod header;
mod ldms;

use std::collections::VecDeque;

use cells::{Misfit, split};
use columns::Columns;
use header::Found;

use super::Reader;
use super::lines::{Line, MAX_RECORD_BYTES};

/// The most lines that are searched for the header, and then for what the columns hold.
const SURVEYED_LINES: usize = 200;
/// The most lines that one record may run over.
const MAX_RECORD_LINES: usize = 10_000;

#[derive(Default)]
pub(super) struct Csv {
    /// The lines that have not been read yet.
    queue: VecDeque<Line>,
    /// How far a record with an open quote reaches into the queue.
    open: Option<Open>,
    columns: Option<Columns>,
    /// The columns of the file before a rotation, which serve if the new one has no header.
    former: Option<Columns>,
}

#[derive(Clone, Copy)]
struct Open {
    lines: usize,
    bytes: usize,
    cells: usize,
}

impl Csv {
    /// Expects the start of another file.
    pub(super) fn restart(&mut self) {
        self.former = self.columns.take().or(self.former.take());
    }

    /// Reads every record that is whole. `last` says that no more lines will come for now.
    ///
    /// # Errors
    /// If the file has no header that fits the graph file.
    pub(super) fn feed(&mut self, lines: Vec<Line>, last: bool, reader: &mut Reader<'_>) -> Result<(), String> {
        self.queue.extend(lines);
        if self.columns.is_none() {
            self.start(last, reader)?;
        }
        while let Some(mut columns) = self.columns.take() {
            let more = self.next(&mut columns, last, reader);
            self.columns = Some(columns);
            if !more? {
                break;
            }
        }
        Ok(())
    }

    /// Finds the header, if enough lines have come.
    fn start(&mut self, last: bool, reader: &mut Reader<'_>) -> Result<(), String> {
        let options = reader.options;
        let is_filler = |line: &Line| line.is_blank() || line.text.trim_matches(|c| ",;\t \r\n".contains(c)).is_empty();
        if self.queue.iter().all(is_filler) {
            self.queue.clear();
        }
        header::rejoin(&mut self.queue, SURVEYED_LINES, options);
        let mut lines: Vec<&Line> = self.queue.iter().filter(|line| !is_filler(line)).take(SURVEYED_LINES).collect();
        let declared = lines.first().and_then(|line| header::declared(&line.text));
        lines.drain(..usize::from(declared.is_some()));
        let complete = last || self.queue.len() > SURVEYED_LINES;
        let Some(first) = lines.first().map(|line| line.number) else {
            self.queue.retain(|line| !last && !is_filler(line));
            return Ok(());
        };
        let delimiter = options.config.delimiter.map(|c| c as u8).or(declared);
        let (delimiter, found) = header::locate(&lines, delimiter, options, complete);
        let (names, start) = match (found, &options.config.columns) {
            (Found::Unsure, _) => return Ok(()),
            (Found::Headless, Some(names)) => (names.clone(), first),
            (Found::Headless, None) => {
                let advice = "name the columns with `columns = [...]`";
                let headless = || format!("the table starts with values, and not with a header; {advice}");
                self.columns = Some(self.former.take().ok_or_else(headless)?);
                return Ok(());
            }
            (Found::Header(at), _) => {
                let (number, cells) = (lines[at].number, split(&lines[at].text, delimiter));
                let cells = cells.map_err(|misfit| format!("line {number} is no header: {}", explain(misfit)))?;
                // A title is passed over, but what looks like a record is not dropped unseen.
                for line in &lines[..at] {
                    let above = split(&line.text, delimiter).unwrap_or_default();
                    let filled = above.iter().filter(|cell| !cell.text.is_empty()).count();
                    if filled >= cells.len().max(3) && header::has_values(&above, options) {
                        reader.flaws.push((line.number, format!("the line comes before the header, on line {number}")));
                    }
                }
                (header::names(&cells), number + 1)
            }
        };
        self.queue.retain(|line| line.number >= start);
        let columns = self.adopt(names, delimiter, reader)?;
        options.check_header(&columns.names())?;
        self.columns = Some(columns);
        Ok(())
    }

    /// The columns for the records at the front of the queue.
    fn adopt(&self, names: Vec<String>, delimiter: u8, reader: &mut Reader<'_>) -> Result<Columns, String> {
        let mut columns = Columns::new(names, delimiter, reader.options)?;
        let rows = self.queue.iter().take(SURVEYED_LINES).filter_map(|line| split(&line.text, delimiter).ok());
        columns.survey(rows.take_while(|row| !header::starts_table(row, reader.options)).collect(), reader.options);
        reader.table.restart();
        Ok(columns)
    }

    /// Reads or rejects the record at the front of the queue. Says whether there was a whole one.
    fn next(&mut self, columns: &mut Columns, last: bool, reader: &mut Reader<'_>) -> Result<bool, String> {
        let delimiter = columns.numbers.delimiter;
        let Some(first) = self.queue.pop_front() else { return Ok(false) };
        if first.is_blank() {
            return Ok(true);
        }
        let joined: String;
        let cells = match split(&first.text, delimiter) {
            Err(Misfit::Open(cells)) => {
                let open = self.open.take().unwrap_or(Open { lines: 0, bytes: first.text.len(), cells });
                let more = match self.reach(open, columns) {
                    Ok(more) => more,
                    Err(open) if !last => {
                        self.open = Some(open);
                        self.queue.push_front(first);
                        return Ok(false);
                    }
                    Err(_) => 0,
                };
                joined = std::iter::once(&first).chain(self.queue.range(..more)).map(|line| &*line.text).collect();
                // If these lines make no record the quote was a stray one, and they are read again on their own.
                let cells = split(&joined, delimiter).ok().filter(|cells| columns.fits(cells));
                cells.inspect(|_| drop(self.queue.drain(..more))).ok_or(Misfit::Open(0))
            }
            whole => whole,
        };
        let read = match cells {
            Err(misfit) => Err(explain(misfit)),
            Ok(cells) if cells.iter().all(|cell| cell.text.is_empty()) || columns.is_header(&cells) => Ok(()),
            Ok(cells) => match columns.read(&cells, reader) {
                Err(_) if header::starts_table(&cells, reader.options) => {
                    *columns = self.adopt(header::names(&cells), delimiter, reader)?;
                    Ok(())
                }
                read => read,
            },
        };
        reader.flaws.extend(read.err().map(|why| (first.number, why)));
        Ok(true)
    }

    /// How many more lines belong to a record with an open quote, which is none if it cannot be one record.
    /// The error says how far it has got, if the queue ends first.
    fn reach(&self, mut open: Open, columns: &Columns) -> Result<usize, Open> {
        while open.cells < columns.width() && open.lines < MAX_RECORD_LINES && open.bytes <= MAX_RECORD_BYTES {
            let line = self.queue.get(open.lines).ok_or(open)?;
            (open.lines, open.bytes) = (open.lines + 1, open.bytes + line.text.len());
            match split(&format!("\"{}", line.text), columns.numbers.delimiter) {
                Err(Misfit::Open(cells)) => open.cells += cells,
                _ => return Ok(open.lines),
            }
        }
        Ok(0)
    }
}

fn explain(misfit: Misfit) -> String {
    match misfit {
        Misfit::Open(_) => "a quote is never closed".into(),
        Misfit::Broken(why) => why,
    }
}
