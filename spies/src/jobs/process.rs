//! What `/proc` says about a job's processes.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::account::MAX_TEXT;
use super::{Account, slurm};
use crate::procfs::{self, to_text};

/// The figures that processes give as they end.
pub const OF_EXITS: [&str; 4] = ["read_bytes", "write_bytes", "max_rss_bytes", "processes"];
pub const OF_CPU: [&str; 3] = ["cpu_seconds", "user_seconds", "system_seconds"];

/// As a shell reports it.
pub fn exit_code(code: u64, signal: u64) -> u64 {
    if signal > 0 { signal.saturating_add(128) } else { code }
}

/// Notes how a process has ended, from its status as `wait` gives it, and gives its exit code.
pub fn note_exit(status: u32, account: &mut Account) -> u64 {
    let (code, signal) = (status >> 8 & 0xff, status & 0x7f);
    account.include("exit_codes", &format!("{code}:{signal}")).flag("core_dumped", status & 0x80 != 0);
    exit_code(code.into(), signal.into())
}

pub fn add_cpu(account: &mut Account, user: f64, system: f64) {
    account.add("cpu_seconds", user + system).add("user_seconds", user).add("system_seconds", system);
}

/// The number after `name` at the start of a line.
pub fn entry(text: &[u8], name: &str) -> Option<u64> {
    procfs::lines(text).find_map(|mut line| (line.word() == name.as_bytes()).then(|| procfs::number(line.word()))?)
}

/// Words as a shell would need them, cut to the longest text.
pub fn command_line<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> String {
    let quote = |word| {
        let (word, is_plain) = (to_text(word), |c: char| c.is_alphanumeric() || "/._-=:,+@%".contains(c));
        if !word.is_empty() && word.chars().all(is_plain) {
            word.into()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    let mut line = words.into_iter().map(quote).collect::<Vec<String>>().join(" ");
    line.truncate(line.floor_char_boundary(MAX_TEXT));
    line
}

/// A process's directory.
pub struct Process(PathBuf);

impl Process {
    pub fn new(proc: &Path, pid: u32) -> Process {
        Process(proc.join(pid.to_string()))
    }

    /// Empty once it has gone.
    pub fn file(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.join(name)).unwrap_or_default()
    }

    /// Its name, and the numbers of `stat` from its parent's id on.
    pub fn stat(&self) -> Option<(String, Vec<u64>)> {
        let stat = self.file("stat");
        let (open, close) = (memchr::memchr(b'(', &stat)?, memchr::memrchr(b')', &stat)?);
        let words = stat[close..].split(|&byte| byte == b' ').skip(2).take(14);
        Some((to_text(stat.get(open + 1..close)?).into(), words.map(|it| procfs::number(it).unwrap_or(0)).collect()))
    }

    /// Whether it has begun to exit, or has gone.
    pub fn is_ending(&self) -> bool {
        const EXITING: u64 = 4;
        self.stat().is_none_or(|(_, numbers)| numbers.get(5).is_none_or(|flags| flags & EXITING != 0))
    }

    fn children(&self) -> Vec<u32> {
        let threads = self.0.join("task").read_dir().into_iter().flatten().flatten();
        let lists: Vec<_> =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        lists.iter().flat_map(|list| list.split_ascii_whitespace()).filter_map(|pid| pid.parse().ok()).collect()
    }

    /// Adds what it has used so far, with the children that it has waited for.
    pub fn add_use(&self, account: &mut Account) {
        let io = self.file("io");
        account.add("read_bytes", entry(&io, "rchar:")).add("write_bytes", entry(&io, "wchar:"));
        account.raise("max_rss_bytes", entry(&self.file("status"), "VmHWM:").map(|kibibytes| kibibytes << 10));
        if let Some(&[user, system, their_user, their_system]) = self.stat().as_ref().and_then(|stat| stat.1.get(10..))
        {
            let ticks = rustix::param::clock_ticks_per_second() as f64;
            add_cpu(account, (user + their_user) as f64 / ticks, (system + their_system) as f64 / ticks);
        }
    }

    /// What it says of its job and of its step, unless it has yet to start its program. This can wait for its memory.
    pub fn facts(&self) -> Option<[Account; 2]> {
        let (name, _) = self.stat()?;
        let (words, environment) = (self.file("cmdline"), self.file("environ"));
        if is_slurmstepd(&name) || words.is_empty() {
            return None;
        }
        let variable = |name: &str| {
            let value = |entry: &[u8]| Some(to_text(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?).into());
            environment.split(|&byte| byte == 0).find_map(value)
        };
        let (mut job, mut step) = (slurm::claimed(&variable), slurm::of_step(&variable));
        job.set("uid", entry(&self.file("status"), "Uid:"));
        step.set("command", command_line(words.strip_suffix(b"\0").unwrap_or(&words).split(|&byte| byte == 0)));
        Some([job, step])
    }
}

/// A kernel that lists no children has the parent of every process read.
pub fn descendants(proc: &Path, ancestor: u32) -> Vec<u32> {
    let (mut by_parent, has_lists) = (HashMap::<u64, Vec<u32>>::new(), proc.join("thread-self/children").exists());
    let everyone = (!has_lists).then(|| proc.read_dir().ok()).flatten().into_iter().flatten().flatten();
    for pid in everyone.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let parent = Process::new(proc, pid).stat().and_then(|(_, numbers)| numbers.first().copied());
        by_parent.entry(parent.unwrap_or(0)).or_default().push(pid);
    }
    let (mut all, mut at) = (vec![ancestor], 0);
    while let Some(&pid) = all.get(at) {
        all.extend(if has_lists {
            Process::new(proc, pid).children()
        } else {
            by_parent.remove(&pid.into()).unwrap_or_default()
        });
        at += 1;
    }
    all.split_off(1)
}

pub fn is_slurmstepd(name: &str) -> bool {
    name.starts_with("slurmstepd")
}
