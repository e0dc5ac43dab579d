//! A path with `{host}` and `{stream}` in it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use cairn_proto::kind::Problem;

pub(super) const HOST: &str = "{host}";
pub(super) const STREAM: &str = "{stream}";
/// The longest that a name may be in a path. Two of them and a rotated file's stamp fit a file name.
const LONGEST: usize = 96;

pub(super) fn check(path: &str) -> Result<(), Problem> {
    if matches!(path.rsplit('/').next(), Some("" | "." | "..")) || path.contains('\0') {
        return Err(Problem::new("the path must name a file").help("write `-` for standard output"));
    }
    for (start, _) in path.match_indices('{') {
        let end = path[start..].find('}').map_or(path.len(), |length| start + length + 1);
        if ![HOST, STREAM].contains(&&path[start..end]) {
            return Err(Problem::unknown("placeholder", &path[start..end], [HOST, STREAM]).span(start..end));
        }
    }
    Ok(())
}

pub(super) fn fill(out: &Path, path: &str, host: &str, stream: &str) -> PathBuf {
    out.join(path.replace(HOST, &safe(host)).replace(STREAM, &safe(stream)))
}

/// Escapes a name as in a URL, so that it cannot leave its directory and no two names share a file.
pub(in crate::sinks) fn safe(name: &str) -> String {
    let mut safe = String::new();
    for (at, byte) in name.bytes().enumerate() {
        if byte.is_ascii_alphanumeric() || byte == b'_' || (at > 0 && b".-".contains(&byte)) {
            safe.push(byte.into());
        } else {
            let _ = write!(safe, "%{byte:02X}");
        }
    }
    if safe.is_empty() || safe.len() > LONGEST {
        safe.truncate(LONGEST - 18);
        let _ = write!(safe, "%%{:016x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()));
    }
    safe
}
