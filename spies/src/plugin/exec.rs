//! The `exec` spy: records from a site's own program.

use std::process::Command;
use std::time::{Duration, Instant};

use cairn_proto::Stamp;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use indexmap::IndexMap;
use serde::Deserialize;

use super::child::Step;
use super::records::{self, Records};
use super::{Place, Plugins, Running, Splitter, Throttle};
use crate::file::typing::Typing;
use crate::{Outline, Pace, Sample, Spy, SpyError, SpyKind, clock};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The most of one run, and of one second of a stream.
const MAX_BYTES: u64 = 4 << 20;
const MAX_LINES: u64 = 10_000;
/// A stream that has lived this long in silence counts as working.
const SETTLED: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[default]
    Tick,
    Stream,
}

#[derive(Clone, Deserialize)]
pub struct Config {
    program: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    mode: Mode,
    timeout: Option<Span>,
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    counters: Vec<String>,
    #[serde(default)]
    types: IndexMap<String, String>,
}

impl Config {
    fn typing(&self) -> (Typing, Problems) {
        let mut problems = Plugins::check_keys(&self.program, &self.args);
        if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            problems.push(Problem::new("`timeout` must be more than zero").under("timeout"));
        }
        (Typing::new(&self.keys, &self.counters, &self.types, &mut problems), problems)
    }
}

pub struct Exec {
    name: String,
    config: Config,
    place: Place,
    records: Records,
    stream: Option<Stream>,
    /// Whether the last stream failed.
    has_failed: bool,
    /// The limits on a stream's lines and on its bytes.
    throttles: [Throttle; 2],
}

struct Stream {
    child: Running,
    splitter: Splitter,
    /// When it last printed, or started.
    heard: Instant,
    settled: bool,
    /// Until then the failure of the run before it still stands.
    proven_at: Instant,
}

impl SpyKind for Exec {
    type Config = Config;
    const ABOUT: About = About {
        name: "exec",
        text: "Runs a site's own program, and makes a record of each line of JSON that it prints. \
               [Plug-ins](plugins.md) has the rules and the limits.",
        keys: &[
            Plugins::PROGRAM,
            Plugins::ARGS,
            Key::optional(
                "mode",
                "`\"tick\"`",
                "`\"tick\"` runs it for each sample, by default every 10 s. `\"stream\"` keeps it running, and takes each line as it comes.",
            ),
            Key::optional(
                "timeout",
                "`\"10s\"`, or none for a stream",
                "It is killed when a run takes longer, or a stream is silent for longer.",
            ),
            Typing::KEYS,
            Typing::COUNTERS,
            Typing::TYPES,
        ],
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        let pace = if config.mode == Mode::Stream { Pace::Live } else { Pace::Blocking };
        let (every, runs) = (Duration::from_secs(10), vec![config.program.clone()]);
        Ok(Outline { pace, every, runs, ..Records::outline(name, config.typing())? })
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Exec::build_at(name, config, &Place::default())
    }

    fn build_at(name: &str, config: &Config, place: &Place) -> Result<Box<dyn Spy>, SpyError> {
        Ok(Box::new(Exec {
            name: name.into(),
            config: config.clone(),
            place: place.clone(),
            records: Records::new(name, config.typing(), &[])?,
            stream: None,
            has_failed: false,
            throttles: [MAX_LINES, MAX_BYTES].map(Throttle::new),
        }))
    }
}

impl Spy for Exec {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let mut result = if self.config.mode == Mode::Tick { self.run(out) } else { self.follow(out) };
        // One that prints a little and fails again has not recovered.
        while self.has_failed && self.stream.as_ref().is_some_and(|stream| Instant::now() < stream.proven_at) {
            result = self.follow(out);
        }
        self.has_failed = result.is_err();
        self.records.take().into_iter().for_each(|batch| out.emit(batch));
        result
    }
}

impl Exec {
    fn start(&self, out: &Sample) -> Result<Running, SpyError> {
        let mut command = Command::new(self.place.plugins.find(&self.config.program)?);
        command.args(&self.config.args).env("CAIRN_HOST", out.stamp().host).env("CAIRN_SPY", &self.name);
        Running::start(command, &[], true).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => {
                self.failed("could not be started: what its `#!` line names is missing".into())
            }
            _ => self.failed(format!("could not be started: {error}")),
        })
    }

    fn failed(&self, how: String) -> SpyError {
        SpyError::Failed(format!("{} {how}", printable(&self.config.program)))
    }

    fn take(&mut self, lines: Vec<Result<String, String>>, out: &mut Sample) {
        for line in lines {
            let stamp = match self.config.mode {
                Mode::Tick => out.stamp(),
                Mode::Stream => Stamp::event(clock::now().wall, out.stamp().host),
            };
            if let Err(why) = line.and_then(|line| self.records.push(stamp, Vec::new(), records::parse(&line)?)) {
                out.reject(printable(&format!("{}: {why}", self.config.program)));
            }
        }
    }

    /// A run that fails gives no record, since what it printed before may be part of a whole.
    fn run(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let timeout = self.config.timeout.map_or(TIMEOUT, |timeout| timeout.0);
        let ending = self.start(out)?.finish(timeout, MAX_BYTES, &self.place.stop).map_err(|how| self.failed(how))?;
        match ending.failure {
            Some(how) => Err(self.failed(how)),
            None if memchr::memchr_iter(b'\n', &ending.output).count() as u64 > MAX_LINES => {
                Err(self.failed(format!("printed more than {MAX_LINES} lines")))
            }
            None => {
                let lines = Splitter::default().feed(&ending.output, true);
                let count = lines.len() as u64;
                self.take(lines, out);
                match out.complaints.first().and_then(|first| first.split_once(": ")) {
                    Some((_, why)) if out.rejected == count => Err(self.failed(format!("gave no record: {why}"))),
                    _ => Ok(()),
                }
            }
        }
    }

    fn follow(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let (child, heard) = (self.start(out)?, Instant::now());
                Stream { child, splitter: Splitter::default(), heard, settled: false, proven_at: heard + SETTLED }
            }
        };
        // The pipe fills meanwhile, and the program waits.
        if let Some(debt) = self.throttles.iter().map(Throttle::debt).max().filter(|debt| !debt.is_zero()) {
            let (program, mebibytes) = (printable(&self.config.program), MAX_BYTES >> 20);
            out.complaints.push(format!("{program} is held back to {MAX_LINES} lines and {mebibytes} MiB a second"));
            self.place.stop.wait([], Some(debt));
            stream.heard = Instant::now();
        }
        let silence = self.config.timeout.and_then(|timeout| stream.heard.checked_add(timeout.0));
        let unproven = self.has_failed.then_some(stream.proven_at);
        let deadline =
            silence.into_iter().chain(unproven).chain((!stream.settled).then(|| stream.heard + SETTLED)).min();
        let (mut bytes, before) = (Vec::new(), stream.child.taken);
        // Its last words before it fails must not pass for a sign of health.
        let step = loop {
            match stream.child.step(&mut bytes, deadline, &self.place.stop) {
                Step::Output if bytes.is_empty() && !stream.settled && stream.child.taken - before < MAX_BYTES / 64 => {
                }
                step => break step,
            }
        };
        let lines = stream.splitter.feed(&bytes, matches!(step, Step::Exited(_)));
        let [by_lines, by_bytes] = &mut self.throttles;
        by_lines.spend(lines.len() as u64);
        by_bytes.spend(stream.child.taken - before);
        self.take(lines, out);
        match (step, self.config.timeout) {
            (Step::Exited(status), _) if status.success() => out.ended = true,
            (Step::Exited(status), _) => return Err(self.failed(stream.child.failure(status, &[]))),
            (Step::Late, Some(timeout)) if deadline == silence => {
                return Err(self.failed(format!("was silent for {timeout}, and was killed")));
            }
            (Step::Stopped, _) => {}
            (Step::Output | Step::Late, _) => {
                let heard = if bytes.is_empty() { stream.heard } else { Instant::now() };
                self.stream = Some(Stream { heard, settled: true, ..stream });
            }
        }
        Ok(())
    }
}
