//! What a transform does to a list of fields. The check and the running stone both follow it, so they agree.

use cairn_proto::kind::Problem;
use cairn_proto::text::printable;
use cairn_proto::{Field, Role, Schema, Type, column};
use foldhash::{HashMap, HashSet};
use indexmap::map::Entry;
use indexmap::{IndexMap, IndexSet};

use super::Config;
use crate::expr::{Expr, Program, Scope, Source};
use crate::stones::Setup;

/// A transform's keys, in the form that is quick to look things up in.
pub(super) struct Recipe {
    pub(super) name: String,
    /// Those that parse, which after the check is all of them.
    pub(super) set: IndexMap<String, Expr>,
    pub(super) keep: Option<IndexSet<String>>,
    pub(super) drop: HashSet<String>,
    pub(super) rename: IndexMap<String, String>,
    pub(super) new_names: HashSet<String>,
    units: IndexMap<String, String>,
    /// The fields that some input is known to have. Where one is missing, its null takes the same type.
    expected: HashMap<String, Field>,
}

/// Whether this is one of the names that every record has, and that no field can have.
pub(super) fn is_fixed(name: &str) -> bool {
    matches!(name, "time" | "host")
}

/// Reads one value of `set`. A bare number or bool stands for itself.
pub(super) fn parse(value: &toml::Value) -> Result<Expr, Problem> {
    match value {
        toml::Value::String(text) => Expr::parse(text),
        toml::Value::Integer(_) | toml::Value::Boolean(_) => Expr::parse(&value.to_string()),
        toml::Value::Float(float) if float.is_finite() => Expr::parse(&format!("{float:?}")),
        toml::Value::Table(_) => {
            Err(Problem::new("expected an expression, found a table").help("put a name that has a dot in quotes"))
        }
        _ => Err(Problem::new("expected an expression in quotes")),
    }
}

impl Recipe {
    pub(super) fn new(config: &Config, setup: &Setup) -> Recipe {
        let Config { set, keep, drop, rename, units } = config.clone();
        let mut expected = HashMap::default();
        for field in setup.shapes().flat_map(|shape| shape.schema.fields()) {
            expected.entry(field.name.clone()).or_insert_with(|| field.clone());
        }
        Recipe {
            name: setup.name.clone(),
            set: set.into_iter().filter_map(|(name, value)| Some((name, parse(&value).ok()?))).collect(),
            keep: keep.map(|names| names.into_iter().filter(|name| !is_fixed(name)).collect()),
            drop: drop.into_iter().collect(),
            new_names: rename.values().cloned().collect(),
            rename,
            units,
            expected,
        }
    }

    /// A field under its new name, with its new unit.
    fn finished(&self, mut field: Field) -> Field {
        let new_name = self.rename.get(&field.name).unwrap_or(&field.name).clone();
        if let Some(unit) = self.units.get(&new_name).or_else(|| self.units.get(&field.name)) {
            field.unit.clone_from(unit);
        }
        field.name = new_name;
        field
    }
}

/// The fields of one kind of record, part of the way through a transform.
pub(super) struct Layout {
    stream: String,
    pub(super) fields: IndexMap<String, Field>,
    /// Whether the records may have other fields.
    pub(super) open: bool,
    /// Fields that have been set, to something of unknown type.
    untyped: HashSet<String>,
}

/// The fields that leave a transform.
pub(super) struct Chosen {
    /// Each with its position in the layout, or `None` if it is missing there.
    pub(super) fields: Vec<(Field, Option<usize>)>,
    /// The old names of renamed fields whose new name is also that of another.
    pub(super) collisions: Vec<String>,
    /// Warnings, for when the layout is that of real records.
    pub(super) flaws: Vec<String>,
}

impl Layout {
    pub(super) fn new(schema: &Schema, open: bool) -> Layout {
        let fields = schema.fields().iter().map(|field| (field.name.clone(), field.clone())).collect();
        Layout { stream: schema.name().into(), fields, open, untyped: HashSet::default() }
    }

    pub(super) fn bind(&self, expr: &Expr, recipe: &Recipe) -> Program {
        expr.bind_with(&self.stream, &|name| match self.fields.get_full(name) {
            Some((position, _, field)) => Source::Column(column::field(position), field.ty),
            None => Source::Missing(recipe.expected.get(name).map(|field| field.ty)),
        })
    }

    /// Adds or replaces the field that `expr` computes, and gives its position.
    pub(super) fn set(&mut self, name: &str, expr: &Expr, ty: Type) -> usize {
        let mut field = Field::gauge(name, ty);
        if let Some(original) = expr.as_field().and_then(|original| self.fields.get(original)) {
            field = field.unit(&original.unit).role(original.role);
        }
        if self.fields.get(name).is_some_and(|old| old.role == Role::Key) {
            field.role = Role::Key;
        }
        self.fields.insert_full(name.into(), field).0
    }

    /// Adds or replaces a field whose type is not known.
    pub(super) fn set_untyped(&mut self, name: &str) {
        self.fields.shift_remove(name);
        self.untyped.insert(name.into());
    }

    /// Applies `keep`, `drop`, `rename` and `units`.
    pub(super) fn choose(&self, recipe: &Recipe) -> Chosen {
        let missing = |name: &str, result: &str| {
            let flaw = format!("some records of `{}` have no field `{name}`, so {result}", self.stream);
            printable(&flaw).into_owned()
        };
        let absent = recipe.rename.keys().filter(|old| !self.fields.contains_key(*old));
        let mut flaws: Vec<String> = absent.map(|old| missing(old, "it is not renamed there")).collect();
        // Each candidate has its rank in the output, its field and its position.
        let mut ranked = Vec::new();
        for (position, field) in self.fields.values().enumerate().filter(|(_, f)| !recipe.drop.contains(&f.name)) {
            let new_name = recipe.rename.get(&field.name);
            let listed = |name: &String| recipe.keep.as_ref()?.get_index_of(name);
            let rank = listed(&field.name).or_else(|| listed(new_name?));
            if rank.is_some() || recipe.keep.is_none() || new_name.is_some() || field.role == Role::Key {
                ranked.push((rank, field.clone(), Some(position)));
            }
        }
        for (rank, name) in recipe.keep.iter().flatten().enumerate() {
            let renaming = recipe.rename.contains_key(name) || recipe.new_names.contains(name);
            if !renaming && !self.fields.contains_key(name) && !self.may_have(name) {
                flaws.push(missing(name, "it is null there"));
                let field = recipe.expected.get(name).cloned().unwrap_or_else(|| Field::gauge(name, Type::F64));
                ranked.push((Some(rank), field, None));
            }
        }
        ranked.sort_by_key(|(rank, ..)| *rank);

        let (mut fields, mut collisions) = (IndexMap::new(), Vec::new());
        for (_, field, position) in ranked {
            let renamed = recipe.rename.contains_key(&field.name).then(|| field.name.clone());
            let field = recipe.finished(field);
            match fields.entry(field.name.clone()) {
                Entry::Vacant(entry) => drop(entry.insert((field, position, renamed))),
                Entry::Occupied(mut entry) => {
                    // The field that the graph names wins over one that some hosts happen to have.
                    if renamed.is_some() {
                        entry.insert((field, position, renamed));
                    }
                    let (field, _, old) = entry.get();
                    let (new, old) = (&field.name, old.clone().unwrap_or_default());
                    let flaw =
                        format!("some records of `{}` have a field `{new}`, and `{old}` replaces it", self.stream);
                    flaws.push(printable(&flaw).into_owned());
                    collisions.push(old);
                }
            }
        }
        Chosen {
            fields: fields.into_values().map(|(field, position, _)| (field, position)).collect(),
            collisions,
            flaws,
        }
    }
}

impl Scope for Layout {
    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.values()
    }

    fn type_of(&self, name: &str) -> Option<Type> {
        self.fields.get(name).map(|field| field.ty)
    }

    fn may_have(&self, name: &str) -> bool {
        self.open || self.untyped.contains(name)
    }
}
