//! What the spies that read `/proc` and `/sys` share.

pub mod devices;
pub mod mounts;
pub mod named;
pub mod patterns;
mod root;
mod scan;
pub mod times;

use cairn_proto::kind::{Problem, Shape};
use cairn_proto::{Field, Overflow, Role, Schema, SchemaError, Stamp, Type, Value};

pub use root::{MAX_FILE_BYTES, Root, RootOnly, Source, Text};
pub use scan::{Flaw, Line, lines, number, to_text};

use crate::{Outline, Pace, SpyError};

/// A field with its entry in the reference, in a form that fits a constant.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub name: &'static str,
    pub ty: Type,
    unit: &'static str,
    pub role: Role,
    note: &'static str,
    /// The values that are possible.
    range: Option<(f64, f64)>,
}

impl Spec {
    pub const fn key(name: &'static str, ty: Type, note: &'static str) -> Spec {
        Spec { name, ty, unit: "", role: Role::Key, note, range: None }
    }

    /// A whole number that goes up and down.
    pub const fn gauge(name: &'static str, unit: &'static str, note: &'static str) -> Spec {
        Spec { name, ty: Type::U64, unit, role: Role::Gauge, note, range: None }
    }

    pub const fn text(name: &'static str, note: &'static str) -> Spec {
        Spec::gauge(name, "", note).of(Type::Str)
    }

    /// A total whose fall means that the record's whole source started again.
    pub const fn counter(name: &'static str, unit: &'static str, note: &'static str) -> Spec {
        Spec { role: Role::Counter { bits: 64, overflow: Overflow::Resets }, ..Spec::gauge(name, unit, note) }
    }

    /// A total whose fall says nothing about the other fields. With fewer than 64 bits it passes through zero.
    pub const fn wrapping(name: &'static str, unit: &'static str, bits: u8, note: &'static str) -> Spec {
        Spec { role: Role::Counter { bits, overflow: Overflow::Wraps }, ..Spec::gauge(name, unit, note) }
    }

    /// A total that stays at the top of its width, until it is cleared.
    pub const fn saturating(name: &'static str, bits: u8, note: &'static str) -> Spec {
        Spec { role: Role::Counter { bits, overflow: Overflow::Saturates }, ..Spec::gauge(name, "", note) }
    }

    /// A total whose fall means that it alone was cleared.
    pub const fn total(name: &'static str, unit: &'static str, note: &'static str) -> Spec {
        Spec::wrapping(name, unit, 64, note)
    }

    pub const fn flag(name: &'static str, note: &'static str) -> Spec {
        Spec::gauge(name, "", note).of(Type::Bool)
    }

    pub const fn float(name: &'static str, unit: &'static str, note: &'static str) -> Spec {
        Spec::gauge(name, unit, note).of(Type::F64)
    }

    pub const fn percent(name: &'static str, note: &'static str) -> Spec {
        Spec::float(name, "%", note).within(0.0, 100.0)
    }

    /// Sensors that are not wired up read -128, -273 or 255.
    pub const fn celsius(name: &'static str, note: &'static str) -> Spec {
        Spec::float(name, "°C", note).within(-60.0, 200.0)
    }

    pub const fn within(self, low: f64, high: f64) -> Spec {
        Spec { range: Some((low, high)), ..self }
    }

    /// Whether the field can truly have this value.
    pub fn allows(&self, value: &Value<'_>) -> bool {
        self.range.zip(value.as_f64()).is_none_or(|((low, high), value)| (low..=high).contains(&value))
    }

    pub fn note(&self) -> (String, String) {
        (self.name.into(), self.note.into())
    }

    pub const fn of(self, ty: Type) -> Spec {
        Spec { ty, ..self }
    }

    pub fn field(&self) -> Field {
        Field::gauge(self.name, self.ty).unit(self.unit).role(self.role)
    }
}

/// The schema of the stream `name`.
pub fn schema(name: &str, specs: &[Spec]) -> Result<Schema, SchemaError> {
    Schema::new(name, specs.iter().map(Spec::field))
}

/// The schema of the capability records of the spy `name`.
pub fn info_schema(name: &str, specs: &[Spec]) -> Result<Schema, SchemaError> {
    schema(&format!("{name}.info"), specs)
}

/// The outline of a spy that reads small files under `root`. `info` is empty if it has no capability records.
pub fn outline(name: &str, root: &Root, fields: &[Spec], info: &[Spec]) -> Result<Outline, Problem> {
    let mut outline = Outline::new(Shape::closed(schema(name, fields)?));
    if !info.is_empty() {
        outline.info = Some(Shape::closed(info_schema(name, info)?));
    }
    match root.foreign() {
        Some(dir) => outline.reads.push(dir.into()),
        None => outline.pace = Pace::Quick,
    }
    let only_in_info = info.iter().filter(|spec| fields.iter().all(|field| field.name != spec.name));
    outline.notes = fields.iter().chain(only_in_info).map(Spec::note).collect();
    Ok(outline)
}

/// A sample's time in nanoseconds, by the monotonic clock if it has a reading.
pub fn instant(stamp: Stamp<'_>) -> u64 {
    stamp.clock.map_or(stamp.time.0.cast_unsigned(), |clock| clock.0)
}

impl From<SchemaError> for SpyError {
    fn from(error: SchemaError) -> SpyError {
        SpyError::Failed(error.to_string())
    }
}
