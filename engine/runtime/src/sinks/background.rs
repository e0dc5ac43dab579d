//! A thread that keeps a sink's sockets served between the sink's calls.

use std::io;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tracing::{Dispatch, dispatcher};

/// An asynchronous runtime of a sink's own. Once it is dropped, its tasks have ended and their sockets are closed.
///
/// Nothing that runs on it is logged: libraries narrate each connection, and a sink reports through its errors.
pub(super) struct Background {
    pub handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Background {
    pub(super) fn start(sink: &str) -> io::Result<Background> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name(format!("net {}", sink.escape_debug())).spawn(move || {
            unlogged(|| {
                _ = runtime.block_on(stopped);
                // A look-up of a name may hang, and is not waited for.
                runtime.shutdown_background();
            });
        })?;
        Ok(Background { handle, running: Some((stop, thread)) })
    }

    /// Waits for `work` on the caller's thread.
    pub(super) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        unlogged(|| self.handle.block_on(work))
    }
}

fn unlogged<T>(work: impl FnOnce() -> T) -> T {
    dispatcher::with_default(&Dispatch::none(), work)
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
