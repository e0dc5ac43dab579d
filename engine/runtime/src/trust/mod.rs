//! Credentials and roles.
//!
//! [`init`] makes a cluster's authority, which [`issue`]s credentials. A [`Credential`] is one PEM file with a key,
//! its certificate and the authority's certificate. The certificate states an [`Identity`].

mod authority;
mod certificate;
mod credential;
mod find;
mod identity;
#[cfg(test)]
pub(crate) mod tests;

use std::io;
use std::path::{Path, PathBuf};

pub use authority::{AUTHORITY_FILE, DEFAULT_DAYS, Issued, MAX_DAYS, init, issue, renew};
pub use certificate::Flaw;
pub(crate) use certificate::{Anchor, identity_in, serial_in};
pub use credential::{Credential, RangerKey};
pub use identity::{Identity, Role};

/// Why a credential could not be made, found or believed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrustError {
    /// A file or directory could not be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
    /// Credentials are never overwritten.
    #[error("{} exists, and Cairn never overwrites a credential; move it away or choose another place", .0.display())]
    Exists(PathBuf),
    /// The directory cannot issue credentials.
    #[error("{} has no {AUTHORITY_FILE}; pass the --dir in which `cairn init` ran, or run it to start a cluster", .0.display())]
    NoAuthority(PathBuf),
    /// A file holds no credential that works.
    #[error("{} {flaw}", path.display())]
    Unusable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        flaw: Flaw,
    },
    /// No credential fits. The text says what is there, what is needed and how to make it.
    #[error("{0}")]
    NotFound(String),
    /// A role, a name or a lifetime that cannot be.
    #[error("{0}")]
    Invalid(String),
    /// The certificate beside a signature is not that of this cluster's ranger.
    #[error("the signer's credential {0}")]
    Signer(Flaw),
    /// The message or its signature was changed.
    #[error("the ranger's signature does not match the message")]
    Signature,
    /// The system gave no random numbers, or a certificate could not be encoded.
    #[error("cannot make a credential: {0}")]
    Making(String),
}

impl TrustError {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> TrustError {
        move |cause| TrustError::Io { action, path: path.into(), cause }
    }

    fn unusable(path: &Path) -> impl FnOnce(Flaw) -> TrustError {
        move |flaw| TrustError::Unusable { path: path.into(), flaw }
    }
}
