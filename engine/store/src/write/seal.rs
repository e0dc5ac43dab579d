//! Sorts recent records into each host's blocks.
//!
//! A block compresses best when it is full, and memory cannot hold that much of every host. So blocks start small, and
//! those at the end of a series are joined as they add up. A record is rewritten a few times at most.

use std::time::Duration;

use cairn_proto::{Batch, MAX_SLOTS};
use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, params};
use zstd::bulk::Compressor;

use crate::block::{self, Block, Row};
use crate::{Error, Result};

/// A block is full with this many different times, or half of the slots that a batch may have, or this much text.
const FULL_TICKS: usize = 600;
const FULL_HEAP: usize = 8 << 20;
/// The `fill` of a full block.
const FULL: usize = 6000;
/// Blocks are joined when there are this many of about one size.
const FAN_IN: usize = 4;
/// While blocks come with at least this fill, they soon make a full one, and are not joined before.
const BRISK: usize = FULL / 16;
/// Hosts that started together would all have a full block to join in the same minute. So after each so many series, the
/// first block of a span counts as full a tenth sooner.
const COHORT: i64 = 64;
const COMPRESSION: i32 = 3;

pub(super) fn most_rows(batch: &Batch) -> usize {
    MAX_SLOTS / 2 / batch.columns()
}

/// How many of the rows, which are in order of time, go in one block, and how full that is.
fn measure(rows: &[Row<'_>]) -> (usize, usize) {
    let (mut count, mut ticks, mut heap, most) = (0, 0, 0, most_rows(rows[0].batch));
    for (at, row) in rows.iter().enumerate().take(most) {
        let is_new = at == 0 || rows[at - 1].time != row.time;
        if is_new && ticks == FULL_TICKS || heap >= FULL_HEAP {
            break;
        }
        (count, ticks, heap) =
            (at + 1, ticks + usize::from(is_new), heap + row.batch.parts().heap.bytes() / row.batch.len());
    }
    (count, [FULL * ticks / FULL_TICKS, FULL * count / most, FULL * heap / FULL_HEAP].into_iter().fold(1, usize::max))
}

pub(super) struct Sealer<'a> {
    db: &'a Connection,
    /// No block crosses a multiple of this.
    span: Duration,
    /// Whether no more records are about to come.
    closing: bool,
    compressor: Compressor<'static>,
}

impl Sealer<'_> {
    pub fn new(db: &Connection, span: Duration, closing: bool) -> Result<Sealer<'_>> {
        let compressor = Compressor::new(COMPRESSION).map_err(|error| Error(error.to_string()))?;
        Ok(Sealer { db, span, closing, compressor })
    }

    /// Writes records of one schema.
    pub fn seal<'r>(&mut self, schema: i64, rows: impl Iterator<Item = Row<'r>>) -> Result<()> {
        let (db, span) = (self.db, self.span);
        let mut hosts: HashMap<&str, Vec<Row<'_>>> = HashMap::default();
        rows.for_each(|row| hosts.entry(row.batch.record(row.at).host()).or_default().push(row));
        let mut hosts = Vec::from_iter(hosts);
        hosts.sort_unstable_by_key(|(host, _)| *host);
        for (host, mut rows) in hosts {
            let series = series_id(db, schema, host)?;
            rows.sort_by_key(|row| row.time);
            for rows in rows.chunk_by(|a, b| a.time.floor(span) == b.time.floor(span)) {
                let (earlier, completes) = take_tail(db, series, rows, span, self.closing)?;
                let mut rows: Vec<Row<'_>> =
                    earlier.iter().rev().flat_map(block::rows).chain(rows.iter().copied()).collect();
                rows.sort_by_key(|row| row.time);
                insert(db, series, &rows, completes, &mut self.compressor)?;
            }
        }
        Ok(())
    }
}

fn series_id(db: &Connection, schema: i64, host: &str) -> Result<i64> {
    let mut find = db.prepare_cached("SELECT id FROM series WHERE schema = ? AND host = ?")?;
    match find.query_row(params![schema, host], |row| row.get(0)).optional()? {
        Some(id) => Ok(id),
        None => {
            Ok(db.prepare_cached("INSERT INTO series (schema, host) VALUES (?, ?)")?.insert(params![schema, host])?)
        }
    }
}

/// Takes out the small blocks that `rows` are to be joined with, the last first. A damaged one stays. Also gives
/// whether together they make a first block that is to count as full.
fn take_tail(
    db: &Connection,
    series: i64,
    rows: &[Row<'_>],
    span: Duration,
    closing: bool,
) -> Result<(Vec<Batch>, bool)> {
    let start = rows[0].time.floor(span);
    let mut select = db.prepare_cached(
        "SELECT id, fill FROM blocks WHERE series = ?1 AND last >= ?2 AND last < ?3 AND first >= ?2 ORDER BY last DESC LIMIT 32",
    )?;
    let found = select.query_map([series, start.0, (start + span).0], |row| {
        Ok((row.get::<_, i64>(0)?, row.get::<_, u32>(1)? as usize))
    })?;
    let found: Vec<(i64, usize)> = found.map_while(|block| block.ok()).collect();
    let tail = &found[..found.iter().take_while(|&&(_, fill)| fill < FULL).count()];
    let new = measure(rows).1;
    let before = |count: usize| new + tail[..count].iter().map(|(_, fill)| fill).sum::<usize>();
    let balanced = (FAN_IN - 1..=tail.len()).rev().find(|&count| tail[count - 1].1 <= before(count - 1));
    let balanced = balanced.filter(|_| closing || new < BRISK);
    let first_is_full = FULL - FULL / 10 * (series / COHORT % 10) as usize;
    let completes = tail.len() == found.len() && new >= BRISK && (first_is_full..FULL).contains(&before(tail.len()));
    let count = if completes || before(tail.len()) >= FULL { tail.len() } else { balanced.unwrap_or(0) };
    let mut batches = Vec::new();
    for &(id, _) in &tail[..count] {
        let data =
            db.prepare_cached("SELECT data FROM blocks WHERE id = ?")?.query_row([id], |row| row.get::<_, Vec<u8>>(0));
        if let Some(batch) = data.ok().and_then(|data| Block::open(rows[0].batch.schema(), &data)?.whole()) {
            db.prepare_cached("DELETE FROM blocks WHERE id = ?")?.execute([id])?;
            batches.push(batch);
        }
    }
    Ok((batches, completes))
}

fn insert(
    db: &Connection,
    series: i64,
    mut rows: &[Row<'_>],
    as_full: bool,
    compressor: &mut Compressor<'_>,
) -> Result<()> {
    let mut insert = db.prepare_cached(
        "INSERT INTO blocks (series, first, last, records, fill, ranges, data) VALUES (?, ?, ?, ?, ?, ?, ?)",
    )?;
    while !rows.is_empty() {
        let (count, fill) = measure(rows);
        let block = block::encode(&rows[..count], Some(compressor)).map_err(|error| Error(error.to_string()))?;
        insert.execute(params![
            series,
            block.first.0,
            block.last.0,
            count as i64,
            if as_full { FULL } else { fill } as i64,
            block.ranges,
            block.data
        ])?;
        rows = &rows[count..];
    }
    Ok(())
}
