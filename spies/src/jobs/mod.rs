//! The `jobs` spy, and what it shares with `cairn job`.

mod account;
mod calls;
mod cgroup;
mod clerk;
mod desk;
mod errands;
pub mod fields;
mod forks;
mod job;
mod ledger;
mod lineage;
mod membership;
mod meters;
mod netlink;
mod part;
mod plugins;
mod process;
mod run;
mod runs;
mod sampler;
pub mod slurm;
mod taskstats;
mod tracker;
mod trees;
mod watcher;

use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
use cairn_proto::text::printable;
use cairn_proto::{Batch, Field, Schema, SchemaError, Stamp};
use serde::Deserialize;

pub use self::account::Account;
pub use self::cgroup::{Reading, cpu_ranges};
use self::clerk::Clerk;
pub use self::desk::{Call, Desk, Moment};
use self::errands::Errands;
use self::fields::Stream;
use self::job::Eyes;
use self::ledger::Ledger;
use self::lineage::Lineage;
pub use self::meters::gpus::Numbers;
pub use self::process::command_line;
pub use self::run::Run;
pub use self::runs::RUN;
use self::tracker::Tracker;
use self::trees::Trees;
use self::watcher::Watcher;
use crate::plugin::{Place, Stop};
use crate::procfs::Root;
use crate::{Outline, Pace, Sample, Spy, SpyError, SpyKind, clock};

const EVERY: Duration = Duration::from_secs(30);

/// The spy's keys.
#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    #[serde(default)]
    root: Root,
    periodic: Option<bool>,
    #[serde(default)]
    gpu_numbers: Numbers,
    #[serde(default)]
    multiple_slurmd: bool,
    #[serde(default)]
    plugins: plugins::Site,
}

pub(crate) struct Jobs {
    name: String,
    config: Config,
    place: Place,
    /// From the first sample on, which brings the host's name.
    clerk: Option<Clerk>,
}

fn fields_of(stream: Stream) -> impl Iterator<Item = Field> {
    stream.columns().map(|(spec, _)| spec.field())
}

impl SpyKind for Jobs {
    type Config = Config;
    const ABOUT: About = About {
        name: "jobs",
        text: "What each job has used on the node, in one record at its end. It finds jobs in Slurm's cgroups, and hears \
               of them from `cairn job begin`, `end` and `run`. `every` is the interval of `NAME.running`, and \
               `NAME.info` lists the node's jobs whenever they change. [Jobs](jobs.md) has the rest.",
        keys: &[
            Root::KEY,
            Key::optional(
                "periodic",
                "`true`",
                "With `false`, a job is read only as it and its steps begin and end, and RAPL every 20 s.",
            ),
            Key::optional(
                "gpu_numbers",
                "`\"minor\"`",
                "Whether the scheduler numbers GPUs as in `/dev/nvidiaN`, or by NVML's `\"index\"`.",
            ),
            Key::optional(
                "multiple_slurmd",
                "`false`",
                "Takes only the cgroups that bear this patrol's name, on a host that stands for several nodes.",
            ),
            Key::optional(
                "plugins",
                "none",
                "Programs to call before and after each job, by name. Each has a `program`, `args` and a `timeout`.",
            ),
        ],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        let shape = |stream: Stream| {
            Schema::new(stream.name(name), fields_of(stream)).map(Shape::closed).map_err(Problem::from)
        };
        let notes = || fields::all().map(|(spec, _)| spec.note()).collect::<Vec<_>>();
        let mut outline = Outline::new(shape(Stream::Ended)?);
        (outline.shape.open, outline.notes) = (!config.plugins.0.is_empty(), notes());
        outline.info = Some(shape(Stream::Info)?);
        for stream in Stream::MORE {
            outline.more.push((shape(stream)?, notes()));
        }
        (outline.pace, outline.every, outline.is_paced) = (Pace::Live, EVERY, true);
        outline.reads.extend(config.root.foreign().map(Into::into));
        outline.runs = config.plugins.0.values().map(|plugin| plugin.program.clone()).collect();
        let problems = config.plugins.check();
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Jobs::build_at(name, config, &Place::default())
    }

    fn build_at(name: &str, config: &Config, place: &Place) -> Result<Box<dyn Spy>, SpyError> {
        Ok(Box::new(Jobs { name: name.into(), config: config.clone(), place: place.clone(), clerk: None }))
    }
}

impl Jobs {
    fn tracker(&self, host: &str, seat: Option<&desk::Seat>, bell: &Stop) -> Result<(Tracker, bool), SpyError> {
        let (config, proc, mut complaints) = (self.config.clone(), self.config.root.proc(), Vec::new());
        let watcher = Watcher::new(seat.and_then(|seat| seat.notes.as_deref()));
        let trees = Trees::new(&config.root, config.multiple_slurmd.then(|| host.into()));
        let eyes = Eyes {
            watcher: watcher.map_err(|error| SpyError::Failed(format!("cannot watch the cgroups: {error}")))?,
            lineage: Lineage::new(proc.clone(), &trees.tops),
            trees,
            is_local: seat.is_some()
                && proc.join("self").read_link().is_ok_and(|me| me.to_str() == Some(&std::process::id().to_string())),
            hears: false,
        };
        let (ledger, is_new_boot) =
            Ledger::load(seat.and_then(desk::Seat::state_file).as_deref(), &proc, &mut complaints);
        let errands = Errands::new(&config, &self.place, host, bell);
        let (listener, records, is_changed, is_resuming, energy_read) = Default::default();
        let tracker = Tracker {
            config,
            proc,
            ledger,
            eyes,
            errands,
            listener,
            records,
            complaints,
            is_changed,
            is_resuming,
            energy_read,
        };
        Ok((tracker, is_new_boot))
    }

    fn batch(&self, stream: Stream, stamp: Stamp<'_>, accounts: &[Account]) -> Result<Batch, SchemaError> {
        let others = accounts.iter().filter(|_| stream == Stream::Ended).flat_map(Account::other_fields);
        Account::batch(&stream.name(&self.name), fields_of(stream).chain(others), stamp, accounts)
    }

    /// With no daemon there is nothing to follow, so it gives the jobs as they are now.
    fn glance(&self, out: &mut Sample) -> Result<(), SpyError> {
        let (mut tracker, _) = self.tracker(out.stamp().host, None, &Stop::default())?;
        let records = tracker.glance();
        if records.is_empty() {
            return Err(SpyError::Unsupported("no cgroup of a Slurm job is here just now".into()));
        }
        out.emit(self.batch(Stream::Ended, out.stamp(), &records)?);
        out.info.push(self.batch(Stream::Info, out.stamp(), &records)?);
        Ok(())
    }
}

impl Spy for Jobs {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let Some(desk) = &self.place.desk else { return self.glance(out) };
        let mut clerk = match self.clerk.take() {
            Some(clerk) => clerk,
            None => {
                let (seat, bell) = clerk::sit(desk)?;
                let (tracker, is_new_boot) = self.tracker(out.stamp().host, Some(&seat), &bell)?;
                Clerk::new(tracker, (seat, bell), self.place.stop.clone(), is_new_boot)
            }
        };
        let every = out.stamp().interval.unwrap_or(EVERY);
        let records = clerk.work(self.config.periodic.unwrap_or(true).then_some(every));
        out.complaints.extend(clerk.tracker.complaints.drain(..).map(|why| printable(&why).into_owned()));
        self.clerk = Some(clerk);
        for (stream, accounts) in records {
            let batch = self.batch(stream, Stamp::event(clock::now().wall, out.stamp().host), &accounts)?;
            match Stream::MORE.iter().position(|more| *more == stream) {
                Some(at) => out.more.push((at, batch)),
                None if stream == Stream::Info => out.info.push(batch),
                None => out.emit(batch),
            }
        }
        Ok(())
    }
}
