//! Builds spies and reads them: the quick ones on the node's thread, and each other on a thread of its own.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cairn_core::graph::Fingerprint;
use cairn_core::node::{Input, Read, SpyId};
use cairn_proto::{Batch, Now, Stamp};
use cairn_spies::{Pace, Sample, Spy, SpyError};

use super::station::Handle;
use crate::clock;
use crate::permit::Permit;

/// How many records of a spy with no pause make a turn, and how long the first of them waits at most.
const GATHER_ROWS: usize = 100;
const GATHER_FOR: Duration = Duration::from_micros(250);

/// A spy, once it could be built.
struct Instance {
    host: Arc<str>,
    permit: Arc<Permit>,
    spy: Option<Box<dyn Spy>>,
}

impl Instance {
    fn read(&mut self, read: &Read) -> Input {
        let began = clock::thread_cpu();
        let mut sample = empty_sample(read, &self.host);
        let result = catch_unwind(AssertUnwindSafe(|| self.sample(read, &mut sample))).unwrap_or_else(|panic| {
            self.spy = None;
            Err(SpyError::Failed(format!("it panicked: {}", crate::panic_text(&*panic))))
        });
        Input::Sampled { spy: read.spy, sample, error: result.err(), cpu: clock::thread_cpu() - began }
    }

    fn sample(&mut self, read: &Read, sample: &mut Sample) -> Result<(), SpyError> {
        if self.spy.is_none() {
            let blueprint = &read.def().blueprint;
            blueprint
                .outline
                .reads
                .iter()
                .try_for_each(|path| self.permit.check_read(path))
                .map_err(SpyError::Failed)?;
            self.spy = Some(blueprint.build()?);
        }
        let Some(spy) = &mut self.spy else { return Ok(()) };
        if read.interval.is_some() || read.def().blueprint.outline.pace != Pace::Quick {
            return spy.sample(sample);
        }
        gather(spy.as_mut(), sample)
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
    unfinished: Arc<AtomicUsize>,
}

enum Reader {
    Here(Instance),
    Apart(Thread),
}

pub(super) struct Readers {
    host: Arc<str>,
    permit: Arc<Permit>,
    readers: HashMap<SpyId, Reader>,
    /// Threads whose spy was dropped in mid-read. The same spy gets its thread back, so a hung source holds only one.
    hung: Vec<Thread>,
}

impl Readers {
    pub fn new(host: Arc<str>, permit: Arc<Permit>) -> Readers {
        Readers { host, permit, readers: HashMap::new(), hung: Vec::new() }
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
                thread.unfinished.fetch_add(1, Ordering::Relaxed);
                _ = thread.jobs.send(Some(read));
                None
            }
        }
    }

    fn start(&mut self, read: &Read, station: &Handle) -> std::io::Result<Reader> {
        let def = read.def();
        let mut instance = Instance { host: self.host.clone(), permit: self.permit.clone(), spy: None };
        if def.blueprint.outline.pace == Pace::Quick {
            return Ok(Reader::Here(instance));
        }
        if let Some(at) = self.hung.iter().position(|thread| thread.fingerprint == def.fingerprint) {
            return Ok(Reader::Apart(self.hung.swap_remove(at)));
        }
        let (jobs, queue) = mpsc::channel();
        let thread = Thread { fingerprint: def.fingerprint, jobs, unfinished: Arc::default() };
        let (station, unfinished) = (station.clone(), thread.unfinished.clone());
        std::thread::Builder::new().name(format!("spy {}", def.name)).spawn(move || {
            for job in queue {
                match job {
                    Some(read) => {
                        let result = instance.read(&read);
                        unfinished.fetch_sub(1, Ordering::Relaxed);
                        station.input(result);
                    }
                    None => instance.spy = None,
                }
            }
        })?;
        Ok(Reader::Apart(thread))
    }

    pub fn remove(&mut self, spy: SpyId) {
        if let Some(Reader::Apart(thread)) = self.readers.remove(&spy) {
            _ = thread.jobs.send(None);
            self.hung.push(thread);
        }
        self.hung.retain(|thread| thread.unfinished.load(Ordering::Relaxed) > 0);
    }
}
