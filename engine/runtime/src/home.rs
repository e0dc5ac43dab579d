//! A daemon's own directory under `--dir`, and how a client on the same host finds it.

use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::files;

pub(crate) const RANGER: &str = "ranger";
pub(crate) const RUN: &str = "run";
pub(crate) const PATROLS: &str = "patrols";
/// Where applications reach a patrol.
pub(crate) const SOCKET: &str = "socket";
/// Where the relative paths of a daemon's sinks start.
pub(crate) const OUT: &str = "out";
const LOCK: &str = "lock";
const ADDRESS: &str = "address";

/// A directory that this process alone uses, until it ends.
pub(crate) struct Home {
    pub path: PathBuf,
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HomeError {
    #[error("another process uses {0}")]
    InUse(PathBuf),
    #[error("cannot use {0}: {1}")]
    Unusable(PathBuf, std::io::Error),
}

impl Home {
    pub fn take(path: PathBuf) -> Result<Home, HomeError> {
        let open = || File::options().create(true).append(true).open(path.join(LOCK));
        let file = files::create_directory(&path).and_then(|()| open());
        let file = file.map_err(|error| HomeError::Unusable(path.clone(), error))?;
        // A client that looks whether a daemon runs holds the lock for a moment.
        for _ in 0..5 {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                // Some cluster file systems have no locks.
                Ok(()) | Err(TryLockError::Error(_)) => {
                    _ = fs::remove_file(path.join(ADDRESS));
                    return Ok(Home { path, _lock: file });
                }
            }
        }
        Err(HomeError::InUse(path))
    }

    /// Tells clients on this host where to connect.
    pub fn publish(&self, address: SocketAddr) -> Result<(), HomeError> {
        let path = self.path.join(ADDRESS);
        files::replace(&path, format!("{address}\n").as_bytes()).map_err(|error| HomeError::Unusable(path, error))
    }
}

/// The address of the daemon whose directory is `path`, if it runs.
pub(crate) fn published(path: &Path) -> Option<String> {
    let abandoned = File::open(path.join(LOCK)).ok()?.try_lock_shared().is_ok();
    fs::read_to_string(path.join(ADDRESS)).ok().filter(|_| !abandoned).map(|address| address.trim().into())
}

/// This host's name as Slurm has it: up to the first dot.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
}
