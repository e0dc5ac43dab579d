//! Prints records for people to read, or as JSON Lines.

use std::collections::HashMap;
use std::io::{self, Write};

use cairn_proto::text::{printable, quoted};
use cairn_proto::{Batch, Field, Record, Role, SchemaId, Time, Value};
use serde_json::Value as Json;

use crate::quantity::quantity;

/// A lone record with more fields than this is a list and not a table.
const WIDE: usize = 12;
/// The most tables whose column widths are remembered.
const MAX_TABLES: usize = 256;
/// The widest that a column is padded to. A longer value is still printed whole.
const MAX_PADDING: usize = 48;

/// Prints batch after batch. A table goes on under its heading until the schema changes or a column has to grow.
#[derive(Debug)]
pub struct Printer {
    json: bool,
    /// The table that was printed last.
    open: Option<SchemaId>,
    widths: HashMap<SchemaId, Vec<usize>>,
    started: bool,
}

impl Printer {
    /// A printer of tables, or of one flat JSON object a line.
    pub fn new(json: bool) -> Printer {
        Printer { json, open: None, widths: HashMap::new(), started: false }
    }

    /// Prints every record of `batch`. It does not flush.
    pub fn print(&mut self, batch: &Batch, out: &mut impl Write) -> io::Result<()> {
        if self.json {
            return batch.records().try_for_each(|record| writeln!(out, "{record}"));
        }
        // Records with keys come in varying numbers, and should not change their form when there is just one.
        let schema = batch.schema();
        match batch.len() {
            0 => Ok(()),
            1 if schema.fields().len() > WIDE && schema.keys().next().is_none() => self.list(batch.record(0), out),
            _ => self.table(batch, out),
        }
    }

    fn separate(&mut self, out: &mut impl Write) -> io::Result<()> {
        if std::mem::replace(&mut self.started, true) { writeln!(out) } else { Ok(()) }
    }

    fn list(&mut self, record: Record<'_>, out: &mut impl Write) -> io::Result<()> {
        self.separate(out)?;
        self.open = None;
        writeln!(out, "{}  {}  {}", printable(record.schema().name()), printable(record.host()), time(record.time()))?;
        let rows: Vec<_> =
            record.fields().map(|(field, value)| vec![printable(&field.name).into(), cell(field, &value)]).collect();
        let mut widths = [0; 2];
        widen(&mut widths, &rows);
        rows.iter().try_for_each(|row| writeln!(out, "  {}", aligned(row, &widths, &[false, true])))
    }

    fn table(&mut self, batch: &Batch, out: &mut impl Write) -> io::Result<()> {
        let (id, fields) = (batch.schema().id(), batch.schema().fields());
        let names = ["time", "host"].into_iter().chain(fields.iter().map(|field| field.name.as_str()));
        let mut rows: Vec<Vec<String>> = vec![names.map(|name| printable(name).into()).collect()];
        rows.extend(batch.records().map(|record| {
            let cells = record.fields().map(|(field, value)| cell(field, &value));
            [time(record.time()), printable(record.host()).into()].into_iter().chain(cells).collect()
        }));
        let on_right: Vec<bool> = [false; 2].into_iter().chain(fields.iter().map(|f| f.ty.is_number())).collect();

        if self.widths.len() == MAX_TABLES && !self.widths.contains_key(&id) {
            self.widths.clear();
        }
        let mut widths = self.widths.remove(&id).unwrap_or_else(|| vec![0; on_right.len()]);
        let goes_on = !widen(&mut widths, &rows) & (self.open.replace(id) == Some(id));
        if !goes_on {
            self.separate(out)?;
        }
        for row in &rows[usize::from(goes_on)..] {
            writeln!(out, "{}", aligned(row, &widths, &on_right))?;
        }
        self.widths.insert(id, widths);
        Ok(())
    }
}

/// Makes `widths` fit `rows`, and says whether any grew.
fn widen(widths: &mut [usize], rows: &[Vec<String>]) -> bool {
    let mut grew = false;
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            let needed = columns(cell).min(MAX_PADDING);
            grew |= needed > *width;
            *width = needed.max(*width);
        }
    }
    grew
}

fn aligned(cells: &[String], widths: &[usize], on_right: &[bool]) -> String {
    let mut line = String::new();
    for ((cell, width), &on_right) in cells.iter().zip(widths).zip(on_right) {
        let padding = " ".repeat(width.saturating_sub(columns(cell)));
        line.extend(if on_right { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
    }
    line.truncate(line.trim_end().len());
    line
}

/// A row of a query's result, by the rules of the `file` sink.
pub(crate) fn csv_line(cells: &[Json]) -> Vec<u8> {
    let mut line = Vec::new();
    for (at, cell) in cells.iter().enumerate() {
        line.extend((at > 0).then_some(b','));
        match cell {
            // A line with nothing on it would be passed over.
            Json::Null => line.extend(if cells.len() == 1 { &b"null"[..] } else { b"" }),
            Json::String(text) if text.parse::<Time>().is_ok_and(|time| time.to_string() == *text) => {
                line.extend(text.as_bytes())
            }
            Json::String(text) => cairn_spies::write_csv_text(text, &mut line),
            Json::Array(_) => line.extend(quoted('"', &cell.to_string()).as_bytes()),
            other => line.extend(other.to_string().as_bytes()),
        }
    }
    line.push(b'\n');
    line
}

/// How many columns of a terminal `text` takes.
pub(crate) fn columns(text: &str) -> usize {
    unicode_width::UnicodeWidthStr::width(text)
}

/// In UTC, to the millisecond, and always as wide.
fn time(time: Time) -> String {
    let second = time.floor(std::time::Duration::from_secs(1));
    format!("{}.{:03}Z", second.to_string().trim_end_matches('Z'), time.since(second).subsec_millis())
}

fn cell(field: &Field, value: &Value<'_>) -> String {
    let unit = printable(&field.unit);
    match (value, value.as_f64()) {
        (Value::Null, _) => "-".into(),
        (Value::Str(text), _) if text.trim().is_empty() || text == "-" => format!("{text:?}"),
        (Value::Str(text), _) => printable(text).into(),
        (Value::Array(items), _) => {
            format!("[{}]", items.iter().map(|item| cell(field, item)).collect::<Vec<_>>().join(", "))
        }
        // A key is a name, so rounding it would make two things look like one.
        (_, Some(number)) if field.role != Role::Key && (!unit.is_empty() || matches!(value, Value::F64(_))) => {
            quantity(number, &unit)
        }
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use cairn_proto::{BatchBuilder, Schema, Stamp, Type};

    use super::*;

    fn disks(rows: &[(&str, Option<u64>)]) -> Batch {
        let fields = [Field::key("device", Type::Str), Field::gauge("size", Type::U64).unit("bytes")];
        let mut builder = BatchBuilder::new(Schema::new("disks", fields).unwrap());
        for &(device, size) in rows {
            builder.row(Stamp::event(Time(1_500_000_000), "cn1")).push(device).push(size);
        }
        builder.finish()
    }

    fn printed(json: bool, batches: &[Batch]) -> String {
        let (mut printer, mut out) = (Printer::new(json), Vec::new());
        batches.iter().for_each(|batch| printer.print(batch, &mut out).unwrap());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_table_goes_on_under_one_heading_with_nulls_and_escapes_plain_to_see() {
        assert_eq!(
            printed(false, &[disks(&[("磁盘", Some(1536 << 10)), ("a\nb", None)]), disks(&[("sdb", Some(0))])]),
            "time                      host  device     size\n\
             1970-01-01T00:00:01.500Z  cn1   磁盘    1.5 MiB\n\
             1970-01-01T00:00:01.500Z  cn1   a\\nb          -\n\
             1970-01-01T00:00:01.500Z  cn1   sdb         0 B\n"
        );
    }

    #[test]
    fn a_wide_record_is_a_list_and_the_table_after_it_has_its_heading_again() {
        let fields = (0..=WIDE).map(|n| Field::gauge(format!("f{n}"), Type::U64));
        let mut wide = BatchBuilder::new(Schema::new("wide", fields).unwrap());
        wide.row(Stamp::event(Time(0), "cn1")).push(u64::MAX);
        let text = printed(false, &[disks(&[("sda", None)]), wide.finish(), disks(&[("sda", None)])]);
        assert!(text.contains("\n\nwide  cn1  1970-01-01T00:00:00.000Z\n  f0   18446744073709551615\n"), "{text}");
        assert_eq!(text.matches("host  device").count(), 2);
    }

    #[test]
    fn json_keeps_raw_numbers() {
        let line = r#"{"time":"1970-01-01T00:00:01.5Z","host":"cn1","device":"sda","size":1536}"#;
        assert_eq!(printed(true, &[disks(&[("sda", Some(1536))])]), format!("{line}\n"));
    }
}
