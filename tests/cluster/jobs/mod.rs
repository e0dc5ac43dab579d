//! Job accounting, from a command on its own to a real Slurm.

mod cgroups;
mod hooks;
mod meters;
mod nodes;
mod rig;
mod run;
mod slurm;
mod users;
