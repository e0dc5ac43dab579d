//! The `split` stone, which copies a stream or shares its records out among routes.

use cairn_proto::Batch;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::text::printable;
use indexmap::IndexMap;
use serde::Deserialize;

use super::filter::{Name, check_condition, checked_condition, shapes_named};
use super::{Context, Memory, Outline, Port, Setup, Stone, StoneKind};
use crate::expr::Condition;

/// The route of the records that meet no condition.
const REST: &str = "rest";

pub(super) struct Split {
    conditions: Vec<Condition>,
    /// One for each condition, and then one for the rest.
    ports: Vec<Name>,
    /// For each row of the batch in hand, whether it still has no route.
    waiting: Vec<bool>,
    rows: Vec<u32>,
}

#[derive(Deserialize)]
pub(super) struct Config {
    routes: Option<IndexMap<String, String>>,
}

impl Config {
    fn routes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.routes.iter().flatten()
    }

    /// The suffix and the whole name of each output stream.
    fn streams(&self, stone: &str) -> Vec<(Option<String>, String)> {
        if self.routes.is_none() {
            return vec![(None, stone.into())];
        }
        let routes = self.routes().map(|(route, _)| route.as_str()).chain([REST]);
        routes.map(|route| (Some(route.into()), format!("{stone}.{route}"))).collect()
    }
}

impl StoneKind for Split {
    type Config = Config;
    const ABOUT: About = About {
        name: "split",
        text: "Copies a stream to its readers, or sends each record down one of several routes.\n\n\
               Without `routes` it has one stream, and every reader gets every record. With them it has the streams \
               `NAME.ROUTE`, and `NAME.rest` for the records that meet no condition. Routes are tried in the order of \
               the file, and the first whose condition is true takes the record. Null is not true.",
        keys: &[Key::optional(
            "routes",
            "none",
            "A table from route to condition, such as `{ hot = \"percent > 90\" }`. A route's name is letters, digits, \
             `_` and `-`, and is not `rest`.",
        )],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Problems::new();
        for (route, condition) in config.routes() {
            let found =
                check_name(route).into_iter().chain(check_condition(condition, setup).err().unwrap_or_default());
            problems.extend(found.map(|problem| problem.under(route).under("routes")));
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        let port = |(suffix, stream): (_, String)| Port { suffix, shapes: shapes_named(&stream, setup) };
        let ports = config.streams(&setup.name).into_iter().map(port).collect();
        Ok(Outline { ports, ..Outline::new(Vec::new(), Memory::None) })
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        Box::new(Split {
            conditions: config.routes().map(|(_, condition)| checked_condition(condition)).collect(),
            ports: config.streams(&setup.name).into_iter().map(|(_, stream)| Name::new(stream)).collect(),
            waiting: Vec::new(),
            rows: Vec::new(),
        })
    }
}

fn check_name(route: &str) -> Option<Problem> {
    if route == REST {
        let help = "that stream has the records that meet no condition; choose another name";
        return Some(Problem::new("a route cannot be called `rest`").help(help));
    }
    let plain = !route.is_empty() && route.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let message = format!("`{}` cannot be the name of a route", printable(route));
    (!plain).then(|| Problem::new(message).help("use letters, digits, `_` and `-`"))
}

impl Stone for Split {
    fn push(&mut self, _: usize, batch: Batch, cx: &mut Context<'_>) {
        self.waiting.clear();
        self.waiting.resize(batch.len(), true);
        for (port, name) in self.ports.iter_mut().enumerate() {
            self.rows.clear();
            let claim = |row: &u32| std::mem::take(&mut self.waiting[*row as usize]);
            match self.conditions.get_mut(port) {
                Some(condition) => {
                    self.rows.extend(condition.select(&batch).iter().copied().filter(claim));
                    condition.take_flaws().into_iter().for_each(|flaw| cx.warn(flaw));
                }
                None => self.rows.extend((0..batch.len() as u32).filter(claim)),
            }
            if self.rows.len() == batch.len() {
                return cx.emit_on(port, name.put_on(batch));
            }
            if !self.rows.is_empty() {
                cx.emit_on(port, name.put_on(batch.take(&self.rows)));
            }
        }
    }
}
