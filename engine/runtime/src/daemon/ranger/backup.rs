//! Copies of all that a ranger keeps, but for its credential, its tokens and its own spool.
//!
//! A backup has the layout of the ranger's directory. `state.json` is written last, so one that has it is whole.

use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::LEDGERS;
use super::archive::{GRAPHS, HOSTS, LOG, STATE};
use crate::client::history::stores_in;
use crate::home::{self, Home};
use crate::{Error, files};

/// What a backup has written.
#[derive(Debug)]
pub struct Copied {
    /// The directory of the stores, or with none that of the ranger.
    pub from: PathBuf,
    /// The new files.
    pub files: Vec<PathBuf>,
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(|error| failed("read", path, &error)),
    }
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot {action} {}: {error}", path.display()))
}

/// A store has every user's jobs, so a directory that is made for it is closed to others, as one from `cairn init` is.
fn create_private(directory: &Path) -> Result<(), Error> {
    let parent = files::parent(directory);
    files::create_directory(parent)
        .and_then(|()| fs::DirBuilder::new().recursive(true).mode(0o700).create(directory))
        .and_then(|()| files::sync_directory(parent))
        .map_err(|error| failed("create", directory, &error))
}

fn copy(
    from: &Path,
    stores: Option<&Path>,
    to: &Path,
    progress: impl FnMut(&str, u64, u64),
) -> Result<Vec<PathBuf>, Error> {
    if to.join(STATE).exists() {
        return Err(Error::new(format!("{} exists already, and is not overwritten", to.join(STATE).display())));
    }
    let stored = stores.map(|stores| cairn_store::backup(stores, &to.join(cairn_store::DIRECTORY), progress));
    let mut written = stored.transpose().map_err(Error::new)?.unwrap_or_default();
    // Graphs are only ever added, so those that are listed after this include all that it names.
    let Some(state) = read(&from.join(STATE))? else { return Ok(written) };
    let mut names = vec![PathBuf::from(HOSTS), LOG.into()];
    for directory in [GRAPHS, LEDGERS].into_iter().filter(|it| from.join(it).exists()) {
        let listed = fs::read_dir(from.join(directory)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let listed = listed.map_err(|error| failed("list", &from.join(directory), &error))?.into_iter();
        let is_draft = |name: &std::ffi::OsString| name.as_encoded_bytes().starts_with(b".");
        names
            .extend(listed.map(|it| it.file_name()).filter(|it| !is_draft(it)).map(|it| Path::new(directory).join(it)));
    }
    let contents = names.into_iter().map(|name| (read(&from.join(&name)), name));
    for (bytes, name) in contents.chain([(Ok(Some(state)), STATE.into())]) {
        let (Some(bytes), path) = (bytes?, to.join(name)) else { continue };
        files::replace(&path, &bytes).map_err(|error| failed("write", &path, &error))?;
        written.push(path);
    }
    Ok(written)
}

/// Copies the history and the ranger's state in `dir`, even while they are in use. `progress` is as in
/// [`cairn_store::backup`].
///
/// # Errors
/// If there is neither, `to` has a backup already, or a file cannot be read or written.
pub fn back_up(dir: &Path, to: &Path, progress: impl FnMut(&str, u64, u64)) -> Result<Copied, Error> {
    let home = dir.join(home::RANGER);
    let stores = if home.join(STATE).exists() {
        Some(home.join(cairn_store::DIRECTORY)).filter(|it| it.is_dir())
    } else {
        Some(stores_in(dir)?)
    };
    create_private(to)?;
    let files = copy(&home, stores.as_deref(), to, progress)?;
    let from = stores.unwrap_or(home);
    if files.is_empty() {
        return Err(Error::new(format!("{} has no store to copy", from.display())));
    }
    Ok(Copied { from, files })
}

/// Makes a backup the state of the ranger that next starts in `dir`.
///
/// # Errors
/// If it is not a whole backup of a ranger, or `dir` has a ranger's state already.
pub fn restore(from: &Path, dir: &Path, progress: impl FnMut(&str, u64, u64)) -> Result<Copied, Error> {
    if !from.join(STATE).exists() {
        let why = "it is no backup of a ranger, or was not finished";
        return Err(Error::new(format!("{} has no {STATE}, so {why}", from.display())));
    }
    create_private(dir)?;
    let home = Home::take(dir.join(home::RANGER)).map_err(|error| Error::new(format!("cannot restore: {error}")))?;
    let stores = Some(from.join(cairn_store::DIRECTORY)).filter(|it| it.is_dir());
    let files = copy(from, stores.as_deref(), &home.path, progress)?;
    // Root may be restoring for the daemon's user.
    if rustix::process::geteuid().is_root() {
        let given = fs::metadata(dir).and_then(|owner| give(&home.path, &owner));
        given.map_err(|error| failed("change the owner of", &home.path, &error))?;
    }
    Ok(Copied { from: from.into(), files })
}

fn give(path: &Path, owner: &fs::Metadata) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| give(&entry?.path(), owner))?;
    }
    lchown(path, Some(owner.uid()), Some(owner.gid()))
}
