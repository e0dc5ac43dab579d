//! A list of jobs, and its totals for billing.

use std::collections::BTreeMap;

use cairn_proto::Time;
use cairn_spies::jobs::Account;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Fit, Totals};

/// The most jobs that one list holds in memory.
const MAX_JOBS: usize = 200_000;
const FACTS: [&str; 17] = [
    "job",
    "source",
    "uid",
    "user",
    "account",
    "partition",
    "name",
    "array_job",
    "array_task",
    "attempt",
    "within",
    "started",
    "ended",
    "elapsed_seconds",
    "exit_code",
    "nodes",
    "nodes_expected",
];
const BILLED: [&str; 5] = ["node_seconds", "cpu_held_seconds", "cpu_seconds", "gpu_held_seconds", "energy_joules"];

/// Which jobs to list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    /// A name, or a number.
    pub user: Option<String>,
    /// The account that they are billed to.
    pub account: Option<String>,
    /// The first time at which they may have ended.
    pub from: Time,
    /// The time after the last. Without one, the running jobs are listed too.
    pub to: Option<Time>,
}

/// Gathers the records of nodes into jobs.
#[derive(Debug)]
pub struct Listing {
    filter: Filter,
    runs: BTreeMap<String, Vec<Totals>>,
    count: usize,
}

impl Listing {
    /// An empty list.
    pub fn new(filter: Filter) -> Listing {
        Listing { filter, runs: BTreeMap::new(), count: 0 }
    }

    /// What a record does not say lets it pass, unless it is the job's `whole`.
    fn passes(&self, job: &Account, whole: bool) -> bool {
        let is = |field: &str, wanted: &String| job.text(field).map_or(!whole, |known| known == wanted);
        let Filter { user, account, .. } = &self.filter;
        user.as_ref()
            .is_none_or(|user| is("user", user) || job.count("uid").is_some_and(|uid| uid.to_string() == *user))
            && account.as_ref().is_none_or(|account| is("account", account))
    }

    /// Takes a final record, or the first of a node that has given none.
    ///
    /// # Errors
    /// If the list would be too long.
    pub fn add(&mut self, host: &str, record: &Account) -> Result<(), String> {
        let Some(id) = record.text("job").filter(|_| self.passes(record, false)) else { return Ok(()) };
        let runs = self.runs.entry(id.into()).or_default();
        match runs.iter_mut().rev().map(|run| (run.fit(host, record), run)).find(|(fit, _)| *fit != Fit::Foreign) {
            Some((Fit::Belongs, run)) => run.add(host, record),
            Some(_) => {}
            None if self.count == MAX_JOBS => {
                return Err(format!("that is more than {MAX_JOBS} jobs; choose a shorter time, a user or an account"));
            }
            None => {
                runs.push_mut(Totals::default()).add(host, record);
                self.count += 1;
            }
        }
        Ok(())
    }

    /// The `jobs`, oldest first, and the `totals` of each user and account.
    pub fn finish(self) -> Json {
        let Filter { from, to, .. } = self.filter;
        let is_in_range = |run: &&Totals| match run.time().filter(|_| run.has_ended()) {
            Some(ended) => (from..to.unwrap_or(Time::MAX)).contains(&ended),
            None => to.is_none(),
        };
        let mut jobs: Vec<_> = self.runs.values().flatten().filter(is_in_range).map(Totals::account).collect();
        jobs.retain(|job| self.passes(job, true));
        jobs.sort_by_cached_key(|job| job.time("started").or(job.time("ended")));
        let (mut bills, mut all) = (BTreeMap::<_, Account>::new(), Account::default());
        // A run inside a job is part of that job's bill already.
        for job in jobs.iter().filter(|job| job.get("ended").is_some() && job.get("within").is_none()) {
            let bill = bills.entry((job.text("account"), job.count("uid"))).or_default();
            bill.set("account", job.text("account")).set("uid", job.count("uid")).offer("user", job.text("user"));
            [bill, &mut all].into_iter().for_each(|bill| charge(job, bill));
        }
        let pick = |account: &Account, names: &[&str]| -> Json {
            let bounds: Vec<_> = account.list("lower_bounds").filter(|name| account.get(name).is_some()).collect();
            let fields =
                names.iter().chain(&BILLED).map(|&name| (name, account.get(name).cloned().unwrap_or_default()));
            fields
                .chain([(
                    "lower_bounds",
                    json!(
                        bounds.into_iter().filter(|it| BILLED.contains(it) || names.contains(it)).collect::<Vec<_>>()
                    ),
                )])
                .collect()
        };
        let of_job = [&FACTS[..], &["complete"]].concat();
        all.offer("jobs", 0).offer("incomplete", 0);
        json!({
            "jobs": jobs.iter().map(|job| pick(job, &of_job)).collect::<Json>(),
            "totals": bills.values().map(|bill| pick(bill, &["account", "user", "uid", "jobs", "incomplete"])).collect::<Json>(),
            "total": pick(&all, &["jobs", "incomplete"]),
        })
    }
}

fn charge(job: &Account, bill: &mut Account) {
    bill.add("jobs", 1).add("incomplete", u64::from(job.get("complete").is_some_and(|complete| *complete == false)));
    for name in BILLED {
        // A job with no GPU has no such time. One whose CPUs or energy are not known has used some.
        if job.is_bound(name) || job.get(name).is_none() && name != "gpu_held_seconds" {
            bill.bound(&[name]);
        }
        bill.add(name, job.number(name));
    }
}
