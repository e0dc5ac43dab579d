//! `cairn sample`: reads one spy and prints its records, with no daemon.

mod snapshots;

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use cairn_core::Registry;
use cairn_core::stones::{Context, Input, Output, Setup, Stone};
use cairn_proto::kind::{Problem, Problems, Shape};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_proto::{Batch, Now, Role, Stamp};
use cairn_runtime::clock;
use cairn_runtime::permit::Permit;
use cairn_spies::plugin::Place;
use cairn_spies::{AnySpyKind, Blueprint, Sample};

use self::snapshots::Snapshots;
use crate::show::Printer;

/// Read a spy here and now, with no daemon
///
/// Input that cannot be read is reported on standard error, the rest is printed, and the exit code is 1.
#[derive(clap::Args)]
pub struct Args {
    /// The kind of spy, such as cpu or nvml, or one of its further streams, such as nvml.procs
    #[arg(required_unless_present = "all")]
    spy: Option<String>,
    /// Say what each spy finds on this node, and why not
    #[arg(long, conflicts_with_all = ["spy", "rate", "count", "every", "info", "set"])]
    all: bool,
    /// Read the proc/ and sys/ in this directory. Several are snapshots, one interval apart
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// Print each counter's change per second, which takes one more sample
    #[arg(long, conflicts_with = "info")]
    rate: bool,
    /// How many samples to print, or how many records of a file [default: one, each snapshot, or the whole file]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The interval between samples [default: 1s]
    #[arg(long, value_name = "DURATION")]
    every: Option<Span>,
    /// Print the capability records instead, such as the CPU's model
    #[arg(long)]
    info: bool,
    /// Set one of the spy's keys, such as top=5 or path=data.csv
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<(String, toml::Value)>,
}

/// Which of a spy's streams is printed.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Main,
    Info,
    More(usize),
}

/// A value is TOML if it can be, and otherwise text, so that the shell needs no second pair of quotes.
fn assignment(text: &str) -> Result<(String, toml::Value), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    let typed = value.trim().parse().ok().filter(|value: &toml::Value| !value.is_datetime());
    Ok((key.trim().into(), typed.unwrap_or_else(|| value.into())))
}

impl Args {
    pub fn run(self, global: &super::Global, registry: &Registry) -> anyhow::Result<ExitCode> {
        let snapshots = Snapshots::of(&self.root)?;
        if self.all {
            anyhow::ensure!(snapshots.is_none(), "`--all` takes one `--root`");
            return super::survey::run(registry, self.root.first().map(PathBuf::as_path), global.json);
        }
        let root = snapshots.as_ref().map(|snapshots| &snapshots.link).or(self.root.first());
        let (blueprint, part) = match self.configure(registry, root) {
            Ok(found) => found,
            Err(problems) => {
                problems.iter().for_each(|problem| eprintln!("error: {}", printable(&explain(problem))));
                return Ok(ExitCode::from(2));
            }
        };
        // `rate` passes levels through, so for a spy that has nothing else it has no work.
        let shape = if let Part::More(at) = part { &blueprint.outline.more[at].0 } else { &blueprint.outline.shape };
        let counts = shape.open || shape.schema.fields().iter().any(|field| matches!(field.role, Role::Counter { .. }));
        let rate = (self.rate && counts && part != Part::Info)
            .then(|| rate_stone(registry, self.names().0, shape))
            .transpose()?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mut report = Report { printer: Printer::new(global.json), rate, host: &host, printed: 0, rejected: 0 };
        let ended = self.read(&blueprint, part, snapshots.as_ref(), &mut report);
        if report.rejected > 0 {
            let (count, were) = (report.rejected, if report.rejected == 1 { "piece was" } else { "pieces were" });
            eprintln!("error: {count} {were} rejected from the input");
        } else if report.printed == 0 && ended.is_ok() {
            let why = if self.rate { "; a rate needs two samples of one thing, with no restart between" } else { "" };
            eprintln!("no records{why}");
        }
        ended.map(|()| if report.rejected > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    /// The kind, and the stream.
    fn names(&self) -> (&str, &str) {
        let stream = self.spy.as_deref().unwrap_or_default();
        (stream.split_once('.').map_or(stream, |(kind, _)| kind), stream)
    }

    fn configure(&self, registry: &Registry, root: Option<&PathBuf>) -> Result<(Blueprint, Part), Problems> {
        let (kinds, (name, stream)) = (registry.spies(), self.names());
        let kind = kinds.iter().find(|kind| kind.about.name == name);
        let kind = kind.ok_or_else(|| Problem::unknown("spy", name, kinds.iter().map(|kind| kind.about.name)))?;
        let (mut section, mut problems) = (toml::Table::new(), Problems::new());
        for (key, value) in &self.set {
            if AnySpyKind::COMMON_KEYS.contains(&key.as_str()) {
                problems.push(Problem::new(format!("`{key}` is for graph files")).help("`--every` sets the interval"));
            } else if section.insert(key.clone(), value.clone()).is_some() {
                problems.push(Problem::new(format!("`{key}` is set twice")).help("write a list as [\"a\", \"b\"]"));
            }
        }
        match root.map(|root| root.to_str()) {
            None => {}
            Some(_) if !kind.keys.contains(&"root") => {
                problems.push(Problem::new(format!("the `{name}` spy takes no `--root`")));
            }
            Some(None) => problems.push(Problem::new("the path of `--root` is not UTF-8")),
            Some(Some(root)) => drop(section.insert("root".into(), root.into())),
        }
        if self.root.len() > 1 && self.every.is_some_and(|every| every.0.is_zero()) {
            problems.push(Problem::new("snapshots cannot be `0s` apart"));
        }
        let Some(blueprint) = kind.configure(name, &section, &mut problems) else { return Err(problems) };
        let mut more = blueprint.outline.more.iter().map(|(shape, _)| shape.schema.name());
        let part = match stream.strip_prefix(name) {
            Some("") if !self.info => Ok(Part::Main),
            Some("" | ".info") if blueprint.outline.info.is_some() => Ok(Part::Info),
            Some("" | ".info") => Err(Problem::new(format!("the `{name}` spy has no capability records"))),
            _ if self.info => Err(Problem::new(format!("`{stream}` has no capability records"))),
            _ => {
                let unknown = Problem::unknown("stream", stream, more.clone().chain([name]));
                more.position(|known| known == stream).map(Part::More).ok_or(unknown)
            }
        };
        let part = part.map_err(|problem| problems.push(problem)).ok().filter(|_| problems.is_empty());
        part.map(|part| (blueprint, part)).ok_or(problems)
    }

    fn read(
        &self,
        blueprint: &Blueprint,
        part: Part,
        snapshots: Option<&Snapshots>,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let stream = !blueprint.outline.has_interval();
        let every = self.every.map_or(Duration::from_secs(1), |every| every.0);
        let baseline = u64::from(report.rate.is_some());
        let asked = self.count.map(|count| count.saturating_add(baseline));
        let (samples, records) = match snapshots {
            Some(snapshots) => (asked.unwrap_or(u64::MAX).min(snapshots.roots.len() as u64), u64::MAX),
            None if stream => (u64::MAX, self.count.unwrap_or(u64::MAX)),
            None => (asked.unwrap_or(1 + baseline), u64::MAX),
        };
        snapshots.map(|snapshots| snapshots.choose(0)).transpose()?;
        let mut spy = blueprint.build(&Place { plugins: Permit::anything().plugins, ..Place::default() })?;
        let mut due = clock::now();
        for round in 0..samples {
            let now = match snapshots {
                Some(snapshots) => snapshots.choose(round).map(|()| due)?,
                None if stream => clock::now(),
                None => {
                    std::thread::sleep(due.mono.since(clock::now().mono));
                    clock::now()
                }
            };
            // After a pause, such as Ctrl-Z, there is no burst to catch up.
            due = if now.mono.since(due.mono) > every { now } else { due } + every;
            let mut stamp = Stamp::event(now.wall, report.host);
            if !stream {
                (stamp.clock, stamp.interval) = (Some(now.mono), Some(every));
            }
            let mut sample = Sample::new(stamp);
            let result = spy.sample(&mut sample);
            let place = |text: &str| {
                let text = snapshots.map_or_else(|| text.into(), |snapshots| snapshots.unlink(text, round));
                printable(&text).into_owned()
            };
            sample.complaints.iter().for_each(|complaint| eprintln!("{}", place(complaint)));
            report.rejected += sample.rejected;
            let batches = match part {
                Part::Main => sample.batches,
                Part::Info => sample.info,
                Part::More(wanted) => sample.more.into_iter().filter(|(at, _)| *at == wanted).map(|it| it.1).collect(),
            };
            report.print(batches, now, records)?;
            result.map_err(|error| anyhow!(place(&error.to_string())))?;
            if sample.ended || report.printed >= records {
                break;
            }
        }
        Ok(())
    }
}

fn explain(problem: &Problem) -> String {
    match problem.path.first().filter(|key| !problem.message.contains(&format!("`{key}`"))) {
        Some(key) => format!("`{key}`: {problem}"),
        None => problem.to_string().replace("add `", "add `--set ").replace(" = ...`", "=...`"),
    }
}

fn rate_stone(registry: &Registry, spy: &str, shape: &Shape) -> anyhow::Result<Box<dyn Stone>> {
    let kind = registry.stones().iter().find(|kind| kind.about.name == "rate").context("there is no `rate` stone")?;
    let setup = Setup::new(spy, vec![Input::new(spy, vec![shape.clone()])]);
    let mut problems = Problems::new();
    match kind.configure(&toml::Table::new(), setup, &mut problems) {
        Some(blueprint) => Ok(blueprint.build()),
        None => bail!("`--rate` does not apply: {}", problems.first().map_or("", |problem| &problem.message)),
    }
}

/// The way from a sample to standard output.
struct Report<'a> {
    printer: Printer,
    rate: Option<Box<dyn Stone>>,
    host: &'a str,
    printed: u64,
    rejected: u64,
}

impl Report<'_> {
    /// Prints until `limit` records have been printed in all.
    fn print(&mut self, mut batches: Vec<Batch>, now: Now, limit: u64) -> std::io::Result<()> {
        if let Some(rate) = &mut self.rate {
            let mut output = Output::default();
            for batch in batches.drain(..) {
                rate.push(0, batch, &mut Context::new(now, self.host, &mut output));
            }
            output.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
            output.dropped.iter().for_each(|(count, why)| eprintln!("warning: no rate for {count} records: {why}"));
            batches.extend(output.batches.into_iter().map(|(_, batch)| batch));
        }
        let mut out = BufWriter::new(std::io::stdout().lock());
        for batch in batches {
            let room = usize::try_from(limit - self.printed).unwrap_or(usize::MAX);
            let batch = if batch.len() > room { batch.slice(0..room) } else { batch };
            self.printer.print(&batch, &mut out)?;
            self.printed += batch.len() as u64;
        }
        out.flush()
    }
}
