//! Retention: whole blocks go, the oldest first.

use std::collections::BTreeSet;
use std::time::Duration;

use cairn_proto::Time;
use rusqlite::Connection;

use crate::Result;
use crate::format::MAX_SPAN;

/// The most blocks that one commit removes, so that a much lower limit does not hold up acknowledgements.
const MAX_REMOVED: usize = 20_000;
/// Free pages are given back to the file system when they are more than this part of the file.
const SLACK: i64 = 8;

/// How much a store keeps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// Records younger than this stay, unless `bytes` says otherwise.
    pub age: Option<Duration>,
    /// The most that the file's content takes.
    pub bytes: Option<u64>,
}

fn pragma(db: &Connection, name: &str) -> Result<i64> {
    Ok(db.pragma_query_value(None, name, |row| row.get(0))?)
}

impl Retention {
    /// The longest that a block spans, and so the longest that a record outlives `age`.
    pub(super) fn span(&self) -> Duration {
        self.age.map_or(MAX_SPAN, |age| (age / 4).clamp(Duration::from_millis(1), MAX_SPAN))
    }

    /// Recent records cannot be removed, so they may take only a part of `bytes`.
    pub(super) fn most_recent_bytes(&self) -> usize {
        self.bytes.map_or(usize::MAX, |bytes| (bytes / 4).try_into().unwrap_or(usize::MAX))
    }

    pub(super) fn apply(&self, db: &Connection, damaged: &[i64], now: Time) -> Result<()> {
        let oldest_kept = self.age.map_or(Time::MIN, |age| now - age);
        let too_large = || match self.bytes {
            Some(most) => Result::Ok(
                ((pragma(db, "page_count")? - pragma(db, "freelist_count")?) * pragma(db, "page_size")?)
                    .cast_unsigned()
                    > most,
            ),
            None => Ok(false),
        };
        let mut remove = db.prepare_cached(
            "DELETE FROM blocks WHERE id = (SELECT id FROM blocks WHERE last < ? ORDER BY last LIMIT 1) RETURNING series",
        )?;
        let mut touched = BTreeSet::new();
        for _ in 0..MAX_REMOVED {
            let before = if too_large()? { Time::MAX } else { oldest_kept };
            let Some(series) = remove.query_map([before.0], |row| row.get::<_, i64>(0))?.last() else { break };
            touched.insert(series?);
        }
        for id in damaged {
            db.execute("DELETE FROM recent WHERE id = ? AND last < ?", [*id, oldest_kept.0])?;
        }
        let mut orphan = db.prepare_cached(
            "DELETE FROM series WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM blocks WHERE series = ?1)",
        )?;
        if touched.into_iter().map(|series| orphan.execute([series])).sum::<rusqlite::Result<usize>>()? > 0 {
            // A field that no stored record has any more leaves its table with its schema.
            db.execute_batch(
                "DELETE FROM schemas WHERE NOT EXISTS (SELECT 1 FROM series WHERE schema = schemas.id)
                 AND NOT EXISTS (SELECT 1 FROM recent WHERE schema = schemas.id)",
            )?;
        }
        // The pages that recent records have just left are about to be used again.
        let pages = pragma(db, "page_count")?;
        let over = self
            .bytes
            .is_some_and(|most| pragma(db, "page_size").is_ok_and(|size| (pages * size).cast_unsigned() > most));
        if over || pragma(db, "freelist_count")? > (pages / SLACK).max(65_536) { shrink(db) } else { Ok(()) }
    }
}

/// Gives free pages back to the file system.
pub(super) fn shrink(db: &Connection) -> Result<()> {
    Ok(db.pragma_query(None, "incremental_vacuum", |_| Ok(()))?)
}
