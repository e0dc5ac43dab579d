//! The real node on a fake clock, network and disk. docs/delivery.md says what is checked and how to replay a seed.
//!
//! `world` is the simulator, `random` tries it with random graphs and faults, and the rest are scenarios.

mod allocator;
mod failover;
mod random;
mod rewiring;
mod spies;
mod spools;
mod watching;
mod windows;
mod world;
mod zooms;

use cairn_proto::wire;
use world::{World, number};

/// The `seq` of each of a host's records in a sink on the ranger, in the order of their arrival.
fn numbers(world: &World, sink: &str, host: &str) -> Vec<u64> {
    world.rows(sink, |row| (row.host() == host).then(|| number(row, "seq"))).into_iter().flatten().collect()
}

fn upto(count: u64) -> Vec<u64> {
    (0..count).collect()
}

/// The account of a host's first route.
fn route(world: &World, host: usize) -> wire::RouteReport {
    world.report(host).routes.remove(0)
}

fn spy(world: &World, host: usize, name: &str) -> wire::SpyReport {
    world.report(host).spies.into_iter().find(|spy| spy.name == name).expect("the host has no such spy")
}

/// A world that has been told to run `graph`.
fn cluster(patrols: &str, graph: &str) -> World {
    let mut world = World::new(1, patrols);
    world.deploy(graph);
    world
}
