//! What is known of one job, on one node or on all.

use cairn_proto::{Batch, BatchBuilder, Field, Record, Schema, SchemaError, Stamp, Time, Type, Value};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::fields::{self, Column, Rule};

/// The longest text, and the most items of a list that grows.
pub(super) const MAX_TEXT: usize = 4096;
const MAX_ITEMS: usize = 64;

/// Fields by name. One that is not known is absent, and never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Account(Map<String, Json>);

fn to_value(json: &Json) -> Value<'_> {
    match json {
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => number.as_u64().map_or_else(|| number.as_f64().into(), Value::U64),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::Array(items.iter().map(to_value).collect()),
        Json::Null | Json::Object(_) => Value::Null,
    }
}

/// Numbers by size, and text by its bytes.
fn is_above(one: &Json, other: &Json) -> bool {
    (one.as_f64(), one.as_str()) > (other.as_f64(), other.as_str())
}

#[allow(missing_docs)]
impl Account {
    /// The values of a record.
    pub fn of(record: Record<'_>) -> Account {
        let known = record.fields().filter(|(_, value)| !value.is_null());
        Account(known.map(|(field, value)| (field.name.clone(), serde_json::json!(value))).collect())
    }

    pub fn get(&self, name: &str) -> Option<&Json> {
        self.0.get(name)
    }

    pub fn value(&self, name: &str) -> Value<'_> {
        self.get(name).map_or(Value::Null, to_value)
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.get(name)?.as_f64()
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.get(name)?.as_u64()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub fn time(&self, name: &str) -> Option<Time> {
        self.text(name)?.parse().ok()
    }

    pub fn is(&self, name: &str) -> bool {
        self.get(name).and_then(Json::as_bool) == Some(true)
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).and_then(Json::as_array).into_iter().flatten().filter_map(Json::as_str)
    }

    /// The fields that a plug-in or a graph has added.
    pub fn others(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.0.iter().filter(|(name, _)| fields::all().all(|(spec, _)| spec.name != *name))
    }

    /// A null changes nothing.
    pub fn set(&mut self, name: &str, value: impl Into<Json>) -> &mut Account {
        self.merge(name, value.into(), |held, new| *held = new)
    }

    /// Sets a field that has no value yet.
    pub fn offer(&mut self, name: &str, value: impl Into<Json>) -> &mut Account {
        self.merge(name, value.into(), |_, _| {})
    }

    pub fn add(&mut self, name: &str, value: impl Into<Json>) -> &mut Account {
        self.merge(name, value.into(), |held, new| {
            *held = match held.as_u64().zip(new.as_u64()) {
                Some((held, new)) => held.saturating_add(new).into(),
                None => held.as_f64().zip(new.as_f64()).map(|(held, new)| held + new).into(),
            }
        })
    }

    /// Keeps the greater value.
    pub fn raise(&mut self, name: &str, value: impl Into<Json>) -> &mut Account {
        self.replace_if(name, value.into(), is_above)
    }

    /// Keeps the lesser value.
    pub fn lower(&mut self, name: &str, value: impl Into<Json>) -> &mut Account {
        self.replace_if(name, value.into(), |new, held| is_above(held, new))
    }

    /// Sets a flag, unless it is true already.
    pub fn flag(&mut self, name: &str, truth: bool) -> &mut Account {
        self.replace_if(name, truth.into(), |new, _| *new == true)
    }

    /// Adds an item to a sorted list, if that has room.
    pub fn include(&mut self, name: &str, item: &str) -> &mut Account {
        self.merge(name, vec![item].into(), |held, _| {
            if let Some(items) = held.as_array_mut().filter(|items| items.len() < MAX_ITEMS)
                && let Err(at) = items.binary_search_by(|known| known.as_str().cmp(&Some(item)))
            {
                items.insert(at, item.into());
            }
        })
    }

    /// Says that the true values of these fields may be higher.
    pub fn bound(&mut self, names: &[&str]) -> &mut Account {
        names.iter().fold(self, |account, name| account.include("lower_bounds", name))
    }

    pub fn is_bound(&self, name: &str) -> bool {
        self.list("lower_bounds").any(|bound| bound == name)
    }

    pub fn remove(&mut self, name: &str) -> Option<Json> {
        self.0.shift_remove(name)
    }

    /// Takes the fields of `other` that this one lacks.
    pub fn fill(&mut self, other: &Account) {
        other.0.iter().for_each(|(name, value)| _ = self.offer(name, value.clone()));
    }

    fn merge(&mut self, name: &str, new: Json, with: impl FnOnce(&mut Json, Json)) -> &mut Account {
        match self.0.get_mut(name) {
            _ if new.is_null() => {}
            Some(held) => with(held, new),
            None => _ = self.0.insert(name.into(), new),
        }
        self
    }

    fn replace_if(&mut self, name: &str, new: Json, wins: impl FnOnce(&Json, &Json) -> bool) -> &mut Account {
        self.merge(name, new, |held, new| {
            if wins(&new, held) {
                *held = new;
            }
        })
    }

    /// Adds another record of the same job. It is there `again` if its node has given one before.
    pub fn combine(&mut self, other: &Account, again: bool) {
        let is_first = self.0.is_empty();
        for &(spec, rule) in fields::all() {
            let (name, new) = (spec.name, other.get(spec.name));
            // What one node could not measure is missing from the total.
            if matches!(rule, Rule::Sum | Rule::Peak) && !is_first && self.get(name).is_some() != new.is_some() {
                self.bound(&[name]);
            }
            let Some(new) = new else { continue };
            let time = |json: &Json| json.as_str().and_then(|text| text.parse::<Time>().ok());
            _ = match rule {
                Rule::Node | Rule::Derived => continue,
                Rule::Same if self.get(name).is_some() => continue,
                Rule::Same => self.set(name, new.clone()),
                Rule::Held if again => self.raise(name, new.clone()),
                Rule::Held | Rule::Sum => self.add(name, new.clone()),
                Rule::Peak | Rule::Max => self.raise(name, new.clone()),
                Rule::Min => self.lower(name, new.clone()),
                Rule::Any => self.flag(name, *new == true),
                Rule::Union => other.list(name).fold(&mut *self, |account, item| account.include(name, item)),
                Rule::Earliest => self.replace_if(name, new.clone(), |new, held| time(new) < time(held)),
                Rule::Latest => self.replace_if(name, new.clone(), |new, held| time(new) > time(held)),
            };
        }
        if let Some((started, ended)) = self.time("started").zip(self.time("ended")).filter(|_| again) {
            self.raise("elapsed_seconds", ended.since(started).as_secs_f64());
        }
    }

    /// Gives one node's record its time, and all that follows from that.
    pub fn close(&mut self, elapsed: Option<f64>) {
        self.set("elapsed_seconds", elapsed).set("node_seconds", elapsed);
        for (held, count) in [("cpu_held_seconds", "cpus"), ("gpu_held_seconds", "gpus")] {
            self.set(held, self.number(count).zip(elapsed).map(|(count, elapsed)| count * elapsed));
        }
        if self.is_bound("elapsed_seconds") {
            self.bound(&["node_seconds", "cpu_held_seconds", "gpu_held_seconds"]);
        }
        self.derive();
    }

    /// Works out the shares, and tidies the list of lower bounds. A share of a lower bound is not known.
    pub fn derive(&mut self) {
        for (share, part, whole) in [
            ("cpu_utilization", "cpu_seconds", "cpu_held_seconds"),
            ("gpu_utilization", "gpu_busy_seconds", "gpu_held_seconds"),
        ] {
            let held = self.number(whole).filter(|&held| held > 0.0 && !self.is_bound(whole));
            self.remove(share);
            self.set(share, self.number(part).zip(held).map(|(part, held)| 100.0 * part / held));
            if self.is_bound(part) {
                self.bound(&[share]);
            }
        }
        let bounds: Vec<_> = self.list("lower_bounds").filter(|name| self.get(name).is_some()).collect();
        self.set("lower_bounds", Json::from(bounds));
    }

    /// Only those of its values that fit these fields, for an account that comes from outside.
    pub fn only<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Account {
        let is_short = |json: &Json| json.as_str().is_some_and(|text| text.len() <= MAX_TEXT);
        let fitting = |(spec, _): &Column| {
            let value = self.get(spec.name)?;
            let fits = match spec.ty {
                Type::Bool => value.is_boolean(),
                Type::I64 | Type::U64 => value.is_u64(),
                Type::F64 => value.as_f64().is_some_and(|number| (0.0..1e18).contains(&number)),
                Type::Str => is_short(value),
                Type::Array(_) => value.as_array().is_some_and(|it| it.len() <= MAX_ITEMS && it.iter().all(is_short)),
            };
            fits.then(|| (spec.name.to_owned(), value.clone()))
        };
        Account(columns.into_iter().filter_map(fitting).collect())
    }

    /// The fields of [`others`](Self::others).
    pub fn other_fields(&self) -> impl Iterator<Item = Field> {
        self.others().filter_map(|(name, value)| match value {
            Json::Bool(_) => Some(Field::gauge(name, Type::Bool)),
            Json::Number(_) => Some(Field::gauge(name, Type::F64)),
            Json::String(_) => Some(Field::gauge(name, Type::Str)),
            _ => None,
        })
    }

    /// A record for each account.
    ///
    /// # Errors
    /// If the fields make no schema.
    pub fn batch<'a>(
        stream: &str,
        fields: impl IntoIterator<Item = Field>,
        stamp: Stamp<'_>,
        accounts: impl IntoIterator<Item = &'a Account>,
    ) -> Result<Batch, SchemaError> {
        let schema = Schema::new(stream, fields)?;
        let mut rows = BatchBuilder::new(schema.clone());
        for account in accounts {
            let mut row = rows.row(stamp);
            schema.fields().iter().for_each(|field| _ = row.push(account.value(&field.name)));
        }
        Ok(rows.finish())
    }
}
