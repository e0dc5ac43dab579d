//! The `rate` stone: replaces counters by their change since the last record of the same host and key.

mod baselines;
mod change;

use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::{Batch, Field, Now, Overflow, Parts, Role, Scalar, Schema, SchemaError, Type, column, null_words};
use serde::Deserialize;

use self::baselines::{Baselines, Layout, Pairs};
use self::change::Tracked;
use super::state::Warned;
use super::{Context, Memory, Outline, Setup, Stone, StoneKind};
use crate::expr::PerSchema;

pub(super) struct Rate;

#[derive(Clone, Deserialize)]
pub(super) struct Config {
    #[serde(default, rename = "as")]
    form: Form,
    fields: Option<Vec<String>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    #[default]
    Rate,
    Delta,
}

impl StoneKind for Rate {
    type Config = Config;
    const ABOUT: About = About {
        name: "rate",
        text: "Replaces each counter by its change since the last record of the same stream, host and key.\n\n\
            Other fields pass through, and arrays change item by item. Elapsed time comes from the host's monotonic \
            clock, so a step of the wall clock does not bend a rate; records that were not sampled use `time`.\n\n\
            A record gives no output, and is only the baseline for the next, if it is the first of its key, if its \
            key was missing from the sample before, or if its host or source has started again. A counter that \
            wraps is followed through one wrap. A change that cannot be known is null: a counter stuck at its \
            highest value, one that fell alone, or an array whose length changed. A record that is no newer than \
            the last of its key is dropped and counted.\n\n\
            It remembers up to 4,194,304 keys. At that limit it forgets those idle for ten minutes, and drops and \
            counts the records of keys that still do not fit.",
        keys: &[
            Key::optional(
                "as",
                "`\"rate\"`",
                "`\"rate\"` gives the change per second as a float. `\"delta\"` gives the exact change.",
            ),
            Key::optional("fields", "every counter", "The fields to replace. A gauge's change may be negative."),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let fields = || setup.shapes().flat_map(|shape| shape.schema.fields());
        let open = setup.shapes().any(|shape| shape.open);
        let mut problems = Problems::new();
        for (at, name) in config.fields.iter().flatten().enumerate() {
            let mut found = fields().filter(|field| field.name == *name).peekable();
            let problem = if found.peek().is_none() && !open {
                let known = fields().filter(|field| can_change(field)).map(|field| field.name.as_str());
                Some(Problem::unknown("field", name, known))
            } else {
                found.find(|field| !can_change(field)).map(|field| Problem::new(cannot_change(field)))
            };
            problems.extend(problem.map(|problem| problem.under(at).under("fields")));
        }
        match &config.fields {
            Some(names) if names.is_empty() => {
                problems.push(Problem::new("the list is empty").help("leave it out for every counter").under("fields"));
            }
            None if !open && fields().next().is_some() && !fields().any(is_counter) => {
                problems.push(Problem::new("the input has no counters").help(NAME_THEM));
            }
            _ => {}
        }
        let mut shapes: Vec<Shape> = Vec::new();
        for shape in setup.shapes() {
            match Plan::new(config, &setup.name, &shape.schema, !shape.open) {
                Ok(plan) => {
                    let mut shape = shape.clone();
                    shape.schema = plan.output;
                    if !shapes.contains(&shape) {
                        shapes.push(shape);
                    }
                }
                Err(error) => problems.push(error.into()),
            }
        }
        if problems.is_empty() { Ok(Outline::new(shapes, Memory::LastRecord)) } else { Err(problems) }
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Running {
            config: config.clone(),
            name: setup.name.clone(),
            plans: PerSchema::default(),
            baselines: Baselines::default(),
            pairs: Pairs::default(),
            warned: Warned::default(),
        })
    }
}

const NAME_THEM: &str = "name the fields to replace, as in `fields = [\"bytes\"]`";

fn is_counter(field: &Field) -> bool {
    matches!(field.role, Role::Counter { .. })
}

fn can_change(field: &Field) -> bool {
    field.role != Role::Key && Type::from(field.ty.scalar()).is_number()
}

fn cannot_change(field: &Field) -> String {
    let what = if field.role == Role::Key { "a key".into() } else { format!("of type {}", field.ty) };
    format!("`{}` is {what}, so it has no rate", field.name)
}

/// What to do with the batches of one schema.
struct Plan {
    output: Schema,
    /// The key columns, in order of name.
    keys: Vec<Option<usize>>,
    /// A hash of their names, so that `cpu = "0"` and `disk = "0"` in one stream are two things.
    key_names: u64,
    /// The fields to replace, and the counters that only show a restart.
    tracked: Vec<Tracked>,
    layout: Layout,
    /// Warnings that are still to be given.
    flaws: Vec<String>,
}

impl Plan {
    /// With `whole`, a named field that `input` lacks is added, always null.
    fn new(config: &Config, name: &str, input: &Schema, whole: bool) -> Result<Plan, SchemaError> {
        let (mut fields, mut tracked, mut flaws) = (input.fields().to_vec(), Vec::new(), Vec::new());
        for (at, field) in fields.iter_mut().enumerate() {
            let named = config.fields.as_ref().map_or(is_counter(field), |names| names.contains(&field.name));
            let replaced = named && can_change(field);
            if named && !replaced {
                flaws.push(cannot_change(field));
            }
            if replaced || matches!(field.role, Role::Counter { overflow: Overflow::Resets, .. }) {
                let output = replaced.then(|| changed(field, config.form));
                tracked.push(Tracked::new(column::field(at), field, output.as_ref().map(|field| field.ty)));
                *field = output.unwrap_or_else(|| field.clone());
            }
        }
        for missing in config.fields.iter().flatten().filter(|_| whole) {
            if !fields.iter().any(|field| field.name == *missing) {
                flaws.push(format!("`{}` has no field `{missing}`, so it is null", input.name()));
                fields.push(Field::gauge(missing, Type::F64));
            }
        }
        if config.fields.is_none() && tracked.is_empty() {
            flaws.push(format!("`{}` has no counters; {NAME_THEM}", input.name()));
        }
        let mut keys: Vec<usize> = input.keys().collect();
        keys.sort_by_key(|&at| &input.fields()[at].name);
        let names: Vec<&str> = keys.iter().map(|&at| input.fields()[at].name.as_str()).collect();
        Ok(Plan {
            key_names: xxhash_rust::xxh3::xxh3_64(names.join("\0").as_bytes()),
            output: Schema::new(name, fields)?,
            keys: keys.into_iter().map(|at| Some(column::field(at))).collect(),
            layout: tracked.iter().map(|field| field.id).collect(),
            tracked,
            flaws,
        })
    }
}

/// The field that holds the change of `field`.
fn changed(field: &Field, form: Form) -> Field {
    let (item, unit) = match (form, field.ty.scalar()) {
        (Form::Rate, _) if field.unit.is_empty() => (Scalar::F64, "1/s".into()),
        (Form::Rate, _) => (Scalar::F64, format!("{}/s", field.unit)),
        (Form::Delta, Scalar::U64) if !is_counter(field) => (Scalar::I64, field.unit.clone()),
        (Form::Delta, item) => (item, field.unit.clone()),
    };
    Field::gauge(&field.name, if field.ty.on_heap() { Type::Array(item) } else { item.into() }).unit(unit)
}

/// Adds null columns until there are `columns`.
fn widen(parts: &mut Parts, columns: usize) {
    let had = parts.slots.len() / parts.rows;
    parts.slots.resize(columns * parts.rows, 0);
    if !parts.nulls.is_empty() {
        parts.nulls.resize(columns * null_words(parts.rows), 0);
    }
    for column in had..columns {
        (0..parts.rows).for_each(|row| parts.set(column, row, None));
    }
}

struct Running {
    config: Config,
    name: String,
    plans: PerSchema<Result<Plan, SchemaError>>,
    baselines: Baselines,
    pairs: Pairs,
    warned: Warned,
}

impl Stone for Running {
    fn push(&mut self, _input: usize, batch: Batch, cx: &mut Context<'_>) {
        let plan = match self.plans.get(batch.schema(), |schema| Plan::new(&self.config, &self.name, schema, true)) {
            Ok(plan) => plan,
            Err(error) => {
                self.warned.once(&error.to_string(), cx);
                return cx.dropped(batch.len() as u64, "its rates do not fit a schema");
            }
        };
        self.warned.each(plan.flaws.drain(..), cx);

        let pairs = &mut self.pairs;
        self.baselines.exchange(&batch, plan, pairs, cx);
        let mut parts = batch.into_parts();
        for (at, field) in plan.tracked.iter().enumerate() {
            field.find_restarts(&parts, at, pairs);
        }
        let kept = pairs.elapsed.iter().filter(|&&elapsed| elapsed > 0).count();
        if kept == 0 {
            return;
        }
        for (at, field) in plan.tracked.iter().enumerate() {
            field.replace(&mut parts, at, pairs, self.config.form);
        }
        parts.slots[column::INTERVAL * parts.rows..][..parts.rows].copy_from_slice(&pairs.elapsed);
        widen(&mut parts, column::field(plan.output.fields().len()));
        let output = Batch::from_parts(plan.output.clone(), parts);
        // A copy also leaves the replaced arrays out of the heap.
        if kept < output.len() || plan.tracked.iter().any(|field| field.array) {
            let rows: Vec<u32> = (0..output.len() as u32).filter(|&row| pairs.elapsed[row as usize] > 0).collect();
            return cx.emit(output.take(&rows));
        }
        cx.emit(output);
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.baselines.save()
    }

    fn restore(&mut self, state: &[u8], now: Now) -> Result<(), String> {
        self.baselines = Baselines::restore(state, now)?;
        Ok(())
    }
}
