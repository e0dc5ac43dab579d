//! Packs batches for an ordered stream, each as deltas against the last one like it.
//!
//! An [`Encoder`] and a [`Decoder`] at the two ends keep the same tables, so a schema crosses once and a counter that
//! grew a little takes a byte or two. [`pack`] and [`unpack`] use fresh tables, for data that must decode alone.

mod columns;
mod varint;

use std::cell::RefCell;
use std::collections::VecDeque;

use foldhash::HashMap;

pub use self::varint::{get as get_varint, put as put_varint};
use crate::{Batch, MAX_SLOTS, Schema, SchemaError, SchemaId, column, wire};

/// The most tracks, and so schemas, that the two ends remember. The encoder starts again when it has this many.
const MAX_TRACKS: usize = 16_384;
/// The same for the memory that their batches and schemas take.
const MAX_TABLE_BYTES: usize = 64 << 20;
/// The most memory that the batches of one message may stand for.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Why bytes are not a batch.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CodecError {
    #[error("malformed batch: {0}")]
    Malformed(&'static str),
    #[error("oversized batch: it has more than {MAX_SLOTS} values, or its message more than {MAX_MESSAGE_BYTES} bytes")]
    Oversized,
    #[error("malformed schema: {0}")]
    Schema(#[from] SchemaError),
}

/// What both ends remember.
#[derive(Debug, Default)]
struct Tracks {
    last: Vec<Batch>,
    bytes: usize,
}

impl Tracks {
    fn is_full(&self) -> bool {
        self.last.len() >= MAX_TRACKS || self.bytes > MAX_TABLE_BYTES
    }

    fn count_schema(&mut self, schema: &Schema) {
        self.bytes += schema.fields().iter().map(|field| 64 + field.name.len() + field.unit.len()).sum::<usize>();
    }

    /// Not [`Batch::bytes`], in which the two ends may differ by an unused null mask.
    fn weight(batch: &Batch) -> usize {
        8 * batch.parts().slots.len() + batch.parts().heap.bytes()
    }

    fn remember(&mut self, track: usize, batch: Batch) {
        self.bytes += Tracks::weight(&batch);
        match self.last.get_mut(track) {
            Some(last) => self.bytes -= Tracks::weight(&std::mem::replace(last, batch)),
            None => self.last.push(batch),
        }
    }
}

/// The sending end of a stream of batches.
#[derive(Debug, Default)]
pub struct Encoder {
    schemas: HashMap<SchemaId, u32>,
    /// A track for each schema and first host, so that a relay codes each sender against that sender's last batch.
    by_source: HashMap<(SchemaId, u64), u32>,
    tracks: Tracks,
}

impl Encoder {
    /// Codes the next batch of the stream. The decoder must see every result, in order.
    pub fn encode(&mut self, batch: &Batch) -> wire::Batch {
        let mut message = wire::Batch { rows: batch.len() as u32, ..Default::default() };
        if self.tracks.is_full() {
            *self = Encoder::default();
            message.reset = true;
        }
        let schema = batch.schema();
        let host = batch.records().next().map_or(0, |first| xxhash_rust::xxh3::xxh3_64(first.host().as_bytes()));
        message.track = *self.by_source.entry((schema.id(), host)).or_insert(self.tracks.last.len() as u32);
        let last = self.tracks.last.get(message.track as usize);
        if last.is_some_and(|last| last.parts() == batch.parts()) {
            return message;
        }
        message.columns = columns::encode(batch.parts(), batch.columns(), last.map(Batch::parts)).into();
        if last.is_none() {
            let known = self.schemas.len() as u32;
            message.schema = *self.schemas.entry(schema.id()).or_insert(known);
            if message.schema == known {
                message.new_schema = Some(schema.into());
                self.tracks.count_schema(schema);
            }
        }
        self.tracks.remember(message.track as usize, batch.clone());
        message
    }
}

/// The receiving end of a stream of batches. After an error, the stream cannot go on.
#[derive(Debug, Default)]
pub struct Decoder {
    schemas: Vec<Schema>,
    tracks: Tracks,
}

impl Decoder {
    /// Decodes and checks the batches of the stream's next message.
    pub fn decode(&mut self, messages: Vec<wire::Batch>) -> Result<Vec<Batch>, CodecError> {
        let mut budget = MAX_MESSAGE_BYTES;
        messages.into_iter().map(|message| self.decode_one(message, &mut budget)).collect()
    }

    fn decode_one(&mut self, message: wire::Batch, budget: &mut usize) -> Result<Batch, CodecError> {
        if message.reset {
            *self = Decoder::default();
        }
        let track = message.track as usize;
        if self.tracks.is_full() || track > self.tracks.last.len() {
            return Err(CodecError::Malformed("its track is not in the table"));
        }
        if let Some(schema) = message.new_schema {
            let schema = shared(Schema::try_from(schema)?);
            if track < self.tracks.last.len() {
                return Err(CodecError::Malformed("it changes the schema of a track"));
            }
            self.tracks.count_schema(&schema);
            self.schemas.push(schema);
        }
        let last = self.tracks.last.get(track);
        let schema = last.map(Batch::schema).or(self.schemas.get(message.schema as usize));
        let schema = schema.ok_or(CodecError::Malformed("its schema was never sent"))?;
        let (rows, width) = (message.rows as usize, column::field(schema.fields().len()));
        if rows.saturating_mul(width) > MAX_SLOTS {
            return Err(CodecError::Oversized);
        }
        let batch = match last {
            Some(last) if message.columns.is_empty() => last.clone(),
            _ => Batch::from_parts(
                schema.clone(),
                columns::decode(&message.columns, rows, width, last.map(Batch::parts))?,
            ),
        };
        validate(&batch, budget)?;
        if !message.columns.is_empty() {
            self.tracks.remember(track, batch.clone());
        }
        Ok(batch)
    }
}

/// One of the same that this thread has decoded lately, since thousands of senders have the same few schemas.
fn shared(schema: Schema) -> Schema {
    const REMEMBERED: usize = 64;
    thread_local!(static LATELY: RefCell<VecDeque<Schema>> = RefCell::default());
    LATELY.with_borrow_mut(|lately| {
        let same =
            |known: &&Schema| **known == schema && known.name() == schema.name() && known.fields() == schema.fields();
        lately.iter().find(same).cloned().unwrap_or_else(|| {
            lately.truncate(REMEMBERED - 1);
            lately.push_front(schema.clone());
            schema
        })
    })
}

/// Checks that every slot is a value of its type, and takes from `budget` what a copy of the records would need.
fn validate(batch: &Batch, budget: &mut usize) -> Result<(), CodecError> {
    use crate::Type;
    let mut spend = |bytes| {
        *budget = budget.checked_sub(bytes).ok_or(CodecError::Oversized)?;
        Ok::<(), CodecError>(())
    };
    const INVALID: CodecError = CodecError::Malformed("a value does not fit its type");
    spend(size_of::<Batch>() + batch.bytes())?;
    let is_any_slot =
        |at: usize| batch.parts().nulls.is_empty() && matches!(batch.column_type(at), Type::I64 | Type::U64);
    for at in (0..batch.columns()).filter(|&at| !is_any_slot(at)) {
        let column = batch.column(at);
        if column.has_nulls() {
            let stray = (0..batch.len()).any(|row| column.get(row).is_none() && column.slots[row] != 0);
            let spare_bits = column.nulls[column.nulls.len() - 1] >> 1 >> ((batch.len() - 1) % 64);
            if stray || spare_bits != 0 || at < column::field(0) {
                return Err(CodecError::Malformed("its null mask is wrong"));
            }
        }
        match batch.column_type(at) {
            Type::I64 | Type::U64 => {}
            Type::F64 if column.slots.iter().fold(true, |all, &slot| all & f64::from_bits(slot).is_finite()) => {}
            Type::F64 => return Err(INVALID),
            ty => {
                for run in column.slots.chunk_by(|a, b| a == b) {
                    spend(batch.parts().heap.measure(ty, run[0]).ok_or(INVALID)?)?;
                }
            }
        }
    }
    Ok(())
}

/// Codes batches so that [`unpack`] needs nothing else.
pub fn pack<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<wire::Batch> {
    let mut encoder = Encoder::default();
    batches.into_iter().map(|batch| encoder.encode(batch)).collect()
}

/// Decodes what [`pack`] made.
pub fn unpack(messages: Vec<wire::Batch>) -> Result<Vec<Batch>, CodecError> {
    Decoder::default().decode(messages)
}
