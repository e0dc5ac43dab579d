//! The totals of one cgroup, of version 1 or 2, which outlast its removal and its making again.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Account;
use super::process::{OF_CPU, entry};
use super::trees::{Trees, inner_path, subtree};
use crate::procfs;

/// Version 1 says "no limit" with a number near the top of 63 bits.
const NO_LIMIT: u64 = 1 << 62;

/// Nanoseconds in all, and of those in the kernel if that is known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Cpu(i64, Option<i64>);

/// The inode of the directory that counts a cgroup's CPU time, and its count.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading(u64, Cpu);

impl Reading {
    fn of(trees: &Trees, path: &str) -> Option<Reading> {
        trees.dirs(path).find_map(|dir| Some(Reading(dir.metadata().ok()?.ino(), read_cpu(&dir)?)))
    }

    /// Of the cgroup that a hook has been given.
    pub fn take(given: &str) -> Option<Reading> {
        Reading::of(&Trees::new(&procfs::Root::default(), None), &inner_path(given).ok()?)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cgroup {
    last: Option<Reading>,
    /// Whether that is from its job's end, and what the directory says now is no longer the job's.
    is_closed: bool,
    /// What earlier directories had counted, less what an earlier job had used of this one.
    carried: Cpu,
    is_reused: bool,
    /// Whether no process has run since the last reading.
    pub settled: bool,
    /// Whether an earlier directory went before it had settled.
    short: bool,
    /// By inode, since version 1 counts them in each directory apart.
    oom_kills: BTreeMap<u64, u64>,
    earlier_oom_kills: u64,
    memory: Account,
}

fn number(dir: &Path, name: &str) -> Option<u64> {
    procfs::number(fs::read(dir.join(name)).ok()?.trim_ascii())
}

fn read_cpu(dir: &Path) -> Option<Cpu> {
    let (all, stat, parts) = match number(dir, "cpuacct.usage") {
        Some(all) => (all, fs::read(dir.join("cpuacct.stat")).unwrap_or_default(), ["user", "system"]),
        None => {
            let stat = fs::read(dir.join("cpu.stat")).ok()?;
            (entry(&stat, "usage_usec")?.checked_mul(1000)?, stat, ["user_usec", "system_usec"])
        }
    };
    // Only the sum is exact. The kernel divides it by what it finds at its ticks.
    let share = |(user, system): (u64, u64)| {
        u128::from(all) * u128::from(system) / (u128::from(user) + u128::from(system)).max(1)
    };
    let system = entry(&stat, parts[0]).zip(entry(&stat, parts[1])).map(share);
    Some(Cpu(all.try_into().ok()?, system.map(|nanos| nanos as i64)))
}

impl Cgroup {
    /// For the next job in the same directory.
    pub fn successor(&self) -> Cgroup {
        let Cpu(all, system) = self.last.map(|Reading(_, cpu)| cpu).unwrap_or_default();
        Cgroup {
            last: self.last,
            carried: Cpu(-all, system.map(|system| -system)),
            is_reused: true,
            oom_kills: self.oom_kills.clone(),
            earlier_oom_kills: self.oom_kills.values().sum(),
            ..Cgroup::default()
        }
    }

    /// Reads its CPU time. False if no directory has that.
    pub fn count(&mut self, trees: &Trees, path: &str) -> bool {
        !self.is_closed && Reading::of(trees, path).map(|reading| self.enter(reading)).is_some()
    }

    /// Takes the last reading, which a hook has made.
    pub fn close(&mut self, reading: Reading) {
        self.enter(reading);
        (self.is_closed, self.settled) = (true, true);
        self.memory.bound(&["peak_charged_bytes", "oom_kills"]);
    }

    fn enter(&mut self, Reading(inode, mut cpu): Reading) {
        // Version 1 has the kernel's part in a second file, and may go between the two reads.
        if let (None, Some(Reading(_, Cpu(all, Some(system))))) = (cpu.1, self.last) {
            cpu.1 = Some((system as f64 / all.max(1) as f64 * cpu.0 as f64) as i64);
        }
        if let Some(Reading(_, before)) = self.last.filter(|&Reading(known, before)| known != inode || cpu.0 < before.0)
        {
            let Cpu(all, system) = self.carried;
            self.carried = Cpu(all.saturating_add(before.0), before.1.map(|it| it.saturating_add(system.unwrap_or(0))));
            (self.short, self.is_reused) = (self.short || !self.settled && !self.is_reused, false);
        }
        self.last = Some(Reading(inode, cpu));
    }

    /// Reads its memory and its limits.
    pub fn weigh(&mut self, trees: &Trees, path: &str) {
        for dir in trees.dirs(path).filter(|dir| !self.is_closed && dir.is_dir()) {
            let either = |names: [&str; 2]| names.into_iter().find_map(|name| number(&dir, name));
            let memory = &mut self.memory;
            let list = fs::read_to_string(dir.join("cpuset.cpus")).unwrap_or_default();
            if let Some(ranges) = cpu_ranges(list.trim()) {
                memory.set("cpus", ranges.iter().map(|(first, last)| last - first + 1).sum::<u64>());
                memory.set("cpu_list", list.trim());
            }
            let Ok(stat) = fs::read(dir.join("memory.stat")) else { continue };
            let stated = |names: [&str; 2]| names.into_iter().find_map(|name| entry(&stat, name));
            // Shared memory is counted as cache, though the kernel cannot drop it.
            let shared = stated(["total_shmem", "shmem"]).unwrap_or(0);
            memory.raise("peak_memory_bytes", stated(["total_rss", "anon"]).map(|anon| anon.saturating_add(shared)));
            memory.raise("peak_cache_bytes", stated(["total_cache", "file"]).map(|file| file.saturating_sub(shared)));
            let peak = either(["memory.max_usage_in_bytes", "memory.peak"]).filter(|_| !self.is_reused);
            if peak.is_none() {
                memory.bound(&["peak_charged_bytes"]);
            }
            memory.raise("peak_charged_bytes", peak.or_else(|| either(["memory.usage_in_bytes", "memory.current"])));
            let limit = either(["memory.limit_in_bytes", "memory.max"]);
            memory.set("memory_limit_bytes", limit.filter(|&limit| limit < NO_LIMIT));
            let (file, dirs) = match dir.join("memory.events").exists() {
                true => ("memory.events", vec![dir]),
                false => ("memory.oom_control", subtree(dir)),
            };
            for dir in dirs {
                let kills = fs::read(dir.join(file)).ok().and_then(|text| entry(&text, "oom_kill"));
                memory.set("oom_kills", kills.map(|_| 0));
                if let Some((kills, dir)) = kills.filter(|&kills| kills > 0).zip(dir.metadata().ok()) {
                    self.oom_kills.insert(dir.ino(), kills);
                }
            }
        }
    }

    /// Whether it has ever given CPU time.
    pub fn counts_cpu(&self) -> bool {
        self.last.is_some()
    }

    pub fn figures(&self) -> Account {
        let mut figures = self.memory.clone();
        if figures.get("oom_kills").is_some() {
            figures.set("oom_kills", self.oom_kills.values().sum::<u64>().saturating_sub(self.earlier_oom_kills));
        }
        if let Some(Reading(_, Cpu(all, system))) = self.last {
            let all = all.saturating_add(self.carried.0).max(0);
            let system = system.map(|system| system.saturating_add(self.carried.1.unwrap_or(0)).clamp(0, all));
            let seconds = |nanos: i64| nanos as f64 / 1e9;
            figures.set("cpu_seconds", seconds(all)).set("system_seconds", system.map(seconds));
            figures.set("user_seconds", system.map(|system| seconds(all - system)));
        }
        if self.short || !self.settled {
            figures.bound(&OF_CPU).bound(&["peak_charged_bytes", "oom_kills"]);
        }
        figures.bound(&["peak_memory_bytes", "peak_cache_bytes"]);
        figures
    }
}

/// The first and last number of each item in a list such as `0-3,8`.
pub fn cpu_ranges(list: &str) -> Option<Vec<(u64, u64)>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
        (first <= last).then_some((first.into(), last.into()))
    };
    list.split(',').map(range).collect()
}
