//! The thread that makes a spool's writes durable. It sleeps for as long as nothing is new.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::files;

/// How long writes gather before they are synced.
const DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Work {
    written: BTreeSet<PathBuf>,
    /// Segments whose entries were copied to others. They go once the copies are safe.
    replaced: Vec<PathBuf>,
    stop: bool,
}

impl Work {
    fn is_empty(&self) -> bool {
        self.written.is_empty() && self.replaced.is_empty()
    }

    fn perform(&self, directory: &Path) -> io::Result<()> {
        let gone = |error: io::Error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) };
        let synced = self.written.iter().map(|path| File::open(path).and_then(|file| file.sync_data()).or_else(gone));
        // One bad file must not keep the others from being synced.
        let results: Vec<_> = synced.chain([files::sync_directory(directory)]).collect();
        results.into_iter().collect::<io::Result<()>>()?;
        self.replaced.iter().try_for_each(|path| fs::remove_file(path).or_else(gone))
    }
}

#[derive(Default)]
struct Shared {
    work: Mutex<Work>,
    changed: Condvar,
}

impl Shared {
    fn work(&self) -> MutexGuard<'_, Work> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next(&self) -> Work {
        let work = self.changed.wait_while(self.work(), |work| work.is_empty() && !work.stop);
        let work = work.unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_timeout_while(work, DELAY, |work| !work.stop);
        std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn run(&self, directory: &Path) {
        // The directory and those above it may be new. One that cannot be synced is most likely not.
        directory.ancestors().for_each(|path| drop(files::sync_directory(files::parent(path))));
        let mut failing = false;
        loop {
            let work = self.next();
            let result = if work.is_empty() { Ok(()) } else { work.perform(directory) };
            if let (Err(error), false) = (&result, std::mem::replace(&mut failing, result.is_err())) {
                tracing::warn!("cannot sync {}, so a power cut may lose what it holds: {error}", directory.display());
            }
            if work.stop {
                return;
            }
        }
    }
}

/// Dropping it finishes its work.
pub(super) struct Syncer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Syncer {
    pub fn start(directory: PathBuf) -> io::Result<Syncer> {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("cairn-spool".into()).spawn(move || theirs.run(&directory))?;
        Ok(Syncer { shared, thread: Some(thread) })
    }

    fn add(&self, change: impl FnOnce(&mut Work)) {
        let mut work = self.shared.work();
        if work.is_empty() {
            self.shared.changed.notify_one();
        }
        change(&mut work);
    }

    pub fn written(&self, path: PathBuf) {
        self.add(|work| _ = work.written.insert(path));
    }

    /// Deletes a file once all that has been written so far is safe.
    pub fn replaced(&self, path: PathBuf) {
        self.add(|work| work.replaced.push(path));
    }

    pub fn deleted(&self, path: &Path) {
        self.shared.work().written.remove(path);
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        self.shared.work().stop = true;
        self.shared.changed.notify_one();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
