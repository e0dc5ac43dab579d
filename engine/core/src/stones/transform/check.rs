//! Finds all that is wrong with a transform, by applying it to the shapes of its input.

use cairn_proto::kind::{Problem, Problems, Shape};
use cairn_proto::text::printable;
use cairn_proto::{Field, Schema, Type};
use indexmap::IndexSet;

use super::Config;
use super::layout::{Layout, Recipe, is_fixed, parse};
use crate::expr::{Expr, Scope};
use crate::stones::{Memory, Outline, Setup};

pub(super) fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
    let recipe = Recipe::new(config, setup);
    let mut layouts: Vec<Layout> = setup.shapes().map(|shape| Layout::new(&shape.schema, shape.open)).collect();
    let mut problems = Problems::new();
    for (name, value) in &config.set {
        let expr = recipe.set.get(name).cloned().map_or_else(|| parse(value), Ok).map_err(Problems::from);
        let expr = expr.and_then(|expr| check_value(&expr, &layouts).map(|()| expr));
        for layout in &mut layouts {
            match expr.as_ref().ok().and_then(|expr| Some((expr, type_in(layout, expr, &recipe)?))) {
                Some((expr, ty)) => drop(layout.set(name, expr, ty)),
                None => layout.set_untyped(name),
            }
        }
        let found = check_new_name(name).into_iter().chain(expr.err().unwrap_or_default());
        problems.extend(found.map(|problem| problem.under(name).under("set")));
    }
    check_names(config, &recipe, &layouts, &mut problems);

    let chosen: Vec<_> = layouts.iter().map(|layout| layout.choose(&recipe)).collect();
    for old in chosen.iter().flat_map(|chosen| &chosen.collisions).collect::<IndexSet<_>>() {
        let new = recipe.rename.get(old).map(|new| printable(new)).unwrap_or_default();
        let problem = Problem::new(format!("there would be two fields called `{new}`"));
        problems.push(problem.help("drop the other, or choose another name").under(old).under("rename"));
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    let mut shapes = Vec::new();
    for (layout, chosen) in layouts.iter().zip(chosen) {
        let schema =
            Schema::new(&setup.name, chosen.fields.into_iter().map(|(field, _)| field)).map_err(Problem::from)?;
        let all_known = |keep: &IndexSet<String>| {
            keep.iter()
                .filter(|name| !recipe.new_names.contains(*name))
                .chain(recipe.rename.keys())
                .all(|name| layout.type_of(name).is_some())
        };
        let open = layout.open && !recipe.keep.as_ref().is_some_and(all_known);
        shapes.push(if open { Shape::open(schema) } else { Shape::closed(schema) });
    }
    Ok(Outline::new(shapes, Memory::None))
}

fn check_value(expr: &Expr, layouts: &[Layout]) -> Result<(), Problems> {
    expr.check_in(layouts).map(drop).map_err(|mut problems| {
        // `site = "lab"` is far more often meant as text than as a field.
        if let (Some(word), [Problem { help: Some(help), .. }]) = (expr.as_field(), &mut problems[..]) {
            *help = format!("{help} (for text, write \"'{}'\")", printable(word));
        }
        problems
    })
}

/// The type that `expr` has in one kind of record, if that is known before the records come.
fn type_in(layout: &Layout, expr: &Expr, recipe: &Recipe) -> Option<Type> {
    if expr.fields().into_iter().any(|name| layout.type_of(name).is_none() && layout.may_have(name)) {
        expr.check_in(std::slice::from_ref(layout)).ok().flatten()
    } else {
        Some(layout.bind(expr, recipe).ty())
    }
}

fn fixed(name: &str) -> Problem {
    let help = format!("every record keeps its `{name}`; `set` can copy it to a field of another name");
    Problem::new(format!("`{name}` cannot be changed")).help(help)
}

fn check_new_name(name: &str) -> Option<Problem> {
    if is_fixed(name) { Some(fixed(name)) } else { check_field(Field::gauge(name, Type::F64)) }
}

fn check_field(field: Field) -> Option<Problem> {
    Schema::new("", [field]).err().map(Problem::from)
}

/// Checks the names in `keep`, `drop`, `rename` and `units`.
fn check_names(config: &Config, recipe: &Recipe, layouts: &[Layout], problems: &mut Problems) {
    let unknown = |name: &String| {
        if is_fixed(name) {
            return Some(fixed(name));
        }
        let known = layouts.iter().any(|layout| layout.type_of(name).is_some() || layout.may_have(name));
        let names = || layouts.iter().flat_map(|layout| layout.fields.keys()).map(String::as_str);
        (!known).then(|| Problem::unknown("field", &printable(name), names().collect::<IndexSet<_>>()))
    };
    let unusable = |name: &String| {
        let dropped = || Problem::new(format!("`{}` is also in `drop`", printable(name))).help("remove one of the two");
        unknown(name).or_else(|| recipe.drop.contains(name).then(dropped))
    };
    let old_name = |name: &String| !recipe.new_names.contains(name);
    for (at, name) in config.keep.iter().flatten().enumerate().filter(|(_, name)| !is_fixed(name) && old_name(name)) {
        problems.extend(unusable(name).map(|problem| problem.under(at).under("keep")));
    }
    for (at, name) in config.drop.iter().enumerate() {
        problems.extend(unknown(name).map(|problem| problem.under(at).under("drop")));
    }
    for (old, new) in &config.rename {
        let found = unusable(old).into_iter().chain(check_new_name(new));
        problems.extend(found.map(|problem| problem.under(old).under("rename")));
    }
    for (name, unit) in &config.units {
        let found = old_name(name).then(|| unusable(name)).flatten();
        let found = found.or_else(|| check_field(Field::gauge("x", Type::F64).unit(unit)));
        problems.extend(found.map(|problem| problem.under(name).under("units")));
    }
}
