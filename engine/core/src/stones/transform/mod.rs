//! The `transform` stone, which computes, chooses and renames fields.
//!
//! It rewrites the batch that it is given: a computed field overwrites its column, or a new one at the end. Columns are
//! copied only if some are left out or change places.

mod check;
mod derive;
mod layout;

use cairn_proto::kind::{About, Key, Problems};
use cairn_proto::{Batch, Parts, Schema, SchemaError, column, null_words};
pub(super) use derive::Derive;
use indexmap::{IndexMap, IndexSet};
use layout::{Layout, Recipe};
use serde::Deserialize;

use super::{Context, Outline, Setup, Stone, StoneKind};
use crate::expr::{Flaws, PerSchema, Program};

pub(super) struct Transform {
    recipe: Recipe,
    plans: PerSchema<Option<Plan>>,
    flaws: Flaws,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    set: IndexMap<String, toml::Value>,
    keep: Option<Vec<String>>,
    drop: Vec<String>,
    rename: IndexMap<String, String>,
    units: IndexMap<String, String>,
}

impl StoneKind for Transform {
    type Config = Config;
    const ABOUT: About = About {
        name: "transform",
        text: "Computes, chooses and renames fields.\n\n\
               `set` comes first, then `keep` and `drop`, then `rename`. Fields that none of them names stay as they \
               are. `time` and `host` always stay and cannot be changed, because windows and delivery rely on them.\n\n\
               A plain copy of a field has that field's unit and role. Any other result is a gauge with no unit, so \
               put `rate` before arithmetic on counters. A key that is overwritten is still a key. A field that some \
               records lack is null there, and the stone warns of it once.",
        keys: &[
            Key::optional(
                "set",
                "none",
                "A table from field to expression, computed in the order of the file. A later one may use an earlier \
                 one. Text needs quotes of its own: `site = \"'lab'\"`.",
            ),
            Key::optional(
                "keep",
                "all",
                "The fields to keep, in the order wanted. Keys and renamed fields stay even if they are not listed, \
                 and then come first.",
            ),
            Key::optional("drop", "none", "The fields to leave out. This is the one way to remove a key."),
            Key::optional("rename", "none", "A table from old name to new name."),
            Key::optional("units", "none", "A table from field to unit, such as `{ percent = \"%\" }`."),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        check::check(config, setup)
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Transform { recipe: Recipe::new(config, setup), plans: PerSchema::default(), flaws: Flaws::default() })
    }
}

impl Stone for Transform {
    fn push(&mut self, _: usize, batch: Batch, cx: &mut Context<'_>) {
        let bind = |schema: &Schema| {
            let mut flaws = Vec::new();
            let plan = Plan::new(&self.recipe, schema, &mut flaws);
            flaws.extend(
                plan.as_ref().err().map(|error| format!("records of `{}` are dropped: {error}", schema.name())),
            );
            self.flaws.extend(&flaws);
            self.flaws.take().into_iter().for_each(|flaw| cx.warn(flaw));
            plan.ok()
        };
        match self.plans.get(batch.schema(), bind) {
            Some(plan) => cx.emit(plan.run(batch)),
            None => cx.dropped(batch.len() as u64, "the result would have too many fields"),
        }
    }
}

/// What to do with the batches of one schema.
struct Plan {
    /// Each with the column that it writes.
    programs: Vec<(Program, usize)>,
    /// The number of columns once every program has its own.
    width: usize,
    /// The source of each output column, or `None` for one of nulls. It is absent if all stay where they are.
    sources: Option<Vec<Option<usize>>>,
    /// Whether strings or arrays are left behind in the heap, from where they would still be sent and stored.
    litters: bool,
    schema: Schema,
}

impl Plan {
    fn new(recipe: &Recipe, input: &Schema, flaws: &mut Vec<String>) -> Result<Plan, SchemaError> {
        let (mut layout, mut programs, mut litters) = (Layout::new(input, false), Vec::new(), false);
        for (name, expr) in &recipe.set {
            let program = layout.bind(expr, recipe);
            flaws.extend_from_slice(program.flaws());
            litters |= layout.fields.get(name).is_some_and(|old| old.ty.on_heap());
            let position = layout.set(name, expr, program.ty());
            programs.push((program, column::field(position)));
        }
        let chosen = layout.choose(recipe);
        flaws.extend(chosen.flaws);
        let kept: IndexSet<usize> = chosen.fields.iter().filter_map(|(_, position)| *position).collect();
        litters |= layout.fields.values().enumerate().any(|(at, field)| field.ty.on_heap() && !kept.contains(&at));
        let width = column::field(layout.fields.len());
        let fields = chosen.fields.iter().map(|(_, position)| position.map(column::field));
        let sources: Vec<_> = (0..column::field(0)).map(Some).chain(fields).collect();
        let sources = sources.iter().copied().ne((0..width).map(Some)).then_some(sources);
        let schema = Schema::new(&recipe.name, chosen.fields.into_iter().map(|(field, _)| field))?;
        Ok(Plan { programs, width, sources, litters, schema })
    }

    #[inline]
    fn run(&mut self, batch: Batch) -> Batch {
        let mut parts = batch.into_parts();
        let (rows, words) = (parts.rows, null_words(parts.rows));
        if parts.slots.len() < self.width * rows {
            parts.slots.reserve_exact(self.width * rows - parts.slots.len());
            parts.slots.resize(self.width * rows, 0);
            if !parts.nulls.is_empty() {
                parts.nulls.resize(self.width * words, 0);
            }
        }
        for (program, column) in &mut self.programs {
            program.assign(&mut parts, *column);
        }
        if let Some(sources) = &self.sources {
            parts = gather(parts, sources);
        }
        let batch = Batch::from_parts(self.schema.clone(), parts);
        if self.litters { Batch::concat(&[batch]) } else { batch }
    }
}

/// Copies columns to a buffer of just their size, so that a narrow batch does not hold a wide one's memory.
fn gather(parts: Parts, sources: &[Option<usize>]) -> Parts {
    let (rows, words) = (parts.rows, null_words(parts.rows));
    let (mut slots, mut nulls) = (Vec::with_capacity(sources.len() * rows), Vec::new());
    for (at, source) in sources.iter().enumerate() {
        let column = source.map(|source| parts.column(source));
        slots.extend_from_slice(column.map_or(&[], |column| column.slots));
        slots.resize((at + 1) * rows, 0);
        if column.is_none_or(|column| column.has_nulls()) {
            nulls.resize(sources.len() * words, 0);
            let mask = &mut nulls[at * words..][..words];
            match column {
                Some(column) => mask.copy_from_slice(column.nulls),
                None => (0..rows).for_each(|row| mask[row / 64] |= 1 << (row % 64)),
            }
        }
    }
    Parts { rows, slots, nulls, heap: parts.heap }
}
