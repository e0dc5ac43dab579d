//! Reads one line of JSON Lines, and flattens the objects in it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use cairn_proto::{MAX_FIELDS, MAX_NAME_BYTES, Value};
use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;

use super::{Reader, shown};

pub(crate) type Fields = Vec<(String, Value<'static>)>;

/// Adds the value called `name` to `fields`. The line's own object has no name.
struct Flatten<'a> {
    name: Option<String>,
    fields: &'a mut Fields,
}

impl Flatten<'_> {
    fn add<E: de::Error>(self, value: impl Into<Value<'static>>) -> Result<(), E> {
        if self.fields.len() >= MAX_FIELDS + 2 {
            return Err(E::custom(format!("the record has more than {MAX_FIELDS} fields")));
        }
        self.fields.push((self.name.ok_or_else(|| E::custom("expected an object"))?, value.into()));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Flatten<'_> {
    type Value = ();
    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Flatten<'_> {
    type Value = ();
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }
    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.add(Value::Null)
    }
    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<(), E> {
        self.add(truth)
    }
    fn visit_i64<E: de::Error>(self, n: i64) -> Result<(), E> {
        self.add(n)
    }
    fn visit_u64<E: de::Error>(self, n: u64) -> Result<(), E> {
        self.add(i64::try_from(n).map_or(Value::U64(n), Value::I64))
    }
    fn visit_f64<E: de::Error>(self, n: f64) -> Result<(), E> {
        self.add(n)
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.add(text.to_owned())
    }
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        self.add(from_items(Vec::deserialize(SeqAccessDeserializer::new(items))?))
    }
    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<String>()? {
            let name = if let Some(outer) = &self.name { format!("{outer}.{key}") } else { key };
            if name.len() > MAX_NAME_BYTES {
                return Err(de::Error::custom(format!("a field's name is longer than {MAX_NAME_BYTES} bytes")));
            }
            members.next_value_seed(Flatten { name: Some(name), fields: self.fields })?;
        }
        Ok(())
    }
}

/// An array. One that holds arrays or objects has no type, so it is kept as its JSON.
fn from_items(items: Vec<Json>) -> Value<'static> {
    if items.iter().any(|item| item.is_array() || item.is_object()) {
        return Json::Array(items).to_string().into();
    }
    let value = |item| match item {
        Json::Bool(truth) => Value::Bool(truth),
        Json::Number(n) => n.as_i64().map(Value::I64).or(n.as_u64().map(Value::U64)).unwrap_or(n.as_f64().into()),
        Json::String(text) => text.into(),
        _ => Value::Null,
    };
    Value::Array(items.into_iter().map(value).collect())
}

/// The array that a cell spells in JSON, if it does.
pub(super) fn array(cell: &str) -> Option<Value<'static>> {
    let items = cell.starts_with('[').then(|| serde_json::from_str(cell).ok())??;
    Some(from_items(items)).filter(|value| matches!(value, Value::Array(_)))
}

/// Puts `null` for the floats that JSON lacks, which Python and others write all the same.
fn without_non_numbers(line: &str) -> String {
    let (mut out, mut rest, mut quoted, mut escaped) = (String::new(), line, false, false);
    while let Some(c) = rest.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity", "nan", "-nan", "inf", "-inf"]
            .into_iter()
            .find(|word| !quoted && rest.starts_with(word));
        let (taken, left) = rest.split_at(word.map_or(c.len_utf8(), str::len));
        out.push_str(if word.is_some() { "null" } else { taken });
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        rest = left;
    }
    out
}

fn flatten(line: &str) -> Result<Fields, serde_json::Error> {
    let (mut fields, mut input) = (Fields::new(), serde_json::Deserializer::from_str(line));
    Flatten { name: None, fields: &mut fields }.deserialize(&mut input)?;
    input.end().map(|()| fields)
}

fn explain(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let cause = if error.is_eof() { "it ends too soon" } else { text.split(" at line ").next().unwrap_or_default() };
    format!("the line is not one whole JSON object: {cause}, at column {}", error.column())
}

fn as_text<'a>(value: &'a Value<'_>) -> Cow<'a, str> {
    match value {
        Value::Null => "".into(),
        Value::Str(text) => text.as_ref().into(),
        other => other.to_string().into(),
    }
}

pub(crate) fn fields(line: &str) -> Result<Fields, String> {
    // Files that were joined have a byte-order mark at each seam.
    let line = line.trim_start_matches('\u{feff}').trim_end();
    flatten(line).or_else(|error| flatten(&without_non_numbers(line)).map_err(|_| explain(&error)))
}

pub(super) fn read(line: &str, reader: &mut Reader<'_>) -> Result<(), String> {
    let (mut names, mut values): (Vec<String>, Vec<Value<'_>>) = fields(line)?.into_iter().unzip();
    let options = reader.options;
    let time = options.time.find(names.iter().map(String::as_str))?;
    let host = options.host.find(names.iter().map(String::as_str))?;
    let stamp = [time, host].map(|at| at.map(|at| as_text(&std::mem::take(&mut values[at])).into_owned()));

    let is_field = |at: usize| ![time, host].contains(&Some(at));
    for (_, name) in names.iter_mut().enumerate().filter(|(at, name)| is_field(*at) && super::is_reserved(name)) {
        name.push('_');
    }
    let mut seen = HashSet::with_capacity(names.len());
    if let Some(name) = names.iter().find(|name| !seen.insert(name.as_str())) {
        return Err(format!("the field `{}` appears twice", shown(name)));
    }
    let fields = names.iter().map(String::as_str).zip(values).enumerate().filter(|(at, _)| is_field(*at));
    let mut fields: Vec<_> = fields.map(|(_, field)| field).collect();
    let stamp = reader.stamp(stamp[0].as_deref(), stamp[1].as_deref())?;
    reader.table.push(&options.typing, stamp, &mut fields)
}
