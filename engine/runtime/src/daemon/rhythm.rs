//! Learns when a sender's next round will come, so that acknowledgements can ride on the packet that answers it.
//!
//! Sent on its own, an acknowledgement wakes the sender's host and costs both ends about as much as the round did.

use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

/// Parcels that come within this of the first are one round.
const ROUND: Duration = Duration::from_millis(100);
/// A sender that is quicker needs its acknowledgements soon. One that is slower would ask for a sign of life first.
const PACES: RangeInclusive<Duration> = Duration::from_millis(400)..=Duration::from_millis(1100);
const GRACE: Duration = Duration::from_millis(150);

#[derive(Default)]
pub(super) struct Rhythm {
    round_began: Option<Instant>,
    hold_until: Option<Instant>,
}

impl Rhythm {
    pub fn parcel_came(&mut self, now: Instant) {
        let pace = self.round_began.map(|began| now - began);
        if pace.is_none_or(|pace| pace > ROUND) {
            let hold_until = pace.filter(|pace| PACES.contains(pace)).map(|pace| now + pace + GRACE);
            *self = Rhythm { round_began: Some(now), hold_until };
        }
    }

    /// Until when an acknowledgement may wait for the next parcel.
    pub fn hold_until(&self) -> Option<Instant> {
        self.hold_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sender_of_about_a_round_a_second_is_waited_for() {
        let (start, at) = (Instant::now(), Duration::from_millis);
        let hold = |arrivals: &[u64]| {
            let mut rhythm = Rhythm::default();
            arrivals.iter().for_each(|&ms| rhythm.parcel_came(start + at(ms)));
            rhythm.hold_until().map(|until| until - start)
        };
        assert_eq!(hold(&[0, 5, 1000, 1005]), Some(at(2150)));
        for arrivals in [&[0][..], &[0, 10_000], &[0, 1000, 1200], &Vec::from_iter((0..2000).step_by(50))] {
            assert_eq!(hold(arrivals), None, "{arrivals:?}");
        }
    }
}
