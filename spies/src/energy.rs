//! The `energy` spy: joules and watts, from RAPL and from Cray's `pm_counters`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cairn_proto::Type;
use cairn_proto::kind::{About, Problems};

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Probe, files};
use crate::procfs::{Root, RootOnly, Spec};
use crate::{Outline, SpyError, clock};

const MICRO: f64 = 1e6;
/// No RAPL zone draws more than this for long. A gap in which it could then wrap unseen has no known energy.
const MOST_WATTS: f64 = 1000.0;
/// At a longer interval the counters are also read between samples. The shortest range in use lasts 65 s at that power.
pub const BETWEEN: Duration = Duration::from_secs(20);

/// The microjoules between two readings of a RAPL counter that are `nanos` apart, if they can be known.
pub fn used(before: u64, reading: u64, range: Option<u64>, nanos: u64) -> Option<u64> {
    let most = MOST_WATTS * nanos as f64 / 1e3;
    match (reading.checked_sub(before), range) {
        (_, Some(range)) if most >= range as f64 => None,
        // The platform's zone may draw much more than the others, and the counters move in steps.
        (Some(used), _) => Some(used).filter(|&used| used as f64 <= 20.0 * most + MOST_WATTS * MICRO),
        // A fall that would mean far more is a reset.
        (None, range) => {
            range.and_then(|range| range.checked_sub(before - reading)).filter(|&used| used as f64 <= 2.0 * most)
        }
    }
}

/// One RAPL counter, made to go on past its wraps. Energies are microjoules.
struct Meter {
    range: Option<u64>,
    reading: u64,
    /// When that was, in nanoseconds.
    at: u64,
    total: u64,
    /// The time and total of the last sample, unless energy has gone uncounted since.
    sampled: Option<(u64, u64)>,
    broken: bool,
}

impl Meter {
    fn advance(&mut self, reading: u64, at: u64) {
        let used = used(self.reading, reading, self.range, at.saturating_sub(self.at));
        self.broken |= used.is_none();
        (self.reading, self.at, self.total) = (reading, at, self.total.saturating_add(used.unwrap_or(0)));
    }

    /// Joules, and watts since the last sample. A null keeps a rate from spanning what was not counted.
    fn sample(&mut self) -> (Option<f64>, Option<f64>) {
        let before = self.sampled.replace((self.at, self.total));
        if std::mem::take(&mut self.broken) {
            return (None, None);
        }
        let watts = |(then, total): (u64, u64)| (self.total - total) as f64 * 1e3 / (self.at - then) as f64;
        (Some(self.total as f64 / MICRO), before.filter(|&(then, _)| then < self.at).map(watts))
    }
}

/// By the path of each one's `energy_uj`.
#[derive(Clone, Default)]
struct Meters(Arc<Mutex<BTreeMap<PathBuf, Meter>>>);

impl Meters {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Meter>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads them now and then, until the result is dropped.
    fn keep_counting(self) -> std::io::Result<mpsc::Sender<()>> {
        let (alive, ended) = mpsc::channel();
        std::thread::Builder::new().name("energy".into()).spawn(move || {
            while ended.recv_timeout(BETWEEN) == Err(RecvTimeoutError::Timeout) {
                for (path, meter) in self.lock().iter_mut() {
                    if let Some(reading) = files::text(path).and_then(|text| text.parse().ok()) {
                        meter.advance(reading, clock::mono().0);
                    }
                }
            }
        })?;
        Ok(alive)
    }
}

pub struct Energy {
    root: Root,
    meters: Meters,
    keeper: Option<mpsc::Sender<()>>,
}

impl Probe for Energy {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "energy",
        text: "The energy and power of processors, memory and the node. It reads RAPL in `/sys/class/powercap`, which \
               since Linux 5.10 needs root or `CAP_DAC_READ_SEARCH`, and `/sys/cray/pm_counters`. Zones overlap, so do \
               not add them all: `package-0/core` is part of `package-0`, and `psys` and Cray's `node` hold the rest. \
               RAPL's counters wrap within minutes, so at intervals over 20 s it also reads them between samples.",
        keys: &[Root::KEY],
    };
    const FIELDS: &'static [Spec] = &[
        Spec::key("source", Type::Str, "`rapl` or `cray`."),
        Spec::key("zone", Type::Str, "Such as `package-0`, `package-0/dram`, `node`, `cpu` or `accel0`."),
        Spec::total(
            "energy",
            "J",
            "It goes on past wraps. It is null for one sample after energy that could not be counted.",
        )
        .of(Type::F64),
        Spec::float("power", "W", "For RAPL the mean since the last sample, and for Cray the latest reading.")
            .within(0.0, 1e5),
        Spec::float("power_cap", "W", "The long-term limit. Null if there is none.").within(1e-6, 1e5),
    ];

    fn check(config: &RootOnly, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, false, outline)
    }

    fn open(config: &RootOnly, _: &Place) -> Result<Energy, SpyError> {
        Ok(Energy { root: config.root.clone(), meters: Meters::default(), keeper: None })
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let (powercap, cray) = (self.root.sys("class/powercap"), self.root.sys("cray/pm_counters"));
        // `intel-rapl-mmio` is the same package again.
        for (id, dir) in found.list(&powercap).iter().filter(|(id, _)| id.starts_with("intel-rapl:")) {
            let name = |dir: &Path, id: &str| files::text(dir.join("name")).unwrap_or_else(|| id.into());
            let parent = id.rsplit_once(':').map(|(parent, _)| parent).filter(|parent| parent.contains(':'));
            let parent = parent.map(|parent| name(&powercap.join(parent), parent) + "/").unwrap_or_default();
            let zone = parent + &name(dir, id);
            let is_taken = found.rows.iter().any(|row| row.text("zone") == Some(&zone));
            self.rapl(dir, if is_taken { format!("{zone} {id}") } else { zone }, found);
        }
        if found.interval.is_some_and(|interval| interval > BETWEEN) && self.keeper.is_none() && !found.rows.is_empty()
        {
            self.keeper = self.meters.clone().keep_counting().ok();
        }
        for (file, path) in found.list(&cray) {
            let Some(prefix) = file.strip_suffix("energy") else { continue };
            let zone = Some(prefix.trim_end_matches('_')).filter(|zone| !zone.is_empty()).unwrap_or("node");
            // `12345 J 1700000000000000 us`
            let item = Item::of("source", "cray")
                .with("zone", zone.to_owned())
                .with("energy", found.number::<u64>(path))
                .with("power", found.number::<u64>(cray.join(format!("{prefix}power"))))
                .with("power_cap", found.number::<u64>(cray.join(format!("{prefix}power_cap"))));
            found.rows.push(item);
        }
        found.or_none(format_args!("neither {} nor {} has an energy counter", powercap.display(), cray.display()))
    }
}

impl Energy {
    fn rapl(&mut self, dir: &Path, zone: String, found: &mut Found) {
        let (path, mut meters) = (dir.join("energy_uj"), self.meters.lock());
        let Some(reading) = found.number::<u64>(&path) else { return };
        let range = found.number::<u64>(dir.join("max_energy_range_uj")).filter(|&range| range > 0);
        if range.is_some_and(|range| reading > range) {
            return found.reject(format_args!("{} holds {reading}, which is above its range", path.display()));
        }
        let at = found.instant;
        let meter =
            meters.entry(path).or_insert(Meter { range, reading, at, total: reading, sampled: None, broken: false });
        meter.range = range;
        // A read between samples may have come just after this one's tick.
        meter.advance(reading, at.max(meter.at));
        let (energy, power) = meter.sample();
        let capped = found.number::<u64>(dir.join("enabled")) == Some(1);
        let cap = found.scaled(dir.join("constraint_0_power_limit_uw"), MICRO).filter(|_| capped);
        let item = Item::of("source", "rapl").with("zone", zone);
        found.rows.push(item.with("energy", energy).with("power", power).with("power_cap", cap));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_between_two_samples_count_every_wrap_of_an_hour() {
        let (range, step) = (262_143_328_850_u64, 200 * 20 * 1_000_000);
        let mut meter = Meter { range: Some(range), reading: 0, at: 0, total: 0, sampled: None, broken: false };
        meter.sample();
        (1..=180).for_each(|at| meter.advance(at * step % range, at * BETWEEN.as_nanos() as u64));
        assert_eq!(meter.sample(), (Some(720_000.0), Some(200.0)));
    }
}
