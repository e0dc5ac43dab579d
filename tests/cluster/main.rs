//! Tests of real daemons, as separate processes on loopback.

mod demo;
mod harness;
mod main_job;
