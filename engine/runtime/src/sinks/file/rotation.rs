//! Moves a full file aside under the time of its rotation, and removes the oldest of those.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::files;

const STAMP: &str = "%Y%m%dT%H%M%S.%6fZ";

#[derive(Clone, Copy)]
pub(super) struct Rotation {
    pub size: Option<u64>,
    pub age: Option<Duration>,
    pub keep: Option<usize>,
}

/// `path` with `mark` before its extension, so that the same programs still open it.
pub(super) fn marked(path: &Path, mark: &str) -> PathBuf {
    let mut name = OsString::from(path.file_stem().unwrap_or_default());
    name.push(mark);
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}

fn stamped(path: &Path, stamp: Timestamp) -> PathBuf {
    marked(path, &format!(".{}", stamp.strftime(STAMP)))
}

/// When each rotated file of `path` was moved aside, oldest first.
fn stamps(path: &Path) -> io::Result<Vec<Timestamp>> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let stamp = |name: OsString| {
        let text = name.to_str()?.strip_prefix(&*stem)?.strip_prefix('.')?.split_inclusive('Z').next()?;
        let stamp = Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%dT%H%M%S.%fZ", text).ok()?).ok()?;
        (stamped(path, stamp).file_name()? == name).then_some(stamp)
    };
    let mut stamps: Vec<_> = fs::read_dir(files::parent(path))?.filter_map(|e| stamp(e.ok()?.file_name())).collect();
    stamps.sort_unstable();
    Ok(stamps)
}

/// Gives the file's new name and its stamp. `last` is the stamp of the one before, if that is known.
pub(super) fn rotate(path: &Path, last: Option<Timestamp>) -> io::Result<(PathBuf, Timestamp)> {
    let mut last = if last.is_some() { last } else { stamps(path)?.pop() };
    loop {
        // Names stay in order even if the clock steps back.
        let next = last.and_then(|last| last.checked_add(Duration::from_micros(1)).ok());
        let stamp = Timestamp::now().max(next.unwrap_or(Timestamp::MIN));
        let aside = stamped(path, stamp);
        if !aside.exists() {
            return fs::rename(path, &aside).map(|()| (aside, stamp));
        }
        last = Some(stamp);
    }
}

pub(super) fn prune(path: &Path, keep: usize) -> io::Result<()> {
    stamps(path)?.into_iter().rev().skip(keep).try_for_each(|stamp| fs::remove_file(stamped(path, stamp)))
}
