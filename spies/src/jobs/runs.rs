//! What `cairn job run` says of itself. The spy only passes that on, and ends a run that is killed.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cairn_proto::Time;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::Account;
use super::calls::id_of;
use super::desk::{Call, Moment};
use super::fields::{FIGURES, Stream};
use crate::plugin::{Sender, Throttle, Verdict};

/// How their ids start, so that they cannot pass for a scheduler's.
pub const RUN: &str = "run-";
/// The calls a second that each user's runs may make.
const CALLS: u64 = 400;
/// The most that are watched. Each takes a file descriptor.
const MAX_WATCHED: usize = 256;

#[derive(Default)]
pub struct Runs {
    throttles: HashMap<u32, Throttle>,
    /// By user and id: its last record, and its process.
    watched: BTreeMap<(u32, String), (Account, OwnedFd)>,
}

impl Runs {
    /// It may run `within` another job.
    pub fn take(&mut self, call: &Call, within: Option<String>, sender: Sender) -> Result<(Stream, Account), Verdict> {
        let id = id_of(call).map_err(|why| Verdict::Refused { why })?;
        self.throttles.retain(|_, throttle| !throttle.is_rested());
        if !id.starts_with(RUN) {
            return Err(Verdict::Refused { why: format!("the id of a run starts with `{RUN}`") });
        } else if !self.throttles.entry(sender.uid).or_insert(Throttle::new(CALLS)).admit() {
            return Err(Verdict::Limited { why: format!("a user's runs may make {CALLS} calls a second") });
        }
        let stream = match call.job_call {
            Moment::Started => Stream::Started,
            Moment::Running => Stream::Running,
            _ => Stream::Ended,
        };
        let mut record = call.facts.only(stream.columns());
        ["user", "account", "attempt", "nodelist", "within"].iter().for_each(|name| _ = record.remove(name));
        record
            .set("source", "run")
            .set("within", within)
            .set("uid", sender.uid)
            .set("user", sender.user)
            .set("nodes_expected", 1);
        self.watched.remove(&(sender.uid, id.clone()));
        let pid = sender.pid.filter(|_| stream != Stream::Ended && self.watched.len() < MAX_WATCHED);
        if let Some(process) =
            pid.and_then(|pid| pidfd_open(Pid::from_raw(pid.cast_signed())?, PidfdFlags::empty()).ok())
        {
            self.watched.insert((sender.uid, id), (record.clone(), process));
        }
        Ok((stream, record))
    }

    pub fn processes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.watched.values().map(|(.., process)| process.as_fd())
    }

    /// The final records of those that have gone without one.
    pub fn killed(&mut self, now: Time) -> Vec<Account> {
        let has_gone =
            |process: &OwnedFd| poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
        let close = |(_, (mut record, ..)): (_, (Account, OwnedFd))| {
            let elapsed = record.time("started").map(|started| now.since(started).as_secs_f64());
            let held = ["elapsed_seconds", "node_seconds", "cpu_held_seconds", "gpu_held_seconds"];
            let figures =
                FIGURES.iter().map(|(spec, _)| spec).filter(|spec| spec.ty.is_number() && !held.contains(&spec.name));
            figures.for_each(|spec| _ = record.bound(&[spec.name]));
            record.set("ended", now.to_string()).close(elapsed);
            record
        };
        self.watched.extract_if(.., |_, (.., process)| has_gone(process)).map(close).collect()
    }
}
