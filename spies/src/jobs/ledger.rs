//! All that the spy must remember, in a file that outlives the patrol.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use cairn_proto::{Mono, Time};
use serde::{Deserialize, Serialize};

use super::Account;
use super::cgroup::Cgroup;
use super::job::Job;
use super::meters::energy::Energy;
use crate::clock;

const VERSION: u32 = 1;
/// How many jobs are remembered after their end, so that a call which is repeated does not bring one back.
const MAX_PAST: usize = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    version: u32,
    boot: Option<String>,
    /// When it was last saved.
    pub saved: (Time, Mono),
    /// By a number that is never used again.
    pub jobs: BTreeMap<u64, Job>,
    last_number: u64,
    /// The cgroups that are still there after their job's end.
    pub spent: BTreeMap<String, Cgroup>,
    /// Each with its end, and when that was noted.
    past: VecDeque<(String, Time, Time)>,
    /// Final records that the node may not have taken yet.
    pub unsent: Vec<Account>,
    pub energy: Energy,
}

impl Ledger {
    /// The saved one, and whether the host has started again since. A file that makes no sense is moved aside.
    pub fn load(path: Option<&Path>, proc: &Path, complaints: &mut Vec<String>) -> (Ledger, bool) {
        let read = |path: &Path| match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Ledger::default()),
            bytes => match serde_json::from_slice(&bytes?)? {
                ledger @ Ledger { version: VERSION, .. } => Ok(ledger),
                Ledger { version, .. } => Err(io::Error::other(format!("it has version {version}, not {VERSION}"))),
            },
        };
        let mut ledger = path.map_or_else(Ledger::default, |path| {
            read(path).unwrap_or_else(|error| {
                let aside = path.with_added_extension("unread");
                complaints.push(format!("cannot read {}, which is now {}: {error}", path.display(), aside.display()));
                _ = fs::rename(path, aside);
                Ledger::default()
            })
        });
        let boot = crate::probe::files::text(proc.join("sys/kernel/random/boot_id"));
        ledger.version = VERSION;
        let is_new_boot = std::mem::replace(&mut ledger.boot, boot) != ledger.boot;
        (ledger, is_new_boot)
    }

    /// It is not synced, since that would hold up a prolog. A power cut may lose its last seconds.
    pub fn save(&mut self, path: &Path) -> io::Result<()> {
        let (now, draft) = (clock::now(), path.with_added_extension("new"));
        self.saved = (now.wall, now.mono);
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, path)
    }

    pub fn add(&mut self, job: Job) -> u64 {
        self.last_number += 1;
        self.jobs.insert(self.last_number, job);
        self.last_number
    }

    /// The jobs that have not ended.
    pub fn running(&mut self) -> impl Iterator<Item = (u64, &mut Job)> {
        self.jobs.iter_mut().filter(|(_, job)| job.ended.is_none()).map(|(&number, job)| (number, job))
    }

    pub fn remember(&mut self, id: &str, ended: Time) {
        self.past.truncate(MAX_PAST - 1);
        self.past.push_front((id.into(), ended, clock::now().wall));
    }

    /// When the last job with this id ended and when that was noted, if it was lately.
    pub fn end_of(&self, id: &str) -> Option<(Time, Time)> {
        self.past.iter().find(|(known, ..)| known == id).map(|&(_, ended, noted)| (ended, noted))
    }
}
