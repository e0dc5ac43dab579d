//! The windows that were emitted and then forgotten.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Beyond this many ranges, the two nearest become one.
const MAX_RANGES: usize = 256;

/// A set of numbers that may come to hold more than it was given, and never less.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ranges(BTreeMap<i64, i64>);

impl Ranges {
    pub fn contains(&self, number: i64) -> bool {
        self.0.range(..=number).next_back().is_some_and(|(_, &end)| number < end)
    }

    /// `range` must be either all in the set or all outside it.
    pub fn insert(&mut self, range: Range<i64>) {
        if self.contains(range.start) {
            return;
        }
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        let before = self.0.range(..range.start).next_back().filter(|&(_, &end)| end == range.start);
        self.0.insert(before.map_or(range.start, |(&start, _)| start), end);
        if self.0.len() > MAX_RANGES {
            let gaps = self.0.values().zip(self.0.keys().skip(1)).map(|(&end, &start)| end..start);
            if let Some(gap) = gaps.min_by_key(|gap| gap.end.abs_diff(gap.start)) {
                self.insert(gap);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_join_and_the_widest_gap_stays_open() {
        let mut ranges = Ranges::default();
        [0..2, 4..6, 2..4].into_iter().for_each(|range| ranges.insert(range));
        assert_eq!(ranges.0, BTreeMap::from([(0, 6)]));
        let starts = || (10..1000).map(|n| 4 * n).chain([1_000_000]);
        starts().rev().for_each(|start| ranges.insert(start..start + 2));
        assert!(ranges.0.len() <= MAX_RANGES && starts().all(|start| ranges.contains(start)));
        assert!(!ranges.contains(5000));
    }
}
