//! Tests of real daemons, as separate processes on loopback.

mod demo;
mod deploys;
mod failover;
mod harness;
mod hosts;
mod main_job;
mod network;
mod numbers;
mod outages;
mod rewiring;
mod zooms;
