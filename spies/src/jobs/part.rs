//! A job's processes on this node, or those of one of its steps.

use std::os::fd::OwnedFd;
use std::path::Path;

use cairn_proto::{Mono, Now};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use super::Account;
use super::cgroup::Cgroup;
use super::process::{self, OF_CPU, OF_EXITS, Process};
use super::taskstats::Exit;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Part {
    pub facts: Account,
    pub began: Mono,
    pub cgroup: Cgroup,
    /// The sum of the exit records.
    ended: Account,
    threads: u64,
    /// Their seconds by ticks, only to judge whether records were missed. Run time leaves out most of a very short thread.
    #[serde(default)]
    ticked: f64,
    /// The most that its processes showed while they ran.
    seen: Account,
    /// Whether every exit record has come.
    pub hears_all: bool,
    pub exit_code: Option<u64>,
    /// Whether one of its processes has said what it is.
    pub is_known: bool,
    #[serde(skip)]
    pub is_being_asked: bool,
    #[serde(skip)]
    pub members: Vec<u32>,
    /// One of those. A cgroup cannot go before it has ended, so its end is the time to read.
    #[serde(skip)]
    pub watched: Option<(u32, OwnedFd)>,
}

impl Part {
    /// If it is `late`, it began unseen some time before `now`.
    pub fn new(mut facts: Account, now: Now, late: bool, hears: bool) -> Part {
        facts.set("started", now.wall.to_string());
        if late {
            facts.bound(&["elapsed_seconds"]);
        }
        Part { facts, began: now.mono, hears_all: hears && !late, ..Part::default() }
    }

    /// Takes its present processes. False if the one to watch has ended meanwhile, so that they must be listed again.
    pub fn enrol(&mut self, mut members: Vec<u32>, watch: bool) -> bool {
        members.sort_unstable();
        let before = std::mem::replace(&mut self.members, members);
        self.watched.take_if(|(pid, _)| self.members.binary_search(pid).is_err());
        // One that has lasted is likely to last.
        let old = self.members.iter().find(|pid| before.binary_search(pid).is_ok());
        let Some(&pid) = old.or(self.members.first()).filter(|_| watch && self.watched.is_none()) else { return true };
        let opened = Pid::from_raw(pid.cast_signed()).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        let is_gone = matches!(opened, Some(Err(rustix::io::Errno::SRCH)));
        self.watched = opened.and_then(Result::ok).map(|handle| (pid, handle));
        !is_gone
    }

    /// Reads what its running processes have used.
    pub fn sample(&mut self, proc: &Path, job: Option<&mut Account>) {
        let mut now = Account::default();
        self.members.iter().for_each(|&pid| Process::new(proc, pid).add_use(&mut now));
        job.into_iter().for_each(|job| job.combine(&now, false));
        self.saw(&now);
    }

    pub fn saw(&mut self, now: &Account) {
        OF_CPU.iter().chain(&OF_EXITS).for_each(|name| _ = self.seen.raise(name, now.get(name).cloned()));
    }

    /// Adds a thread that has ended. Gives the exit code, if that was a process's end.
    pub fn tally(&mut self, exit: &Exit) -> Option<u64> {
        self.threads += 1;
        self.ticked += (exit.user_micros as f64 + exit.system_micros as f64) / 1e6;
        let (ended, (user, system)) = (&mut self.ended, exit.cpu());
        process::add_cpu(ended, user, system);
        ended.add("read_bytes", exit.read).add("write_bytes", exit.written).raise("max_rss_bytes", exit.max_rss);
        ended.add("processes", exit.process.map(|_| u64::from(exit.is_last)));
        exit.is_last.then(|| process::note_exit(exit.status, ended))
    }

    /// What it has used. While it runs that is up to now, and so no lower bound for that reason alone.
    pub fn figures(&self, is_running: bool) -> Account {
        let mut cgroup = self.cgroup.clone();
        cgroup.settled |= is_running;
        let mut figures = cgroup.figures();
        // Time that the exit records are far from explaining is that of processes which were missed.
        let explained = self.ended.number("cpu_seconds").unwrap_or(0.0).max(self.ticked);
        let is_explained = figures.number("cpu_seconds").is_none_or(|all| all < 4.0 * explained + 0.05);
        let is_whole = self.hears_all && self.members.is_empty() && is_explained;
        let mut by_processes = self.ended.clone();
        for name in OF_CPU.iter().chain(&OF_EXITS).filter(|_| !is_whole) {
            by_processes.raise(name, self.seen.get(name).cloned());
        }
        // An exit record lacks its thread's last moments, and the time that the exit itself takes.
        let is_better =
            figures.is_bound("cpu_seconds") && by_processes.number("cpu_seconds") > figures.number("cpu_seconds");
        if is_better || !cgroup.counts_cpu() {
            OF_CPU.iter().for_each(|name| _ = figures.remove(name));
            figures.bound(&OF_CPU);
        } else {
            OF_CPU.iter().for_each(|name| _ = by_processes.remove(name));
        }
        if !is_whole {
            figures.bound(&OF_EXITS);
        }
        for name in ["read_bytes", "write_bytes"] {
            // Each thread may lack up to a KiB, which counts from a hundredth of the total on.
            if 100 * 1024 * self.threads > by_processes.count(name).unwrap_or(0) {
                figures.bound(&[name]);
            }
        }
        self.facts.list("lower_bounds").for_each(|name| _ = figures.bound(&[name]));
        figures.fill(&by_processes);
        figures.fill(&self.facts);
        figures
    }
}
