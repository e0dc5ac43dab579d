//! Tells which job a process belonged to. An exit record names no cgroup, so that goes by the process or its ancestors.

use std::collections::HashMap;
use std::path::PathBuf;

use super::membership::{Membership, Owner};
use super::process::{Process, is_slurmstepd};
use super::taskstats::Exit;

/// The most records that wait for their parents' own, and the most processes that are remembered.
const MAX_WAITING: usize = 65_536;

#[derive(Clone, Default)]
struct Kin {
    owner: Option<Owner>,
    /// Whether it is the daemon that starts a step, and no part of it.
    is_starter: bool,
    /// Whether another of the job's processes made it.
    is_native: bool,
}

/// An exit, with what is known of its place.
pub struct Placed {
    pub exit: Exit,
    pub owner: Option<Owner>,
    /// Whether something outside the job started it, so that its exit code is the step's or the job's.
    pub is_top: bool,
}

pub struct Lineage {
    proc: PathBuf,
    membership: Membership,
    known: HashMap<u32, Kin>,
    /// By the id of a parent that had gone too. Its own record comes later, and places them.
    waiting: HashMap<u32, Vec<Exit>>,
    waiting_count: usize,
}

impl Lineage {
    pub fn new(proc: PathBuf, tops: &[PathBuf]) -> Lineage {
        let membership = Membership::new(&proc, tops);
        Lineage { proc, membership, known: HashMap::new(), waiting: HashMap::new(), waiting_count: 0 }
    }

    /// A step's tasks bear the daemon's name too, until they start their program.
    fn is_starter(&self, pid: u32) -> Option<bool> {
        let (name, numbers) = Process::new(&self.proc, pid).stat()?;
        let parent = || Process::new(&self.proc, *numbers.first()? as u32).stat();
        Some(is_slurmstepd(&name) && !parent().is_some_and(|(name, _)| is_slurmstepd(&name)))
    }

    /// Notes a process that a cgroup lists. False if it is only the step's daemon.
    pub fn enrol(&mut self, pid: u32, owner: Owner) -> bool {
        let known = self.known.get(&pid).map(|kin| (kin.is_starter, kin.is_native));
        let (is_starter, is_native) = known.unwrap_or_else(|| (self.is_starter(pid) == Some(true), false));
        self.known.insert(pid, Kin { owner: Some(owner), is_starter, is_native });
        !is_starter
    }

    /// Notes a new process. One that a cgroup has listed meanwhile keeps its step.
    pub fn fork(&mut self, parent: u32, child: u32, paths: &[&str]) {
        if let Some(Kin { owner: owner @ Some(_), is_starter: false, .. }) = self.kin(parent, paths) {
            let kin = self.known.entry(child).or_default();
            (kin.owner, kin.is_native) = (kin.owner.take().or(owner), true);
        }
    }

    pub fn cgroup_of(&mut self, pid: u32, paths: &[&str]) -> Option<String> {
        // With no job there are no exit records either, to say when its id is free again.
        self.kin(pid, Some(paths).filter(|paths| !paths.is_empty())?)?.owner.map(|(path, _)| path)
    }

    /// Drops what is known of processes outside these cgroups, since one may have been moved into a job.
    pub fn refresh(&mut self, is_job: impl Fn(&str) -> bool) {
        let is_full = self.known.len() > MAX_WAITING;
        self.known.retain(|_, kin| !is_full && kin.owner.as_ref().is_some_and(|(path, _)| is_job(path)));
    }

    /// Records have been lost, so an id may have passed to another process unseen.
    pub fn forget(&mut self) {
        (self.known, self.waiting, self.waiting_count) = Default::default();
    }

    /// `None` if it has gone.
    fn kin(&mut self, pid: u32, paths: &[&str]) -> Option<Kin> {
        if let Some(kin) = self.known.get(&pid) {
            return Some(kin.clone());
        }
        let process = Process::new(&self.proc, pid);
        let owner = self.membership.owner(&process.file("cgroup"), paths);
        // One that is ending no longer shows its cgroups of version 1.
        if owner.is_none() && process.is_ending() {
            return None;
        }
        let kin = Kin { owner, is_starter: self.is_starter(pid)?, is_native: false };
        Some(self.known.entry(pid).or_insert(kin).clone())
    }

    /// Places an exit, and those that have waited for it. `paths` are the cgroups of the jobs.
    pub fn place(&mut self, exit: Exit, paths: &[&str], placed: &mut Vec<Placed>) {
        let pid = exit.process.unwrap_or(exit.thread);
        let own = if exit.is_last { self.known.remove(&pid) } else { self.kin(pid, paths) };
        let parent = self.kin(exit.parent, paths);
        if own.as_ref().is_some_and(|own| own.is_starter) || own.is_none() && is_slurmstepd(&exit.name) {
            return;
        }
        let is_top = exit.parent > 1
            && !own.as_ref().is_some_and(|own| own.is_native)
            && parent.as_ref().is_some_and(|it| it.is_starter || it.owner.is_none());
        let Some(owner) = own.and_then(|own| own.owner).map(Some).or(parent.map(|parent| parent.owner)) else {
            if self.waiting_count >= MAX_WAITING {
                (self.waiting, self.waiting_count) = Default::default();
            }
            self.waiting_count += 1;
            return self.waiting.entry(exit.parent).or_default().push(exit);
        };
        let mut next = placed.len();
        placed.push(Placed { exit, owner: owner.clone(), is_top });
        while let Some(Placed { exit, .. }) = placed.get(next) {
            let children = self.waiting.remove(&exit.process.unwrap_or(exit.thread)).unwrap_or_default();
            self.waiting_count -= children.len();
            placed.extend(children.into_iter().map(|exit| Placed { exit, owner: owner.clone(), is_top: false }));
            next += 1;
        }
    }
}
