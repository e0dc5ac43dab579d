//! Copies of stores that are in use.

use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::backup::Backup;

use crate::{Error, Result, format, history};

const PAGES_AT_A_TIME: i32 = 1024;

/// Copies each store in `directory` into `to`, as of one moment, and gives the new files. `progress` gets each store's
/// name, the pages that are done and their number.
///
/// # Errors
/// If `to` has a store of the same name, or a file cannot be read or written. No part of a copy is left.
pub fn backup(directory: &Path, to: &Path, mut progress: impl FnMut(&str, u64, u64)) -> Result<Vec<PathBuf>> {
    let (stores, mut copies) = (history::files(directory)?, Vec::new());
    if let Some(taken) = stores.iter().map(|(name, _)| to.join(format!("{name}.db"))).find(|copy| copy.exists()) {
        return Err(Error(format!("{} exists already, and a backup overwrites nothing", taken.display())));
    }
    for (name, path) in stores {
        let (copy, partial) = (to.join(format!("{name}.db")), to.join(format!("{name}.db.partial")));
        let io = |error: std::io::Error| Error(error.to_string());
        let mut write = || {
            let Some(source) = format::open_to_read(&path)? else { return Ok(false) };
            std::fs::create_dir_all(to).map_err(io)?;
            _ = std::fs::remove_file(&partial);
            let mut target = Connection::open(&partial)?;
            // The reader's open transaction keeps the source still, so the copy never has to start again.
            let backup = Backup::new(&source, &mut target)?;
            while backup.step(PAGES_AT_A_TIME)? != rusqlite::backup::StepResult::Done {
                let pages = backup.progress();
                progress(
                    &name,
                    (pages.pagecount - pages.remaining).unsigned_abs().into(),
                    pages.pagecount.unsigned_abs().into(),
                );
            }
            drop(backup);
            target.close().map_err(|(_, error)| error)?;
            std::fs::rename(&partial, &copy).and_then(|()| std::fs::File::open(&copy)?.sync_all()).map_err(io)?;
            _ = std::fs::File::open(to).and_then(|directory| directory.sync_all());
            Result::Ok(true)
        };
        let written = write().inspect_err(|_| _ = std::fs::remove_file(&partial));
        if written.map_err(|why| Error(format!("cannot copy {} to {}: {why}", path.display(), copy.display())))? {
            copies.push(copy);
        }
    }
    Ok(copies)
}
