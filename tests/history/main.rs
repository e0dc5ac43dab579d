//! History through real processes: storing, querying, exporting and plotting.

mod export;
#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod replay;
mod storing;
mod plots;
