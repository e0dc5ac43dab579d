//! Graph files: reading, checking, placing, drawing and comparing them.

mod bench;
mod cases;
mod check;
mod diagnostic;
mod diff;
mod draw;
mod fingerprint;
mod guarantee;
mod model;
pub(crate) mod routes;
mod source;

pub use bench::Bench;
pub use cases::{Case, Mismatch, Outcome};
pub use check::{BRIDGE, MAX_GRAPH_BYTES};
pub use diagnostic::Diagnostic;
pub use diff::{Action, Change, Diff, KeyChange, Part, diff};
pub use draw::{dot, mermaid};
pub use guarantee::{Guarantee, Promise};
pub use model::{Body, Bridge, Fingerprint, Graph, Producer, SpyDef, StoneDef, Stream, StreamId, Trigger, ZoomDef};
pub use routes::{RouteId, Routes};

pub use crate::hosts::{HostSet, MAX_HOSTS, check_host_name, compress};
