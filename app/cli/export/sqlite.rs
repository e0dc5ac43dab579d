//! Tables in a plain SQLite file, with the names and times that `cairn query` has.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use cairn_proto::text::quoted;
use cairn_proto::{Time, Type, Value};
use cairn_runtime::client::history::Column;
use rusqlite::types::Value as Sql;
use rusqlite::{Connection, params};

use super::{Part, Reader, columns};

/// The most that SQLite opens as it is usually built.
const MAX_COLUMNS: usize = 2000;

/// With nine decimals, so that it sorts as text.
fn time(time: Time) -> String {
    let second = time.floor(Duration::from_secs(1));
    format!("{}.{:09}Z", second.to_string().trim_end_matches('Z'), time.since(second).subsec_nanos())
}

/// A column with no declared type keeps each value as it is given. `INTEGER` would round a large `u64` to a float.
fn declared(column: &Column) -> &'static str {
    match columns::candidates(column)[..] {
        _ if column.r#type.contains(" or ") => "",
        [Type::Bool | Type::I64] => "INTEGER",
        [Type::F64] => "REAL",
        [Type::Str | Type::Array(_)] => "TEXT",
        _ => "",
    }
}

fn cell(value: &Value<'_>) -> Sql {
    match (value, value.as_i64()) {
        (Value::Null, _) => Sql::Null,
        (Value::Bool(truth), _) => Sql::Integer((*truth).into()),
        (Value::F64(number), _) => Sql::Real(*number),
        (_, Some(number)) => Sql::Integer(number),
        _ => Sql::Text(columns::text(value).into()),
    }
}

pub fn write(parts: &[Part], path: &Path, reader: &mut Reader) -> anyhow::Result<Vec<u64>> {
    let db = Connection::open(path)?;
    // A file that fails is thrown away, so it needs no journal.
    db.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;
         CREATE TABLE cairn_columns (table_name TEXT, name TEXT, type TEXT, unit TEXT, role TEXT, field TEXT)",
    )?;
    let counts = parts.iter().map(|part| table(&db, part, reader)).collect::<anyhow::Result<_>>()?;
    db.execute_batch("COMMIT")?;
    db.close().map_err(|(_, error)| error)?;
    Ok(counts)
}

fn table(db: &Connection, part: &Part, reader: &mut Reader) -> anyhow::Result<u64> {
    let (name, columns) = (&part.table.name, &part.table.columns);
    let width = columns.len() + 2;
    ensure!(
        width <= MAX_COLUMNS,
        "`{name}` has {width} columns, and SQLite takes {MAX_COLUMNS}; choose some with --fields"
    );
    // SQLite keeps these names for itself.
    let name = if name.to_ascii_lowercase().starts_with("sqlite_") { format!("_{name}") } else { name.clone() };
    let fields: String = columns.iter().map(|it| format!(", {} {}", quoted('"', &it.name), declared(it))).collect();
    db.execute(&format!("CREATE TABLE {} (time TEXT NOT NULL, host TEXT NOT NULL{fields})", quoted('"', &name)), [])?;

    let mut describe = db.prepare("INSERT INTO cairn_columns VALUES (?, ?, ?, nullif(?, ''), ?, ?)")?;
    describe.execute(params![name, "time", "time", "", "key", "time"])?;
    describe.execute(params![name, "host", "string", "", "key", "host"])?;
    for column in columns {
        describe.execute(params![name, column.name, column.r#type, column.unit, column.role, column.field])?;
    }
    let mut insert =
        db.prepare(&format!("INSERT INTO {} VALUES (?{})", quoted('"', &name), ", ?".repeat(width - 1)))?;
    reader.rows(part, |record, values| {
        let stamp = [Sql::Text(time(record.time())), Sql::Text(record.host().into())];
        insert.execute(rusqlite::params_from_iter(stamp.into_iter().chain(values.iter().map(cell))))?;
        Ok(())
    })
}
