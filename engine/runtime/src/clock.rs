//! The system's clocks, and an alarm that wakes the process once, on time.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use cairn_proto::{Mono, Now, Time};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

fn nanos(clock: ClockId) -> i64 {
    let reading = clock_gettime(clock);
    reading.tv_sec.saturating_mul(NANOS_PER_SECOND).saturating_add(reading.tv_nsec as _)
}

/// Reads the wall clock and the monotonic clock.
pub fn now() -> Now {
    Now { wall: Time(nanos(ClockId::Realtime)), mono: Mono(nanos(ClockId::Monotonic).unsigned_abs()) }
}

/// The CPU time that the calling thread has used. Unlike [`now`], this is a system call.
pub fn thread_cpu() -> Duration {
    Duration::from_nanos(nanos(ClockId::ThreadCPUTime).unsigned_abs())
}

/// The CPU time that all threads of this process have used.
pub fn process_cpu() -> Duration {
    Duration::from_nanos(nanos(ClockId::ProcessCPUTime).unsigned_abs())
}

/// A one-shot timer on the monotonic clock. It is a timerfd, because tokio's timer rounds to milliseconds and wakes
/// twice for each tick.
#[derive(Debug)]
pub struct Alarm {
    timer: AsyncFd<OwnedFd>,
    due: Option<Mono>,
}

impl Alarm {
    /// An alarm that is not set. It must be made inside a tokio runtime.
    ///
    /// # Errors
    /// If the process has no file descriptor to spare.
    pub fn new() -> io::Result<Alarm> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
        Ok(Alarm { timer: AsyncFd::with_interest(timer, Interest::READABLE)?, due: None })
    }

    /// Sets when to ring, in place of any earlier setting, or `None` for never. A time in the past rings at once.
    /// Setting the time that is already set costs nothing.
    pub fn set(&mut self, due: Option<Mono>) {
        if due == self.due {
            return;
        }
        self.due = due;
        // To the kernel, zero means never.
        let at = due.map_or(0, |due| i64::try_from(due.0).unwrap_or(i64::MAX).max(1));
        let it_value = Timespec { tv_sec: at / NANOS_PER_SECOND, tv_nsec: (at % NANOS_PER_SECOND) as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        if let Err(error) = timerfd_settime(self.timer.get_ref(), TimerfdTimerFlags::ABSTIME, &setting) {
            tracing::error!("cannot set a timer: {error}");
        }
    }

    /// Waits for the time that is set, and leaves the alarm unset. Never returns early. Cancel-safe.
    pub async fn ring(&mut self) {
        // Waiting fails only when the runtime shuts down, and then nothing is due any more.
        while let Ok(mut ready) = self.timer.readable().await {
            // Each expiry is a new edge and setting the timer clears its count, so there is no need to read it.
            ready.clear_ready();
            // The edge may be that of an earlier setting.
            if self.due.take_if(|due| *due <= now().mono).is_some() {
                return;
            }
        }
        std::future::pending().await
    }
}
