//! Known loads on this host, as the spies report them.
//!
//! Other programs run meanwhile. So a figure for this process must match its own clocks, and a figure for the host
//! must be close in one of a few attempts.

use std::hint::black_box;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::time::Duration;

use cairn_proto::{Batch, Record, Stamp};
use cairn_runtime::clock;
use cairn_spies::{Blueprint, Sample, Spy};

pub const SPIES: [&str; 8] = ["cpu", "cores", "mem", "vmstat", "net", "disk", "load", "procs"];
const ATTEMPTS: usize = 20;

pub fn blueprint(spy: &str, keys: &str) -> Blueprint {
    let kind = cairn_spies::built_in().into_iter().find(|kind| kind.about.name == spy).unwrap();
    kind.configure(spy, &keys.parse().unwrap(), &mut Vec::new()).unwrap()
}

pub fn stamp() -> Stamp<'static> {
    let now = clock::now();
    Stamp { clock: Some(now.mono), ..Stamp::event(now.wall, "here") }
}

struct Live(Box<dyn Spy>);

impl Live {
    fn start(spy: &str) -> Live {
        Live(blueprint(spy, if spy == "procs" { "top = 10000" } else { "" }).build(&Default::default()).unwrap())
    }

    fn read(&mut self) -> Batch {
        let mut out = Sample::new(stamp());
        self.0.sample(&mut out).unwrap();
        assert_eq!(out.complaints, [""; 0]);
        out.batches.remove(0)
    }
}

fn sum(batch: &Batch, field: &str) -> f64 {
    batch.records().map(|record| record.get(field).as_f64().unwrap()).sum()
}

fn this_process(batch: &Batch) -> Record<'_> {
    batch.records().find(|record| record.get("pid").as_u64() == Some(std::process::id().into())).unwrap()
}

/// Passes once an attempt has all its figures in their ranges.
#[track_caller]
fn in_some_attempt<const N: usize>(mut attempt: impl FnMut() -> [(&'static str, f64, RangeInclusive<f64>); N]) {
    let mut misses = Vec::new();
    for _ in 0..ATTEMPTS {
        let figures = attempt();
        println!("{figures:?}");
        let Some(miss) = figures.into_iter().find(|(_, figure, range)| !range.contains(figure)) else { return };
        misses.push(miss);
    }
    panic!("every attempt missed: {misses:?}");
}

/// The busy milliseconds in `/proc/stat`, read without the spies' code.
fn kernels_busy() -> f64 {
    let text = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> = text.split_whitespace().skip(1).take(8).map(|word| word.parse().unwrap()).collect();
    (ticks.iter().sum::<f64>() - ticks[3] - ticks[4]) * 1000.0 / rustix::param::clock_ticks_per_second() as f64
}

#[test]
fn a_known_cpu_load_is_reported() {
    let mut spies = ["cpu", "cores", "procs"].map(Live::start);
    let ms = |duration: Duration| duration.as_secs_f64() * 1000.0;
    in_some_attempt(|| {
        let (start, busy_at_start, used_at_start) = (clock::now().mono, kernels_busy(), clock::process_cpu());
        let before = spies.each_mut().map(Live::read);
        let until = clock::thread_cpu() + Duration::from_secs(1);
        while clock::thread_cpu() < until {
            (0..100_000).for_each(|n| _ = black_box(n));
        }
        let after = spies.each_mut().map(Live::read);
        let (busy, used) = (kernels_busy() - busy_at_start, ms(clock::process_cpu() - used_at_start));
        let elapsed = ms(clock::now().mono.since(start));
        let (all_cpus, percent) = (elapsed * after[1].len() as f64, 100.0 * used / elapsed);
        let rise = |spy: usize, field| sum(&after[spy], field) - sum(&before[spy], field);
        [
            ("cpu busy", rise(0, "busy"), (0.95 * busy).max(900.0)..=busy),
            ("cpu total", rise(0, "total"), 0.8 * all_cpus..=1.2 * all_cpus),
            ("cores busy", rise(1, "busy"), 900.0..=1.05 * busy + 20.0 * after[1].len() as f64),
            ("cores total", rise(1, "total"), 0.8 * all_cpus..=1.2 * all_cpus),
            ("procs", this_process(&after[2]).get("cpu_percent").as_f64().unwrap(), 0.9 * percent..=1.1 * percent),
        ]
    });
}

#[test]
fn a_400_mb_allocation_is_reported() {
    const SIZE: f64 = 400e6;
    let mut spies = ["mem", "procs"].map(Live::start);
    let resident = |batch: &Batch| this_process(batch).get("resident").as_f64().unwrap();
    // The kernel keeps freed pages on lists for each CPU, and counts them as used already. An attempt that freed its
    // block would hand the next one those same pages, so the first few keep theirs and use the lists up.
    let mut kept = Vec::new();
    in_some_attempt(|| {
        let before = spies.each_mut().map(Live::read);
        kept.push(black_box(vec![1_u8; SIZE as usize]));
        let after = spies.each_mut().map(Live::read);
        kept.truncate(8);
        let rise = |field| sum(&after[0], field) - sum(&before[0], field);
        [
            ("procs resident", resident(&after[1]) - resident(&before[1]), 0.95 * SIZE..=1.05 * SIZE),
            ("mem anon_pages", rise("anon_pages"), 0.9 * SIZE..=1.1 * SIZE),
            ("mem used", rise("used"), 0.5 * SIZE..=1.2 * SIZE),
        ]
    });
}

#[test]
fn a_known_loopback_transfer_is_reported() {
    const SIZE: u64 = 100_000_000;
    let mut spy = Live(blueprint("net", "include = 'lo'").build(&Default::default()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    in_some_attempt(|| {
        let before = spy.read();
        let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut receiver = listener.accept().unwrap().0;
        std::thread::scope(|scope| {
            scope.spawn(move || io::copy(&mut io::repeat(7).take(SIZE), &mut sender).unwrap());
            assert_eq!(io::copy(&mut receiver, &mut io::sink()).unwrap(), SIZE);
        });
        let after = spy.read();
        // Headers and acknowledgements come on top.
        ["rx_bytes", "tx_bytes"]
            .map(|field| (field, sum(&after, field) - sum(&before, field), SIZE as f64..=1.06 * SIZE as f64))
    });
}
