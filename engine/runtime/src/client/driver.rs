//! The thread that keeps a client's connection alive, however long its caller takes between two calls.

use std::sync::mpsc;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::Error;
use crate::transport::Endpoint;

#[derive(Debug)]
pub(super) struct Driver {
    runtime: Handle,
    /// Closed at the end, so that the ranger need not wait for silence.
    pub endpoint: Option<Endpoint>,
    _alive: oneshot::Sender<()>,
}

impl Driver {
    pub fn start() -> Result<Driver, Error> {
        let (runtime, (alive, dropped)) = (crate::runtime()?, oneshot::channel());
        let driver = Driver { runtime: runtime.handle().clone(), endpoint: None, _alive: alive };
        let thread =
            std::thread::Builder::new().name("cairn client".into()).spawn(move || _ = runtime.block_on(dropped));
        thread.map_err(|error| Error::new(format!("cannot start a thread: {error}")))?;
        Ok(driver)
    }

    /// Unlike `block_on`, this works on a thread that belongs to another runtime.
    pub fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T, Error> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.runtime.spawn(async move { _ = sender.send(work.await) });
        receiver.recv().map_err(|_| Error::new("the client's thread has ended"))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(endpoint) = self.endpoint.take() {
            _ = self.wait(async move { endpoint.close().await });
        }
    }
}
