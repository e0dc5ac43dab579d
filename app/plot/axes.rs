//! Where the ticks of an axis go, and what they say.

use std::time::Duration;

use cairn_proto::Time;

use super::shortened;
use crate::series::Grid;

const SIZES: [(&str, f64); 7] =
    [("B", 1.), ("KiB", 1024.), ("MiB", 1024.), ("GiB", 1024.), ("TiB", 1024.), ("PiB", 1024.), ("EiB", 1024.)];
const TIMES: [(&str, f64); 7] =
    [("ns", 1.), ("us", 1000.), ("ms", 1000.), ("s", 1000.), ("min", 60.), ("h", 60.), ("d", 24.)];
const COUNTS: [(&str, f64); 7] = [("", 1.), ("k", 1e3), ("M", 1e3), ("G", 1e3), ("T", 1e3), ("P", 1e3), ("E", 1e3)];
const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// An axis of values. All its labels are in one unit, in which its ticks are round numbers.
pub(super) struct Axis {
    low: f64,
    high: f64,
    /// Each with its share of the way up.
    pub ticks: Vec<(f64, String)>,
}

/// How many of `unit` make the unit in which `size` reads best, and what follows a number in that one.
fn scale(size: f64, unit: &str) -> (f64, String) {
    let unit = shortened(unit, 16);
    let (base, per) = unit.split_at(unit.find('/').unwrap_or(unit.len()));
    let climb = |ladder: &[(&'static str, f64)], start: &str, room: f64| {
        let (mut at, mut factor) = (ladder.iter().position(|rung| rung.0 == start)?, 1.0);
        while ladder.get(at + 1).is_some_and(|next| size / factor >= room * next.1) {
            at += 1;
            factor *= ladder[at].1;
        }
        Some((factor, ladder[at].0))
    };
    if let Some((factor, name)) = climb(&SIZES, if base == "bytes" { "B" } else { base }, 1.0) {
        return (factor, format!(" {name}{per}"));
    }
    // Time for each second is a share, and stays in the unit that it came in.
    if let Some((factor, name)) = climb(&TIMES, &unit, 2.0) {
        return (factor, format!(" {name}"));
    }
    let (factor, prefix) = climb(&COUNTS, "", 10.0).unwrap_or((1.0, ""));
    match base {
        "%" => (factor, format!("{prefix}{unit}")),
        "" | "1" => (factor, format!("{prefix}{per}")),
        "W" | "J" | "V" | "A" | "Hz" => (factor, format!(" {prefix}{unit}")),
        _ => (factor, format!("{prefix} {unit}")),
    }
}

impl Axis {
    /// An axis that covers `bounds` in about `parts` parts. It starts at zero unless that would flatten the data.
    pub fn new((min, max): (f64, f64), unit: &str, parts: usize) -> Axis {
        let (min, max) = (min.clamp(-1e300, 1e300), max.clamp(-1e300, 1e300));
        let size = min.abs().max(max.abs());
        let (min, max) = match max - min {
            _ if size < 1e-300 => (0.0, 1.0),
            spread if spread < size * 1e-9 || spread > size / 4.0 => (min.min(0.0), max.max(0.0)),
            _ => (min, max),
        };
        let (factor, suffix) = scale(size, unit);
        let rough = (max - min) / factor / parts.max(1) as f64;
        let decade = 10f64.powf(rough.log10().floor());
        let part = [1.0, 2.0, 5.0].map(|digit| digit * decade).into_iter().find(|&part| part >= rough * 0.999);
        let part = part.unwrap_or(10.0 * decade);
        let first = (min / factor / part + 1e-6).floor();
        let count = ((max / factor / part - 1e-6).ceil() - first).max(1.0);
        let decimals = (-part.log10() - 1e-6).ceil().max(0.0) as usize;
        let digits = (size / factor / part).log10().max(0.0) as usize + 1;
        let tick = |at: usize| {
            let value = (first + at as f64) * part + 0.0;
            let text = match decimals > 9 || part > 1e9 {
                true => format!("{value:.digits$e}{suffix}"),
                false => format!("{value:.decimals$}{suffix}"),
            };
            (at as f64 / count, text)
        };
        let ticks = (0..=count as usize).map(tick).collect();
        Axis { low: first * part * factor, high: (first + count) * part * factor, ticks }
    }

    /// The value that is this far up.
    pub fn value(&self, share: f64) -> f64 {
        self.low + share * (self.high - self.low)
    }

    /// How far up `value` is, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }
}

/// `2026-01-31 12:00:00.250`.
fn written(time: Time) -> String {
    let second = time.floor(Duration::from_secs(1));
    format!("{}.{:03}", second.to_string().trim_end_matches('Z').replace('T', " "), time.since(second).subsec_millis())
}

/// The range in words, with the date that the ticks leave out.
pub(super) fn period(grid: &Grid) -> String {
    let (from, to) = (written(grid.from), written(grid.to()));
    let end = if grid.to().since(grid.from) < Duration::from_secs(10) { 23 } else { 19 };
    format!("{} to {} UTC", &from[..end], &to[if from[..10] == to[..10] { 11 } else { 0 }..end])
}

/// Round times in UTC, each with its share of the way along. `room` is the axis's length in characters.
pub(super) fn time_ticks(grid: &Grid, room: usize) -> Vec<(f64, String)> {
    const DAY: u64 = 86_400_000;
    let times = |unit: u64, counts: &'static [u64]| counts.iter().map(move |count| count * unit);
    let mut parts = times(1, &[1, 2, 5, 10, 20, 50, 100, 200, 500])
        .chain(times(1000, &[1, 2, 5, 10, 15, 30]))
        .chain(times(60_000, &[1, 2, 5, 10, 15, 30]))
        .chain(times(3_600_000, &[1, 2, 3, 6, 12]))
        .chain(times(DAY, &[1, 2, 7, 14, 28, 91, 182, 364, 1820, 3640, 18200]));
    // Which characters of the written time a label has.
    let shown = |part: u64| match part {
        ..1000 => 14..23,
        1000..60_000 => 11..19,
        60_000..DAY => 11..16,
        _ => 0..10,
    };
    let span = grid.to().since(grid.from).as_millis() as f64;
    let part = parts.find(|&part| part as f64 / span * room as f64 >= (shown(part).len() + 5) as f64);
    let Some(part) = part else { return Vec::new() };
    let every = Duration::from_millis(part);
    let first = Time(grid.from.0.saturating_sub(1)).floor(every) + every;
    let ticks = std::iter::successors(Some(first), |&time| (time < Time::MAX).then(|| time + every));
    let tick = |time: Time| {
        let midnight = (60_000..DAY).contains(&part) && time.floor(Duration::from_millis(DAY)) == time;
        let text = written(time);
        let month = text[5..7].parse::<usize>().ok().and_then(|month| MONTHS.get(month - 1)).filter(|_| midnight);
        let label = month.map_or_else(|| text[shown(part)].into(), |month| format!("{month} {}", &text[8..10]));
        (grid.place(time) / grid.steps as f64, label)
    };
    ticks.take_while(|&time| time <= grid.to()).map(tick).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(ticks: Vec<(f64, String)>) -> String {
        Vec::from_iter(ticks.into_iter().map(|tick| tick.1)).join(", ")
    }

    #[test]
    fn ticks_are_round_in_the_unit_that_is_shown() {
        for (bounds, unit, expected) in [
            ((3e6, 2.9e9), "bytes/s", "0 GiB/s, 1 GiB/s, 2 GiB/s, 3 GiB/s"),
            ((2.0, 100.0), "%", "0%, 50%, 100%"),
            ((0.0, 0.0), "", "0.0, 0.5, 1.0"),
            ((7.0, 7.0), "W", "0 W, 2 W, 4 W, 6 W, 8 W"),
            ((-0.3, 0.1), "1/s", "-0.3/s, -0.2/s, -0.1/s, 0.0/s, 0.1/s"),
            ((61_000.0, 63_000.0), "1/s", "61.0k/s, 61.5k/s, 62.0k/s, 62.5k/s, 63.0k/s"),
            ((0.0, 9e6), "ms", "0 h, 1 h, 2 h, 3 h"),
        ] {
            assert_eq!(labels(Axis::new(bounds, unit, 4).ticks), expected);
        }
    }

    #[test]
    fn extreme_values_give_few_ticks_that_differ() {
        for bounds in [(f64::MIN, f64::MAX), (1e-320, 2e-320), (1e18, 1e18 + 2e9), (1e-12, 3e-12), (-5.0, -5.0)] {
            let axis = Axis::new(bounds, "", 5);
            assert!((2..=8).contains(&axis.ticks.len()) && axis.share(bounds.0).is_finite(), "{bounds:?}");
            assert!(axis.ticks.windows(2).all(|pair| pair[0].1 != pair[1].1), "{:?}", axis.ticks);
        }
    }

    #[test]
    fn midnight_shows_its_date() {
        let time = |text: &str| text.parse::<Time>().unwrap();
        let grid = Grid::new(time("2026-01-31T21:10:00Z"), time("2026-02-01T03:10:00Z"), 60).unwrap();
        assert_eq!(labels(time_ticks(&grid, 40)), "22:00, Feb 01, 02:00");
        assert_eq!(period(&grid), "2026-01-31 21:10:00 to 2026-02-01 03:10:00 UTC");
    }
}
