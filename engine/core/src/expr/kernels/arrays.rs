//! Functions of arrays, and the wrapper that applies any kernel on single values to each item.

use cairn_proto::{Array, Column, Scalar, Type};

use super::compare::order;
use super::numbers::{finite, narrow, to_float, widen};
use super::{Kernel, kernel};
use crate::expr::func::Reduce;
use crate::expr::register::{Args, MAX_HEAP_BYTES, Operand, Place, Register};

pub(super) fn list() -> Kernel {
    let mut items = Vec::new();
    kernel(move |args, out| {
        out.fill(|row, heap| {
            items.clear();
            items.extend(args.iter().map(|item| item.import(row, heap)));
            Some(heap.push_array(items.iter().copied()))
        });
    })
}

pub(super) fn index() -> Kernel {
    kernel(|args, out| {
        let [list, position] = args.first();
        out.fill(|row, heap| {
            let (Array { slots, nulls }, at) = (list.array(row)?, widen(position.ty.scalar(), position.get(row)?));
            let at = usize::try_from(if at < 0 { at + slots.len() as i128 } else { at }).ok();
            let slot = Column { slots, nulls }.get(at.filter(|&at| at < slots.len())?)?;
            Some(heap.import(list.ty.scalar().into(), list.heap, slot))
        });
    })
}

pub(super) fn len() -> Kernel {
    kernel(|args, out| {
        let arg = args.at(0);
        out.fill(|row, _| match arg.ty {
            Type::Str => Some(arg.str(row)?.chars().count() as u64),
            _ => Some(arg.array(row)?.slots.len() as u64),
        });
    })
}

pub(super) fn reduce(how: Reduce, item: Scalar, result: Scalar) -> Kernel {
    kernel(move |args, out| {
        let list = args.at(0);
        out.fill(|row, _| reduced(how, list.array(row)?, item, result));
    })
}

fn reduced(how: Reduce, array: Array<'_>, item: Scalar, result: Scalar) -> Option<u64> {
    let known = || array.iter().flatten();
    let count = array.slots.len() - array.nulls.iter().map(|word| word.count_ones() as usize).sum::<usize>();
    let float_sum = || known().fold(0.0, |sum, slot| sum + to_float(item, slot));
    let whole_sum = || known().map(|slot| widen(item, slot)).sum::<i128>();
    match how {
        Reduce::Count => Some(count as u64),
        Reduce::Min => known().min_by(|&x, &y| order(item, x, item, y)),
        Reduce::Max => known().max_by(|&x, &y| order(item, x, item, y)),
        Reduce::Sum if count == 0 && !array.slots.is_empty() => None,
        Reduce::Sum if item == Scalar::F64 => finite(float_sum()),
        Reduce::Sum => narrow(result, whole_sum()),
        Reduce::Mean if item == Scalar::F64 => finite(float_sum() / count as f64),
        Reduce::Mean => finite(whole_sum() as f64 / count as f64),
        Reduce::Any | Reduce::All => {
            let decisive = u64::from(how == Reduce::Any);
            known().find(|&truth| truth == decisive).or((count == array.slots.len()).then_some(decisive ^ 1))
        }
    }
}

/// Makes a kernel on single values work item by item, giving arrays of `result`.
///
/// The items of all rows are laid end to end, with a single value repeated beside them, so `inner` runs once for the
/// batch. A row is null if one of its operands is, or if its arrays differ in length.
pub(super) fn each(mut inner: Kernel, operands: &[Operand], result: Scalar) -> Kernel {
    let flat_operand = |(at, of): (usize, &Operand)| Operand { place: Place::Register(at), ty: of.ty.scalar().into() };
    let operands: Vec<Operand> = operands.iter().enumerate().map(flat_operand).collect();
    let mut flat: Vec<Register> = operands.iter().map(|_| Register::default()).collect();
    let (mut results, mut lengths) = (Register::default(), Vec::new());
    kernel(move |args, out| {
        flat.iter_mut().for_each(|register| register.reset(0));
        lengths.clear();
        lengths.extend((0..out.slots.len()).map(|row| lay_out(args, row, &mut flat)));
        results.reset(flat[0].slots.len());
        inner(&Args { operands: &operands, parts: args.parts, registers: &flat }, &mut results);
        // The slots of strings stay good, because the heap that they point into becomes the output's.
        if result == Scalar::Str {
            std::mem::swap(&mut out.heap, &mut results.heap);
        }
        let mut next = 0;
        out.fill(|row, heap| {
            let start = next;
            next += lengths[row]?;
            Some(heap.push_array((start..next).map(|at| results.column().get(at))))
        });
    })
}

/// Adds one row's items to `flat`, and gives their number.
fn lay_out(args: &Args<'_>, row: usize, flat: &mut [Register]) -> Option<usize> {
    args.iter().try_for_each(|arg| arg.get(row).map(drop))?;
    let arrays = args.iter().filter(|arg| matches!(arg.ty, Type::Array(_)));
    let length = arrays.map(|arg| Some(arg.array(row)?.slots.len())).reduce(|a, b| a.filter(|_| a == b))??;
    if flat.iter().any(|register| 8 * register.slots.len() + register.heap.bytes() >= MAX_HEAP_BYTES) {
        return None;
    }
    for (arg, register) in args.iter().zip(flat) {
        if let Type::Array(item) = arg.ty {
            for slot in arg.array(row)?.iter() {
                let slot = slot.map(|slot| register.heap.import(item.into(), arg.heap, slot));
                register.push(slot);
            }
        } else {
            let slot = arg.import(row, &mut register.heap);
            (0..length).for_each(|_| register.push(slot));
        }
    }
    Some(length)
}
