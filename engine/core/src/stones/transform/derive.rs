//! The `derive` stone: one formula for every field that its pattern fits. For each schema it becomes a plain transform.

use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::{Batch, Role, Schema};
use indexmap::{IndexMap, IndexSet};
use regex::Regex;
use serde::Deserialize;

use super::layout::Recipe;
use super::{Plan, check};
use crate::expr::{Expr, PerSchema};
use crate::stones::state::Warned;
use crate::stones::template::{Binding, Template};
use crate::stones::{Context, Input, Memory, Outline, Setup, Stone, StoneKind};

/// What stands round a placeholder while an expression is parsed, since a name cannot hold a brace.
const MARKS: (&str, &str) = ("Q_PLACE_", "_ECALP_Q");
const EVERYWHERE: [&str; 4] = ["host", "time", "time_ns", "interval"];

#[derive(Clone, Deserialize)]
pub(in crate::stones) struct Config {
    set: IndexMap<String, String>,
    keep: Option<Vec<String>>,
    #[serde(default)]
    units: IndexMap<String, String>,
}

struct Formula {
    name: Template,
    text: String,
    /// The fields that it reads. One with a placeholder that the name lacks has the calls that gather it.
    reads: Vec<(Template, Option<Regex>)>,
}

impl Formula {
    fn new(name: &str, text: &str) -> Result<Formula, Problem> {
        let restored = |text: &str| text.replace(MARKS.0, "{").replace(MARKS.1, "}");
        let marked = Template::new(text).write(|place| format!("{}{place}{}", MARKS.0, MARKS.1));
        let expr = Expr::parse(&marked).map_err(|problem| Problem::new(restored(&problem.to_string())))?;
        let (name, mut reads) = (Template::new(name), Vec::new());
        for field in expr.fields().into_iter().filter(|field| !EVERYWHERE.contains(field)).map(restored) {
            let template = Template::new(&field);
            let free = template.places().find(|place| name.places().all(|own| own != *place));
            let call = format!(r"\b((?i:sum|min|max|mean))\(\s*`?{}`?\s*\)", regex::escape(&field));
            let gathering = free.and_then(|_| Regex::new(&call).ok());
            if let Some((place, _)) =
                free.zip(gathering.as_ref()).filter(|(_, it)| it.replace_all(text, "").contains(&field))
            {
                let help =
                    "put it in the name too, or make the field the one argument of `sum`, `mean`, `min` or `max`";
                return Err(Problem::new(format!("`{{{place}}}` is not in the name of the result")).help(help));
            }
            reads.push((template, gathering));
        }
        let formula = Formula { name, text: text.into(), reads };
        if formula.name.places().count() > 0 && formula.leader().is_none() {
            return Err(Problem::new("no field of the formula has all the placeholders of its name"));
        }
        Ok(formula)
    }

    /// The field that decides what the placeholders of the name can stand for.
    fn leader(&self) -> Option<&Template> {
        self.reads
            .iter()
            .map(|read| &read.0)
            .find(|read| self.name.places().all(|own| read.places().any(|it| it == own)))
    }

    /// Each result that these fields allow, with its plain expression.
    fn instances(&self, fields: &IndexSet<String>) -> Vec<(String, String)> {
        let narrowed = |mut binding: Binding| {
            binding.retain(|place, _| self.name.places().any(|own| own == place));
            binding
        };
        let bindings: IndexSet<Binding> = match self.leader() {
            Some(leader) => fields.iter().filter_map(|field| leader.fit(field)).map(narrowed).collect(),
            None => [Binding::new()].into(),
        };
        bindings.iter().filter_map(|binding| Some((self.name.fill(binding), self.instance(binding, fields)?))).collect()
    }

    fn instance(&self, binding: &Binding, fields: &IndexSet<String>) -> Option<String> {
        let mut text = self.text.clone();
        for (read, gathering) in &self.reads {
            let Some(gathering) = gathering else {
                fields.get(&read.fill(binding))?;
                continue;
            };
            let pattern = Template::new(&read.fill(binding));
            let all = Vec::from_iter(
                fields.iter().filter(|field| pattern.fit(field).is_some()).map(|it| crate::expr::field(it)),
            );
            let first = all.first()?;
            // Unlike a sum over an array, these are null if any field is.
            let call = |found: &regex::Captures<'_>| match found[1].to_lowercase().as_str() {
                "sum" => format!("({})", all.join(" + ")),
                "mean" => format!("(({}) / {})", all.join(" + "), all.len()),
                extreme => format!("{extreme}({first}, {})", all.join(", ")),
            };
            text = gathering.replace_all(&text, call).into_owned();
        }
        Some(format!("float({})", Template::new(&text).fill(binding)))
    }
}

pub(in crate::stones) struct Derive {
    config: Config,
    formulas: Vec<Formula>,
    name: String,
    plans: PerSchema<Option<Plan>>,
    warned: Warned,
}

/// The transform for one schema, and for each formula whether it has a part in that.
fn expand(config: &Config, formulas: &[Formula], schema: &Schema) -> (super::Config, Vec<bool>) {
    let (mut plain, mut used) = (super::Config::default(), Vec::new());
    let mut fields = IndexSet::from_iter(schema.fields().iter().map(|field| field.name.clone()));
    for formula in formulas {
        let instances = formula.instances(&fields);
        used.push(!instances.is_empty());
        fields.extend(instances.iter().map(|(name, _)| name.clone()));
        plain.set.extend(instances.into_iter().map(|(name, text)| (name, text.into())));
    }
    let fitting = |pattern: &String| {
        let pattern = Template::new(pattern);
        fields.iter().filter(move |field| pattern.fit(field).is_some()).cloned()
    };
    let kept = config.keep.as_ref().map(|patterns| patterns.iter().flat_map(fitting).collect());
    plain.keep = Some(kept.unwrap_or_else(|| plain.set.keys().cloned().collect()));
    plain.units = config.units.iter().flat_map(|(name, unit)| fitting(name).map(|it| (it, unit.clone()))).collect();
    (plain, used)
}

fn place(name: &str, schema: &Schema) -> Setup {
    Setup::new(name, vec![Input::new(schema.name(), vec![Shape::closed(schema.clone())])])
}

impl StoneKind for Derive {
    type Config = Config;
    const ABOUT: About = About {
        name: "derive",
        text: "Computes a formula for every set of fields that it fits, such as each tile of a router.\n\n\
               In a name, `{r}` stands for a run of letters and digits. So `\"ratio_{r}\" = \"stalls_{r} / flits_{r}\"` gives \
               a ratio for each pair of such fields that a record has. A placeholder that the result's name lacks gathers \
               fields: `sum(flits_{r}_vc{v})`, and likewise `mean`, `min` and `max`.\n\n\
               Results are floats, and null if an input is null or a divisor is zero. Put `rate` before it, for counters. A \
               record that no formula fits is dropped and counted.",
        keys: &[
            Key::required("set", "A table from name to expression. A later one may use an earlier one's results."),
            Key::optional(
                "keep",
                "every result",
                "The results and other fields to keep, as patterns. Keys always stay.",
            ),
            Key::optional("units", "none", "A table from pattern to unit."),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let (mut formulas, mut problems, mut shapes) = (Vec::new(), Problems::new(), Vec::new());
        for (name, text) in &config.set {
            Formula::new(name, text)
                .map_or_else(|it| problems.push(it.under(name).under("set")), |it| formulas.push(it));
        }
        problems.extend(config.set.is_empty().then(|| Problem::new("there is no formula").under("set")));
        if !problems.is_empty() {
            return Err(problems);
        }
        let mut is_used = vec![setup.shapes().any(|shape| shape.open); formulas.len()];
        for shape in setup.shapes() {
            let (plain, used) = expand(config, &formulas, &shape.schema);
            is_used.iter_mut().zip(used).for_each(|(is_used, used)| *is_used |= used);
            if shape.open {
                let keys = shape.schema.fields().iter().filter(|field| field.role == Role::Key);
                shapes.push(shape.reshaped(&setup.name, keys.cloned()).map_err(Problem::from)?);
            } else if !plain.set.is_empty() {
                match check::check(&plain, &place(&setup.name, &shape.schema)) {
                    Ok(mut outline) => shapes.append(&mut outline.ports[0].shapes),
                    Err(found) => problems.extend(found.first().map(|it| Problem::new(it.to_string()).under("set"))),
                }
            }
        }
        let unused = config.set.keys().zip(is_used).filter(|(_, is_used)| !is_used);
        problems
            .extend(unused.map(|(name, _)| {
                Problem::new("no record has all the fields of this formula").under(name).under("set")
            }));
        if problems.is_empty() { Ok(Outline::new(shapes, Memory::None)) } else { Err(problems) }
    }

    fn build(config: &Config, setup: &Setup) -> Box<dyn Stone> {
        let formulas = config.set.iter().filter_map(|(name, text)| Formula::new(name, text).ok()).collect();
        let (plans, warned) = Default::default();
        Box::new(Derive { config: config.clone(), formulas, name: setup.name.clone(), plans, warned })
    }
}

impl Stone for Derive {
    fn push(&mut self, _: usize, batch: Batch, cx: &mut Context<'_>) {
        let plan = self.plans.get(batch.schema(), |schema| {
            let (plain, mut flaws) = (expand(&self.config, &self.formulas, schema).0, Vec::new());
            let recipe = Recipe::new(&plain, &place(&self.name, schema));
            let plan = Plan::new(&recipe, schema, &mut flaws).map_err(|error| flaws.push(error.to_string()));
            flaws.extend(
                (recipe.set.len() < plain.set.len()).then(|| "a formula grows too long for these fields".into()),
            );
            self.warned.each(flaws, cx);
            plan.ok().filter(|_| !plain.set.is_empty())
        });
        match plan {
            Some(plan) => cx.emit(plan.run(batch)),
            None => cx.dropped(batch.len() as u64, "no formula fits its fields"),
        }
    }
}
