//! Comparisons and `in`. Numbers compare by their exact values, whatever their types.

use std::cmp::Ordering;

use cairn_proto::{Heap, Scalar};

use super::numbers::{convert, widen};
use super::{Kernel, binary};
use crate::expr::func::Compare;
use crate::expr::register::Arg;

/// The order of two numbers or two bools.
#[inline]
pub(super) fn order(a: Scalar, x: u64, b: Scalar, y: u64) -> Ordering {
    // Rounding keeps order, so only a tie needs a closer look, and then the float is a whole number.
    let mixed = |whole: i128, float: f64| match (whole as f64).partial_cmp(&float) {
        Some(Ordering::Equal) | None => whole.cmp(&(float as i128)),
        Some(order) => order,
    };
    match (a, b) {
        (Scalar::F64, Scalar::F64) => f64::from_bits(x).partial_cmp(&f64::from_bits(y)).unwrap_or(Ordering::Equal),
        (Scalar::F64, _) => mixed(widen(b, y), f64::from_bits(x)).reverse(),
        (_, Scalar::F64) => mixed(widen(a, x), f64::from_bits(y)),
        _ => widen(a, x).cmp(&widen(b, y)),
    }
}

/// Whether a number keeps its value in another type.
pub(in crate::expr) fn converts_exactly(from: Scalar, to: Scalar, slot: u64) -> bool {
    convert(from, to, slot).is_some_and(|converted| order(from, slot, to, converted).is_eq())
}

/// The order of a value of `a`, or an item of it, and one of `b`.
#[inline]
fn order_in(a: Arg<'_>, x: u64, b: (Scalar, &Heap), y: u64) -> Ordering {
    if b.0 == Scalar::Str { a.heap.str(x).cmp(b.1.str(y)) } else { order(a.ty.scalar(), x, b.0, y) }
}

pub(super) fn kernel(op: Compare, a: Scalar, b: Scalar) -> Kernel {
    fn alike<T: PartialOrd>(op: Compare, read: impl Fn(u64) -> T + Send + 'static) -> Kernel {
        match op {
            Compare::Equal => binary(move |x, y| Some((read(x) == read(y)).into())),
            Compare::Unequal => binary(move |x, y| Some((read(x) != read(y)).into())),
            Compare::Less => binary(move |x, y| Some((read(x) < read(y)).into())),
            Compare::AtMost => binary(move |x, y| Some((read(x) <= read(y)).into())),
            Compare::Greater => binary(move |x, y| Some((read(x) > read(y)).into())),
            Compare::AtLeast => binary(move |x, y| Some((read(x) >= read(y)).into())),
        }
    }
    let holds = match op {
        Compare::Equal => Ordering::is_eq,
        Compare::Unequal => Ordering::is_ne,
        Compare::Less => Ordering::is_lt,
        Compare::AtMost => Ordering::is_le,
        Compare::Greater => Ordering::is_gt,
        Compare::AtLeast => Ordering::is_ge,
    };
    match (a, b) {
        (Scalar::F64, Scalar::F64) => alike(op, f64::from_bits),
        (Scalar::I64, Scalar::I64) => alike(op, u64::cast_signed),
        (Scalar::U64, Scalar::U64) => alike(op, |slot| slot),
        (Scalar::Str, _) => super::kernel(move |args, out| {
            let [a, b] = args.first();
            out.fill(|row, _| Some(holds(a.str(row)?.cmp(b.str(row)?)).into()));
        }),
        _ => binary(move |x, y| Some(holds(order(a, x, b, y)).into())),
    }
}

/// `in`, with an array that may differ from row to row.
pub(super) fn among() -> Kernel {
    super::kernel(|args, out| {
        let [sought, list] = args.first();
        out.fill(|row, _| {
            let (x, items) = (sought.get(row)?, list.array(row)?);
            let equal = |y| order_in(sought, x, (list.ty.scalar(), list.heap), y).is_eq();
            Some(items.iter().flatten().any(equal).into())
        });
    })
}

/// `in`, with a constant list, which is sorted once so that a long one costs little. `None` if it is null.
pub(super) fn among_constants(list: Arg<'_>) -> Option<Kernel> {
    let mut items: Vec<u64> = list.array(0)?.iter().flatten().collect();
    items.sort_by(|&x, &y| order_in(list, x, (list.ty.scalar(), list.heap), y));
    Some(super::kernel(move |args, out| {
        let [sought, list] = args.first();
        out.fill(|row, _| {
            let x = sought.get(row)?;
            let found = items.binary_search_by(|&y| order_in(sought, x, (list.ty.scalar(), list.heap), y).reverse());
            Some(found.is_ok().into())
        });
    }))
}
