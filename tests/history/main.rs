//! History through real processes: storing, querying, exporting and plotting.

#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod storing;
