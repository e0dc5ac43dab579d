//! Which columns an export has, and the one type of a field that has had several.

use std::borrow::Cow;

use anyhow::{bail, ensure};
use cairn_proto::kind::Problem;
use cairn_proto::text::printable;
use cairn_proto::{Scalar, Type, Value};
use cairn_runtime::client::history::{Column, Table};

const SCALARS: [Scalar; 5] = [Scalar::Bool, Scalar::I64, Scalar::U64, Scalar::F64, Scalar::Str];

/// Leaves each table its keys and the fields in `lists`. One that has none of them is dropped, or if the user has
/// `named` it, refused.
pub fn narrow(tables: Vec<Table>, lists: &[String], named: bool) -> anyhow::Result<Vec<Table>> {
    let known = || tables.iter().flat_map(|table| &table.columns).map(|column| column.field.as_str());
    let mut wanted = Vec::new();
    for list in lists {
        let is_field = known().any(|field| field == list);
        for name in if is_field { vec![list.as_str()] } else { list.split(',').map(str::trim).collect() } {
            if !["time", "host"].contains(&name) && !wanted.contains(&name) {
                let unknown = || Problem::unknown("field", name, known()).to_string();
                ensure!(known().any(|field| field == name), "{}", printable(&unknown()));
                wanted.push(name);
            }
        }
    }
    let mut narrowed = Vec::new();
    for mut table in tables {
        let place = |column: &Column| wanted.iter().position(|name| *name == column.field);
        if wanted.is_empty() || table.columns.iter().any(|column| place(column).is_some()) {
            table.columns.retain(|column| column.role == "key" || place(column).is_some());
            table.columns.sort_by_key(place);
            narrowed.push(table);
        } else if named {
            bail!("the table `{}` has none of the fields in --fields", table.name);
        }
    }
    Ok(narrowed)
}

/// The types that a column's values may have. A column of one type has just that, and one of several kinds of number
/// has the kinds of number that could hold them all, the best first. Any other mix has only text in common.
pub fn candidates(column: &Column) -> Vec<Type> {
    let all = SCALARS.into_iter().flat_map(|scalar| [scalar.into(), Type::Array(scalar)]);
    let had: Vec<Type> = all.filter(|ty| column.r#type.split(" or ").any(|name| name == ty.to_string())).collect();
    let arrays = had.iter().filter(|ty| matches!(ty, Type::Array(_))).count();
    if had.len() == 1 {
        had
    } else if had.iter().all(|ty| Type::from(ty.scalar()).is_number()) && [0, had.len()].contains(&arrays) {
        let floats = had.iter().any(|ty| ty.scalar() == Scalar::F64);
        let order =
            if floats { [Scalar::F64, Scalar::I64, Scalar::U64] } else { [Scalar::I64, Scalar::U64, Scalar::F64] };
        order.map(|scalar| if arrays > 0 { Type::Array(scalar) } else { scalar.into() }).into()
    } else {
        vec![Type::Str]
    }
}

/// A number as a float, if that changes nothing.
pub fn exact_float(value: &Value<'_>) -> Option<f64> {
    let whole = value.as_i64().map(i128::from).or(value.as_u64().map(i128::from));
    value.as_f64().filter(|&float| whole.is_none_or(|whole| float as i128 == whole))
}

/// Whether a column of this type holds the value exactly.
pub fn fits(ty: Type, value: &Value<'_>) -> bool {
    match (ty, value) {
        (_, Value::Null) | (Type::Str, _) => true,
        (Type::Array(item), Value::Array(items)) => items.iter().all(|value| fits(item.into(), value)),
        (Type::Array(_), _) => false,
        (Type::Bool, _) => value.as_bool().is_some(),
        (Type::I64, _) => value.as_i64().is_some(),
        (Type::U64, _) => value.as_u64().is_some(),
        (Type::F64, _) => exact_float(value).is_some(),
    }
}

/// Text as it is, and anything else as JSON.
pub fn text<'a>(value: &'a Value<'_>) -> Cow<'a, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}
