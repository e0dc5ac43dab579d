//! Turns tokens into postfix nodes, by precedence climbing.

use std::ops::Range;

use cairn_proto::kind::Problem;
use cairn_proto::text::printable;
use cairn_proto::{Time, Value};
use regex::{Regex, RegexBuilder};

use super::func::{self, Arith, Compare, Form, Func};
use super::kernels::seconds;
use super::lex::{Token, tokens};
use super::{Expr, Node, Op};

/// The deepest nesting of brackets, calls and prefix operators. A chain such as `a + b + c` does not nest.
const MAX_DEPTH: usize = 100;
/// The most regular expressions in one expression.
const MAX_PATTERNS: usize = 64;
/// The most memory for one compiled regular expression.
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// How tightly an operator binds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Or,
    And,
    Not,
    Compare,
    Sum,
    Product,
    Sign,
    Power,
    Index,
}

fn level(symbol: &str) -> Option<Level> {
    Some(match symbol {
        "or" => Level::Or,
        "and" => Level::And,
        "==" | "!=" | "<" | "<=" | ">" | ">=" | "=~" | "!~" | "in" | "not" | "is" => Level::Compare,
        "+" | "-" => Level::Sum,
        "*" | "/" | "%" => Level::Product,
        "^" => Level::Power,
        "[" => Level::Index,
        _ => return None,
    })
}

pub(super) fn expression(text: &str) -> Result<Expr, Problem> {
    let mut parser = Parser::new(text)?;
    parser.expression(Level::Or)?;
    if *parser.peek() != Token::End {
        return Err(parser.expected("an operator"));
    }
    Ok(Expr { text: text.into(), nodes: parser.nodes.into() })
}

pub(super) fn call(text: &str) -> Result<(String, Vec<Expr>), Problem> {
    let mut parser = Parser::new(text)?;
    let [(Token::Name(name), _), (Token::Symbol("("), _), ..] = &parser.tokens[..] else {
        return Err(Problem::new("expected a call, such as `mean(x)`").span(0..text.len()));
    };
    let (name, mut arguments) = (name.clone(), Vec::new());
    parser.at = 2;
    parser.items(")", |parser| {
        let span = parser.nodes.last().map_or(0..0, |root| root.span.clone());
        arguments.push(Expr { text: text[span].into(), nodes: std::mem::take(&mut parser.nodes).into() });
        Ok(())
    })?;
    if *parser.peek() != Token::End {
        let help = "compute inside the brackets, or in a `transform` that follows";
        return Err(parser.expected("nothing after the call").help(help));
    }
    Ok((name, arguments))
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(Token, Range<usize>)>,
    /// The next token. It never passes the last, which is `End`.
    at: usize,
    nodes: Vec<Node>,
    depth: usize,
    patterns: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Result<Parser<'a>, Problem> {
        Ok(Parser { text, tokens: tokens(text)?, at: 0, nodes: Vec::new(), depth: 0, patterns: 0 })
    }

    fn peek(&self) -> &Token {
        &self.tokens[self.at].0
    }

    fn here(&self) -> Range<usize> {
        self.tokens[self.at].1.clone()
    }

    /// From `start` to the end of the last token taken.
    fn since(&self, start: usize) -> Range<usize> {
        start..self.tokens[self.at - 1].1.end
    }

    fn eat(&mut self, symbol: &'static str) -> bool {
        let found = *self.peek() == Token::Symbol(symbol);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, symbol: &'static str) -> Result<(), Problem> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn expected(&self, what: &str) -> Problem {
        match self.peek() {
            Token::End => {
                let last = self.tokens[self.at.saturating_sub(1)].1.clone();
                Problem::new(format!("expected {what}, but the expression ends")).span(last)
            }
            _ => {
                let found = printable(&self.text[self.here()]);
                Problem::new(format!("expected {what}, found `{found}`")).span(self.here())
            }
        }
    }

    fn push(&mut self, op: Op, start: usize) {
        self.nodes.push(Node { op, span: self.since(start) });
    }

    fn apply(&mut self, func: Func, name: &'static str, operands: usize, start: usize) {
        self.push(Op::Call { func, name, operands }, start);
    }

    /// Reads an operand, and the operators after it that bind at least as tightly as `lowest`.
    fn expression(&mut self, lowest: Level) -> Result<(), Problem> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let problem = Problem::new(format!("the expression nests more than {MAX_DEPTH} deep"));
            return Err(problem.span(self.here()).help("compute a part of it as a field of its own"));
        }
        let start = self.here().start;
        self.operand()?;
        let mut compared = false;
        while let Token::Symbol(symbol) = *self.peek()
            && let Some(level) = level(symbol).filter(|&level| level >= lowest)
        {
            if compared && level == Level::Compare && symbol != "is" {
                return Err(Problem::new("comparisons do not chain").span(self.here()).help("write `a < b and b < c`"));
            }
            compared = level == Level::Compare;
            self.at += 1;
            if compared { self.comparison(symbol, start) } else { self.binary(symbol, start) }?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn binary(&mut self, symbol: &'static str, start: usize) -> Result<(), Problem> {
        let (func, right) = match symbol {
            "or" => (Func::Or, Level::And),
            "and" => (Func::And, Level::Not),
            "+" => (Func::Arith(Arith::Add), Level::Product),
            "-" => (Func::Arith(Arith::Subtract), Level::Product),
            "*" => (Func::Arith(Arith::Multiply), Level::Sign),
            "/" => (Func::Arith(Arith::Divide), Level::Sign),
            "%" => (Func::Arith(Arith::Remainder), Level::Sign),
            "^" => (Func::Arith(Arith::Power), Level::Sign),
            _ => {
                self.expression(Level::Or)?;
                self.expect("]")?;
                self.apply(Func::Index, "[]", 2, start);
                return Ok(());
            }
        };
        self.expression(right)?;
        self.apply(func, symbol, 2, start);
        Ok(())
    }

    fn comparison(&mut self, symbol: &'static str, start: usize) -> Result<(), Problem> {
        let mut negated = matches!(symbol, "not" | "!~");
        match symbol {
            "is" => {
                negated = self.eat("not");
                if *self.peek() != Token::Literal(Value::Null) {
                    return Err(self.expected("`null`").help("compare values with `==`"));
                }
                self.at += 1;
                self.apply(Func::IsNull, "is null", 1, start);
            }
            "in" | "not" => {
                if negated {
                    self.expect("in")?;
                }
                self.members()?;
                self.apply(Func::In, "in", 2, start);
            }
            "=~" | "!~" => {
                self.expression(Level::Sum)?;
                let pattern = self.pattern()?;
                self.apply(Func::Matches(pattern), symbol, 1, start);
            }
            _ => self.ordering(symbol, start)?,
        }
        if negated {
            self.apply(Func::Not, "not", 1, start);
        }
        Ok(())
    }

    /// Reads what follows `in`. Round brackets make a list there, as they do in SQL.
    fn members(&mut self) -> Result<(), Problem> {
        let start = self.here().start;
        if self.eat("(") { self.list(")", start) } else { self.expression(Level::Sum) }
    }

    fn ordering(&mut self, symbol: &'static str, start: usize) -> Result<(), Problem> {
        let left = self.nodes.len() - 1;
        self.expression(Level::Sum)?;
        let right = self.nodes.len() - 1;
        for (this, other) in [(left, right), (right, left)] {
            let (span, with_time) = (self.nodes[this].span.clone(), self.nodes[other].field() == Some("time"));
            match &self.nodes[this].op {
                Op::Literal(Value::Null) => {
                    let problem = Problem::new("a comparison with null is never true").span(self.since(start));
                    return Err(problem.help("write `x is null` or `x is not null`"));
                }
                Op::Literal(Value::Str(text)) if with_time => {
                    let time = text.parse::<Time>().map_err(|e| Problem::new(printable(&e.to_string())).span(span))?;
                    self.nodes[this].op = Op::Literal(seconds(time.0).into());
                }
                _ => {}
            }
        }
        let compare = match symbol {
            "==" => Compare::Equal,
            "!=" => Compare::Unequal,
            "<" => Compare::Less,
            "<=" => Compare::AtMost,
            ">" => Compare::Greater,
            _ => Compare::AtLeast,
        };
        self.apply(Func::Compare(compare), symbol, 2, start);
        Ok(())
    }

    /// Takes back the operand that was read last, and compiles it as a regular expression.
    fn pattern(&mut self) -> Result<Regex, Problem> {
        let (text, span) = match self.nodes.pop() {
            Some(Node { op: Op::Literal(Value::Str(text)), span }) => (text, span),
            other => {
                let problem = Problem::new("a regular expression must be written out in quotes");
                return Err(problem.span(other.map_or(0..0, |node| node.span)));
            }
        };
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            let problem = Problem::new(format!("there are more than {MAX_PATTERNS} regular expressions"));
            return Err(problem.span(span).help("join some of them with `|`"));
        }
        RegexBuilder::new(&text).size_limit(MAX_PATTERN_BYTES).build().map_err(|error| {
            // The library's message draws the pattern first, and names the cause on its last line.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Problem::new(format!("bad regular expression: {cause}")).span(span)
        })
    }

    fn operand(&mut self) -> Result<(), Problem> {
        let (token, span) = self.tokens[self.at].clone();
        let start = span.start;
        if self.eat("(") {
            self.expression(Level::Or)?;
            self.expect(")")?;
            let whole = self.since(start);
            self.nodes.last_mut().into_iter().for_each(|root| root.span = whole.clone());
        } else if self.eat("[") {
            self.list("]", start)?;
        } else if self.eat("not") {
            self.expression(Level::Not)?;
            self.apply(Func::Not, "not", 1, start);
        } else if self.eat("-") {
            self.expression(Level::Sign)?;
            self.apply(Func::Negate, "-", 1, start);
        } else if let Token::Literal(value) = token {
            self.at += 1;
            self.push(Op::Literal(value), start);
        } else if let Token::Name(name) = token {
            self.at += 1;
            if self.eat("(") {
                return self.function(&name, span);
            }
            self.push(Op::Field(name), start);
        } else if self.text[span].starts_with(char::is_alphabetic) {
            return Err(self.expected("a value").help("a field with the name of a keyword needs back-quotes"));
        } else {
            return Err(self.expected("a value"));
        }
        Ok(())
    }

    /// Reads expressions up to `close` and counts them. `each` is called after every one.
    fn items(
        &mut self,
        close: &'static str,
        mut each: impl FnMut(&mut Self) -> Result<(), Problem>,
    ) -> Result<usize, Problem> {
        let mut count = 0;
        while !self.eat(close) {
            self.expression(Level::Or)?;
            each(self)?;
            count += 1;
            if !self.eat(",") && *self.peek() != Token::Symbol(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(count)
    }

    fn list(&mut self, close: &'static str, start: usize) -> Result<(), Problem> {
        let count = self.items(close, |_| Ok(()))?;
        if count == 0 {
            return Err(Problem::new("a list needs at least one item").span(self.since(start)));
        }
        self.apply(Func::List, "[...]", count, start);
        Ok(())
    }

    fn function(&mut self, name: &str, span: Range<usize>) -> Result<(), Problem> {
        let start = span.start;
        let function = func::named(name).ok_or_else(|| func::unknown(name).span(span))?;
        let (name, mut read) = (function.name(), 0);
        let count = self.items(")", |parser| {
            read += 1;
            if let (Form::Fold(func, _), 2..) = (&function.form, read) {
                parser.apply(func.clone(), name, 2, start);
            }
            Ok(())
        })?;
        match (&function.form, count) {
            (Form::Plain(func, counts), _) if counts.contains(&count) => self.apply(func.clone(), name, count, start),
            (Form::Fold(_, Some(alone)), 1) => self.apply(alone.clone(), name, 1, start),
            (Form::Fold(..), 2..) => {
                let whole = self.since(start);
                self.nodes.last_mut().into_iter().for_each(|root| root.span = whole.clone());
            }
            // From the right, so that a value which is present but does not fit is never taken for a missing one.
            (Form::Coalesce, 2..) => (1..count).for_each(|_| self.apply(Func::Coalesce, name, 2, start)),
            (Form::Pattern(func), 2) => {
                let pattern = self.pattern()?;
                self.apply(func(pattern), name, 1, start);
            }
            _ => {
                let plural = if count == 1 { "" } else { "s" };
                let problem = Problem::new(format!("`{name}` cannot take {count} argument{plural}"));
                return Err(problem.span(self.since(start)).help(format!("write `{}`", function.usage)));
            }
        }
        Ok(())
    }
}
