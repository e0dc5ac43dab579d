//! Records from other programs: plug-ins that a node runs, and applications that write to its socket.

mod app;
mod child;
mod exec;
mod place;
mod records;
mod throttle;

pub use self::app::{Letter, Sender, Verdict};
pub use self::child::{Ending, Running, take_children_cpu};
pub use self::place::{Place, Plugins, Stop};
pub use self::records::{MAX_LINE_BYTES, Splitter};
pub use self::throttle::Throttle;
pub(crate) use self::{app::App, exec::Exec};
