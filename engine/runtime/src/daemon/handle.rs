//! What other tasks and threads can tell a station, and ask of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairn_core::node::{Downlink, Input, SinkId};
use cairn_proto::wire;
use cairn_spies::jobs::Desk;
use cairn_spies::plugin::{Letter, Verdict};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

/// The most KiB of parcels that have been decoded and not yet given to the node.
const INBOX_KIB: usize = 64 << 10;

// Nearly every message is an input, which a box would cost an allocation.
#[allow(clippy::large_enum_variant)]
pub(super) enum Message {
    /// With its share of the inbox, if it is a parcel.
    Input(Input, Option<OwnedSemaphorePermit>),
    Accept {
        link: Downlink,
        only_host: Option<String>,
        replies: mpsc::UnboundedSender<wire::Reply>,
    },
    Letters(Vec<Letter>, oneshot::Sender<Vec<Verdict>>),
    Report(oneshot::Sender<wire::Report>),
    Close(oneshot::Sender<()>),
}

/// How far a node is from being done.
#[derive(Clone, Debug, Default)]
pub(super) struct Stage {
    pub spies_ended: bool,
    pub stopped: bool,
    /// Whether the reader of what `cairn run` prints has gone.
    pub unread: bool,
    /// The names of the sinks whose last call failed.
    pub failing: BTreeMap<SinkId, String>,
}

/// The way to a station, from any task or thread.
#[derive(Clone)]
pub(super) struct Handle {
    inbox: mpsc::UnboundedSender<Message>,
    room: Arc<Semaphore>,
    pub stage: watch::Sender<Stage>,
    pub desk: Desk,
}

impl Handle {
    pub fn new(desk: Desk) -> (Handle, mpsc::UnboundedReceiver<Message>) {
        let (inbox, messages) = mpsc::unbounded_channel();
        (Handle { inbox, room: Arc::new(Semaphore::new(INBOX_KIB)), stage: watch::Sender::default(), desk }, messages)
    }

    pub fn input(&self, input: Input) {
        _ = self.inbox.send(Message::Input(input, None));
    }

    /// Waits until the inbox has room for `bytes`.
    pub async fn large_input(&self, input: Input, bytes: usize) {
        let share = self.room.clone().acquire_many_owned((1 + (bytes >> 10)).min(INBOX_KIB) as u32).await;
        _ = self.inbox.send(Message::Input(input, share.ok()));
    }

    /// Announces a sender, and gives the node's replies to it.
    pub fn accept(&self, link: Downlink, only_host: Option<String>) -> mpsc::UnboundedReceiver<wire::Reply> {
        let (replies, receiver) = mpsc::unbounded_channel();
        _ = self.inbox.send(Message::Accept { link, only_host, replies });
        receiver
    }

    /// Gives applications' records to their spies. There is a verdict for each, unless the station has ended.
    pub async fn deliver(&self, letters: Vec<Letter>) -> Vec<Verdict> {
        let (sender, receiver) = oneshot::channel();
        _ = self.inbox.send(Message::Letters(letters, sender));
        receiver.await.unwrap_or_default()
    }

    /// The node's state once it has acted on all that was sent before.
    pub fn report(&self) -> impl Future<Output = wire::Report> + use<> {
        let (sender, receiver) = oneshot::channel();
        _ = self.inbox.send(Message::Report(sender));
        async { receiver.await.unwrap_or_default() }
    }

    /// Ends the station, and waits a little for its sinks to close.
    pub async fn close(&self) {
        let (sender, receiver) = oneshot::channel();
        _ = self.inbox.send(Message::Close(sender));
        _ = receiver.await;
    }
}
