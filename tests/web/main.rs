//! The HTTP API, the web page in Chromium, and `cairn top` in tmux, on real daemons.
//!
//! The browser's part of a test is the script of the same name in this directory.

mod access;
mod api;
#[allow(dead_code)]
#[path = "../cluster/harness.rs"]
mod harness;
mod page;
mod site;
mod top;
