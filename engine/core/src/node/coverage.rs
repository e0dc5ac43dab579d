//! Sets of source records, by stream and offset.

use std::collections::BTreeMap;
use std::ops::Range;

use cairn_proto::wire::Span;
use serde::{Deserialize, Serialize};

pub(super) fn range(span: &Span) -> Range<u64> {
    span.start..span.start.saturating_add(span.length)
}

pub(super) fn total(spans: &[Span]) -> u64 {
    spans.iter().fold(0, |sum, span| sum.saturating_add(span.length))
}

/// A set of offsets, as sorted ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    pub fn insert(&mut self, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|old| old.end < new.start);
        let last = self.0.partition_point(|old| old.start <= new.end);
        let joined = self.0[first..last].iter().fold(new, |all, old| all.start.min(old.start)..all.end.max(old.end));
        self.0.splice(first..last, [joined]);
    }

    /// The parts of `within` that are in the set.
    pub fn overlap(&self, within: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let first = self.0.partition_point(|old| old.end <= within.start);
        let parts = self.0[first..].iter().map(move |old| old.start.max(within.start)..old.end.min(within.end));
        parts.take_while(|part| !part.is_empty())
    }

    /// The parts of `within` that are not.
    pub fn gaps(&self, within: Range<u64>) -> Vec<Range<u64>> {
        let mut at = within.start;
        let bounds = self.overlap(within.clone()).chain(std::iter::once(within.end..within.end));
        bounds.map(|part| std::mem::replace(&mut at, part.end)..part.start).filter(|gap| !gap.is_empty()).collect()
    }

    pub fn count(&self, within: Range<u64>) -> u64 {
        self.overlap(within).map(|part| part.end - part.start).sum()
    }

    /// Forgets all but the highest `ranges`.
    pub fn keep_last(&mut self, ranges: usize) {
        self.0.drain(..self.0.len().saturating_sub(ranges));
    }
}

/// How some spans stand to a [`Coverage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Overlap {
    None,
    Part,
    All,
}

/// Offsets of several streams.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Coverage(BTreeMap<u64, Ranges>);

impl Coverage {
    pub fn of(spans: &[Span]) -> Coverage {
        let mut coverage = Coverage::default();
        coverage.insert(spans);
        coverage
    }

    pub fn insert(&mut self, spans: &[Span]) {
        for span in spans.iter().filter(|span| span.length > 0) {
            self.stream(span.stream).insert(range(span));
        }
    }

    pub fn stream(&mut self, stream: u64) -> &mut Ranges {
        self.0.entry(stream).or_default()
    }

    pub fn forget(&mut self, stream: u64) {
        self.0.remove(&stream);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many of the spans' records are in the set.
    pub fn count(&self, spans: &[Span]) -> u64 {
        spans.iter().filter_map(|span| Some(self.0.get(&span.stream)?.count(range(span)))).fold(0, u64::saturating_add)
    }

    /// No records at all count as all there.
    pub fn overlap(&self, spans: &[Span]) -> Overlap {
        match self.count(spans) {
            count if count == total(spans) => Overlap::All,
            0 => Overlap::None,
            _ => Overlap::Part,
        }
    }

    /// The parts of the spans that are in the set.
    pub fn intersection(&self, spans: &[Span]) -> Vec<Span> {
        let parts = |span: &Span| Some(self.0.get(&span.stream)?.overlap(range(span)).map(to_span(span.stream)));
        spans.iter().filter_map(parts).flatten().collect()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.0.iter().flat_map(|(&stream, ranges)| ranges.0.iter().cloned().map(to_span(stream))).collect()
    }
}

fn to_span(stream: u64) -> impl Fn(Range<u64>) -> Span {
    move |range| Span { stream, start: range.start, length: range.end - range.start }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn ranges_behave_as_a_set(inserts in proptest::collection::vec((0u64..60, 0u64..8), 0..12), from in 0u64..60, length in 0u64..30) {
            let (mut ranges, mut set) = (Ranges::default(), BTreeSet::new());
            for (start, length) in inserts {
                ranges.insert(start..start + length);
                set.extend(start..start + length);
            }
            prop_assert!(ranges.0.windows(2).all(|pair| pair[0].end < pair[1].start));
            let (inside, outside): (Vec<u64>, Vec<u64>) = (from..from + length).partition(|offset| set.contains(offset));
            prop_assert_eq!(ranges.overlap(from..from + length).flatten().collect::<Vec<_>>(), inside);
            prop_assert_eq!(ranges.gaps(from..from + length).into_iter().flatten().collect::<Vec<_>>(), outside);
        }
    }
}
