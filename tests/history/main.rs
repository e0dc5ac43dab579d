//! History through real processes: storing, querying, exporting and plotting.

mod export;
#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod plots;
mod replay;
mod storing;
