//! Tempting ways to make delivery simpler, each of which loses or repeats records. They are made here, between the
//! nodes, to show that the checks catch them.

use cairn_core::node::{Downlink, Input, Kind, Parcel};
use cairn_proto::wire::{self, Span, reply::Answer};

use super::{RANGER, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortcut {
    /// A relay acknowledges what it receives.
    AcknowledgeAtRelay,
    /// The end keeps one offset for each stream, and takes all below it as settled.
    HighWaterMark,
    /// The end applies a parcel of which a part is settled.
    AcceptMixed,
    /// The end discards such a parcel, and acknowledges it.
    DiscardMixed,
    /// A process names its streams as the one before it did.
    ReuseIncarnation,
}

/// `span` without the parts in `settled`, which are in order.
fn without(span: &Span, settled: &[Span]) -> Vec<Span> {
    let (mut at, end, mut rest) = (span.start, span.start + span.length, Vec::new());
    for part in settled.iter().filter(|part| part.stream == span.stream && (span.start..end).contains(&part.start)) {
        rest.push(Span { start: at, length: part.start - at, ..*span });
        at = part.start + part.length;
    }
    rest.push(Span { start: at, length: end - at, ..*span });
    rest.into_iter().filter(|span| span.length > 0).collect()
}

impl World {
    /// Only the streams' names are to be used again. A queue with an old name would be ignored, which is another fault.
    pub(super) fn shortcut_sends(&self, host: usize, parcel: &mut Parcel) {
        if self.shortcut == Some(Shortcut::ReuseIncarnation) {
            parcel.queue ^= u64::from(self.hosts[host].runs);
        }
    }

    /// Whether the node is to get a parcel that has arrived.
    pub(super) fn shortcut_receives(&mut self, link: Downlink, parcel: &Parcel) -> bool {
        let at_end = self.network.links[&link.0].receiver() == RANGER;
        let below = |span: &Span| self.network.high_water.get(&span.stream) >= Some(&(span.start + span.length));
        let acknowledge = match self.shortcut {
            _ if parcel.kind != Kind::Records || parcel.coverage.is_empty() => false,
            Some(Shortcut::AcknowledgeAtRelay) => !at_end,
            Some(Shortcut::HighWaterMark) => at_end && parcel.coverage.iter().all(below),
            _ => false,
        };
        if acknowledge {
            let answer = Some(Answer::Settled(0));
            self.send_reply(link, wire::Reply { route: parcel.route.0, id: parcel.id, answer });
        }
        !(acknowledge && at_end)
    }

    /// Whether the answer to `parcel` is to be sent.
    pub(super) fn shortcut_answers(&mut self, link: Downlink, parcel: Parcel, reply: &mut wire::Reply) -> bool {
        match (self.shortcut, &reply.answer) {
            _ if self.network.links[&link.0].receiver() != RANGER => {}
            (Some(Shortcut::HighWaterMark), Some(Answer::Settled(_))) => {
                for span in &parcel.coverage {
                    let mark = self.network.high_water.entry(span.stream).or_default();
                    *mark = (span.start + span.length).max(*mark);
                }
            }
            (Some(Shortcut::AcceptMixed), Some(Answer::Mixed(overlap))) => {
                let coverage = parcel.coverage.iter().flat_map(|span| without(span, &overlap.settled)).collect();
                self.handle(RANGER, Input::Forward(link, Some(Parcel { coverage, ..parcel })));
                return false;
            }
            (Some(Shortcut::DiscardMixed), Some(Answer::Mixed(_))) => reply.answer = Some(Answer::Settled(0)),
            _ => {}
        }
        true
    }
}
