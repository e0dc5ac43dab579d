//! Builds a batch one record at a time.

use std::time::Duration;

use crate::{Batch, Heap, Mono, Parts, Schema, Time, Type, Value, column};

/// What every record has besides its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp<'a> {
    /// When it was true.
    pub time: Time,
    /// The host that it is about.
    pub host: &'a str,
    /// The host's monotonic clock when it was sampled. Rates use it, so a step of the wall clock cannot bend them.
    pub clock: Option<Mono>,
    /// The stretch of time that it stands for. Windows weigh by it.
    pub interval: Option<Duration>,
}

impl<'a> Stamp<'a> {
    /// The stamp of a record that was not sampled on a tick.
    pub fn event(time: Time, host: &'a str) -> Stamp<'a> {
        Stamp { time, host, clock: None, interval: None }
    }
}

/// Collects records of one schema.
///
/// ```
/// use cairn_proto::{BatchBuilder, Field, Schema, Stamp, Time, Type};
///
/// let schema = Schema::new("fans", [Field::key("fan", Type::Str), Field::gauge("speed", Type::U64).unit("rpm")])?;
/// let mut builder = BatchBuilder::new(schema);
/// builder.row(Stamp::event(Time(0), "cn1")).push("front").push(4200);
/// builder.row(Stamp::event(Time(0), "cn1")).push("rear");
/// let batch = builder.finish();
/// assert_eq!(batch.record(1).to_string(), r#"{"time":"1970-01-01T00:00:00Z","host":"cn1","fan":"rear","speed":null}"#);
/// # Ok::<(), cairn_proto::SchemaError>(())
/// ```
#[derive(Debug)]
pub struct BatchBuilder {
    schema: Schema,
    /// Row after row; `finish` turns them into columns.
    cells: Vec<Option<u64>>,
    heap: Heap,
    last_host: u64,
}

/// The record being added. Fields that are not set stay null.
#[derive(Debug)]
pub struct Row<'a> {
    schema: &'a Schema,
    cells: &'a mut [Option<u64>],
    heap: &'a mut Heap,
    next: usize,
}

impl BatchBuilder {
    /// An empty builder.
    pub fn new(schema: Schema) -> BatchBuilder {
        BatchBuilder { schema, cells: Vec::new(), heap: Heap::default(), last_host: 0 }
    }

    /// The schema of the records.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The number of records so far.
    pub fn len(&self) -> usize {
        self.cells.len() / column::field(self.schema.fields().len())
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// Adds a record.
    #[inline]
    pub fn row(&mut self, stamp: Stamp<'_>) -> Row<'_> {
        if self.heap.str(self.last_host) != stamp.host {
            self.last_host = self.heap.push_str(stamp.host);
        }
        let interval = stamp.interval.map_or(0, |interval| u64::try_from(interval.as_nanos()).unwrap_or(u64::MAX));
        let fixed = [stamp.time.0.cast_unsigned(), self.last_host, stamp.clock.map_or(0, |clock| clock.0), interval];
        self.cells.extend(fixed.map(Some));
        let start = self.cells.len();
        self.cells.resize(start + self.schema.fields().len(), None);
        Row { schema: &self.schema, cells: &mut self.cells[start..], heap: &mut self.heap, next: 0 }
    }

    /// Takes the records out, and leaves the builder ready for more.
    pub fn finish(&mut self) -> Batch {
        let mut parts = Parts::zeroed(&self.schema, self.len());
        for (row, cells) in self.cells.chunks_exact(column::field(self.schema.fields().len())).enumerate() {
            for (column, &cell) in cells.iter().enumerate() {
                parts.set(column, row, cell);
            }
        }
        parts.heap = std::mem::take(&mut self.heap);
        self.cells.clear();
        self.last_host = 0;
        Batch::from_parts(self.schema.clone(), parts)
    }
}

impl Row<'_> {
    /// Sets the field at `position`. A value that does not fit the field's type is null, and so is a NaN.
    ///
    /// # Panics
    /// If the schema has no such field.
    #[inline]
    pub fn set<'v>(&mut self, position: usize, value: impl Into<Value<'v>>) -> &mut Self {
        self.cells[position] = self.heap.push(self.schema.fields()[position].ty, &value.into());
        self.next = position + 1;
        self
    }

    /// As [`push`](Self::push) for each of a run of whole numbers, and quicker.
    #[inline]
    pub fn push_all(&mut self, numbers: impl IntoIterator<Item = Option<u64>>) -> &mut Self {
        for number in numbers {
            match self.schema.fields()[self.next].ty {
                Type::U64 => (self.cells[self.next], self.next) = (number, self.next + 1),
                _ => _ = self.push(number),
            }
        }
        self
    }

    /// Sets the field after the one that was set last, starting with the first.
    #[inline]
    pub fn push<'v>(&mut self, value: impl Into<Value<'v>>) -> &mut Self {
        self.set(self.next, value)
    }
}
