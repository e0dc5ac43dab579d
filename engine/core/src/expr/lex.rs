//! Cuts an expression into tokens.

use std::ops::Range;

use cairn_proto::Value;
use cairn_proto::kind::Problem;
use cairn_proto::text::printable;
use winnow::ascii::{digit1, multispace0};
use winnow::combinator::{alt, delimited, opt, preceded, repeat};
use winnow::error::EmptyError;
use winnow::token::{any, none_of, one_of, take_while};
use winnow::{Parser, Result};

/// The longest expression.
const MAX_BYTES: usize = 64 << 10;

const KEYWORDS: [&str; 5] = ["and", "or", "not", "in", "is"];

/// Each way to write a symbol, longest first, and what it means.
#[rustfmt::skip]
const SYMBOLS: [(&str, &str); 25] = [
    ("==", "=="), ("!=", "!="), ("<>", "!="), ("<=", "<="), (">=", ">="), ("=~", "=~"), ("!~", "!~"), ("&&", "and"),
    ("||", "or"), ("**", "^"), ("=", "=="), ("!", "not"), ("<", "<"), (">", ">"), ("+", "+"), ("-", "-"), ("*", "*"),
    ("/", "/"), ("%", "%"), ("^", "^"), ("(", "("), (")", ")"), ("[", "["), ("]", "]"), (",", ","),
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Literal(Value<'static>),
    Name(String),
    /// An operator, keyword or bracket, in its usual spelling.
    Symbol(&'static str),
    End,
}

/// Every token with its span. The last is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token, Range<usize>)>, Problem> {
    if text.len() > MAX_BYTES {
        let message = format!("the expression is {} bytes long, and the limit is {MAX_BYTES}", text.len());
        return Err(Problem::new(message).span(0..text.len()));
    }
    let (mut rest, mut tokens) = (text, Vec::new());
    loop {
        let _ = multispace0::<_, EmptyError>(&mut rest);
        let start = text.len() - rest.len();
        let Some(first) = rest.chars().next() else {
            tokens.push((Token::End, start..start));
            return Ok(tokens);
        };
        let token = token(first, &mut rest);
        let span = start..text.len() - rest.len();
        tokens.push((token.map_err(|problem| problem.span(span.clone()))?, span));
    }
}

/// Takes one token, or the text that is at fault.
fn token(first: char, rest: &mut &str) -> Result<Token, Problem> {
    if let Ok(Some(text)) = opt(numeral).parse_next(rest) {
        return number(text).map(Token::Literal);
    }
    if let Ok(Some(text)) = opt(word).parse_next(rest) {
        return Ok(match text.to_ascii_lowercase().as_str() {
            "true" => Token::Literal(true.into()),
            "false" => Token::Literal(false.into()),
            "null" => Token::Literal(Value::Null),
            lower => KEYWORDS.into_iter().find(|&k| k == lower).map_or_else(|| Token::Name(text.into()), Token::Symbol),
        });
    }
    if matches!(first, '"' | '\'' | '`') {
        let text = quoted(first, rest).map_err(|_| Problem::new(format!("this {first} is never closed")))?;
        return Ok(if first == '`' { Token::Name(text) } else { Token::Literal(text.into()) });
    }
    if let Some((written, symbol)) = SYMBOLS.into_iter().find(|(written, _)| rest.starts_with(written)) {
        *rest = &rest[written.len()..];
        return Ok(Token::Symbol(symbol));
    }
    *rest = &rest[first.len_utf8()..];
    Err(Problem::new(format!("unexpected `{}`", printable(&first.to_string()))).help(match first {
        '&' => "write `and`, or `bit_and(a, b)` for bits",
        '|' => "write `or`, or `bit_or(a, b)` for bits",
        '~' => "write `=~` to match a regular expression",
        '?' => "write `if(condition, a, b)`",
        _ => "put text in straight quotes, and an odd field name in back-quotes",
    }))
}

fn in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

fn word<'a>(rest: &mut &'a str) -> Result<&'a str, EmptyError> {
    (one_of(|c: char| c.is_alphabetic() || c == '_'), take_while(0.., in_word)).take().parse_next(rest)
}

/// A number and any letters that cling to it, so that `10GB` is one mistake.
fn numeral<'a>(rest: &mut &'a str) -> Result<&'a str, EmptyError> {
    let mantissa = (opt('.'), digit1, take_while(0.., ('0'..='9', '_', '.')));
    let exponent = (one_of(['e', 'E']), one_of(['+', '-']));
    (mantissa, opt(exponent), take_while(0.., in_word)).take().parse_next(rest)
}

fn number(text: &str) -> Result<Value<'static>, Problem> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    let (whole, radix) = digits.strip_prefix("0x").map_or((digits.as_str(), 10), |hex| (hex, 16));
    if !whole.is_empty() && whole.chars().all(|c| c.is_digit(radix)) {
        let too_large = |_| Problem::new(format!("`{text}` does not fit 64 bits")).help("write a float, such as 1e20");
        return u64::from_str_radix(whole, radix).map(Value::U64).map_err(too_large);
    }
    match digits.parse::<f64>() {
        Ok(float) if float.is_finite() => Ok(Value::F64(float)),
        Ok(_) => Err(Problem::new(format!("`{text}` is too large for a float"))),
        Err(_) => Err(Problem::new(format!("`{text}` is not a number"))
            .help("a number has no unit, as in 1e9 or 2 ^ 30; a name that starts with a digit needs back-quotes")),
    }
}

fn quoted(quote: char, rest: &mut &str) -> Result<String, EmptyError> {
    // Any other backslash stands for itself, so a regular expression needs no doubling.
    let escape = preceded('\\', alt((one_of([quote, '\\']), 'n'.value('\n'), 't'.value('\t'))));
    delimited(any, repeat(0.., alt((escape, none_of(quote)))), quote).parse_next(rest)
}
