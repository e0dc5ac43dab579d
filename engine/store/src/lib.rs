//! History: the `store` sink, and the ways to read what it has kept.
//!
//! A store is one SQLite file. Each commit appends its records to `recent`, in one transaction with the checkpoint.
//! From time to time those are sorted by host into compressed `blocks`. A reader sees both, as of one moment.

mod backup;
mod block;
mod catalog;
mod format;
mod history;
mod ordered;
mod scan;
mod sink;
mod sql;
pub mod times;
mod write;

pub use backup::backup;
pub use catalog::{Column, Table};
pub use history::{History, Selection};
pub use sink::{DIRECTORY, Store};
pub use sql::{Limit, Output, Reply};
pub use write::{Retention, Writer};

/// Why a store could not be written or read. The text names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        Error(match error {
            // Its own text repeats the whole statement.
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            error => error.to_string(),
        })
    }
}

/// This crate's result.
pub type Result<T> = std::result::Result<T, Error>;

fn wall_clock() -> cairn_proto::Time {
    cairn_proto::Time(0) + std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
