//! The values of a chart from records as they come, by the same rules as from history.

use cairn_proto::{Batch, Record, Role, Value};
use serde::{Deserialize, Serialize};

use super::rates::Rates;
use super::steps::SLACK;
use super::{Keys, keys_of, per_second, share};

/// Some fields of a stream. A counter gives its rate.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reading {
    pub stream: String,
    pub fields: Vec<String>,
    /// Another field, of which each value is given as a percentage.
    #[serde(default)]
    pub of: Option<String>,
}

/// One number of a [`Reading`].
pub struct Measured<'a> {
    pub record: Record<'a>,
    pub field: &'a str,
    /// Its place in an array.
    pub item: Option<usize>,
    pub value: Option<f64>,
    pub unit: &'a str,
}

impl Measured<'_> {
    /// As a [`Series`](super::Series) of history has them.
    pub fn keys(&self) -> Keys {
        let (mut keys, schema) = (keys_of(self.record), self.record.schema());
        let index = if schema.keys().any(|at| schema.fields()[at].name == "index") { "array_index" } else { "index" };
        keys.extend(self.item.map(|item| (index.to_owned(), item.to_string())));
        keys.sort();
        keys
    }
}

pub struct Meter {
    reading: Reading,
    rates: Rates,
}

impl Meter {
    pub fn new(reading: Reading) -> anyhow::Result<Meter> {
        Ok(Meter { reading, rates: Rates::new()? })
    }

    /// A counter gives nothing for its first record, nor for the first after a gap.
    pub fn take(&mut self, batch: &Batch, mut each: impl FnMut(Measured<'_>)) {
        let (schema, of) = (batch.schema(), self.reading.of.as_deref());
        let is_counter = |at: usize| matches!(schema.fields()[at].role, Role::Counter { .. });
        let positions = Vec::from_iter(self.reading.fields.iter().filter_map(|name| schema.position(name)));
        let rates = if positions.iter().any(|&at| is_counter(at)) { self.rates.of(batch) } else { None };
        for at in positions {
            let (field, is_rate) = (&schema.fields()[at], is_counter(at));
            let unit = match of {
                Some(_) => "%".into(),
                None if is_rate => per_second(&field.unit),
                None => field.unit.clone(),
            };
            let mut sampled = batch.records().peekable();
            for source in (if is_rate { rates.as_ref() } else { Some(batch) }).into_iter().flat_map(Batch::records) {
                while sampled.next_if(|it| (it.time(), it.host()) != (source.time(), source.host())).is_some() {}
                let spans = sampled.peek().and_then(|it| it.stamp().interval).zip(source.stamp().interval);
                if spans.is_some_and(|(pace, since)| since.as_secs_f64() > SLACK * pace.as_secs_f64()) {
                    continue;
                }
                let mut give = |item, value: &Value<'_>| {
                    let value = value.as_f64().or(value.as_bool().map(f64::from)).and_then(|it| share(it, source, of));
                    each(Measured { record: source, field: &field.name, item, value, unit: &unit });
                };
                match source.get(&field.name) {
                    Value::Array(items) => items.iter().enumerate().for_each(|(item, value)| give(Some(item), value)),
                    value => give(None, &value),
                }
            }
        }
    }
}
