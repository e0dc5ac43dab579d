//! What a job has done with its NVIDIA GPUs: by the driver's accounting where that is on, and else by samples.

use std::collections::{BTreeMap, HashMap};

use cairn_proto::Time;
use nvml_wrapper::struct_wrappers::device::AccountingStats;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use crate::jobs::Account;

pub const FIELDS: [&str; 3] = ["gpu_seconds", "gpu_busy_seconds", "gpu_max_memory_bytes"];
/// A GPU that is busy for less of a job's time is idle.
const IDLE: f64 = 0.01;
/// Fewer samples cannot tell an idle GPU from one whose program was still starting.
const SAMPLES_FOR_IDLE: u64 = 5;

/// What a scheduler's numbers for GPUs are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Numbers {
    /// The number in `/dev/nvidiaN`.
    #[default]
    Minor,
    /// The place in NVML's list.
    Index,
}

/// One GPU at one read.
#[derive(Clone, Debug)]
pub struct Gpu {
    uuid: String,
    index: u32,
    minor: Option<u32>,
    utilization: Option<u32>,
    memory: Option<u64>,
    pids: Vec<u32>,
    /// With accounting on: its processes, oldest first, and whether older ones may have been pushed out.
    runs: Option<(Vec<AccountingStats>, bool)>,
}

/// The driver's library, which is loaded at the first read and let go when this is dropped.
#[derive(Default)]
pub struct Driver {
    nvml: Option<Nvml>,
    /// By GPU and process. The driver keeps thousands, and each takes a call.
    ended: HashMap<(u32, u32), AccountingStats>,
}

impl Driver {
    pub fn is_loaded(&self) -> bool {
        self.nvml.is_some()
    }

    pub fn read(&mut self) -> Vec<Gpu> {
        let Some(nvml) = self.nvml.take().or_else(|| Nvml::init().ok()) else { return Vec::new() };
        let mut known = std::mem::take(&mut self.ended);
        let mut read = |index| {
            let device = nvml.device_by_index(index).ok()?;
            let pids: Vec<u32> = device.running_compute_processes().into_iter().flatten().map(|it| it.pid).collect();
            pids.iter().for_each(|&pid| _ = known.remove(&(index, pid)));
            Some(Gpu {
                uuid: device.uuid().ok()?,
                index,
                minor: device.minor_number().ok(),
                utilization: device.utilization_rates().ok().map(|rates| rates.gpu).filter(|&percent| percent <= 100),
                memory: device.memory_info().ok().map(|memory| memory.used),
                runs: self.runs(&device, index, &mut known),
                pids,
            })
        };
        let gpus = (0..nvml.device_count().unwrap_or(0)).filter_map(&mut read).collect();
        self.nvml = Some(nvml);
        gpus
    }

    fn runs(
        &mut self,
        device: &Device<'_>,
        index: u32,
        known: &mut HashMap<(u32, u32), AccountingStats>,
    ) -> Option<(Vec<AccountingStats>, bool)> {
        let pids = device.is_accounting_enabled().ok().filter(|&on| on).and_then(|_| device.accounting_pids().ok())?;
        let mut runs = Vec::new();
        for &pid in &pids {
            let run = known.remove(&(index, pid)).or_else(|| device.accounting_stats_for(pid).ok());
            self.ended.extend(run.clone().filter(|run| !run.is_running).map(|run| ((index, pid), run)));
            runs.extend(run);
        }
        runs.sort_by_key(|run| run.start_time);
        Some((runs, device.accounting_buffer_size().is_ok_and(|size| pids.len() >= size as usize)))
    }
}

/// One GPU over one job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Use {
    /// By accounting: the seconds for which it was open, and busy.
    accounted: Option<(f64, Option<f64>)>,
    samples: u64,
    /// The seconds that the samples stand for, and of those the open and the busy ones.
    sampled: [f64; 3],
    idle_for: f64,
    memory: Option<u64>,
    short: bool,
}

/// A job's GPUs, by UUID.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gpus {
    used: BTreeMap<String, Use>,
    last: Option<Time>,
    /// Whether its processes have shown that the scheduler numbers GPUs the other way.
    renumbered: bool,
}

/// One read of the driver, for one job.
pub struct Visit<'a> {
    pub gpus: &'a [Gpu],
    pub now: Time,
    pub numbers: Numbers,
    pub is_member: &'a dyn Fn(u32) -> bool,
    /// False before the job and after it, when the GPUs' load says nothing of it.
    pub is_sample: bool,
}

/// The items of a scheduler's list, which are numbers, ranges of them or UUIDs.
pub fn listed(list: &str) -> Vec<String> {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let each = |item: &str| match crate::jobs::cpu_ranges(item).as_deref() {
        Some(&[(first, last @ ..1024)]) => (first..=last).map(|number| number.to_string()).collect(),
        _ if item.starts_with("GPU-") || item.starts_with("MIG-") => vec![item.to_owned()],
        _ => Vec::new(),
    };
    items.flat_map(each).collect()
}

impl Gpus {
    pub fn visit(&mut self, visit: &Visit<'_>, facts: &Account) {
        let list = listed(facts.text("gpu_list").unwrap_or_default());
        let is_listed = |gpu: &Gpu, renumbered: bool| {
            let number = if (visit.numbers == Numbers::Minor) != renumbered { gpu.minor } else { Some(gpu.index) };
            list.iter().any(|item| item.parse().map_or_else(|_| gpu.uuid.starts_with(item), |it| Some(it) == number))
        };
        let is_used = |gpu: &&Gpu| gpu.pids.iter().any(|&pid| (visit.is_member)(pid));
        let fits = |renumbered| visit.gpus.iter().filter(is_used).all(|gpu| is_listed(gpu, renumbered));
        if !self.renumbered && !fits(false) && fits(true) {
            self.renumbered = true;
            self.used.retain(|uuid, _| visit.gpus.iter().any(|gpu| gpu.uuid == *uuid && is_listed(gpu, true)));
        }
        let started = facts.time("started").unwrap_or(visit.now);
        let seconds = visit.now.since(self.last.replace(visit.now).unwrap_or(started)).as_secs_f64();
        for (uuid, used) in &mut self.used {
            used.short |= visit.gpus.iter().all(|gpu| gpu.uuid != *uuid);
        }
        for gpu in visit.gpus {
            if is_listed(gpu, self.renumbered) || is_used(&gpu) || self.used.contains_key(&gpu.uuid) {
                let used = self.used.entry(gpu.uuid.clone()).or_default();
                used.account(gpu, started, visit.now);
                if visit.is_sample {
                    used.sample(gpu, seconds);
                }
            }
        }
    }

    /// Adds the figures of a job that has run for `elapsed` seconds.
    pub fn report(&self, elapsed: f64, is_running: bool, account: &mut Account) {
        let listed = listed(account.text("gpu_list").unwrap_or_default()).len();
        account.set("gpus", Some(listed.max(self.used.len())).filter(|&count| count > 0));
        account.set("gpu_uuids", (!self.used.is_empty()).then(|| self.used.keys().cloned().collect::<Vec<_>>()));
        for (uuid, used) in &self.used {
            let [covered, open, busy] = used.sampled;
            let estimate = (covered > 0.0).then(|| (elapsed * open / covered, Some(elapsed * busy / covered)));
            let Some((open, busy)) = used.accounted.or(estimate) else {
                account.bound(&FIELDS);
                continue;
            };
            let is_accounted = used.accounted.is_some();
            account.raise("gpu_source", if is_accounted { "accounting" } else { "samples" });
            account.add("gpu_seconds", open.min(elapsed)).add("gpu_busy_seconds", busy.map(|busy| busy.min(elapsed)));
            account.raise("gpu_max_memory_bytes", used.memory);
            account.raise("gpu_idle_seconds", (used.samples > 0 && is_running).then_some(used.idle_for));
            if let Some(busy) = busy.filter(|_| !used.short && (is_accounted || used.samples >= SAMPLES_FOR_IDLE)) {
                let is_idle = busy < IDLE * elapsed;
                account.add("idle_gpus", u64::from(is_idle));
                if is_idle {
                    account.include("idle_gpu_uuids", uuid);
                }
            }
            if used.short || busy.is_none() || listed > self.used.len() {
                account.bound(&FIELDS);
            } else if !is_accounted {
                account.bound(&["gpu_max_memory_bytes"]);
            }
        }
    }
}

impl Use {
    /// A process's utilisation is that of the whole GPU while it lived, so time that two share counts once.
    fn account(&mut self, gpu: &Gpu, started: Time, now: Time) {
        let Some((runs, is_full)) = &gpu.runs else {
            self.short |= self.accounted.is_some();
            return;
        };
        let micros = |time: Time| time.0.max(0).unsigned_abs() / 1000;
        let (mut open, mut busy, mut covered) = (0.0, Some(0.0), 0);
        for run in runs.iter().filter(|run| run.start_time >= micros(started)) {
            let end =
                if run.is_running { micros(now) } else { run.start_time.saturating_add(run.time.saturating_mul(1000)) };
            let seconds = end.saturating_sub(run.start_time.max(covered)) as f64 / 1e6;
            let share = run.gpu_utilization.filter(|&percent| percent <= 100).map(|percent| f64::from(percent) / 100.0);
            (open, busy, covered) =
                (open + seconds, busy.zip(share).map(|(sum, it)| sum + it * seconds), covered.max(end));
            self.memory = self.memory.max(run.max_memory_usage);
        }
        self.short |= *is_full && runs.first().is_some_and(|oldest| oldest.start_time >= micros(started));
        if !self.short || self.accounted.is_none_or(|(before, _)| before < open) {
            self.accounted = Some((open, busy));
        }
    }

    fn sample(&mut self, gpu: &Gpu, seconds: f64) {
        let Some(percent) = gpu.utilization else { return };
        let parts = [1.0, f64::from(!gpu.pids.is_empty()), f64::from(percent) / 100.0];
        self.sampled.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part * seconds);
        (self.samples, self.idle_for) = (self.samples + 1, if percent == 0 { self.idle_for + seconds } else { 0.0 });
        if self.accounted.is_none() {
            self.memory = self.memory.max(gpu.memory);
        }
    }
}
