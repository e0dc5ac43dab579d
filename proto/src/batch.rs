//! Many records of one schema, as one flat column-major buffer.

use std::ops::Range;
use std::sync::Arc;

use crate::{Heap, Record, Schema, Time, Type, Value};

/// The most slots (rows times columns) in a batch that travels. [`Batch::pieces`] cuts a larger one.
pub const MAX_SLOTS: usize = 1 << 20;

/// Column numbers. Four columns that are never null come before the schema's fields.
pub mod column {
    /// The record's [`Time`](crate::Time).
    pub const TIME: usize = 0;
    /// The host that the record is about, as a string.
    pub const HOST: usize = 1;
    /// That host's [`Mono`](crate::Mono) clock when it was sampled, or zero for a record that was not sampled.
    pub const CLOCK: usize = 2;
    /// The nanoseconds that the record stands for, or zero for an event.
    pub const INTERVAL: usize = 3;

    /// The column of the schema's field at `position`. With the number of fields, this is the number of columns.
    #[inline]
    pub const fn field(position: usize) -> usize {
        4 + position
    }
}

/// The words in the null mask of a column of `rows` rows.
#[inline]
pub const fn null_words(rows: usize) -> usize {
    rows.div_ceil(64)
}

/// The buffers of a [`Batch`], for code that works on whole columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    /// The number of records.
    pub rows: usize,
    /// Column after column, `rows` slots each. A bool is 0 or 1, a number is its bits, and a null is zero.
    pub slots: Vec<u64>,
    /// Empty if nothing is null. Otherwise [`null_words`] words for each column, with a bit set for each null.
    pub nulls: Vec<u64>,
    /// What string and array slots point at.
    pub heap: Heap,
}

impl Parts {
    /// Buffers for `rows` records of `schema`, all zero and none null.
    pub fn zeroed(schema: &Schema, rows: usize) -> Parts {
        Parts { rows, slots: vec![0; rows * column::field(schema.fields().len())], ..Parts::default() }
    }

    /// One column.
    #[inline]
    pub fn column(&self, column: usize) -> Column<'_> {
        let words = null_words(self.rows);
        Column {
            slots: &self.slots[column * self.rows..][..self.rows],
            nulls: if self.nulls.is_empty() { &[] } else { &self.nulls[column * words..][..words] },
        }
    }

    /// Writes a slot, or a null.
    #[inline]
    pub fn set(&mut self, column: usize, row: usize, slot: Option<u64>) {
        self.slots[column * self.rows + row] = slot.unwrap_or(0);
        if self.nulls.is_empty() {
            if slot.is_some() {
                return;
            }
            self.nulls = vec![0; self.slots.len() / self.rows * null_words(self.rows)];
        }
        let word = &mut self.nulls[column * null_words(self.rows) + row / 64];
        *word = *word & !(1 << (row % 64)) | u64::from(slot.is_none()) << (row % 64);
    }
}

/// One column of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Column<'a> {
    /// One for each row.
    pub slots: &'a [u64],
    /// A bit for each row, set where it is null. It may be empty if none is.
    pub nulls: &'a [u64],
}

impl Column<'_> {
    /// A row's slot, or `None` if it is null.
    #[inline]
    pub fn get(&self, row: usize) -> Option<u64> {
        let null = self.nulls.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1);
        (!null).then(|| self.slots[row])
    }

    /// Whether any row is null.
    #[inline]
    pub fn has_nulls(&self) -> bool {
        self.nulls.iter().any(|&word| word != 0)
    }
}

/// Records of one schema. A batch of one row is laid out just like a row. Clones share their buffers.
#[derive(Clone, Debug)]
pub struct Batch {
    schema: Schema,
    parts: Arc<Parts>,
}

impl Batch {
    /// Puts buffers under a schema.
    ///
    /// # Panics
    /// If their lengths do not fit it.
    #[inline]
    pub fn from_parts(schema: Schema, parts: Parts) -> Batch {
        let columns = column::field(schema.fields().len());
        assert_eq!(parts.slots.len(), columns * parts.rows, "slots do not fit the schema");
        assert!(parts.nulls.is_empty() || parts.nulls.len() == columns * null_words(parts.rows), "wrong null mask");
        Batch { schema, parts: Arc::new(parts) }
    }

    /// Gives up the buffers, to change them in place. They are copied if a clone still has them.
    #[inline]
    pub fn into_parts(self) -> Parts {
        Arc::unwrap_or_clone(self.parts)
    }

    /// The buffers.
    #[inline]
    pub fn parts(&self) -> &Parts {
        &self.parts
    }

    /// What the records look like.
    #[inline]
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The same values under a schema whose fields have the same types.
    #[inline]
    pub fn with_schema(self, schema: Schema) -> Batch {
        debug_assert!(schema.fields().iter().map(|f| f.ty).eq(self.schema.fields().iter().map(|f| f.ty)));
        assert_eq!(schema.fields().len(), self.schema.fields().len(), "slots do not fit the schema");
        Batch { schema, parts: self.parts }
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.parts.rows
    }

    /// Whether there are no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.parts.rows == 0
    }

    /// The memory that the records take.
    pub fn bytes(&self) -> usize {
        size_of::<Parts>() + 8 * (self.parts.slots.len() + self.parts.nulls.len()) + self.parts.heap.bytes()
    }

    /// The number of columns, the four fixed ones included.
    #[inline]
    pub fn columns(&self) -> usize {
        column::field(self.schema.fields().len())
    }

    /// A column, by its [number](mod@column).
    #[inline]
    pub fn column(&self, column: usize) -> Column<'_> {
        self.parts.column(column)
    }

    /// The type of a column, by its [number](mod@column).
    #[inline]
    pub fn column_type(&self, column: usize) -> Type {
        match column {
            column::TIME => Type::I64,
            column::HOST => Type::Str,
            column::CLOCK | column::INTERVAL => Type::U64,
            _ => self.schema.fields()[column - column::field(0)].ty,
        }
    }

    /// One value, by [column number](mod@column) and row.
    #[inline]
    pub fn value(&self, column: usize, row: usize) -> Value<'_> {
        self.column(column).get(row).map_or(Value::Null, |slot| self.parts.heap.value(self.column_type(column), slot))
    }

    /// One record.
    #[inline]
    pub fn record(&self, row: usize) -> Record<'_> {
        Record { batch: self, row }
    }

    /// Every record, in order.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + ExactSizeIterator {
        (0..self.len()).map(|row| self.record(row))
    }

    /// The time of the oldest record.
    pub fn earliest(&self) -> Option<Time> {
        self.column(column::TIME).slots.iter().map(|slot| Time(slot.cast_signed())).min()
    }

    /// A copy of the chosen rows, with nothing of the others left in its heap.
    pub fn take(&self, rows: &[u32]) -> Batch {
        let slots = Vec::with_capacity(rows.len() * self.columns());
        let mut parts = Parts { rows: rows.len(), slots, ..Parts::default() };
        for source in (0..self.columns()).map(|column| self.column(column)) {
            parts.slots.extend(rows.iter().map(|&row| source.slots[row as usize]));
        }
        for (column, source) in (0..self.columns()).map(|column| (column, self.column(column))) {
            if self.column_type(column).on_heap() {
                import(&mut parts, self, column, 0..rows.len());
            }
            if source.has_nulls() {
                let nulls = rows.iter().enumerate().filter(|&(_, &row)| source.get(row as usize).is_none());
                nulls.for_each(|(at, _)| parts.set(column, at, None));
            }
        }
        Batch::from_parts(self.schema.clone(), parts)
    }

    /// A copy with only the fields of `schema`, which it must have, with the same types.
    #[doc(hidden)]
    pub fn narrowed(&self, schema: &Schema) -> Batch {
        let own = |field: &crate::Field| column::field(self.schema.position(&field.name).expect("the field is there"));
        let mut parts = Parts::zeroed(schema, self.len());
        for (into, from) in (0..column::field(0)).chain(schema.fields().iter().map(own)).enumerate() {
            let (ty, source) = (self.column_type(from), self.column(from));
            for row in 0..self.len() {
                let slot = source.get(row);
                let slot =
                    slot.map(|slot| if ty.on_heap() { parts.heap.import(ty, &self.parts.heap, slot) } else { slot });
                parts.set(into, row, slot);
            }
        }
        Batch::from_parts(schema.clone(), parts)
    }

    /// A copy of a run of rows.
    pub fn slice(&self, rows: Range<usize>) -> Batch {
        self.take(&rows.map(|row| row as u32).collect::<Vec<_>>())
    }

    /// The records of several batches of one schema, in order, with no unused text in the heap.
    ///
    /// # Panics
    /// If there are none, or their schemas differ.
    pub fn concat(batches: &[Batch]) -> Batch {
        assert!(batches.iter().all(|batch| batch.schema == batches[0].schema), "schemas differ");
        let (first, total) = (&batches[0], batches.iter().map(Batch::len).sum());
        let (mut parts, mut start) = (Parts::zeroed(&first.schema, total), 0);
        for batch in batches.iter().filter(|batch| !batch.is_empty()) {
            let (rows, from, to) = (batch.len(), &batch.parts.slots, parts.slots.chunks_exact_mut(total));
            match rows {
                1 => to.zip(from).for_each(|(to, &slot)| to[start] = slot),
                _ => to.zip(from.chunks_exact(rows)).for_each(|(to, from)| to[start..][..rows].copy_from_slice(from)),
            }
            if !batch.parts.nulls.is_empty() {
                for column in (0..first.columns()).filter(|&column| batch.column(column).has_nulls()) {
                    let nulls = (0..rows).filter(|&row| batch.column(column).get(row).is_none());
                    nulls.for_each(|row| parts.set(column, start + row, None));
                }
            }
            start += rows;
        }
        for column in (0..first.columns()).filter(|&column| first.column_type(column).on_heap()) {
            let mut start = 0;
            for batch in batches {
                import(&mut parts, batch, column, start..start + batch.len());
                start += batch.len();
            }
        }
        Batch::from_parts(first.schema.clone(), parts)
    }

    /// Cuts the batch into pieces of at most `bytes` each, or of one record where that is larger.
    pub fn pieces(self, bytes: usize) -> Vec<Batch> {
        if self.bytes() <= bytes || self.len() <= 1 {
            return vec![self];
        }
        let step = self.len().div_ceil(self.bytes().div_ceil(bytes.max(1)));
        let runs = (0..self.len()).step_by(step).map(|start| start..self.len().min(start + step));
        runs.flat_map(|rows| self.slice(rows).pieces(bytes)).collect()
    }
}

/// Batches are equal if their records are, however their heaps are laid out.
impl PartialEq for Batch {
    fn eq(&self, other: &Batch) -> bool {
        let same = |column| (0..self.len()).all(|row| self.value(column, row) == other.value(column, row));
        self.schema == other.schema && self.len() == other.len() && (0..self.columns()).all(same)
    }
}

/// Makes some slots of a column, which were copied from another batch, point into their own heap.
#[inline]
fn import(parts: &mut Parts, from: &Batch, column: usize, rows: Range<usize>) {
    let (ty, slots, heap) = (from.column_type(column), &mut parts.slots[column * parts.rows..], &mut parts.heap);
    // A run of one string, as the host usually is, is stored once.
    let above = rows.start.checked_sub(1).filter(|_| ty == Type::Str).map(|row| slots[row]);
    let mut last = (0, 0);
    for slot in &mut slots[rows] {
        if *slot != last.0 {
            let same = above.filter(|&above| heap.str(above) == from.parts.heap.str(*slot));
            last = (*slot, same.unwrap_or_else(|| heap.import(ty, &from.parts.heap, *slot)));
        }
        *slot = last.1;
    }
}
