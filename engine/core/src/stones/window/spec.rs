//! A window's keys, checked: how it divides time and records, what it computes, and the fields of its rows.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use cairn_proto::kind::{Problem, Problems, Shape};
use cairn_proto::units::Span;
use cairn_proto::{Field, Scalar, Schema, SchemaError, Time, Type, Value};

use super::Config;
use super::aggregate::Function;
use crate::expr::Expr;
use crate::stones::Setup;
use crate::stones::grouping::Grouping;

/// The most panes in a window. Closing one merges them all.
const MAX_PANES: u128 = 3600;
/// The most bounds of a histogram.
const MAX_BOUNDS: usize = 1024;

const FUNCTIONS: [&str; 10] =
    ["count", "sum", "min", "max", "mean", "stddev", "quantile", "histogram", "first", "last"];

/// The fields that follow the aggregates in a final row.
const FINAL: [(&str, Type); 4] =
    [("hosts", Type::U64), ("expected", Type::U64), ("complete", Type::Bool), ("revision", Type::U64)];
/// The fields that follow the `by` fields in a partial row.
pub(super) const PARTIAL: [(&str, Type); 2] =
    [("partial_hosts", Type::Array(Scalar::Str)), ("partial_state", Type::Array(Scalar::U64))];

/// How time is divided. Panes are numbered from the epoch, and a window is known by its first pane.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    /// In nanoseconds. It is at least a millisecond, which keeps the numbers of panes far from overflow.
    pane: i64,
    /// In panes.
    size: i64,
    /// In panes.
    pub slide: i64,
}

impl Grid {
    fn new(size: Span, slide: Option<Span>) -> Result<Grid, Problems> {
        let mut problems = Problems::new();
        for (key, span) in [("size", Some(size)), ("slide", slide)] {
            if span.is_some_and(|span| span.0.is_zero() || !span.0.subsec_nanos().is_multiple_of(1_000_000)) {
                problems.push(
                    Problem::new(format!("`{key}` must be a whole number of milliseconds above zero")).under(key),
                );
            }
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        let (size, slide) = (size.0.as_nanos(), slide.unwrap_or(size).0.as_nanos());
        let (mut pane, mut rest) = (size, slide);
        while rest != 0 {
            (pane, rest) = (rest, pane % rest);
        }
        let problem = if slide > size {
            Problem::new("`slide` is longer than `size`, so some records would be in no window")
        } else if size / pane > MAX_PANES {
            Problem::new(format!("each window would be made of {} panes, and the limit is {MAX_PANES}", size / pane))
                .help("choose a longer `slide` that divides `size`")
        } else {
            return Ok(Grid { pane: pane as i64, size: (size / pane) as i64, slide: (slide / pane) as i64 });
        };
        Err(problem.under("slide").into())
    }

    /// The grid in which each pane is a window.
    pub fn tumbling(self) -> Grid {
        Grid { size: 1, slide: 1, ..self }
    }

    pub fn duration(self, panes: i64) -> Duration {
        Duration::from_nanos((self.pane * panes).unsigned_abs())
    }

    #[inline]
    pub fn pane_at(self, time: Time) -> i64 {
        time.0.div_euclid(self.pane)
    }

    pub fn start(self, pane: i64) -> Time {
        Time(pane.saturating_mul(self.pane))
    }

    pub fn end(self, window: i64) -> Time {
        self.start(self.panes(window).end)
    }

    pub fn panes(self, window: i64) -> Range<i64> {
        window..window.saturating_add(self.size)
    }

    /// From the first window that holds a pane to the last. They are `slide` apart.
    pub fn windows(self, pane: i64) -> RangeInclusive<i64> {
        let floor = |pane: i64| pane - pane.rem_euclid(self.slide);
        floor(pane - self.size) + self.slide..=floor(pane)
    }
}

/// A function and its argument, for which each group keeps a tally. `count()` has no argument.
pub(super) struct Measure {
    pub function: Function,
    pub argument: Option<Expr>,
}

/// One entry of `set`.
pub(super) struct Aggregate {
    pub name: String,
    pub function: Function,
    /// The position of the tally that it reads. Quantiles of one field share theirs.
    pub measure: usize,
    /// `None` if it depends on the records.
    pub ty: Option<Type>,
    unit: String,
}

pub(super) struct Spec {
    pub grid: Grid,
    pub grouping: Grouping,
    pub measures: Vec<Measure>,
    pub aggregates: Vec<Aggregate>,
    /// The input, as far as it was known before the graph ran.
    shapes: Vec<Shape>,
}

impl Spec {
    pub fn new(config: &Config, setup: &Setup) -> Result<Spec, Problems> {
        let by = config.by.as_deref();
        let mut problems = Grouping::check(by, setup);
        let grid = Grid::new(config.size, config.slide).map_err(|found| problems.extend(found));
        let mut spec = Spec {
            grid: grid.unwrap_or(Grid { pane: 1, size: 1, slide: 1 }),
            grouping: Grouping::new(by),
            measures: Vec::new(),
            aggregates: Vec::new(),
            shapes: setup.shapes().cloned().collect(),
        };
        let mut keys = spec.grouping.fields.clone().unwrap_or_default();
        keys.extend(setup.shapes().flat_map(|shape| spec.grouping.names(&shape.schema)));
        let reserved = |name: &str| FINAL.iter().chain(&PARTIAL).any(|(taken, _)| *taken == name);
        let taken = |name: &str| Problem::new(format!("a window's rows already have a field `{name}`"));
        if let Some(name) = keys.iter().find(|name| reserved(name)) {
            problems.push(taken(name).help("rename it with a `transform` first").under("by"));
        }
        for (name, text) in &config.set {
            let mut found = spec.add(name, text).err().unwrap_or_default();
            if reserved(name) || keys.contains(name) || name == "time" || name == "host" {
                found.push(taken(name).help("choose another name"));
            }
            problems.extend(found.into_iter().map(|problem| problem.under(name).under("set")));
        }
        if problems.is_empty() { Ok(spec) } else { Err(problems) }
    }

    fn add(&mut self, name: &str, text: &str) -> Result<(), Problems> {
        let (called, arguments) = Expr::parse_call(text)?;
        let function = function(&called, &arguments)?;
        let argument = arguments.into_iter().next();
        let given = argument.as_ref().map(|argument| argument.check(self.shapes.iter())).transpose()?.flatten();
        if let Some(ty) = given.filter(|&ty| !takes(&function, ty)) {
            let help = if matches!(ty, Type::Array(_)) { "reduce the array first" } else { "it needs a number" };
            return Err(Problem::new(format!("`{called}` cannot take a value of type {ty}")).help(help).into());
        }
        let field = argument.as_ref().and_then(Expr::as_field);
        let unit = field.map(|field| self.unit(field)).unwrap_or_default();
        let (ty, unit) = match function {
            Function::Count => (Some(Type::U64), String::new()),
            Function::Sum if given == Some(Type::Bool) => (Some(Type::U64), unit),
            Function::Sum | Function::Min | Function::Max | Function::First | Function::Last => (given, unit),
            Function::Mean | Function::Stddev | Function::Quantile(_) => (Some(Type::F64), unit),
            Function::Histogram(_) => (Some(Type::Array(Scalar::F64)), "s".into()),
        };
        let shared = self.measures.iter().position(|other| {
            matches!((&function, &other.function), (Function::Quantile(_), Function::Quantile(_)))
                && field.is_some()
                && field == other.argument.as_ref().and_then(Expr::as_field)
        });
        let measure = shared.unwrap_or(self.measures.len());
        if shared.is_none() {
            self.measures.push(Measure { function: function.clone(), argument });
        }
        self.aggregates.push(Aggregate { name: name.into(), function, measure, ty, unit });
        Ok(())
    }

    /// The input's fields of this name.
    pub fn known<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Field> {
        self.shapes.iter().filter_map(move |shape| Some(&shape.schema.fields()[shape.schema.position(name)?]))
    }

    /// A field's unit, if every input agrees on it.
    fn unit(&self, name: &str) -> String {
        let mut units = self.known(name).map(|field| &field.unit);
        units.next().filter(|first| units.all(|unit| unit == *first)).cloned().unwrap_or_default()
    }

    /// The schema of rows grouped by `keys`. `types` are those of the keys and then of the aggregates.
    pub fn schema(&self, setup: &Setup, keys: &[String], types: &[Type]) -> Result<Schema, SchemaError> {
        let mut fields: Vec<_> =
            keys.iter().zip(types).map(|(key, &ty)| Field::key(key, ty).unit(self.unit(key))).collect();
        let aggregates = self.aggregates.iter().zip(&types[keys.len()..]).filter(|_| !setup.partial);
        fields.extend(aggregates.map(|(aggregate, &ty)| Field::gauge(&aggregate.name, ty).unit(&aggregate.unit)));
        let rest = if setup.partial { &PARTIAL[..] } else { &FINAL };
        Schema::new(&setup.name, fields.into_iter().chain(rest.iter().map(|&(name, ty)| Field::gauge(name, ty))))
    }

    /// The rows of a stone in this place. A field whose type depends on the records is left to an open shape.
    pub fn shapes(&self, setup: &Setup) -> Result<Vec<Shape>, SchemaError> {
        let mut shapes = Vec::new();
        for input in &self.shapes {
            let keys = self.grouping.names(&input.schema);
            let types = keys.iter().map(|key| self.known(key).next().map(|field| field.ty));
            let types: Vec<_> = types.chain(self.aggregates.iter().map(|aggregate| aggregate.ty)).collect();
            let guessed: Vec<_> = types.iter().map(|ty| ty.unwrap_or(Type::F64)).collect();
            let schema = self.schema(setup, &keys, &guessed)?;
            let typed = |&(at, _): &(usize, &Field)| setup.partial || types.get(at) != Some(&None);
            let fields = schema.fields().iter().enumerate().filter(typed).map(|(_, field)| field.clone());
            let mut shape = input.reshaped(&setup.name, fields)?;
            shape.open = types.contains(&None);
            if !shapes.contains(&shape) {
                shapes.push(shape);
            }
        }
        Ok(shapes)
    }
}

/// Whether a function has a use for values of a type.
pub(in crate::stones) fn takes(function: &Function, ty: Type) -> bool {
    match function {
        Function::Count | Function::First | Function::Last => true,
        Function::Min | Function::Max => !matches!(ty, Type::Array(_)),
        _ => !ty.on_heap(),
    }
}

pub(in crate::stones) fn function(name: &str, arguments: &[Expr]) -> Result<Function, Problem> {
    let constants = || -> Option<Vec<f64>> {
        match &arguments[1..].iter().map(Expr::constant).collect::<Option<Vec<_>>>()?[..] {
            [Value::Array(items)] => items.iter().map(Value::as_f64).collect(),
            values => values.iter().map(Value::as_f64).collect(),
        }
    };
    let (function, example) = match (name, arguments.len()) {
        ("count", 0 | 1) => return Ok(Function::Count),
        ("sum", 1) => return Ok(Function::Sum),
        ("min", 1) => return Ok(Function::Min),
        ("max", 1) => return Ok(Function::Max),
        ("mean", 1) => return Ok(Function::Mean),
        ("stddev", 1) => return Ok(Function::Stddev),
        ("first", 1) => return Ok(Function::First),
        ("last", 1) => return Ok(Function::Last),
        ("quantile", count) => {
            let share = (count == 2).then(constants).flatten().filter(|q| q.len() == 1 && (0.0..=1.0).contains(&q[0]));
            (share.map(|q| Function::Quantile(q[0])), "a value and a number from 0 to 1, as in `quantile(x, 0.99)`")
        }
        ("histogram", count) => {
            let fit = |bounds: &Vec<f64>| (1..=MAX_BOUNDS).contains(&bounds.len()) && bounds.is_sorted_by(|a, b| a < b);
            let bounds = (count >= 2).then(constants).flatten().filter(fit);
            (
                bounds.map(Function::Histogram),
                "a value and up to 1024 rising bounds, as in `histogram(x, [1, 10, 100])`",
            )
        }
        _ if FUNCTIONS.contains(&name) => (None, "one value"),
        ("avg" | "average", _) => return Err(Problem::unknown("aggregate", name, []).help("write `mean`")),
        ("median", _) => return Err(Problem::unknown("aggregate", name, []).help("write `quantile(x, 0.5)`")),
        _ => return Err(Problem::unknown("aggregate", name, FUNCTIONS)),
    };
    function.ok_or_else(|| Problem::new(format!("`{name}` takes {example}")))
}
