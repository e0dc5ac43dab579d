//! The condition that starts a zoom, followed for each host and key.

use std::collections::BTreeSet;
use std::time::Duration;

use cairn_proto::{Batch, Time};
use foldhash::HashMap;

use super::baseline::identity;
use crate::expr::Condition;
use crate::graph::{Fingerprint, Graph, ZoomDef};

/// The most hosts and keys whose condition is true and has not yet held for long enough.
const MAX_EPISODES: usize = 1 << 18;
/// A sample that arrives later than this, out of a spool, speaks of trouble that a zoom would no longer see.
const STALE: Duration = Duration::from_secs(300);

pub(super) struct Watch {
    pub zoom: String,
    pub fingerprint: Fingerprint,
    pub stream: String,
    condition: Condition,
    hold: Duration,
    /// The first and the last record of each stretch in which the condition is true.
    episodes: HashMap<u64, (Time, Time)>,
    is_of_job: bool,
    /// The hosts for which it has held, since they were last taken, each with its record's job if that counts.
    pub met: BTreeSet<(String, String)>,
}

impl Watch {
    pub fn new(def: &ZoomDef, graph: &Graph) -> Option<Watch> {
        let trigger = def.trigger.as_ref()?;
        Some(Watch {
            zoom: def.name.clone(),
            fingerprint: def.fingerprint,
            stream: graph.streams[trigger.watch.0].name.clone(),
            condition: Condition::new(trigger.when.clone()),
            hold: trigger.hold,
            episodes: HashMap::default(),
            is_of_job: def.is_of_job,
            met: BTreeSet::new(),
        })
    }

    pub fn observe(&mut self, batch: &Batch, now: Time) {
        let mut chosen = self.condition.select(batch).iter().peekable();
        if chosen.peek().is_none() && self.episodes.is_empty() {
            return;
        }
        for (row, record) in batch.records().enumerate() {
            let (stamp, is_true) = (record.stamp(), chosen.next_if(|&&at| at as usize == row).is_some());
            // The host's monotonic clock, where the record has it, so that a step of its wall clock does not count.
            let time = stamp.clock.map_or(stamp.time, |clock| Time(clock.0.cast_signed()));
            let held = match is_true {
                _ if self.hold.is_zero() => is_true,
                false => {
                    self.episodes.remove(&identity(record));
                    false
                }
                true => {
                    if self.episodes.len() >= MAX_EPISODES {
                        self.episodes.clear();
                    }
                    let (first, last) = self.episodes.entry(identity(record)).or_insert((time, time));
                    let gap = stamp.interval.is_some_and(|interval| time.since(*last) > self.hold.max(3 * interval));
                    (*first, *last) = (if gap || time < *first { time } else { *first }, time);
                    time.since(*first) >= self.hold
                }
            };
            if held && (stamp.clock.is_none() || now.since(stamp.time) < STALE) {
                let job = self.is_of_job.then(|| record.get("job").as_str().map(String::from)).flatten();
                self.met.insert((stamp.host.into(), job.unwrap_or_default()));
            }
        }
    }
}
