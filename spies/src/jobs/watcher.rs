//! Wakes the spy when a cgroup is made, removed or given a process, so that it need not poll.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// The watches on a job's cgroups go by its path, and those on the directories above jobs by none.
type Subject = Option<String>;

/// The files by which a process is moved in, and the one that says whether there is any.
const FILES: [(&str, WatchFlags); 3] =
    [("cgroup.procs", WRITTEN), ("tasks", WRITTEN), ("cgroup.events", WatchFlags::MODIFY)];
const WRITTEN: WatchFlags = WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE);

pub struct Watcher {
    inotify: OwnedFd,
    watches: BTreeMap<Subject, BTreeSet<i32>>,
    notes: Option<i32>,
    /// Whether the kernel has refused a watch.
    pub is_full: bool,
}

/// What has changed.
#[derive(Default)]
pub struct News {
    pub subjects: BTreeMap<Subject, Change>,
    pub has_notes: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Change {
    /// Whether a cgroup was made.
    pub grown: bool,
    /// Whether a process was moved in.
    pub joined: bool,
}

impl Watcher {
    pub fn new(notes: Option<&Path>) -> io::Result<Watcher> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let notes = notes.and_then(|dir| inotify::add_watch(&inotify, dir, WatchFlags::MOVED_TO).ok());
        Ok(Watcher { inotify, watches: BTreeMap::new(), notes, is_full: false })
    }

    /// Watches the directories that `walk` names, in place of those that the subject had.
    pub fn renew<T>(&mut self, subject: Option<&str>, walk: impl FnOnce(&mut dyn FnMut(&Path)) -> T) -> T {
        let mut watches = BTreeSet::new();
        let mut add = |path: &Path, flags| match inotify::add_watch(&self.inotify, path, flags) {
            Ok(watch) => _ = watches.insert(watch),
            Err(error) => self.is_full |= error == Errno::NOSPC,
        };
        let result = walk(&mut |dir| {
            add(dir, WatchFlags::CREATE | WatchFlags::DELETE);
            // Not the whole directory, since `memory.events` may change a hundred times a second.
            for (file, flags) in FILES.into_iter().filter(|_| subject.is_some()) {
                add(&dir.join(file), flags);
            }
        });
        let subject = subject.map(String::from);
        let before = self.watches.remove(&subject).unwrap_or_default();
        self.watches.extend((!watches.is_empty()).then_some((subject, watches)));
        for old in before.into_iter().filter(|old| self.watches.values().all(|watches| !watches.contains(old))) {
            _ = inotify::remove_watch(&self.inotify, old);
        }
        result
    }

    pub fn news(&self) -> News {
        let (mut news, mut buffer) = (News::default(), [MaybeUninit::uninit(); 4096]);
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let is_lost = event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let has_grown = is_lost || event.events().contains(ReadFlags::CREATE);
            news.has_notes |= is_lost || Some(event.wd()) == self.notes;
            for (subject, _) in self.watches.iter().filter(|(_, watches)| is_lost || watches.contains(&event.wd())) {
                let change = news.subjects.entry(subject.clone()).or_default();
                change.grown |= has_grown;
                change.joined |= is_lost || event.events().contains(ReadFlags::CLOSE_WRITE);
            }
        }
        news
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
