//! A table as CSV or JSON Lines, by the rules of the `file` sink, so that the `file` spy reads it back.

use std::io::Write;

use cairn_proto::text::quoted;
use cairn_proto::{Type, Value};
use cairn_spies::write_csv_text;

use super::target::Out;
use super::{Part, Reader, columns};

pub fn csv(part: &Part, mut out: Out, reader: &mut Reader) -> anyhow::Result<u64> {
    let mut line = b"time,host".to_vec();
    for column in &part.table.columns {
        line.push(b',');
        write_csv_text(&column.field, &mut line);
    }
    line.push(b'\n');
    out.write_all(&line)?;
    // A reader takes a word among numbers for a mistake, so a column that has both is text throughout.
    let is_text: Vec<bool> = part.table.columns.iter().map(|it| columns::candidates(it) == [Type::Str]).collect();
    let records = reader.rows(part, |record, values| {
        line.clear();
        write!(line, "{},", record.time())?;
        write_csv_text(record.host(), &mut line);
        for (value, &is_text) in values.iter().zip(&is_text) {
            line.push(b',');
            match value {
                Value::Null => {}
                _ if is_text || value.as_str().is_some() => write_csv_text(&columns::text(value), &mut line),
                Value::Array(_) => write!(line, "{}", quoted('"', &value.to_string()))?,
                _ => serde_json::to_writer(&mut line, value)?,
            }
        }
        line.push(b'\n');
        Ok(out.write_all(&line)?)
    })?;
    out.flush()?;
    Ok(records)
}

pub fn jsonl(part: &Part, mut out: Out, reader: &mut Reader) -> anyhow::Result<u64> {
    let keys: Vec<String> = part.table.columns.iter().map(|it| format!(",{}:", Value::from(&*it.field))).collect();
    let mut line = Vec::new();
    let records = reader.rows(part, |record, values| {
        line.clear();
        write!(line, "{{\"time\":\"{}\",\"host\":", record.time())?;
        serde_json::to_writer(&mut line, record.host())?;
        for (key, value) in keys.iter().zip(values) {
            line.extend(key.as_bytes());
            serde_json::to_writer(&mut line, value)?;
        }
        line.extend(b"}\n");
        Ok(out.write_all(&line)?)
    })?;
    out.flush()?;
    Ok(records)
}
