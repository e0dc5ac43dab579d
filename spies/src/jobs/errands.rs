//! Does the work that may be slow or hang on other threads, so that no cgroup goes unread meanwhile.

use std::path::Path;
use std::sync::mpsc;

use super::job::{Errand, Job};
use super::ledger::Ledger;
use super::meters::gpus::{Driver, Gpu, Visit};
use super::meters::traffic::Traffic;
use super::plugins::{Call, Notes};
use super::process::Process;
use super::{Account, Config};
use crate::clock;
use crate::plugin::{Place, Stop};

/// Jobs go by their numbers in the ledger.
enum Done {
    Traffic(Vec<u64>, Traffic),
    /// With whether each job was running when the read began.
    Gpus(Vec<(u64, bool)>, Box<Driver>, Vec<Gpu>),
    Before(u64, Notes),
    Fields(u64, Errand, Account),
    Facts(u64, Option<String>, Option<[Account; 2]>),
}

pub struct Errands {
    config: Config,
    place: Place,
    host: String,
    bell: Stop,
    channel: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
    /// Each is away while its source is being read, so one that hangs holds a single thread.
    driver: Option<Box<Driver>>,
    is_reading_traffic: bool,
    is_finding_user: bool,
}

/// Moves an errand from what a job wants to what it waits for.
fn claim(job: &mut Job, errand: Errand) -> bool {
    let at = job.wants.iter().position(|wanted| *wanted == errand).filter(|_| !job.awaits.contains(&errand));
    at.map(|at| job.awaits.push(job.wants.remove(at))).is_some()
}

impl Errands {
    pub fn new(config: &Config, place: &Place, host: &str, bell: &Stop) -> Errands {
        Errands {
            config: config.clone(),
            place: place.clone(),
            host: host.into(),
            bell: bell.clone(),
            channel: mpsc::channel(),
            driver: Some(Box::default()),
            is_reading_traffic: false,
            is_finding_user: false,
        }
    }

    /// False if no thread could be started. A job then goes without, when its time is up.
    fn send(&self, work: impl FnOnce() -> Done + Send + 'static) -> bool {
        let (results, bell) = (self.channel.0.clone(), self.bell.clone());
        let work = move || results.send(work()).map(|()| bell.raise()).is_ok();
        std::thread::Builder::new().name("jobs errand".into()).spawn(work).is_ok()
    }

    /// Starts what the jobs want.
    pub fn start(&mut self, ledger: &mut Ledger) {
        let jobs = &mut ledger.jobs;
        let mut claimed = |errand| -> Vec<(u64, bool)> {
            let is_running = |job: &Job| job.ended.is_none() && job.samples > 0;
            jobs.iter_mut().filter_map(|(&number, job)| claim(job, errand).then(|| (number, is_running(job)))).collect()
        };
        let numbers = if self.is_reading_traffic { Vec::new() } else { claimed(Errand::Traffic) };
        if !numbers.is_empty() {
            let (root, numbers) = (self.config.root.clone(), numbers.iter().map(|job| job.0).collect());
            self.is_reading_traffic = self.send(move || Done::Traffic(numbers, Traffic::read(&root)));
        }
        let numbers = if self.driver.is_some() { claimed(Errand::Gpus) } else { Vec::new() };
        if let Some(mut driver) = self.driver.take_if(|_| !numbers.is_empty()) {
            let read = move || {
                let gpus = driver.read();
                Done::Gpus(numbers, driver, gpus)
            };
            self.driver = (!self.send(read)).then(Box::default);
        }
        for (&number, job) in jobs {
            if claim(job, Errand::Plugins) {
                let (site, place, host) = (self.config.plugins.clone(), self.place.clone(), self.host.clone());
                let (facts, notes) = (job.whole.facts.clone(), job.notes.clone());
                self.send(move || {
                    let call = Call { facts: &facts, host: &host, place: &place };
                    match notes {
                        None => Done::Before(number, site.before(&call)),
                        Some(notes) => Done::Fields(number, Errand::Plugins, site.after(&notes, &call)),
                    }
                });
            }
            if !self.is_finding_user && claim(job, Errand::User) {
                let uid = job.whole.facts.count("uid").and_then(|uid| uid.try_into().ok());
                self.is_finding_user = self.send(move || {
                    let (user, mut facts) = (uid.and_then(uzers::get_user_by_uid), Account::default());
                    facts.set("user", user.map(|user| user.name().to_string_lossy().into_owned()));
                    Done::Fields(number, Errand::User, facts)
                });
            }
        }
    }

    /// Asks a process of each step that is not known yet what it is.
    pub fn ask(&self, number: u64, job: &mut Job, proc: &Path) {
        let steps = job.steps.iter_mut().map(|(name, step)| (Some(name.clone()), step));
        let mut parts: Vec<_> = steps.collect();
        if parts.is_empty() {
            parts.push((None, &mut job.whole));
        }
        for (name, part) in parts.into_iter().filter(|(name, _)| name.as_deref() != Some("extern")) {
            let pid = part.watched.as_ref().map(|watched| watched.0).or(part.members.first().copied());
            if let Some(pid) = pid.filter(|_| !part.is_known && !part.is_being_asked) {
                let process = Process::new(proc, pid);
                part.is_being_asked = self.send(move || Done::Facts(number, name, process.facts()));
            }
        }
    }

    /// Enters the results that have come. Says whether there were any.
    pub fn collect(&mut self, ledger: &mut Ledger) -> bool {
        let results: Vec<Done> = self.channel.1.try_iter().collect();
        let any = !results.is_empty();
        results.into_iter().for_each(|done| self.enter(done, ledger));
        // A reset or an upgrade of the driver needs it to be let go.
        if ledger.jobs.values().all(|job| job.whole.facts.get("gpu_list").is_none()) {
            self.driver = self.driver.take().map(|_| Box::default());
        }
        any
    }

    fn enter(&mut self, done: Done, ledger: &mut Ledger) {
        let mut with = |number, errand, enter: &mut dyn FnMut(&mut Job)| {
            if let Some(job) = ledger.jobs.get_mut(&number) {
                job.awaits.retain(|awaited| Some(*awaited) != errand);
                enter(job);
            }
        };
        match done {
            Done::Traffic(numbers, now) => {
                self.is_reading_traffic = false;
                for number in numbers {
                    with(number, Some(Errand::Traffic), &mut |job| {
                        job.traffic.replace(now.clone()).inspect(|before| now.charge(before, &mut job.whole.facts));
                    });
                }
            }
            Done::Gpus(numbers, driver, gpus) => {
                self.driver = Some(driver);
                for (number, is_sample) in numbers {
                    with(number, Some(Errand::Gpus), &mut |job| {
                        let is_member = &|pid| job.whole.members.contains(&pid);
                        let (now, numbers) = (clock::now().wall, self.config.gpu_numbers);
                        job.gpus.visit(&Visit { gpus: &gpus, now, numbers, is_member, is_sample }, &job.whole.facts);
                    });
                }
            }
            Done::Before(number, notes) => {
                with(number, Some(Errand::Plugins), &mut |job| job.notes = Some(notes.clone()))
            }
            Done::Fields(number, errand, fields) => {
                self.is_finding_user &= errand != Errand::User;
                with(number, Some(errand), &mut |job| job.whole.facts.fill(&fields));
            }
            Done::Facts(number, step, facts) => with(number, None, &mut |job| {
                let part = step.as_ref().map_or(Some(&mut job.whole), |step| job.steps.get_mut(step));
                part.into_iter().for_each(|part| part.is_being_asked = false);
                facts.iter().for_each(|facts| job.learn(step.as_deref(), facts.clone()));
            }),
        }
    }
}
