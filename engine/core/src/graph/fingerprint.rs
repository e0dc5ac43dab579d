//! The canonical form behind a [`Fingerprint`]. Nodes store and compare these, so the form must never change.

use toml::{Table, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::Fingerprint;

/// Each item is a tag, a length or value as 8 bytes with the lowest first, and then its content.
#[derive(Default)]
pub(super) struct Canonical(Vec<u8>);

impl Canonical {
    fn head(&mut self, tag: u8, number: u64) -> &mut Self {
        self.0.push(tag);
        self.0.extend(number.to_le_bytes());
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.head(b'i', number)
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.head(b's', text.len() as u64).0.extend(text.as_bytes());
        self
    }

    /// A section's keys, whose order does not count. It does in the tables under them, such as `set`.
    pub fn section(&mut self, section: &Table) -> &mut Self {
        let mut entries: Vec<_> = section.iter().collect();
        entries.sort_by_key(|(key, _)| *key);
        self.table(entries.into_iter())
    }

    fn table<'a>(&mut self, entries: impl ExactSizeIterator<Item = (&'a String, &'a Value)>) -> &mut Self {
        self.head(b't', entries.len() as u64);
        entries.fold(self, |form, (key, value)| form.text(key).value(value))
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::String(text) => self.text(text),
            Value::Integer(number) => self.number(number.cast_unsigned()),
            Value::Float(number) => self.head(b'f', number.to_bits()),
            Value::Boolean(truth) => self.head(b'b', u64::from(*truth)),
            Value::Datetime(time) => self.head(b'd', 0).text(&time.to_string()),
            Value::Array(items) => items.iter().fold(self.head(b'a', items.len() as u64), Canonical::value),
            Value::Table(table) => self.table(table.iter()),
        }
    }

    pub fn finish(&self) -> Fingerprint {
        Fingerprint(xxh3_64(&self.0))
    }
}

/// Sorts the table at `key`, for one whose order means nothing.
pub(super) fn unordered(mut section: Table, key: &str) -> Table {
    if let Some(Value::Table(table)) = section.get_mut(key) {
        let mut entries: Vec<_> = std::mem::take(table).into_iter().collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        table.extend(entries);
    }
    section
}
