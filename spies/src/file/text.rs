//! How text is kept as text in a CSV cell. The `file` sink and the `file` spy share these rules.
//!
//! Quotes mark text that would read as a number, a truth value or null. Where quotes cannot, because a spreadsheet
//! would still run a formula or because the cell needs them anyway, an apostrophe goes in front.

const MISSING: [&str; 9] = ["", "na", "n/a", "#n/a", "#na", "<na>", "null", "nan", "\\n"];
const NO_NUMBER: [&str; 10] = ["none", "nil", "-", "-nan", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"];

/// Whether a bare cell is one of the usual ways to write that there is no value.
pub(super) fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Whether a bare cell is null among numbers, though among words it is a word.
pub(super) fn is_no_number(cell: &str) -> bool {
    NO_NUMBER.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// The truth value that a bare cell spells.
pub(super) fn truth(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)].iter().find(|(word, _)| word.eq_ignore_ascii_case(cell)).map(|pair| pair.1)
}

fn needs_apostrophe(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    let numeric = |c: char| c.is_ascii_digit() || c.is_whitespace() || ",.eE+-\u{2212}".contains(c);
    text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@'])
        || (text.contains(',') && text.contains(|c: char| c.is_ascii_digit()) && text.chars().all(numeric))
        || (text.starts_with('[') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
}

/// The text behind the apostrophe, if [`write_csv_text`] would have put that there.
pub(super) fn unguarded(cell: &str) -> Option<&str> {
    cell.strip_prefix('\'').filter(|text| needs_apostrophe(text))
}

/// Appends one cell that no spreadsheet runs, and that the `file` spy reads back as the same text.
pub fn write_csv_text(text: &str, out: &mut Vec<u8>) {
    let plain = text.starts_with(|c: char| c.is_alphabetic() || c == '/' || c == '_')
        && !text.ends_with(char::is_whitespace)
        && !text.contains(|c: char| c.is_control() || ",;\"".contains(c))
        && !is_missing(text)
        && !is_no_number(text)
        && truth(text).is_none();
    if plain {
        return out.extend(text.as_bytes());
    }
    out.extend(if needs_apostrophe(text) { &b"\"'"[..] } else { b"\"" });
    out.extend(text.replace('"', "\"\"").as_bytes());
    out.push(b'"');
}
