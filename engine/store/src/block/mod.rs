//! A block: records of one schema, column by column, behind a checksum.
//!
//! It is a byte that says whether zstd was used, the body, and an XXH3-64 of both. The body is the number of records, the
//! length of each column, and the columns. Records lie by key and then by time, so that neighbours are alike.

mod column;
mod numbers;
pub mod ranges;

use std::cell::OnceCell;
use std::ops::Range;

use cairn_proto::{Batch, Heap, MAX_SLOTS, Parts, Schema, Time, Type, Value, column as columns};
use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
/// The largest body. A block is cut well below this, but its last record may be large.
const MAX_BODY: usize = 256 << 20;
/// A block with fewer records is read as quickly as its ranges.
const RANGES_FROM: usize = 16;

/// One record of some batch.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub batch: &'a Batch,
    pub at: usize,
    pub time: Time,
}

pub fn rows(batch: &Batch) -> impl Iterator<Item = Row<'_>> {
    let times = batch.column(columns::TIME).slots.iter();
    times.enumerate().map(move |(at, time)| Row { batch, at, time: Time(time.cast_signed()) })
}

/// A hash of some values, which is equal for equal ones.
pub fn identity<'a>(values: impl Iterator<Item = Value<'a>>) -> u64 {
    values.fold(0, |seed, value| match value {
        Value::Str(text) => xxh3_64_with_seed(text.as_bytes(), seed),
        Value::U64(number) => xxh3_64_with_seed(&number.to_le_bytes(), seed),
        value => xxh3_64_with_seed(value.to_string().as_bytes(), !seed),
    })
}

pub struct Encoded {
    pub first: Time,
    pub last: Time,
    pub ranges: Vec<u8>,
    pub data: Vec<u8>,
}

/// By column: whether it holds numbers or bools, and no batch of these rows has a null there.
fn plain_columns(rows: &[Row<'_>]) -> Vec<bool> {
    let sample = rows[0].batch;
    let mut plain: Vec<bool> = (0..sample.columns()).map(|at| !sample.column_type(at).on_heap()).collect();
    let mut last = std::ptr::null();
    for nulls in rows.iter().map(|row| &row.batch.parts().nulls[..]).filter(|nulls| !nulls.is_empty()) {
        if std::mem::replace(&mut last, nulls.as_ptr()) != nulls.as_ptr() {
            let masks = nulls.chunks_exact(nulls.len() / sample.columns());
            plain.iter_mut().zip(masks).for_each(|(plain, mask)| *plain &= mask.iter().all(|&word| word == 0));
        }
    }
    plain
}

/// Codes some rows of one schema. Only a block that is to last gets a `compressor`, an order and ranges.
pub fn encode(rows: &[Row<'_>], compressor: Option<&mut zstd::bulk::Compressor<'_>>) -> std::io::Result<Encoded> {
    let (sample, mut rows) = (rows[0].batch, rows.to_vec());
    let keys: Vec<usize> = sample.schema().keys().map(columns::field).collect();
    if compressor.is_some() && !keys.is_empty() {
        // Keys keep the order in which they first came, so sorting by time gives the records back as they were.
        let mut ranks = HashMap::default();
        let mut rank = |row: &Row<'_>| {
            let next = ranks.len();
            *ranks.entry(identity(keys.iter().map(|&key| row.batch.value(key, row.at)))).or_insert(next)
        };
        let mut ranked: Vec<_> = rows.iter().map(|row| (rank(row), *row)).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        rows = ranked.into_iter().map(|(_, row)| row).collect();
    }
    let with_ranges = compressor.is_some() && rows.len() >= RANGES_FROM;
    let (mut head, mut body, mut ranges, mut cells) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    numbers::put(&mut head, rows.len() as u64);
    // Most columns are numbers with no nulls, which are gathered without a look at each.
    let plain = plain_columns(&rows);
    let strides: Vec<_> = rows.iter().map(|row| (&row.batch.parts().slots[row.at..], row.batch.len())).collect();
    let mut slots = Vec::new();
    body.reserve(3 * rows.len() * sample.columns());
    for (at, plain) in plain.into_iter().enumerate() {
        let (ty, start, ranged) = (sample.column_type(at), body.len(), with_ranges && at >= columns::field(0));
        if plain {
            slots.clear();
            slots.extend(strides.iter().map(|(slots, stride)| slots[at * stride]));
            if ranged {
                ranges::add_numbers(&mut ranges, ty, slots.iter().copied());
            }
            column::encode_plain(&mut body, ty, &mut slots, compressor.is_some());
        } else {
            cells.clear();
            cells.extend(rows.iter().map(|row| (row.batch.column(at).get(row.at), &row.batch.parts().heap)));
            if ranged {
                ranges::add(&mut ranges, ty, &cells);
            }
            column::encode(&mut body, ty, &cells);
        }
        numbers::put(&mut head, (body.len() - start) as u64);
    }
    if with_ranges {
        ranges::finish(&mut ranges);
    }
    head.append(&mut body);
    let mut data = match compressor {
        Some(compressor) => [&[ZSTD], &compressor.compress(&head)?[..]].concat(),
        None => [&[PLAIN], &head[..]].concat(),
    };
    data.extend(xxh3_64(&data).to_le_bytes());
    let (first, last) =
        rows.iter().fold((Time::MAX, Time::MIN), |(first, last), row| (first.min(row.time), last.max(row.time)));
    Ok(Encoded { first, last, ranges, data })
}

/// One decoded column.
pub struct Values {
    pub ty: Type,
    pub slots: Vec<Option<u64>>,
    pub heap: Heap,
}

impl Values {
    #[inline]
    pub fn get(&self, row: usize) -> Value<'_> {
        self.slots[row].map_or(Value::Null, |slot| self.heap.value(self.ty, slot))
    }
}

/// A block whose checksum is right. A column is decoded when it is first needed.
pub struct Block {
    pub schema: Schema,
    body: Vec<u8>,
    columns: Vec<(Range<usize>, OnceCell<Option<Values>>)>,
    rows: usize,
    /// Each record's time and row, in order of time.
    pub order: Vec<(Time, u32)>,
}

impl Block {
    /// `None` if it is damaged.
    pub fn open(schema: &Schema, data: &[u8]) -> Option<Block> {
        let (data, _) = data.split_last_chunk().filter(|(data, sum)| xxh3_64(data).to_le_bytes() == **sum)?;
        let body = match data.split_first()? {
            (&PLAIN, body) => body.to_vec(),
            (&ZSTD, body) => {
                let size = zstd::zstd_safe::get_frame_content_size(body).ok()??;
                zstd::bulk::decompress(body, usize::try_from(size).ok().filter(|&size| size <= MAX_BODY)?).ok()?
            }
            _ => return None,
        };
        let (mut head, width) = (&body[..], columns::field(schema.fields().len()));
        let rows =
            usize::try_from(numbers::get(&mut head)?).ok().filter(|rows| rows.saturating_mul(width) <= MAX_SLOTS)?;
        let lengths: Vec<u64> = (0..width).map(|_| numbers::get(&mut head)).collect::<Option<_>>()?;
        let mut end = body.len() - head.len();
        let place = |length: u64| {
            let start = std::mem::replace(&mut end, 0);
            end = start.checked_add(length.try_into().ok()?)?;
            Some((start..end, OnceCell::new()))
        };
        let columns = lengths.into_iter().map(place).collect::<Option<_>>().filter(|_| end == body.len())?;
        let mut block = Block { schema: schema.clone(), body, columns, rows, order: Vec::new() };
        let times = block.column(columns::TIME)?.slots.iter().map(|slot| Some(Time((*slot)?.cast_signed())));
        block.order = times.zip(0..).map(|(time, row)| Some((time?, row))).collect::<Option<_>>()?;
        block.order.sort_unstable();
        Some(block)
    }

    fn column_type(&self, at: usize) -> Type {
        match at {
            columns::TIME => Type::I64,
            columns::HOST => Type::Str,
            columns::CLOCK | columns::INTERVAL => Type::U64,
            _ => self.schema.fields()[at - columns::field(0)].ty,
        }
    }

    /// A column by its number, or `None` if it is damaged.
    #[inline]
    pub fn column(&self, at: usize) -> Option<&Values> {
        let (place, values) = &self.columns[at];
        let decode = || {
            let ty = self.column_type(at);
            let mut heap = Heap::default();
            column::decode(&mut &self.body[place.clone()], ty, self.rows, &mut heap).map(|slots| Values {
                ty,
                slots,
                heap,
            })
        };
        values.get_or_init(decode).as_ref()
    }

    /// Some rows as a batch of `schema`, whose fields are those at `fields` here.
    pub fn batch(&self, rows: &[(Time, u32)], schema: &Schema, fields: impl Iterator<Item = usize>) -> Option<Batch> {
        let mut parts = Parts::zeroed(schema, rows.len());
        for (to, from) in (0..columns::field(0)).chain(fields.map(columns::field)).enumerate() {
            let (values, mut imported) = (self.column(from)?, HashMap::default());
            for (row, &(_, at)) in rows.iter().enumerate() {
                let slot = values.slots[at as usize].map(|slot| match values.ty.on_heap() {
                    true => *imported.entry(slot).or_insert_with(|| parts.heap.import(values.ty, &values.heap, slot)),
                    false => slot,
                });
                parts.set(to, row, slot);
            }
        }
        Some(Batch::from_parts(schema.clone(), parts))
    }

    /// All of it, in the order in which it lies.
    pub fn whole(&self) -> Option<Batch> {
        let mut parts = Parts::zeroed(&self.schema, self.rows);
        for (at, (place, _)) in self.columns.iter().enumerate() {
            let (mut input, ty) = (&self.body[place.clone()], self.column_type(at));
            if column::is_plain(input, ty) {
                column::decode_plain(input, ty, &mut parts.slots[at * self.rows..][..self.rows])?;
            } else {
                let slots = column::decode(&mut input, ty, self.rows, &mut parts.heap)?;
                slots.into_iter().enumerate().for_each(|(row, slot)| parts.set(at, row, slot));
            }
        }
        Some(Batch::from_parts(self.schema.clone(), parts))
    }
}
