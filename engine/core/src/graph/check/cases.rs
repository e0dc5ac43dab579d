//! Checks the `[[tests]]` sections, and turns their records into batches.

use std::collections::HashSet;

use cairn_proto::kind::{Problem, Shape};
use cairn_proto::units::Span;
use cairn_proto::{Batch, BatchBuilder, Field, Scalar, Schema, Stamp, Time, Type, Value};
use indexmap::IndexMap;

use super::Checker;
use super::placement::only_for_merge;
use crate::graph::cases::{Expected, HOST};
use crate::graph::source::{Section, Source, noun};
use crate::graph::{Case, StreamId};

const KEYS: [&str; 5] = ["name", "input", "expect", "until", "tolerance"];
/// The most records that a case feeds into one stream, or expects of one.
const MAX_RECORDS: usize = 10_000;
/// The most values that a file's cases feed in, those left null included.
const MAX_VALUES: usize = 1 << 22;
/// Enough for rounding, and too little to hide a mistake.
const TOLERANCE: f64 = 1e-9;
const LIKE: &str = "{ time = \"1s\", host = \"cn1\", busy = 50 }";

/// The records that a case lists for one stream.
struct Listed<'s> {
    stream: StreamId,
    /// The table that has the stream, and its key there.
    place: (Section<'s>, &'s str),
    records: Vec<Section<'s>>,
}

impl Checker<'_> {
    pub(super) fn cases(&self, source: &Source<'_>) -> Vec<Case> {
        let (root, sound) = (source.root(), !source.has_errors());
        let Some(tests) = root.keys.get("tests") else { return Vec::new() };
        let Some(tests) = tests.as_array() else {
            root.key_error(
                Problem::new("`tests` is a list of cases").help("start each with `[[tests]]`").under("tests"),
            );
            return Vec::new();
        };
        let (mut names, mut room) = (HashSet::new(), MAX_VALUES);
        let mut cases = Vec::new();
        for (at, test) in tests.iter().enumerate() {
            let Some(section) = root.child(&["tests", &at.to_string()], test, "[[tests]]") else { continue };
            let case = self.case(&section, sound, &mut room);
            if !case.name.is_empty() && !names.insert(case.name.clone()) {
                section.error(Problem::new("another case has this name").under("name"));
            }
            cases.push(case);
        }
        cases
    }

    /// `sound` says that the graph itself has no errors.
    fn case(&self, section: &Section<'_>, sound: bool, room: &mut usize) -> Case {
        section.allow(&KEYS);
        section.require("name", &KEYS, "\"a busy host is reported\"");
        let empty = |key: &str| match section.keys.get(key) {
            Some(value) => value.as_table().is_some_and(toml::Table::is_empty),
            None => !section.attempts(key, &KEYS),
        };
        if empty("input") {
            section
                .error(Problem::new("this case has no input").help(format!("add a line like `input.cpu = [{LIKE}]`")));
        }
        if empty("expect") {
            let help = "add a line like `expect.load = [{ percent = 50 }]`, or `expect.load = []` for no records";
            section.error(Problem::new("this case expects nothing, so it cannot fail").help(help));
        }
        let tolerance = section.get::<f64>("tolerance").and_then(|tolerance| {
            let wrong = || Problem::new("`tolerance` is a fraction, from 0 to less than 1").help("for 1%, write 0.01");
            section.ok("tolerance", Some(tolerance).filter(|it| (0.0..1.0).contains(it)).ok_or_else(wrong))
        });
        let [inputs, expects] = ["input", "expect"].map(|key| {
            let mut listed = Vec::new();
            let whole =
                section.table(key, &format!("{key}.STREAM = [...]")).map(|it| self.streams(&it, "", &mut listed));
            (listed, whole == Some(true))
        });
        if sound && inputs.1 && !empty("input") {
            self.check_reach(&inputs.0, &expects.0);
        }
        let mut records: Vec<_> = inputs.0.iter().flat_map(|listed| self.batches(listed, room)).collect();
        records.sort_by_key(|(_, batch)| batch.earliest());
        let last = records.last().and_then(|(_, batch)| batch.earliest());
        let until = time(section, "until");
        if until.is_some() && until < last {
            section.error(Problem::new("`until` is before the last input record").under("until"));
        }
        let expected = |listed: &Listed| {
            let shapes = &self.graph.streams[listed.stream.0].shapes;
            (listed.stream, listed.records.iter().map(|record| expected(record, shapes)).collect())
        };
        Case {
            name: section.get("name").unwrap_or_default(),
            records,
            expected: expects.0.iter().map(expected).collect(),
            until,
            tolerance: tolerance.unwrap_or(TOLERANCE),
        }
    }

    /// Finds the lists under `table`, and says whether all were right. TOML reads `levels.hot` as a table in a table.
    fn streams<'s>(&self, table: &Section<'s>, prefix: &str, found: &mut Vec<Listed<'s>>) -> bool {
        let mut whole = true;
        for (key, value) in table.keys {
            let name = format!("{prefix}{key}");
            let ports = |inner: &toml::Table| inner.keys().any(|port| self.ids.contains_key(&format!("{name}.{port}")));
            let nested = |inner: &toml::Table| prefix.is_empty() && (!self.ids.contains_key(&name) || ports(inner));
            let lists = |inner: &toml::Table| !inner.is_empty() && inner.values().all(toml::Value::is_array);
            if value.as_table().is_some_and(|inner| nested(inner) && lists(inner)) {
                whole &= table.table(key, "").is_some_and(|inner| self.streams(&inner, &format!("{name}."), found));
                continue;
            }
            let listed = self.listed(table, key, &name, value).and_then(|listed| match listed {
                Some(listed) if found.iter().any(|other| other.stream == listed.stream) => {
                    Err(Problem::new(format!("`{name}` is listed twice")))
                }
                listed => Ok(listed),
            });
            let listed = listed.map_err(|problem| table.key_error(problem.under(key))).ok().flatten();
            whole &= listed.is_some();
            found.extend(listed);
        }
        whole
    }

    fn listed<'s>(
        &self,
        table: &Section<'s>,
        key: &'s str,
        name: &str,
        value: &'s toml::Value,
    ) -> Result<Option<Listed<'s>>, Problem> {
        let Some(stream) = self.stream(name, None)?.filter(|stream| !self.flows[stream.0].doubtful) else {
            return Ok(None);
        };
        if let Some(partial) = &self.flows[stream.0].partial {
            return Err(only_for_merge(name, partial, None));
        }
        let items = value.as_array().ok_or_else(|| {
            Problem::new(format!("`{name}` takes a list of records")).help(format!("write it like `[{LIKE}]`"))
        })?;
        if items.len() > MAX_RECORDS {
            return Err(Problem::new(format!("`{name}` has {} records, and the limit is {MAX_RECORDS}", items.len())));
        }
        let records =
            items.iter().enumerate().filter_map(|(at, item)| table.child(&[key, &at.to_string()], item, LIKE));
        Ok(Some(Listed { stream, place: (table.clone(), key), records: records.collect() }))
    }

    /// To expect nothing of a stream that no input can reach would be a check that cannot fail.
    fn check_reach(&self, inputs: &[Listed<'_>], expects: &[Listed<'_>]) {
        let mut reached: HashSet<StreamId> =
            inputs.iter().filter(|it| !it.records.is_empty()).map(|it| it.stream).collect();
        for stone in &self.graph.stones {
            if stone.from.iter().any(|stream| reached.contains(stream)) {
                reached.extend(&stone.outputs);
            }
        }
        for Listed { stream, place: (table, key), .. } in expects.iter().filter(|it| !reached.contains(&it.stream)) {
            let problem =
                Problem::new(format!("no input of this case reaches `{}`", self.graph.streams[stream.0].name));
            table.key_error(problem.help("feed records into a stream that it is made from").under(key));
        }
    }

    /// A batch for each record, whose values are taken from `room`.
    fn batches(&self, listed: &Listed<'_>, room: &mut usize) -> Vec<(StreamId, Batch)> {
        let shapes: Vec<Shape> =
            self.graph.streams[listed.stream.0].shapes.iter().map(|it| widened(it, listed)).collect();
        let mut batches = Vec::new();
        for record in &listed.records {
            let Some(schema) = choose(record, &shapes) else { continue };
            let Some(left) = room.checked_sub(schema.fields().len()) else {
                record.error(Problem::new(format!("the cases' input has more than {MAX_VALUES} values")));
                break;
            };
            *room = left;
            let host = record.get::<String>("host").unwrap_or_else(|| HOST.into());
            let interval = schema.position("interval").is_none().then(|| record.get::<Span>("interval")).flatten();
            let stamp = Stamp::event(time(record, "time").unwrap_or_default(), &host);
            let mut builder = BatchBuilder::new(schema.clone());
            let mut row = builder.row(Stamp { interval: interval.map(|interval| interval.0), ..stamp });
            for (at, field) in schema.fields().iter().enumerate() {
                let given = record.keys.get(&field.name).and_then(|given| record.ok(&field.name, typed(given, field)));
                row.set(at, given.unwrap_or_default());
            }
            batches.push((listed.stream, builder.finish()));
        }
        batches
    }
}

/// A time: an offset from 1970, or RFC 3339.
fn time(section: &Section<'_>, key: &str) -> Option<Time> {
    let text = match section.keys.get(key)? {
        toml::Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let dated = text.as_bytes().get(4) == Some(&b'-');
    let time = if dated {
        text.parse::<Time>().map_err(|it| it.to_string())
    } else {
        text.parse().map(|Span(it)| Time(0) + it)
    };
    section.ok(key, time.map_err(Problem::new))
}

/// The keys of an input record that may be fields.
fn field_names<'s>(record: &Section<'s>) -> impl Iterator<Item = &'s str> + use<'s> {
    record.keys.keys().map(String::as_str).filter(|key| !["time", "host", "interval"].contains(key))
}

/// An open shape with the fields that the records add to it, each typed by its values.
fn widened(shape: &Shape, listed: &Listed<'_>) -> Shape {
    let mut added: IndexMap<&str, Option<Type>> = IndexMap::new();
    for record in listed.records.iter().filter(|_| shape.open) {
        for name in field_names(record).filter(|name| shape.schema.position(name).is_none()) {
            let ty = added.entry(name).or_default();
            *ty = wider(*ty, type_of(&record.keys[name]));
        }
    }
    let added = added.into_iter().map(|(name, ty)| Field::gauge(name, ty.unwrap_or(Type::F64)));
    let wide = shape.reshaped(shape.schema.name(), shape.schema.fields().iter().cloned().chain(added));
    listed.place.0.ok(listed.place.1, wide.map_err(Problem::from)).unwrap_or_else(|| shape.clone())
}

fn wider(known: Option<Type>, next: Option<Type>) -> Option<Type> {
    match (known, next) {
        (Some(Type::I64), Some(Type::F64)) | (Some(Type::Array(Scalar::I64)), Some(Type::Array(Scalar::F64))) => next,
        _ => known.or(next),
    }
}

fn type_of(value: &toml::Value) -> Option<Type> {
    match value {
        toml::Value::Boolean(_) => Some(Type::Bool),
        toml::Value::Integer(_) => Some(Type::I64),
        toml::Value::Float(_) => Some(Type::F64),
        toml::Value::String(_) | toml::Value::Datetime(_) => Some(Type::Str),
        toml::Value::Array(items) => {
            Some(Type::Array(items.iter().map(type_of).fold(None, wider).map_or(Scalar::I64, Type::scalar)))
        }
        toml::Value::Table(_) => None,
    }
}

/// The fields of this name, or why there is none. In an open shape there may be none.
fn fields_named<'a>(name: &str, shapes: &'a [Shape]) -> Result<Vec<&'a Field>, Problem> {
    let fields = || shapes.iter().flat_map(|shape| shape.schema.fields());
    let named: Vec<&Field> = fields().filter(|field| field.name == name).collect();
    if named.is_empty() && !shapes.iter().any(|shape| shape.open) {
        return Err(Problem::unknown("field", name, fields().map(|field| field.name.as_str()).chain(["time", "host"])));
    }
    Ok(named)
}

/// The one schema that has all of a record's fields.
fn choose<'a>(record: &Section<'_>, shapes: &'a [Shape]) -> Option<&'a Schema> {
    let known =
        |name: &&str| fields_named(name, shapes).map_err(|problem| record.key_error(problem.under(name))).is_ok();
    let names: Vec<&str> = field_names(record).filter(known).collect();
    let fit = |schema: &&Schema| names.iter().all(|name| schema.position(name).is_some());
    let how_many = match (shapes, &shapes.iter().map(|shape| &shape.schema).filter(fit).collect::<Vec<_>>()[..]) {
        ([only], _) => return Some(&only.schema),
        (_, [only]) => return Some(only),
        (_, []) => "none",
        _ => "several",
    };
    let message = format!("this stream carries {} kinds of record, and {how_many} of them fit this one", shapes.len());
    record.error(Problem::new(message).help("feed it into the stream where it begins"));
    None
}

fn typed(given: &toml::Value, field: &Field) -> Result<Value<'static>, Problem> {
    value(given, field.ty).ok_or_else(|| {
        let found = if given.is_integer() && field.ty == Type::U64 { "negative" } else { noun(given) };
        let problem = Problem::new(format!("`{}` is of type {}, and this is {found}", field.name, field.ty));
        match given {
            toml::Value::Float(number) if !number.is_finite() => {
                Problem::new("a float is always finite").help("for null, write `{}`")
            }
            toml::Value::Array(_) if matches!(field.ty, Type::Array(_)) => {
                problem.help("one of its items has another type")
            }
            _ => problem.help("for null, write `{}`"),
        }
    })
}

/// TOML has no null, so `{}` stands for it.
fn value(given: &toml::Value, ty: Type) -> Option<Value<'static>> {
    Some(match (given, ty) {
        (toml::Value::Table(table), _) if table.is_empty() => Value::Null,
        (&toml::Value::Boolean(truth), Type::Bool) => Value::Bool(truth),
        (&toml::Value::Integer(number), Type::I64) => Value::I64(number),
        (&toml::Value::Integer(number), Type::U64) => Value::U64(number.try_into().ok()?),
        (&toml::Value::Integer(number), Type::F64) => Value::F64(number as f64),
        (&toml::Value::Float(number), Type::F64) if number.is_finite() => Value::F64(number),
        (toml::Value::String(text), Type::Str) => text.clone().into(),
        (toml::Value::Datetime(time), Type::Str) => time.to_string().into(),
        (toml::Value::Array(items), Type::Array(item)) => {
            Value::Array(items.iter().map(|given| value(given, item.into())).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn expected(record: &Section<'_>, shapes: &[Shape]) -> Expected {
    let field = |(name, given): (&String, &toml::Value)| {
        let fields = fields_named(name, shapes).map_err(|problem| record.key_error(problem.under(name))).ok()?;
        let free = Field::gauge(name, type_of(given).unwrap_or(Type::F64));
        let open = shapes.iter().any(|shape| shape.open && shape.schema.position(name).is_none());
        let tries = fields.into_iter().chain(open.then_some(&free)).map(|field| typed(given, field));
        Some((name.clone(), record.ok(name, tries.reduce(Result::or)?)?))
    };
    let fields = record.keys.iter().filter(|(name, _)| !["time", "host"].contains(&name.as_str())).filter_map(field);
    Expected { time: time(record, "time"), host: record.get("host"), fields: fields.collect() }
}
