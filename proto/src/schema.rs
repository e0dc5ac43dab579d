//! What the records of a stream look like.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use prost::Message;

use crate::wire;

/// The most fields in a schema.
pub const MAX_FIELDS: usize = 8192;
/// The longest name of a schema, field or unit.
pub const MAX_NAME_BYTES: usize = 255;

/// The type of an array's items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Scalar {
    Bool,
    I64,
    U64,
    F64,
    Str,
}

/// The type of a field. Any value may be null, and a float is always finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Type {
    Bool,
    I64,
    U64,
    F64,
    Str,
    Array(Scalar),
}

impl Type {
    /// Whether this is an integer or a float.
    pub fn is_number(self) -> bool {
        matches!(self, Type::I64 | Type::U64 | Type::F64)
    }

    /// Whether a slot of this type points into the [`Heap`](crate::Heap).
    pub fn on_heap(self) -> bool {
        matches!(self, Type::Str | Type::Array(_))
    }

    /// This type, or for an array the type of its items.
    pub fn scalar(self) -> Scalar {
        match self {
            Type::Bool => Scalar::Bool,
            Type::I64 => Scalar::I64,
            Type::U64 => Scalar::U64,
            Type::F64 => Scalar::F64,
            Type::Str => Scalar::Str,
            Type::Array(item) => item,
        }
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Type {
        match scalar {
            Scalar::Bool => Type::Bool,
            Scalar::I64 => Type::I64,
            Scalar::U64 => Type::U64,
            Scalar::F64 => Type::F64,
            Scalar::Str => Type::Str,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Bool => f.pad("bool"),
            Type::I64 => f.pad("i64"),
            Type::U64 => f.pad("u64"),
            Type::F64 => f.pad("f64"),
            Type::Str => f.pad("string"),
            Type::Array(item) => f.pad(&format!("{}[]", Type::from(*item))),
        }
    }
}

/// Why a counter may stop growing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overflow {
    /// It falls only when its source starts again.
    Resets,
    /// It passes from its highest value to zero.
    Wraps,
    /// It stays at its highest value.
    Saturates,
}

/// What a field means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Says which thing on the host the record is about, such as a device's name.
    Key,
    /// A level that holds at the record's time.
    Gauge,
    /// A running total.
    Counter {
        /// Its width, from 1 to 64.
        bits: u8,
        /// What happens at the top of that width.
        overflow: Overflow,
    },
}

/// One column of a schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Field {
    /// Any text but `time` and `host`, which every record has.
    pub name: String,
    /// The type of its values.
    pub ty: Type,
    /// Such as `bytes`, `ms` or `bytes/s`. Empty for a plain number.
    pub unit: String,
    /// What it means.
    pub role: Role,
}

impl Field {
    /// A level.
    pub fn gauge(name: impl Into<String>, ty: Type) -> Field {
        Field { name: name.into(), ty, unit: String::new(), role: Role::Gauge }
    }

    /// Part of the name of the thing that a record is about.
    pub fn key(name: impl Into<String>, ty: Type) -> Field {
        Field::gauge(name, ty).role(Role::Key)
    }

    /// A 64-bit total that falls only when its source starts again.
    pub fn counter(name: impl Into<String>) -> Field {
        Field::gauge(name, Type::U64).role(Role::Counter { bits: 64, overflow: Overflow::Resets })
    }

    /// The same field with a unit.
    pub fn unit(self, unit: impl Into<String>) -> Field {
        Field { unit: unit.into(), ..self }
    }

    /// The same field in another role.
    pub fn role(self, role: Role) -> Field {
        Field { role, ..self }
    }
}

/// A hash of a schema's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SchemaId(pub u128);

/// The name of a stream and the fields of its records. Clones share one allocation.
#[derive(Clone, Debug)]
pub struct Schema(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    id: SchemaId,
    name: String,
    fields: Arc<[Field]>,
}

/// Why a list of fields is not a schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum SchemaError {
    #[error("a record has {0} fields, and the limit is {MAX_FIELDS}")]
    TooManyFields(usize),
    #[error("the field `{0}` appears twice")]
    Duplicate(String),
    #[error("a field cannot be called `{0}`, because every record has that already")]
    Reserved(String),
    #[error("a field has no name")]
    Unnamed,
    #[error("a name or unit is longer than {MAX_NAME_BYTES} bytes")]
    NameTooLong,
    #[error("the counter `{0}` must be a number, 1 to 64 bits wide")]
    Counter(String),
    #[error("the field `{0}` has a type or role that this version does not know")]
    Unknown(String),
}

impl Schema {
    /// Checks the fields and hashes them.
    pub fn new(name: impl Into<String>, fields: impl IntoIterator<Item = Field>) -> Result<Schema, SchemaError> {
        let (name, fields): (String, Arc<[Field]>) = (name.into(), fields.into_iter().collect());
        if fields.len() > MAX_FIELDS {
            return Err(SchemaError::TooManyFields(fields.len()));
        }
        if fields.iter().flat_map(|f| [&f.name, &f.unit]).chain([&name]).any(|text| text.len() > MAX_NAME_BYTES) {
            return Err(SchemaError::NameTooLong);
        }
        let mut seen = HashSet::with_capacity(fields.len());
        for field in fields.iter() {
            match (field.name.as_str(), field.role) {
                ("", _) => return Err(SchemaError::Unnamed),
                ("time" | "host", _) => return Err(SchemaError::Reserved(field.name.clone())),
                (name, _) if !seen.insert(name) => return Err(SchemaError::Duplicate(name.into())),
                (name, Role::Counter { bits, .. })
                    if !(1..=64).contains(&bits) || !Type::from(field.ty.scalar()).is_number() =>
                {
                    return Err(SchemaError::Counter(name.into()));
                }
                _ => {}
            }
        }
        Ok(Schema::hashed(name, fields))
    }

    fn hashed(name: String, fields: Arc<[Field]>) -> Schema {
        let id = SchemaId(xxhash_rust::xxh3::xxh3_128(&to_wire(&name, &fields).encode_to_vec()));
        Schema(Arc::new(Inner { id, name, fields }))
    }

    /// The same fields under another name, cut to [`MAX_NAME_BYTES`].
    pub fn renamed(&self, name: &str) -> Schema {
        Schema::hashed(name[..name.floor_char_boundary(MAX_NAME_BYTES)].into(), self.0.fields.clone())
    }

    /// Equal for equal schemas, on every host.
    #[inline]
    pub fn id(&self) -> SchemaId {
        self.0.id
    }

    /// The stream that made the records. A bridge does not change it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The fields, without `time` and `host`.
    #[inline]
    pub fn fields(&self) -> &[Field] {
        &self.0.fields
    }

    /// Where the field of this name is in [`fields`](Self::fields). This searches: do it once for each schema.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields().iter().position(|field| field.name == name)
    }

    /// The positions of the key fields.
    pub fn keys(&self) -> impl Iterator<Item = usize> + '_ {
        self.fields().iter().enumerate().filter(|(_, field)| field.role == Role::Key).map(|(at, _)| at)
    }
}

impl PartialEq for Schema {
    #[inline]
    fn eq(&self, other: &Schema) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Schema {}

fn to_wire(name: &str, fields: &[Field]) -> wire::Schema {
    use wire::field::{Role as R, Scalar as S};
    let field = |field: &Field| {
        let scalar = match field.ty.scalar() {
            Scalar::Bool => S::Bool,
            Scalar::I64 => S::I64,
            Scalar::U64 => S::U64,
            Scalar::F64 => S::F64,
            Scalar::Str => S::String,
        };
        let (role, bits) = match field.role {
            Role::Gauge => (R::Gauge, 0),
            Role::Key => (R::Key, 0),
            Role::Counter { bits, overflow: Overflow::Resets } => (R::CounterResets, bits),
            Role::Counter { bits, overflow: Overflow::Wraps } => (R::CounterWraps, bits),
            Role::Counter { bits, overflow: Overflow::Saturates } => (R::CounterSaturates, bits),
        };
        wire::Field {
            name: field.name.clone(),
            scalar: scalar.into(),
            array: matches!(field.ty, Type::Array(_)),
            unit: field.unit.clone(),
            role: role.into(),
            bits: bits.into(),
        }
    };
    wire::Schema { name: name.into(), fields: fields.iter().map(field).collect() }
}

impl From<&Schema> for wire::Schema {
    fn from(schema: &Schema) -> wire::Schema {
        to_wire(schema.name(), schema.fields())
    }
}

impl TryFrom<wire::Schema> for Schema {
    type Error = SchemaError;
    fn try_from(schema: wire::Schema) -> Result<Schema, SchemaError> {
        use wire::field::{Role as R, Scalar as S};
        let field = |field: wire::Field| {
            let (Ok(scalar), Ok(role)) = (S::try_from(field.scalar), R::try_from(field.role)) else {
                return Err(SchemaError::Unknown(field.name));
            };
            let scalar = match scalar {
                S::Bool => Scalar::Bool,
                S::I64 => Scalar::I64,
                S::U64 => Scalar::U64,
                S::F64 => Scalar::F64,
                S::String => Scalar::Str,
            };
            let counter = |overflow| Role::Counter { bits: u8::try_from(field.bits).unwrap_or(0), overflow };
            let role = match role {
                R::Gauge => Role::Gauge,
                R::Key => Role::Key,
                R::CounterResets => counter(Overflow::Resets),
                R::CounterWraps => counter(Overflow::Wraps),
                R::CounterSaturates => counter(Overflow::Saturates),
            };
            let ty = if field.array { Type::Array(scalar) } else { scalar.into() };
            Ok(Field { name: field.name, ty, unit: field.unit, role })
        };
        Schema::new(schema.name, schema.fields.into_iter().map(field).collect::<Result<Vec<_>, _>>()?)
    }
}
