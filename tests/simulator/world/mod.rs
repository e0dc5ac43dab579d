//! A cluster of real nodes on a fake clock, network and disk. All that happens follows from one seed.

mod control;
mod disk;
mod network;
mod probe;
mod shell;
mod shortcuts;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_core::graph::HostSet;
use cairn_core::node::{Input, Node, Post, Read, SinkId};
use cairn_proto::{Batch, Mono, Now, Record, Time, wire};

use self::control::Control;
use self::disk::{Disk, Shelf};
use self::network::{Network, Way};
pub use self::probe::{KEYS, LONGEST_WINDOW, Reading};
use self::shell::Process;
pub use self::shortcuts::Shortcut;

/// The first of the hosts.
pub const RANGER: usize = 0;
/// What a right clock reads at the start. It is a multiple of every window in these tests.
pub const START: Time = Time(1_800_000_000_000_000_000);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A machine. It outlives the processes that run on it.
#[derive(Default)]
pub struct Host {
    pub name: String,
    process: Option<Process>,
    /// How many processes have started on it.
    pub runs: u32,
    /// How far its wall clock is ahead, in nanoseconds.
    skew: i64,
    /// Its monotonic clock at the start.
    uptime: Duration,
    frozen_until: Duration,
    shelf: Shelf,
    /// Whether its credential speaks for it alone.
    pub named: bool,
    /// What its probes read, if it is not random.
    pub level: Option<u64>,
    /// The last report of each process that has ended.
    pub farewells: Vec<wire::Report>,
    /// Whether the present process found records in the disk spool.
    pub recovered: bool,
    /// How often a deadline has woken it, and how many parcels it has sent.
    pub wakes: u64,
    pub parcels: u64,
}

#[derive(Debug)]
enum Event {
    /// The host's deadline, unless that has moved.
    Wake,
    /// Take the effects of the inputs so far.
    Drain,
    Input(Input),
    Dialled(u64),
    Arrive(u64, Way),
    Sink(SinkId),
    Read(Read),
    /// Bring the host's session with the ranger up to date.
    Session,
    Notice(usize, wire::notice::What),
}

pub struct World {
    /// The true time since the start.
    pub now: Duration,
    pub rng: fastrand::Rng,
    pub hosts: Vec<Host>,
    post: Post,
    /// By time and then by order of scheduling: the host, which of its processes, and what happens to it.
    events: BTreeMap<(Duration, u64), (usize, u32, Event)>,
    scheduled: u64,
    network: Network,
    control: Control,
    pub disk: Disk,
    /// Every sample that a node has taken from a probe. A reading's `id` is its place here.
    pub readings: Vec<Reading>,
    /// What subscribers have got, and from which host.
    pub tapped: Vec<(usize, Batch)>,
    /// How often each rare thing has happened.
    pub marks: BTreeMap<&'static str, u64>,
    /// Whether parcels pass through the real codec.
    pub codec: bool,
    /// The longest that an order of the ranger takes to reach a host.
    pub lag: Duration,
    pub shortcut: Option<Shortcut>,
    pub trace: bool,
}

impl World {
    /// A ranger and these patrols, all running, with nothing deployed.
    pub fn new(seed: u64, patrols: &str) -> World {
        World::with(seed, patrols, Post::Ranger, None)
    }

    /// `post` is that of the first host.
    pub fn with(seed: u64, patrols: &str, post: Post, shortcut: Option<Shortcut>) -> World {
        let mut rng = fastrand::Rng::with_seed(seed);
        let listed =
            if patrols.is_empty() { HostSet::default() } else { HostSet::parse(patrols, &Default::default()).unwrap() };
        let host = |name| Host { name, uptime: ms(rng.u64(1000..1 << 32)), ..Host::default() };
        let hosts = std::iter::once("head".into()).chain(listed.names()).map(host).collect();
        let mut world = World {
            now: Duration::ZERO,
            rng,
            hosts,
            post,
            events: BTreeMap::new(),
            scheduled: 0,
            network: Network::default(),
            control: Control::default(),
            disk: Disk::new(),
            readings: Vec::new(),
            tapped: Vec::new(),
            marks: BTreeMap::new(),
            codec: true,
            lag: ms(20),
            shortcut,
            trace: std::env::var_os("CAIRN_SEED").is_some(),
        };
        (0..world.hosts.len()).for_each(|host| world.start(host));
        world
    }

    pub fn host(&self, name: &str) -> usize {
        self.hosts.iter().position(|host| host.name == name).unwrap_or_else(|| panic!("there is no host {name}"))
    }

    pub fn node(&self, host: usize) -> Option<&Node> {
        self.hosts[host].process.as_ref().map(|process| &process.node)
    }

    pub fn report(&self, host: usize) -> wire::Report {
        self.node(host).expect("the host is down").report()
    }

    fn clock(&self, host: usize) -> Now {
        let Host { skew, uptime, .. } = self.hosts[host];
        Now { wall: Time((START + self.now).0 + skew), mono: Mono(0) + uptime + self.now }
    }

    pub fn mark(&mut self, what: &'static str) {
        *self.marks.entry(what).or_default() += 1;
    }

    pub fn note(&self, host: usize, text: impl FnOnce() -> String) {
        if self.trace {
            println!("{:10.4} {:5} {}", self.now.as_secs_f64(), self.hosts[host].name, text());
        }
    }

    /// Any time up to `most`.
    pub fn within(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(0..=most.as_micros() as u64))
    }

    /// Schedules something for the process that runs on `host` now.
    fn after(&mut self, delay: Duration, host: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), (host, self.hosts[host].runs, event));
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.step(end) {}
    }

    /// Runs until `done`, and gives the time that took.
    #[track_caller]
    pub fn run_until(&mut self, limit: Duration, mut done: impl FnMut(&World) -> bool) -> Duration {
        let start = self.now;
        while !done(self) {
            assert!(self.step(start + limit), "the condition did not come true in {limit:?}");
        }
        self.now - start
    }

    /// Lets the next thing happen, or else moves the clock to `end`.
    fn step(&mut self, end: Duration) -> bool {
        let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) else {
            self.now = end;
            return false;
        };
        let ((at, _), (host, run, event)) = next.remove_entry();
        self.now = at;
        let Host { runs, frozen_until, ref process, .. } = self.hosts[host];
        match event {
            _ if runs != run || process.is_none() => {}
            _ if at < frozen_until => self.after(frozen_until - at, host, event),
            Event::Wake => self.wake(host),
            Event::Drain => self.give(host, Input::Timeout),
            Event::Input(input) => self.give(host, input),
            Event::Dialled(link) => self.dialled(link),
            Event::Arrive(link, way) => self.arrive(link, way),
            Event::Sink(sink) => self.work_sink(host, sink),
            Event::Read(read) => {
                self.read(host, read);
                self.drain(host);
            }
            Event::Session => self.session(host),
            Event::Notice(from, what) => self.notice(from, what),
        }
        true
    }

    /// Stops a host's process for a while, as SIGSTOP does.
    pub fn freeze(&mut self, host: usize, span: Duration) {
        self.note(host, || format!("FROZEN for {span:?}"));
        self.hosts[host].frozen_until = self.hosts[host].frozen_until.max(self.now + span);
    }

    pub fn step_clock(&mut self, host: usize, millis: i64) {
        self.note(host, || format!("CLOCK STEP of {millis} ms"));
        self.hosts[host].skew += millis * 1_000_000;
    }

    /// Steps every wall clock to this far ahead of the true time.
    pub fn set_clocks(&mut self, ahead: Duration) {
        self.hosts.iter_mut().for_each(|host| host.skew = ahead.as_nanos() as i64);
    }

    /// What a sink on the ranger has committed.
    pub fn stored(&self, sink: &str) -> Arc<Vec<Batch>> {
        self.disk.committed(&self.hosts[RANGER].name, sink)
    }

    /// One value from each record that a sink on the ranger has committed.
    pub fn rows<T>(&self, sink: &str, read: impl Fn(Record<'_>) -> T) -> Vec<T> {
        self.stored(sink).iter().flat_map(Batch::records).map(read).collect()
    }

    /// Whether no node holds a record that is not settled.
    pub fn is_drained(&self) -> bool {
        let drained = |node: &Node| node.held_bytes() == 0 && node.report().routes.iter().all(|r| r.pending == 0);
        (0..self.hosts.len()).filter_map(|host| self.node(host)).all(drained)
    }
}

/// A field that must be a whole number.
#[track_caller]
pub fn number(record: Record<'_>, field: &str) -> u64 {
    record.get(field).as_u64().unwrap_or_else(|| panic!("`{field}` is not a count in {record}"))
}
