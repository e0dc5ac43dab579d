//! Tests of real daemons, as separate processes on loopback.

mod harness;
mod main_job;
