//! Questions about jobs: from clients, who may see all, and from users on the nodes, who may see their own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_core::graph::compress;
use cairn_proto::units::Span;
use cairn_proto::wire;
use serde_json::Value as Json;

use super::Ranger;
use crate::clock;
use crate::daemon::{lock, on_disk};
use crate::jobs::{self, Question};

/// How many of the readings may be for users with no credential.
pub(super) const FOR_USERS: usize = 2;

impl Ranger {
    /// The connected hosts that run a job, if it is that of the user in `only`.
    pub(super) fn hosts_of(&self, job: &str, only: Option<u32>) -> Vec<String> {
        let is_it = |held: &wire::HeldJob| held.job == job && only.is_none_or(|uid| held.uid == Some(uid.into()));
        let hosts = self.members.iter().filter(|member| member.session.is_some() && member.jobs.iter().any(is_it));
        hosts.map(|member| member.key().clone()).collect()
    }

    /// The connected hosts of each job.
    pub(super) fn held_jobs(&self) -> BTreeMap<String, String> {
        let mut jobs = BTreeMap::<String, Vec<String>>::new();
        for member in self.members.iter().filter(|member| member.session.is_some()) {
            member.jobs.iter().for_each(|held| jobs.entry(held.job.clone()).or_default().push(member.key().clone()));
        }
        jobs.into_iter().map(|(job, hosts)| (job, compress(hosts))).collect()
    }

    /// The hosts of the job that a wish names, or else of those on its host.
    pub(super) fn hosts_for(&self, wish: &wire::ZoomWish) -> Vec<String> {
        let here = self.members.get(&wish.host).map(|member| member.jobs.clone()).unwrap_or_default();
        let jobs =
            if wish.job.is_empty() { here.into_iter().map(|held| held.job).collect() } else { vec![wish.job.clone()] };
        let mut hosts: Vec<_> =
            jobs.iter().flat_map(|job| self.hosts_of(job, None)).chain([wish.host.clone()]).collect();
        hosts.sort();
        hosts.dedup();
        hosts
    }

    /// Answers a question that a patrol has passed on for one of its users.
    pub(in crate::daemon) async fn answer_user(&self, host: &str, asked: wire::UserQuestion) -> Result<String, String> {
        let _turn = super::history::turn(self.user_readings.clone()).await?;
        let question = serde_json::from_str(&asked.json)
            .map_err(|error| format!("the ranger cannot read the question: {error}"))?;
        let answer = self.answer_about_jobs(&format!("uid {} on {host}", asked.uid), question, Some(asked.uid)).await?;
        Ok(answer.to_string())
    }

    pub(super) async fn answer_about_jobs(
        &self,
        who: &str,
        question: Question,
        only: Option<u32>,
    ) -> Result<Json, String> {
        if let Question::Zoom { zoom, job, start, lasts } = question {
            return self.zoom_job(who, zoom, &job, (start, lasts), only).await;
        }
        let directory = self.history.clone().ok_or("this process keeps no history")?;
        let turn = super::history::turn(Arc::clone(&self.readings)).await?;
        on_disk(move || {
            let _turn = turn;
            jobs::answer(&directory, question, only)
        })
        .await
    }

    async fn zoom_job(
        &self,
        who: &str,
        zoom: String,
        job: &str,
        (start, lasts): (bool, Option<Duration>),
        only: Option<u32>,
    ) -> Result<Json, String> {
        let (plan, at) = self.find(|graph| graph.zoom(&zoom))?;
        let (def, mut hosts, now) = (&plan.graph.zooms[at], self.hosts_of(job, only), clock::now().mono);
        if hosts.is_empty() && job.starts_with(cairn_spies::jobs::RUN) {
            return Err(format!(
                "`{job}` is a `cairn job run`, which holds no host; name the scheduler's job around it"
            ));
        } else if hosts.is_empty() {
            return Err(format!("no host runs a job `{job}`{}", if only.is_some() { " of yours" } else { "" }));
        }
        if let Some(uid) = only {
            if !def.is_for_users {
                return Err(format!("the graph does not open zoom `{zoom}` to users; that takes `scope = \"job\"`"));
            } else if lasts > Some(def.lasts) {
                return Err(format!("a user may run zoom `{zoom}` for at most {}", Span(def.lasts)));
            }
            let mut arbiter = lock(&self.arbiter);
            if !start {
                let own = format!("a command by uid {uid} ");
                let running: Vec<_> =
                    arbiter.running(now).filter(|run| run.0 == zoom && run.3.starts_with(&own)).collect();
                hosts.retain(|host| running.iter().any(|run| run.1 == host));
            } else if let Some(left) = hosts.iter().filter_map(|host| arbiter.cooling(def, host, now)).max() {
                let left = Span(Duration::from_secs(left.as_secs() + 1));
                return Err(format!("zoom `{zoom}` runs or cools down on this job's hosts; try again in {left}"));
            }
            if hosts.is_empty() {
                return Err(format!("you have not started zoom `{zoom}` on this job's hosts"));
            }
        }
        let lasts = lasts.map(|lasts| lasts.as_nanos().try_into().unwrap_or(u64::MAX));
        Ok(serde_json::json!(self.zoom(who, wire::ZoomRequest { zoom, start, hosts: compress(hosts), lasts }).await?))
    }
}
