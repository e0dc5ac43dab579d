//! One row of a batch, and its JSON form.

use std::fmt;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{Batch, Field, Mono, Schema, Stamp, Time, Value, column};

/// One record. It serialises and prints as a flat JSON object: `time`, `host`, then its fields.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) row: usize,
}

impl<'a> Record<'a> {
    #[inline]
    fn fixed(&self, column: usize) -> u64 {
        self.batch.parts().slots[column * self.batch.len() + self.row]
    }

    /// What it looks like, and the stream that made it.
    pub fn schema(&self) -> &'a Schema {
        self.batch.schema()
    }

    /// When it was true.
    #[inline]
    pub fn time(&self) -> Time {
        Time(self.fixed(column::TIME).cast_signed())
    }

    /// The host that it is about.
    #[inline]
    pub fn host(&self) -> &'a str {
        self.batch.parts().heap.str(self.fixed(column::HOST))
    }

    /// All that it has besides its fields.
    #[inline]
    pub fn stamp(&self) -> Stamp<'a> {
        let present = |column| Some(self.fixed(column)).filter(|&nanos| nanos != 0);
        Stamp {
            time: self.time(),
            host: self.host(),
            clock: present(column::CLOCK).map(Mono),
            interval: present(column::INTERVAL).map(Duration::from_nanos),
        }
    }

    /// The value of the schema's field at `position`.
    #[inline]
    pub fn at(&self, position: usize) -> Value<'a> {
        self.batch.value(column::field(position), self.row)
    }

    /// The value of the field of this name, which is null if there is none.
    pub fn get(&self, name: &str) -> Value<'a> {
        self.schema().position(name).map_or(Value::Null, |position| self.at(position))
    }

    /// Each field with its value.
    pub fn fields(&self) -> impl Iterator<Item = (&'a Field, Value<'a>)> + use<'a> {
        let record = *self;
        record.schema().fields().iter().enumerate().map(move |(position, field)| (field, record.at(position)))
    }
}

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut object = out.serialize_map(Some(2 + self.schema().fields().len()))?;
        object.serialize_entry("time", &format_args!("{}", self.time()))?;
        object.serialize_entry("host", self.host())?;
        for (field, value) in self.fields() {
            object.serialize_entry(&field.name, &value)?;
        }
        object.end()
    }
}

impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
