//! What outlives a crash: the disk spool, and a `store` sink that commits data and checkpoint in one step.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairn_core::node::{Input, SinkEvent, SinkId, Spool};
use cairn_core::sink::{Blueprint, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Problems};

use super::{Event, World, ms};

#[derive(Default)]
struct Entries {
    last: u64,
    by_key: BTreeMap<u64, (Vec<u8>, Vec<u8>)>,
    full: bool,
}

/// One host's disk spool.
#[derive(Clone, Default)]
pub(super) struct Shelf(Arc<Mutex<Entries>>);

impl Shelf {
    pub fn len(&self) -> usize {
        self.0.lock().unwrap().by_key.len()
    }
}

impl Spool for Shelf {
    fn append(&mut self, head: &[u8], body: &[u8]) -> Result<u64, String> {
        let entries = &mut *self.0.lock().unwrap();
        if entries.full {
            return Err("no space left on device".into());
        }
        entries.last += 1;
        entries.by_key.insert(entries.last, (head.into(), body.into()));
        Ok(entries.last)
    }

    fn read(&mut self, key: u64) -> Result<Vec<u8>, String> {
        Ok(self.0.lock().unwrap().by_key.get(&key).expect("the node read an entry that it had removed").1.clone())
    }

    fn remove(&mut self, key: u64) {
        self.0.lock().unwrap().by_key.remove(&key).expect("the node removed an entry twice");
    }

    fn recover(&mut self) -> Vec<(u64, Vec<u8>, usize)> {
        self.0.lock().unwrap().by_key.iter().map(|(&key, (head, body))| (key, head.clone(), body.len())).collect()
    }
}

#[derive(Default)]
struct Table {
    batches: Arc<Vec<Batch>>,
    checkpoint: Option<Vec<u8>>,
}

/// By host and sink.
type Tables = Arc<Mutex<BTreeMap<(String, String), Table>>>;

thread_local! {
    /// Those of the newest world on this thread. A sink's constructor has no other way to reach them.
    static TABLES: RefCell<Tables> = RefCell::default();
}

/// The disk under every host's sinks.
pub struct Disk {
    tables: Tables,
    /// The longest that a commit takes.
    pub latency: Duration,
    /// Until when it gives errors.
    pub broken_until: Duration,
}

impl Disk {
    pub(super) fn new() -> Disk {
        let tables = Tables::default();
        TABLES.set(tables.clone());
        Disk { tables, latency: ms(5), broken_until: Duration::ZERO }
    }

    pub fn committed(&self, host: &str, sink: &str) -> Arc<Vec<Batch>> {
        let tables = self.tables.lock().unwrap();
        tables.get(&(host.into(), sink.into())).map(|table| table.batches.clone()).unwrap_or_default()
    }
}

pub(super) struct Store {
    tables: Tables,
    place: (String, String),
    uncommitted: Vec<Batch>,
    broken: bool,
}

#[derive(serde::Deserialize)]
pub(super) struct Config {
    /// It opens, and takes no record.
    #[serde(default)]
    broken: bool,
}

impl SinkKind for Store {
    type Config = Config;
    const ABOUT: About = About { name: "store", text: "A simulated table.", keys: &[] };

    fn check(_: &Config, _: &Setup) -> Result<Outline, Problems> {
        let mut outline = Outline::default();
        outline.transactional = true;
        Ok(outline)
    }

    fn build(config: &Config, site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let (tables, place) = (TABLES.with_borrow(Arc::clone), (site.host.clone(), site.name.clone()));
        Ok(Box::new(Store { tables, place, uncommitted: Vec::new(), broken: config.broken }))
    }
}

impl Sink for Store {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        self.uncommitted.push(batch.clone());
        if self.broken { Err("the sink is broken".into()) } else { Ok(()) }
    }

    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), SinkError> {
        let mut tables = self.tables.lock().unwrap();
        let table = tables.entry(self.place.clone()).or_default();
        Arc::make_mut(&mut table.batches).append(&mut self.uncommitted);
        table.checkpoint = Some(checkpoint.into());
        Ok(())
    }

    fn recover(&mut self) -> Result<Option<Vec<u8>>, SinkError> {
        Ok(self.tables.lock().unwrap().get(&self.place).and_then(|table| table.checkpoint.clone()))
    }
}

/// Stands for a sink's thread: it keeps what is not committed, and tries again after a failure.
pub(super) struct Worker {
    pub blueprint: Blueprint,
    site: Site,
    /// Written since the last commit was asked for.
    pub writes: Vec<Batch>,
    pub commit: Option<(u64, Vec<Batch>, Vec<u8>)>,
    ready: bool,
    failed: bool,
}

impl Worker {
    pub fn new(blueprint: Blueprint, site: Site) -> Worker {
        Worker { blueprint, site, writes: Vec::new(), commit: None, ready: false, failed: false }
    }

    fn work(&mut self) -> Result<Option<SinkEvent>, SinkError> {
        let mut sink = self.blueprint.build(&self.site)?;
        if !std::mem::replace(&mut self.ready, true) {
            return Ok(Some(SinkEvent::Ready(sink.recover()?)));
        }
        let Some((_, batches, checkpoint)) = &self.commit else { return Ok(None) };
        batches.iter().try_for_each(|batch| sink.write(batch))?;
        sink.commit(checkpoint)?;
        Ok(self.commit.take().map(|(number, ..)| SinkEvent::Committed(number)))
    }
}

impl World {
    pub(super) fn work_sink(&mut self, host: usize, sink: SinkId) {
        let broken = self.now < self.disk.broken_until;
        let Some(worker) = self.process(host).sinks.get_mut(&sink) else { return };
        let result = if broken { Err("input/output error".into()) } else { worker.work() };
        let changed = std::mem::replace(&mut worker.failed, result.is_err()) != result.is_err();
        match result {
            Ok(event) => {
                if matches!(event, Some(SinkEvent::Ready(Some(_)))) {
                    self.mark("checkpoint restored");
                }
                // A crash may fall between a commit and the news of it.
                let delay = self.within(self.disk.latency);
                for event in event.into_iter().chain(changed.then_some(SinkEvent::Recovered)) {
                    self.after(delay, host, Event::Input(Input::Sink(sink, event)));
                }
            }
            Err(why) => {
                self.after(ms(400), host, Event::Sink(sink));
                if changed {
                    self.mark("sink failed");
                    self.give(host, Input::Sink(sink, SinkEvent::Failed(why.to_string())));
                }
            }
        }
    }

    /// Makes a host's disk spool refuse new entries, or take them again.
    pub fn fill_spool(&mut self, host: usize, full: bool) {
        self.hosts[host].shelf.0.lock().unwrap().full = full;
    }

    /// How many entries a host's disk spool has.
    pub fn spooled(&self, host: usize) -> usize {
        self.hosts[host].shelf.len()
    }
}
