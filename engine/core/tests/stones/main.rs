//! The stones that remember, each on a fake clock.

mod aggregates;
mod alert;
mod bounds;
mod buffer;
mod jobs;
mod join;
mod merge;
mod rate;
mod restarts;
mod rig;
mod window;
