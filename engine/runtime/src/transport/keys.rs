//! An endpoint's credential, which a daemon renews from its file without a restart.
//!
//! The file is read only as a connection is made, so a patrol never wakes for it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::revoked::Revoked;
use super::{TransportError, settings, tls};
use crate::trust::Credential;

const READ_EVERY: Duration = Duration::from_secs(1);
/// The file may be on a mount that hangs.
const READ_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Keys {
    current: Mutex<Current>,
    pub revoked: Revoked,
    pub follows_file: AtomicBool,
    is_reading: AtomicBool,
}

#[derive(Debug)]
struct Current {
    credential: Credential,
    client: quinn::ClientConfig,
    read: Instant,
    /// What was last wrong with the file, so that it is said once.
    complaint: String,
}

fn client(credential: &Credential, revoked: &Revoked) -> Result<quinn::ClientConfig, TransportError> {
    settings::client(tls::client(credential, revoked).map_err(TransportError::failed)?)
}

impl Keys {
    pub fn new(credential: &Credential) -> Result<Arc<Keys>, TransportError> {
        let (revoked, follows_file, is_reading, complaint) = Default::default();
        let (client, credential) = (client(credential, &revoked)?, credential.clone());
        let current = Mutex::new(Current { credential, client, read: Instant::now(), complaint });
        Ok(Arc::new(Keys { current, revoked, follows_file, is_reading }))
    }

    fn current(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn credential(&self) -> Credential {
        self.current().credential.clone()
    }

    pub fn client(&self) -> quinn::ClientConfig {
        self.current().client.clone()
    }

    pub fn server(&self, credential: &Credential) -> Result<quinn::ServerConfig, TransportError> {
        settings::server(tls::server(credential, &self.revoked).map_err(TransportError::failed)?)
    }

    pub fn is_due(&self) -> bool {
        self.current().read.elapsed() >= READ_EVERY
    }

    /// Takes up a new credential in the file, for `listener` too.
    pub async fn renew(self: &Arc<Self>, listener: Option<quinn::Endpoint>) {
        if !self.follows_file.load(Ordering::Relaxed) || self.is_reading.swap(true, Ordering::AcqRel) {
            return;
        }
        let keys = self.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let complaint = keys.read(listener).err().unwrap_or_default();
            let mut current = keys.current();
            if !complaint.is_empty() && complaint != current.complaint {
                tracing::warn!("{complaint}; keeping the credential that was read before");
            }
            (current.complaint, current.read) = (complaint, Instant::now());
            keys.is_reading.store(false, Ordering::Release);
        });
        _ = tokio::time::timeout(READ_WAIT, reading).await;
    }

    fn read(&self, listener: Option<quinn::Endpoint>) -> Result<(), String> {
        let Some(new) = self.credential().renewed().map_err(|error| error.to_string())? else { return Ok(()) };
        if self.revoked.has(new.serial()) {
            return Err(format!("its file has changed, but the credential {} has been revoked", new.serial()));
        }
        let client = client(&new, &self.revoked).map_err(|error| error.to_string())?;
        if let Some(listener) = listener {
            listener.set_server_config(Some(self.server(&new).map_err(|error| error.to_string())?));
        }
        tracing::info!("using the renewed credential {}, which expires at {}", new.serial(), new.expires());
        let mut current = self.current();
        (current.credential, current.client) = (new, client);
        Ok(())
    }
}
