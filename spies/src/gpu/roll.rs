//! The GPUs that a spy has seen, so that one which vanishes is reported and not just left out.

use cairn_proto::Value;
use indexmap::IndexMap;

use super::EVENTS;
use crate::probe::{Found, Item};

pub fn lost(uuid: Option<String>) -> Item {
    Item::of("uuid", uuid).with("lost", true)
}

#[derive(Default)]
struct Seen {
    is_lost: bool,
    index: Option<Value<'static>>,
}

/// By UUID.
#[derive(Default)]
pub struct Roll(IndexMap<String, Seen>);

impl Roll {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a GPU that goes on under another name.
    pub fn forget(&mut self, uuid: &str) {
        self.0.shift_remove(uuid);
    }

    /// Completes the records of one read.
    pub fn call(&mut self, found: &mut Found) {
        let mut rows = std::mem::take(&mut found.rows);
        for (uuid, seen) in &self.0 {
            if rows.iter().any(|row| row.text("uuid") == Some(uuid)) {
                continue;
            }
            // A lost GPU may keep its place in the list, and no longer give its name.
            match rows.iter_mut().find(|row| row.get("uuid").is_none() && row.get("gpu_index") == seen.index.as_ref()) {
                Some(row) => _ = row.set("uuid", uuid.clone()),
                None => rows.push(lost(Some(uuid.clone()))),
            }
        }
        let present = rows.iter().filter(|row| row.get("lost").is_none()).count() as u64;
        for (at, row) in (0_u64..).zip(&mut rows) {
            let (is_lost, index) = (row.get("lost").is_some(), row.get("gpu_index").cloned());
            if let Some(uuid) = row.text("uuid") {
                let seen = self.0.entry(uuid.into()).or_default();
                seen.index = index.or(seen.index.take());
                if std::mem::replace(&mut seen.is_lost, is_lost) != is_lost {
                    let what = if is_lost { "lost" } else { "back" };
                    found.add(EVENTS, Item::of("uuid", uuid.to_owned()).with("what", what));
                }
            } else {
                row.set("uuid", format!("lost-{}", index.unwrap_or(at.into())));
            }
            row.set("lost", false).set("gpus", present);
        }
        found.rows = rows;
    }
}
