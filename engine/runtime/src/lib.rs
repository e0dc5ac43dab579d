//! The part of Cairn's engine that touches the world: daemons, transport, credentials, sinks and the client.

pub mod client;
pub mod clock;
pub mod daemon;
mod error;
mod files;
mod home;
#[doc(hidden)]
pub mod jobs;
pub mod permit;
mod scrape;
pub mod sinks;
mod spool;
pub mod transport;
pub mod trust;

pub use error::Error;
use error::panic_text;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Every built-in kind of spy, stone and sink.
pub fn registry() -> cairn_core::Registry {
    sinks::add_to(cairn_core::Registry::without_sinks().spy::<scrape::Scrape>().stone::<cairn_fabric::Links>())
}

/// A runtime that lives on the thread that drives it.
fn runtime() -> Result<tokio::runtime::Runtime, Error> {
    let built = tokio::runtime::Builder::new_current_thread().enable_all().build();
    built.map_err(|error| Error::new(format!("cannot start an event loop: {error}")))
}
