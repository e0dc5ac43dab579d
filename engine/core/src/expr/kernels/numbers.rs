//! Arithmetic. Integers are computed exactly, in 128 bits, and are null if the result does not fit its type.

use cairn_proto::{Parts, Scalar};

use super::{Kernel, binary, unary};
use crate::expr::func::Arith;

const NANOS: i64 = 1_000_000_000;

/// The slot of a float, or null if it is not finite.
#[inline(always)]
pub(super) fn finite(float: f64) -> Option<u64> {
    (float.abs() < f64::INFINITY).then_some(float.to_bits())
}

/// The value of an integer or a bool.
#[inline(always)]
pub(super) fn widen(ty: Scalar, slot: u64) -> i128 {
    if ty == Scalar::I64 { slot.cast_signed().into() } else { slot.into() }
}

/// The slot of an integer, or null if it does not fit.
#[inline(always)]
pub(super) fn narrow(ty: Scalar, whole: i128) -> Option<u64> {
    if ty == Scalar::I64 { i64::try_from(whole).ok().map(i64::cast_unsigned) } else { u64::try_from(whole).ok() }
}

/// The float nearest to a number or a bool.
#[inline(always)]
pub(super) fn to_float(ty: Scalar, slot: u64) -> f64 {
    match ty {
        Scalar::F64 => f64::from_bits(slot),
        Scalar::I64 => slot.cast_signed() as f64,
        _ => slot as f64,
    }
}

/// Converts among numbers and bools. A float loses its fraction.
#[inline(always)]
pub(super) fn convert(from: Scalar, to: Scalar, slot: u64) -> Option<u64> {
    match (from, to) {
        (_, Scalar::F64) => Some(to_float(from, slot).to_bits()),
        (_, Scalar::Bool) => Some((to_float(from, slot) != 0.0).into()),
        (Scalar::F64, _) => narrow(to, f64::from_bits(slot) as i128),
        _ => narrow(to, widen(from, slot)),
    }
}

pub(super) fn cast(from: Scalar, to: Scalar) -> Kernel {
    match (from, to) {
        (Scalar::U64, Scalar::F64) => unary(|slot| convert(Scalar::U64, Scalar::F64, slot)),
        (Scalar::I64, Scalar::F64) => unary(|slot| convert(Scalar::I64, Scalar::F64, slot)),
        _ => unary(move |slot| convert(from, to, slot)),
    }
}

pub(super) fn arith(op: Arith, a: Scalar, b: Scalar, result: Scalar) -> Kernel {
    fn floats(function: impl Fn(f64, f64) -> f64 + Send + 'static) -> Kernel {
        binary(move |x, y| finite(function(f64::from_bits(x), f64::from_bits(y))))
    }
    fn integers(types: [Scalar; 3], function: impl Fn(i128, i128) -> Option<i128> + Send + 'static) -> Kernel {
        let [a, b, result] = types;
        binary(move |x, y| narrow(result, function(widen(a, x), widen(b, y))?))
    }
    let types = [a, b, result];
    match (op, result) {
        (Arith::Divide, _) => floats(|x, y| x / y),
        (Arith::Power, _) => floats(f64::powf),
        (Arith::Add, Scalar::F64) => floats(|x, y| x + y),
        (Arith::Subtract, Scalar::F64) => floats(|x, y| x - y),
        (Arith::Multiply, Scalar::F64) => floats(|x, y| x * y),
        (Arith::Remainder, Scalar::F64) => floats(|x, y| x % y),
        (Arith::Min, Scalar::F64) => floats(|x, y| if y < x { y } else { x }),
        (Arith::Max, Scalar::F64) => floats(|x, y| if y > x { y } else { x }),
        (Arith::Add, Scalar::U64) => binary(u64::checked_add),
        (Arith::Multiply, Scalar::U64) => binary(u64::checked_mul),
        (Arith::Add, _) => integers(types, |x, y| Some(x + y)),
        (Arith::Subtract, _) => integers(types, |x, y| Some(x - y)),
        (Arith::Multiply, _) => integers(types, i128::checked_mul),
        (Arith::Quotient, _) => integers(types, i128::checked_div),
        (Arith::Remainder, _) => integers(types, i128::checked_rem),
        (Arith::Min, _) => integers(types, |x, y| Some(x.min(y))),
        (Arith::Max, _) => integers(types, |x, y| Some(x.max(y))),
    }
}

/// Changes a sign.
pub(super) fn signed(
    from: Scalar,
    to: Scalar,
    float: impl Fn(f64) -> f64 + Send + 'static,
    whole: impl Fn(i128) -> i128 + Send + 'static,
) -> Kernel {
    if from == Scalar::F64 { math(float) } else { unary(move |slot| narrow(to, whole(widen(from, slot)))) }
}

pub(super) fn math(function: impl Fn(f64) -> f64 + Send + 'static) -> Kernel {
    // Adding zero turns -0, as from `round(-0.2)`, into the 0 that people expect to read.
    unary(move |slot| finite(function(f64::from_bits(slot)) + 0.0))
}

/// Rounds a float to a number of decimal places, which has the type `digits`.
pub(super) fn round(digits: Scalar) -> Kernel {
    binary(move |slot, places| {
        let (x, places) = (f64::from_bits(slot), widen(digits, places).clamp(-308, 308) as i32);
        let scale = 10f64.powi(places.abs());
        let rounded = match places {
            ..0 => (x / scale).round() * scale,
            // A float this large has no digits left to round, and scaling it would change it.
            _ if (x * scale).abs() >= 2f64.powi(52) => x,
            _ => (x * scale).round() / scale,
        };
        finite(rounded + 0.0)
    })
}

/// Nanoseconds as seconds. The parts are converted apart, so that a whole second stays whole.
pub(in crate::expr) fn seconds(nanos: i64) -> f64 {
    (nanos / NANOS) as f64 + (nanos % NANOS) as f64 / NANOS as f64
}

pub(in crate::expr) fn time() -> Kernel {
    unary(|nanos| Some(seconds(nanos.cast_signed()).to_bits()))
}

pub(in crate::expr) fn interval() -> Kernel {
    unary(|nanos| (nanos != 0).then(|| (nanos as f64 / NANOS as f64).to_bits()))
}

/// Arithmetic between a column of floats and a constant, done where the column lies, as for a change of unit.
#[derive(Clone, Copy)]
pub(in crate::expr) struct Update {
    pub(in crate::expr) column: usize,
    op: Arith,
    constant: f64,
}

impl Update {
    pub(in crate::expr) fn new(column: usize, op: Arith, constant: u64) -> Option<Update> {
        let update = Update { column, op, constant: f64::from_bits(constant) };
        matches!(op, Arith::Add | Arith::Subtract | Arith::Multiply | Arith::Divide).then_some(update)
    }

    /// The column must have no nulls.
    #[inline]
    pub(in crate::expr) fn apply(self, parts: &mut Parts) {
        #[inline(always)]
        fn rewrite(slots: &mut [u64], function: impl Fn(f64) -> f64) -> bool {
            // A finite number times zero is plus or minus zero, and any other is NaN.
            let mut products = 0;
            for slot in slots {
                let result = function(f64::from_bits(*slot));
                *slot = result.to_bits();
                products |= (result * 0.0).to_bits();
            }
            products << 1 == 0
        }
        let Update { column, op, constant } = self;
        let slots = &mut parts.slots[column * parts.rows..][..parts.rows];
        let all_finite = match op {
            Arith::Add => rewrite(slots, |x| x + constant),
            Arith::Subtract => rewrite(slots, |x| x - constant),
            Arith::Multiply => rewrite(slots, |x| x * constant),
            _ => rewrite(slots, |x| x / constant),
        };
        if !all_finite {
            for row in 0..parts.rows {
                parts.set(column, row, finite(f64::from_bits(parts.slots[column * parts.rows + row])));
            }
        }
    }
}
