//! The `filter` stone, which keeps the records that meet a condition.

use cairn_proto::kind::{About, Key, Problems, Shape};
use cairn_proto::{Batch, Schema};
use serde::Deserialize;

use super::{Context, Memory, Outline, Setup, Stone, StoneKind};
use crate::expr::{Condition, Expr, PerSchema};

pub(super) struct Filter {
    condition: Condition,
    name: Name,
}

#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(rename = "where")]
    condition: String,
}

impl StoneKind for Filter {
    type Config = Config;
    const ABOUT: About = About {
        name: "filter",
        text: "Keeps the records for which an expression is true.\n\n\
               Null is not true, so `x > 5` and `not (x > 5)` both leave out a record whose `x` is null. A field that \
               some records lack is null there, and the stone warns of it once.",
        keys: &[Key::required("where", "The condition, as an expression such as `percent > 90 and host =~ '^gpu'`.")],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        check_condition(&config.condition, setup)
            .map_err(|problems| problems.into_iter().map(|problem| problem.under("where")).collect::<Problems>())?;
        Ok(Outline::new(shapes_named(&setup.name, setup), Memory::None))
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Filter { condition: checked_condition(&config.condition), name: Name::new(setup.name.clone()) })
    }
}

impl Stone for Filter {
    fn push(&mut self, _: usize, batch: Batch, cx: &mut Context<'_>) {
        let kept = self.condition.keep(batch);
        self.condition.take_flaws().into_iter().for_each(|flaw| cx.warn(flaw));
        cx.emit(self.name.put_on(kept));
    }
}

pub(super) fn check_condition(text: &str, setup: &Setup) -> Result<(), Problems> {
    Expr::parse(text)?.check_condition(setup.shapes())
}

/// The condition for text that has passed [`check_condition`].
pub(super) fn checked_condition(text: &str) -> Condition {
    Condition::new(Expr::parse(text).expect("a stone is built only after its check"))
}

/// The shapes of a stream that carries a stone's input as it is.
pub(super) fn shapes_named(stream: &str, setup: &Setup) -> Vec<Shape> {
    let rename = |shape: &Shape| {
        let mut shape = shape.clone();
        shape.schema = shape.schema.renamed(stream);
        shape
    };
    setup.shapes().map(rename).collect()
}

/// The name of such a stream, with the schemas that have taken it.
pub(super) struct Name {
    stream: String,
    schemas: PerSchema<Schema>,
}

impl Name {
    pub(super) fn new(stream: String) -> Name {
        Name { stream, schemas: PerSchema::default() }
    }

    #[inline]
    pub(super) fn put_on(&mut self, batch: Batch) -> Batch {
        let schema = self.schemas.get(batch.schema(), |schema| schema.renamed(&self.stream)).clone();
        batch.with_schema(schema)
    }
}
