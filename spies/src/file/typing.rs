//! The keys `keys`, `counters` and `types`, which say what a user's own fields mean.

use cairn_proto::kind::{Key, Problem, Problems};
use cairn_proto::{Field, Overflow, Role, Scalar, Schema, Type};
use indexmap::IndexMap;

pub(crate) struct Typing {
    pub roles: IndexMap<String, Role>,
    pub types: IndexMap<String, Type>,
}

fn parse_type(name: &str) -> Result<Type, Problem> {
    let scalars = [Scalar::Bool, Scalar::I64, Scalar::U64, Scalar::F64, Scalar::Str];
    let types = || scalars.map(Type::from).into_iter().chain(scalars.map(Type::Array));
    let names: Vec<String> = types().map(|ty| ty.to_string()).collect();
    let found = types().zip(&names).find(|(_, known)| *known == name);
    found.map(|(ty, _)| ty).ok_or_else(|| Problem::unknown("type", name, names.iter().map(String::as_str)))
}

impl Typing {
    pub const KEYS: Key =
        Key::optional("keys", "none", "The fields that say which thing on the host a record is about.");
    pub const COUNTERS: Key = Key::optional("counters", "none", "The fields that are running totals, for `rate`.");
    pub const TYPES: Key = Key::optional(
        "types",
        "inferred",
        "A table from field to `\"bool\"`, `\"i64\"`, `\"u64\"`, `\"f64\"` or `\"string\"`. Add `[]` for an array.",
    );

    pub fn new(
        keys: &[String],
        counters: &[String],
        named: &IndexMap<String, String>,
        problems: &mut Problems,
    ) -> Typing {
        let mut roles: IndexMap<_, _> = keys.iter().map(|name| (name.clone(), Role::Key)).collect();
        for name in counters {
            if roles.insert(name.clone(), Role::Counter { bits: 64, overflow: Overflow::Resets }) == Some(Role::Key) {
                problems.push(Problem::new(format!("`{name}` cannot be both a key and a counter")).under("counters"));
            }
        }
        let mut types = IndexMap::new();
        for (name, ty) in named {
            match parse_type(ty) {
                Ok(ty) => _ = types.insert(name.clone(), ty),
                Err(problem) => problems.push(problem.under(name).under("types")),
            }
        }
        Typing { roles, types }
    }

    pub fn role(&self, name: &str) -> Role {
        self.roles.get(name).copied().unwrap_or(Role::Gauge)
    }

    /// The fields that are known before any record has come.
    pub fn known(&self, stream: &str) -> Result<Schema, Problem> {
        let fields = self.types.iter().map(|(name, &ty)| Field::gauge(name, ty).role(self.role(name)));
        Schema::new(stream, fields).map_err(|error| Problem::from(error).under("types"))
    }
}
