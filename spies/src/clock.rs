//! The system's clocks.

use std::time::Duration;

use cairn_proto::{Mono, Now, Time};
use rustix::time::{ClockId, clock_gettime};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

#[inline]
fn nanos(clock: ClockId) -> i64 {
    let reading = clock_gettime(clock);
    reading.tv_sec.saturating_mul(NANOS_PER_SECOND).saturating_add(reading.tv_nsec as _)
}

/// Reads the wall clock and the monotonic clock.
#[inline]
pub fn now() -> Now {
    Now { wall: Time(nanos(ClockId::Realtime)), mono: mono() }
}

/// Reads the monotonic clock alone.
#[inline]
pub fn mono() -> Mono {
    Mono(nanos(ClockId::Monotonic).unsigned_abs())
}

/// The CPU time that the calling thread has used. Unlike [`now`], this is a system call.
#[inline]
pub fn thread_cpu() -> Duration {
    Duration::from_nanos(nanos(ClockId::ThreadCPUTime).unsigned_abs())
}

/// The CPU time that all threads of this process have used.
#[inline]
pub fn process_cpu() -> Duration {
    Duration::from_nanos(nanos(ClockId::ProcessCPUTime).unsigned_abs())
}
