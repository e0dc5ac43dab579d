//! Checks an expression before any record has come, by following every type that each part could have.

use cairn_proto::kind::{Problem, Problems, Shape};
use cairn_proto::text::printable;
use cairn_proto::{Field, Type};
use indexmap::IndexSet;

use super::func::Func;
use super::types::{ALL, BUILT_IN, Typed, clash, combinations, resolve};
use super::{Expr, Op};

/// The most unknown fields that get a suggestion, each of which costs a pass over all the known ones.
const MAX_SUGGESTIONS: usize = 64;

/// What a part of an expression may be. Never empty.
type Possible = Vec<Typed>;

/// What is known of the fields of one kind of record.
pub(crate) trait Scope {
    /// The fields whose types are known.
    fn fields(&self) -> impl Iterator<Item = &Field>;

    /// The type of the field of this name, if it is known.
    fn type_of(&self, name: &str) -> Option<Type>;

    /// Whether there may be a field of this name all the same.
    fn may_have(&self, name: &str) -> bool;
}

impl Scope for Shape {
    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.schema.fields().iter()
    }

    fn type_of(&self, name: &str) -> Option<Type> {
        self.schema.position(name).map(|at| self.schema.fields()[at].ty)
    }

    fn may_have(&self, _: &str) -> bool {
        self.open
    }
}

pub(super) fn value(expr: &Expr, shapes: &[&impl Scope]) -> Result<Option<Type>, Problems> {
    let (possible, problems) = infer(expr, shapes);
    match possible[..] {
        _ if !problems.is_empty() => Err(problems),
        [only] => Ok(only.ty()),
        _ => Ok(None),
    }
}

pub(super) fn condition(expr: &Expr, shapes: &[&impl Scope]) -> Result<(), Problems> {
    let (possible, mut problems) = infer(expr, shapes);
    if !possible.iter().any(|typed| matches!(typed, Typed::Is(Type::Bool) | Typed::Null(None | Some(Type::Bool)))) {
        let help = match possible[..] {
            [Typed::Is(Type::Array(_))] => "use `any(...)` or `all(...)` on an array of bools",
            _ => "compare it with something, as in `x > 0`",
        };
        let message = format!("a condition must be true or false, but this gives {}", describe(&possible));
        problems.push(Problem::new(message).span(expr.span()).help(help));
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// A part that is at fault may be anything, so that one mistake is one problem.
fn infer(expr: &Expr, shapes: &[&impl Scope]) -> (Possible, Problems) {
    let (mut stack, mut problems) = (Vec::<Possible>::new(), Problems::new());
    for node in expr.nodes.iter() {
        let possible = match &node.op {
            Op::Literal(value) => Ok(vec![Typed::of(value)]),
            Op::Field(name) => field(name, shapes).ok_or_else(|| unknown(name, shapes, problems.len())),
            Op::Call { func, name, operands } => call(func, name, stack.split_off(stack.len() - operands)),
        };
        stack.push(possible.unwrap_or_else(|problem| {
            problems.push(problem.span(node.span.clone()));
            anything()
        }));
    }
    (stack.pop().unwrap_or_else(anything), problems)
}

fn anything() -> Possible {
    ALL.map(Typed::Is).into()
}

fn distinct(types: impl Iterator<Item = Typed>) -> Option<Possible> {
    let mut possible = Possible::new();
    for typed in types {
        if !possible.contains(&typed) {
            possible.push(typed);
        }
    }
    (!possible.is_empty()).then_some(possible)
}

fn field(name: &str, shapes: &[&impl Scope]) -> Option<Possible> {
    let built_in = BUILT_IN.iter().find(|(known, _)| *known == name).map(|&(_, ty)| ty);
    distinct(shapes.iter().filter_map(|shape| shape.type_of(name).or(built_in)).map(Typed::Is))
        .or_else(|| built_in.map(|ty| vec![Typed::Is(ty)]))
        .or_else(|| shapes.iter().any(|shape| shape.may_have(name)).then(anything))
}

fn unknown(name: &str, shapes: &[&impl Scope], earlier: usize) -> Problem {
    if earlier >= MAX_SUGGESTIONS {
        return Problem::new(format!("unknown field `{}`", printable(name)));
    }
    let fields = shapes.iter().flat_map(|shape| shape.fields()).map(|field| field.name.as_str());
    let known: IndexSet<&str> = fields.chain(BUILT_IN.map(|(name, _)| name)).collect();
    Problem::unknown("field", &printable(name), known)
}

fn call(func: &Func, name: &str, operands: Vec<Possible>) -> Result<Possible, Problem> {
    let apply = |rule: &Func, operands: &[Possible]| {
        distinct(combinations(operands).filter_map(|operands| Some(resolve(rule, &operands)?.1)))
            .ok_or_else(|| Problem::new(clash(name, operands.iter().map(|p| describe(p)))).help(func.advice(name)))
    };
    if let Func::List = func {
        let mut items = operands.into_iter();
        let first = items.next().unwrap_or_else(anything);
        return apply(func, &[items.try_fold(first, |so_far, item| apply(&Func::Coalesce, &[so_far, item]))?]);
    }
    apply(func, &operands)
}

fn describe(possible: &[Typed]) -> String {
    match possible {
        // Most operations on a value of unknown type could give an array too, which is not worth saying.
        [Typed::Is(ty), Typed::Is(Type::Array(item))] if *ty == Type::from(*item) => ty.to_string(),
        [_] | [_, _] => possible.iter().map(Typed::to_string).collect::<Vec<_>>().join(" or "),
        _ if possible.iter().filter_map(|typed| typed.ty()).all(|ty| Type::from(ty.scalar()).is_number()) => {
            "a number".into()
        }
        _ => "a value of unknown type".into(),
    }
}
