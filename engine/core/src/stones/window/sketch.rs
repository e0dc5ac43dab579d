//! A weighted quantile sketch with logarithmic buckets, in the manner of DDSketch.
//!
//! A bucket is the leading bits of a float, so every processor agrees on it. A sketch that grows too large halves all
//! its buckets alike. Its content thus depends only on the values, and never on how they were split or ordered.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Leaves 64 buckets for each power of two, so that a value is off by at most 1 part in 128.
const DROPPED_BITS: u32 = 46;
/// Enough for values that fill 19 decades.
const MAX_BUCKETS: usize = 4096;
/// With this many halvings, every float fits.
const MAX_HALVINGS: u8 = 7;
/// The bucket of the largest float.
const TOP: i32 = (f64::INFINITY.to_bits() >> DROPPED_BITS) as i32;

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Packed", try_from = "Packed")]
pub(in crate::stones) struct Sketch {
    halvings: u8,
    range: (f64, f64),
    buckets: BTreeMap<i32, u128>,
}

/// A sketch with each bucket given as a step from the last.
#[derive(Serialize, Deserialize)]
struct Packed(u8, (f64, f64), Vec<(i32, u128)>);

impl Default for Sketch {
    fn default() -> Sketch {
        Sketch { halvings: 0, range: (f64::INFINITY, f64::NEG_INFINITY), buckets: BTreeMap::new() }
    }
}

/// The bucket after more halvings. Zero stays alone in its own.
fn coarser(bucket: i32, halvings: u8) -> i32 {
    bucket.signum() * bucket.unsigned_abs().div_ceil(1 << halvings).cast_signed()
}

impl Sketch {
    pub fn add(&mut self, value: f64, weight: u64) {
        // Adding zero turns -0 into 0, which would otherwise tie in `min` and `max`.
        let value = value + 0.0;
        let size = ((value.abs().to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS) as i32;
        self.weigh(coarser(if value < 0.0 { -size } else { size }, self.halvings), weight.into());
        self.settle((value, value));
    }

    pub fn merge(&mut self, other: &Sketch) {
        while self.halvings < other.halvings {
            self.halve();
        }
        for (&bucket, &weight) in &other.buckets {
            self.weigh(coarser(bucket, self.halvings - other.halvings), weight);
        }
        self.settle(other.range);
    }

    fn weigh(&mut self, bucket: i32, weight: u128) {
        let held = self.buckets.entry(bucket).or_default();
        *held = held.saturating_add(weight);
    }

    fn settle(&mut self, (min, max): (f64, f64)) {
        self.range = (self.range.0.min(min), self.range.1.max(max));
        while self.buckets.len() > MAX_BUCKETS && self.halvings < MAX_HALVINGS {
            self.halve();
        }
    }

    fn halve(&mut self) {
        self.halvings += 1;
        for (bucket, weight) in std::mem::take(&mut self.buckets) {
            self.weigh(coarser(bucket, 1), weight);
        }
    }

    /// The least value at or below which the share `q` of the weight lies.
    pub fn quantile(&self, q: f64) -> Option<f64> {
        let total: f64 = self.buckets.values().map(|&weight| weight as f64).sum();
        // 0.07 times 100 is a little over 7 in floats.
        let mut left = q * total * (1.0 - 1e-12);
        let (&bucket, _) = self.buckets.iter().find(|&(_, &weight)| {
            left -= weight as f64;
            left <= 0.0
        })?;
        let middle = ((bucket.abs() << self.halvings) - (1 << self.halvings) / 2).clamp(0, TOP);
        let value = f64::from_bits((middle as u64) << DROPPED_BITS).copysign(bucket.into());
        let (min, max) = self.range;
        Some(match q {
            0.0 => min,
            1.0 => max,
            _ => value.max(min).min(max),
        })
    }
}

impl From<Sketch> for Packed {
    fn from(sketch: Sketch) -> Packed {
        let mut last = 0;
        let step = |(bucket, weight)| (bucket - std::mem::replace(&mut last, bucket), weight);
        Packed(sketch.halvings, sketch.range, sketch.buckets.into_iter().map(step).collect())
    }
}

impl TryFrom<Packed> for Sketch {
    type Error = &'static str;
    fn try_from(Packed(halvings, range, steps): Packed) -> Result<Sketch, Self::Error> {
        const WRONG: &str = "a sketch is out of range";
        if halvings > MAX_HALVINGS || steps.len() > MAX_BUCKETS {
            return Err(WRONG);
        }
        let (mut sketch, mut bucket) = (Sketch { halvings, range, buckets: BTreeMap::new() }, 0i32);
        let top = coarser(TOP, halvings);
        for (step, weight) in steps {
            bucket = bucket.checked_add(step).filter(|bucket| (-top..=top).contains(bucket)).ok_or(WRONG)?;
            sketch.weigh(bucket, weight);
        }
        Ok(sketch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sketch<'a>(values: impl IntoIterator<Item = &'a f64>) -> Sketch {
        let mut sketch = Sketch::default();
        values.into_iter().for_each(|&value| sketch.add(value, 1));
        sketch
    }

    #[test]
    fn every_percentile_is_within_one_part_in_128() {
        let values: Vec<f64> = (-5000..5000).map(|n| f64::from(n).powi(3) / 7.0).collect();
        let sketch = sketch(&values);
        for percent in 1..=100 {
            let (found, right) = (sketch.quantile(percent as f64 / 100.0).unwrap(), values[percent * 100 - 1]);
            assert!((found - right).abs() <= right.abs() / 128.0, "{percent}: {found} for {right}");
        }
    }

    #[test]
    fn a_sketch_that_had_to_shrink_does_not_depend_on_the_split() {
        let values: Vec<f64> = (-10_000..10_000).map(|n| 1.01f64.powi(n)).collect();
        let (whole, mut merged) = (sketch(values.iter().rev()), sketch(&values[..100]));
        merged.merge(&sketch(&values[100..]));
        assert!(whole.halvings > 0 && whole.buckets.len() <= MAX_BUCKETS);
        assert_eq!((merged.halvings, merged.range, merged.buckets), (whole.halvings, whole.range, whole.buckets));
    }
}
