//! The credentials that an endpoint no longer believes, and the connections that it would close for one.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::connection::Watched;
use super::{Connection, TransportError};

/// Clones share it. It only grows, so a stale or forged list cannot let a credential back in.
#[derive(Clone, Debug, Default)]
pub(super) struct Revoked(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    serials: BTreeSet<String>,
    open: Vec<Watched>,
}

impl State {
    fn spares(&self, connection: &Connection) -> bool {
        let is_revoked = self.serials.contains(connection.serial());
        if is_revoked {
            connection.close(&format!("the credential {} has been revoked", connection.serial()));
        }
        !is_revoked
    }
}

impl Revoked {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has(&self, serial: &str) -> bool {
        self.state().serials.contains(serial)
    }

    pub fn add(&self, serials: impl IntoIterator<Item = String>) {
        let mut state = self.state();
        let before = state.serials.len();
        state.serials.extend(serials);
        if state.serials.len() > before {
            state.open.iter().filter_map(Watched::get).for_each(|connection| _ = state.spares(&connection));
        }
    }

    /// The list may have grown since the handshake has looked at it.
    pub fn watch(&self, connection: Connection) -> Result<Connection, TransportError> {
        let mut state = self.state();
        if state.open.len() == state.open.capacity() {
            state.open.retain(Watched::is_alive);
            let room = state.open.len();
            state.open.reserve(room);
        }
        state.open.push(connection.watched());
        if state.spares(&connection) { Ok(connection) } else { Err(TransportError::PeerRevoked(connection.remote())) }
    }
}
