//! What the tracker does with a hook's call.

use std::time::Duration;

use cairn_proto::{Mono, Now};

use super::desk::{Call, Moment};
use super::fields::{self, FACTS};
use super::job::Job;
use super::tracker::Tracker;
use super::{Account, RUN, trees};
use crate::clock;

/// The most jobs that hooks may have begun on one node.
const MAX_JOBS: usize = 4096;
const MAX_ID_BYTES: usize = 128;
/// A call that is taken later than this has missed some of its job.
const PROMPT: Duration = Duration::from_secs(1);
/// An epilog that comes this long after a job's record is taken for another job's.
const SAME_END: Duration = Duration::from_secs(3600);

pub fn id_of(call: &Call) -> Result<String, String> {
    let is_id = |id: &&str| (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control);
    let id = call.facts.text("job").filter(is_id).map(String::from);
    id.ok_or_else(|| format!("a job's id is text of 1 to {MAX_ID_BYTES} bytes, with no control character"))
}

impl Tracker {
    /// The job that a run's process is in, or else the one that it names, if that is a run or is on this node.
    pub fn job_around(&mut self, pid: Option<u32>, facts: &Account) -> Option<String> {
        let jobs = || self.ledger.jobs.values();
        let paths: Vec<_> = jobs().filter_map(|job| job.path.as_deref()).collect();
        let path = pid.filter(|_| self.eyes.is_local).and_then(|pid| self.eyes.lineage.cgroup_of(pid, &paths));
        let named = facts
            .text("within")
            .filter(|id| id.starts_with(RUN) && id.len() <= MAX_ID_BYTES || jobs().any(|job| job.id() == *id));
        jobs().find(|job| path.is_some() && job.path == path).map(Job::id).or(named).map(String::from)
    }

    /// Takes a prolog's or an epilog's call. Gives the number of the job whose errands the hook should wait for.
    /// A note comes with the `later` ones.
    pub fn hook(&mut self, call: &Call, later: &[Call]) -> Result<Option<u64>, String> {
        let (id, now) = (id_of(call)?, clock::now());
        let path = call.cgroup.as_deref().map(trees::inner_path).transpose()?;
        let ago = now.wall.since(call.time);
        let (late, when) = (
            ago > PROMPT || self.is_resuming,
            Now { wall: now.wall - ago, mono: Mono(now.mono.0.saturating_sub(ago.as_nanos() as u64)) },
        );
        let mut facts = call.facts.only(FACTS.iter().chain(fields::all().filter(|it| it.0.name == "exit_code")));
        ["started", "within"].iter().for_each(|name| _ = facts.remove(name));
        facts.set("source", "hook");
        let is_it = |job: &Job| job.id() == id || !job.is_hooked && Some(job.id()) == call.sluid.as_deref();
        let running = self.ledger.running().find(|(_, job)| is_it(job)).map(|(number, _)| number);
        let ended = self.ledger.end_of(&id);
        let number = match (call.job_call, running) {
            (Moment::Begin, _) if ended.is_some_and(|(ended, _)| call.time <= ended) => return Ok(None),
            (_, Some(number)) => number,
            (Moment::End, None) if ended.is_some_and(|(_, noted)| call.time.since(noted) < SAME_END) => {
                return Ok(None);
            }
            _ if self.ledger.jobs.len() >= MAX_JOBS => return Err(format!("this node has {MAX_JOBS} jobs already")),
            (Moment::Begin, None) => self.begin(facts.clone(), when, late, false),
            // Slurm runs the epilog on a node that had no step, and so perhaps no prolog. It still counts as a node.
            _ => self.ledger.add(Job { notes: Some(Default::default()), is_announced: true, ..Job::default() }),
        };
        let Some(job) = self.ledger.jobs.get_mut(&number) else { return Ok(None) };
        let is_other_attempt = facts.count("attempt") > job.whole.facts.count("attempt").or(Some(0));
        if call.job_call == Moment::Begin && job.is_hooked && is_other_attempt {
            job.whole.facts.bound(&["elapsed_seconds"]);
            let end = job.empty_since.unwrap_or((when.wall, when.mono));
            self.end(number, (end.0.min(call.time - Duration::from_nanos(1)), end.1), true);
            return self.hook(call, later);
        }
        // Its cgroup may have been found first, when the prolog's word came as a note.
        if call.job_call == Moment::Begin && !job.is_hooked && when.mono < job.whole.began {
            job.whole.began = when.mono;
            job.whole.facts.set("started", when.wall.to_string());
        }
        job.tell(&facts);
        (job.is_hooked, job.sluid) = (true, call.sluid.clone());
        if let Some(path) = path.filter(|_| job.path.is_none()) {
            if self.ledger.running().any(|(_, job)| job.path.as_ref() == Some(&path)) {
                self.complaints.push(format!("job {id} is counted without the cgroup {path}, which another job has"));
            } else {
                self.attach(number, &path);
            }
        }
        if let Some(Job { path: Some(path), whole, .. }) =
            self.ledger.jobs.get_mut(&number).filter(|_| call.job_call == Moment::End)
        {
            // The cgroup may have gone since, or have passed to the next job.
            let names_it = |call: &&Call| {
                call.cgroup.as_deref().and_then(|given| trees::inner_path(given).ok()).as_ref() == Some(path)
            };
            call.reading
                .or_else(|| later.iter().find(names_it)?.reading)
                .into_iter()
                .for_each(|it| whole.cgroup.close(it));
        }
        self.scan();
        if call.job_call == Moment::End {
            let unfound = self
                .ledger
                .jobs
                .get(&number)
                .filter(|job| !job.has_had_cgroup && !late)
                .and_then(|job| job.path.as_ref());
            self.complaints
                .extend(unfound.map(|path| format!("job {id} has ended, and its cgroup {path} was never there")));
            self.end(number, (when.wall, when.mono), late);
        }
        self.is_changed = true;
        Ok(Some(number))
    }
}
