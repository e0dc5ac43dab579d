//! Links that deliver in order until they close, as QUIC streams do.
//!
//! So a lost packet shows as a stall or a dead link, and duplicates and reordering come from resends over other links.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use cairn_core::node::{Downlink, Input, Kind, Parcel, Peer, Uplink};
use cairn_proto::codec::{Decoder, Encoder};
use cairn_proto::wire::{self, Span, reply::Answer};

use super::{Event, RANGER, World, ms, secs};

/// How long the transport takes to give up on a dial, and on a connection that is silent.
const DIAL_TIMEOUT: Duration = secs(3);
const IDLE_TIMEOUT: Duration = secs(12);

/// The direction of a message, and the end that it reaches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    Up,
    Down,
}

enum Message {
    Connected,
    Forward(Option<Parcel>),
    Reply(wire::Reply),
    Close,
}

/// One end of a link.
#[derive(Default)]
struct Side {
    host: usize,
    /// Whether the host still believes in the link.
    open: bool,
    inbound: VecDeque<Message>,
    /// Nothing reaches it before this.
    stalled_until: Duration,
    last_arrival: Duration,
}

pub(super) struct Link {
    uplink: Uplink,
    /// By [`Way`]: the receiver, then the sender.
    sides: [Side; 2],
    /// Whether it swallows everything.
    dead: bool,
    codec: Option<(Encoder, Decoder)>,
    /// The parcels that have arrived and have had no answer, by id.
    pub unanswered: BTreeMap<u64, Parcel>,
}

#[derive(Default)]
pub(super) struct Network {
    /// A link's number is also its `Downlink`.
    pub links: BTreeMap<u64, Link>,
    last: u64,
    uplinks: BTreeMap<(usize, Uplink), u64>,
    /// Until when nothing passes between two hosts.
    cuts: BTreeMap<(usize, usize), Duration>,
    /// The hosts that complete handshakes and then read nothing.
    deaf: BTreeMap<usize, Duration>,
    /// By host: the coverage of its last parcel that was answered with `Mixed`.
    mixed: BTreeMap<usize, Vec<Span>>,
    /// By host and route: the host that it last sent records to.
    receivers: BTreeMap<(usize, u64), usize>,
    /// For the shortcut that keeps one offset for each stream.
    pub high_water: BTreeMap<u64, u64>,
}

impl Link {
    pub fn receiver(&self) -> usize {
        self.sides[Way::Up as usize].host
    }

    fn sender(&self) -> usize {
        self.sides[Way::Down as usize].host
    }
}

fn lies_in(span: &Span, spans: &[Span]) -> bool {
    spans
        .iter()
        .any(|s| s.stream == span.stream && s.start <= span.start && span.start + span.length <= s.start + s.length)
}

impl World {
    fn latency(&mut self) -> Duration {
        ms(1) + self.within(ms(4))
    }

    pub(super) fn cut_until(&self, a: usize, b: usize) -> Duration {
        self.network.cuts.get(&(a.min(b), a.max(b))).copied().unwrap_or_default()
    }

    /// Lets nothing pass between two hosts for a while.
    pub fn cut(&mut self, a: usize, b: usize, span: Duration) {
        self.note(a, || format!("CUT from {} for {span:?}", self.hosts[b].name));
        let until = self.cut_until(a, b).max(self.now + span);
        self.network.cuts.insert((a.min(b), a.max(b)), until);
        let between = |link: &Link| [(a, b), (b, a)].contains(&(link.sender(), link.receiver()));
        self.links_where(between).into_iter().filter(|_| span > IDLE_TIMEOUT).for_each(|link| self.black_hole(link));
        if a.min(b) == RANGER {
            self.cut_session(a.max(b), span);
        }
    }

    /// Cuts a host off from all others.
    pub fn isolate(&mut self, host: usize, span: Duration) {
        (0..self.hosts.len()).filter(|&other| other != host).for_each(|other| self.cut(host, other, span));
    }

    /// Makes a host accept links and read nothing from them, as a process does whose node has hung.
    pub fn deafen(&mut self, host: usize, span: Duration) {
        self.note(host, || format!("DEAF for {span:?}"));
        self.network.deaf.insert(host, self.now + span);
    }

    fn links_where(&self, wanted: impl Fn(&Link) -> bool) -> Vec<u64> {
        self.network.links.iter().filter(|(_, link)| !link.dead && wanted(link)).map(|(&id, _)| id).collect()
    }

    /// How many links lead to a host.
    pub fn links_to(&self, host: usize) -> usize {
        self.links_where(|link| link.receiver() == host).len()
    }

    /// Closes a host's links, and tells both ends at once.
    pub fn reset_links(&mut self, host: usize) {
        let own = self.network.links.iter().filter(|(_, link)| link.sides.iter().any(|side| side.host == host));
        for id in own.map(|(&id, _)| id).collect::<Vec<_>>() {
            [Way::Up, Way::Down].into_iter().for_each(|end| self.close(id, end, Duration::ZERO));
        }
    }

    /// Does one link some harm.
    pub fn harm_a_link(&mut self) {
        let links = self.links_where(|link| link.sides.iter().all(|side| side.open));
        let Some(id) = self.rng.choice(links) else { return };
        let (way, span) = (if self.rng.bool() { Way::Up } else { Way::Down }, self.within(secs(8)));
        let harm = self.rng.u8(..6);
        self.note(self.network.links[&id].sender(), || format!("HARM {harm} to link {id}, {way:?}, {span:?}"));
        if harm < 4 {
            self.link(id).sides[way as usize].stalled_until = self.now + span;
        }
        match harm {
            // The sender gives up, and the receiver gets what was on its way much later.
            3 => self.close(id, Way::Down, span / 8),
            4 => self.black_hole(id),
            5 => {
                self.close(id, way, Duration::ZERO);
                self.black_hole(id);
            }
            _ => {}
        }
    }

    fn link(&mut self, id: u64) -> &mut Link {
        self.network.links.get_mut(&id).expect("the link is gone")
    }

    fn black_hole(&mut self, id: u64) {
        self.link(id).dead = true;
        [Way::Up, Way::Down].into_iter().for_each(|way| self.close(id, way, IDLE_TIMEOUT));
    }

    /// Tells one end, after a while, that the link has closed.
    fn close(&mut self, id: u64, end: Way, delay: Duration) {
        let Link { uplink, ref sides, .. } = *self.link(id);
        let Side { host, open, .. } = sides[end as usize];
        let input = match end {
            Way::Up => Input::DownlinkClosed(Downlink(id)),
            Way::Down => Input::UplinkClosed(uplink, "the connection was lost".into()),
        };
        if open {
            self.after(delay, host, Event::Input(input));
        }
    }

    /// Notes that a node is being told of a link's end, so that it gets nothing more on it.
    pub(super) fn closing(&mut self, host: usize, input: &Input) {
        let (id, end) = match input {
            Input::DownlinkClosed(link) => (Some(link.0), Way::Up),
            Input::UplinkClosed(link, _) => (self.network.uplinks.remove(&(host, *link)), Way::Down),
            _ => return,
        };
        id.into_iter().for_each(|id| self.shut(id, end));
    }

    fn shut(&mut self, id: u64, end: Way) {
        if self.network.links.contains_key(&id) {
            self.link(id).sides[end as usize].open = false;
            self.send(id, if end == Way::Up { Way::Down } else { Way::Up }, Message::Close);
            self.network.links.retain(|&other, link| other != id || link.sides.iter().any(|side| side.open));
        }
    }

    /// A process has ended. Only one that ends cleanly tells its peers.
    pub(super) fn drop_links(&mut self, host: usize, cleanly: bool) {
        self.network.uplinks.retain(|&(owner, _), _| owner != host);
        for id in self.network.links.keys().copied().collect::<Vec<_>>() {
            for end in [Way::Up, Way::Down] {
                let side = self.network.links.get(&id).map(|link| &link.sides[end as usize]);
                if side.is_some_and(|side| side.host == host && side.open) {
                    if !cleanly {
                        self.black_hole(id);
                    }
                    self.shut(id, end);
                }
            }
        }
    }

    pub(super) fn dial(&mut self, host: usize, uplink: Uplink, peer: &Peer) {
        let to = if let Peer::Relay(name) = peer { self.host(name) } else { RANGER };
        self.network.last += 1;
        let (id, codec) = (self.network.last, self.codec.then(Default::default));
        self.note(host, || format!("dials {peer}: link {id}"));
        let sides = [Side { host: to, ..Side::default() }, Side { host, open: true, ..Side::default() }];
        self.network.links.insert(id, Link { uplink, sides, dead: false, codec, unanswered: BTreeMap::new() });
        self.network.uplinks.insert((host, uplink), id);
        let delay = self.latency();
        self.after(delay, host, Event::Dialled(id));
    }

    pub(super) fn dialled(&mut self, id: u64) {
        let Some(link) = self.network.links.get(&id) else { return };
        let (from, to) = (link.sender(), link.receiver());
        let blocked_until = self.cut_until(from, to).max(self.hosts[to].frozen_until);
        if link.dead || self.node(to).is_none() || self.now < blocked_until {
            return self.close(id, Way::Down, DIAL_TIMEOUT);
        }
        self.link(id).sides[Way::Up as usize].open = true;
        let only_host = self.hosts[from].named.then(|| self.hosts[from].name.clone());
        self.give(to, Input::Accepted { link: Downlink(id), only_host });
        self.send(id, Way::Down, Message::Connected);
    }

    pub(super) fn hang_up(&mut self, host: usize, uplink: Uplink, dead: bool) {
        if dead {
            self.mark("silent peer given up");
        }
        self.network.uplinks.remove(&(host, uplink)).into_iter().for_each(|id| self.shut(id, Way::Down));
    }

    pub(super) fn forward(&mut self, host: usize, uplink: Uplink, mut parcel: Option<Parcel>) {
        let Some(&id) = self.network.uplinks.get(&(host, uplink)) else { return };
        if let Some(parcel) = &mut parcel {
            self.shortcut_sends(host, parcel);
            self.hosts[host].parcels += 1;
            self.observe(host, id, parcel);
        }
        self.send(id, Way::Up, Message::Forward(parcel));
    }

    fn observe(&mut self, host: usize, id: u64, parcel: &Parcel) {
        let (to, Parcel { route, epoch, attempt, kind, coverage, batches, marks, .. }) =
            (self.link(id).receiver(), parcel);
        self.note(host, || {
            let spans: Vec<_> = coverage.iter().map(|s| (s.stream as u16, s.start..s.start + s.length)).collect();
            let rows: Vec<_> = batches.iter().flat_map(|b| b.records()).map(|row| row.get("id").to_string()).collect();
            let (to, route, epoch, marks) = (&self.hosts[to].name, route.0 as u16, epoch.number(), marks.len());
            let head = format!("to {to} on {id}: route {route} plan {epoch} try {attempt} #{}", parcel.id);
            format!("{head} {kind:?} {spans:?} ids {} marks {marks}", rows.join(","))
        });
        match kind {
            Kind::Context => self.mark("baseline context"),
            Kind::Lost => self.mark("word of a loss"),
            Kind::Records if coverage.is_empty() => {}
            Kind::Records => {
                if self.network.receivers.insert((host, route.0), to).is_some_and(|before| before != to) {
                    self.mark("failover");
                }
                let part = |mixed: &Vec<Span>| mixed != coverage && coverage.iter().all(|span| lies_in(span, mixed));
                if self.network.mixed.get(&host).is_some_and(part) {
                    self.mark("aggregated again");
                }
            }
        }
    }

    pub(super) fn reply(&mut self, link: Downlink, mut reply: wire::Reply) {
        let Some(state) = self.network.links.get_mut(&link.0) else { return };
        let (host, sender) = (state.receiver(), state.sender());
        let decides = matches!(reply.answer, Some(Answer::Settled(_) | Answer::Mixed(_) | Answer::Refused(_)));
        let parcel = decides.then(|| state.unanswered.remove(&reply.id)).flatten();
        self.note(host, || {
            format!("answers on {}: route {} #{} {:?}", link.0, reply.route as u16, reply.id, reply.answer)
        });
        match reply.answer {
            Some(Answer::Mixed(_)) => {
                self.mark(if host == RANGER { "mixed" } else { "mixed, passed back" });
                self.network.mixed.extend(parcel.iter().map(|parcel| (sender, parcel.coverage.clone())));
            }
            Some(Answer::Busy(_)) => self.mark("busy"),
            Some(Answer::Stranded(true)) => self.mark("stranded"),
            _ => {}
        }
        if parcel.is_none_or(|parcel| self.shortcut_answers(link, parcel, &mut reply)) {
            self.send_reply(link, reply);
        }
    }

    pub(super) fn send_reply(&mut self, link: Downlink, reply: wire::Reply) {
        self.send(link.0, Way::Down, Message::Reply(reply));
    }

    fn send(&mut self, id: u64, way: Way, message: Message) {
        let (now, latency) = (self.now, self.latency());
        let Some(link) = self.network.links.get_mut(&id).filter(|link| !link.dead) else { return };
        let side = &mut link.sides[way as usize];
        if side.open {
            side.inbound.push_back(message);
            side.last_arrival = side.last_arrival.max(now + latency);
            let (host, delay) = (side.host, side.last_arrival - now);
            self.after(delay, host, Event::Arrive(id, way));
        }
    }

    /// Hands the oldest message of one direction to its node.
    pub(super) fn arrive(&mut self, id: u64, way: Way) {
        let open = |link: &&Link| !link.dead && link.sides[way as usize].open;
        let Some(link) = self.network.links.get(&id).filter(open) else { return };
        let Side { host, stalled_until, .. } = link.sides[way as usize];
        let deaf_until = self.network.deaf.get(&host).copied().filter(|_| way == Way::Up).unwrap_or_default();
        let blocked_until = stalled_until.max(deaf_until).max(self.cut_until(link.sender(), link.receiver()));
        if self.now < blocked_until {
            return self.after(blocked_until - self.now, host, Event::Arrive(id, way));
        }
        let link = self.link(id);
        let input = match link.sides[way as usize].inbound.pop_front().expect("each arrival has a message") {
            Message::Connected => Input::Connected(link.uplink),
            Message::Reply(reply) => Input::Reply(link.uplink, reply),
            Message::Close => return self.close(id, way, Duration::ZERO),
            Message::Forward(None) => Input::Forward(Downlink(id), None),
            Message::Forward(Some(mut parcel)) => {
                if let Some((encoder, decoder)) = &mut link.codec {
                    parcel = Parcel::decode(parcel.encode(encoder), decoder).unwrap();
                }
                if !parcel.coverage.is_empty() {
                    link.unanswered.insert(parcel.id, parcel.clone());
                }
                if !self.shortcut_receives(Downlink(id), &parcel) {
                    return;
                }
                Input::Forward(Downlink(id), Some(parcel))
            }
        };
        self.give_lazily(host, input);
    }
}
