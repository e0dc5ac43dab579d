//! Runs one sink on a thread of its own, so that a slow or hung sink stalls nothing else.
//!
//! The handle appends to a queue that keeps each job until it is committed. One [`Runner`] at a time works through
//! it. A hung runner cannot be stopped, so it is disowned, and another starts again from the front.

mod ledger;
mod runner;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use cairn_core::sink::{Blueprint, Notes, Site};
use cairn_proto::Batch;
use runner::Runner;

/// A call that takes longer than this has hung.
const STALL: Duration = Duration::from_secs(2);
/// How often a sink that is waiting to be replaced is looked at.
const WATCH: Duration = Duration::from_millis(50);

/// What a [`Worker`] reports, in order, from its own thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The last checkpoint. It comes once, and first unless the checkpoint could not be fetched, which is `Failed`.
    Ready(Option<Vec<u8>>),
    /// The commit with this id is safe.
    Committed(u64),
    /// The sink failed, and will be tried again. A message is not repeated until the sink has recovered.
    Failed(String),
    /// The sink that failed, or its replacement, has committed or caught up.
    Recovered,
}

/// The handle of a running sink. No call blocks, and the caller bounds how much is uncommitted.
///
/// Dropping it lets the thread finish what is queued if it can, and does not wait for that.
pub struct Worker(Arc<Shared>);

#[derive(Clone)]
enum Job {
    Write(Batch),
    Commit(u64, Arc<[u8]>),
    Replace(Blueprint),
}

struct Shared {
    site: Site,
    /// Locked while it is in use, so that a disowned runner cannot put an older checkpoint over a newer one.
    ledger: Option<Mutex<PathBuf>>,
    notify: Box<dyn Fn(Event) + Send + Sync>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    blueprint: Blueprint,
    /// Everything since the last commit.
    jobs: VecDeque<Job>,
    /// How many of the jobs are replacements.
    replacements: usize,
    /// The number of the runner that owns the queue.
    owner: u64,
    /// When the owner's present call began.
    calling: Option<Instant>,
    /// Whether the first commit in the queue was tried, and gave no answer.
    in_doubt: bool,
    ready: bool,
    /// What has been reported since the sink last worked.
    failures: VecDeque<String>,
    notes: Notes,
    watched: bool,
    closing: bool,
}

impl State {
    fn stalled(&self) -> Option<Duration> {
        self.calling.map(|since| since.elapsed()).filter(|&taken| taken > STALL)
    }

    /// Takes this many records off the front of the queue.
    fn skip(&mut self, mut records: usize) {
        while records > 0
            && let Some(Job::Write(batch)) = self.jobs.front_mut()
        {
            if records < batch.len() {
                *batch = batch.slice(records..batch.len());
                return;
            }
            records -= batch.len();
            self.jobs.pop_front();
        }
    }

    /// Takes up the next replacement, if there is one. The jobs before it become its own.
    fn switch(&mut self) -> bool {
        let next = self.jobs.iter().position(|job| matches!(job, Job::Replace(_)));
        let Some(Job::Replace(blueprint)) = next.and_then(|at| self.jobs.remove(at)) else { return false };
        self.blueprint = blueprint;
        self.replacements -= 1;
        true
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(Arc<Shared>) + Send + 'static) -> bool {
        let shared = Arc::clone(self);
        let thread = thread::Builder::new().name(format!("sink {}", self.site.name.escape_debug()));
        let spawned = thread.spawn(move || work(shared));
        spawned.map_err(|error| (self.notify)(Event::Failed(format!("cannot start a thread: {error}")))).is_ok()
    }

    /// Disowns each runner that hangs while a replacement waits.
    fn watch(self: Arc<Self>) {
        loop {
            let mut state = self.state();
            if state.replacements == 0 {
                state.watched = false;
                return;
            }
            if state.stalled().is_some() && !state.blueprint.outline.bounded {
                state.switch();
                state.calling = None;
                state.owner += 1;
                let owner = state.owner;
                drop(state);
                tracing::warn!("the sink `{}` has hung, so its replacement takes its records", self.site.name);
                self.spawn(move |shared| Runner::run(&shared, owner));
            } else {
                drop(state);
            }
            thread::sleep(WATCH);
        }
    }
}

impl Worker {
    /// Starts the thread. `ledger` is the file that keeps the checkpoints of a sink that is not transactional.
    pub fn start(
        blueprint: Blueprint,
        site: Site,
        ledger: Option<PathBuf>,
        notify: impl Fn(Event) + Send + Sync + 'static,
    ) -> Worker {
        let state = Mutex::new(State {
            blueprint,
            jobs: VecDeque::new(),
            replacements: 0,
            owner: 0,
            calling: None,
            in_doubt: false,
            ready: false,
            failures: VecDeque::new(),
            notes: Notes::default(),
            watched: false,
            closing: false,
        });
        let (ledger, notify) = (ledger.map(Mutex::new), Box::new(notify));
        let shared = Arc::new(Shared { site, ledger, notify, state, changed: Condvar::new() });
        shared.spawn(|shared| Runner::run(&shared, 0));
        Worker(shared)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.0.state());
        self.0.changed.notify_all();
        result
    }

    /// Queues records.
    pub fn write(&self, batch: Batch) {
        self.write_quietly(batch);
        self.wake();
    }

    /// Queues records, which may wait until [`wake`](Self::wake). Waking a thread costs more than a small batch does.
    pub(crate) fn write_quietly(&self, batch: Batch) {
        self.0.state().jobs.push_back(Job::Write(batch));
    }

    pub(crate) fn wake(&self) {
        self.0.changed.notify_all();
    }

    /// Queues a commit of all that came before. [`Event::Committed`] gives `id` back.
    pub fn commit(&self, id: u64, checkpoint: Vec<u8>) {
        let job = Job::Commit(id, checkpoint.into());
        self.change(|state| state.jobs.push_back(job));
    }

    /// Changes the sink.
    ///
    /// A healthy one commits what it has been given, and closes before the new one opens. The new one gets all the
    /// uncommitted work of one that has failed or hung. It also gets what a transactional one was given after its
    /// last commit, since no checkpoint covers that.
    pub fn replace(&mut self, blueprint: Blueprint) {
        let watched = self.change(|state| {
            state.jobs.push_back(Job::Replace(blueprint));
            state.replacements += 1;
            std::mem::replace(&mut state.watched, true)
        });
        if !watched && !self.0.spawn(Shared::watch) {
            self.0.state().watched = false;
        }
    }

    /// What the sink, and those that it replaced, left out or changed.
    pub fn notes(&self) -> Notes {
        self.0.state().notes.clone()
    }

    /// How long the present call on the sink has taken, if that is over two seconds.
    pub fn stalled(&self) -> Option<Duration> {
        self.0.state().stalled()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.change(|state| state.closing = true);
    }
}
