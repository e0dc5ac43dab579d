//! The frame of a spy that gathers each record from many small files or calls, and sets its fields by name.

pub mod files;
mod item;
mod tempo;

use std::time::Duration;

use cairn_proto::kind::{About, Problems, Shape};
use cairn_proto::text::printable;
use cairn_proto::{BatchBuilder, Mono, Stamp};
use serde::de::DeserializeOwned;

pub use self::item::Item;
use self::tempo::Tempo;
use crate::plugin::Place;
use crate::procfs::{self, Root, Spec};
use crate::{Outline, Pace, Sample, Spy, SpyError, SpyKind, clock};

/// How many flaws of one read are put in words. The rest are only counted.
const MOST_FLAWS: usize = 100;
/// How long capability records are trusted, in nanoseconds.
const INFO_LASTS: u64 = 60_000_000_000;

/// A further stream, `NAME.suffix`.
#[derive(Clone, Copy)]
pub struct Part {
    pub suffix: &'static str,
    pub fields: &'static [Spec],
    /// Whether its records tell of something that happened once, and are not samples.
    pub events: bool,
}

pub trait Probe: Send + Sized + 'static {
    type Config: DeserializeOwned + Send + Sync;
    const ABOUT: About;
    const FIELDS: &'static [Spec];
    const INFO: &'static [Spec] = &[];
    const MORE: &'static [Part] = &[];
    /// The default interval, in seconds.
    const EVERY: u64 = 1;
    /// Whether [`FIELDS`](Self::FIELDS) are events, as in [`Part`].
    const EVENTS: bool = false;
    /// Whether a slow read is in order. Any other is made again.
    const MAY_BE_SLOW: bool = Self::EVENTS;

    /// Adds what the keys ask of the node, or refuses them.
    fn check(config: &Self::Config, outline: &mut Outline) -> Result<(), Problems>;
    fn open(config: &Self::Config, place: &Place) -> Result<Self, SpyError>;
    fn read(&mut self, found: &mut Found) -> Result<(), SpyError>;
}

/// A check for a probe that reads under `root`. It is `quick` if this host's own files cannot keep it waiting.
pub fn rooted(root: &Root, quick: bool, outline: &mut Outline) -> Result<(), Problems> {
    match root.foreign() {
        Some(dir) => outline.reads.push(dir.into()),
        None if quick => outline.pace = Pace::Quick,
        None => {}
    }
    Ok(())
}

/// What one read gives.
pub struct Found {
    /// When it began, in nanoseconds on the monotonic clock.
    pub instant: u64,
    pub interval: Option<Duration>,
    pub rows: Vec<Item>,
    /// Whether to fill `info`, with a record for every device.
    pub wants_info: bool,
    pub info: Vec<Item>,
    more: Vec<(&'static str, Item)>,
    flaws: Vec<String>,
    more_flaws: u64,
}

impl Found {
    pub fn new(instant: u64, interval: Option<Duration>, wants_info: bool) -> Found {
        let (rows, info, more, flaws) = Default::default();
        Found { instant, interval, rows, wants_info, info, more, flaws, more_flaws: 0 }
    }

    pub fn add(&mut self, part: Part, item: Item) {
        self.more.push((part.suffix, item));
    }

    pub fn has_more(&self) -> bool {
        !self.more.is_empty()
    }

    /// Counts a piece of input that could not be read.
    pub fn reject(&mut self, why: impl std::fmt::Display) {
        match self.flaws.len() < MOST_FLAWS {
            true => self.flaws.push(printable(&why.to_string()).into_owned()),
            false => self.more_flaws += 1,
        }
    }

    /// Drops all but the events, which a second read would not bring again.
    fn discard<P: Probe>(&mut self) {
        self.more.retain(|(suffix, _)| P::MORE.iter().any(|part| part.suffix == *suffix && part.events));
        (self.rows, self.info, self.flaws, self.more_flaws) = Default::default();
    }

    /// The end of a read. With no record, the host has no `such` thing, unless one could not be read.
    pub fn or_none(&mut self, such: impl std::fmt::Display) -> Result<(), SpyError> {
        match self.rows.is_empty() {
            false => Ok(()),
            true if self.flaws.is_empty() => Err(SpyError::Unsupported(such.to_string())),
            true => Err(SpyError::Failed(self.flaws.remove(0))),
        }
    }
}

pub struct Probed<P> {
    probe: P,
    rows: BatchBuilder,
    info: BatchBuilder,
    more: Vec<BatchBuilder>,
    told: Vec<Item>,
    tempo: Tempo,
    /// When the capability records were looked up, and how many records that read had.
    checked: Option<(u64, usize)>,
}

impl<P: Probe> SpyKind for Probed<P> {
    type Config = P::Config;
    const ABOUT: About = P::ABOUT;

    fn check(name: &str, config: &P::Config) -> Result<Outline, Problems> {
        let mut outline = procfs::outline(name, &Root::default(), P::FIELDS, P::INFO)?;
        (outline.pace, outline.every) = (Pace::Blocking, Duration::from_secs(P::EVERY));
        for part in P::MORE {
            let schema = procfs::schema(&format!("{name}.{}", part.suffix), part.fields);
            let shape = Shape::closed(schema.map_err(cairn_proto::kind::Problem::from)?);
            outline.more.push((shape, part.fields.iter().map(Spec::note).collect()));
        }
        P::check(config, &mut outline).map(|()| outline)
    }

    fn build(name: &str, config: &P::Config) -> Result<Box<dyn Spy>, SpyError> {
        Self::build_at(name, config, &Place::default())
    }

    fn build_at(name: &str, config: &P::Config, place: &Place) -> Result<Box<dyn Spy>, SpyError> {
        let part = |part: &Part| procfs::schema(&format!("{name}.{}", part.suffix), part.fields).map(BatchBuilder::new);
        Ok(Box::new(Probed {
            probe: P::open(config, place)?,
            rows: BatchBuilder::new(procfs::schema(name, P::FIELDS)?),
            info: BatchBuilder::new(procfs::info_schema(name, P::INFO)?),
            more: P::MORE.iter().map(part).collect::<Result<_, _>>()?,
            told: Vec::new(),
            tempo: Tempo::default(),
            checked: None,
        }))
    }
}

impl<P: Probe> Spy for Probed<P> {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let (began, host) = (clock::mono(), out.stamp().host.to_owned());
        let Stamp { time, clock: tick, interval, .. } = out.stamp();
        let mut stamp = Stamp { time, host: &host, clock: tick, interval };
        let instant = procfs::instant(stamp);
        let wants_info = self.checked.is_none_or(|(then, _)| instant.abs_diff(then) >= INFO_LASTS);
        let mut found = Found::new(instant, interval, wants_info);
        let mut result = self.probe.read(&mut found);

        // What was read before a hang would pass for fresh, and bend the next rate.
        let took = clock::mono().since(began);
        if result.is_ok() && !P::MAY_BE_SLOW && !self.tempo.is_usual(took) {
            stamp.clock = tick.map(|Mono(tick)| Mono(tick + took.as_nanos() as u64));
            found.discard::<P>();
            found.instant = procfs::instant(stamp);
            result = self.probe.read(&mut found);
            if let Err(why) = self.tempo.again(clock::mono().since(began) - took, interval) {
                found.discard::<P>();
                result = Err(SpyError::Failed(why));
            }
        }

        let stamp_of = |events| if events { Stamp::event(time, &host) } else { stamp };
        found.rows.iter().for_each(|item| item.write(P::FIELDS, &mut self.rows, stamp_of(P::EVENTS)));
        out.emit(self.rows.finish());
        for (at, (part, rows)) in P::MORE.iter().zip(&mut self.more).enumerate() {
            let items = found.more.iter().filter(|(suffix, _)| *suffix == part.suffix);
            items.for_each(|(_, item)| item.write(part.fields, rows, stamp_of(part.events)));
            out.more.extend((!rows.is_empty()).then(|| (at, rows.finish())));
        }
        if !found.info.is_empty() && found.info != self.told {
            found.info.iter().for_each(|item| item.write(P::INFO, &mut self.info, stamp));
            out.info.push(self.info.finish());
            self.told = found.info;
        }
        let checked = if wants_info { Some((instant, found.rows.len())) } else { self.checked };
        self.checked = checked.filter(|&(_, rows)| result.is_ok() && rows == found.rows.len());
        found.flaws.into_iter().for_each(|flaw| out.reject(flaw));
        out.rejected += found.more_flaws;
        result
    }
}
