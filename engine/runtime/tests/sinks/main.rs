//! The worker that runs a sink, and the `file` sink.

mod file;
mod worker;

use cairn_proto::{Batch, BatchBuilder, Field, Schema, Stamp, Time, Type};

/// Records of the stream `s`, with these values in the one field.
fn numbers(host: &str, field: &str, values: impl IntoIterator<Item = u64>) -> Batch {
    let mut builder = BatchBuilder::new(Schema::new("s", [Field::gauge(field, Type::U64)]).unwrap());
    for value in values {
        builder.row(Stamp::event(Time(0), host)).push(value);
    }
    builder.finish()
}
