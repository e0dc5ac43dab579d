//! The file that holds the last checkpoint of a sink that cannot keep it with its data.
//!
//! It is the magic, a version byte, the checkpoint, and a little-endian XXH3-64 of all that.

use std::io::ErrorKind;
use std::path::Path;
use std::{fs, io};

use xxhash_rust::xxh3::xxh3_64;

use crate::files;

const MAGIC: &[u8] = b"cairn-ledger";
const VERSION: u8 = 1;

pub(super) fn write(path: &Path, checkpoint: &[u8]) -> Result<(), String> {
    let mut bytes = [MAGIC, &[VERSION], checkpoint].concat();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    files::replace(path, &bytes).map_err(|error| format!("cannot write the ledger {}: {error}", path.display()))
}

/// The checkpoint, if there is one. A ledger that cannot be understood is set aside.
pub(super) fn read(path: &Path) -> Result<Option<Vec<u8>>, String> {
    let failed = |error: io::Error| format!("cannot read the ledger {}: {error}", path.display());
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(failed)?,
    };
    let flaw = match parse(&bytes) {
        Ok(checkpoint) => return Ok(Some(checkpoint.to_vec())),
        Err(flaw) => flaw,
    };
    let aside = path.with_added_extension(format!("unread-{:016x}", xxh3_64(&bytes)));
    fs::rename(path, &aside).map_err(failed)?;
    tracing::error!(
        "the ledger {} {flaw}, and is now {}; its sink starts afresh, and may repeat records",
        path.display(),
        aside.display()
    );
    Ok(None)
}

fn parse(bytes: &[u8]) -> Result<&[u8], &'static str> {
    const DAMAGED: &str = "is damaged";
    let (&version, rest) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first).ok_or(DAMAGED)?;
    if version > VERSION {
        return Err("comes from a newer version of Cairn");
    }
    let (checkpoint, sum) = rest.split_last_chunk::<8>().ok_or(DAMAGED)?;
    (xxh3_64(&bytes[..bytes.len() - 8]).to_le_bytes() == *sum).then_some(checkpoint).ok_or(DAMAGED)
}
