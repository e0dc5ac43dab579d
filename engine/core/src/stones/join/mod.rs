//! The `join` stone: adds the latest fields of other streams to the records of the first.

mod pairing;
mod rows;

use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::units::Span;
use serde::Deserialize;

use self::pairing::Pairing;
use self::rows::Rows;
use super::grouping::Grouping;
use super::{Memory, Outline, Setup, Stone, StoneKind};

pub(super) struct Join;

#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Config {
    by: Vec<String>,
    within: Span,
    wait: Span,
}

impl Default for Config {
    fn default() -> Config {
        Config { by: vec!["host".into()], within: Span(Duration::from_secs(60)), wait: Span(Duration::from_secs(2)) }
    }
}

impl StoneKind for Join {
    type Config = Config;
    const ABOUT: About = About {
        name: "join",
        text: "Adds the latest fields of the other streams in `from` to each record of the first.\n\n\
            From each other stream it takes the latest record with the same `by` values whose `time` is not after \
            the first's. If there is none, those fields are null. A field whose name is taken gets its stream's name \
            in front: joining `cpu` and `mem` gives `total` and `mem_total`. If another stream has several records \
            for one time, such as one for each disk, only the first counts: list their key in `by`, or aggregate \
            them.\n\n\
            The order of arrival does not matter, because a record is held until the other streams have reached its \
            time or `wait` has run out. A record of another stream is kept until the first stream has passed the \
            next one, or for ten minutes after that next one came.\n\n\
            It holds up to 524,288 records of the first stream, and beyond that stops waiting. It holds as many of \
            the others, and beyond that drops and counts the oldest.",
        keys: &[
            Key::optional("by", "`[\"host\"]`", "The fields that must be equal. `[]` matches any record."),
            Key::optional("within", "`\"1m\"`", "How much older the other record may be."),
            Key::optional(
                "wait",
                "`\"2s\"`",
                "The longest to hold a record for the other streams, beyond the graph's own `flush` and `wait`.",
            ),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Grouping::check(Some(&config.by), setup);
        for (at, name) in config.by.iter().enumerate().filter(|(_, name)| *name != "host") {
            let (have, lack): (Vec<_>, Vec<_>) = setup.inputs.iter().partition(|input| {
                input.shapes.iter().any(|shape| shape.open || shape.schema.position(name).is_some())
            });
            for input in lack.iter().filter(|_| !have.is_empty()) {
                let problem = Problem::new(format!("`{}` has no field `{name}`", input.stream));
                problems.push(problem.help("every stream needs each field in `by`").under(at).under("by"));
            }
        }
        if setup.inputs.len() < 2 {
            let problem = Problem::new("a join needs two streams or more");
            problems.push(problem.help("list them, as in `from = [\"cpu\", \"mem\"]`").under("from"));
        }
        let rows = Rows::new(setup, &config.by);
        let mut shapes = setup.inputs.first().map(|first| first.shapes.clone()).unwrap_or_default();
        for shape in &mut shapes {
            shape.open = setup.shapes().any(|shape| shape.open);
            match rows.unmatched(&shape.schema) {
                Ok(schema) => shape.schema = schema,
                Err(error) => problems.push(error.into()),
            }
        }
        if problems.is_empty() { Ok(Outline::new(shapes, Memory::Other)) } else { Err(problems) }
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Pairing::new(config, setup))
    }
}
