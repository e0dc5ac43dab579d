//! The system's clocks, and an alarm that wakes the process once, on time.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};

use cairn_proto::Mono;
pub use cairn_spies::clock::{mono, now, process_cpu, thread_cpu};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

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
        // SAFETY: an `OwnedFd` stays open and the same until it is dropped, and nothing here replaces it.
        #[allow(unsafe_code)]
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
        Ok(Alarm { timer, due: None })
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
        poll_fn(|cx| self.poll_ring(cx)).await
    }

    /// The same, for a caller that is a future itself.
    pub fn poll_ring(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Waiting fails only when the runtime shuts down, and then nothing is due any more.
        while let Poll::Ready(Ok(mut ready)) = self.timer.poll_read_ready(cx) {
            // Each expiry is a new edge and setting the timer clears its count, so there is no need to read it.
            ready.clear_ready();
            // The edge may be that of an earlier setting.
            if self.due.take_if(|due| *due <= mono()).is_some() {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use cairn_proto::Time;
    use tokio::time::timeout;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    async fn rings_within(alarm: &mut Alarm, wait: Duration) -> bool {
        timeout(wait, alarm.ring()).await.is_ok()
    }

    #[test]
    fn the_wall_clock_counts_from_the_unix_epoch() {
        let system = || Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let (before, wall, after) = (system(), now().wall, system());
        assert!((before..=after).contains(&wall));
    }

    #[test]
    fn another_threads_work_counts_for_the_process_only() {
        let (thread, process) = (thread_cpu(), process_cpu());
        std::thread::spawn(|| while thread_cpu() < 50 * MS {}).join().unwrap();
        assert!(process_cpu() - process >= 50 * MS);
        assert!(thread_cpu() - thread < 50 * MS);
    }

    #[tokio::test]
    async fn an_alarm_rings_once_for_each_setting_and_never_early() {
        let mut alarm = Alarm::new().unwrap();
        let start = now().mono;
        for due in [start + 5 * MS, start + 10 * MS, start, start, Mono(0)] {
            alarm.set(Some(due));
            assert!(rings_within(&mut alarm, 30_000 * MS).await);
            assert!(now().mono >= due);
        }
        assert!(!rings_within(&mut alarm, 10 * MS).await);
    }

    #[tokio::test]
    async fn a_new_setting_replaces_one_that_is_already_due() {
        let mut alarm = Alarm::new().unwrap();
        for later in [None, Some(Mono(u64::MAX))] {
            alarm.set(Some(Mono(1)));
            drop(alarm.timer.readable().await.unwrap());
            alarm.set(later);
            assert!(!rings_within(&mut alarm, 10 * MS).await);
        }
    }

    #[tokio::test]
    async fn a_cancelled_wait_loses_no_ring() {
        let mut alarm = Alarm::new().unwrap();
        alarm.set(Some(now().mono + 20 * MS));
        let waits = async { while !rings_within(&mut alarm, MS).await {} };
        timeout(30_000 * MS, waits).await.unwrap();
    }
}
