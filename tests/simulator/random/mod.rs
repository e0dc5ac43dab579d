//! Random graphs under random faults. `CAIRN_SEED=n` replays one seed with a trace, and `CAIRN_SEEDS=n` runs more.

mod faults;
mod layout;
mod oracle;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use self::faults::{ALL, Fault, Story};
use crate::world::{Shortcut, secs};

const SEEDS: u64 = 300;
const SHORTCUT_SEEDS: u64 = 20;
/// A seed takes a fraction of a second, so one that takes this long will never end.
const HANG: Duration = secs(300);

/// The rare things that the seeds must reach, or they would prove little.
const MARKS: [&str; 15] = [
    "aggregated again",
    "baseline context",
    "busy",
    "checkpoint restored",
    "disk spool recovered",
    "failover",
    "mixed",
    "mixed, passed back",
    "plan asked for",
    "silent peer given up",
    "sink closed",
    "sink failed",
    "stopped cleanly",
    "stranded",
    "word of a loss",
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn play(story: &mut Story) -> Result<(), String> {
    story.suffer();
    story.mend()?;
    // The last windows are still open, so only the last verdict counts. Some seeds go on until old plans are unloaded.
    let lingers = story.world.rng.u8(..12) == 0;
    for pause in [6, 10, 15] {
        story.world.run_for(secs(pause));
        if !lingers && oracle::check(story).is_ok() {
            return Ok(());
        }
    }
    story.world.run_for(secs(45));
    oracle::check(story)
}

#[derive(Default)]
struct Outcome {
    failures: BTreeMap<u64, String>,
    playing: BTreeSet<u64>,
    /// In how many seeds each rare thing happened.
    marks: BTreeMap<&'static str, u64>,
}

fn run(seeds: Range<u64>, faults: Option<&[Fault]>, shortcut: Option<Shortcut>) -> Outcome {
    let (seeds, outcome) = (Mutex::new(seeds), Mutex::new(Outcome::default()));
    let next = || seeds.lock().unwrap().next();
    let (alive, pulse) = mpsc::channel();
    let work = |alive: mpsc::Sender<()>| {
        while let Some(seed) = next() {
            outcome.lock().unwrap().playing.insert(seed);
            _ = alive.send(());
            let mut story = Story::new(seed, faults, shortcut);
            let result = catch_unwind(AssertUnwindSafe(|| play(&mut story))).unwrap_or_else(|panic| {
                Err(format!("panic: {}", panic.downcast_ref::<String>().map_or("see above", String::as_str)))
            });
            let outcome = &mut *outcome.lock().unwrap();
            outcome.failures.extend(result.err().map(|why| (seed, why)));
            story.world.marks.keys().for_each(|mark| *outcome.marks.entry(mark).or_default() += 1);
            outcome.playing.remove(&seed);
        }
    };
    thread::scope(|scope| {
        for alive in vec![alive; thread::available_parallelism().map_or(1, usize::from)] {
            scope.spawn(|| work(alive));
        }
        // A node that never returns cannot be stopped, so the process ends and names the seed.
        let silence = std::iter::repeat_with(|| pulse.recv_timeout(HANG)).find_map(Result::err);
        if silence == Some(mpsc::RecvTimeoutError::Timeout) {
            _ = writeln!(std::io::stderr(), "a node loops for ever in seeds {:?}", outcome.lock().unwrap().playing);
            std::process::exit(1);
        }
    });
    outcome.into_inner().unwrap()
}

impl Outcome {
    #[track_caller]
    fn assert_no_failure(&self) {
        let each: Vec<_> = self.failures.iter().map(|(seed, why)| format!("CAIRN_SEED={seed}: {why}")).collect();
        assert!(each.is_empty(), "{} seeds failed:\n{}", each.len(), each.join("\n"));
    }
}

fn seeds(usual: u64) -> Range<u64> {
    setting("CAIRN_SEED").map_or(0..setting("CAIRN_SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}

#[test]
fn the_promise_holds_without_faults() {
    run(seeds(20), Some(&[]), None).assert_no_failure();
}

#[test]
fn the_promise_holds_under_faults() {
    let outcome = run(seeds(SEEDS), None, None);
    println!("seeds that reached each mark: {:#?}", outcome.marks);
    outcome.assert_no_failure();
    if seeds(SEEDS).count() as u64 >= SEEDS {
        let rare: Vec<_> =
            MARKS.iter().filter(|mark| outcome.marks.get(*mark).is_none_or(|&seeds| seeds < 3)).collect();
        assert!(rare.is_empty(), "too few seeds reached {rare:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let replay = || {
        let mut story = Story::new(7, Some(ALL), None);
        play(&mut story).unwrap();
        let rows = ["s0", "s1"].map(|sink| story.world.rows(sink, |row| row.to_string()));
        assert!(!rows[0].is_empty());
        (rows, story.world.marks, story.world.rng.u64(..))
    };
    assert!(replay() == replay());
}

/// Faults that make a sender resend while its first try is still on its way, and faults that lose what a host holds.
const RACES: &[Fault] = &[Fault::Link, Fault::Freeze, Fault::Partition];
const CRASHES: &[Fault] = &[Fault::Link, Fault::Relay, Fault::Patrol];

/// Requires that a shortcut fails the check of the sinks in at least `percent` of the seeds.
fn assert_caught(shortcut: Shortcut, faults: &[Fault], percent: usize) {
    let seeds = seeds(SHORTCUT_SEEDS);
    let (tried, outcome) = (seeds.clone().count(), run(seeds, Some(faults), Some(shortcut)));
    let caught = outcome.failures.values().filter(|why| why.starts_with("sink ")).count();
    println!("{shortcut:?} fails {caught} of {tried} seeds");
    assert!(caught * 100 >= percent * tried, "{shortcut:?} fails only {caught} of {tried} seeds");
}

#[test]
fn the_seeds_that_try_shortcuts_pass_without_them() {
    [RACES, CRASHES].into_iter().for_each(|faults| run(seeds(SHORTCUT_SEEDS), Some(faults), None).assert_no_failure());
}

#[test]
fn the_shortcut_of_acknowledging_at_the_relay_is_caught() {
    assert_caught(Shortcut::AcknowledgeAtRelay, CRASHES, 30);
}

#[test]
fn the_shortcut_of_one_high_water_mark_is_caught() {
    assert_caught(Shortcut::HighWaterMark, RACES, 10);
}

#[test]
fn the_shortcut_of_accepting_a_mixed_overlap_is_caught() {
    assert_caught(Shortcut::AcceptMixed, RACES, 50);
}

#[test]
fn the_shortcut_of_discarding_a_mixed_overlap_is_caught() {
    assert_caught(Shortcut::DiscardMixed, RACES, 50);
}

#[test]
fn the_shortcut_of_reusing_an_incarnation_is_caught() {
    assert_caught(Shortcut::ReuseIncarnation, CRASHES, 50);
}
