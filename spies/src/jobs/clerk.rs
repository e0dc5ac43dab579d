//! The spy's thread in a daemon: waits for calls, cgroups and exits, and hands over the records.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use cairn_proto::Mono;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::desk::{Mail, Moment, Reply, Seat};
use super::fields::Stream;
use super::runs::Runs;
use super::tracker::Tracker;
use super::{Account, Desk};
use crate::plugin::{Stop, Verdict};
use crate::{SpyError, clock};

/// How often the ledger is saved while nothing waits for that.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// Exit records gather for this long, so that a storm of them is few wakeups.
const GATHER: Duration = Duration::from_millis(20);

pub struct Clerk {
    pub tracker: Tracker,
    seat: Seat,
    bell: Stop,
    stop: Stop,
    /// The hooks that wait, each for the errands of a job.
    waiting: Vec<(Option<u64>, Reply)>,
    runs: Runs,
    /// The last capability records.
    info: Option<Vec<Account>>,
    /// How many of the ledger's final records have been handed over.
    sent: usize,
    /// Until when changes of cgroups, and exit records, are left to gather.
    resting: [Mono; 2],
}

/// Takes the desk, and makes the directory for notes.
pub fn sit(desk: &Desk) -> Result<(Seat, Stop), SpyError> {
    let bell = Stop::bell().map_err(|error| SpyError::Failed(format!("cannot make an eventfd: {error}")))?;
    let seat = desk.take(&bell).ok_or(SpyError::Failed("a host can run only one `jobs` spy".into()))?;
    seat.notes.iter().for_each(|dir| _ = fs::DirBuilder::new().mode(0o700).create(dir));
    Ok((seat, bell))
}

impl Clerk {
    pub fn new(mut tracker: Tracker, (seat, bell): (Seat, Stop), stop: Stop, is_new_boot: bool) -> Clerk {
        tracker.resume(is_new_boot);
        let (waiting, runs, info, sent, resting) = Default::default();
        let mut clerk = Clerk { tracker, seat, bell, stop, waiting, runs, info, sent, resting };
        clerk.tracker.is_resuming = true;
        clerk.read_notes();
        clerk.tracker.end_those_of_an_earlier_boot();
        clerk.tracker.scan();
        clerk.tracker.is_resuming = false;
        clerk
    }

    fn read_notes(&mut self) {
        let notes = self.seat.notes();
        let calls: Vec<_> = notes.iter().filter_map(|(_, call)| call.clone().ok()).collect();
        let mut later = &calls[..];
        for (path, call) in &notes {
            later = &later[usize::from(call.is_ok())..];
            if let Err(why) = call.clone().and_then(|call| self.tracker.hook(&call, later)) {
                self.tracker.complaints.push(format!("the note {} is left out: {why}", path.display()));
            }
        }
        if !notes.is_empty() {
            self.save();
        }
        notes.iter().for_each(|(path, _)| _ = fs::remove_file(path));
    }

    fn save(&mut self) {
        self.tracker.is_changed = false;
        if let Some(path) = self.seat.state_file()
            && let Err(error) = self.tracker.ledger.save(&path)
        {
            let why =
                format!("a restart would lose the running jobs, since {} cannot be written: {error}", path.display());
            self.tracker.complaints.push(why);
        }
    }

    fn take(&mut self, Mail { call, sender, reply }: Mail) {
        let result = match call.job_call {
            Moment::Begin | Moment::End if ![0, rustix::process::geteuid().as_raw()].contains(&sender.uid) => {
                Err(Verdict::Refused { why: "only root and the patrol's own user may begin or end a job".into() })
            }
            Moment::Begin | Moment::End => self.tracker.hook(&call, &[]).map_err(|why| Verdict::Refused { why }),
            _ => self
                .runs
                .take(&call, self.tracker.job_around(sender.pid, &call.facts), sender)
                .map(|(stream, record)| self.pass_on(stream, record))
                .map(|()| None),
        };
        match result {
            Ok(number) => self.waiting.push((number, reply)),
            Err(verdict) => reply(verdict),
        }
    }

    fn pass_on(&mut self, stream: Stream, record: Account) {
        match stream {
            Stream::Ended => self.tracker.ledger.unsent.push(record),
            _ => self.tracker.records.push((stream, record)),
        }
        self.tracker.is_changed |= stream == Stream::Ended;
    }

    /// Works until there is something to hand over, and gives that.
    pub fn work(&mut self, every: Option<Duration>) -> Vec<(Stream, Vec<Account>)> {
        // The node asks again only when it has taken the last sample.
        if self.sent > 0 {
            self.tracker.ledger.unsent.drain(..std::mem::take(&mut self.sent));
            self.save();
        }
        loop {
            let (mail, nudged) = self.seat.collect();
            mail.into_iter().for_each(|mail| self.take(mail));
            self.runs.killed(clock::now().wall).into_iter().for_each(|record| self.pass_on(Stream::Ended, record));
            let due = self.tracker.turn(every);
            let jobs = &self.tracker.ledger.jobs;
            let is_busy = |number: &Option<u64>| {
                number.and_then(|it| jobs.get(&it)).is_some_and(|job| job.report_by.is_some() && job.is_waiting())
            };
            let served: Vec<_> = self.waiting.extract_if(.., |(number, _)| !is_busy(number)).collect();
            let save_at = self.tracker.is_changed.then(|| self.tracker.ledger.saved.1 + SAVE_EVERY);
            let is_urgent = !served.is_empty() || !self.tracker.ledger.unsent.is_empty();
            if save_at.is_some_and(|due| is_urgent || due <= clock::mono()) {
                self.save();
            }
            served.into_iter().for_each(|(_, reply)| reply(Verdict::Taken));
            let records = self.hand_over();
            if nudged || !records.is_empty() || !self.tracker.complaints.is_empty() {
                return records;
            }
            let save_at = save_at.filter(|_| self.tracker.is_changed);
            if self.wait(due.into_iter().chain(save_at).min()) {
                return Vec::new();
            }
        }
    }

    fn hand_over(&mut self) -> Vec<(Stream, Vec<Account>)> {
        let ledger = &mut self.tracker.ledger;
        let facts = ledger.running().map(|(_, job)| job.record(Mono(0)).only(Stream::Info.columns()));
        let mut info: Vec<_> = facts.collect();
        info.extend(info.is_empty().then(Account::default));
        let mut all = Vec::new();
        if self.info.as_ref() != Some(&info) {
            all.push((Stream::Info, self.info.insert(info).clone()));
        }
        self.sent = ledger.unsent.len();
        let ended = ledger.unsent.iter().map(|record| (Stream::Ended, record.clone()));
        all.extend(self.tracker.records.drain(..).chain(ended).map(|(stream, record)| (stream, vec![record])));
        all
    }

    /// Waits for anything to happen, and looks at the cgroups that it concerns. True if the spy is to stop.
    fn wait(&mut self, due: Option<Mono>) -> bool {
        let (now, tracker) = (clock::mono(), &mut self.tracker);
        let [of_cgroups, of_processes] = self.resting.map(|until| until <= now);
        let sockets = tracker.listener.iter().filter(|_| of_processes);
        let sockets = sockets.flat_map(|(exits, forks)| forks.iter().map(AsFd::as_fd).chain([exits.as_fd()]));
        let awake = sockets.chain(of_cgroups.then(|| tracker.eyes.watcher.as_fd()));
        let (mut numbers, mut polled) = (Vec::new(), Vec::new());
        for (&number, job) in &tracker.ledger.jobs {
            for (_, handle) in job.steps.values().chain([&job.whole]).filter_map(|part| part.watched.as_ref()) {
                numbers.push(number);
                polled.push(PollFd::new(handle, PollFlags::IN));
            }
        }
        let others = self.stop.as_fd().into_iter().chain(self.bell.as_fd()).chain(awake).chain(self.runs.processes());
        polled.extend(others.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        let due = self.resting.into_iter().filter(|&until| now < until).chain(due).min();
        _ = poll(&mut polled, due.and_then(|due| Timespec::try_from(due.since(now)).ok()).as_ref());
        let mut ended: Vec<u64> =
            numbers.into_iter().zip(&polled).filter(|it| !it.1.revents().is_empty()).map(|it| it.0).collect();
        drop(polled);

        let began = clock::mono();
        let news = tracker.eyes.watcher.news();
        ended.dedup();
        let mut looks = Vec::new();
        for (number, job) in tracker.ledger.running() {
            let change = job.path.as_ref().and_then(|_| news.subjects.get(&job.path)).copied();
            if ended.contains(&number) {
                job.parts().for_each(|part| part.watched = None);
                looks.insert(0, (number, change.unwrap_or_default()));
            } else {
                looks.extend(change.map(|change| (number, change)));
            }
        }
        looks.into_iter().for_each(|(number, change)| tracker.look(number, change));
        if news.subjects.keys().any(|path| path.as_ref().is_none_or(|path| tracker.ledger.spent.contains_key(path))) {
            tracker.scan();
        }
        if !news.subjects.is_empty() {
            // A step of a thousand tasks makes as many cgroups, one by one.
            self.resting[0] = clock::mono() + (2 * clock::mono().since(began)).min(GATHER);
        }
        if tracker.hear() {
            self.resting[1] = clock::mono() + GATHER;
        }
        if std::mem::take(&mut tracker.eyes.watcher.is_full) {
            tracker.complaints.push("short jobs may be missed; raise the sysctl fs.inotify.max_user_watches".into());
        }
        if news.has_notes {
            self.read_notes();
        }
        self.bell.lower();
        self.stop.wait([], Some(Duration::ZERO))
    }
}

impl Drop for Clerk {
    fn drop(&mut self) {
        self.tracker.hear();
        self.save();
    }
}
