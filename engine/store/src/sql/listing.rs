//! The tables `cairn_tables` and `cairn_columns`, which list the others.

use cairn_proto::Time;
use rusqlite::{Connection, params};

use super::functions::INSTANT;
use super::table::TIME;
use crate::catalog::Entry;
use crate::{History, Result, times};

const EXTENT: &str = "
    SELECT sum(records), sum(bytes), min(first), max(last) FROM (
        SELECT records, length(data) + length(ranges) AS bytes, first, last FROM blocks
        WHERE series IN (SELECT id FROM series WHERE schema IN (SELECT value FROM json_each(?1)))
        UNION ALL
        SELECT records, length(data), first, last FROM recent WHERE schema IN (SELECT value FROM json_each(?1))
    )";

/// Counting a table's records takes a pass over its blocks' heads, so a listing is made only for a query that names it.
pub(super) fn fill(db: &Connection, history: &History, sql: &str) -> Result<()> {
    let (sql, entries) = (sql.to_ascii_lowercase(), &history.0.entries);
    if sql.contains("cairn_tables") {
        let time = format!("{TIME} COLLATE {INSTANT}");
        db.execute_batch(&format!(
            "CREATE TABLE cairn_tables (name, store, stream, records, bytes, first {time}, last {time})"
        ))?;
        entries.iter().try_for_each(|entry| add_table(db, history, entry))?;
    }
    if sql.contains("cairn_columns") {
        db.execute_batch("CREATE TABLE cairn_columns (table_name COLLATE NOCASE, name, type, unit, role)")?;
        let mut insert = db.prepare("INSERT INTO cairn_columns VALUES (?, ?, ?, nullif(?, ''), ?)")?;
        for table in entries.iter().map(|entry| &entry.table) {
            insert.execute([&table.name, "time", "time", "", "key"])?;
            insert.execute([&table.name, "host", "string", "", "key"])?;
            for column in &table.columns {
                insert.execute([&table.name, &column.name, &column.r#type, &column.unit, &column.role])?;
            }
        }
    }
    Ok(())
}

fn add_table(db: &Connection, history: &History, entry: &Entry) -> Result<()> {
    let schemas = serde_json::Value::from_iter(entry.schemas.iter().map(|(id, _)| *id)).to_string();
    let extent = history
        .0
        .db(entry)
        .query_row(EXTENT, [schemas], |row| <(Option<i64>, Option<i64>, Option<i64>, Option<i64>)>::try_from(row))?;
    let ((records, bytes, first, last), table) = (extent, &entry.table);
    let [first, last] = [first, last].map(|time| time.map(|time| times::text(Time(time))));
    db.execute(
        "INSERT INTO cairn_tables VALUES (?, ?, ?, ?, ?, ?, ?)",
        params![table.name, table.store, table.stream, records, bytes, first, last],
    )?;
    Ok(())
}
