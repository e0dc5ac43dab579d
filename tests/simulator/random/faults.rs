//! One seed's story: a graph is deployed, things go wrong for a while, and then all is mended.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_core::node::{Epoch, Post};

use super::layout::{Layout, PATROLS};
use crate::world::{RANGER, Shortcut, World, ms, secs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Link,
    Partition,
    Freeze,
    Relay,
    Patrol,
    Ranger,
    Clock,
    Sink,
    SmallSpools,
    Deploy,
}

use Fault::*;

/// The more common ones are listed more than once.
pub const ALL: &[Fault] = &[
    Link,
    Link,
    Link,
    Partition,
    Partition,
    Freeze,
    Freeze,
    Relay,
    Relay,
    Patrol,
    Ranger,
    Clock,
    Sink,
    SmallSpools,
    Deploy,
    Deploy,
    Deploy,
];

pub struct Story {
    pub world: World,
    pub faults: Vec<Fault>,
    pub layouts: BTreeMap<Epoch, Layout>,
    /// The hosts that are to be started again, and when.
    restarts: BTreeMap<usize, Duration>,
}

impl Story {
    /// Without `faults`, the seed picks some. A fault that is always there can hide what happens without it.
    pub fn new(seed: u64, faults: Option<&[Fault]>, shortcut: Option<Shortcut>) -> Story {
        let mut world = World::with(seed, PATROLS, Post::Ranger, shortcut);
        let rng = &mut world.rng;
        let (every_kind, mask) = (rng.u8(..3) == 0, rng.u32(..));
        let some = || ALL.iter().copied().filter(|&fault| every_kind || mask >> fault as u32 & 1 == 1).collect();
        let faults: Vec<Fault> = faults.map_or_else(some, Vec::from);
        let layout = Layout::new(rng, faults.contains(&SmallSpools));
        world.codec = world.rng.u8(..4) == 0;
        world.note(RANGER, || format!("faults: {faults:?}"));
        let mut story = Story { world, faults, layouts: BTreeMap::new(), restarts: BTreeMap::new() };
        story.deploy(layout);
        story
    }

    fn deploy(&mut self, layout: Layout) {
        self.layouts.insert(self.world.deploy(&layout.text()), layout);
    }

    /// Lets faults happen. A few seeds are long and calm enough for old plans to be unloaded meanwhile.
    pub fn suffer(&mut self) {
        let (span, pause) = if self.world.rng.u8(..12) == 0 { (secs(90), secs(6)) } else { (secs(20), ms(1800)) };
        self.world.run_for(secs(1));
        while self.world.now < span {
            let pause = self.world.within(pause);
            self.world.run_for(pause);
            let now = self.world.now;
            for (host, _) in self.restarts.extract_if(.., |_, due| *due <= now) {
                // One that is still stopping is killed, as a service manager would.
                self.world.crash(host);
                self.world.start(host);
            }
            if let Some(&fault) = self.world.rng.choice(&self.faults) {
                self.inflict(fault);
            }
        }
    }

    fn inflict(&mut self, fault: Fault) {
        let world = &mut self.world;
        let (any, other) = (world.rng.usize(..world.hosts.len()), world.rng.usize(..world.hosts.len()));
        let (patrol, relay) = (world.rng.usize(6..=8), world.rng.usize(1..=5));
        let span = world.within(secs(8));
        match fault {
            Link => world.harm_a_link(),
            Partition => match world.rng.u8(..4) {
                0 => world.isolate(any, span),
                1 => world.cut(relay, RANGER, span),
                _ if relay != other => world.cut(relay, other, span),
                _ => {}
            },
            Freeze => match world.rng.u8(..4) {
                0 => world.deafen(relay, span),
                1 => world.freeze(any, span),
                _ => world.freeze(relay, span),
            },
            Relay => self.restart(relay),
            Patrol => self.restart(patrol),
            Ranger => self.restart(RANGER),
            Clock => {
                let step = if world.rng.u8(..4) == 0 { 3_600_000 } else { 3000 };
                let step = world.rng.i64(-step..step);
                world.step_clock(any, step);
            }
            Sink if world.rng.bool() => world.disk.broken_until = world.now + span,
            Sink => world.disk.latency = span / 8,
            SmallSpools => {
                let full = world.rng.bool();
                world.fill_spool(patrol, full);
            }
            Deploy if world.node(RANGER).is_some() => {
                // One in four is a rollback.
                let back = usize::from(self.layouts.len() > 1 && world.rng.u8(..4) == 0);
                let mut layout = self.layouts.values().nth_back(back).expect("there is a first layout").clone();
                (0..world.rng.usize(1..=2) * (1 - back)).for_each(|_| layout.change(&mut world.rng));
                world.lag = if world.rng.bool() { ms(20) } else { span / 2 };
                self.deploy(layout);
            }
            Deploy => {}
        }
    }

    fn restart(&mut self, host: usize) {
        let (grace, away) = (self.world.within(secs(3)), self.world.within(secs(5)));
        if self.world.rng.u8(..3) == 0 {
            self.world.stop(host, grace);
        } else {
            self.world.crash(host);
        }
        self.restarts.insert(host, self.world.now + away);
    }

    /// Ends the faults, lets the cluster work for a while, switches its probes off, and waits for it to drain.
    pub fn mend(&mut self) -> Result<(), String> {
        let world = &mut self.world;
        world.note(RANGER, || "MENDED".into());
        (world.lag, world.disk.latency) = (ms(20), ms(5));
        for (host, _) in std::mem::take(&mut self.restarts) {
            world.crash(host);
            world.start(host);
        }
        if self.faults.contains(&Clock) {
            // A window from the future stays open until its time, so all clocks move on to that.
            world.set_clocks(secs(86_400));
        }
        world.run_for(secs(4));
        ["p", "q"].into_iter().for_each(|spy| world.switch(spy, None, false, None, None));
        let is_quiet = |world: &World| {
            let reports = || (0..world.hosts.len()).map(|host| world.report(host));
            world.is_drained()
                && reports().all(|report| report.epoch == world.plan().epoch.0)
                && reports().flat_map(|report| report.spies).all(|spy| spy.every.is_none())
                && (0..world.hosts.len()).all(|host| world.spooled(host) == 0)
        };
        for _ in 0..40 {
            world.run_for(secs(1));
            if is_quiet(world) {
                return Ok(());
            }
        }
        let state = |host: usize| {
            (&world.hosts[host].name, world.node(host).map(|node| node.held_bytes()), world.spooled(host))
        };
        let routes =
            (0..world.hosts.len()).flat_map(|host| world.report(host).routes.into_iter().map(move |r| (host, r)));
        let (state, stuck): (Vec<_>, Vec<_>) =
            ((0..world.hosts.len()).map(state).collect(), routes.filter(|(_, route)| route.pending > 0).collect());
        Err(format!("no convergence: held and on disk {state:?}; pending {stuck:?}"))
    }
}
