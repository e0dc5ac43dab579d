//! A store's one writer.

mod expire;
mod recent;
mod seal;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cairn_proto::{Batch, Schema, Time, column};
use rusqlite::{Connection, OptionalExtension, params};

pub use self::expire::Retention;
use self::recent::{Recent, SEAL_EVERY};
use self::seal::Sealer;
use crate::block::{self, Row};
use crate::{Error, Result, format};

const EXPIRE_EVERY: Duration = Duration::from_secs(1);

/// One commit's records, by bucket and the number of their schema.
type Fresh<'a> = BTreeMap<(i64, i64), Vec<Row<'a>>>;

/// Writes a store. After an error it must be dropped, and the file is as at the last commit.
pub struct Writer {
    db: Connection,
    path: PathBuf,
    retention: Retention,
    /// Counts the openings of the file, so that a writer that has been replaced can commit nothing.
    owner: i64,
    uncommitted: Vec<Batch>,
    recent: Recent,
    expired_at: Option<Instant>,
    failed: bool,
    seals_at_end: bool,
}

impl Writer {
    /// Opens the store at `path`, and makes it if there is none.
    ///
    /// # Errors
    /// If the file is not a store of this or an earlier version, or cannot be written.
    pub fn open(path: &Path, retention: Retention) -> Result<Writer> {
        let open = || {
            let db = format::open_to_write(path)?;
            // On its own, a statement that returns a row would commit when it is dropped, and hide a full disk.
            let claim = db.unchecked_transaction()?;
            let owner = claim.query_row("UPDATE state SET owner = owner + 1 RETURNING owner", [], |row| row.get(0))?;
            claim.commit()?;
            let (recent, path) = (Recent::open(&db, SEAL_EVERY.min(retention.span()))?, path.into());
            Ok(Writer {
                db,
                path,
                retention,
                owner,
                uncommitted: Vec::new(),
                recent,
                expired_at: None,
                failed: false,
                seals_at_end: true,
            })
        };
        open().map_err(|Error(why)| Error(format!("cannot open the store {}: {why}", path.display())))
    }

    /// The checkpoint of the last commit.
    ///
    /// # Errors
    /// If the file cannot be read.
    pub fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.db.query_row("SELECT checkpoint FROM state", [], |row| row.get(0))?)
    }

    /// Takes records for the next commit.
    pub fn write(&mut self, batch: Batch) {
        self.uncommitted.push(batch);
    }

    /// Makes the records and `checkpoint` safe in one step. Retention counts back from `now`.
    ///
    /// # Errors
    /// If the disk fails or is full.
    pub fn commit(&mut self, checkpoint: &[u8], now: Time) -> Result<()> {
        // If the store has filled its disk, removing what has expired may make room for the rest.
        if self.expired_at.is_none() {
            self.transaction(|writer| writer.retention.apply(&writer.db, &writer.recent.damaged, now))?;
        }
        self.transaction(|writer| {
            writer.db.prepare_cached("UPDATE state SET checkpoint = ?")?.execute([checkpoint])?;
            let batches = std::mem::take(&mut writer.uncommitted);
            let fresh = sort(&writer.db, &batches)?;
            fresh.iter().for_each(|(&(bucket, _), rows)| writer.recent.count(bucket, rows));
            let due = writer.recent.take_due(writer.retention.most_recent_bytes());
            for (&(bucket, schema), rows) in fresh.iter().filter(|((bucket, _), _)| !due.contains(bucket)) {
                recent::append(&writer.db, bucket, schema, rows)?;
            }
            let seals = !due.is_empty();
            if seals {
                writer.seal(&due, &fresh, false)?;
            }
            if seals || writer.expired_at.is_none_or(|at| at.elapsed() >= EXPIRE_EVERY) {
                writer.expired_at = Some(Instant::now());
                writer.retention.apply(&writer.db, &writer.recent.damaged, now)?;
            }
            Ok(())
        })
    }

    /// Gives up sealing at the end if that would take long. The next writer does it in turns.
    pub(crate) fn hurry(&mut self) {
        self.seals_at_end = !self.recent.is_large();
    }

    fn seal(&mut self, buckets: &[i64], fresh: &Fresh<'_>, closing: bool) -> Result<()> {
        let mut sealer = Sealer::new(&self.db, self.retention.span(), closing)?;
        for schema in format::schemas(&self.db)? {
            for &bucket in buckets {
                let waiting = self.recent.remove(&self.db, bucket, &schema)?;
                let fresh = fresh.get(&(bucket, schema.0)).into_iter().flatten().copied();
                sealer.seal(schema.0, waiting.iter().flat_map(block::rows).chain(fresh))?;
            }
        }
        Ok(())
    }

    fn transaction(&mut self, work: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        let attempt = || {
            if std::mem::replace(&mut self.failed, true) {
                return Err(Error("an earlier commit has failed".into()));
            }
            self.db.execute_batch("BEGIN IMMEDIATE")?;
            if self.db.query_row("SELECT owner FROM state", [], |row| row.get::<_, i64>(0))? != self.owner {
                return Err(Error("another writer has opened it".into()));
            }
            work(self)?;
            self.db.execute_batch("COMMIT")?;
            self.failed = false;
            Ok(())
        };
        attempt().map_err(|Error(why)| {
            _ = self.db.execute_batch("ROLLBACK");
            Error(format!("cannot write the store {}: {why}", self.path.display()))
        })
    }
}

/// Leaves a store that is at rest as small and as quick to read as it can be. Nothing depends on that.
impl Drop for Writer {
    fn drop(&mut self) {
        if self.seals_at_end && !self.failed && !self.recent.is_empty() {
            let all = self.recent.take_due(0);
            _ = self.transaction(|it| it.seal(&all, &Fresh::new(), true).and_then(|()| expire::shrink(&it.db)));
        }
    }
}

fn schema_id(db: &Connection, schema: &Schema) -> Result<i64> {
    let hash = schema.id().0.to_le_bytes();
    if let Some(id) =
        db.prepare_cached("SELECT id FROM schemas WHERE hash = ?")?.query_row([hash], |row| row.get(0)).optional()?
    {
        return Ok(id);
    }
    db.execute("INSERT INTO schemas (hash, definition) VALUES (?, ?)", params![hash, format::definition(schema)])?;
    Ok(db.last_insert_rowid())
}

fn sort<'a>(db: &Connection, batches: &'a [Batch]) -> Result<Fresh<'a>> {
    let (mut fresh, mut known) = (Fresh::new(), foldhash::HashMap::default());
    for batch in batches.iter().filter(|batch| !batch.is_empty()) {
        let schema = known.get(&batch.schema().id()).map_or_else(|| schema_id(db, batch.schema()), |&id| Ok(id))?;
        known.insert(batch.schema().id(), schema);
        let mut rows = block::rows(batch);
        for run in batch.column(column::HOST).slots.chunk_by(|a, b| a == b) {
            let bucket = format::bucket(batch.parts().heap.str(run[0]));
            fresh.entry((bucket, schema)).or_default().extend(rows.by_ref().take(run.len()));
        }
    }
    Ok(fresh)
}
