//! What the web page and `cairn top` share: what to show of a graph, and the latest value on each host.

mod heat;
mod hosts;
mod panels;
mod source;

pub use self::heat::{Colouring, Heat, Reduce};
pub use self::hosts::{Row, alike, lifetime, rows};
pub use self::panels::{colourings, panels};
pub use self::source::{check, tap};
