//! The directory in which traced processes meet the `io` spies of one daemon, and the wishes that they read there.
//!
//! A wish is a lease on the monotonic clock, so a daemon that is killed leaves no process recording events for ever.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cairn_proto::Mono;
use serde::Deserialize;

use crate::clock;

/// What a wish for a level outlasts two intervals by.
const SLACK: Duration = Duration::from_secs(5);
/// The same for the wish to read. A process that ends while its patrol restarts must leave its counters behind.
const GRACE: Duration = Duration::from_secs(60);
/// How long the file of an ended process stays after it is read. Spies open one by one, and a later one needs it too.
const KEPT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Counters,
    Events,
}

/// The directory of the daemon that listens at `socket`.
pub fn directory_of(socket: &Path) -> PathBuf {
    socket.with_added_extension("io")
}

#[derive(Default)]
struct Reader {
    wish: Option<(Level, u64)>,
    /// The files whose last counters it has emitted, and when.
    finished: HashMap<OsString, Mono>,
}

#[derive(Default)]
struct Room {
    read_until: u64,
    readers: HashMap<u64, Reader>,
}

fn rooms() -> MutexGuard<'static, HashMap<PathBuf, Room>> {
    static ROOMS: LazyLock<Mutex<HashMap<PathBuf, Room>>> = LazyLock::new(Mutex::default);
    ROOMS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One spy's place there. Dropping it withdraws the spy's wish.
pub struct Seat {
    pub dir: PathBuf,
    id: u64,
    level: Option<Level>,
}

impl Seat {
    pub fn take(dir: PathBuf, level: Option<Level>) -> Seat {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let seat = Seat { dir, id: NEXT.fetch_add(1, Ordering::Relaxed), level };
        seat.with(|_| ());
        seat
    }

    fn with<T>(&self, work: impl FnOnce(&mut Reader) -> T) -> T {
        work(rooms().entry(self.dir.clone()).or_default().readers.entry(self.id).or_default())
    }

    /// Renews the leases for a spy that is read at this interval.
    pub fn renew(&self, interval: Duration) -> io::Result<()> {
        let after = |margin: Duration| clock::mono().0.saturating_add((interval * 2 + margin).as_nanos() as u64);
        self.with(|reader| reader.wish = self.level.map(|level| (level, after(SLACK))));
        let mut rooms = rooms();
        let room = rooms.entry(self.dir.clone()).or_default();
        room.read_until = room.read_until.max(after(GRACE));
        publish(&self.dir, room)
    }

    pub fn has_finished(&self, name: &OsString) -> bool {
        self.with(|reader| reader.finished.contains_key(name))
    }

    /// Notes the files of ended processes that this spy has read, and removes those that all spies have.
    pub fn finish(&self, names: HashSet<OsString>, now: Mono) {
        self.with(|reader| {
            let since = |name: &OsString| (name.clone(), reader.finished.get(name).copied().unwrap_or(now));
            reader.finished = names.iter().map(since).collect();
        });
        let done: Vec<_> = {
            let rooms = rooms();
            let readers = || rooms.get(&self.dir).into_iter().flat_map(|room| room.readers.values());
            let is_done = |name: &OsString| {
                let first = readers().map(|reader| reader.finished.get(name)).min().flatten();
                first.is_some_and(|&first| now.since(first) >= KEPT)
            };
            names.into_iter().filter(is_done).collect()
        };
        done.iter().for_each(|name| _ = fs::remove_file(self.dir.join(name)));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(room) = rooms().get_mut(&self.dir)
            && room.readers.remove(&self.id).is_some_and(|reader| reader.wish.is_some())
        {
            // If this fails, the lease runs out.
            _ = publish(&self.dir, room);
        }
    }
}

fn publish(dir: &Path, room: &Room) -> io::Result<()> {
    static BOOT: LazyLock<Vec<u8>> = LazyLock::new(|| fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    let until = |level| {
        let wishes = room.readers.values().filter_map(|reader| reader.wish);
        wishes.filter(|wish| wish.0 == level).map(|wish| wish.1).max().unwrap_or(0)
    };
    let mut control = [room.read_until, until(Level::Events), until(Level::Counters)].map(u64::to_ne_bytes).concat();
    control.extend(BOOT.iter().take(36));
    control.resize(64, 0);
    open_control(dir)?.write_all_at(&control, 0)
}

/// Any user may add a file to the directory, and none but the daemon's may list it.
fn open_control(dir: &Path) -> io::Result<File> {
    const SHARED: u32 = 0o1733;
    let (me, path) = (rustix::process::geteuid().as_raw(), dir.join("control"));
    match DirBuilder::new().mode(0o700).create(dir) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let found = dir.symlink_metadata()?;
    if !found.is_dir() || found.uid() != me {
        return Err(io::Error::other("it is not a directory of this daemon's user"));
    }
    let is_own = |file: fs::Metadata| file.is_file() && file.uid() == me && file.nlink() == 1;
    let is_there = path.symlink_metadata().is_ok_and(is_own);
    if !is_there {
        _ = fs::remove_file(&path);
    }
    let file = File::options().write(true).create_new(!is_there).custom_flags(libc::O_NOFOLLOW).open(&path)?;
    if !is_there || found.mode() & 0o7777 != SHARED {
        file.set_permissions(Permissions::from_mode(0o644))?;
        fs::set_permissions(dir, Permissions::from_mode(SHARED))?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_waits_for_a_spy_that_opens_after_another_has_read_it() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a.live");
        fs::write(&path, "").unwrap();
        let stays_after = |seat: &Seat, seconds: u64| {
            seat.finish(["a.live".into()].into(), Mono(seconds * 1_000_000_000));
            path.exists()
        };
        let early = Seat::take(dir.path().into(), None);
        assert!(stays_after(&early, 10));
        let late = Seat::take(dir.path().into(), None);
        assert!(stays_after(&early, 20));
        assert!(!stays_after(&late, 21));
    }
}
