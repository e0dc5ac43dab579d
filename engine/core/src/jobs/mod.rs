//! From the records of a job's nodes to its totals, its report and a bill.

mod listing;
mod report;
mod rur;
mod text;
mod totals;
mod traced;

pub use self::listing::{Filter, Listing};
pub use self::report::{Heard, report};
pub use self::rur::write_rur;
pub use self::text::{describe, duration, outline};
pub(crate) use self::totals::{Fit, Totals};
pub use self::traced::Traced;
