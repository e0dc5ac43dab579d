//! The built-in sinks, and the threads that run sinks.

mod file;
#[doc(hidden)]
pub mod http;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod secret;
mod worker;

use cairn_core::Registry;
#[doc(hidden)]
pub use worker::{Event, Worker};

/// Every built-in kind of spy, stone and sink. A new sink takes a file and a line here.
pub fn registry() -> Registry {
    Registry::without_sinks().sink::<file::FileSink>().sink::<cairn_store::Store>()
}
