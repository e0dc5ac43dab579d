//! Records as lines of JSON or CSV, or as those of RUR.

use std::io::{self, Write};

use cairn_proto::text::quoted;
use cairn_proto::{Record, Schema, Value};
use cairn_spies::write_csv_text;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Format {
    Jsonl,
    Csv,
    Rur,
    RurList,
}

/// Whole lines that wait to be written to one place.
#[derive(Default)]
pub(super) struct Lines {
    /// The line that they must stand under. It is empty for JSON.
    pub header: Vec<u8>,
    pub bytes: Vec<u8>,
    /// Where each record ends in `bytes`. A CSV record may hold line breaks.
    pub ends: Vec<usize>,
}

/// How the records of one schema are written.
pub(super) struct Layout {
    pub schema: Schema,
    pub header: Vec<u8>,
    format: Format,
    /// What follows the last field of each record.
    tail: Vec<u8>,
}

impl Layout {
    pub(super) fn new(schema: &Schema, format: Format, stream_field: Option<&str>) -> Layout {
        let mut label = stream_field.map(str::to_owned);
        while let Some(name) = label.as_mut().filter(|name| schema.position(name).is_some()) {
            name.insert(0, '_');
        }
        let (mut header, mut tail) = (Vec::new(), Vec::new());
        match format {
            Format::Rur | Format::RurList => {}
            Format::Jsonl => {
                let member = label.map(|name| format!(",{}:{}", Value::from(name), Value::from(schema.name())));
                tail.extend(member.unwrap_or_default().bytes().chain([b'}']));
            }
            Format::Csv => {
                header.extend(b"time,host");
                for name in schema.fields().iter().map(|field| &field.name).chain(&label) {
                    header.push(b',');
                    write_csv_text(name, &mut header);
                }
                header.push(b'\n');
                if label.is_some() {
                    tail.push(b',');
                    write_csv_text(schema.name(), &mut tail);
                }
            }
        }
        tail.push(b'\n');
        Layout { schema: schema.clone(), header, format, tail }
    }

    pub(super) fn push(&self, record: Record<'_>, lines: &mut Lines) -> io::Result<()> {
        let out = &mut lines.bytes;
        match self.format {
            Format::Rur | Format::RurList => {
                out.extend(cairn_core::jobs::write_rur(record, self.format == Format::RurList).trim_end().bytes());
            }
            Format::Jsonl => {
                serde_json::to_writer(&mut *out, &record)?;
                // The tail has the closing brace.
                out.pop();
            }
            Format::Csv => {
                write!(out, "{},", record.time())?;
                write_csv_text(record.host(), out);
                for (_, value) in record.fields() {
                    out.push(b',');
                    match value {
                        Value::Null => {}
                        Value::Str(text) => write_csv_text(&text, out),
                        Value::Array(_) => write!(out, "{}", quoted('"', &value.to_string()))?,
                        _ => serde_json::to_writer(&mut *out, &value)?,
                    }
                }
            }
        }
        out.extend(&self.tail);
        lines.ends.push(out.len());
        Ok(())
    }
}
