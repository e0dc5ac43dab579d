//! The worker, with a sink that fails, panics and hangs when it is told to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cairn_core::sink::{self, Blueprint, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Problems};
use cairn_runtime::sinks::Event::{self, Committed, Failed, Ready, Recovered};
use cairn_runtime::sinks::Worker;

use crate::numbers;

const PATIENCE: Duration = Duration::from_secs(60);

/// What a mock has been told to do, and what it has done.
#[derive(Default)]
struct Place {
    /// The next faults, such as `write fails`. Each happens once, in order.
    faults: Vec<&'static str>,
    open: bool,
    flushed: Vec<u64>,
    committed: Vec<u64>,
    checkpoint: Option<Vec<u8>>,
}

type Shared = Arc<Mutex<Place>>;
static PLACES: Mutex<BTreeMap<usize, Shared>> = Mutex::new(BTreeMap::new());

struct Mock(Shared, Vec<u64>);

#[derive(serde::Deserialize)]
struct Config {
    place: usize,
    transactional: bool,
}

fn step(place: &Shared, call: &str) -> Result<(), SinkError> {
    let mut place = place.lock().unwrap();
    let Some(fault) = place.faults.first().and_then(|fault| fault.strip_prefix(call)) else { return Ok(()) };
    place.faults.remove(0);
    drop(place);
    match fault {
        " panics" => panic!("on purpose"),
        " hangs" => loop {
            std::thread::park();
        },
        _ => Err(format!("{call} failed").into()),
    }
}

impl SinkKind for Mock {
    type Config = Config;
    const ABOUT: About = About { name: "mock", text: "", keys: &[] };

    fn check(config: &Config, _: &Setup) -> Result<Outline, Problems> {
        let mut outline = Outline::default();
        outline.transactional = config.transactional;
        Ok(outline)
    }

    fn build(config: &Config, _: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let place = PLACES.lock().unwrap()[&config.place].clone();
        step(&place, "open")?;
        let was_open = std::mem::replace(&mut place.lock().unwrap().open, true);
        if was_open { Err("opened twice".into()) } else { Ok(Box::new(Mock(place, Vec::new()))) }
    }
}

impl Sink for Mock {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        self.1.extend(batch.records().filter_map(|record| record.at(0).as_u64()));
        step(&self.0, "write")
    }

    fn flush(&mut self) -> Result<(), SinkError> {
        self.0.lock().unwrap().flushed.clone_from(&self.1);
        Ok(())
    }

    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), SinkError> {
        step(&self.0, "commit")?;
        self.0.lock().unwrap().committed.append(&mut self.1);
        self.0.lock().unwrap().checkpoint = Some(checkpoint.into());
        step(&self.0, "answer")
    }

    fn recover(&mut self) -> Result<Option<Vec<u8>>, SinkError> {
        Ok(self.0.lock().unwrap().checkpoint.clone())
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.0.lock().unwrap().open = false;
    }
}

fn mock(transactional: bool, faults: &[&'static str]) -> (Blueprint, Shared) {
    let place = Arc::new(Mutex::new(Place { faults: faults.into(), ..Place::default() }));
    let mut places = PLACES.lock().unwrap();
    let number = places.len();
    places.insert(number, place.clone());
    let keys = format!("place = {number}\ntransactional = {transactional}").parse().unwrap();
    (sink::kind::<Mock>().configure(&keys, &Setup::new("out", Vec::new()), &mut Vec::new()).unwrap(), place)
}

fn start(blueprint: &Blueprint, ledger: Option<PathBuf>) -> (Worker, Receiver<Event>) {
    let (sender, events) = channel();
    (Worker::start(blueprint.clone(), Site::new("out", "here", ""), ledger, move |e| drop(sender.send(e))), events)
}

#[track_caller]
fn expect(events: &Receiver<Event>, expected: &[Event]) {
    let found: Vec<_> = expected.iter().map_while(|_| events.recv_timeout(PATIENCE).ok()).collect();
    assert_eq!(found, expected);
}

fn wait(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn give(worker: &Worker, values: std::ops::RangeInclusive<u64>, commit: Option<u8>) {
    values.for_each(|value| worker.write(numbers("cn1", "n", [value])));
    commit.into_iter().for_each(|id| worker.commit(id.into(), vec![id]));
}

#[test]
fn records_are_flushed_without_a_commit_and_finished_after_a_drop() {
    let (blueprint, place) = mock(false, &[]);
    let (worker, events) = start(&blueprint, None);
    give(&worker, 1..=2, None);
    wait(|| place.lock().unwrap().flushed == [1, 2]);
    give(&worker, 3..=3, Some(1));
    drop(worker);
    assert_eq!(events.iter().collect::<Vec<_>>(), [Ready(None), Committed(1)]);
    assert_eq!(place.lock().unwrap().committed, [1, 2, 3]);
}

#[test]
fn each_failure_is_told_once_and_loses_nothing() {
    let (blueprint, place) = mock(false, &["write fails", "open fails", "open fails", "write panics"]);
    let (worker, events) = start(&blueprint, None);
    give(&worker, 1..=1, Some(1));
    give(&worker, 2..=3, Some(2));
    let failures = ["write failed", "open failed", "the sink panicked: on purpose"].map(|why| Failed(why.into()));
    expect(&events, &[&[Ready(None)], &failures[..], &[Recovered, Committed(1), Committed(2)]].concat());
    assert_eq!(place.lock().unwrap().committed, [1, 2, 3]);
}

#[test]
fn a_transaction_is_repeated_only_if_it_did_not_go_through() {
    for call in ["commit", "answer"] {
        let (blueprint, place) = mock(true, &[format!("{call} fails").leak()]);
        place.lock().unwrap().checkpoint = Some(vec![0]);
        let (worker, events) = start(&blueprint, None);
        give(&worker, 1..=2, Some(1));
        give(&worker, 3..=3, Some(2));
        let failed = Failed(format!("{call} failed"));
        expect(&events, &[Ready(Some(vec![0])), failed, Recovered, Committed(1), Committed(2)]);
        assert_eq!(place.lock().unwrap().committed, [1, 2, 3]);
    }
}

#[test]
fn the_ledger_answers_before_the_sink_opens_and_is_set_aside_if_unreadable() {
    let top = tempfile::tempdir().unwrap();
    let path = top.path().join("state/ledger");
    let (worker, events) = start(&mock(false, &[]).0, Some(path.clone()));
    worker.commit(7, vec![1, 2]);
    expect(&events, &[Ready(None), Committed(7)]);
    let ready =
        |checkpoint| expect(&start(&mock(false, &["open hangs"]).0, Some(path.clone())).1, &[Ready(checkpoint)]);
    ready(Some(vec![1, 2]));

    let good = std::fs::read(&path).unwrap();
    for at in 0..good.len() {
        let mut bad = good.clone();
        bad[at] ^= 2;
        std::fs::write(&path, bad).unwrap();
        ready(None);
    }
    assert_eq!(std::fs::read_dir(top.path().join("state")).unwrap().count(), good.len());
}

#[test]
fn a_ledger_that_cannot_be_written_repeats_no_record() {
    let top = tempfile::tempdir().unwrap();
    let (path, (blueprint, place)) = (top.path().join("ledger"), mock(false, &[]));
    let (worker, events) = start(&blueprint, Some(path.clone()));
    expect(&events, &[Ready(None)]);
    std::fs::create_dir(&path).unwrap();
    give(&worker, 1..=2, Some(1));
    assert!(matches!(events.recv().unwrap(), Failed(why) if why.contains("ledger")));
    std::fs::remove_dir(&path).unwrap();
    expect(&events, &[Recovered, Committed(1)]);
    assert_eq!(place.lock().unwrap().committed, [1, 2]);
}

#[test]
fn fifty_replacements_lose_and_repeat_nothing() {
    for transactional in [false, true] {
        let (blueprint, place) = mock(transactional, &[]);
        let (mut worker, events) = start(&blueprint, None);
        for n in 1..=50 {
            give(&worker, n..=n, None);
            worker.replace(blueprint.clone());
        }
        worker.commit(1, vec![1]);
        expect(&events, &[Ready(None), Committed(1)]);
        assert_eq!(place.lock().unwrap().committed, Vec::from_iter(1..=50));
    }
}

#[test]
fn a_replacement_takes_the_work_of_a_failed_or_hung_sink_in_order() {
    for faults in [&["open fails"; 100][..], &["open hangs"], &["write hangs"], &["commit hangs"]] {
        let ((broken, old), (working, new)) = (mock(false, faults), mock(false, &[]));
        let (mut worker, events) = start(&broken, None);
        give(&worker, 1..=3, Some(1));
        give(&worker, 4..=5, None);
        if faults == ["open hangs"] {
            wait(|| worker.stalled().is_some());
        }
        worker.replace(working);
        give(&worker, 6..=8, Some(2));
        let commits = std::iter::from_fn(|| events.recv_timeout(PATIENCE).ok()).filter(|e| matches!(e, Committed(_)));
        assert_eq!(commits.take(2).collect::<Vec<_>>(), [Committed(1), Committed(2)]);
        assert_eq!(new.lock().unwrap().committed, Vec::from_iter(1..=8));
        assert_eq!((old.lock().unwrap().committed.len(), worker.stalled()), (0, None));
    }
}
