//! Cairn, a stream-processing monitor for HPC and GPU clusters.
//!
//! An application can send its own records to the node's patrol with an [`Emitter`]. A program can subscribe to a running
//! cluster with a [`Client`]:
//!
//! ```no_run
//! let client = cairn::Client::from_env()?;
//! for delivery in client.subscribe(cairn::Tap::new("load").filter("load1 > 64"))? {
//!     delivery?.records().for_each(|record| println!("{} is busy", record.host()));
//! }
//! # Ok::<(), cairn::Error>(())
//! ```
//!
//! Or your own binary adds kinds of [`spy`], [`stone`] and [`sink`] to the [`registry`], and calls [`main`]. It is then
//! the whole of `cairn`, and graph files can name those kinds. `examples/` has one of each.

mod cli;
mod fabric;
mod live;
mod plot;
mod quantity;
mod series;
mod show;
mod table;
mod top;
mod trace;
mod watch;
mod web;
mod when;

pub use cairn_core::Registry;
pub use cairn_runtime::Error;
pub use cairn_runtime::client::{self, Client, Emitted, Emitter, Tap};
pub use cairn_runtime::registry;
pub use cli::main;

/// Records, their schemas, and batches of them.
pub mod record {
    pub use cairn_proto::{
        Batch, BatchBuilder, Field, Mono, Now, Overflow, Record, Role, Row, Scalar, Schema, SchemaError, Stamp, Time,
        Type, Value,
    };
}

/// What every kind has: its entry in the reference, its keys, and what its check can say.
pub mod kind {
    pub use cairn_proto::kind::{About, Key, Problem, Problems, Shape};
    pub use cairn_proto::units::{Size, Span};
}

/// Sources of records.
pub mod spy {
    pub use cairn_spies::{Outline, Pace, Sample, Spy, SpyError, SpyKind};
}

/// Steps that turn records into records.
pub mod stone {
    pub use cairn_core::stones::{Context, Input, Memory, Outline, Port, Setup, Stone, StoneKind};
}

/// Ends of routes.
pub mod sink {
    pub use cairn_core::sink::{Outline, Sink, SinkError, SinkKind, Site};
    pub use cairn_core::stones::Setup;
}
