//! The table `recent`, where each commit's records wait to be sorted into blocks.
//!
//! Hosts are spread over buckets, and the buckets take turns to be sealed. So the work is even, and memory holds one
//! bucket at a time, however many hosts there are.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cairn_proto::{Batch, column};
use rusqlite::{Connection, params};

use super::seal::most_rows;
use crate::block::{self, Block, Row};
use crate::format::{self, BUCKETS};
use crate::{Error, Result};

/// A bucket is sealed once in this time, and when its records would take this much memory.
pub(super) const SEAL_EVERY: Duration = Duration::from_secs(60);
const SEAL_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
struct Bucket {
    bytes: usize,
    due: Instant,
}

/// What the table holds.
pub(super) struct Recent {
    buckets: BTreeMap<i64, Bucket>,
    /// Each bucket's first turn.
    firsts: [Instant; BUCKETS as usize],
    every: Duration,
    /// Rows that cannot be read. They stay, for queries to report, until they expire.
    pub damaged: Vec<i64>,
}

impl Recent {
    /// The buckets that an earlier writer left take turns from now, the oldest first. Sealing them all in the first commit
    /// would hold up every sender for as long as a minute's work takes.
    pub fn open(db: &Connection, every: Duration) -> Result<Recent> {
        let schemas: BTreeMap<_, _> = format::schemas(db)?.into_iter().collect();
        let mut select =
            db.prepare("SELECT bucket, schema, sum(records) FROM recent GROUP BY 1, 2 ORDER BY min(id)")?;
        let (opened, mut buckets) = (Instant::now(), BTreeMap::new());
        for row in select.query_map([], |row| <(i64, i64, i64)>::try_from(row))? {
            let (bucket, schema, records) = row?;
            let fields = schemas.get(&schema).and_then(Option::as_ref).map_or(0, |schema| schema.fields().len());
            let due = opened + every / BUCKETS as u32 * buckets.len() as u32;
            let left = buckets.entry(bucket).or_insert(Bucket { bytes: 0, due });
            left.bytes += records.clamp(0, u32::MAX.into()) as usize * column::field(fields) * size_of::<u64>();
        }
        let usual = |bucket: usize| opened + every / 2 + every / BUCKETS as u32 * bucket as u32;
        let firsts = std::array::from_fn(|bucket| buckets.get(&(bucket as i64)).map_or(usual(bucket), |left| left.due));
        Ok(Recent { buckets, firsts, every, damaged: Vec::new() })
    }

    /// Counts rows that are about to be appended or sealed.
    pub fn count(&mut self, bucket: i64, rows: &[Row<'_>]) {
        let next_turn = || {
            let first = self.firsts[bucket as usize];
            first + self.every.mul_f64(first.elapsed().div_duration_f64(self.every).ceil())
        };
        let bytes: usize = rows.iter().map(|row| row.batch.bytes() / row.batch.len()).sum();
        self.buckets.entry(bucket).or_insert_with(|| Bucket { bytes: 0, due: next_turn() }).bytes += bytes;
    }

    /// Gives the buckets to seal now, and forgets them. That is all of them if they take `most` bytes together.
    pub fn take_due(&mut self, most: usize) -> Vec<i64> {
        let (all, now) = (self.bytes() >= most, Instant::now());
        let due = self.buckets.extract_if(.., |_, bucket| all || bucket.due <= now || bucket.bytes >= SEAL_BYTES);
        due.map(|(bucket, _)| bucket).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    /// Whether it holds more than one turn may.
    pub fn is_large(&self) -> bool {
        self.bytes() > SEAL_BYTES
    }

    fn bytes(&self) -> usize {
        self.buckets.values().map(|bucket| bucket.bytes).sum()
    }

    /// Takes one schema's records out of a bucket, in the order in which they came.
    pub fn remove(&mut self, db: &Connection, bucket: i64, schema: &format::Stored) -> Result<Vec<Batch>> {
        let (mut batches, mut read) = (BTreeMap::new(), Vec::new());
        let mut select = db.prepare_cached("SELECT id, data FROM recent WHERE schema = ? AND bucket = ?")?;
        let mut rows = select.query([schema.0, bucket])?;
        while let Some(row) = rows.next()? {
            let (id, data): (i64, _) = (row.get(0)?, row.get_ref(1)?.as_blob().unwrap_or_default());
            match schema.1.as_ref().and_then(|schema| Block::open(schema, data)?.whole()) {
                Some(batch) => {
                    batches.insert(id, batch);
                    read.push(id);
                }
                None if self.damaged.contains(&id) => {}
                None => {
                    let path = db.path().unwrap_or_default();
                    tracing::warn!("the store {path} has a damaged block of recent records, which is left as it is");
                    self.damaged.push(id);
                }
            }
        }
        let mut delete = db.prepare_cached("DELETE FROM recent WHERE id = ?")?;
        read.into_iter().try_for_each(|id| delete.execute([id]).map(drop))?;
        Ok(batches.into_values().collect())
    }
}

pub(super) fn append(db: &Connection, bucket: i64, schema: i64, rows: &[Row<'_>]) -> Result<()> {
    let mut insert =
        db.prepare_cached("INSERT INTO recent (schema, bucket, first, last, records, data) VALUES (?, ?, ?, ?, ?, ?)")?;
    for rows in rows.chunks(most_rows(rows[0].batch)) {
        let block = block::encode(rows, None).map_err(|error| Error(error.to_string()))?;
        insert.execute(params![schema, bucket, block.first.0, block.last.0, rows.len() as i64, block.data])?;
    }
    Ok(())
}
