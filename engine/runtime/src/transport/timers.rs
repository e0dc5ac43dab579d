//! QUIC's timers, on one alarm for each socket.
//!
//! tokio's would wake the process for deadlines that have been put off, and again for each level of its wheel. QUIC
//! puts its deadlines off with every packet, and a wake-up costs a patrol more than the packet does.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use cairn_proto::Mono;
use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime};

use crate::clock::{self, Alarm};

/// A deadline further off than this is a keep-alive or an idle timeout. It waits for the next whole second, when most
/// spies wake the process anyway.
const DISTANT: Duration = Duration::from_secs(2);
/// Between this and `DISTANT` it is a probe for a packet that may be lost. On a cluster's network QUIC probes after 26 ms,
/// so a peer that is busy for a moment would get twice the packets from everyone. It waits as much longer as TCP does.
const PROBE: Duration = Duration::from_millis(25);
const FORBEARANCE: Duration = Duration::from_millis(200);
const SECOND: Duration = Duration::from_secs(1);

/// A deadline, and the timer's own number.
type Key = (Mono, u64);

#[derive(Debug, Default)]
struct Table {
    waiting: BTreeMap<Key, Waker>,
    /// The task that sets the alarm.
    keeper: Option<Waker>,
}

impl Table {
    /// Makes a change, and tells the keeper if another deadline is now the first.
    fn change(&mut self, change: impl FnOnce(&mut BTreeMap<Key, Waker>)) {
        let before = self.first();
        change(&mut self.waiting);
        if self.first() != before {
            self.keeper.take().into_iter().for_each(Waker::wake);
        }
    }

    fn first(&self) -> Option<Mono> {
        self.waiting.first_key_value().map(|((due, _), _)| *due)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.keeper.take().into_iter().for_each(Waker::wake);
    }
}

fn lock(table: &Mutex<Table>) -> MutexGuard<'_, Table> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

/// tokio, but for its timers.
#[derive(Debug)]
pub(super) struct Timers {
    table: Arc<Mutex<Table>>,
    made: AtomicU64,
}

impl Timers {
    pub fn start() -> io::Result<Timers> {
        let runtime = tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        let table = Arc::default();
        runtime.spawn(keep(Arc::downgrade(&table), Alarm::new()?));
        Ok(Timers { table, made: AtomicU64::new(0) })
    }
}

/// Wakes those whose time has come, until the table is gone.
async fn keep(table: Weak<Mutex<Table>>, mut alarm: Alarm) {
    poll_fn(|cx| {
        let Some(table) = table.upgrade() else { return Poll::Ready(()) };
        let mut table = lock(&table);
        loop {
            let now = clock::mono();
            while let Some(entry) = table.waiting.first_entry().filter(|entry| entry.key().0 <= now) {
                entry.remove().wake();
            }
            alarm.set(table.first());
            if alarm.poll_ring(cx).is_pending() {
                table.keeper = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
    })
    .await
}

impl Runtime for Timers {
    fn new_timer(&self, deadline: Instant) -> Pin<Box<dyn AsyncTimer>> {
        let key = (due(deadline), self.made.fetch_add(1, Ordering::Relaxed));
        Box::pin(Timer { table: self.table.clone(), key, listed: None })
    }

    fn spawn(&self, future: Pin<Box<dyn Future<Output = ()> + Send>>) {
        TokioRuntime.spawn(future);
    }

    fn wrap_udp_socket(&self, socket: std::net::UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }
}

/// Never before `deadline`, which quinn checks for itself.
fn due(deadline: Instant) -> Mono {
    let left = deadline.saturating_duration_since(Instant::now());
    let now = clock::now();
    match left {
        _ if left > DISTANT => now.mono_at((now.wall + left).floor(SECOND) + SECOND),
        _ if left > PROBE => now.mono + left + FORBEARANCE,
        _ => now.mono + left,
    }
}

#[derive(Debug)]
struct Timer {
    table: Arc<Mutex<Table>>,
    key: Key,
    /// The key under which it may be in the table.
    listed: Option<Key>,
}

impl AsyncTimer for Timer {
    fn reset(mut self: Pin<&mut Self>, deadline: Instant) {
        self.key.0 = due(deadline);
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let key = self.key;
        let listed = self.listed.replace(key);
        if listed == Some(key) {
            let mut table = lock(&self.table);
            let waker = table.waiting.get_mut(&key).map(|waker| waker.clone_from(cx.waker()));
            return if waker.is_some() { Poll::Pending } else { Poll::Ready(()) };
        }
        lock(&self.table).change(|waiting| {
            listed.and_then(|listed| waiting.remove(&listed));
            waiting.insert(key, cx.waker().clone());
        });
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        lock(&self.table).change(|waiting| _ = self.listed.and_then(|listed| waiting.remove(&listed)));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    async fn rings(timer: &mut Pin<Box<dyn AsyncTimer>>, within: Duration) -> bool {
        timeout(within, poll_fn(|cx| timer.as_mut().poll(cx))).await.is_ok()
    }

    #[tokio::test]
    async fn a_timer_follows_its_last_setting_and_is_never_early() {
        let timers = Timers::start().unwrap();
        let (mut timer, mut other) =
            (timers.new_timer(Instant::now()), timers.new_timer(Instant::now() + 3600 * SECOND));
        for wait in [5 * MS, Duration::ZERO, 30 * MS] {
            timer.as_mut().reset(Instant::now() + 3600 * SECOND);
            assert!(!rings(&mut timer, MS).await && !rings(&mut other, MS).await);
            let deadline = Instant::now() + wait;
            timer.as_mut().reset(deadline);
            assert!(rings(&mut timer, 30 * SECOND).await && Instant::now() >= deadline);
        }
        drop((timer, other));
        assert!(lock(&timers.table).waiting.is_empty());
    }
}
