//! Readings of the two clocks. Nothing here reads a clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Wall-clock time, in nanoseconds since the Unix epoch. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64);

/// Monotonic time, in nanoseconds since the host started. Readings from two hosts do not compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mono(pub u64);

/// Both clocks, read together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Says when a thing happened, and may step.
    pub wall: Time,
    /// Measures how long a thing took.
    pub mono: Mono,
}

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

impl Time {
    /// Before every record.
    pub const MIN: Time = Time(i64::MIN);
    /// After every record.
    pub const MAX: Time = Time(i64::MAX);

    /// The last multiple of `step` that is not after this time.
    pub fn floor(self, step: Duration) -> Time {
        Time(self.0.saturating_sub(self.0.rem_euclid(nanos(step).max(1))))
    }

    /// How long after `earlier` this is, or zero if it is not after.
    pub fn since(self, earlier: Time) -> Duration {
        if self > earlier { Duration::from_nanos(self.0.abs_diff(earlier.0)) } else { Duration::ZERO }
    }
}

impl Mono {
    /// How long after `earlier` this is, or zero if it is not after.
    pub fn since(self, earlier: Mono) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Now {
    /// When the wall clock will read `wall`, if it does not step. A time in the past gives the present.
    pub fn mono_at(self, wall: Time) -> Mono {
        self.mono + wall.since(self.wall)
    }
}

impl Add<Duration> for Time {
    type Output = Time;
    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;
    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(nanos(duration)))
    }
}

impl Add<Duration> for Mono {
    type Output = Mono;
    fn add(self, duration: Duration) -> Mono {
        Mono(self.0.saturating_add(nanos(duration).unsigned_abs()))
    }
}

impl Add<Duration> for Now {
    type Output = Now;
    fn add(self, duration: Duration) -> Now {
        Now { wall: self.wall + duration, mono: self.mono + duration }
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_nanosecond(self.0.into()).map_err(|_| fmt::Error)?.fmt(f)
    }
}

/// Text that is not a time.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a time between the years 1678 and 2262, written like 2026-01-31T12:00:00Z")]
pub struct TimeError(String);

/// Reads RFC 3339, which has an offset from UTC.
impl FromStr for Time {
    type Err = TimeError;
    fn from_str(text: &str) -> Result<Time, TimeError> {
        let stamp = text.parse::<jiff::Timestamp>().ok();
        stamp.and_then(|t| i64::try_from(t.as_nanosecond()).ok()).map(Time).ok_or_else(|| TimeError(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_prints_and_reads_back() {
        for time in [Time::MIN, Time(-1), Time(0), Time(1_700_000_000_250_000_000), Time::MAX] {
            assert_eq!(time.to_string().parse::<Time>().unwrap(), time);
        }
        assert_eq!(Time(1_700_000_000_250_000_000).to_string(), "2023-11-14T22:13:20.25Z");
    }

    #[test]
    fn floor_rounds_down_before_the_epoch_too() {
        assert_eq!(Time(-1).floor(Duration::from_nanos(10)), Time(-10));
        assert_eq!(Time(29).floor(Duration::from_nanos(10)), Time(20));
    }
}
