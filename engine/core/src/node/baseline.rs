//! The last record of each key that a queue has finished with, which a `rate` on another relay needs to carry on.

use std::sync::Arc;

use cairn_proto::{Batch, Record};
use foldhash::HashSet;

use super::parcel::{PARCEL_BYTES, weight};
use crate::graph::routes::hash;

/// Past this, the keys that were seen longest ago are forgotten.
const MAX_BYTES: usize = 8 * PARCEL_BYTES;

/// The same for the records of one stream, host and key.
pub(super) fn identity(record: Record<'_>) -> u64 {
    let source = hash(&[record.schema().name().as_bytes(), record.host().as_bytes()]);
    record.schema().keys().fold(source, |id, at| hash(&[&id.to_le_bytes(), record.at(at).to_string().as_bytes()]))
}

/// The first record of each key. As their own baseline they give no output, whatever a relay remembers of their keys.
pub(super) fn firsts(batches: &[Batch]) -> Arc<Vec<Batch>> {
    let mut seen = HashSet::default();
    let firsts = batches.iter().filter_map(|batch| {
        let rows: Vec<u32> =
            (0..batch.len() as u32).filter(|&row| seen.insert(identity(batch.record(row as usize)))).collect();
        (!rows.is_empty()).then(|| batch.take(&rows))
    });
    Arc::new(firsts.collect())
}

/// Oldest first. It may hold more than one record of a key, since thinning it for each batch would cost too much.
#[derive(Clone, Debug, Default)]
pub(super) struct Baseline {
    held: Vec<Arc<Vec<Batch>>>,
    bytes: usize,
    bytes_when_thinned: usize,
}

impl Baseline {
    pub fn add(&mut self, batches: Arc<Vec<Batch>>) {
        self.bytes += weight(batches.iter());
        self.held.push(batches);
        if self.bytes > 2 * self.bytes_when_thinned + (32 << 10) {
            self.thin();
        }
    }

    /// Each key's last record, in the order in which they came.
    pub fn records(&mut self) -> Arc<Vec<Batch>> {
        self.thin();
        self.held[0].clone()
    }

    fn thin(&mut self) {
        let (mut seen, mut kept, mut bytes) = (HashSet::default(), Vec::new(), 0);
        for batch in self.held.iter().rev().flat_map(|batches| batches.iter().rev()) {
            let rows = (0..batch.len()).rev().filter(|&row| seen.insert(identity(batch.record(row))));
            let mut rows: Vec<u32> = rows.map(|row| row as u32).collect();
            rows.reverse();
            if !rows.is_empty() && bytes < MAX_BYTES {
                kept.push(batch.take(&rows));
                bytes += weight(kept.last());
            }
        }
        kept.reverse();
        *self = Baseline { held: vec![Arc::new(kept)], bytes, bytes_when_thinned: bytes };
    }
}
