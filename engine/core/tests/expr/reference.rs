//! Random expressions on random batches, against a plain evaluator that takes one value at a time.

use std::cmp::Ordering;

use cairn_core::expr::{Condition, Expr};
use cairn_proto::kind::Shape;
use cairn_proto::{Field, Scalar, Type, Value};
use fastrand::Rng;

use crate::{batch, configure, push, schema};

type Owned = Value<'static>;
type Evaluate = Box<dyn Fn(&[Owned]) -> Owned>;

const NUMBERS: [Type; 3] = [Type::U64, Type::I64, Type::F64];
const FLOATS: Type = Type::Array(Scalar::F64);
/// Fields `f0` to `f5` have these types, and so have `f6` to `f11`.
const TYPES: [Type; 6] = [Type::U64, Type::I64, Type::F64, Type::Bool, Type::Str, FLOATS];

/// An expression, and how to compute it for one row.
struct Term {
    text: String,
    evaluate: Evaluate,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// A value that is often at an edge of its type, unless it is `tame`.
fn value(random: &mut Rng, ty: Type, tame: bool) -> Owned {
    let edge = !tame && random.u8(..4) == 0;
    match ty {
        Type::U64 if edge => pick(random, &[0, (1 << 53) + 1, 1 << 63, u64::MAX - 1, u64::MAX]).into(),
        Type::I64 if edge => pick(random, &[0, -(1 << 53) - 1, i64::MIN, i64::MAX]).into(),
        Type::F64 if edge => pick(random, &[0.0, 2f64.powi(53), 2f64.powi(63), 2f64.powi(64), f64::MAX, -1e300]).into(),
        Type::U64 => random.u64(1..9).into(),
        Type::I64 => random.i64(-9..9).into(),
        Type::F64 => (f64::from(random.i8(-20..20)) / 2.0).into(),
        Type::Bool => random.bool().into(),
        Type::Str => pick(random, &["", "a", "ab", "é"]).into(),
        Type::Array(item) => {
            let length = if edge { pick(random, &[0, 1, 70]) } else { 2 };
            Value::Array((0..length).map(|_| cell(random, item.into(), tame)).collect())
        }
    }
}

fn cell(random: &mut Rng, ty: Type, tame: bool) -> Owned {
    if !tame && random.u8(..8) == 0 { Value::Null } else { value(random, ty, tame) }
}

fn whole(value: &Owned) -> Option<i128> {
    value.as_i64().map(i128::from).or(value.as_u64().map(i128::from))
}

fn fit(ty: Type, number: Option<i128>) -> Owned {
    match ty {
        Type::U64 => number.and_then(|n| u64::try_from(n).ok()).into(),
        _ => number.and_then(|n| i64::try_from(n).ok()).into(),
    }
}

fn convert(value: Owned, ty: Type) -> Owned {
    match ty {
        Type::F64 => value.as_f64().into(),
        Type::I64 => fit(ty, whole(&value)),
        _ => value,
    }
}

fn arithmetic(op: &str, ty: Type, a: &Owned, b: &Owned) -> Owned {
    let each = |pairs: &mut dyn Iterator<Item = (&Owned, &Owned)>| {
        Value::Array(pairs.map(|(a, b)| arithmetic(op, Type::F64, a, b)).collect())
    };
    match (a, b) {
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => return each(&mut a.iter().zip(b)),
        (Value::Array(_), Value::Array(_) | Value::Null) => return Value::Null,
        (Value::Array(a), b) => return each(&mut a.iter().zip(std::iter::repeat(b))),
        _ => {}
    }
    if ty.scalar() == Scalar::F64 {
        let result = a.as_f64().zip(b.as_f64()).map(|(a, b)| match op {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "/" => a / b,
            _ => a % b,
        });
        return result.filter(|result| result.is_finite()).into();
    }
    let result = whole(a).zip(whole(b)).and_then(|(a, b)| match op {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        _ => a.checked_rem(b),
    });
    fit(ty, result)
}

fn order(a: &Owned, b: &Owned) -> Option<Ordering> {
    // A number as its whole part and its fraction. Only floats reach the bounds of i128.
    let parts = |value: &Owned| whole(value).map(|n| (n, 0.0)).or(value.as_f64().map(|x| (x as i128, x.fract())));
    match (a, b) {
        (Value::Str(a), Value::Str(b)) => Some(a.cmp(b)),
        (Value::F64(a), Value::F64(b)) => a.partial_cmp(b),
        _ => parts(a)?.partial_cmp(&parts(b)?),
    }
}

fn leaf(random: &mut Rng, ty: Type) -> Term {
    if ty == FLOATS || random.u8(..3) > 0 {
        let at = TYPES.iter().position(|&other| other == ty).unwrap() + pick(random, &[0, TYPES.len()]);
        return Term { text: format!("f{at}"), evaluate: Box::new(move |row| row[at].clone()) };
    }
    let constant = value(random, ty, false);
    let text = if ty == Type::I64 { format!("int({constant})") } else { format!("({constant})") };
    Term { text, evaluate: Box::new(move |_| constant.clone()) }
}

fn term(random: &mut Rng, ty: Type, depth: u8) -> Term {
    if depth == 0 || random.u8(..8) == 0 {
        return leaf(random, ty);
    }
    let (form, types, compute) = operation(random, ty);
    let terms: Vec<Term> = types.into_iter().map(|ty| term(random, ty, depth - 1)).collect();
    let text = terms.iter().fold(form, |text, term| text.replacen('#', &term.text, 1));
    let evaluate = move |row: &[Owned]| compute(&terms.iter().map(|term| (term.evaluate)(row)).collect::<Vec<_>>());
    Term { text: format!("({text})"), evaluate: Box::new(evaluate) }
}

/// Something that gives `ty`: its text with `#` for each operand, their types, and what it does with their values.
fn operation(random: &mut Rng, ty: Type) -> (String, Vec<Type>, Evaluate) {
    let (a, b) = (pick(random, &NUMBERS), pick(random, &NUMBERS));
    let narrower = match ty {
        Type::F64 => a,
        Type::I64 => pick(random, &NUMBERS[..2]),
        _ => ty,
    };
    let arithmetic = |op: &'static str, types: [Type; 2]| -> (String, Vec<Type>, Evaluate) {
        (format!("# {op} #"), types.into(), Box::new(move |v| arithmetic(op, ty, &v[0], &v[1])))
    };
    let items = |array: &Owned| if let Value::Array(items) = array { Some(items.clone()) } else { None };
    match (ty, random.u8(..8)) {
        (_, 0) => {
            let choose = move |v: &[Owned]| convert(v[if v[0] == true.into() { 1 } else { 2 }].clone(), ty);
            ("if(#, #, #)".into(), vec![Type::Bool, narrower, ty], Box::new(choose))
        }
        (_, 1) => {
            let first = move |v: &[Owned]| convert(v[usize::from(v[0].is_null())].clone(), ty);
            ("coalesce(#, #)".into(), vec![narrower, ty], Box::new(first))
        }
        (Type::U64, 2) => ("abs(#)".into(), vec![Type::I64], Box::new(move |v| fit(ty, whole(&v[0]).map(i128::abs)))),
        (Type::U64, 3) => {
            ("len(#)".into(), vec![Type::Str], Box::new(|v| v[0].as_str().map(|s| s.chars().count() as u64).into()))
        }
        (Type::U64, _) => arithmetic(pick(random, &["+", "*", "%"]), [ty, ty]),
        (Type::I64, 2) => ("-#".into(), vec![narrower], Box::new(move |v| fit(ty, whole(&v[0]).map(|n| -n)))),
        (Type::I64, 3 | 4) => arithmetic("-", [Type::U64, narrower]),
        (Type::I64, _) => arithmetic(pick(random, &["+", "-", "*", "%"]), [ty, narrower]),
        (Type::F64, 2) => {
            let largest = move |v: &[Owned]| items(&v[0])?.iter().filter_map(Value::as_f64).reduce(f64::max);
            ("max(#)".into(), vec![FLOATS], Box::new(move |v| largest(v).into()))
        }
        (Type::F64, 3) => {
            ("#[1]".into(), vec![FLOATS], Box::new(move |v| items(&v[0]).and_then(|a| a.get(1).cloned()).into()))
        }
        (Type::F64, 4) => arithmetic("/", [a, b]),
        (Type::F64, _) => arithmetic(pick(random, &["+", "-", "*", "%"]), pick(random, &[[a, ty], [ty, a]])),
        (Type::Array(_), 2) => {
            let list = |v: &[Owned]| Value::Array(v.iter().map(|item| item.as_f64().into()).collect());
            ("[#, #]".into(), vec![a, Type::F64], Box::new(list))
        }
        (Type::Array(_), _) => arithmetic(pick(random, &["+", "-", "*", "/"]), [ty, pick(random, &[a, ty])]),
        (Type::Str, _) => {
            let join = |v: &[Owned]| v[0].as_str().zip(v[1].as_str()).map(|(a, b)| format!("{a}{b}")).into();
            ("# + #".into(), vec![ty, ty], Box::new(join))
        }
        (Type::Bool, _) => condition(random, a, b),
    }
}

fn condition(random: &mut Rng, a: Type, b: Type) -> (String, Vec<Type>, Evaluate) {
    let (a, b) = if random.u8(..5) == 0 { (Type::Str, Type::Str) } else { (a, b) };
    // With false below null below true, `and` is the lesser and `or` the greater.
    let rank = |value: &&Owned| value.as_bool().map_or(1, |truth| 2 * u8::from(truth));
    match random.u8(..9) {
        0 => ("# and #".into(), vec![Type::Bool; 2], Box::new(move |v| v.iter().min_by_key(rank).cloned().into())),
        1 => ("# or #".into(), vec![Type::Bool; 2], Box::new(move |v| v.iter().max_by_key(rank).cloned().into())),
        2 => ("not #".into(), vec![Type::Bool], Box::new(|v| v[0].as_bool().map(|truth| !truth).into())),
        3 => ("# is null".into(), vec![pick(random, &TYPES)], Box::new(|v| v[0].is_null().into())),
        4 => {
            let among = |v: &[Owned]| v[1..].iter().any(|item| order(&v[0], item) == Some(Ordering::Equal));
            ("# in [#, #, #]".into(), vec![a, b, b, b], Box::new(move |v| (!v[0].is_null()).then(|| among(v)).into()))
        }
        _ => {
            let op = pick(random, &["==", "!=", "<", "<=", ">", ">="]);
            let holds = move |order| match order {
                Ordering::Less => op.contains(['<', '!']),
                Ordering::Equal => op.contains('=') && op != "!=",
                Ordering::Greater => op.contains(['>', '!']),
            };
            (format!("# {op} #"), vec![a, b], Box::new(move |v| order(&v[0], &v[1]).map(holds).into()))
        }
    }
}

#[test]
fn whole_columns_agree_with_one_value_at_a_time() {
    let schema = schema(TYPES.iter().chain(&TYPES).enumerate().map(|(at, &ty)| Field::gauge(format!("f{at}"), ty)));
    let shapes = [Shape::closed(schema.clone())];
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let (ty, depth, target) = (pick(random, &TYPES), random.u8(1..5), pick(random, &[2, 2, 4, 8, 12]));
        let Term { text, evaluate } = term(random, ty, depth);
        let expr = Expr::parse(&text).unwrap();
        assert_eq!(expr.check(&shapes), Ok(Some(ty)), "seed {seed}: {text}");
        let (mut program, mut condition) = (expr.bind(&schema), Condition::new(expr));
        let mut transform = configure("transform", &format!("set.f{target} = '{text}'"), &shapes).unwrap().build();
        // Each program sees several batches, so that what one leaves in a register would show in the next.
        for _ in 0..3 {
            let (length, tame) = (pick(random, &[1, 1, 2, 7, 64, 67]), random.bool());
            let mut row = || schema.fields().iter().map(|field| cell(random, field.ty, tame)).collect::<Vec<_>>();
            let mut rows: Vec<Vec<Owned>> = (0..length).map(|_| row()).collect();
            let (input, expected): (_, Vec<Owned>) =
                (batch(&schema, rows.clone()), rows.iter().map(|row| evaluate(row)).collect());

            let values = program.eval(&input);
            assert_eq!((0..length).map(|row| values.value(row)).collect::<Vec<_>>(), expected, "seed {seed}: {text}");
            assert!((0..length).all(|row| values.column.get(row).is_some() || values.column.slots[row] == 0));

            let chosen: Vec<u32> =
                (0..).zip(&expected).filter(|(_, value)| **value == true.into()).map(|(row, _)| row).collect();
            assert_eq!(condition.select(&input), chosen, "seed {seed}: {text}");

            for (row, value) in rows.iter_mut().zip(expected) {
                row.resize(row.len().max(target + 1), Value::Null);
                row[target] = value;
            }
            let output = push(&mut *transform, input).batches.remove(0).1;
            assert_eq!(output, batch(output.schema(), rows), "seed {seed}: f{target} = {text}");
        }
    }
}
