//! One job on this node, from its first sign to its final record.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_proto::{Mono, Now, Time};
use serde::{Deserialize, Serialize};

use super::fields::{Column, FACTS};
use super::lineage::{Lineage, Placed};
use super::meters::gpus::Gpus;
use super::meters::traffic::Traffic;
use super::part::Part;
use super::trees::{self, Trees};
use super::watcher::{Change, Watcher};
use super::{Account, plugins};
use crate::clock;

/// A cgroup that goes this soon after a reading had nothing left to count.
const AT_ONCE: Duration = Duration::from_millis(10);
/// How often the processes are listed again, when they end faster than one can be watched.
const TRIES: usize = 8;

/// Work that may be slow, and so is done on another thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    Traffic,
    Gpus,
    Plugins,
    User,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub whole: Part,
    pub steps: BTreeMap<String, Part>,
    /// The exits of its owner's processes outside any job, which stand in if it never has a cgroup.
    pub by_owner: Part,
    /// Whether a prolog told of it, so that an epilog will too.
    pub is_hooked: bool,
    pub path: Option<String>,
    pub sluid: Option<String>,
    pub has_had_cgroup: bool,
    /// Whether the record of its start has been given.
    pub is_announced: bool,
    /// Since when it has had no process.
    pub empty_since: Option<(Time, Mono)>,
    pub ended: Option<(Time, Mono)>,
    pub traffic: Option<Traffic>,
    pub gpus: Gpus,
    /// `None` until the plug-ins have been called.
    pub notes: Option<plugins::Notes>,
    /// The CPU time for which it has been charged energy.
    pub charged_cpu: f64,
    /// The exit code of its script, and the last of any step.
    pub exit_codes: [Option<u64>; 2],
    /// Whether its command is a step's, and not just that of its script.
    pub has_step_command: bool,
    /// A bit for each hierarchy that has its cgroup.
    #[serde(skip)]
    pub hierarchies: u8,
    /// How many new processes have been listed since one was last moved in.
    #[serde(skip)]
    pub newcomers: usize,
    /// The errands that it needs, and those under way.
    #[serde(skip)]
    pub wants: Vec<Errand>,
    #[serde(skip)]
    pub awaits: Vec<Errand>,
    #[serde(skip)]
    pub samples: u32,
    #[serde(skip)]
    pub last_sample: Mono,
    /// Whether a record of its progress is to follow its errands, and until when those are waited for.
    #[serde(skip)]
    pub report_by: Option<Mono>,
}

/// What a look at a cgroup needs.
pub struct Eyes {
    pub trees: Trees,
    pub watcher: Watcher,
    pub lineage: Lineage,
    /// Whether the ids of processes are those of this host.
    pub is_local: bool,
    /// Whether exit records come.
    pub hears: bool,
}

fn step_path(job: &str, step: &str) -> String {
    format!("{job}/step_{step}")
}

impl Job {
    pub fn id(&self) -> &str {
        self.whole.facts.text("job").unwrap_or_default()
    }

    pub fn parts(&mut self) -> impl Iterator<Item = &mut Part> {
        [&mut self.whole, &mut self.by_owner].into_iter().chain(self.steps.values_mut())
    }

    pub fn want(&mut self, errand: Errand) {
        if !self.wants.contains(&errand) {
            self.wants.push(errand);
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.wants.is_empty() || !self.awaits.is_empty()
    }

    /// Reads its cgroups, and gives the names of the steps that have gone. A step that is found `late` was there before the spy.
    pub fn look(&mut self, eyes: &mut Eyes, change: Change, late: bool) -> Vec<String> {
        let Some(path) = self.path.clone().filter(|_| self.ended.is_none()) else { return Vec::new() };
        let Eyes { trees, watcher, lineage, .. } = eyes;
        // Slurm is about to remove them, so the time is read before anything else.
        let began = clock::mono();
        let mut counted = BTreeMap::from([(None, self.whole.cgroup.count(trees, &path))]);
        self.whole.cgroup.weigh(trees, &path);
        for (name, step) in &mut self.steps {
            counted.insert(Some(name.clone()), step.cgroup.count(trees, &step_path(&path, name)));
        }
        let (mut listed, before) = (BTreeMap::new(), self.whole.members.clone());
        for _ in 0..TRIES {
            let members = watcher.renew(Some(&path), |watch| trees.members(&path, watch));
            self.has_had_cgroup |= members.is_some();
            listed = members.unwrap_or_default().0;
            for (step, pids) in &mut listed {
                pids.retain(|&pid| lineage.enrol(pid, (path.clone(), step.clone())));
                if let Some(name) = step.as_ref().filter(|name| !self.steps.contains_key(*name)) {
                    self.steps.insert(name.clone(), Part::new(Account::default(), clock::now(), late, eyes.hears));
                }
            }
            let mut holds = self.whole.enrol(listed.values().flatten().copied().collect(), eyes.is_local);
            for (name, step) in &mut self.steps {
                holds &= step.enrol(listed.get(&Some(name.clone())).cloned().unwrap_or_default(), eyes.is_local);
            }
            if holds {
                break;
            }
        }
        // One that was moved in and has ended already has left no sign of whose it was. Slurm's are known by their parent.
        self.newcomers += self.whole.members.iter().filter(|pid| before.binary_search(pid).is_err()).count();
        if change.joined && std::mem::take(&mut self.newcomers) == 0 && !trees::is_slurms(&path) {
            self.whole.hears_all = false;
        }
        let steps = self.steps.iter_mut().map(|(name, step)| (Some(name.clone()), step_path(&path, name), step));
        for (name, path, part) in [(None, path.clone(), &mut self.whole)].into_iter().chain(steps) {
            part.cgroup.settled = match part.cgroup.count(trees, &path) {
                true => part.members.is_empty(),
                false if counted.get(&name) == Some(&true) && clock::mono().since(began) < AT_ONCE => true,
                false => part.cgroup.settled && !change.grown,
            };
            part.cgroup.weigh(trees, &path);
        }
        let now = clock::now();
        self.empty_since = self.whole.members.is_empty().then(|| self.empty_since.unwrap_or((now.wall, now.mono)));
        self.steps.keys().filter(|name| !listed.contains_key(&Some((*name).clone()))).cloned().collect()
    }

    /// Adds a thread of one of its steps that has ended.
    pub fn tally(&mut self, Placed { exit, owner, is_top }: &Placed) {
        let name = owner.as_ref().and_then(|(_, step)| step.as_deref());
        // Slurm keeps this step alive with a process of its own, which it kills.
        if name == Some("extern") && exit.name == "sleep" && *is_top {
            return;
        }
        let code = self.whole.tally(exit).filter(|_| *is_top);
        if let Some(step) = name.and_then(|name| self.steps.get_mut(name)) {
            step.tally(exit);
            step.exit_code = step.exit_code.max(code);
        }
        match name {
            Some("batch") => self.exit_codes[0] = self.exit_codes[0].or(code),
            Some("extern") => {}
            _ => self.exit_codes[1] = code.or(self.exit_codes[1]),
        }
        if *is_top && name != Some("extern") && self.whole.facts.get("user").is_none() {
            self.whole.facts.offer("uid", exit.uid);
        }
    }

    /// Takes what a process of `step` says of the job and of that step.
    pub fn learn(&mut self, step: Option<&str>, [of_job, of_step]: [Account; 2]) {
        let has_user = self.whole.facts.get("user").is_some();
        // A prolog that names no GPU means none, whatever the job claims. Its owner is the prolog's word too.
        let is_open =
            |(spec, _): &&Column| !self.is_hooked || spec.name != "gpu_list" && (spec.name != "uid" || !has_user);
        self.whole.facts.fill(&of_job.only(FACTS.iter().filter(is_open)));
        let (command, is_script) = (of_step.get("command").cloned(), step == Some("batch"));
        if !self.has_step_command {
            self.whole.facts.set("command", command);
            self.has_step_command = !is_script;
        }
        self.whole.is_known = true;
        if let Some(step) = step.and_then(|step| self.steps.get_mut(step)) {
            step.facts.fill(&of_step.only(FACTS));
            step.is_known = true;
        }
    }

    /// Keeps a command that a hook has given.
    pub fn tell(&mut self, facts: &Account) {
        self.has_step_command |= facts.get("command").is_some();
        let mut facts = facts.clone();
        facts.fill(&self.whole.facts);
        self.whole.facts = facts;
    }

    /// Takes a step out, and gives its record.
    pub fn end_step(&mut self, name: &str, now: Now) -> Option<Account> {
        let step = self.steps.remove(name)?;
        let mut record = step.figures(false);
        record.set("step", name).set("ended", now.wall.to_string()).set("exit_code", step.exit_code);
        record.set("nodes_expected", (name == "batch").then_some(1));
        let mut of_job = self.whole.facts.only(FACTS);
        let own = ["command", "cpus", "memory_limit_bytes", "nodelist", "nodes_expected"];
        own[..if name == "extern" { 3 } else { own.len() }].iter().for_each(|name| _ = of_job.remove(name));
        record.fill(&of_job);
        record.close(Some(now.mono.since(step.began).as_secs_f64()));
        Some(record)
    }

    /// Its record up to `now`, or to its end.
    pub fn record(&self, now: Mono) -> Account {
        let mut record = self.whole.figures(self.ended.is_none());
        if !self.has_had_cgroup {
            record.fill(&self.by_owner.figures(false));
            record.bound(&super::process::OF_EXITS);
        }
        let elapsed = match (self.ended, record.time("started")) {
            // It began before the monotonic clock did.
            (Some((ended, _)), Some(started)) if self.whole.began == Mono(0) => ended.since(started),
            _ => self.ended.map_or(now, |(_, ended)| ended).since(self.whole.began),
        };
        let elapsed = elapsed.as_secs_f64();
        self.gpus.report(elapsed, self.ended.is_none(), &mut record);
        if let Some((ended, _)) = self.ended {
            // On a node that did not run the script, a step that failed does not make the job fail.
            let [script, last] = self.exit_codes;
            let is_alone = record.count("nodes_expected").is_none_or(|nodes| nodes == 1);
            record.set("ended", ended.to_string()).offer("exit_code", script.or(last.filter(|_| is_alone)));
        }
        record.close(record.get("started").map(|_| elapsed));
        record
    }
}
