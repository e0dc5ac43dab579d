//! The error of the daemons and the client.

use crate::transport::TransportError;
use crate::trust::TrustError;

/// Why a daemon or a client could not do what it was asked. Its text names the cause, and often what to do.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(cause: impl ToString) -> Error {
        Error(cause.to_string())
    }
}

/// The text itself, since this is what a `main` that returns the error prints.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<TransportError> for Error {
    fn from(error: TransportError) -> Error {
        Error::new(error)
    }
}

impl From<cairn_store::Error> for Error {
    fn from(error: cairn_store::Error) -> Error {
        Error::new(cairn_proto::text::printable(&error.0))
    }
}

impl From<TrustError> for Error {
    fn from(error: TrustError) -> Error {
        Error::new(error)
    }
}

/// What a panic said.
pub(crate) fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it gave no reason")
}
