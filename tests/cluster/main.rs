//! Tests of real daemons, as separate processes on loopback.

mod applications;
mod bad_input;
mod credentials;
mod demo;
mod deploys;
mod examples;
mod failover;
mod fixtures;
mod harness;
mod hosts;
mod jobs;
mod lifecycle;
mod main_job;
mod network;
mod numbers;
mod nvidia;
mod outages;
mod permits;
mod plugins;
mod replay;
mod rewiring;
mod run;
mod sizing;
mod spies;
mod subscribers;
mod zooms;
