//! Reads several tables in order of time. A store gives records host by host, so it is read in slices of time, each
//! short enough to be sorted in memory.

use std::collections::BTreeSet;
use std::time::Duration;

use cairn_proto::{Batch, Time};
use cairn_runtime::client::history::{History, Reply, Selection};

/// How long the ranger may take to find where its tables start and end.
const PATIENCE: Duration = Duration::from_secs(600);
/// A guess, for the length of the first slice.
const RECORD_BYTES: u64 = 512;

/// A record's time, selection and host, which order it however it is stored; then its batch's place and its row.
type Row<'a> = (Time, usize, &'a str, usize, u32);

pub struct Slices<'a> {
    history: &'a History,
    selections: &'a [Selection],
    max_bytes: usize,
    /// The times that are left to read. What is stored after the start is not among them.
    left: std::ops::Range<Time>,
    /// At least the number of records.
    pub estimate: u64,
    /// What has been left out because it is damaged.
    pub warnings: BTreeSet<String>,
}

impl<'a> Slices<'a> {
    pub fn new(history: &'a History, selections: &'a [Selection], max_bytes: usize) -> anyhow::Result<Slices<'a>> {
        let (mut from, mut to) = (Time::MAX, Time::MIN);
        let warnings = history.query("SELECT name, first, last FROM cairn_tables", PATIENCE, |reply| {
            let Reply::Row(row) = reply else { return true };
            let time = |at: usize| row.get(at)?.as_str()?.parse::<Time>().ok();
            for selection in selections.iter().filter(|it| row.first().is_some_and(|name| *name == it.table)) {
                if let Some((first, last)) = time(1).zip(time(2)) {
                    from = from.min(first.max(selection.from));
                    to = to.max((last + Duration::from_nanos(1)).min(selection.to));
                }
            }
            true
        })?;
        let estimate = selections.iter().map(|selection| history.estimate(selection)).sum::<Result<_, _>>()?;
        Ok(Slices { history, selections, max_bytes, left: from..to, estimate, warnings: BTreeSet::from_iter(warnings) })
    }

    /// Gives `each` every record in order of time, in batches of one time, with the position of their selection.
    pub fn play(&mut self, mut each: impl FnMut(usize, Time, Batch) -> anyhow::Result<()>) -> anyhow::Result<()> {
        const SHORTEST: Duration = Duration::from_nanos(1);
        let slices = self.estimate.saturating_mul(RECORD_BYTES) / self.max_bytes as u64 + 1;
        let mut span = self.left.end.since(self.left.start) / u32::try_from(slices).unwrap_or(u32::MAX);
        while !self.left.is_empty() {
            span = span.clamp(SHORTEST, self.left.end.since(self.left.start));
            // The records of one instant cannot be divided.
            let room = if span == SHORTEST { usize::MAX } else { self.max_bytes };
            let (batches, bytes) = self.read(self.left.start + span, room)?;
            if bytes > room {
                span /= 4;
                continue;
            }
            let mut rows: Vec<Row> = Vec::with_capacity(batches.iter().map(|(_, batch)| batch.len()).sum());
            for (at, (selection, batch)) in batches.iter().enumerate() {
                let records = batch.records().zip(0..);
                rows.extend(records.map(|(record, row)| (record.time(), *selection, record.host(), at, row)));
            }
            rows.sort_unstable();
            for run in rows.chunk_by(|a, b| (a.0, a.3) == (b.0, b.3)) {
                let (time, selection, _, at, _) = run[0];
                each(selection, time, batches[at].1.take(&run.iter().map(|row| row.4).collect::<Vec<_>>()))?;
            }
            self.left.start = self.left.start + span;
            span *= if bytes < self.max_bytes / 3 { 2 } else { 1 };
        }
        Ok(())
    }

    /// The records that are left before `to`, and the memory that they need. It stops once that is more than `room`.
    fn read(&mut self, to: Time, room: usize) -> anyhow::Result<(Vec<(usize, Batch)>, usize)> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for (at, whole) in self.selections.iter().enumerate() {
            // An empty list of hosts would travel as no list at all.
            if bytes > room || whole.hosts.as_ref().is_some_and(|hosts| hosts.is_empty()) {
                continue;
            }
            let slice = Selection { from: self.left.start.max(whole.from), to: to.min(whole.to), ..whole.clone() };
            self.warnings.extend(self.history.scan(&slice, |batch| {
                bytes += batch.bytes() + batch.len() * size_of::<Row>();
                batches.push((at, batch));
                bytes <= room
            })?);
        }
        Ok((batches, bytes))
    }
}

#[cfg(test)]
mod tests {
    use cairn_proto::{BatchBuilder, Field, Schema, Stamp, Type};
    use cairn_store::{DIRECTORY, Retention, Writer};

    use super::*;

    #[test]
    fn every_record_comes_once_and_in_order_of_time_however_little_memory_there_is() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join(DIRECTORY)).unwrap();
        let mut writer = Writer::open(&dir.path().join(DIRECTORY).join("s.db"), Retention::default()).unwrap();
        let (mut random, mut written) = (fastrand::Rng::with_seed(1), Vec::new());
        for (table, name) in ["a", "b"].into_iter().enumerate() {
            let mut batch = BatchBuilder::new(Schema::new(name, [Field::gauge("n", Type::U64)]).unwrap());
            for n in 0..300_u64 {
                // A crowded instant, a busy second, and a year with little in it.
                let after = [0, random.i64(0..1_000_000_000), random.i64(0..30_000_000_000_000_000)][n as usize % 3];
                let time = Time(1_700_000_000_000_000_000 + after);
                batch.row(Stamp::event(time, &format!("cn{}", n % 7))).push(n);
                written.push((time, table, n));
            }
            writer.write(batch.finish());
        }
        writer.commit(b"", Time(0)).unwrap();
        written.sort();

        let (history, selections) = (History::open(dir.path(), None).unwrap(), ["a", "b"].map(Selection::new));
        for max_bytes in [6000, 1 << 20] {
            let mut read = Vec::new();
            let each = |table, time, batch: Batch| {
                assert!(batch.records().all(|record| record.time() == time));
                read.extend(batch.records().map(|record| (time, table, record.at(0).as_u64().unwrap())));
                Ok(())
            };
            Slices::new(&history, &selections, max_bytes).unwrap().play(each).unwrap();
            assert!(read.is_sorted_by_key(|record| record.0));
            assert!(read.is_sorted_by_key(|&(time, table, n)| (time, table, n % 7)), "hosts of one moment go by name");
            read.sort();
            assert_eq!(read, written);
        }
    }
}
