//! How names and labels are spelled for a metrics system.

use std::borrow::Cow;

use cairn_proto::{Field, Role};

/// The metric of a field, unless another field has taken that name: [`Namer`](super::Namer) knows.
pub fn metric_name(prefix: &str, stream: &str, field: &Field) -> String {
    suffixed(stem(prefix, stream, field), field)
}

pub(super) fn stem(prefix: &str, stream: &str, field: &Field) -> String {
    // `promtool` takes the `sec` in this one of the kernel's names for a unit, and would refuse a page that has it.
    let field = if field.name == "nr_sec_page_table_pages" { "nr_secondary_page_table_pages" } else { &field.name };
    let name = format!("{prefix}{}_{}", snake(stream), snake(field));
    if name.starts_with(|c: char| c.is_ascii_digit()) { format!("_{name}") } else { name }
}

/// Adds the unit if it is one of Prometheus's base units, and `_total` to a counter.
pub(super) fn suffixed(mut name: String, field: &Field) -> String {
    let counter = matches!(field.role, Role::Counter { .. });
    if counter && name.ends_with("_total") {
        name.truncate(name.len() - "_total".len());
    }
    let (unit, per_second) = field.unit.strip_suffix("/s").map_or((field.unit.as_str(), false), |unit| (unit, true));
    let unit = match unit {
        "bytes" | "B" => "bytes",
        "s" | "seconds" => "seconds",
        "%" => "percent",
        "W" => "watts",
        "J" => "joules",
        "V" => "volts",
        "A" => "amperes",
        "Hz" => "hertz",
        "°C" | "degC" | "celsius" => "celsius",
        _ => "",
    };
    if !unit.is_empty() && !name.split('_').any(|word| word == unit) {
        name = format!("{name}_{unit}");
    }
    if per_second && !name.ends_with("_per_second") {
        name.push_str("_per_second");
    }
    if counter { name + "_total" } else { name }
}

/// The label of a key field, unless another key has taken that name: [`Namer`](super::Namer) knows.
pub fn label_name(key: &str) -> String {
    let name = snake(key);
    if name.starts_with(|c: char| c.is_ascii_digit()) || name.starts_with("__") { format!("key_{name}") } else { name }
}

pub(super) fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// `MemFree` gives `mem_free`, and `Active(anon)` gives `active_anon`.
pub(super) fn snake(name: &str) -> String {
    let (mut out, mut last) = (String::new(), '_');
    for c in name.trim_matches(|c| !is_word(c)).chars() {
        if last.is_ascii_lowercase() && c.is_ascii_uppercase() {
            out.push('_');
        }
        out.push(if is_word(c) { c.to_ascii_lowercase() } else { '_' });
        last = c;
    }
    if out.is_empty() { format!("x{}", hash(name)) } else { out }
}

/// Eight hex digits that are the same on every host and in every version.
pub fn hash(text: &str) -> String {
    format!("{:08x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 32)
}

/// A label's value as it stands between quotes on a scrape page or in PromQL.
pub fn escape(value: &str) -> Cow<'_, str> {
    if !value.contains(['\\', '"', '\n']) {
        return value.into();
    }
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").into()
}

/// For a format that cannot hold all text: `None` if `text` fits, else `text` with `_` for each character that is not
/// `allowed`, cut to `most` bytes, and ending in a hash of the original.
///
/// The hash is always there, because the name that it would merge with may pass through another relay, or come after
/// a restart.
pub fn rewritten(text: &str, most: usize, allowed: impl Fn(char) -> bool) -> Option<String> {
    if text.len() <= most && text.chars().all(&allowed) {
        return None;
    }
    let plain: String = text.chars().map(|c| if allowed(c) { c } else { '_' }).collect();
    Some(format!("{}_{}", &plain[..plain.floor_char_boundary(most.saturating_sub(9))], hash(text)))
}
