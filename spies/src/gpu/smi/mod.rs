//! The `nvidia_smi` spy: NVIDIA's GPUs, from the output of its tool.

mod table;
mod values;
mod xml;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use serde::Deserialize;

use super::Roll;
use crate::plugin::{Ending, Place, Running, Stop};
use crate::probe::{Found, Part, Probe, files};
use crate::procfs::Spec;
use crate::{Outline, SpyError};

const TOOL: &str = "nvidia-smi";
const NO_DEVICES: &str = "No devices were found";
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Xml,
    Csv,
}

#[derive(Clone, Deserialize)]
pub struct Config {
    #[serde(default)]
    format: Format,
    timeout: Option<Span>,
    path: Option<PathBuf>,
}

pub struct NvidiaSmi {
    config: Config,
    stop: Stop,
    /// Without those that this driver has refused.
    columns: Vec<String>,
    roll: Roll,
}

impl Probe for NvidiaSmi {
    type Config = Config;
    const ABOUT: About = About {
        name: "nvidia_smi",
        text: "NVIDIA's GPUs, by running the `nvidia-smi` on the patrol's `PATH`. It costs far more than `nvml`, but \
               holds the driver only while it runs, and keeps the driver's code out of the patrol. The tool prints no \
               energy, SM activity, NVLink traffic or Xid errors; the `kmsg` spy has the last.",
        keys: &[
            Key::optional(
                "format",
                "`\"xml\"`",
                "`\"csv\"` asks for less, and so lacks PCIe traffic and replays, MIG instances, graphics processes and `minor`.",
            ),
            Key::optional("timeout", "`\"20s\"`", "A run that takes longer is killed, and gives nothing."),
            Key::optional(
                "path",
                "none",
                "A file with the tool's output in either format, to read instead of running it.",
            ),
        ],
    };
    const FIELDS: &'static [Spec] = super::FIELDS;
    const INFO: &'static [Spec] = super::INFO;
    const MORE: &'static [Part] = super::MORE;
    const EVERY: u64 = 10;
    const MAY_BE_SLOW: bool = true;

    fn check(config: &Config, outline: &mut Outline) -> Result<(), Problems> {
        outline.reads.extend(config.path.clone());
        match config.timeout {
            Some(Span(Duration::ZERO)) => Err(Problem::new("`timeout` must be more than zero").under("timeout").into()),
            _ => Ok(()),
        }
    }

    fn open(config: &Config, place: &Place) -> Result<NvidiaSmi, SpyError> {
        Ok(NvidiaSmi {
            config: config.clone(),
            stop: place.stop.clone(),
            columns: table::columns(),
            roll: Roll::default(),
        })
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let (Ending { output, failure }, source) = match &self.config.path {
            Some(path) => (Ending { output: files::read(path)?, failure: None }, path.display().to_string()),
            None if self.config.format == Format::Csv => (self.query()?, format!("the output of {TOOL}")),
            None => (self.run(&["-q", "-x"])?, format!("the output of {TOOL}")),
        };
        match (parse(&output, found), failure) {
            // With one GPU lost it may still print the others.
            (Ok(()), Some(how)) if !found.rows.is_empty() => found.reject(format_args!("{TOOL} {how}")),
            (_, Some(how)) if how.contains(NO_DEVICES) && !self.roll.is_empty() => {
                self.roll.call(found);
                return Ok(());
            }
            (_, Some(how)) => {
                let is_absent = ["couldn't communicate", NO_DEVICES].iter().any(|words| how.contains(words));
                let error = if is_absent && self.roll.is_empty() { SpyError::Unsupported } else { SpyError::Failed };
                return Err(error(format!("{TOOL} {how}")));
            }
            (Err(why), None) => {
                return Err(SpyError::Failed(printable(&format!("cannot read {source}: {why}")).into()));
            }
            (Ok(()), None) => {}
        }
        if self.config.format == Format::Csv && self.config.path.is_none() {
            let ending = self.run(&[&format!("--query-compute-apps={}", table::PROCESS_COLUMNS), "--format=csv"]);
            let read = ending
                .map_err(|error| error.to_string())
                .and_then(|it| it.failure.map_or_else(|| parse(&it.output, found), Err));
            read.unwrap_or_else(|why| found.reject(format_args!("cannot list the GPUs' processes: {why}")));
        }
        self.roll.call(found);
        if found.has_more() { Ok(()) } else { found.or_none(format_args!("{source} lists no GPU")) }
    }
}

fn parse(output: &[u8], found: &mut Found) -> Result<(), String> {
    // A file that was saved by PowerShell is UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(output);
    // Warnings may come first.
    let start = text.split_inclusive('\n').take_while(|line| !line.trim_start().starts_with('<')).map(str::len).sum();
    match text[start..].trim_start() {
        document if document.starts_with("<?xml") || document.starts_with("<nvidia_smi_log") => {
            xml::read(document, found)
        }
        _ => table::read(&text, found),
    }
}

impl NvidiaSmi {
    fn run(&self, arguments: &[&str]) -> Result<Ending, SpyError> {
        let mut command = Command::new(TOOL);
        command.args(arguments).env("LC_ALL", "C");
        let child = Running::start(command, &[], true).map_err(|error| match error.kind() {
            ErrorKind::NotFound => SpyError::Unsupported(format!("there is no {TOOL} on the PATH")),
            _ => SpyError::Failed(format!("cannot start {TOOL}: {error}")),
        })?;
        let timeout = self.config.timeout.map_or(TIMEOUT, |timeout| timeout.0);
        child.finish(timeout, MAX_BYTES, &self.stop).map_err(|how| SpyError::Failed(format!("{TOOL} {how}")))
    }

    /// The tool refuses the whole query for one column that it does not know, and names that.
    fn query(&mut self) -> Result<Ending, SpyError> {
        loop {
            let ending = self.run(&[&format!("--query-gpu={}", self.columns.join(",")), "--format=csv"])?;
            let is_refused = |column: &String| {
                ending.failure.as_ref().is_some_and(|how| how.contains(&format!("\"{column}\" is not a valid")))
            };
            match self.columns.iter().position(is_refused) {
                Some(at @ 1..) => _ = self.columns.remove(at),
                _ => return Ok(ending),
            }
        }
    }
}
