//! A record whose fields are set by name.

use cairn_proto::{BatchBuilder, Stamp, Value};

use crate::procfs::Spec;

/// A field that is never set is null, and so is one whose value is impossible.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item(Vec<(&'static str, Value<'static>)>);

impl Item {
    /// An item with its first field.
    pub fn of(name: &'static str, value: impl Into<Value<'static>>) -> Item {
        Item::default().with(name, value)
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Value<'static>>) -> Item {
        self.set(name, value);
        self
    }

    /// The first value that is not null stays, so a later one serves as a fallback.
    pub fn set(&mut self, name: &'static str, value: impl Into<Value<'static>>) -> &mut Item {
        let value = value.into();
        if !value.is_null() && self.get(name).is_none() {
            self.0.push((name, value));
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<&Value<'static>> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub(super) fn write(&self, specs: &[Spec], rows: &mut BatchBuilder, stamp: Stamp<'_>) {
        let mut row = rows.row(stamp);
        for (name, value) in &self.0 {
            let at = specs.iter().position(|spec| spec.name == *name);
            debug_assert!(at.is_some(), "there is no field `{name}`");
            if let Some(at) = at.filter(|&at| specs[at].allows(value)) {
                row.set(at, value.clone());
            }
        }
    }
}
