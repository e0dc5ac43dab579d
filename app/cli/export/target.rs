//! Where an export goes. A file is written under a hidden name, and gets its own only when it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, ensure};
use tempfile::TempPath;

use super::shown;

pub type Out = BufWriter<Box<dyn Write + Send>>;

/// Every hidden name that has been used.
static DRAFTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Removes what is unfinished, for a process that has to exit while it waits for the ranger.
pub fn abandon() {
    DRAFTS.lock().iter().flat_map(|drafts| drafts.iter()).for_each(|draft| _ = fs::remove_file(draft));
}

/// Whether this is standard output, a pipe or a device, which is written to and never replaced.
pub fn is_stream(path: &Path) -> bool {
    let is_descriptor = ["/dev/stdout", "/dev/fd", "/proc/self/fd"].iter().any(|start| path.starts_with(start));
    path == Path::new("-") || is_descriptor || fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir())
}

/// One output. If it is dropped before it is published, nothing is left of it.
pub struct Target {
    path: PathBuf,
    /// `None` for a stream.
    draft: Option<TempPath>,
    force: bool,
}

impl Target {
    /// `stores` is the directory of history itself, if that is on this host.
    pub fn begin(path: &Path, force: bool, stores: Option<&Path>) -> anyhow::Result<Target> {
        if is_stream(path) {
            return Ok(Target { path: path.into(), draft: None, force });
        }
        ensure!(!path.is_dir(), "{} is a directory", shown(path));
        ensure!(force || path.symlink_metadata().is_err(), "{} exists; pass --force to replace it", shown(path));
        // A link stays, and what it points at is replaced.
        let path = path.is_symlink().then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.into());
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let among_stores =
            stores.and_then(|stores| Some(stores.canonicalize().ok()? == directory.canonicalize().ok()?));
        ensure!(among_stores != Some(true), "{} holds history itself; export to another place", shown(directory));
        // SQLite would apply what is in these to the new file.
        for journal in ["-wal", "-journal"] {
            let mut name = path.clone().into_os_string();
            name.push(journal);
            let unsettled = fs::metadata(&name).is_ok_and(|it| it.len() > 0);
            ensure!(!unsettled, "{} shows that a database there is in use; close it first", shown(name.as_ref()));
        }
        let mut drafts = tempfile::Builder::new();
        drafts.prefix(".cairn-export-").permissions(Permissions::from_mode(0o666));
        // The error's own text has the hidden name.
        let draft = drafts.tempfile_in(directory).map_err(|error| io::Error::from(error.kind()));
        let draft = draft.with_context(|| format!("cannot make a file in {}", shown(directory)))?;
        DRAFTS.lock().into_iter().for_each(|mut drafts| drafts.push(draft.path().into()));
        if let Ok(old) = fs::metadata(&path) {
            draft.as_file().set_permissions(Permissions::from_mode(old.permissions().mode() | 0o600))?;
        }
        Ok(Target { draft: Some(draft.into_temp_path()), path, force })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where it is while it is written.
    pub fn draft(&self) -> &Path {
        self.draft.as_deref().unwrap_or(&self.path)
    }

    pub fn open(&self) -> io::Result<Out> {
        let out: Box<dyn Write + Send> = match self.path == Path::new("-") {
            true => Box::new(io::stdout()),
            false => Box::new(File::options().append(true).open(self.draft())?),
        };
        Ok(BufWriter::with_capacity(1 << 16, out))
    }

    pub fn sync(&self) -> anyhow::Result<()> {
        let synced = self.draft.iter().try_for_each(|draft| File::open(draft)?.sync_all());
        synced.with_context(|| format!("cannot export to {}", shown(&self.path)))
    }

    pub fn publish(self) -> anyhow::Result<()> {
        let Some(draft) = self.draft else { return Ok(()) };
        let named = if self.force { draft.persist(&self.path) } else { draft.persist_noclobber(&self.path) };
        named.map_err(|failure| failure.error).with_context(|| format!("cannot export to {}", shown(&self.path)))
    }
}

/// A directory for targets. If it had to be made, it is removed again unless it is kept.
pub struct Directory(Option<PathBuf>);

impl Directory {
    pub fn make(path: &Path) -> anyhow::Result<Directory> {
        if path.is_dir() {
            return Ok(Directory(None));
        }
        fs::create_dir(path).with_context(|| format!("cannot make the directory {}", shown(path)))?;
        Ok(Directory(Some(path.into())))
    }

    pub fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        _ = self.0.as_ref().map(fs::remove_dir);
    }
}
