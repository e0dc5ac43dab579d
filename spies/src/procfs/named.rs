//! One wide record from a file with a name and a number on each line, whose names vary with the kernel.

use std::collections::HashMap;

use cairn_proto::{Batch, Field, MAX_NAME_BYTES, Parts, Schema, SchemaError, Stamp, column};

use super::{Flaw, Line, Spec};

/// The most fields. A recent kernel's `/proc/vmstat` has about 200.
const MAX_NAMES: usize = 2048;

/// It lies in one piece, since every read comes after a sleep and finds the processor's caches empty.
#[derive(Clone, Copy, Debug)]
struct Known {
    label: [u8; 45],
    length: u8,
    position: u16,
}

impl Known {
    /// Matches no label.
    const NONE: Known = Known { label: [0; 45], length: u8::MAX, position: 0 };

    #[inline]
    fn is(&self, label: &[u8]) -> bool {
        self.label.get(..self.length.into()) == Some(label)
    }
}

/// The fields met so far, and their values in the read under way.
#[derive(Debug)]
pub struct Named {
    schema: Schema,
    /// Those of `schema`, and any met since it was made.
    fields: Vec<Field>,
    positions: HashMap<Box<[u8]>, usize>,
    /// The label and field that each line held last time, which saves a look-up on nearly every read.
    by_line: Vec<Known>,
    /// Each field's slot.
    pub values: Vec<Option<u64>>,
}

impl Named {
    /// Starts with fields that every record has, each with the kernel's name for it.
    pub fn new<'a>(name: &str, known: impl Iterator<Item = (&'a str, Spec)>) -> Result<Named, SchemaError> {
        let (labels, fields): (Vec<Box<[u8]>>, Vec<Field>) =
            known.map(|(label, spec)| (label.as_bytes().into(), spec.field())).unzip();
        Ok(Named {
            schema: Schema::new(name, fields.clone())?,
            positions: labels.into_iter().zip(0..).collect(),
            by_line: Vec::new(),
            values: vec![None; fields.len()],
            fields,
        })
    }

    /// Sets a field from a line with just the label that it had last time, a space and a number. False for any other line.
    #[inline]
    pub fn set_as_before(&mut self, mut line: Line<'_>) -> bool {
        let mut set = || {
            let known = self.by_line.get(line.number)?;
            line.rest = line.rest.strip_prefix(known.label.get(..known.length.into())?)?.strip_prefix(b" ")?;
            self.values[usize::from(known.position)] = Some(line.plain_number(1)?);
            Some(())
        };
        set().is_some()
    }

    /// Sets the field that the kernel calls `label`. If that is new, `describe` makes a field from its snake case.
    #[inline]
    pub fn set(
        &mut self,
        line: &Line<'_>,
        label: &[u8],
        value: u64,
        describe: impl FnOnce(String) -> Field,
    ) -> Result<(), Flaw> {
        let position = match self.by_line.get(line.number) {
            Some(known) if known.is(label) => known.position.into(),
            _ => self.find(line, label, describe)?,
        };
        self.values[position] = Some(value);
        Ok(())
    }

    #[cold]
    fn find(&mut self, line: &Line<'_>, label: &[u8], describe: impl FnOnce(String) -> Field) -> Result<usize, Flaw> {
        let position = self.positions.get(label).copied().unwrap_or(self.fields.len());
        if position == self.fields.len() {
            if position == MAX_NAMES {
                return Err(line.flaw(format!("the file has more than {MAX_NAMES} names")));
            }
            let name = snake_case(label);
            let taken = ["", "time", "host"].contains(&&*name) || self.fields.iter().any(|field| field.name == name);
            if taken || name.len() > MAX_NAME_BYTES {
                return Err(line.wrong("the name", label, "one that a new field can take"));
            }
            self.fields.push(describe(name));
            self.positions.insert(label.into(), position);
            self.values.push(None);
        }
        let mut known = Known { length: label.len() as u8, position: position as u16, ..Known::NONE };
        if let Some(room) = known.label.get_mut(..label.len()).filter(|_| line.number < MAX_NAMES) {
            room.copy_from_slice(label);
            self.by_line.resize(self.by_line.len().max(line.number + 1), Known::NONE);
            self.by_line[line.number] = known;
        }
        Ok(position)
    }

    /// Takes the values out as a record.
    pub fn finish(&mut self, stamp: Stamp<'_>) -> Result<Batch, SchemaError> {
        if self.schema.fields().len() != self.fields.len() {
            self.schema = Schema::new(self.schema.name(), self.fields.clone())?;
        }
        let mut parts = Parts::zeroed(&self.schema, 1);
        parts.slots[column::TIME] = stamp.time.0.cast_unsigned();
        parts.slots[column::HOST] = parts.heap.push_str(stamp.host);
        parts.slots[column::CLOCK] = stamp.clock.map_or(0, |clock| clock.0);
        parts.slots[column::INTERVAL] =
            stamp.interval.map_or(0, |every| every.as_nanos().try_into().unwrap_or(u64::MAX));
        for (position, value) in self.values.iter_mut().enumerate() {
            parts.set(column::field(position), 0, value.take());
        }
        Ok(Batch::from_parts(self.schema.clone(), parts))
    }
}

/// `Active(anon)` as `active_anon`, and `GPUActive` as `gpu_active`.
fn snake_case(label: &[u8]) -> String {
    let mut spaced = String::new();
    for (at, &byte) in label.iter().enumerate() {
        let before = at.checked_sub(1).map_or(b' ', |at| label[at]);
        let ends_acronym = before.is_ascii_uppercase() && label.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        if byte.is_ascii_uppercase() && (before.is_ascii_lowercase() || ends_acronym) {
            spaced.push(' ');
        }
        spaced.push(if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase().into() } else { ' ' });
    }
    spaced.split_whitespace().collect::<Vec<_>>().join("_")
}
