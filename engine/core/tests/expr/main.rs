//! Expressions, and the stones that do little but apply them.

mod language;
mod reference;
mod stones;

use cairn_core::Registry;
use cairn_core::stones::{Blueprint, Context, Input, Output, Setup, Stone};
use cairn_proto::kind::{Problems, Shape};
use cairn_proto::{Batch, BatchBuilder, Field, Now, Schema, Stamp, Time, Value};

fn schema(fields: impl IntoIterator<Item = Field>) -> Schema {
    Schema::new("in", fields).unwrap()
}

fn batch<'a>(schema: &Schema, rows: impl IntoIterator<Item = Vec<Value<'a>>>) -> Batch {
    let mut builder = BatchBuilder::new(schema.clone());
    for (time, values) in (0..).zip(rows) {
        let mut row = builder.row(Stamp::event(Time(time), "cn1"));
        for value in values {
            row.push(value);
        }
    }
    builder.finish()
}

/// A stone called `out`.
fn configure(kind: &str, keys: &str, shapes: &[Shape]) -> Result<Blueprint, Problems> {
    let (setup, mut problems) = (Setup::new("out", vec![Input::new("in", shapes.to_vec())]), Problems::new());
    let kind = *Registry::without_sinks().stones().iter().find(|known| known.about.name == kind).unwrap();
    let blueprint = kind.configure(&keys.parse().unwrap(), setup, &mut problems);
    blueprint.filter(|_| problems.is_empty()).ok_or(problems)
}

fn push(stone: &mut dyn Stone, batch: Batch) -> Output {
    let mut output = Output::default();
    stone.push(0, batch, &mut Context::new(Now::default(), "cn1", &mut output));
    output
}
