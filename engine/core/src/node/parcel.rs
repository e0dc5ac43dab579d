//! What crosses a bridge, with its records decoded.

use std::sync::Arc;

use cairn_proto::Batch;
use cairn_proto::codec::{CodecError, Decoder, Encoder};
pub use cairn_proto::wire::parcel::Kind;
use cairn_proto::wire::{self, Mark, Span};

use super::Epoch;
use crate::graph::RouteId;

/// The most bytes of records that are gathered into one parcel.
pub(super) const PARCEL_BYTES: usize = 1 << 20;
/// What a parcel costs a queue besides its records, so that empty ones are bounded too.
const OVERHEAD: usize = 256;

/// A [`wire::Parcel`], which documents the fields.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Parcel {
    pub route: RouteId,
    pub epoch: Epoch,
    pub id: u64,
    pub attempt: u64,
    pub kind: Kind,
    pub coverage: Vec<Span>,
    pub batches: Arc<Vec<Batch>>,
    pub marks: Vec<Mark>,
    pub queue: u64,
}

impl Parcel {
    /// Codes the next parcel of a link.
    pub fn encode(self, encoder: &mut Encoder) -> wire::Parcel {
        wire::Parcel {
            route: self.route.0,
            epoch: self.epoch.0,
            id: self.id,
            attempt: self.attempt,
            kind: self.kind.into(),
            coverage: self.coverage,
            batches: self.batches.iter().map(|batch| encoder.encode(batch)).collect(),
            marks: self.marks,
            queue: self.queue,
        }
    }

    /// Decodes the next parcel of a link.
    pub fn decode(parcel: wire::Parcel, decoder: &mut Decoder) -> Result<Parcel, CodecError> {
        Ok(Parcel {
            route: RouteId(parcel.route),
            epoch: Epoch(parcel.epoch),
            id: parcel.id,
            attempt: parcel.attempt,
            kind: Kind::try_from(parcel.kind).map_err(|_| CodecError::Malformed("its parcel is of an unknown kind"))?,
            coverage: parcel.coverage,
            batches: Arc::new(decoder.decode(parcel.batches)?),
            marks: parcel.marks,
            queue: parcel.queue,
        })
    }
}

/// The memory that records take while they wait.
pub(super) fn weight<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> usize {
    OVERHEAD + batches.into_iter().map(|batch| size_of::<Batch>() + batch.bytes()).sum::<usize>()
}

/// Gathers batches of one schema, and cuts the result into pieces that fit a parcel. Each schema keeps its order.
pub(super) fn repack(batches: Vec<Batch>) -> Vec<Batch> {
    let mut groups: Vec<Vec<Batch>> = Vec::new();
    for batch in batches {
        // A stream whose schema changes must stay in order, so only its latest group may grow.
        match groups.iter_mut().rfind(|group| group[0].schema().name() == batch.schema().name()) {
            Some(group) if group[0].schema() == batch.schema() => group.push(batch),
            _ => groups.push(vec![batch]),
        }
    }
    let joined = groups.into_iter().map(|mut group| {
        // Copying also leaves out the text of fields that a stone has dropped.
        let only_host = |batch: &Batch| batch.parts().heap.bytes() <= batch.record(0).host().len();
        if group.len() == 1 && only_host(&group[0]) { group.remove(0) } else { Batch::concat(&group) }
    });
    joined.flat_map(|batch| batch.pieces(PARCEL_BYTES)).collect()
}
