//! The thread of `cairn job run` that samples the command's processes and the node's meters.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use cairn_proto::Mono;

use super::meters::energy::Energy;
use super::meters::gpus::{Driver, Gpus, Visit};
use super::meters::traffic::Traffic;
use super::process::{OF_CPU, OF_EXITS, Process, descendants, entry};
use super::{Account, Moment, Numbers};
use crate::procfs::Root;
use crate::{clock, energy};

/// Each pause is twice the one before, up to the interval.
const FIRST_SAMPLE: Duration = Duration::from_millis(50);

/// What the thread that waits and the one that samples both write.
#[derive(Default)]
pub struct Shared {
    pub facts: Account,
    pub began: Mono,
    /// The totals of the processes that have been waited for.
    pub reaped: Account,
    /// The most that those and the running ones have shown together.
    seen: Account,
    gpus: Gpus,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub fn record(&self, until: Mono, is_whole: bool) -> Account {
        let (mut record, elapsed) = (self.facts.clone(), until.since(self.began).as_secs_f64());
        record.fill(&self.reaped);
        for name in OF_CPU.iter().chain(&OF_EXITS).filter(|_| !is_whole) {
            record.raise(name, self.seen.get(name).cloned()).bound(&[name]);
        }
        record.set("peak_memory_bytes", self.seen.get("peak_memory_bytes").cloned()).bound(&["peak_memory_bytes"]);
        // Nothing says who else is on the node, so its energy is shared out by CPU time.
        let all = record.remove("node_cpu").and_then(|all| all.as_f64());
        let share = record.number("cpu_seconds").zip(all).map(|(own, all)| if own < all { own / all } else { 1.0 });
        if let Some(joules) = record.remove("energy_joules").and_then(|joules| joules.as_f64()) {
            record.set("energy_joules", share.map(|share| share * joules)).set("energy_apportioned", true);
        }
        self.gpus.report(elapsed, false, &mut record);
        record.close(Some(elapsed));
        record
    }
}

/// The meters of the node, on their own thread.
#[derive(Default)]
pub struct Sampler {
    shared: Arc<Mutex<Shared>>,
    numbers: Numbers,
    energy: Energy,
    traffic: Option<Traffic>,
    driver: Driver,
    node_cpu: Option<f64>,
    /// Its own CPU time at the last sample.
    cpu: Duration,
}

/// The seconds for which this node's CPUs have been busy.
fn node_cpu() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    let ticks = stat.lines().next()?.split_ascii_whitespace().skip(1).take(7).filter_map(|it| it.parse::<u64>().ok());
    let busy: u64 = ticks.enumerate().filter(|(at, _)| ![3, 4].contains(at)).map(|(_, ticks)| ticks).sum();
    Some(busy as f64 / rustix::param::clock_ticks_per_second() as f64)
}

impl Sampler {
    pub fn new(shared: Arc<Mutex<Shared>>, numbers: Numbers) -> Sampler {
        Sampler { shared, numbers, ..Sampler::default() }
    }

    fn read_energy(&mut self) {
        let is_first = self.node_cpu.is_none();
        let Some(spent) = self.energy.read(&Root::default()) else { return };
        let (facts, now) = (&mut lock(&self.shared).facts, node_cpu());
        if is_first {
            spent.open(facts)
        } else {
            spent.charge(None, facts)
        }
        facts.add("node_cpu", now.zip(std::mem::replace(&mut self.node_cpu, now)).map(|(now, before)| now - before));
    }

    fn read(&mut self, is_sample: bool) {
        let (pids, mut now) = (descendants(Path::new("/proc"), std::process::id()), lock(&self.shared).reaped.clone());
        for process in pids.iter().map(|&pid| Process::new(Path::new("/proc"), pid)) {
            process.add_use(&mut now);
            // Pages that several processes share count once, which takes a walk over their page tables.
            let (file, names) = match pids.len() {
                1 => (process.file("status"), ["RssAnon:", "RssShmem:"]),
                _ => (process.file("smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:"]),
            };
            names.iter().for_each(|name| _ = now.add("peak_memory_bytes", entry(&file, name).map(|kib| kib << 10)));
        }
        self.read_energy();
        let traffic = Traffic::read(&Root::default());
        let wants_gpus = is_sample || lock(&self.shared).facts.get("gpu_list").is_some() || self.driver.is_loaded();
        let gpus = if wants_gpus { self.driver.read() } else { Vec::new() };
        let shared = &mut *lock(&self.shared);
        for name in OF_CPU.iter().chain(&OF_EXITS).chain(&["peak_memory_bytes"]) {
            shared.seen.raise(name, now.get(name).cloned());
        }
        self.traffic.replace(traffic.clone()).inspect(|before| traffic.charge(before, &mut shared.facts));
        let (is_member, now) = (&|pid| pids.contains(&pid), clock::now().wall);
        shared.gpus.visit(&Visit { gpus: &gpus, now, numbers: self.numbers, is_member, is_sample }, &shared.facts);
    }

    /// Reads before the command, says so, and samples from the one order on until the orders end. It reads once more then.
    pub fn follow(
        mut self,
        every: Option<Duration>,
        orders: &mpsc::Receiver<()>,
        done: &mpsc::Sender<()>,
        quiet: &Mutex<()>,
        mut tell: impl FnMut(Moment, &Account),
    ) {
        self.read(false);
        self.cpu = clock::thread_cpu();
        _ = done.send(());
        let (mut pause, mut due, mut moment) = (FIRST_SAMPLE, Mono(0), Some(Moment::Started));
        let mut is_running = orders.recv().is_ok();
        while is_running {
            let (turn, began) = (lock(quiet), clock::mono());
            match every.filter(|_| moment.is_none() && due <= began) {
                Some(_) => self.read(true),
                None => self.read_energy(),
            }
            // A run that is over in a second has no need of a record of its progress.
            let is_due = due <= began;
            if let Some(moment) = moment
                .take()
                .or((is_due && every.is_some() && pause > Duration::from_secs(1)).then_some(Moment::Running))
            {
                let record = lock(&self.shared).record(began, false);
                tell(moment, &record);
            }
            drop(turn);
            if is_due {
                // Sampling takes no more than half a percent of one CPU.
                due = clock::mono()
                    + pause.min(every.unwrap_or(pause)).max(200 * clock::thread_cpu().saturating_sub(self.cpu));
                (pause, self.cpu) = (pause.saturating_mul(2).min(Duration::from_secs(86_400)), clock::thread_cpu());
            }
            let waits = [every.map(|_| due.since(clock::mono())), self.energy.wraps.then_some(energy::BETWEEN)];
            let wait = waits.into_iter().flatten().min().unwrap_or(Duration::MAX);
            is_running = orders.recv_timeout(wait) != Err(mpsc::RecvTimeoutError::Disconnected);
        }
        self.read(false);
    }
}
