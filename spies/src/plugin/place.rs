//! What a node lends to a spy or sink that runs programs or waits for input.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::kind::{Key, Problem};
use cairn_proto::text::printable;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::SpyError;

/// Where a spy is being built.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// The programs that it may run.
    pub plugins: Plugins,
    /// Raised when it is switched off.
    pub stop: Stop,
    /// Where the hooks of jobs call, in a daemon.
    pub desk: Option<crate::jobs::Desk>,
}

/// The programs that a node lets a graph run. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plugins {
    /// The directories that hold them.
    pub dirs: Vec<PathBuf>,
    /// Whether any other will do too, as for a command that the user gave.
    pub any: bool,
}

impl Plugins {
    /// The reference entry of `program`.
    pub const PROGRAM: Key =
        Key::required("program", "The name of a program in a directory of `--allow-exec`, or its full path there.");
    /// That of `args`.
    pub const ARGS: Key = Key::optional("args", "none", "A list of its arguments. No shell reads them.");

    /// What is wrong with those two keys on any host.
    pub fn check_keys(program: &str, args: &[String]) -> Vec<Problem> {
        let mut problems = Vec::new();
        if program.is_empty() || program.contains('\0') || Path::new(program).file_name().is_none() {
            problems.push(Problem::new("this is not the name of a program").under("program"));
        } else if program.contains(" -") {
            problems.push(
                Problem::new("this is a command line").help("give the arguments as a list in `args`").under("program"),
            );
        }
        problems.extend(
            args.iter()
                .any(|arg| arg.contains('\0'))
                .then(|| Problem::new("an argument cannot hold a NUL").under("args")),
        );
        problems
    }

    /// Where `program` may be. It looks at no file.
    ///
    /// # Errors
    /// Names the flag that would allow it.
    pub fn places(&self, program: &str) -> Result<Vec<PathBuf>, String> {
        let (path, is_bare) = (Path::new(program), !program.contains('/'));
        let inside = |dir: &PathBuf| {
            if is_bare { Some(dir.join(path)) } else { (path.parent() == Some(dir)).then(|| path.into()) }
        };
        let mut places: Vec<_> = self.dirs.iter().filter_map(inside).collect();
        if self.any {
            places.push(Path::new(".").join(path));
            let dirs = std::env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
            places.extend(std::env::split_paths(&dirs).filter(|dir| dir.is_absolute()).map(|dir| dir.join(path)));
        }
        if places.is_empty() {
            let why = "start it with --allow-exec DIR, and name a program that lies directly in DIR";
            return Err(format!("this node does not let a graph run {}; to allow it, {why}", printable(program)));
        }
        Ok(places)
    }

    /// The file to run.
    ///
    /// # Errors
    /// If it is not allowed or not there, or if other users could have changed it.
    pub fn find(&self, program: &str) -> Result<PathBuf, SpyError> {
        let places = self.places(program).map_err(SpyError::Failed)?;
        let Some(path) = places.iter().find(|path| path.is_file()) else {
            return Err(SpyError::Unsupported(format!("there is no program {}", places[0].display())));
        };
        let me = rustix::process::geteuid().as_raw();
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        for part in [path.parent(), real.parent(), Some(&real)].into_iter().flatten().filter(|_| !self.any) {
            if part.metadata().is_ok_and(|file| file.mode() & 0o022 != 0 || ![0, me].contains(&file.uid())) {
                let why = "it must belong to root or to this daemon's user, and be writable by no one else";
                return Err(SpyError::Failed(format!("other users could change {}; {why}", part.display())));
            }
        }
        Ok(path.clone())
    }
}

/// A flag that wakes a thread which waits for input. The default one is never raised.
#[derive(Clone, Debug, Default)]
pub struct Stop(Option<Arc<OwnedFd>>);

impl Stop {
    /// One that is not raised.
    pub fn new() -> std::io::Result<Stop> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
        Ok(Stop(Some(Arc::new(eventfd(0, flags)?))))
    }

    /// One that a single lowering clears, however often it has been raised.
    pub(crate) fn bell() -> std::io::Result<Stop> {
        Ok(Stop(Some(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))))
    }

    pub(crate) fn as_fd(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    /// It stays raised until it has been lowered as many times.
    pub fn raise(&self) {
        self.0.iter().for_each(|flag| _ = rustix::io::write(flag, &1_u64.to_ne_bytes()));
    }

    /// Undoes one raising.
    pub fn lower(&self) {
        self.0.iter().for_each(|flag| _ = rustix::io::read(flag, &mut [0; 8]));
    }

    /// Waits until one of `inputs` can be read, the time is up, or the flag is raised. Says whether it is.
    pub(crate) fn wait<'a>(&'a self, inputs: impl IntoIterator<Item = BorrowedFd<'a>>, most: Option<Duration>) -> bool {
        let all = self.0.iter().map(|flag| flag.as_fd()).chain(inputs);
        let mut watched: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        _ = poll(&mut watched, most.and_then(|most| Timespec::try_from(most).ok()).as_ref());
        self.0.is_some() && !watched[0].revents().is_empty()
    }
}
