//! The process around a node: it starts and ends, gives inputs, and carries out effects.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cairn_core::node::{Effect, Input, Me, Node, Options, Post, Read, SinkId, SpyId};
use cairn_core::sink::Site;
use cairn_proto::Stamp;
use cairn_spies::{Sample, Spy};

use super::disk::Worker;
use super::{Event, RANGER, Shortcut, World, ms};

/// More effects than this in a row are taken for an endless loop.
const MAX_EFFECTS: usize = 100_000;

pub(super) struct Process {
    pub node: Node,
    pub sinks: BTreeMap<SinkId, Worker>,
    /// Whether it has a session with the ranger.
    pub joined: bool,
    spies: BTreeMap<SpyId, Box<dyn Spy>>,
    dropped: BTreeSet<SpyId>,
    /// The spies whose reads do not return, each with those that wait.
    hung: BTreeMap<String, Vec<Read>>,
    wake_at: Option<Duration>,
    gathering: bool,
    stopping: bool,
}

impl World {
    pub(super) fn process(&mut self, host: usize) -> &mut Process {
        self.hosts[host].process.as_mut().expect("the host is down")
    }

    /// Starts a process on a host that has none.
    pub fn start(&mut self, host: usize) {
        if self.node(host).is_some() {
            return;
        }
        self.note(host, || "STARTS".into());
        let incarnation = if self.shortcut == Some(Shortcut::ReuseIncarnation) { 1 } else { self.rng.u64(..) };
        let (now, machine) = (self.clock(host), &mut self.hosts[host]);
        let post = if host == RANGER { self.post } else { Post::Patrol };
        let options = Options { spool: Some(Box::new(machine.shelf.clone())), ..Options::default() };
        machine.process = Some(Process {
            node: Node::new(Me { name: machine.name.as_str().into(), post, incarnation }, options, now),
            sinks: BTreeMap::new(),
            joined: false,
            spies: BTreeMap::new(),
            dropped: BTreeSet::new(),
            hung: BTreeMap::new(),
            wake_at: None,
            gathering: false,
            stopping: false,
        });
        (machine.runs, machine.frozen_until) = (machine.runs + 1, Duration::ZERO);
        machine.recovered = machine.shelf.len() > 0;
        if machine.recovered {
            self.mark("disk spool recovered");
        }
        self.started(host);
    }

    /// Ends a host's process as SIGKILL does. Its peers hear nothing.
    pub fn crash(&mut self, host: usize) {
        self.note(host, || "CRASHES".into());
        self.end(host, false);
    }

    /// Asks a host's process to stop, and to hurry after `grace`.
    pub fn stop(&mut self, host: usize, grace: Duration) {
        if self.node(host).is_some() {
            self.note(host, || "IS TOLD TO STOP".into());
            self.after(Duration::ZERO, host, Event::Input(Input::Stop));
            self.after(grace, host, Event::Input(Input::Hurry));
        }
    }

    fn end(&mut self, host: usize, cleanly: bool) {
        if let Some(process) = self.hosts[host].process.take() {
            self.hosts[host].farewells.push(process.node.report());
            self.drop_links(host, cleanly);
            self.ended(host);
        }
    }

    /// Gives an input, and leaves its effects for later.
    pub(super) fn handle(&mut self, host: usize, input: Input) {
        self.closing(host, &input);
        let (now, process) = (self.clock(host), self.process(host));
        process.stopping |= matches!(input, Input::Stop);
        process.node.handle(now, input);
    }

    pub(super) fn give(&mut self, host: usize, input: Input) {
        self.handle(host, input);
        self.drain(host);
    }

    /// A daemon takes all the inputs that are ready before it asks for effects, so these may gather for a moment.
    pub(super) fn give_lazily(&mut self, host: usize, input: Input) {
        self.handle(host, input);
        if !std::mem::replace(&mut self.process(host).gathering, true) {
            let delay = self.within(ms(3));
            self.after(delay, host, Event::Drain);
        }
    }

    pub(super) fn wake(&mut self, host: usize) {
        let now = self.now;
        if self.process(host).wake_at.take_if(|due| *due <= now).is_some() {
            self.hosts[host].wakes += 1;
            self.give(host, Input::Timeout);
        }
    }

    /// Carries out all effects, checks what must always hold, and sets the timer.
    pub(super) fn drain(&mut self, host: usize) {
        self.process(host).gathering = false;
        let mut count = 0;
        while let Some(effect) = self.process(host).node.poll_effect() {
            count += 1;
            assert!(count < MAX_EFFECTS, "{} gives effects without end: {effect:?}", self.hosts[host].name);
            if matches!(effect, Effect::Stopped) {
                self.mark("stopped cleanly");
                return self.end(host, true);
            }
            self.carry_out(host, effect);
        }
        let (mono, deadline) = (self.clock(host).mono, self.process(host).node.next_deadline());
        let name = &self.hosts[host].name;
        assert!(deadline.is_none_or(|due| mono < due), "{name} spins at {:?}: its deadline is past", self.now);
        if self.readings.iter().rev().take(64).any(|reading| reading.host == host) {
            for route in self.report(host).routes {
                let accounted = route.delivered + route.pending + route.lost.values().sum::<u64>();
                assert_eq!(route.produced, accounted, "the account of {name} does not add up: {route:?}");
            }
        }
        let due = deadline.map(|due| self.now + due.since(mono));
        if std::mem::replace(&mut self.process(host).wake_at, due) != due
            && let Some(due) = due
        {
            self.after(due - self.now, host, Event::Wake);
        }
    }

    fn carry_out(&mut self, host: usize, effect: Effect) {
        match effect {
            Effect::Read(read) => match self.process(host).hung.get_mut(&read.def().name) {
                Some(waiting) => waiting.push(read),
                None => self.read(host, read),
            },
            Effect::DropSpy(spy) => {
                self.process(host).spies.remove(&spy);
                self.process(host).dropped.insert(spy);
            }
            Effect::Dial(link, peer) => self.dial(host, link, &peer),
            Effect::HangUp { link, dead } => self.hang_up(host, link, dead),
            Effect::Forward(link, parcel) => self.forward(host, link, parcel),
            Effect::Reply(link, reply) => self.reply(link, reply),
            Effect::OpenSink { sink, name, blueprint } => {
                let site = Site::new(name, &self.hosts[host].name, "");
                let worker = self.process(host).sinks.entry(sink);
                let worker = worker.or_insert_with(|| Worker::new(blueprint.clone(), site));
                worker.blueprint = blueprint;
                self.stir_sink(host, sink);
            }
            Effect::Write(sink, batch) => self.worker(host, sink).writes.push(batch),
            Effect::Commit { sink, number, checkpoint } => {
                let worker = self.worker(host, sink);
                let earlier = worker.commit.replace((number, std::mem::take(&mut worker.writes), checkpoint));
                assert!(earlier.is_none(), "two commits are in flight");
                self.stir_sink(host, sink);
            }
            Effect::CloseSink(sink) => {
                self.mark("sink closed");
                self.process(host).sinks.remove(&sink);
            }
            Effect::NeedPlan(epoch) => self.need_plan(host, epoch),
            Effect::PlansInUse(epochs) => self.control.in_use = epochs,
            Effect::Tapped(_, batch) => self.tapped.push((host, batch)),
            Effect::Notify(what) => self.notify(host, what),
            Effect::Log(_, text) => self.note(host, || format!("log: {text}")),
            Effect::Nudge | Effect::SpiesEnded | Effect::Stopped => {}
        }
    }

    fn worker(&mut self, host: usize, sink: SinkId) -> &mut Worker {
        self.process(host).sinks.get_mut(&sink).expect("the sink is not open")
    }

    fn stir_sink(&mut self, host: usize, sink: SinkId) {
        let delay = self.within(self.disk.latency);
        self.after(delay, host, Event::Sink(sink));
    }

    pub(super) fn read(&mut self, host: usize, read: Read) {
        let (name, clock) = (self.hosts[host].name.clone(), Some(self.clock(host).mono));
        let stamp = Stamp { time: read.time, host: &name, clock, interval: read.interval };
        let (process, def) = (self.process(host), read.def());
        if process.stopping || process.dropped.contains(&read.spy) {
            return;
        }
        let (mut sample, mut error) = (Sample::new(stamp), None);
        if def.kind == "probe" {
            let epoch = process.node.plan().epoch;
            sample = self.probe(host, &read, epoch, stamp);
        } else {
            let spy =
                process.spies.entry(read.spy).or_insert_with(|| def.blueprint.build(&Default::default()).unwrap());
            error = spy.sample(&mut sample).err();
        }
        self.handle(host, Input::Sampled { spy: read.spy, sample, error, cpu: Duration::ZERO });
    }

    /// From now on, reads of this spy do not return.
    pub fn hang(&mut self, host: usize, spy: &str) {
        self.process(host).hung.entry(spy.into()).or_default();
    }

    /// Lets them return, and says how many were waiting.
    pub fn unhang(&mut self, host: usize, spy: &str) -> usize {
        let waiting = self.hosts[host].process.as_mut().and_then(|p| p.hung.remove(spy)).unwrap_or_default();
        waiting.into_iter().map(|read| self.after(Duration::ZERO, host, Event::Read(read))).count()
    }
}
