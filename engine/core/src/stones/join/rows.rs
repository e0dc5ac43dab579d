//! The fields of joined records.

use cairn_proto::{BatchBuilder, Field, MAX_FIELDS, Record, Role, Schema, SchemaError, SchemaId};

use crate::stones::state::{self, Set, Table};
use crate::stones::{Context, Setup};

/// The most combinations of schemas that are remembered.
const MAX_LAYOUTS: usize = 1024;

struct Layout {
    schema: Schema,
    /// For each added field: which other stream it is from, and where that stream's record has it.
    sources: Vec<(usize, Option<usize>)>,
}

/// Builds the output, in the order that it is given.
pub(super) struct Rows {
    name: String,
    by: Vec<String>,
    /// Each other stream's name, and every field that it is known to have. They are null where it has no match.
    others: Vec<(String, Table<String, Field>)>,
    layouts: Table<Vec<Option<SchemaId>>, Result<Layout, SchemaError>>,
    builder: Option<BatchBuilder>,
}

impl Rows {
    pub fn new(setup: &Setup, by: &[String]) -> Rows {
        let others = setup.inputs.iter().skip(1).map(|input| (input.stream.clone(), Table::default())).collect();
        let mut rows =
            Rows { name: setup.name.clone(), by: by.into(), others, layouts: Table::default(), builder: None };
        for (other, input) in setup.inputs.iter().skip(1).enumerate() {
            input.shapes.iter().for_each(|shape| rows.learn(other, &shape.schema));
        }
        rows
    }

    /// Notes the fields of another stream's schema.
    pub fn learn(&mut self, other: usize, schema: &Schema) {
        let Some((_, known)) = self.others.get_mut(other) else { return };
        for field in schema.fields().iter().filter(|field| !self.by.contains(&field.name)) {
            if known.len() < MAX_FIELDS && !known.contains_key(&field.name) {
                known.insert(field.name.clone(), field.clone());
                self.layouts.clear();
            }
        }
    }

    /// The schema of a record that has no match.
    pub fn unmatched(&self, first: &Schema) -> Result<Schema, SchemaError> {
        Ok(self.layout(first, &vec![None; self.others.len()])?.schema)
    }

    fn layout(&self, first: &Schema, matches: &[Option<Record<'_>>]) -> Result<Layout, SchemaError> {
        let (mut fields, mut sources) = (first.fields().to_vec(), Vec::new());
        let mut taken: Set<String> = fields.iter().map(|field| field.name.clone()).collect();
        for (other, ((stream, known), record)) in self.others.iter().zip(matches).enumerate() {
            let present = record.iter().flat_map(|record| record.schema().fields()).enumerate();
            let present: Table<_, _> = present.map(|(at, field)| (&field.name, (at, field))).collect();
            for (name, usual) in known {
                let found = present.get(name);
                let mut field = found.map_or(usual, |&(_, field)| field).clone();
                field.name = state::free_name(stream, name, |free| {
                    taken.contains(free) || (free != name && known.contains_key(free))
                });
                // The first stream alone says what a record is about.
                if field.role == Role::Key {
                    field.role = Role::Gauge;
                }
                taken.insert(field.name.clone());
                fields.push(field);
                sources.push((other, found.map(|&(at, _)| at)));
            }
        }
        Ok(Layout { schema: Schema::new(&self.name, fields)?, sources })
    }

    /// Adds a record of the first stream, with its match in each of the others.
    pub fn add(&mut self, first: Record<'_>, matches: &[Option<Record<'_>>], cx: &mut Context<'_>) {
        let ids: Vec<_> = [Some(first)].iter().chain(matches).map(|record| Some((*record)?.schema().id())).collect();
        let at = self.layouts.get_index_of(&ids).unwrap_or_else(|| {
            if self.layouts.len() >= MAX_LAYOUTS {
                self.layouts.clear();
            }
            let layout = self.layout(first.schema(), matches);
            self.layouts.insert_full(ids, layout).0
        });
        let Ok(layout) = &self.layouts[at] else {
            return cx.dropped(1, "the joined record does not fit a schema");
        };
        if let Some(mut other) = self.builder.take_if(|builder| *builder.schema() != layout.schema) {
            cx.emit(other.finish());
        }
        let mut row = self.builder.get_or_insert_with(|| BatchBuilder::new(layout.schema.clone())).row(first.stamp());
        for (_, value) in first.fields() {
            row.push(value);
        }
        for &(other, at) in &layout.sources {
            row.push(matches[other].zip(at).map(|(record, at)| record.at(at)));
        }
    }

    pub fn flush(&mut self, cx: &mut Context<'_>) {
        if let Some(mut builder) = self.builder.take() {
            cx.emit(builder.finish());
        }
    }
}
