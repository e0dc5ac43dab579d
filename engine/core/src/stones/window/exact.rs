//! Sums with no rounding, so that neither the order of the records nor their split among relays changes a result.

use serde::{Deserialize, Serialize};

/// No sum of weighted squares of floats has a digit further than this from the point.
const REACH: i32 = 40;

/// A number as a sign, a magnitude and a power of two.
#[derive(Clone, Copy)]
pub(in crate::stones) struct Term {
    negative: bool,
    magnitude: u64,
    exponent: i32,
}

impl Term {
    pub fn integer(n: i128) -> Term {
        Term { negative: n < 0, magnitude: n.unsigned_abs() as u64, exponent: 0 }
    }

    /// `n` must be finite.
    pub fn float(n: f64) -> Term {
        let (biased, fraction) = ((n.to_bits() >> 52 & 0x7ff) as i32, n.to_bits() & ((1 << 52) - 1));
        let magnitude = if biased == 0 { fraction } else { fraction | 1 << 52 };
        let zeros = magnitude.trailing_zeros() % 64;
        Term { negative: n < 0.0, magnitude: magnitude >> zeros, exponent: biased.max(1) - 1075 + zeros as i32 }
    }
}

/// A sum in base 2^64. Each digit has room for 2^62 additions before a carry is needed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "Digits", try_from = "Digits")]
pub(in crate::stones) struct Exact {
    /// The place of the first digit.
    low: i32,
    digits: Vec<i128>,
}

/// The same after the carries: the one form that each value has.
#[derive(Serialize, Deserialize)]
struct Digits {
    negative: bool,
    low: i32,
    digits: Vec<u64>,
}

impl Exact {
    pub fn whole(n: u128) -> Exact {
        let mut exact = Exact::default();
        exact.add_bits(false, n, 0);
        exact
    }

    /// The digits from `place` on, of which there are at least `count`.
    #[inline]
    fn reach(&mut self, place: i32, count: usize) -> &mut [i128] {
        if self.digits.is_empty() {
            self.low = place;
        } else if place < self.low {
            self.digits.splice(..0, (place..self.low).map(|_| 0));
            self.low = place;
        }
        let start = (place - self.low) as usize;
        if self.digits.len() < start + count {
            self.digits.resize(start + count, 0);
        }
        &mut self.digits[start..]
    }

    #[inline]
    fn add_bits(&mut self, negative: bool, magnitude: u128, exponent: i32) {
        if magnitude == 0 {
            return;
        }
        let shift = exponent.rem_euclid(64) as u32;
        let (low, high) = (magnitude << shift, magnitude.unbounded_shr(128 - shift));
        let pieces = [low as u64, (low >> 64) as u64, high as u64];
        for (digit, piece) in self.reach(exponent.div_euclid(64), 3).iter_mut().zip(pieces) {
            *digit += if negative { -i128::from(piece) } else { piece.into() };
        }
    }

    /// Adds `x` times `weight`.
    #[inline]
    pub fn add(&mut self, x: Term, weight: u64) {
        self.add_bits(x.negative, u128::from(x.magnitude) * u128::from(weight), x.exponent);
    }

    /// Adds the square of `x` times `weight`.
    pub fn add_square(&mut self, x: Term, weight: u64) {
        let square = u128::from(x.magnitude).pow(2);
        self.add_bits(false, u128::from(square as u64) * u128::from(weight), 2 * x.exponent);
        self.add_bits(false, (square >> 64) * u128::from(weight), 2 * x.exponent + 64);
    }

    pub fn merge(&mut self, other: &Exact) {
        if !other.digits.is_empty() {
            let digits = self.reach(other.low, other.digits.len());
            digits.iter_mut().zip(&other.digits).for_each(|(digit, other)| *digit += other);
        }
    }

    /// Adds the product of two sums, or takes it away.
    pub fn add_product(&mut self, subtract: bool, a: &Exact, b: &Exact) {
        let (a, b) = (a.carried(), b.carried());
        for (i, &x) in (a.low..).zip(&a.digits) {
            for (j, &y) in (b.low..).zip(&b.digits) {
                self.add_bits(subtract ^ a.negative ^ b.negative, u128::from(x) * u128::from(y), 64 * (i + j));
            }
        }
    }

    fn carried(&self) -> Digits {
        let with_sign = |sign: i128| {
            let mut carry = 0;
            let mut digits = Vec::with_capacity(self.digits.len() + 1);
            for digit in self.digits.iter().chain([&0]) {
                carry += sign * digit;
                digits.push(carry as u64);
                carry >>= 64;
            }
            (carry == 0).then_some(digits)
        };
        let positive = with_sign(1);
        let negative = positive.is_none();
        let mut digits = positive.or_else(|| with_sign(-1)).unwrap_or_default();
        digits.truncate(digits.iter().rposition(|&digit| digit != 0).map_or(0, |last| last + 1));
        let zeros = digits.iter().take_while(|&&digit| digit == 0).count();
        digits.drain(..zeros);
        Digits { negative, low: if digits.is_empty() { 0 } else { self.low + zeros as i32 }, digits }
    }

    /// The value, if it is whole and fits 64 bits and a sign.
    pub fn integer(&self) -> Option<i128> {
        let Digits { negative, low, digits } = self.carried();
        match (low, &digits[..]) {
            (_, []) => Some(0),
            (0, &[digit]) => Some(if negative { -i128::from(digit) } else { digit.into() }),
            _ => None,
        }
    }

    /// The nearest float, as a factor and a power of 2^64, so that it cannot overflow.
    fn scaled(&self) -> (f64, i32) {
        let Digits { negative, low, digits } = self.carried();
        let (top, place) = match digits[..] {
            [] => (0, 0),
            [only] => (u128::from(only) << 64, low - 1),
            // The lowest bit stands for the digits left out, so that a near tie rounds the right way.
            [ref rest @ .., second, first] => {
                (u128::from(first) << 64 | u128::from(second) | u128::from(!rest.is_empty()), low + rest.len() as i32)
            }
        };
        (if negative { -(top as f64) } else { top as f64 }, place)
    }

    /// The nearest float, which may be infinite.
    pub fn float(&self) -> f64 {
        let (factor, place) = self.scaled();
        scale(factor, 2 * place)
    }

    /// The quotient, corrected by its remainder so that the mean of equal values is that value.
    pub fn over(&self, divisor: &Exact) -> f64 {
        let (by, by_place) = divisor.scaled();
        let divide = |(factor, place): (f64, i32)| scale(factor / by, 2 * (place - by_place));
        let rough = divide(self.scaled()).clamp(f64::MIN, f64::MAX);
        if rough.is_nan() {
            return rough;
        }
        let (mut remainder, mut quotient) = (self.clone(), Exact::default());
        quotient.add(Term::float(rough), 1);
        remainder.add_product(true, &quotient, divisor);
        rough + divide(remainder.scaled())
    }

    /// The square root, divided by `divisor`.
    pub fn root_over(&self, divisor: f64) -> f64 {
        let (factor, place) = self.scaled();
        scale(factor.sqrt() / divisor, place)
    }
}

/// `factor` times 2^32 to the power of `steps`.
fn scale(factor: f64, steps: i32) -> f64 {
    const STEP: f64 = (1u64 << 32) as f64;
    (0..steps.abs()).fold(factor, |n, _| if steps < 0 { n / STEP } else { n * STEP })
}

impl From<Exact> for Digits {
    fn from(exact: Exact) -> Digits {
        exact.carried()
    }
}

impl TryFrom<Digits> for Exact {
    type Error = &'static str;
    fn try_from(Digits { negative, low, digits }: Digits) -> Result<Exact, Self::Error> {
        if !(-REACH..=REACH).contains(&low) || digits.len() > (REACH - low) as usize {
            return Err("a sum is out of range");
        }
        let sign = if negative { -1 } else { 1 };
        Ok(Exact { low, digits: digits.into_iter().map(|digit| sign * i128::from(digit)).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(values: &[f64], weight: u64) -> Exact {
        let mut sum = Exact::default();
        values.iter().for_each(|&value| sum.add(Term::float(value), weight));
        sum
    }

    #[test]
    fn a_small_term_survives_huge_ones() {
        assert_eq!(sum(&[f64::MAX, 5e-324, f64::MAX, f64::MIN, f64::MIN], 1).float(), 5e-324);
        assert_eq!(sum(&[0.1; 10], 1).float(), 1.0);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn two_terms_round_as_the_processor_rounds_them(a in proptest::num::f64::NORMAL, by in -4.0..4.0f64) {
            let b = (a * by).clamp(f64::MIN, f64::MAX);
            assert_eq!(sum(&[a, b], 1).float(), a + b);
        }

        #[test]
        fn the_mean_of_equal_values_is_that_value(a in -1e200..1e200f64, weight in 1..u64::MAX) {
            assert_eq!(sum(&[a; 3], weight).over(&Exact::whole(3 * u128::from(weight))), a);
        }
    }
}
