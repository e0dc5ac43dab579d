//! A spy for a file with one line of counters for each device, as `net` and `disk` read.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use cairn_proto::BatchBuilder;
use cairn_proto::kind::Key;
use serde::Deserialize;

use super::patterns::Patterns;
use super::{Flaw, Line, Root, Source, Spec};
use crate::{Sample, Spy, SpyError};

/// The most devices in a file.
const MAX_DEVICES: usize = 32_768;
/// The most numbers in a line that a [`Format`] takes.
const MAX_COLUMNS: usize = 17;
/// How long a device's facts are trusted, in nanoseconds.
const FACTS_LAST: u64 = 60_000_000_000;
/// The most known devices whose facts one sample looks up again, so that thousands do not fall due together.
const REFRESHES: usize = 64;

pub const KEYS: &[Key] = &[
    Root::KEY,
    Key::optional(
        "include",
        "all but unused virtual ones",
        "The names to report: a pattern or a list of them, with `*`, `?` and `[a-z]` as in a shell.",
    ),
    Key::optional("exclude", "none", "The names to leave out, even if `include` matches them."),
];

#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    #[serde(default)]
    pub root: Root,
    #[serde(default)]
    include: Patterns,
    #[serde(default)]
    exclude: Patterns,
}

/// The `kind` of a device that the kernel makes up, often by the dozen and for no use.
pub const VIRTUAL: &str = "virtual";

/// What seldom changes about a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub kind: Option<&'static str>,
    pub numbers: Vec<Option<u64>>,
}

/// One such file.
pub trait Format: Send + 'static {
    /// Under `proc/`.
    const FILE: &'static str;
    /// The device's name, its kind, and the numbers of a line.
    const FIELDS: &'static [Spec];
    /// The device's name, and its [`Facts`].
    const INFO: &'static [Spec];

    /// Fills `numbers` and gives the device's name, or `None` for a heading.
    fn parse<'a>(line: Line<'a>, numbers: &mut [Option<u64>]) -> Result<Option<&'a [u8]>, Flaw>;

    /// Looks a device up under `sys/`.
    fn facts(root: &Root, name: &str) -> Facts;
}

#[derive(Debug)]
struct Device {
    name: String,
    chosen: bool,
    /// The last sample that listed it.
    seen: u64,
    facts: Facts,
    /// When the facts were looked up.
    checked: u64,
    /// Whether it has had a record.
    shown: bool,
}

#[derive(Debug)]
pub struct Devices<F> {
    config: Config,
    source: Source,
    rows: BatchBuilder,
    info: BatchBuilder,
    known: BTreeMap<Box<[u8]>, Device>,
    samples: u64,
    format: PhantomData<F>,
}

impl<F: Format> Devices<F> {
    pub fn start(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Ok(Box::new(Devices::<F> {
            config: config.clone(),
            source: Source::new(&config.root, F::FILE),
            rows: BatchBuilder::new(super::schema(name, F::FIELDS)?),
            info: BatchBuilder::new(super::info_schema(name, F::INFO)?),
            known: BTreeMap::new(),
            samples: 0,
            format: PhantomData,
        }))
    }
}

impl Device {
    fn new<F: Format>(label: &[u8], config: &Config, now: u64) -> Device {
        let name = super::to_text(label).into_owned();
        let chosen = config.include.choose(&config.exclude, &name);
        let facts = if chosen { F::facts(&config.root, &name) } else { Facts::default() };
        Device { name, chosen, seen: 0, facts, checked: now, shown: false }
    }
}

impl<F: Format> Spy for Devices<F> {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let Devices { config, source, rows, info, known, samples, .. } = self;
        let (text, now, mut refreshes) = (source.read()?, super::instant(out.stamp()), 0..REFRESHES);
        *samples += 1;
        text.each_line(out, |line, stamp| {
            let numbers = &mut [None; MAX_COLUMNS][..F::FIELDS.len() - 2];
            let Some(label) = F::parse(line, numbers)? else { return Ok(()) };
            let room = known.len() < MAX_DEVICES;
            let device = match known.get_mut(label) {
                Some(device) => device,
                None if room => known.entry(label.into()).or_insert(Device::new::<F>(label, config, now)),
                None => return Err(line.flaw(format!("the file has more than {MAX_DEVICES} devices"))),
            };
            // The kernel can repeat a line when the list changes between two pages of one read.
            let repeated = std::mem::replace(&mut device.seen, *samples) == *samples;
            let unused = device.facts.kind == Some(VIRTUAL) && numbers.iter().flatten().all(|&number| number == 0);
            if repeated || !device.chosen || (unused && !device.shown && config.include.is_empty()) {
                return Ok(());
            }
            let mut news = !std::mem::replace(&mut device.shown, true);
            let stale = now.abs_diff(device.checked) >= FACTS_LAST && refreshes.next().is_some();
            if stale || (news && device.checked != now) {
                let facts = F::facts(&config.root, &device.name);
                news |= facts != device.facts;
                (device.facts, device.checked) = (facts, now);
            }
            let write = |builder: &mut BatchBuilder, numbers: &[Option<u64>]| {
                builder.row(stamp).push(device.name.as_str()).push(device.facts.kind).push_all(numbers.iter().copied());
            };
            write(rows, numbers);
            if news {
                write(info, &device.facts.numbers);
            }
            Ok(())
        });
        known.retain(|_, device| device.seen == *samples);
        out.emit(rows.finish());
        if !info.is_empty() {
            out.info.push(info.finish());
        }
        Ok(())
    }
}
