//! What the stones that remember have in common: values outside a batch, keys, saved state and warnings said once.

use std::borrow::Cow;
use std::collections::BTreeSet;

use cairn_proto::codec::{Decoder, Encoder};
use cairn_proto::{Batch, MAX_SLOTS, Scalar, Type, Value, wire};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Context;

/// A hash map that iterates in an order which its seed does not change.
pub(super) type Table<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
/// The same for a set.
pub(super) type Set<K> = indexmap::IndexSet<K, foldhash::fast::RandomState>;

/// A value that is not an array. Signed and unsigned integers are one kind, so that they make the same key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Atom<'a> {
    Null,
    Bool(bool),
    Int(i128),
    /// Its bits.
    Float(u64),
    Str(Cow<'a, str>),
}

/// A value that can be saved and ordered. It does not nest, so reading one from outside cannot recurse.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Cell<'a> {
    One(Atom<'a>),
    Many(Vec<Atom<'a>>),
}

impl<'a> From<Value<'a>> for Atom<'a> {
    fn from(value: Value<'a>) -> Atom<'a> {
        match value {
            Value::Null | Value::Array(_) => Atom::Null,
            Value::Bool(truth) => Atom::Bool(truth),
            Value::I64(n) => Atom::Int(n.into()),
            Value::U64(n) => Atom::Int(n.into()),
            Value::F64(n) => Atom::Float(n.to_bits()),
            Value::Str(text) => Atom::Str(text),
        }
    }
}

impl<'a> From<Value<'a>> for Cell<'a> {
    fn from(value: Value<'a>) -> Cell<'a> {
        match value {
            Value::Array(items) => Cell::Many(items.into_iter().map(Atom::from).collect()),
            value => Cell::One(value.into()),
        }
    }
}

impl Atom<'_> {
    /// An integer beyond 64 bits is null.
    pub fn value(&self) -> Value<'_> {
        match *self {
            Atom::Null => Value::Null,
            Atom::Bool(truth) => Value::Bool(truth),
            Atom::Int(n) => i64::try_from(n).map_or_else(|_| u64::try_from(n).ok().into(), Value::I64),
            Atom::Float(bits) => Value::F64(f64::from_bits(bits)),
            Atom::Str(ref text) => text.as_ref().into(),
        }
    }

    /// Whether a field of this type holds it exactly.
    fn fits(&self, scalar: Scalar) -> bool {
        match (self, scalar) {
            (&Atom::Int(n), Scalar::I64) => i64::try_from(n).is_ok(),
            (&Atom::Int(n), Scalar::U64) => u64::try_from(n).is_ok(),
            (&Atom::Int(n), Scalar::F64) => n.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS,
            (Atom::Null, _) | (Atom::Bool(_), Scalar::Bool) => true,
            (Atom::Float(_), Scalar::F64) | (Atom::Str(_), Scalar::Str) => true,
            _ => false,
        }
    }
}

impl Cell<'_> {
    pub const NULL: Cell<'static> = Cell::One(Atom::Null);

    pub fn value(&self) -> Value<'_> {
        match self {
            Cell::One(atom) => atom.value(),
            Cell::Many(atoms) => Value::Array(atoms.iter().map(Atom::value).collect()),
        }
    }

    /// The type of a field that holds it: `usual` if that can.
    pub fn type_or(&self, usual: Option<Type>) -> Type {
        let (atoms, array) = match self {
            Cell::One(Atom::Null) => return usual.unwrap_or(Type::F64),
            Cell::One(atom) => (std::slice::from_ref(atom), false),
            Cell::Many(atoms) => (&atoms[..], true),
        };
        let others = [Scalar::I64, Scalar::U64, Scalar::F64, Scalar::Str, Scalar::Bool];
        let mut scalars = usual.map(Type::scalar).into_iter().chain(others);
        let scalar = scalars.find(|&scalar| atoms.iter().all(|atom| atom.fits(scalar))).unwrap_or(Scalar::F64);
        if array { Type::Array(scalar) } else { scalar.into() }
    }
}

/// Adds a value's bytes to `out`.
pub(super) fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    // Writing to memory fails only for a sequence of unknown length, and no state has one.
    let written = postcard::to_io(value, out);
    debug_assert!(written.is_ok());
}

/// Adds a value to a key. Equal numbers give equal bytes whatever their type, which a file may change between lines.
pub(super) fn put_key(key: &mut Vec<u8>, value: Value<'_>) {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::F64(n) if n.fract() == 0.0 && n.abs() <= EXACT => put(key, &Cell::One(Atom::Int(n as i128))),
        value => put(key, &Cell::from(value)),
    }
}

/// Makes `key` the key of a row. A column that the batch lacks is `None`, and counts as null.
pub(super) fn write_key(key: &mut Vec<u8>, batch: &Batch, columns: &[Option<usize>], row: usize) {
    key.clear();
    for column in columns {
        put_key(key, column.map_or(Value::Null, |column| batch.value(column, row)));
    }
}

/// The bytes for [`Stone::save`](super::Stone::save).
pub(super) fn save(version: u8, state: &impl Serialize) -> Option<Vec<u8>> {
    postcard::to_extend(state, vec![version]).ok()
}

/// Reads what [`save`] gave.
pub(super) fn load<T: DeserializeOwned>(version: u8, bytes: &[u8]) -> Result<T, String> {
    match bytes.split_first() {
        Some((&found, rest)) if found == version => postcard::from_bytes(rest).map_err(damaged),
        Some((found, _)) => Err(format!("the saved state has version {found}, and this program reads {version}")),
        None => Err(damaged("it is empty")),
    }
}

/// The error for saved state that makes no sense.
pub(super) fn damaged(why: impl std::fmt::Display) -> String {
    format!("the saved state is damaged: {why}")
}

/// Batches in saved state. Each is coded against the one before, so they must be unpacked in order.
#[derive(Default)]
pub(super) struct Packer(Encoder, Decoder);

impl Packer {
    /// The most memory that a batch to pack may take.
    pub const MAX_BYTES: usize = MAX_SLOTS;

    pub fn pack(&mut self, batch: &Batch) -> Vec<u8> {
        self.0.encode(batch).encode_to_vec()
    }

    pub fn unpack(&mut self, bytes: &[u8]) -> Result<Batch, String> {
        let batch = self.1.decode(vec![wire::Batch::decode(bytes).map_err(damaged)?]).map_err(damaged)?.pop();
        batch.filter(|batch| !batch.is_empty()).ok_or_else(|| damaged("a batch is empty"))
    }
}

/// The name for a field of `stream` beside others: its own, or if that is `taken`, `STREAM_NAME`.
pub(super) fn free_name(stream: &str, name: &str, taken: impl Fn(&str) -> bool) -> String {
    let mut name = name.to_owned();
    while taken(&name) {
        name = format!("{}_{name}", stream.replace(|c: char| !c.is_alphanumeric(), "_"));
    }
    name
}

/// The warnings that a stone has given, so that it gives each once.
#[derive(Default)]
pub(super) struct Warned(BTreeSet<String>);

impl Warned {
    /// A stone says no more than this many different things.
    const MAX_WARNINGS: usize = 256;

    pub fn once(&mut self, message: &str, cx: &mut Context<'_>) {
        if self.0.len() < Self::MAX_WARNINGS && !self.0.contains(message) {
            self.0.insert(message.into());
            cx.warn(cairn_proto::text::printable(message));
        }
    }

    pub fn each(&mut self, messages: impl IntoIterator<Item = String>, cx: &mut Context<'_>) {
        messages.into_iter().for_each(|message| self.once(&message, cx));
    }
}
