//! The loops that do the work: one kernel for each operation and set of types, over whole columns.
//!
//! A kernel on numbers first tries a loop with no branches, which the compiler vectorises. Only if an operand or a
//! result is null does it go row by row.

mod arrays;
mod compare;
mod numbers;
mod text;

use cairn_proto::{Scalar, Type};
pub(super) use compare::converts_exactly;
pub(super) use numbers::{Update, interval, seconds, time};

use super::func::Func;
use super::register::{Arg, Args, Operand, Register};

/// Fills a register, which has been reset to the number of rows. It may keep scratch buffers.
pub(super) type Kernel = Box<dyn FnMut(&Args<'_>, &mut Register) + Send>;

/// The kernel for `func`, whose operands and `result` obey the type rules. `right` is the second one, if constant.
pub(super) fn choose(func: &Func, operands: &[Operand], right: Option<Arg<'_>>, result: Type) -> Kernel {
    let first = operands[0].ty.scalar();
    let (second, item) = (operands.get(1).map_or(first, |operand| operand.ty.scalar()), result.scalar());
    let kernel = match func {
        Func::Arith(op) => numbers::arith(*op, first, second, item),
        Func::Negate => numbers::signed(first, item, |x| -x, |x| -x),
        Func::Abs => numbers::signed(first, item, f64::abs, i128::abs),
        Func::Whole(function) | Func::Math(function) => numbers::math(*function),
        Func::Round if operands.len() == 1 => numbers::math(f64::round),
        Func::Round => numbers::round(second),
        &Func::Bits(function) => binary(move |a, b| Some(function(a, b))),
        Func::Bit => binary(|bits, at| (at < 64).then(|| bits >> at & 1)),
        Func::Compare(op) => compare::kernel(*op, first, second),
        Func::And => logic(0, |a, b| a & b),
        Func::Or => logic(1, |a, b| a | b),
        Func::Not => unary(|truth| Some(truth ^ 1)),
        Func::If => kernel(|args, out| {
            let [condition, yes, no] = args.first();
            out.fill(|row, heap| if condition.get(row) == Some(1) { &yes } else { &no }.import(row, heap));
        }),
        Func::Coalesce if result == Type::I64 => kernel(|args, out| {
            let both = args.first::<2>();
            out.fill(|row, _| {
                let (from, slot) = both.iter().find_map(|arg| Some((arg.ty.scalar(), arg.get(row)?)))?;
                numbers::convert(from, Scalar::I64, slot)
            });
        }),
        Func::Coalesce => kernel(|args, out| {
            let [a, b] = args.first();
            out.fill(|row, heap| a.import(row, heap).or_else(|| b.import(row, heap)));
        }),
        Func::IsNull => kernel(|args, out| {
            let arg = args.at(0);
            out.fill(|row, _| Some(arg.get(row).is_none().into()));
        }),
        Func::Cast(to) => text::cast(first, *to),
        Func::Timestamp => text::timestamp(),
        Func::Edit(edit) => text::edit(*edit),
        Func::Test(test) => text::test(*test),
        Func::Concat => text::concat(),
        Func::Replace => text::replace(),
        Func::Substr => text::substr(),
        Func::Split => text::split(),
        Func::Join => text::join(),
        Func::Matches(pattern) => text::matches(pattern.clone()),
        Func::Extract(pattern) => text::extract(pattern.clone()),
        Func::List => arrays::list(),
        Func::In => right.and_then(compare::among_constants).unwrap_or_else(compare::among),
        Func::Index => arrays::index(),
        Func::Len => arrays::len(),
        Func::Reduce(how) => arrays::reduce(*how, first, item),
    };
    if func.is_elementwise() && matches!(result, Type::Array(_)) {
        arrays::each(kernel, operands, item)
    } else {
        kernel
    }
}

/// Gives a constant to every row.
pub(super) fn repeat() -> Kernel {
    kernel(|args, out| match args.at(0).import(0, &mut out.heap) {
        Some(slot) => out.slots.fill(slot),
        None => out.fill(|_, _| None),
    })
}

/// Gives null to every row.
pub(super) fn nulls() -> Kernel {
    kernel(|_, out| out.fill(|_, _| None))
}

fn kernel(run: impl FnMut(&Args<'_>, &mut Register) + Send + 'static) -> Kernel {
    Box::new(run)
}

/// Writes results with no branch on any of them, and says whether none was null.
#[inline(always)]
fn dense(slots: &mut [u64], results: impl Iterator<Item = Option<u64>>) -> bool {
    let mut missing = 0;
    for (slot, result) in slots.iter_mut().zip(results) {
        *slot = result.unwrap_or(0);
        missing |= u64::from(result.is_none());
    }
    missing == 0
}

/// The fast way through two operands, with a constant kept out of memory. It says whether it could do the job.
#[inline(always)]
fn dense_pairs(a: Arg<'_>, b: Arg<'_>, out: &mut Register, function: impl Fn(u64, u64) -> Option<u64>) -> bool {
    if a.column.has_nulls() || b.column.has_nulls() {
        return false;
    }
    match (a.column.slots, b.column.slots) {
        (xs, &[y]) => dense(&mut out.slots, xs.iter().map(|&x| function(x, y))),
        (&[x], ys) => dense(&mut out.slots, ys.iter().map(|&y| function(x, y))),
        (xs, ys) => dense(&mut out.slots, xs.iter().zip(ys).map(|(&x, &y)| function(x, y))),
    }
}

fn unary(function: impl Fn(u64) -> Option<u64> + Send + 'static) -> Kernel {
    kernel(move |args, out| {
        let a = args.at(0);
        if a.column.has_nulls() || !dense(&mut out.slots, a.column.slots.iter().map(|&x| function(x))) {
            out.fill(|row, _| function(a.get(row)?));
        }
    })
}

fn binary(function: impl Fn(u64, u64) -> Option<u64> + Send + 'static) -> Kernel {
    kernel(move |args, out| {
        let (a, b) = (args.at(0), args.at(1));
        if !dense_pairs(a, b, out, &function) {
            out.fill(|row, _| function(a.get(row)?, b.get(row)?));
        }
    })
}

/// `and` or `or`. An operand that is `decisive` settles the result, even if the other is null.
fn logic(decisive: u64, function: impl Fn(u64, u64) -> u64 + Send + 'static) -> Kernel {
    kernel(move |args, out| {
        let (a, b) = (args.at(0), args.at(1));
        if !dense_pairs(a, b, out, |x, y| Some(function(x, y))) {
            out.fill(|row, _| match (a.get(row), b.get(row)) {
                (Some(x), Some(y)) => Some(function(x, y)),
                (x, y) => x.or(y).filter(|&known| known == decisive),
            });
        }
    })
}
