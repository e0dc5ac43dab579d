//! Records as JSON messages, each with an id that stays the same when it is given again after a failure.
//!
//! The worker gives a new sink what the last one had not settled, in the same order. So the id comes from the record's
//! place in that order, which also tells two equal records apart.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cairn_core::sink::Notes;
use cairn_proto::{Batch, Value};
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// One record, ready to send.
pub(super) struct Message<'a> {
    pub id: u128,
    pub host: &'a str,
    pub json: Vec<u8>,
}

/// What outlasts a failed sink. It is kept in the sink's config.
#[derive(Clone, Default)]
pub(super) struct Progress(Arc<Mutex<Round>>);

/// The time between two commits.
struct Round {
    seed: u64,
    /// The place of the first record that a new sink is given.
    first: u64,
    /// The messages that the receiver has taken, or refused for good. The node bounds what is uncommitted.
    settled: HashSet<u128>,
    notes: Notes,
}

impl Default for Round {
    fn default() -> Round {
        Round { seed: fresh_seed(), first: 0, settled: HashSet::new(), notes: Notes::default() }
    }
}

/// The hasher's keys come from the operating system, so hosts that start together still differ.
fn fresh_seed() -> u64 {
    RandomState::new().hash_one(0)
}

/// One sink's way through the records since the last commit.
pub(super) struct Messages {
    progress: Progress,
    given: Vec<u128>,
}

impl Progress {
    fn round(&self) -> MutexGuard<'_, Round> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Messages {
    pub(super) fn new(progress: &Progress) -> Messages {
        Messages { progress: progress.clone(), given: Vec::new() }
    }

    /// The records of `batch` that no earlier sink has settled. Each ends with the name of its stream.
    pub(super) fn of<'a>(&mut self, batch: &'a Batch) -> serde_json::Result<Vec<Message<'a>>> {
        let mut member = String::from("stream");
        while batch.schema().position(&member).is_some() {
            member.insert(0, '_');
        }
        let tail = format!(",\"{member}\":{}}}", Value::from(batch.schema().name()));
        let (round, mut messages) = (self.progress.round(), Vec::new());
        for record in batch.records() {
            let mut json = serde_json::to_vec(&record)?;
            // The tail has the closing brace.
            json.pop();
            json.extend(tail.bytes());
            let place = round.first + self.given.len() as u64;
            let id = xxh3_128_with_seed(&json, round.seed).wrapping_add(place.into());
            self.given.push(id);
            if !round.settled.contains(&id) {
                messages.push(Message { id, host: record.host(), json });
            }
        }
        Ok(messages)
    }

    /// Notes that the receiver has a message.
    pub(super) fn taken(&self, id: u128) {
        self.progress.round().settled.insert(id);
    }

    /// Gives a message up, and counts it.
    pub(super) fn dropped(&self, id: u128, why: &str) {
        self.taken(id);
        self.progress.round().notes.add(&format!("dropped records: {why}"), 1);
    }

    /// For `Sink::settled`.
    pub(super) fn settled(&self) -> usize {
        let round = self.progress.round();
        self.given.iter().take_while(|id| round.settled.contains(id)).count()
    }

    /// For `Sink::notes`.
    pub(super) fn notes(&self) -> Notes {
        std::mem::take(&mut self.progress.round().notes)
    }

    pub(super) fn commit(&mut self) {
        let notes = self.notes();
        *self.progress.round() = Round { notes, ..Round::default() };
        self.given.clear();
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        let settled = self.settled();
        self.progress.round().first += settled as u64;
    }
}
