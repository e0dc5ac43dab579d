//! A store's one writer.

mod expire;
mod seal;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cairn_proto::{Batch, Schema, Time};
use rusqlite::{Connection, OptionalExtension, params};

pub use self::expire::Retention;
use crate::block::{self, Block, Row};
use crate::{Error, Result, format};

/// Recent records become blocks when they take this much memory, or the oldest has waited this long.
const SEAL_BYTES: usize = 32 << 20;
const SEAL_AGE: Duration = Duration::from_secs(60);
const EXPIRE_EVERY: Duration = Duration::from_secs(1);
const COMPRESSION: i32 = 3;

/// The records in the table `recent`.
#[derive(Default)]
struct Recent {
    /// By the number of their schema.
    batches: BTreeMap<i64, Vec<Batch>>,
    bytes: usize,
    since: Option<Instant>,
    /// Rows that cannot be read. They stay, for queries to report, until they expire.
    damaged: Vec<i64>,
}

impl Recent {
    fn add(&mut self, schema: i64, batch: Batch) {
        self.bytes += size_of::<Batch>() + batch.bytes();
        self.since.get_or_insert_with(Instant::now);
        self.batches.entry(schema).or_default().push(batch);
    }
}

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
            let (recent, path) = (load_recent(&db, path)?, path.into());
            Ok(Writer { db, path, retention, owner, uncommitted: Vec::new(), recent, expired_at: None, failed: false })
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
            writer.db.execute("UPDATE state SET checkpoint = ?", [checkpoint])?;
            let mut fresh: BTreeMap<i64, Vec<Batch>> = BTreeMap::new();
            let mut known: foldhash::HashMap<_, i64> = Default::default();
            for batch in std::mem::take(&mut writer.uncommitted).into_iter().filter(|batch| !batch.is_empty()) {
                let id = known
                    .get(&batch.schema().id())
                    .map_or_else(|| schema_id(&writer.db, batch.schema()), |&id| Ok(id))?;
                known.insert(batch.schema().id(), id);
                fresh.entry(id).or_default().push(batch);
            }
            let bytes = writer.recent.bytes + fresh.values().flatten().map(Batch::bytes).sum::<usize>();
            let old = writer.recent.since.is_some_and(|since| since.elapsed() >= SEAL_AGE.min(writer.retention.span()));
            let seals = old || bytes >= SEAL_BYTES.min(writer.retention.most_recent_bytes());
            for (schema, batches) in fresh {
                if !seals {
                    append(&writer.db, schema, &batches)?;
                }
                batches.into_iter().for_each(|batch| writer.recent.add(schema, batch));
            }
            if seals {
                writer.seal()?;
            }
            if seals || writer.expired_at.is_none_or(|at| at.elapsed() >= EXPIRE_EVERY) {
                writer.expired_at = Some(Instant::now());
                writer.retention.apply(&writer.db, &writer.recent.damaged, now)?;
            }
            Ok(())
        })
    }

    fn seal(&mut self) -> Result<()> {
        let Recent { batches, damaged, .. } = std::mem::take(&mut self.recent);
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION).map_err(|error| Error(error.to_string()))?;
        for (&schema, batches) in &batches {
            seal::schema(&self.db, schema, batches, self.retention.span(), &mut compressor)?;
        }
        let kept = serde_json::Value::from(&damaged[..]).to_string();
        self.db.execute("DELETE FROM recent WHERE id NOT IN (SELECT value FROM json_each(?))", [kept])?;
        self.recent.damaged = damaged;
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
        if !self.failed && !self.recent.batches.is_empty() {
            _ = self.transaction(|writer| writer.seal().and_then(|()| expire::shrink(&writer.db)));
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

fn append(db: &Connection, schema: i64, batches: &[Batch]) -> Result<()> {
    let mut buckets: BTreeMap<i64, Vec<Row<'_>>> = BTreeMap::new();
    for row in batches.iter().flat_map(block::rows) {
        buckets.entry(format::bucket(row.batch.record(row.at).host())).or_default().push(row);
    }
    let mut insert =
        db.prepare_cached("INSERT INTO recent (schema, bucket, first, last, records, data) VALUES (?, ?, ?, ?, ?, ?)")?;
    for (bucket, rows) in &buckets {
        for rows in rows.chunks(seal::most_rows(rows[0].batch)) {
            let block = block::encode(rows, None).map_err(|error| Error(error.to_string()))?;
            insert.execute(params![schema, bucket, block.first.0, block.last.0, rows.len() as i64, block.data])?;
        }
    }
    Ok(())
}

fn load_recent(db: &Connection, path: &Path) -> Result<Recent> {
    let (schemas, mut recent) = (BTreeMap::from_iter(format::schemas(db)?), Recent::default());
    let mut select = db.prepare("SELECT id, schema, data FROM recent ORDER BY id")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let (id, schema, data): (i64, i64, _) =
            (row.get(0)?, row.get(1)?, row.get_ref(2)?.as_blob().unwrap_or_default());
        match schemas.get(&schema).and_then(|schema| Block::open(schema.as_ref()?, data)?.whole()) {
            Some(batch) => recent.add(schema, batch),
            None => {
                tracing::warn!(
                    "the store {} has a damaged block of recent records, which is left as it is",
                    path.display()
                );
                recent.damaged.push(id);
            }
        }
    }
    Ok(recent)
}
