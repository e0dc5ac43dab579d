//! The thread that makes a worker's calls on its sink, and starts again after each failure.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use cairn_core::sink::{Notes, Sink, SinkError};
use cairn_proto::text::printable;

use super::{Event, Job, Shared, ledger};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The most messages that are remembered so as not to repeat them.
const REMEMBERED_FAILURES: usize = 64;

/// Why a runner is done with one sink.
enum Stop {
    Failed(String),
    Replaced,
    Closed,
    Disowned,
}

pub(super) struct Runner<'a> {
    shared: &'a Shared,
    number: u64,
    pause: Duration,
    /// The last checkpoint that is known to be in a transactional sink.
    stored: Option<Vec<u8>>,
}

impl Runner<'_> {
    pub(super) fn run(shared: &Shared, number: u64) {
        let mut runner = Runner { shared, number, pause: FIRST_PAUSE, stored: None };
        loop {
            let last_try = shared.state().closing;
            let mut sink = None;
            let Err(stop) = runner.serve(&mut sink);
            if let Stop::Failed(why) = &stop {
                runner.report(why.clone());
                if let Some(sink) = &mut sink {
                    runner.salvage(sink.as_mut());
                }
            }
            let closed = runner.call(move || {
                drop(sink);
                Ok(())
            });
            match (stop, closed) {
                (Stop::Closed | Stop::Disowned, _) | (_, Err(Stop::Disowned)) => return,
                (Stop::Replaced, _) => _ = shared.state().switch(),
                (Stop::Failed(_), _) => {
                    if !runner.rest() && last_try {
                        return;
                    }
                }
            }
        }
    }

    /// Makes a call that may fail, panic or hang. If it returns `Ok`, this runner still owns the queue.
    fn call<T>(&self, call: impl FnOnce() -> Result<T, SinkError>) -> Result<T, Stop> {
        let mark = |calling| {
            let mut state = self.shared.state();
            (state.owner == self.number).then(|| state.calling = calling).ok_or(Stop::Disowned)
        };
        mark(Some(Instant::now()))?;
        let result = catch_unwind(AssertUnwindSafe(|| call().map_err(|error| error.to_string())));
        mark(None)?;
        let panicked = |panic: Box<_>| Err(format!("the sink panicked: {}", crate::panic_text(&*panic)));
        result.unwrap_or_else(panicked).map_err(Stop::Failed)
    }

    fn with_ledger<T: Default>(&self, work: impl FnOnce(&Path) -> Result<T, String>) -> Result<T, Stop> {
        let Some(path) = &self.shared.ledger else { return Ok(T::default()) };
        self.call(|| {
            let path = path.lock().unwrap_or_else(PoisonError::into_inner);
            let owner = self.shared.state().owner == self.number;
            Ok(if owner { work(&path)? } else { T::default() })
        })
    }

    /// Opens a sink and gives it the queue from the front. The caller closes it.
    fn serve(&mut self, slot: &mut Option<Box<dyn Sink>>) -> Result<std::convert::Infallible, Stop> {
        let shared = self.shared;
        let (blueprint, ready) = {
            let state = shared.state();
            if state.ready && matches!(state.jobs.front(), Some(Job::Replace(_))) {
                return Err(Stop::Replaced);
            }
            (state.blueprint.clone(), state.ready)
        };
        let transactional = blueprint.outline.transactional;
        if !ready && !transactional {
            self.ready(self.with_ledger(ledger::read)?);
        }
        let sink = slot.insert(self.call(|| blueprint.build(&shared.site))?);
        if transactional {
            let checkpoint = self.call(|| sink.recover())?;
            self.recovered(checkpoint);
        }

        let (mut given, mut unflushed) = (0, false);
        loop {
            let job = shared.state().jobs.get(given).cloned();
            match job {
                Some(Job::Write(batch)) => {
                    self.call(|| sink.write(&batch))?;
                    (given, unflushed) = (given + 1, true);
                }
                Some(Job::Commit(id, checkpoint)) => {
                    shared.state().in_doubt = transactional;
                    self.commit(sink.as_mut(), &checkpoint)?;
                    // The records are safe, and are not given again even if the ledger fails.
                    self.forget(given);
                    (given, unflushed) = (0, false);
                    if transactional {
                        self.stored = Some(checkpoint.to_vec());
                    } else {
                        self.with_ledger(|path| ledger::write(path, &checkpoint))?;
                    }
                    self.forget(1);
                    self.healthy();
                    (shared.notify)(Event::Committed(id));
                }
                Some(Job::Replace(_)) => {
                    if given > 0 && !transactional {
                        self.commit(sink.as_mut(), &[])?;
                        self.forget(given);
                    }
                    return Err(Stop::Replaced);
                }
                None if std::mem::take(&mut unflushed) => self.call(|| sink.flush())?,
                None => {
                    self.healthy();
                    let woken = shared.changed.wait_while(shared.state(), |s| s.jobs.len() == given && !s.closing);
                    if woken.unwrap_or_else(PoisonError::into_inner).jobs.len() == given {
                        return Err(Stop::Closed);
                    }
                }
            }
        }
    }

    fn commit(&self, sink: &mut dyn Sink, checkpoint: &[u8]) -> Result<(), Stop> {
        let notes = self.call(|| sink.commit(checkpoint).map(|()| sink.notes()))?;
        self.note(notes);
        Ok(())
    }

    /// Counts notes, and logs each reason once.
    fn note(&self, notes: Notes) {
        if notes == Notes::default() {
            return;
        }
        let before = self.shared.state().notes.clone();
        let mut after = before.clone();
        after.merge(notes);
        for (reason, count) in after.iter().filter(|(reason, _)| before.iter().all(|(known, _)| known != *reason)) {
            tracing::warn!("the sink `{}` {} ({count} so far)", self.shared.site.name, printable(reason));
        }
        self.shared.state().notes = after;
    }

    /// Keeps the next sink from repeating what one that has failed got done.
    fn salvage(&self, sink: &mut dyn Sink) {
        if let Ok((settled @ 1.., notes)) = self.call(|| Ok((sink.settled(), sink.notes()))) {
            let mut state = self.shared.state();
            if !state.blueprint.outline.transactional {
                state.skip(settled);
                drop(state);
                self.note(notes);
            }
        }
    }

    /// Takes jobs that are done off the front of the queue.
    fn forget(&self, jobs: usize) {
        let mut state = self.shared.state();
        state.in_doubt = false;
        let done: Vec<Job> = state.jobs.drain(..jobs).collect();
        // Freeing large batches takes time, which the handle must not wait for.
        drop(state);
        drop(done);
    }

    fn ready(&self, checkpoint: Option<Vec<u8>>) {
        if !std::mem::replace(&mut self.shared.state().ready, true) {
            (self.shared.notify)(Event::Ready(checkpoint));
        }
    }

    /// Settles a commit that gave no answer, if a transactional sink turns out to hold it.
    fn recovered(&mut self, found: Option<Vec<u8>>) {
        self.ready(found.clone());
        let mut state = self.shared.state();
        let first = state.jobs.iter().enumerate().find(|(_, job)| !matches!(job, Job::Write(_)));
        let settled = match first {
            Some((at, Job::Commit(id, tried))) if found != self.stored && found.as_deref() == Some(tried) => {
                Some((at, *id)).filter(|_| state.in_doubt)
            }
            _ => None,
        };
        state.in_doubt = false;
        drop(state);
        self.stored = found;
        if let Some((at, id)) = settled {
            self.forget(at + 1);
            self.healthy();
            (self.shared.notify)(Event::Committed(id));
        }
    }

    fn healthy(&mut self) {
        self.pause = FIRST_PAUSE;
        if !std::mem::take(&mut self.shared.state().failures).is_empty() {
            (self.shared.notify)(Event::Recovered);
        }
    }

    fn report(&self, why: String) {
        let mut state = self.shared.state();
        if state.failures.contains(&why) {
            return;
        }
        if state.failures.len() == REMEMBERED_FAILURES {
            state.failures.pop_front();
        }
        state.failures.push_back(why.clone());
        drop(state);
        (self.shared.notify)(Event::Failed(why));
    }

    /// Waits before the next try. Says whether that will be with a replacement.
    fn rest(&mut self) -> bool {
        let shared = self.shared;
        let woken =
            shared.changed.wait_timeout_while(shared.state(), self.pause, |s| s.replacements == 0 && !s.closing);
        let switched = woken.unwrap_or_else(PoisonError::into_inner).0.switch();
        self.pause = if switched { FIRST_PAUSE } else { (self.pause * 2).min(LONGEST_PAUSE) };
        switched
    }
}
