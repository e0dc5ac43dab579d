//! How records become the series of a metrics system.
//!
//! Each field that is a number or a bool is a metric, `PREFIX STREAM_FIELD`. Its labels are `host`, the key fields
//! and, in an array, `index`. Values are never scaled. Nulls are left out, and so are strings that are not keys,
//! since each new text would start a series.

mod names;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use cairn_core::sink::Notes;
use cairn_core::stones::Setup;
use cairn_proto::kind::{Key, Problem, Problems};
use cairn_proto::{Field, Record, Role, Scalar, Schema, SchemaId, Value};
pub use names::{escape, hash, label_name, metric_name, rewritten};
use names::{is_word, snake, stem, suffixed};

/// The default of the key `prefix`.
pub const PREFIX: &str = "cairn_";
/// Its reference entry.
pub const PREFIX_KEY: Key = Key::optional("prefix", "`\"cairn_\"`", "What each metric's name starts with.");
/// The note for a record that gives no series.
pub const NO_VALUES: &str = "dropped records: they hold no value to send";
/// The most schemas and names that a [`Namer`] remembers.
const MAX_LAYOUTS: usize = 256;
const MAX_NAMES: usize = 1 << 16;

/// The type of a metric on a scrape page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Counter,
    Gauge,
    /// A level with a name or label that Prometheus keeps for other types, such as `_sum` or `le`.
    Untyped,
}

/// One field as a metric.
#[derive(Clone, Debug)]
pub struct Metric {
    /// The field's place in its schema.
    pub position: usize,
    /// Valid in Prometheus and OpenTSDB.
    pub name: String,
    /// Its type.
    pub kind: Kind,
    /// The stream, the field and its unit. It is not escaped.
    pub help: String,
}

/// One value of one series.
pub struct Sample<'a> {
    /// Its metric.
    pub metric: &'a Metric,
    /// Sorted by name. The names are valid and distinct; the values are any text but the empty one.
    pub labels: &'a [(&'a str, Cow<'a, str>)],
    /// `I64`, `U64` or `F64`.
    pub value: Value<'a>,
}

/// The names for the records of one schema.
#[derive(Debug, Default)]
pub struct Layout {
    /// In the order of the fields.
    pub metrics: Vec<Metric>,
    /// The position and label of each key field.
    pub keys: Vec<(usize, String)>,
    /// The label for the place in an array, which is `index` unless a key has that name.
    pub index: String,
    texts: Vec<(usize, String)>,
    /// A note for each name that had to change.
    renamed: Vec<String>,
}

impl Layout {
    /// Calls `each` for every value of `record`, and counts what is left out or renamed.
    pub fn samples(&self, record: Record<'_>, notes: &mut Notes, mut each: impl FnMut(Sample<'_>)) {
        let keys = self.keys.iter().map(|(position, name)| (name.as_str(), label_value(record.at(*position))));
        let mut labels: Vec<_> = keys.chain([("host", record.host().into())]).collect();
        labels.retain(|(_, value)| !value.is_empty());
        labels.sort();
        let index_at = labels.partition_point(|(name, _)| *name < self.index.as_str());
        for metric in &self.metrics {
            match record.at(metric.position) {
                Value::Array(items) => {
                    labels.insert(index_at, (&self.index, "".into()));
                    for (index, value) in items.into_iter().enumerate().filter(|(_, item)| !item.is_null()) {
                        labels[index_at].1 = index.to_string().into();
                        each(Sample { metric, labels: &labels, value: number(value) });
                    }
                    labels.remove(index_at);
                }
                Value::Null => {}
                value => each(Sample { metric, labels: &labels, value: number(value) }),
            }
        }
        if self.metrics.iter().all(|metric| record.at(metric.position).is_null()) {
            notes.add(NO_VALUES, 1);
        }
        let texts = self.texts.iter().filter(|(position, _)| !record.at(*position).is_null());
        texts.map(|(_, note)| note).chain(&self.renamed).for_each(|note| notes.add(note, 1));
    }
}

fn number(value: Value<'_>) -> Value<'_> {
    value.as_bool().map_or(value, |truth| Value::I64(truth.into()))
}

/// A key's value as a label's. A null is empty, and an empty label is left out.
pub fn label_value(value: Value<'_>) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::Str(text) => text,
        other => other.to_string().into(),
    }
}

/// Gives names to fields, and never one name to two of them.
pub struct Namer {
    prefix: String,
    layouts: HashMap<SchemaId, Arc<Layout>>,
    /// The stream and field that have each name.
    owners: HashMap<String, String>,
}

impl Namer {
    /// `prefix` is the key of that name, which has passed [`check`].
    pub fn new(prefix: Option<&str>) -> Namer {
        Namer { prefix: prefix.unwrap_or(PREFIX).into(), layouts: HashMap::new(), owners: HashMap::new() }
    }

    /// The names for `schema`.
    pub fn layout(&mut self, schema: &Schema) -> Arc<Layout> {
        if let Some(layout) = self.layouts.get(&schema.id()) {
            return layout.clone();
        }
        if self.layouts.len() >= MAX_LAYOUTS || self.owners.len() >= MAX_NAMES {
            self.layouts.clear();
        }
        if self.owners.len() >= MAX_NAMES {
            self.owners.clear();
        }
        let layout = Arc::new(self.lay_out(schema));
        self.layouts.insert(schema.id(), layout.clone());
        layout
    }

    fn lay_out(&mut self, schema: &Schema) -> Layout {
        let (stream, mut layout) = (schema.name(), Layout::default());
        let mut labels = vec!["host".to_owned()];
        let mut label = |name: &str| {
            let wanted = label_name(name);
            labels.push(if labels.contains(&wanted) { format!("{wanted}_{}", hash(name)) } else { wanted });
            labels[labels.len() - 1].clone()
        };
        // Keys come first, and a name that needs no change is served before one that would turn into it.
        let mut fields: Vec<_> = schema.fields().iter().enumerate().collect();
        fields.sort_by_key(|(_, field)| (field.role != Role::Key, snake(&field.name) != field.name, &field.name));
        for (position, field) in fields {
            let owner = format!("`{}` of `{stream}`", field.name);
            if field.role == Role::Key {
                let name = label(&field.name);
                layout.renamed.extend((name != field.name).then(|| format!("renamed the key {owner} to `{name}`")));
                layout.keys.push((position, name));
            } else if field.ty.scalar() == Scalar::Str {
                layout.texts.push((position, format!("omitted {owner}: it is text and not a key")));
            } else {
                let mut name = metric_name(&self.prefix, stream, field);
                let taken = *self.owners.entry(name.clone()).or_insert_with(|| owner.clone()) != owner;
                if taken {
                    name = suffixed(format!("{}_{}", stem(&self.prefix, stream, field), hash(&owner)), field);
                }
                if taken || !field.name.chars().all(is_word) {
                    layout.renamed.push(format!("renamed {owner} to `{name}`"));
                }
                let unit = if field.unit.is_empty() { String::new() } else { format!(", in {}", field.unit) };
                let kind = kind(&name, field, &layout.keys);
                layout.metrics.push(Metric { position, name, kind, help: format!("{stream}.{}{unit}", field.name) });
            }
        }
        layout.index = label("index");
        layout.metrics.sort_by_key(|metric| metric.position);
        layout
    }
}

/// Checks the key `prefix`.
pub fn check_prefix(prefix: Option<&str>, problems: &mut Problems) {
    let prefix = prefix.unwrap_or(PREFIX);
    if !prefix.chars().all(is_word) || prefix.starts_with(|c: char| c.is_ascii_digit() || c == '_') {
        let why = "a prefix starts with an ASCII letter, and goes on with letters, digits and `_`";
        problems.push(Problem::new(why).under("prefix"));
    }
}

/// Checks `prefix`, and that no two streams want one name, since which of them got it would be left to chance.
pub fn check(prefix: Option<&str>, setup: &Setup, problems: &mut Problems) {
    check_prefix(prefix, problems);
    let prefix = prefix.unwrap_or(PREFIX);
    let mut streams = HashMap::new();
    for schema in setup.shapes().map(|shape| &shape.schema) {
        for field in schema.fields().iter().filter(|field| field.role != Role::Key && field.ty.scalar() != Scalar::Str)
        {
            let (name, stream) = (metric_name(prefix, schema.name(), field), schema.name());
            if let Some(other) = streams.insert(name.clone(), stream).filter(|other| *other != stream) {
                let problem = Problem::new(format!("`{other}` and `{stream}` would both write the metric `{name}`"));
                return problems.push(problem.help("rename one of the streams").under("from"));
            }
        }
    }
}

fn kind(name: &str, field: &Field, keys: &[(usize, String)]) -> Kind {
    let counter = matches!(field.role, Role::Counter { .. });
    let reserved = name.split('_').any(|word| ["counter", "gauge", "histogram", "summary"].contains(&word))
        || keys.iter().any(|(_, label)| label == "le" || label == "quantile")
        || (!counter && ["_total", "_sum", "_count", "_bucket"].iter().any(|end| name.ends_with(end)));
    match (reserved, counter) {
        (true, _) => Kind::Untyped,
        (false, true) => Kind::Counter,
        (false, false) => Kind::Gauge,
    }
}

#[cfg(test)]
mod tests;
