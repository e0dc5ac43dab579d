//! What a stone remembers of the schemas that it has met.

use cairn_proto::{Schema, SchemaId};
use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

/// The most schemas whose bindings a stone keeps.
const MAX_SCHEMAS: usize = 1024;
/// The most flaws that a stone reports.
const MAX_FLAWS: usize = 256;

/// A cache from schema to binding. Beyond 1,024 schemas it forgets some, so keep nothing here that cannot be remade.
#[derive(Debug)]
pub struct PerSchema<T> {
    bindings: IndexMap<SchemaId, T, RandomState>,
    last: usize,
}

impl<T> Default for PerSchema<T> {
    fn default() -> Self {
        PerSchema { bindings: IndexMap::default(), last: 0 }
    }
}

impl<T> PerSchema<T> {
    /// The binding for `schema`, from `make` if there is none yet.
    #[inline]
    pub fn get(&mut self, schema: &Schema, make: impl FnOnce(&Schema) -> T) -> &mut T {
        if self.bindings.get_index(self.last).is_none_or(|(id, _)| *id != schema.id()) {
            self.last = self.bindings.get_index_of(&schema.id()).unwrap_or_else(|| self.add(schema.id(), make(schema)));
        }
        &mut self.bindings[self.last]
    }

    #[cold]
    fn add(&mut self, id: SchemaId, binding: T) -> usize {
        if self.bindings.len() == MAX_SCHEMAS {
            // The id is a hash, so the victim is as good as random, and a cycle of too many schemas still mostly hits.
            self.bindings.swap_remove_index(id.0 as usize % MAX_SCHEMAS);
        }
        self.bindings.insert_full(id, binding).0
    }
}

/// Warnings that are each given once, however many schemas have the same flaw.
#[derive(Debug, Default)]
pub(crate) struct Flaws {
    seen: HashSet<String>,
    fresh: Vec<String>,
}

impl Flaws {
    pub(crate) fn extend(&mut self, flaws: &[String]) {
        for flaw in flaws {
            if self.seen.len() < MAX_FLAWS && self.seen.insert(flaw.clone()) {
                self.fresh.push(flaw.clone());
            }
        }
    }

    /// Those that have not been taken before.
    #[inline]
    pub(crate) fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.fresh)
    }
}
