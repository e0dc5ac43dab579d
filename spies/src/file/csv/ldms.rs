//! What is particular to the CSV of LDMS's stores, whose header starts with `#Time`, and to vectors in columns.

use cairn_proto::Value;

/// The columns of the time and the host, if this is such a header.
pub(super) fn stamp_columns(header: &[String]) -> Option<(usize, usize)> {
    let spelled = |name: &String| name.to_lowercase().replace([' ', '_'], "");
    let find = |wanted: &[&str]| header.iter().position(|name| wanted.contains(&spelled(name).as_str()));
    find(&["timeusec"]).and(find(&["#time", "#timemsec"]).zip(find(&["producername"])))
}

/// The function store writes an invalid result as 0, and 1 in a column `NAME.Flag` after it or its items.
pub(super) fn apply_flags(fields: &mut [(&str, Value<'_>)]) {
    for at in 0..fields.len() {
        let Some(name) = fields[at].0.strip_suffix(".Flag").filter(|_| fields[at].1.as_i64() == Some(1)) else {
            continue;
        };
        let is_its = |field: &str| field == name || field.strip_prefix(name).is_some_and(|rest| index(rest).is_some());
        fields[..at].iter_mut().rev().take_while(|field| is_its(field.0)).for_each(|field| field.1 = Value::Null);
    }
}

fn index(suffix: &str) -> Option<usize> {
    let digits = suffix.strip_prefix('.').unwrap_or(suffix);
    digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Makes an array `NAME` of the columns `NAME0`, `NAME1` and so on that follow each other.
pub(super) fn gather<'a>(fields: &mut Vec<(&'a str, Value<'a>)>, name: &'a str) {
    let is_item = |field: &str, at: usize| field.strip_prefix(name).and_then(index) == Some(at);
    let Some(first) = fields.iter().position(|field| is_item(field.0, 0)) else { return };
    let length = fields[first..].iter().enumerate().take_while(|(at, field)| is_item(field.0, *at)).count();
    let items = fields.drain(first..first + length).map(|field| field.1).collect();
    fields.insert(first, (name, Value::Array(items)));
}
