//! The expression language of graph files. `docs/expressions.md` is its manual.
//!
//! Text parses to an [`Expr`], which is checked against what is known of a stream before the graph runs. When records
//! arrive, it is bound to their schema, which gives a [`Program`] that computes a whole column at a time.
//!
//! ```
//! use cairn_core::expr::Expr;
//! use cairn_proto::{BatchBuilder, Field, Schema, Stamp, Time, Value};
//!
//! let schema = Schema::new("cpu", [Field::counter("busy"), Field::counter("total")])?;
//! let mut program = Expr::parse("100 * busy / total").unwrap().bind(&schema);
//! let mut builder = BatchBuilder::new(schema);
//! builder.row(Stamp::event(Time(0), "cn1")).push(1).push(8);
//! assert_eq!(program.eval(&builder.finish()).value(0), Value::F64(12.5));
//! # Ok::<(), cairn_proto::SchemaError>(())
//! ```

mod cache;
mod check;
mod compile;
mod condition;
mod func;
mod kernels;
mod lex;
mod parse;
mod program;
mod register;
mod types;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use cairn_proto::kind::{Problem, Problems, Shape};
use cairn_proto::{Schema, Type, Value};
use indexmap::IndexSet;

pub(crate) use cache::Flaws;
pub use cache::PerSchema;
pub(crate) use check::Scope;
pub(crate) use compile::Source;
pub use condition::Condition;
use func::Func;
pub use program::{Program, Values};

/// A field as an expression names it, whatever characters it has.
#[doc(hidden)]
pub fn field(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`"))
}

/// An expression that has been parsed. Clones share their memory.
#[derive(Clone)]
pub struct Expr {
    text: Arc<str>,
    /// In postfix order, so that nothing after the parser recurses. Never empty.
    nodes: Arc<[Node]>,
}

#[derive(Clone, Debug)]
struct Node {
    op: Op,
    /// The text of this node and its operands.
    span: Range<usize>,
}

#[derive(Clone, Debug)]
enum Op {
    Literal(Value<'static>),
    Field(String),
    /// `name` is the function or operator as it was written.
    Call {
        func: Func,
        name: &'static str,
        operands: usize,
    },
}

impl Expr {
    /// Reads an expression. A problem has a span in `text`.
    pub fn parse(text: &str) -> Result<Expr, Problem> {
        parse::expression(text)
    }

    /// Reads one call of any name, such as `quantile(a / b, 0.99)`. Its arguments' spans are in the whole of `text`.
    pub fn parse_call(text: &str) -> Result<(String, Vec<Expr>), Problem> {
        parse::call(text)
    }

    /// The expression as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where it is in the text that was parsed.
    pub fn span(&self) -> Range<usize> {
        self.nodes.last().map_or(0..0, |root| root.span.clone())
    }

    /// The names that it reads, each once. Names that every record has, such as `host`, are among them.
    pub fn fields(&self) -> Vec<&str> {
        self.nodes.iter().filter_map(Node::field).collect::<IndexSet<_>>().into_iter().collect()
    }

    /// The name that it reads, if it does nothing else.
    pub fn as_field(&self) -> Option<&str> {
        self.nodes.last()?.field()
    }

    /// Its value, if it reads nothing and its types agree.
    pub fn constant(&self) -> Option<Value<'static>> {
        self.fields().is_empty().then(|| self.bind_with("", &|_| Source::Missing(None)))?.constant()
    }

    /// Gives its type, or `None` if that depends on the records, or else every unknown field and type clash.
    ///
    /// A field need only be in one of the shapes. If one is open, any name may be a field of any type.
    pub fn check<'a>(&self, shapes: impl IntoIterator<Item = &'a Shape>) -> Result<Option<Type>, Problems> {
        check::value(self, &shapes.into_iter().collect::<Vec<_>>())
    }

    /// Like [`check`](Self::check), for an expression that must be true or false.
    pub fn check_condition<'a>(&self, shapes: impl IntoIterator<Item = &'a Shape>) -> Result<(), Problems> {
        check::condition(self, &shapes.into_iter().collect::<Vec<_>>())
    }

    /// Like [`check`](Self::check), for fields that are not yet those of a schema.
    pub(crate) fn check_in(&self, scopes: &[impl Scope]) -> Result<Option<Type>, Problems> {
        check::value(self, &scopes.iter().collect::<Vec<_>>())
    }

    /// Compiles it for one schema. A missing field or a type clash gives null, and is among the program's flaws.
    pub fn bind(&self, schema: &Schema) -> Program {
        self.bind_with(schema.name(), &|name| Source::of(schema, name))
    }

    /// Compiles it for records of `stream` whose fields are wherever `find` says.
    pub(crate) fn bind_with(&self, stream: &str, find: &dyn Fn(&str) -> Source) -> Program {
        compile::compile(self, stream, find)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expr").field(&self.text).finish()
    }
}

impl Node {
    fn field(&self) -> Option<&str> {
        if let Op::Field(name) = &self.op { Some(name) } else { None }
    }
}
