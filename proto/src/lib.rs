//! Cairn's records, and the forms that they take on the wire and in text.
//!
//! A [`Schema`] describes records, a [`Batch`] holds many of one schema as columns, and a [`Record`] is a view of one
//! row. [`codec`] packs batches for a stream, and [`kind`] is how a spy, stone or sink describes itself.

mod batch;
mod builder;
pub mod codec;
mod heap;
pub mod kind;
mod record;
mod schema;
pub mod text;
mod time;
pub mod units;
mod value;

pub use batch::{Batch, Column, MAX_SLOTS, Parts, column, null_words};
pub use builder::{BatchBuilder, Row, Stamp};
pub use heap::{Array, Heap};
pub use record::Record;
pub use schema::{Field, MAX_FIELDS, MAX_NAME_BYTES, Overflow, Role, Scalar, Schema, SchemaError, SchemaId, Type};
pub use time::{Mono, Now, Time, TimeError};
pub use value::Value;

/// The messages of version 1 of the protocol, generated from `messages/*.proto`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/cairn.v1.rs"));
}
