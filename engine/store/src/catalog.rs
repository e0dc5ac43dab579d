//! Which tables a store has. A table is all the schemas of one stream, so its fields may come and go.

use std::collections::{BTreeMap, HashSet};

use cairn_proto::{Role, Schema, Type};
use serde::{Deserialize, Serialize};

/// The names that every table has.
pub(crate) const FIXED: [&str; 3] = ["time", "host", "_interval"];

/// One stream of one store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Table {
    /// Its name in SQL. If several stores have the stream, this is `STORE__STREAM`, which always works.
    pub name: String,
    /// The `store` stone.
    pub store: String,
    /// The stream.
    pub stream: String,
    /// Its fields, without `time` and `host`, in the order in which they first came.
    pub columns: Vec<Column>,
}

/// One field of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Column {
    /// Its name in SQL, which ignores case. It is the field's, with a number added if that is taken.
    pub name: String,
    /// The field's own name.
    pub field: String,
    /// Such as `u64` or `string`. If it has had several, they are joined by ` or `.
    pub r#type: String,
    /// Its latest unit, which is empty for a plain number.
    pub unit: String,
    /// `key`, `gauge` or `counter`.
    pub role: String,
}

/// A table, and what it is made of.
pub(crate) struct Entry {
    pub table: Table,
    /// Its name without the store's, and with it.
    pub names: [String; 2],
    /// Its store's place in the history.
    pub store: usize,
    pub schemas: Vec<(i64, Schema)>,
    /// By column: the types that it has had.
    pub types: Vec<Vec<Type>>,
}

/// The first of `name`, `name_2` and so on that is free.
fn free(name: &str, taken: &mut HashSet<String>) -> String {
    let name = name.replace('\0', "_");
    let mut candidates = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
    candidates.find(|candidate| taken.insert(candidate.to_ascii_lowercase())).unwrap_or_default()
}

fn identifier(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric(), "_")
}

/// The tables of one store, whose schemas are given oldest first.
pub(crate) fn entries(store: usize, store_name: &str, schemas: Vec<(i64, Schema)>) -> Vec<Entry> {
    let mut streams: BTreeMap<String, Vec<(i64, Schema)>> = BTreeMap::new();
    schemas.into_iter().for_each(|(id, schema)| streams.entry(schema.name().into()).or_default().push((id, schema)));
    let mut streams = Vec::from_iter(streams);
    // The older of two streams that would share a name keeps it.
    streams.sort_by_key(|(_, schemas)| schemas[0].0);
    let mut taken = HashSet::from(["cairn_tables".into(), "cairn_columns".into()]);
    let entry = |(stream, schemas): (String, Vec<(i64, Schema)>)| {
        let name = free(&identifier(&stream), &mut taken);
        let (columns, types) = columns(&schemas);
        let names = [name.clone(), format!("{}__{name}", identifier(store_name))];
        Entry { table: Table { name, store: store_name.into(), stream, columns }, names, store, schemas, types }
    };
    streams.into_iter().map(entry).collect()
}

fn columns(schemas: &[(i64, Schema)]) -> (Vec<Column>, Vec<Vec<Type>>) {
    let (mut columns, mut types, mut places) = (Vec::<Column>::new(), Vec::<Vec<Type>>::new(), BTreeMap::new());
    let mut taken = HashSet::from(FIXED.map(String::from));
    for field in schemas.iter().flat_map(|(_, schema)| schema.fields()) {
        let at = *places.entry(&field.name).or_insert(columns.len());
        if at == columns.len() {
            let (r#type, unit, role) = Default::default();
            columns.push(Column { name: free(&field.name, &mut taken), field: field.name.clone(), r#type, unit, role });
            types.push(Vec::new());
        }
        if !types[at].contains(&field.ty) {
            types[at].push(field.ty);
            columns[at].r#type = types[at].iter().map(Type::to_string).collect::<Vec<_>>().join(" or ");
        }
        columns[at].unit.clone_from(&field.unit);
        columns[at].role = match field.role {
            Role::Key => "key",
            Role::Gauge => "gauge",
            _ => "counter",
        }
        .into();
    }
    (columns, types)
}
