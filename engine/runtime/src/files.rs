//! Changes to files that survive a crash.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Gives `path` new contents, making its directory if need be. After a crash it has all of the old or all of the new.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = parent(path);
    create_directory(directory)?;
    let temporary = directory.join(format!(".{:016x}.tmp", fastrand::u64(..)));
    let mut file = File::create_new(&temporary)?;
    let placed = file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&temporary, path));
    placed.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    sync_directory(directory)
}

/// Binds or connects to a Unix socket. An address holds 107 bytes, so a longer path goes by way of its open directory.
pub(crate) fn at_socket<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{Mode, OFlags};
    match path.file_name().filter(|_| path.as_os_str().len() > 107) {
        Some(name) => {
            let directory = rustix::fs::open(parent(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            act(&Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name))
        }
        None => act(path),
    }
}

/// The directory that holds `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a directory and those above it, durably.
pub(crate) fn create_directory(directory: &Path) -> io::Result<()> {
    let missing: Vec<_> = directory.ancestors().take_while(|path| !path.exists()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    fs::create_dir_all(directory)?;
    missing.into_iter().try_for_each(|made| sync_directory(parent(made)))
}

/// Makes the names in a directory durable.
pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(directory).and_then(|directory| directory.sync_all()) {
        // Some network file systems cannot do this, and a drop box cannot be opened.
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported | PermissionDenied) => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacing_makes_parents_and_leaves_nothing_else_behind() {
        let top = tempfile::tempdir().unwrap();
        let path = top.path().join("a/b/state");
        replace(&path, b"the first").unwrap();
        replace(&path, b"next").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"next");
        assert!(replace(parent(&path), b"a directory is in the way").is_err());
        assert_eq!(fs::read_dir(top.path().join("a")).unwrap().count(), 1);
    }
}
