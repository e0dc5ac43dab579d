//! A stone that passes a record on only if a field differs from that of the host's record before.

use std::collections::HashMap;

use cairn::kind::{About, Key, Problem, Problems, Shape};
use cairn::record::{Batch, Value};
use cairn::stone::{Context, Memory, Outline, Setup, Stone, StoneKind};

pub struct Changes {
    name: String,
    field: String,
    last: HashMap<String, Value<'static>>,
}

#[derive(serde::Deserialize)]
pub struct Config {
    field: String,
}

impl StoneKind for Changes {
    type Config = Config;
    const ABOUT: About = About {
        name: "changes",
        text: "Keeps the records in which a field has changed.",
        keys: &[Key::required("field", "The field to compare.")],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        if !setup.shapes().any(|shape| shape.open || shape.schema.position(&config.field).is_some()) {
            let known = setup.shapes().flat_map(|shape| shape.schema.fields()).map(|field| field.name.as_str());
            return Err(Problem::unknown("field", &config.field, known).under("field").into());
        }
        // Records are known by their schema's name, so a stone gives its output its own.
        let mut shapes: Vec<Shape> = setup.shapes().cloned().collect();
        shapes.iter_mut().for_each(|shape| shape.schema = shape.schema.renamed(&setup.name));
        Ok(Outline::new(shapes, Memory::Other))
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Changes { name: setup.name.clone(), field: config.field.clone(), last: HashMap::new() })
    }
}

impl Stone for Changes {
    fn push(&mut self, _input: usize, batch: Batch, cx: &mut Context<'_>) {
        let mut changed = Vec::new();
        for (row, record) in (0..).zip(batch.records()) {
            let value = record.get(&self.field).into_owned();
            if self.last.insert(record.host().into(), value.clone()) != Some(value) {
                changed.push(row);
            }
        }
        cx.emit(batch.take(&changed).with_schema(batch.schema().renamed(&self.name)));
    }
}
