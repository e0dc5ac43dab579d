//! Tells the ranger which jobs this host runs, so that a zoom can cover a job.

use cairn_proto::wire::{self, notice::What as Notice};
use cairn_proto::{Batch, BatchBuilder, Stamp};

use super::Effect;
use super::env::Env;
use super::spies::Runner;

pub(super) fn is_jobs(spy: &Runner) -> bool {
    spy.def().kind == "jobs"
}

/// For a spy that has been switched off: a list with no job, since its last one would go stale.
pub(super) fn retract(spy: &mut Runner, env: &Env) -> Option<Batch> {
    let last = (is_jobs(spy) && !spy.is_on()).then(|| std::mem::take(&mut spy.info))?.pop()?;
    let mut rows = BatchBuilder::new(last.schema().clone());
    rows.row(Stamp::event(env.now.wall, &env.me.name));
    Some(rows.finish())
}

/// Sends the list if it differs from the one that was `told`.
pub(super) fn tell(spies: &[Runner], told: &mut Vec<wire::HeldJob>, env: &mut Env) {
    let records = spies.iter().filter(|spy| is_jobs(spy)).flat_map(|spy| &spy.info).flat_map(Batch::records);
    let held = |record: cairn_proto::Record<'_>| {
        Some(wire::HeldJob { job: record.get("job").as_str()?.into(), uid: record.get("uid").as_u64() })
    };
    let jobs: Vec<_> = records.filter_map(held).collect();
    if jobs != *told {
        told.clone_from(&jobs);
        env.effects.push_back(Effect::Notify(Notice::Jobs(wire::HeldJobs { jobs })));
    }
}
