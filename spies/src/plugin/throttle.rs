//! A limit on how much may pass each second.

use std::time::Duration;

use cairn_proto::Mono;

use crate::clock;

const SECOND: u64 = 1_000_000_000;

/// Lets a second's worth pass at once, and then so much a second.
#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    rate: u64,
    /// When all that has passed will be paid for.
    paid: Mono,
}

impl Throttle {
    /// A limit of `rate` a second.
    pub fn new(rate: u64) -> Throttle {
        Throttle { rate: rate.max(1), paid: Mono(0) }
    }

    /// Counts what has passed, even beyond the limit.
    pub fn spend(&mut self, amount: u64) {
        self.paid = Mono(self.paid.max(clock::mono()).0.saturating_add(amount.saturating_mul(SECOND) / self.rate));
    }

    /// Counts one more, if the limit has room for it.
    pub fn admit(&mut self) -> bool {
        let mut after = *self;
        after.spend(1);
        after.debt().is_zero().then(|| *self = after).is_some()
    }

    /// How long to wait before any more.
    pub fn debt(&self) -> Duration {
        self.paid.since(clock::mono()).saturating_sub(Duration::from_nanos(SECOND))
    }

    /// Whether it is as good as new.
    pub fn is_rested(&self) -> bool {
        self.paid <= clock::mono()
    }
}
