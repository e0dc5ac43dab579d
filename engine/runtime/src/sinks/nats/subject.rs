//! A subject with `{stream}` and `{host}` in it.

use std::fmt::Write;

use cairn_proto::kind::Problem;

const HOST: &str = "{host}";
const STREAM: &str = "{stream}";
/// With these two bounds a subject fits the 4,096 bytes that a server allows the first line of a message.
const LONGEST_TEMPLATE: usize = 128;
const LONGEST_NAME: usize = 160;

pub(super) fn check(template: &str) -> Result<(), Problem> {
    for (start, _) in template.match_indices('{') {
        let end = template[start..].find('}').map_or(template.len(), |length| start + length + 1);
        if ![HOST, STREAM].contains(&&template[start..end]) {
            return Err(Problem::unknown("placeholder", &template[start..end], [HOST, STREAM]).span(start..end));
        }
    }
    let odd = |(_, c): &(usize, char)| c.is_whitespace() || c.is_control() || "*>".contains(*c);
    if let Some((at, c)) = template.char_indices().find(odd) {
        return Err(Problem::new(format!("a subject to publish on cannot hold {c:?}")).span(at..at + c.len_utf8()));
    }
    let flaw = if template.split('.').any(str::is_empty) {
        "each part of a subject, between its dots, needs some text".into()
    } else if template.starts_with('$') {
        "subjects that start with `$` belong to the server".into()
    } else if template.len() > LONGEST_TEMPLATE {
        format!("the subject is longer than {LONGEST_TEMPLATE} bytes")
    } else {
        return Ok(());
    };
    Err(Problem::new(flaw))
}

pub(super) fn fill(template: &str, stream: &str, host: &str) -> String {
    template.replace(STREAM, &token(stream)).replace(HOST, &token(host))
}

/// The pattern that matches every subject of the template.
pub(super) fn pattern(template: &str) -> String {
    template.split('.').map(|part| if part.contains('{') { "*" } else { part }).collect::<Vec<_>>().join(".")
}

/// Escapes a name as in a URL, so that it is one token, is no wildcard, and differs from that of any other name.
fn token(name: &str) -> String {
    let mut token = String::new();
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || b"_-".contains(&byte) {
            token.push(byte.into());
        } else {
            _ = write!(token, "%{byte:02X}");
        }
    }
    if token.is_empty() || token.len() > LONGEST_NAME {
        token.truncate(LONGEST_NAME - 18);
        _ = write!(token, "%%{:016x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()));
    }
    token
}
