//! Drives a node: gives it what has happened, and carries out its effects.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cairn_core::Registry;
use cairn_core::node::{
    Costs, Downlink, Effect, Input, Level, Me, Node, Options, Post, SinkEvent, SinkId, Spool, Uplink,
};
use cairn_core::sink::{Blueprint, Site};
use cairn_proto::text::printable;
use cairn_proto::{Now, wire};
use cairn_spies::jobs::Desk;
use cairn_spies::plugin::{Letter, Verdict};
use tokio::sync::{mpsc, oneshot, watch};

use super::follower::Follower;
use super::handle::{Handle, Message};
use super::links::{self, Outgoing};
use super::peers::Peers;
use super::readers::Readers;
use crate::Error;
use crate::clock::{self, Alarm};
use crate::permit::Permit;
use crate::sinks::{Event, Worker};

/// How many messages the node gets between two turns, and how long it works before the network has its turn.
const MESSAGES_PER_TURN: usize = 256;
const SLICE: Duration = Duration::from_micros(500);
/// How long sinks get to close at the end.
const CLOSING: Duration = Duration::from_secs(1);

/// What a station needs to know of its host.
pub(super) struct Setup {
    pub me: Me,
    pub permit: Arc<Permit>,
    /// Where relative paths of sinks start.
    pub out: PathBuf,
    /// The daemon's own directory.
    pub home: Option<PathBuf>,
    /// Where checkpoints are kept for sinks that cannot keep them.
    pub ledgers: Option<PathBuf>,
    pub spool: Option<Box<dyn Spool>>,
}

pub(super) struct Station {
    node: Node,
    setup: Setup,
    handle: Handle,
    inbox: mpsc::UnboundedReceiver<Message>,
    alarm: Alarm,
    peers: Arc<Peers>,
    readers: Readers,
    uplinks: HashMap<Uplink, mpsc::UnboundedSender<Outgoing>>,
    downlinks: HashMap<Downlink, mpsc::UnboundedSender<wire::Reply>>,
    sinks: HashMap<SinkId, (String, Worker)>,
    /// The sinks that have been given records, and are woken when the node pauses.
    written: BTreeSet<SinkId>,
    /// Each sink's thread holds a receiver until it ends.
    sink_threads: watch::Sender<()>,
    reports: Vec<oneshot::Sender<wire::Report>>,
    closing: Option<oneshot::Sender<()>>,
    /// How far its wall clock is behind the host's. Only a simulated patrol's is.
    lag: Duration,
}

impl Station {
    pub fn new(setup: Setup, peers: Arc<Peers>) -> Result<Station, Error> {
        Station::lagging(setup, peers, Duration::ZERO)
    }

    pub fn lagging(mut setup: Setup, peers: Arc<Peers>, lag: Duration) -> Result<Station, Error> {
        let options = Options { min_interval: setup.permit.min_interval, spool: setup.spool.take(), costs };
        let desk = Desk::new(setup.home.clone());
        let (handle, inbox) = Handle::new(desk.clone());
        Ok(Station {
            node: Node::new(setup.me.clone(), options, lagging(lag)),
            readers: Readers::new(setup.me.name.clone(), setup.permit.clone(), desk),
            setup,
            handle,
            inbox,
            alarm: Alarm::new().map_err(|error| Error::new(format!("cannot make a timer: {error}")))?,
            peers,
            uplinks: HashMap::new(),
            downlinks: HashMap::new(),
            sinks: HashMap::new(),
            written: BTreeSet::new(),
            sink_threads: watch::Sender::new(()),
            reports: Vec::new(),
            closing: None,
            lag,
        })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// What carries out the ranger's orders here. It `listens` if senders can reach this node.
    pub fn follower(&self, registry: Registry, listens: bool) -> Follower {
        let Setup { me, permit, out, .. } = &self.setup;
        Follower {
            me: me.clone(),
            registry,
            permit: permit.clone(),
            out: out.clone(),
            listens,
            station: self.handle(),
            peers: self.peers.clone(),
            parsed: Default::default(),
            hung: None,
        }
    }

    /// Runs until it is closed. `pass_on` gets the effects that are for the ranger.
    pub async fn run(mut self, pass_on: impl Fn(Effect)) {
        while self.closing.is_none() {
            let rested = self.work(&pass_on);
            while let Some(sink) = self.written.pop_first() {
                self.sinks.get(&sink).inspect(|(_, worker)| worker.wake());
            }
            for waiting in std::mem::take(&mut self.reports) {
                _ = waiting.send(self.report());
            }
            if rested {
                self.alarm.set(self.node.next_deadline());
                tokio::select! {
                    () = self.alarm.ring() => self.node.handle(lagging(self.lag), Input::Timeout),
                    Some(message) = self.inbox.recv() => self.take(message),
                }
            } else {
                tokio::task::yield_now().await;
            }
            for _ in 0..MESSAGES_PER_TURN {
                let Ok(message) = self.inbox.try_recv() else { break };
                self.take(message);
            }
        }
        self.sinks.clear();
        _ = tokio::join!(self.readers.close(), tokio::time::timeout(CLOSING, self.sink_threads.closed()));
    }

    /// Carries out effects. False if it stopped early, as it must for a spy that never pauses.
    fn work(&mut self, pass_on: &impl Fn(Effect)) -> bool {
        let mut slice_ends = None;
        while let Some(effect) = self.node.poll_effect() {
            let Effect::Read(read) = effect else {
                self.carry_out(effect, pass_on);
                continue;
            };
            let eager = read.interval.is_none();
            if let Some(result) = self.readers.read(read, &self.handle) {
                let now = lagging(self.lag);
                self.node.handle(now, result);
                if eager && *slice_ends.get_or_insert(now.mono + SLICE) <= now.mono {
                    return false;
                }
            }
        }
        true
    }

    fn take(&mut self, message: Message) {
        let input = match message {
            Message::Input(input, _share) => input,
            Message::Accept { link, only_host, replies } => {
                self.downlinks.insert(link, replies);
                Input::Accepted { link, only_host }
            }
            Message::Letters(letters, waiting) => {
                _ = waiting.send(letters.into_iter().map(|letter| self.accept(letter)).collect());
                return;
            }
            Message::Report(waiting) => {
                self.reports.push(waiting);
                Input::Timeout
            }
            Message::Close(waiting) => {
                self.closing = Some(waiting);
                return;
            }
        };
        match &input {
            // A request for a sign of life also fetches the acknowledgements that wait for a next round.
            Input::Stop => self.uplinks.values().for_each(|to| _ = to.send(Outgoing::Forward(None))),
            Input::UplinkClosed(link, _) => _ = self.uplinks.remove(link),
            Input::DownlinkClosed(link) => _ = self.downlinks.remove(link),
            Input::Sink(sink, SinkEvent::Failed(_)) => {
                let failing = self.sinks.get(sink).map(|(name, _)| (*sink, name.clone()));
                self.handle.stage.send_modify(|stage| stage.failing.extend(failing))
            }
            Input::Sink(sink, SinkEvent::Recovered) => {
                self.handle.stage.send_modify(|stage| _ = stage.failing.remove(sink))
            }
            _ => {}
        }
        self.node.handle(lagging(self.lag), input);
    }

    #[cold]
    fn accept(&mut self, letter: Letter) -> Verdict {
        let now = lagging(self.lag);
        match self.node.opening(&letter.stream, now) {
            Ok(Some(read)) => {
                let (result, verdict) = self.readers.accept(&read, letter);
                result.into_iter().for_each(|result| self.node.handle(now, result));
                verdict
            }
            Ok(None) => Verdict::Off,
            Err(why) => Verdict::Refused { why },
        }
    }

    fn carry_out(&mut self, effect: Effect, pass_on: &impl Fn(Effect)) {
        match effect {
            Effect::DropSpy(spy) => self.readers.remove(spy),
            Effect::Nudge => self.handle.desk.nudge(),
            Effect::Dial(link, peer) => {
                let (sender, outgoing) = mpsc::unbounded_channel();
                self.uplinks.insert(link, sender);
                tokio::spawn(links::uplink(link, peer, self.peers.clone(), outgoing, self.handle.clone()));
            }
            Effect::HangUp { link, dead } => {
                _ = self.uplinks.remove(&link).map(|to| to.send(Outgoing::HangUp { dead }))
            }
            Effect::Forward(link, parcel) => _ = self.uplinks.get(&link).map(|to| to.send(Outgoing::Forward(parcel))),
            Effect::Reply(link, reply) => _ = self.downlinks.get(&link).map(|to| to.send(reply)),
            Effect::OpenSink { sink, name, blueprint } => self.open_sink(sink, name, blueprint),
            Effect::Write(sink, batch) => {
                if let Some((_, worker)) = self.sinks.get(&sink) {
                    worker.write_quietly(batch);
                    self.written.insert(sink);
                }
            }
            Effect::Commit { sink, number, checkpoint } => {
                if let Some((_, worker)) = self.sinks.get(&sink) {
                    worker.commit(number, checkpoint);
                }
            }
            Effect::CloseSink(sink) => {
                self.sinks.remove(&sink);
                self.handle.stage.send_modify(|stage| _ = stage.failing.remove(&sink));
            }
            Effect::Log(Level::Info, text) => tracing::info!("{}", printable(&text)),
            Effect::Log(Level::Warning, text) => tracing::warn!("{}", printable(&text)),
            Effect::SpiesEnded => self.handle.stage.send_modify(|stage| stage.spies_ended = true),
            Effect::Stopped => self.handle.stage.send_modify(|stage| stage.stopped = true),
            effect => pass_on(effect),
        }
    }

    fn open_sink(&mut self, sink: SinkId, name: String, blueprint: Blueprint) {
        let Setup { me, permit, out, ledgers, .. } = &self.setup;
        let (permit, outline) = (permit.clone(), blueprint.outline.clone());
        let blueprint = blueprint.guarded(move |site| Ok(permit.check_sink(&outline, &site.out)?));
        if let Some((_, worker)) = self.sinks.get_mut(&sink) {
            return worker.replace(blueprint);
        }
        let is_stdout = |path: &PathBuf| matches!(path.to_str(), Some("-" | "/dev/stdout"));
        let prints = me.post == Post::Solo && blueprint.outline.writes.iter().any(is_stdout);
        let (handle, alive) = (self.handle.clone(), self.sink_threads.subscribe());
        let notify = move |event| {
            let _alive = &alive;
            let event = match event {
                Event::Failed(_) if prints && stdout_is_unread() => {
                    return handle.stage.send_modify(|stage| stage.unread = true);
                }
                Event::Ready(checkpoint) => SinkEvent::Ready(checkpoint),
                Event::Committed(number) => SinkEvent::Committed(number),
                Event::Failed(why) => SinkEvent::Failed(why),
                Event::Recovered => SinkEvent::Recovered,
            };
            handle.input(Input::Sink(sink, event));
        };
        let (mut site, ledger) = (Site::new(&name, &*me.name, out), ledgers.as_ref().map(|dir| dir.join(&name)));
        site.state.clone_from(&self.setup.home);
        site.plugins.clone_from(&self.setup.permit.plugins);
        self.sinks.insert(sink, (name, Worker::start(blueprint, site, ledger, notify)));
    }

    fn report(&self) -> wire::Report {
        let mut report = self.node.report();
        for (name, stalled) in self.sinks.values().filter_map(|(name, worker)| Some((name, worker.stalled()?))) {
            for sink in report.sinks.iter_mut().filter(|sink| sink.name == *name && sink.trouble.is_empty()) {
                sink.trouble = format!("it has not answered for {} s", stalled.as_secs());
            }
        }
        for (name, worker) in self.sinks.values() {
            for sink in report.sinks.iter_mut().filter(|sink| sink.name == *name) {
                sink.notes = worker.notes().iter().map(|(reason, count)| (reason.into(), count)).collect();
            }
        }
        report
    }
}

fn lagging(lag: Duration) -> Now {
    let now = clock::now();
    Now { wall: now.wall - lag, ..now }
}

/// Whether standard output is a pipe with no reader.
fn stdout_is_unread() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok() && !watched[0].revents().is_empty()
}

fn costs() -> Costs {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    Costs { cpu: Some(clock::process_cpu()), rss: pages.map(|pages| pages * rustix::param::page_size() as u64) }
}
