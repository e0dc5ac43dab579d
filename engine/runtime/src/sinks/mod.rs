//! The built-in sinks, and the threads that run sinks.

mod background;
mod exec;
mod file;
#[doc(hidden)]
pub mod http;
mod job_file;
mod messages;
#[doc(hidden)]
pub mod metrics;
mod nats;
mod prometheus;
mod push;
#[doc(hidden)]
pub mod secret;
mod webhook;
mod worker;

use cairn_core::Registry;
#[doc(hidden)]
pub use worker::{Event, Worker};

/// A new sink takes a file and a line here.
pub(crate) fn add_to(registry: Registry) -> Registry {
    registry
        .sink::<exec::ExecSink>()
        .sink::<file::FileSink>()
        .sink::<push::influx::Influx>()
        .sink::<job_file::JobFile>()
        .sink::<nats::NatsSink>()
        .sink::<push::opentsdb::OpenTsdb>()
        .sink::<prometheus::PrometheusSink>()
        .sink::<push::remote_write::RemoteWrite>()
        .sink::<cairn_store::Store>()
        .sink::<webhook::WebhookSink>()
}
