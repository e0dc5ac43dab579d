//! Tells a read that hung from a source that is always slow.

use std::time::Duration;

/// The values of a read within this share a time well enough.
const QUICK: Duration = Duration::from_secs(2);
/// No source is this slow when it is well, unless its interval allows for that.
const HUNG: Duration = Duration::from_secs(10);

/// How long the last read that counted took.
#[derive(Default)]
pub struct Tempo(Duration);

impl Tempo {
    /// Whether a read that took so long counts. If not, it is made again.
    pub fn is_usual(&mut self, took: Duration) -> bool {
        let is_usual = took <= QUICK || took <= self.0 + QUICK.min(self.0 / 2);
        if is_usual {
            self.0 = took;
        }
        is_usual
    }

    /// Judges the second read.
    pub fn again(&mut self, took: Duration, interval: Option<Duration>) -> Result<(), String> {
        let limit = HUNG.max(interval.unwrap_or_default());
        if took > limit {
            return Err(format!("two reads in a row were too slow to use; the limit is {} s", limit.as_secs()));
        }
        self.0 = took;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_is_always_slow_is_read_once_a_tick_and_a_hang_never_counts() {
        let (mut tempo, seconds) = (Tempo::default(), Duration::from_secs);
        assert!(!tempo.is_usual(seconds(5)) && tempo.again(seconds(5), Some(seconds(1))).is_ok());
        assert!(tempo.is_usual(seconds(6)) && tempo.is_usual(seconds(5)));
        assert!(!tempo.is_usual(seconds(40)) && tempo.again(seconds(40), Some(seconds(10))).is_err());
        assert!(!tempo.is_usual(seconds(40)) && tempo.again(seconds(40), Some(seconds(60))).is_ok());
        assert!(tempo.is_usual(seconds(1)) && !tempo.is_usual(seconds(3)));
    }
}
