//! Builds spies and reads them: the quick ones on the node's thread, and each other on a thread of its own.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cairn_core::graph::Fingerprint;
use cairn_core::node::{Input, Read, SpyId};
use cairn_proto::{Batch, Now, Stamp};
use cairn_spies::jobs::Desk;
use cairn_spies::plugin::{Letter, Place, Stop, Verdict, take_children_cpu};
use cairn_spies::{Pace, Sample, Spy, SpyError};

use super::handle::Handle;
use crate::clock;
use crate::permit::Permit;

/// How many records of a spy with no pause make a turn, and how long the first of them waits at most.
const GATHER_ROWS: usize = 100;
const GATHER_FOR: Duration = Duration::from_micros(250);
const CLOSING: Duration = Duration::from_millis(100);

/// A spy, once it could be built.
struct Instance {
    host: Arc<str>,
    permit: Arc<Permit>,
    stop: Stop,
    desk: Desk,
    spy: Option<Box<dyn Spy>>,
}

impl Instance {
    fn read(&mut self, read: &Read) -> Input {
        let is_gathered = read.interval.is_none() && read.def().blueprint.outline.pace == Pace::Quick;
        self.call(read, |spy, sample| if is_gathered { gather(spy, sample) } else { spy.sample(sample) })
    }

    /// Builds the spy if need be, and accounts for one call of it.
    fn call(&mut self, read: &Read, call: impl FnOnce(&mut dyn Spy, &mut Sample) -> Result<(), SpyError>) -> Input {
        let began = clock::thread_cpu();
        let mut sample = empty_sample(read, &self.host);
        let attempt = || match &mut self.spy {
            Some(spy) => call(spy.as_mut(), &mut sample),
            None => self.build(read).and_then(|spy| call(self.spy.insert(spy).as_mut(), &mut sample)),
        };
        let result = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| {
            self.spy = None;
            Err(SpyError::Failed(format!("it panicked: {}", crate::panic_text(&*panic))))
        });
        let cpu = clock::thread_cpu() - began + take_children_cpu();
        Input::Sampled { spy: read.spy, sample, error: result.err(), cpu }
    }

    #[cold]
    fn build(&self, read: &Read) -> Result<Box<dyn Spy>, SpyError> {
        let blueprint = &read.def().blueprint;
        self.permit.check_spy(&blueprint.outline).map_err(SpyError::Failed)?;
        blueprint.build(&Place {
            plugins: self.permit.plugins.clone(),
            stop: self.stop.clone(),
            desk: Some(self.desk.clone()),
        })
    }
}

/// Reads a spy that has no pause several times for one turn of the node. Each batch still passes the stones on its own.
fn gather(spy: &mut dyn Spy, sample: &mut Sample) -> Result<(), SpyError> {
    let (began, mut rows) = (clock::now(), 0);
    loop {
        let before = sample.batches.len();
        spy.sample(sample)?;
        let new: usize = sample.batches.iter().skip(before).map(Batch::len).sum();
        rows += new;
        if new == 0 || rows >= GATHER_ROWS || sample.ended || !sample.info.is_empty() {
            return Ok(());
        }
        let mono = clock::mono();
        if mono >= began.mono + GATHER_FOR {
            return Ok(());
        }
        sample.restamp(Now { wall: began.wall + mono.since(began.mono), mono });
    }
}

fn empty_sample(read: &Read, host: &str) -> Sample {
    Sample::new(Stamp { time: read.time, host, clock: Some(clock::mono()), interval: read.interval })
}

struct Thread {
    fingerprint: Fingerprint,
    /// `None` drops the spy.
    jobs: mpsc::Sender<Option<Read>>,
    /// How many spies it has been given and has not yet dropped. At zero it ends.
    spies: Arc<AtomicUsize>,
    stop: Stop,
}

enum Reader {
    Here(Instance),
    Apart(Thread),
}

pub(super) struct Readers {
    host: Arc<str>,
    permit: Arc<Permit>,
    desk: Desk,
    readers: HashMap<SpyId, Reader>,
    /// Threads that have yet to drop their spy. The same spy gets its thread back, so a hung source holds only one.
    dropping: Vec<Thread>,
}

impl Readers {
    pub fn new(host: Arc<str>, permit: Arc<Permit>, desk: Desk) -> Readers {
        Readers { host, permit, desk, readers: HashMap::new(), dropping: Vec::new() }
    }

    fn instance(&self, stop: Stop) -> Instance {
        Instance { host: self.host.clone(), permit: self.permit.clone(), stop, desk: self.desk.clone(), spy: None }
    }

    /// Gives the result if it is in at once. Otherwise that goes to `station` later.
    pub fn read(&mut self, read: Read, station: &Handle) -> Option<Input> {
        if !self.readers.contains_key(&read.spy) {
            match self.start(&read, station) {
                Ok(reader) => _ = self.readers.insert(read.spy, reader),
                Err(error) => {
                    let (sample, error) = (empty_sample(&read, &self.host), format!("cannot start a thread: {error}"));
                    let error = Some(SpyError::Failed(error));
                    return Some(Input::Sampled { spy: read.spy, sample, error, cpu: Default::default() });
                }
            }
        }
        match self.readers.get_mut(&read.spy)? {
            Reader::Here(instance) => Some(instance.read(&read)),
            Reader::Apart(thread) => {
                _ = thread.jobs.send(Some(read));
                None
            }
        }
    }

    /// Gives an application's record to its spy.
    pub fn accept(&mut self, read: &Read, letter: Letter) -> (Option<Input>, Verdict) {
        let instance = self.instance(Stop::default());
        let mut verdict = Verdict::Refused { why: "its spy has failed".into() };
        let Reader::Here(instance) = self.readers.entry(read.spy).or_insert(Reader::Here(instance)) else {
            return (None, verdict);
        };
        let result = instance.call(read, |spy, sample| {
            verdict = spy.accept(letter, sample);
            Ok(())
        });
        (Some(result), verdict)
    }

    fn start(&mut self, read: &Read, station: &Handle) -> std::io::Result<Reader> {
        let def = read.def();
        if def.blueprint.outline.pace == Pace::Quick {
            return Ok(Reader::Here(self.instance(Stop::default())));
        }
        let take_up = |thread: &Thread| {
            let one_more = |spies: usize| (spies > 0).then_some(spies + 1);
            thread.fingerprint == def.fingerprint && thread.spies.fetch_update(Relaxed, Relaxed, one_more).is_ok()
        };
        if let Some(at) = self.dropping.iter().position(take_up) {
            return Ok(Reader::Apart(self.dropping.swap_remove(at)));
        }
        let (jobs, queue) = mpsc::channel();
        let thread = Thread { fingerprint: def.fingerprint, jobs, spies: Arc::new(1.into()), stop: Stop::new()? };
        let mut instance = self.instance(thread.stop.clone());
        let (station, spies) = (station.clone(), thread.spies.clone());
        std::thread::Builder::new().name(format!("spy {}", def.name)).spawn(move || {
            for job in queue {
                if let Some(read) = job {
                    station.input(instance.read(&read));
                    continue;
                }
                instance.spy = None;
                instance.stop.lower();
                if spies.fetch_sub(1, Relaxed) == 1 {
                    break;
                }
            }
        })?;
        Ok(Reader::Apart(thread))
    }

    pub fn remove(&mut self, spy: SpyId) {
        if let Some(Reader::Apart(thread)) = self.readers.remove(&spy) {
            thread.stop.raise();
            _ = thread.jobs.send(None);
            self.dropping.push(thread);
        }
        self.dropping.retain(|thread| thread.spies.load(Relaxed) > 0);
    }

    /// Drops every spy, and gives them a moment to end their children and let go of their drivers.
    pub async fn close(&mut self) {
        let all: Vec<SpyId> = self.readers.keys().copied().collect();
        all.into_iter().for_each(|spy| self.remove(spy));
        for _ in 0..CLOSING.as_millis() {
            if self.dropping.iter().all(|thread| thread.spies.load(Relaxed) == 0) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
