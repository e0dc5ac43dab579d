//! The type rules, which the checker and the compiler share.

use std::fmt;

use cairn_proto::Scalar::{self, Bool, F64, I64, Str, U64};
use cairn_proto::{Type, Value};

use super::func::{Arith, Func, Reduce};

/// Every type, in the order in which they are tried for a null.
pub(super) const ALL: [Type; 10] = [
    Type::F64,
    Type::Bool,
    Type::Str,
    Type::U64,
    Type::I64,
    Type::Array(F64),
    Type::Array(Bool),
    Type::Array(Str),
    Type::Array(U64),
    Type::Array(I64),
];

/// The names that need no field. A field called `interval` or `time_ns` wins.
pub(super) const BUILT_IN: [(&str, Type); 4] =
    [("host", Type::Str), ("time", Type::F64), ("time_ns", Type::I64), ("interval", Type::F64)];

/// What is known of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Typed {
    Is(Type),
    /// Null in every record, so it fits wherever it is used. It may have a type that it would rather take.
    Null(Option<Type>),
}

impl Typed {
    pub(super) fn of(literal: &Value<'_>) -> Typed {
        match literal {
            Value::Bool(_) => Typed::Is(Type::Bool),
            Value::I64(_) => Typed::Is(Type::I64),
            Value::U64(_) => Typed::Is(Type::U64),
            Value::F64(_) => Typed::Is(Type::F64),
            Value::Str(_) => Typed::Is(Type::Str),
            Value::Null | Value::Array(_) => Typed::Null(None),
        }
    }

    pub(super) fn ty(self) -> Option<Type> {
        match self {
            Typed::Is(ty) => Some(ty),
            Typed::Null(ty) => ty,
        }
    }

    pub(super) fn is_null(self) -> bool {
        matches!(self, Typed::Null(_))
    }
}

impl fmt::Display for Typed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Typed::Is(ty) => ty.fmt(f),
            Typed::Null(_) => f.pad("null"),
        }
    }
}

/// Says that `name` does not apply to these operands.
pub(super) fn clash(name: &str, operands: impl IntoIterator<Item = String>) -> String {
    format!("`{name}` cannot take {}", operands.into_iter().collect::<Vec<_>>().join(" and "))
}

/// Every way to choose one from each list, with the first choices first.
pub(super) fn combinations<T: Copy>(lists: &[Vec<T>]) -> impl Iterator<Item = Vec<T>> {
    (0..lists.iter().map(Vec::len).product()).map(|mut number: usize| {
        let choose = |list: &Vec<T>| {
            let choice = list[number % list.len()];
            number /= list.len();
            choice
        };
        lists.iter().map(choose).collect()
    })
}

/// The types that `func` takes its operands as, and what it gives, or `None` if they clash.
///
/// A list is typed in two steps: its items as if by `coalesce`, and then `List` of that one type.
pub(super) fn resolve(func: &Func, operands: &[Typed]) -> Option<(Vec<Type>, Typed)> {
    let choices = |operand: &Typed| match *operand {
        Typed::Is(ty) => vec![ty],
        Typed::Null(own) => own.into_iter().chain(operands.iter().filter_map(|other| other.ty())).chain(ALL).collect(),
    };
    let choices: Vec<_> = operands.iter().map(choices).collect();
    let (result, types) = combinations(&choices).find_map(|types| Some((result(func, &types)?, types)))?;
    let null = match func {
        Func::If => operands[1..].iter().all(|operand| operand.is_null()),
        Func::Coalesce => operands.iter().all(|operand| operand.is_null()),
        Func::And | Func::Or | Func::IsNull | Func::List => false,
        _ => operands.iter().any(|operand| operand.is_null()),
    };
    Some((types, if null { Typed::Null(Some(result)) } else { Typed::Is(result) }))
}

fn is_array(ty: &Type) -> bool {
    matches!(ty, Type::Array(_))
}

fn is_number(scalar: Scalar) -> bool {
    Type::from(scalar).is_number()
}

/// The type that holds the values of both.
fn common(a: Scalar, b: Scalar) -> Option<Scalar> {
    match (a, b) {
        _ if a == b => Some(a),
        (I64 | U64, I64 | U64) => Some(I64),
        _ => (is_number(a) && is_number(b)).then_some(F64),
    }
}

fn result(func: &Func, types: &[Type]) -> Option<Type> {
    if func.is_elementwise() {
        let item = item_result(func, &types.iter().map(|ty| ty.scalar()).collect::<Vec<_>>())?;
        return Some(if types.iter().any(is_array) { Type::Array(item) } else { item.into() });
    }
    Some(match (func, types) {
        (Func::If, &[Type::Bool, a, b]) | (Func::Coalesce, &[a, b]) => match (a, b) {
            (Type::Array(a), Type::Array(b)) => Type::Array(common(a, b)?),
            (Type::Array(_), _) | (_, Type::Array(_)) => return None,
            _ => common(a.scalar(), b.scalar())?.into(),
        },
        (Func::IsNull, _) | (Func::Reduce(Reduce::Any | Reduce::All), [Type::Array(Bool)]) => Type::Bool,
        (Func::Split, [Type::Str, Type::Str]) => Type::Array(Str),
        (Func::Join, [Type::Array(_), Type::Str]) => Type::Str,
        (Func::List, [item]) if !is_array(item) => Type::Array(item.scalar()),
        (Func::In, &[sought, Type::Array(item)]) if !is_array(&sought) => {
            common(sought.scalar(), item).map(|_| Type::Bool)?
        }
        (Func::Index, &[Type::Array(item), Type::I64 | Type::U64]) => item.into(),
        (Func::Len, [Type::Str | Type::Array(_)])
        | (Func::Reduce(Reduce::Count), [Type::Array(_)])
        | (Func::Reduce(Reduce::Sum), [Type::Array(Bool)]) => Type::U64,
        (Func::Reduce(Reduce::Mean), &[Type::Array(item)]) if item != Str => Type::F64,
        (Func::Reduce(Reduce::Sum | Reduce::Min | Reduce::Max), &[Type::Array(item)]) if is_number(item) => item.into(),
        _ => return None,
    })
}

fn item_result(func: &Func, items: &[Scalar]) -> Option<Scalar> {
    Some(match (func, items) {
        (Func::Arith(Arith::Add), [Str, Str]) => Str,
        (Func::Arith(op), &[a, b]) => match (op, common(a, b).filter(|&both| is_number(both))?) {
            (Arith::Quotient, F64) => return None,
            (Arith::Divide | Arith::Power, _) | (_, F64) => F64,
            (Arith::Subtract, _) => I64,
            (Arith::Remainder, _) => a,
            (Arith::Max, _) if a != b => U64,
            (_, both) => both,
        },
        (Func::Negate, [I64 | U64]) => I64,
        (Func::Abs, [I64 | U64]) | (Func::Bits(_), [I64 | U64, I64 | U64]) => U64,
        (Func::Negate | Func::Abs, [F64]) | (Func::Timestamp, [Str]) => F64,
        (Func::Whole(_) | Func::Round, &[x]) if is_number(x) => x,
        (Func::Math(_), &[x]) | (Func::Round, &[x, I64 | U64]) if is_number(x) => F64,
        (Func::Compare(_), &[a, b]) => common(a, b).map(|_| Bool)?,
        (Func::And | Func::Or, [Bool, Bool])
        | (Func::Not, [Bool])
        | (Func::Bit, [I64 | U64, I64 | U64])
        | (Func::Test(_), [Str, Str])
        | (Func::Matches(_), [Str]) => Bool,
        (Func::Cast(to), _) => *to,
        (Func::Concat, _)
        | (Func::Edit(_) | Func::Extract(_), [Str])
        | (Func::Replace, [Str, Str, Str])
        | (Func::Substr, [Str, I64 | U64] | [Str, I64 | U64, I64 | U64]) => Str,
        _ => return None,
    })
}
