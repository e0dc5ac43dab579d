//! The operators and functions, and the names that call them.

use std::ops::RangeInclusive;

use cairn_proto::Scalar;
use cairn_proto::kind::Problem;
use cairn_proto::text::printable;
use regex::Regex;

/// Something that an expression does to its operands. All but `List` take three at most.
#[derive(Clone, Debug)]
pub(super) enum Func {
    Arith(Arith),
    Negate,
    Abs,
    /// Rounds a float, and leaves an integer as it is.
    Whole(fn(f64) -> f64),
    /// To a whole number, or to the digits in a second operand.
    Round,
    Math(fn(f64) -> f64),
    Bits(fn(u64, u64) -> u64),
    Bit,
    Compare(Compare),
    And,
    Or,
    Not,
    If,
    Coalesce,
    IsNull,
    Cast(Scalar),
    Timestamp,
    Edit(fn(&str, &mut String)),
    Test(fn(&str, &str) -> bool),
    Concat,
    Replace,
    Substr,
    Split,
    Join,
    Matches(Regex),
    Extract(Regex),
    List,
    In,
    Index,
    Len,
    Reduce(Reduce),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arith {
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
    Power,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compare {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// Makes one value of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reduce {
    Sum,
    Mean,
    Min,
    Max,
    Count,
    Any,
    All,
}

/// A function that has a name.
pub(super) struct Function {
    pub(super) usage: &'static str,
    pub(super) form: Form,
}

pub(super) enum Form {
    /// Takes this many arguments.
    Plain(Func, RangeInclusive<usize>),
    /// Takes two or more, pair by pair. The second function, if any, serves a lone argument.
    Fold(Func, Option<Func>),
    /// Takes two or more, pair by pair from the right.
    Coalesce,
    /// Takes a string and a regular expression.
    Pattern(fn(Regex) -> Func),
}

impl Function {
    pub(super) fn name(&self) -> &'static str {
        self.usage.split('(').next().unwrap_or_default()
    }
}

const fn plain(usage: &'static str, func: Func, arguments: usize) -> Function {
    Function { usage, form: Form::Plain(func, arguments..=arguments) }
}

const fn fold(usage: &'static str, func: Func, alone: Option<Func>) -> Function {
    Function { usage, form: Form::Fold(func, alone) }
}

pub(super) static FUNCTIONS: &[Function] = &[
    plain("if(condition, a, b)", Func::If, 3),
    Function { usage: "coalesce(a, b, ...)", form: Form::Coalesce },
    plain("is_null(x)", Func::IsNull, 1),
    plain("abs(number)", Func::Abs, 1),
    Function { usage: "round(number, digits)", form: Form::Plain(Func::Round, 1..=2) },
    plain("floor(number)", Func::Whole(f64::floor), 1),
    plain("ceil(number)", Func::Whole(f64::ceil), 1),
    fold("min(number, number, ...)", Func::Arith(Arith::Min), Some(Func::Reduce(Reduce::Min))),
    fold("max(number, number, ...)", Func::Arith(Arith::Max), Some(Func::Reduce(Reduce::Max))),
    plain("nonnegative(number)", Func::Math(|number| if number < 0.0 { f64::NAN } else { number }), 1),
    plain("sqrt(number)", Func::Math(f64::sqrt), 1),
    plain("exp(number)", Func::Math(f64::exp), 1),
    plain("ln(number)", Func::Math(f64::ln), 1),
    plain("log2(number)", Func::Math(f64::log2), 1),
    plain("log10(number)", Func::Math(f64::log10), 1),
    plain("sin(number)", Func::Math(f64::sin), 1),
    plain("cos(number)", Func::Math(f64::cos), 1),
    plain("pow(number, number)", Func::Arith(Arith::Power), 2),
    plain("div(integer, integer)", Func::Arith(Arith::Quotient), 2),
    plain("bit(integer, position)", Func::Bit, 2),
    plain("bit_and(integer, integer)", Func::Bits(|a, b| a & b), 2),
    plain("bit_or(integer, integer)", Func::Bits(|a, b| a | b), 2),
    plain("int(x)", Func::Cast(Scalar::I64), 1),
    plain("uint(x)", Func::Cast(Scalar::U64), 1),
    plain("float(x)", Func::Cast(Scalar::F64), 1),
    plain("bool(x)", Func::Cast(Scalar::Bool), 1),
    plain("string(x)", Func::Cast(Scalar::Str), 1),
    plain("timestamp(string)", Func::Timestamp, 1),
    plain("lower(string)", Func::Edit(|text, out| out.extend(text.chars().flat_map(char::to_lowercase))), 1),
    plain("upper(string)", Func::Edit(|text, out| out.extend(text.chars().flat_map(char::to_uppercase))), 1),
    plain("trim(string)", Func::Edit(|text, out| out.push_str(text.trim())), 1),
    plain("contains(string, string)", Func::Test(|text, part| text.contains(part)), 2),
    plain("starts_with(string, string)", Func::Test(|text, part| text.starts_with(part)), 2),
    plain("ends_with(string, string)", Func::Test(|text, part| text.ends_with(part)), 2),
    fold("concat(a, b, ...)", Func::Concat, None),
    plain("replace(string, old, new)", Func::Replace, 3),
    Function { usage: "substr(string, start, length)", form: Form::Plain(Func::Substr, 2..=3) },
    plain("split(string, separator)", Func::Split, 2),
    plain("join(array, separator)", Func::Join, 2),
    Function { usage: "matches(string, pattern)", form: Form::Pattern(Func::Matches) },
    Function { usage: "extract(string, pattern)", form: Form::Pattern(Func::Extract) },
    plain("len(string or array)", Func::Len, 1),
    plain("sum(array)", Func::Reduce(Reduce::Sum), 1),
    plain("mean(array)", Func::Reduce(Reduce::Mean), 1),
    plain("count(array)", Func::Reduce(Reduce::Count), 1),
    plain("any(array of bools)", Func::Reduce(Reduce::Any), 1),
    plain("all(array of bools)", Func::Reduce(Reduce::All), 1),
];

pub(super) fn named(name: &str) -> Option<&'static Function> {
    FUNCTIONS.iter().find(|function| function.name().eq_ignore_ascii_case(name))
}

pub(super) fn unknown(name: &str) -> Problem {
    let problem = Problem::unknown("function", &printable(name), FUNCTIONS.iter().map(Function::name));
    match name {
        "log" => problem.help("choose `ln`, `log2` or `log10`"),
        "avg" => problem.help("did you mean `mean`?"),
        "rate" | "delta" => problem.help("an expression sees one record; a `rate` stone gives changes"),
        "quantile" | "histogram" | "stddev" | "first" | "last" => {
            problem.help("an expression sees one record; a `window` stone aggregates")
        }
        _ => problem,
    }
}

impl Func {
    /// Whether it applies to each item when it is given an array.
    pub(super) fn is_elementwise(&self) -> bool {
        use Func::*;
        !matches!(self, If | Coalesce | IsNull | Split | Join | List | In | Index | Len | Reduce(_))
    }

    /// What to tell someone who gave it the wrong types. `name` is how they wrote it.
    pub(super) fn advice(&self, name: &str) -> String {
        match (self, named(name)) {
            (Func::If, _) => "it takes a condition, and then two values of one kind".into(),
            (Func::Coalesce, _) => "the values must be of one kind".into(),
            (Func::Reduce(Reduce::Sum | Reduce::Mean | Reduce::Min | Reduce::Max), _) => {
                "it takes an array of numbers; a `window` stone aggregates over records".into()
            }
            (_, Some(function)) => format!("write `{}`", function.usage),
            (Func::Compare(_), _) => "compare like with like; `float(x)` and `string(x)` convert".into(),
            (Func::And | Func::Or | Func::Not, _) => "it takes conditions, such as `x != 0`".into(),
            (Func::In, _) => "write `x in [a, b]` with values of one kind, or `contains(string, part)`".into(),
            (Func::List, _) => "the items must be all numbers, all strings or all bools".into(),
            (Func::Index, _) => "it takes an array and an integer".into(),
            (Func::Matches(_), _) => "it takes a string; `string(x)` makes one".into(),
            _ => "it takes numbers; `float(x)` converts, and `concat(a, b)` joins text".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_an_example_of_every_function() {
        let manual = include_str!("../../../../docs/expressions.md");
        let examples: Vec<&str> = manual.lines().filter(|line| line.contains(" → ")).collect();
        for function in super::FUNCTIONS {
            let calls = |line: &&str| line.split(' ').any(|word| word.starts_with(&format!("{}(", function.name())));
            assert!(examples.iter().any(calls), "no example of {}", function.usage);
        }
    }
}
