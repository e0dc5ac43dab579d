//! Follows the jobs of a node: when each begins, is sampled and ends.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use cairn_proto::{Mono, Now, Time};

use super::errands::Errands;
use super::fields::Stream;
use super::forks::Forks;
use super::job::{Errand, Eyes, Job};
use super::ledger::Ledger;
use super::meters::{gpus, traffic};
use super::part::Part;
use super::process::Process;
use super::taskstats::Listener;
use super::watcher::Change;
use super::{Account, Config, trees};
use crate::{clock, energy};

/// The first samples of a job come early, so that a short one has its name and some of its memory.
const EARLY: [Duration; 4] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1500), Duration::from_secs(6)];
/// How long a job with no hooks may be without its cgroup, and without a process, before it has ended.
const GONE: Duration = Duration::from_secs(1);
const EMPTY: Duration = Duration::from_secs(60);
/// The same for one whose epilog never comes. An allocation may have no step on a node for hours.
const GONE_UNTOLD: Duration = Duration::from_secs(86_400);
const FORSAKEN: Duration = Duration::from_secs(30 * 86_400);
/// How long a record waits for the meters.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Tracker {
    pub config: Config,
    pub proc: PathBuf,
    pub ledger: Ledger,
    pub eyes: Eyes,
    pub errands: Errands,
    /// Only while there are jobs.
    pub listener: Option<(Listener, Option<Forks>)>,
    pub records: Vec<(Stream, Account)>,
    pub complaints: Vec<String>,
    /// Whether the ledger has changed since it was saved.
    pub is_changed: bool,
    /// Whether it is still taking up what happened while no spy was there.
    pub is_resuming: bool,
    pub energy_read: Mono,
}

impl Tracker {
    /// Takes up the jobs of a spy that ran before, and those that began meanwhile.
    pub fn resume(&mut self, is_new_boot: bool) {
        let saved = self.ledger.saved;
        if is_new_boot {
            (self.ledger.energy, self.ledger.spent) = Default::default();
        }
        for number in self.ledger.jobs.keys().copied().collect::<Vec<_>>() {
            let Some(job) = self.ledger.jobs.get_mut(&number) else { continue };
            job.notes.get_or_insert_default();
            job.samples = EARLY.len() as u32;
            if job.ended.is_none() {
                job.parts().for_each(|part| (part.hears_all, part.cgroup.settled) = (false, false));
            }
            if is_new_boot {
                self.abandon(number, saved);
            } else if job.ended.is_some() {
                self.meter(number);
            }
        }
        if !self.ledger.jobs.is_empty() {
            self.listen();
        }
    }

    /// Ends a job that a reboot has ended, as of when it was last seen.
    fn abandon(&mut self, number: u64, seen: (Time, Mono)) {
        let Some(job) = self.ledger.jobs.get_mut(&number) else { return };
        let (id, (ended, _)) = (job.id().to_owned(), *job.ended.get_or_insert(seen));
        job.whole.facts.bound(&["elapsed_seconds", "energy_joules"]).bound(&traffic::FIELDS).bound(&gpus::FIELDS);
        job.wants.clear();
        self.ledger.remember(&id, ended);
        self.end_steps(number, None, Now { wall: seen.0, mono: seen.1 }, true);
        self.finish(number);
    }

    /// Notes may tell of jobs that began before the host started.
    pub fn end_those_of_an_earlier_boot(&mut self) {
        let old = self.ledger.running().filter(|(_, job)| job.whole.began == Mono(0));
        for (number, started) in old.map(|(number, job)| (number, job.whole.facts.time("started"))).collect::<Vec<_>>()
        {
            self.abandon(number, (started.unwrap_or_default(), Mono(0)));
        }
    }

    fn listen(&mut self) {
        if self.listener.is_none() && self.eyes.is_local {
            let why = "without exit records, bytes and exit codes are not exact; they need CAP_NET_ADMIN";
            let opened = Listener::open().map_err(|error| self.complaints.push(format!("{why}: {error}")));
            self.listener = opened.ok().map(|exits| (exits, Forks::open().ok()));
        }
        self.eyes.hears = matches!(self.listener, Some((_, Some(_))));
    }

    /// Enters the forks and exits that have come. Says whether there were any.
    pub fn hear(&mut self) -> bool {
        let Some((listener, forks)) = &self.listener else { return false };
        // In this order, every one of those exits has its fork.
        let ((exits, lost), (forks, lost_forks)) =
            (listener.drain(), forks.as_ref().map(Forks::drain).unwrap_or_default());
        let (any, lost) = (!exits.is_empty() || !forks.is_empty(), lost || lost_forks);
        let (jobs, mut placed) = (&mut self.ledger.jobs, Vec::new());
        let paths: Vec<&str> = jobs.values().filter_map(|job| job.path.as_deref()).collect();
        forks.into_iter().for_each(|(parent, child)| self.eyes.lineage.fork(parent, child, &paths));
        exits.into_iter().for_each(|exit| self.eyes.lineage.place(exit, &paths, &mut placed));
        for placed in placed {
            let is_owner = |job: &&mut Job| match &placed.owner {
                Some((path, _)) => job.path.as_ref() == Some(path),
                None => placed.exit.uid != 0 && job.whole.facts.count("uid") == Some(placed.exit.uid.into()),
            };
            let mut owners = jobs.values_mut().filter(|job| job.ended.is_none()).filter(is_owner);
            match (owners.next(), owners.next(), &placed.owner) {
                (Some(job), _, Some(_)) => job.tally(&placed),
                (Some(job), None, None) => _ = job.by_owner.tally(&placed.exit),
                _ => {}
            }
        }
        if lost {
            self.eyes.lineage.forget();
            self.ledger.running().for_each(|(_, job)| job.parts().for_each(|part| part.hears_all = false));
        }
        any
    }

    /// Looks for cgroups that have come or gone.
    pub fn scan(&mut self) {
        let Eyes { trees, watcher, lineage, .. } = &mut self.eyes;
        let wanted = self.ledger.jobs.values().filter_map(|job| job.path.as_deref());
        let found =
            watcher.renew(None, |watch| trees.find(wanted.chain(self.ledger.spent.keys().map(String::as_str)), watch));
        lineage.refresh(|path| self.ledger.jobs.values().any(|job| job.path.as_deref() == Some(path)));
        // A note that is still to be read may tell of the next job in a cgroup that has gone since.
        for (path, _) in self.ledger.spent.extract_if(.., |path, _| !self.is_resuming && !found.contains_key(path)) {
            watcher.renew(Some(&path), |_| {});
        }
        for path in found.keys() {
            self.adopt(path);
        }
        let late = self.is_resuming;
        let changed = self.ledger.running().filter_map(|(number, job)| {
            let now = job.path.as_ref().and_then(|path| found.get(path)).copied().unwrap_or(0);
            (std::mem::replace(&mut job.hierarchies, now) != now || late).then_some(number)
        });
        changed.collect::<Vec<_>>().into_iter().for_each(|number| self.look(number, Change::default()));
    }

    /// Gives a cgroup to the job that a hook has told of, or makes it a job of its own.
    fn adopt(&mut self, path: &str) {
        let ((name, uid), late) = (trees::job_at(path), self.is_resuming);
        if self.ledger.running().any(|(_, job)| job.path.as_deref() == Some(path)) {
            return;
        }
        let is_named = |job: &Job| job.path.is_none() && (job.id() == name || job.sluid.as_deref() == Some(name));
        let hooked = self.ledger.running().find(|(_, job)| is_named(job)).map(|(number, _)| number);
        // One that a scheduler has left behind is no job, until it has a process again.
        if hooked.is_none() && (late || self.ledger.spent.contains_key(path)) {
            let Eyes { trees, watcher, lineage, .. } = &mut self.eyes;
            let members = watcher.renew(Some(path), |watch| trees.members(path, watch)).unwrap_or_default();
            let is_at_work = members.0.into_iter().any(|(step, pids)| {
                step.as_deref() != Some("extern")
                    && pids.iter().any(|&pid| lineage.enrol(pid, (path.into(), step.clone())))
            });
            if !is_at_work || !trees::is_slurms(path) {
                self.ledger.spent.entry(path.into()).or_default().count(trees, path);
                return;
            }
        }
        let number = hooked.unwrap_or_else(|| {
            let mut facts = Account::default();
            facts.set("job", name).set("source", "cgroup").set("uid", uid);
            self.begin(facts, clock::now(), late, late)
        });
        self.attach(number, path);
    }

    pub fn attach(&mut self, number: u64, path: &str) {
        let Some(job) = self.ledger.jobs.get_mut(&number) else { return };
        job.path = Some(path.into());
        if let Some(spent) = self.ledger.spent.remove(path) {
            job.whole.cgroup = spent.successor();
        }
    }

    /// Adds a job that began at `when`. It is `late` if that was unseen, and then the time may be only `a_guess`.
    pub fn begin(&mut self, mut facts: Account, when: Now, late: bool, a_guess: bool) -> u64 {
        self.hear();
        self.listen();
        self.charge_energy().inspect(|spent| spent.open(&mut facts));
        let mut whole = Part::new(facts, when, a_guess, self.eyes.hears && !late);
        whole.facts.flag("shared", self.ledger.running().next().is_some());
        self.ledger.running().for_each(|(_, job)| _ = job.whole.facts.flag("shared", true));
        if late {
            whole.facts.bound(&["energy_joules"]).bound(&traffic::FIELDS);
        }
        let mut job = Job { whole, last_sample: clock::mono(), ..Job::default() };
        job.notes = (late || self.config.plugins.0.is_empty()).then(Default::default);
        job.wants.extend(job.notes.is_none().then_some(Errand::Plugins));
        let number = self.ledger.add(job);
        self.meter(number);
        number
    }

    /// Asks for a read of the slow meters, and for a record after that.
    fn meter(&mut self, number: u64) {
        let Some(job) = self.ledger.jobs.get_mut(&number) else { return };
        let (facts, site) = (&job.whole.facts, &self.config.plugins);
        let is_nameless =
            facts.get("uid").is_some() && facts.get("user").is_none() && (job.samples < 3 || job.ended.is_some());
        let errands = [
            (Errand::Traffic, true),
            (Errand::Gpus, facts.get("gpu_list").is_some()),
            (Errand::User, is_nameless),
            (Errand::Plugins, job.ended.is_some() && !site.0.is_empty()),
        ];
        errands.into_iter().filter(|errand| errand.1).for_each(|(errand, _)| job.want(errand));
        let plugins = if job.ended.is_some() { 2 * site.patience() } else { Duration::ZERO };
        (job.report_by, self.is_changed) = (Some(clock::mono() + PATIENCE + plugins), true);
    }

    /// Divides the energy since the last read among the jobs.
    fn charge_energy(&mut self) -> Option<super::meters::energy::Spent> {
        self.energy_read = clock::mono();
        let spent = self.ledger.energy.read(&self.config.root)?;
        let is_shared = self.ledger.running().count() > 1;
        let mut used = BTreeMap::new();
        for (number, job) in self.ledger.running() {
            job.path.iter().for_each(|path| _ = job.whole.cgroup.count(&self.eyes.trees, path));
            let cpu = job.record(self.energy_read).number("cpu_seconds").unwrap_or(0.0).max(job.charged_cpu);
            used.insert(number, cpu - std::mem::replace(&mut job.charged_cpu, cpu));
        }
        let all: f64 = used.values().sum();
        for (number, job) in self.ledger.running() {
            let share = if all > 0.0 { used[&number] / all } else { 1.0 / used.len() as f64 };
            spent.charge(is_shared.then_some(share), &mut job.whole.facts);
        }
        self.is_changed = true;
        Some(spent)
    }

    /// Reads a job's cgroups, and ends the steps that have gone.
    pub fn look(&mut self, number: u64, change: Change) {
        let (Some(job), late) = (self.ledger.jobs.get_mut(&number), self.is_resuming) else { return };
        let gone = job.look(&mut self.eyes, change, late);
        if late && job.hierarchies == 0 && !job.is_hooked {
            job.empty_since = Some(self.ledger.saved);
            job.whole.facts.bound(&["elapsed_seconds"]);
        }
        self.errands.ask(number, job, &self.proc);
        self.is_changed = true;
        if !gone.is_empty() {
            self.hear();
            let now = if late { Now { wall: self.ledger.saved.0, mono: self.ledger.saved.1 } } else { clock::now() };
            self.end_steps(number, Some(gone), now, late);
        }
    }

    /// Without `names`, all of them.
    fn end_steps(&mut self, number: u64, names: Option<Vec<String>>, now: Now, unseen: bool) {
        let Some(job) = self.ledger.jobs.get_mut(&number) else { return };
        for name in names.unwrap_or_else(|| job.steps.keys().cloned().collect()) {
            if let Some(step) = job.steps.get_mut(&name).filter(|_| unseen) {
                step.facts.bound(&["elapsed_seconds"]);
            }
            self.records.extend(job.end_step(&name, now).map(|record| (Stream::Steps, record)));
        }
    }

    /// Reads all that a job has used so far.
    pub fn sample(&mut self, number: u64) {
        self.look(number, Change::default());
        self.hear();
        let Some(Job { whole, steps, .. }) = self.ledger.jobs.get_mut(&number) else { return };
        let mut all = Account::default();
        steps.values_mut().for_each(|step| step.sample(&self.proc, Some(&mut all)));
        if steps.is_empty() { whole.sample(&self.proc, None) } else { whole.saw(&all) }
    }

    /// Ends a job at `when`. If that is `late`, the node's meters have gone on since, and are not read again.
    pub fn end(&mut self, number: u64, when: (Time, Mono), late: bool) {
        self.sample(number);
        if !late {
            self.charge_energy();
        }
        self.end_steps(number, None, Now { wall: when.0, mono: when.1 }, false);
        let Some(job) = self.ledger.jobs.get_mut(&number) else { return };
        job.ended = Some(when);
        job.parts().for_each(|part| part.watched = None);
        let (id, spent) = (job.id().to_owned(), job.path.clone().map(|path| (path, job.whole.cgroup.clone())));
        self.ledger.spent.extend(spent);
        self.ledger.remember(&id, when.0);
        self.meter(number);
        if let Some(job) = self.ledger.jobs.get_mut(&number).filter(|_| late) {
            job.wants.retain(|errand| ![Errand::Traffic, Errand::Gpus].contains(errand));
            job.whole.facts.bound(&["energy_joules"]).bound(&traffic::FIELDS).bound(&gpus::FIELDS);
        }
        self.scan();
    }

    fn finish(&mut self, number: u64) {
        let Some(mut job) = self.ledger.jobs.remove(&number) else { return };
        for errand in job.wants.iter().chain(&job.awaits) {
            _ = match errand {
                Errand::Traffic => job.whole.facts.bound(&traffic::FIELDS),
                Errand::Gpus => job.whole.facts.bound(&gpus::FIELDS),
                Errand::Plugins => job.whole.facts.include("plugin_errors", "a plug-in could not be killed"),
                Errand::User => continue,
            };
        }
        self.ledger.unsent.push(job.record(clock::mono()));
        self.is_changed = true;
        if self.ledger.jobs.is_empty() {
            (self.listener, self.ledger.energy) = Default::default();
            self.eyes.lineage.forget();
        }
    }

    /// A record of each of Slurm's jobs as it is now, with no history.
    pub fn glance(&mut self) -> Vec<Account> {
        let found = self.eyes.trees.find([].into_iter(), |_| {});
        let record = |path: String| {
            let ((name, uid), mut job) = (trees::job_at(&path), Job { path: Some(path.clone()), ..Job::default() });
            job.whole.facts.set("job", name).set("source", "cgroup").set("uid", uid);
            job.look(&mut self.eyes, Change::default(), true);
            job.whole.sample(&self.proc, None);
            let first = |(name, step): (&String, &Part)| Some((name.clone(), *step.members.first()?));
            for (step, pid) in job.steps.iter().filter_map(first).filter(|it| it.0 != "extern").collect::<Vec<_>>() {
                Process::new(&self.proc, pid).facts().into_iter().for_each(|facts| job.learn(Some(&step), facts));
            }
            job.record(Mono(0))
        };
        found.into_keys().map(record).collect()
    }

    /// When a job is next sampled. With no interval, only until it has said what it is.
    fn sample_due(job: &Job, every: Option<Duration>) -> Option<Mono> {
        let early = EARLY.get(job.samples as usize).copied();
        let is_known = job.whole.is_known || job.samples >= 3;
        let pause = every.map(|every| early.unwrap_or(every).min(every)).or(early.filter(|_| !is_known));
        pause.filter(|_| job.ended.is_none()).map(|pause| job.last_sample + pause)
    }

    fn end_due(job: &Job) -> Option<Mono> {
        let since = job.empty_since.map(|(_, since)| since).or((!job.has_had_cgroup).then_some(job.whole.began));
        let patience = match (job.is_hooked, job.hierarchies) {
            (true, 0) if job.has_had_cgroup => GONE_UNTOLD,
            (true, _) => FORSAKEN,
            (false, 0) => GONE,
            (false, _) => EMPTY,
        };
        since.filter(|_| job.ended.is_none()).map(|since| since + patience)
    }

    /// Does what is due, and says when more will be.
    pub fn turn(&mut self, every: Option<Duration>) -> Option<Mono> {
        self.is_changed |= self.errands.collect(&mut self.ledger);
        let now = clock::now();
        let is_due = |due: Option<Mono>| due.is_some_and(|due| due <= now.mono);
        let mut reads_energy = is_due(self.energy_due());
        for number in self.ledger.jobs.keys().copied().collect::<Vec<_>>() {
            let Some(job) = self.ledger.jobs.get_mut(&number) else { continue };
            if is_due(Tracker::end_due(job)) {
                if job.is_hooked {
                    job.whole.facts.bound(&["elapsed_seconds"]);
                }
                let when = job.empty_since.unwrap_or((now.wall, now.mono));
                self.end(number, when, now.mono.since(when.1) > 5 * GONE);
            } else if is_due(Tracker::sample_due(job, every)) {
                (job.samples, job.last_sample) = (job.samples.saturating_add(1), now.mono);
                if every.is_some() {
                    reads_energy = true;
                    self.sample(number);
                    self.meter(number);
                } else {
                    self.errands.ask(number, job, &self.proc);
                }
            }
        }
        if reads_energy {
            self.charge_energy();
        }
        self.errands.start(&mut self.ledger);
        let is_ready = |job: &Job| job.report_by.is_some() && (!job.is_waiting() || is_due(job.report_by));
        for number in self.ledger.jobs.iter().filter(|(_, job)| is_ready(job)).map(|job| *job.0).collect::<Vec<_>>() {
            let Some(job) = self.ledger.jobs.get_mut(&number) else { continue };
            job.report_by = None;
            // A cgroup alone may not say whose job it is, and a process soon will.
            let is_named =
                job.is_hooked || job.whole.is_known || job.samples > 1 || job.ended.is_some() || every.is_none();
            if is_named && !std::mem::replace(&mut job.is_announced, true) {
                self.records.push((Stream::Started, job.record(now.mono)));
            }
            match job.ended {
                Some(_) => self.finish(number),
                None if job.samples > 0 => self.records.push((Stream::Running, job.record(now.mono))),
                None => {}
            }
        }
        let dues = self
            .ledger
            .jobs
            .values()
            .flat_map(|job| [Tracker::sample_due(job, every), Tracker::end_due(job), job.report_by]);
        dues.chain([self.energy_due()]).flatten().min()
    }

    fn energy_due(&self) -> Option<Mono> {
        (self.ledger.energy.wraps && !self.ledger.jobs.is_empty()).then(|| self.energy_read + energy::BETWEEN)
    }
}
