//! A patrol's session with the ranger: orders come down, and notices and subscribers' records go up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairn_core::node::{Effect, Input};
use cairn_proto::wire::{self, hello::Purpose, notice::What as Notice, order::What};
use prost::Message;
use tokio::sync::{mpsc, watch};

use super::feed::Feed;
use super::follower::Follower;
use super::{lock, random};
use crate::transport::{Connection, Endpoint, Reader, TransportError, Writer};
use crate::trust::{RangerKey, Role, serial_in};

/// How long the ranger has for its first order.
const JOIN_WAIT: Duration = Duration::from_secs(6);

/// What the ranger signs: an order, its place in its session, and that session's challenge.
pub(super) fn signed(challenge: &[u8], number: u64, order: &[u8]) -> Vec<u8> {
    [challenge, &number.to_be_bytes(), order].concat()
}

/// Where a node's word for the ranger goes. With no session it is dropped, and the node says it again later.
#[derive(Default)]
pub(super) struct Post(Mutex<Option<(mpsc::UnboundedSender<Notice>, Arc<Feed>)>>);

impl Post {
    pub fn take(&self, effect: Effect) {
        let Some((letters, feed)) = &*lock(&self.0) else { return };
        match effect {
            Effect::NeedPlan(epoch) => _ = letters.send(Notice::NeedPlan(epoch.0)),
            Effect::Notify(notice) => _ = letters.send(notice),
            Effect::Tapped(tap, batch) => feed.push(tap, batch),
            _ => {}
        }
    }

    /// Sends the last report and subscribers' last records, and waits until the ranger has them.
    pub async fn farewell(&self, report: wire::Report) {
        let Some((letters, feed)) = lock(&self.0).take() else { return };
        _ = letters.send(Notice::Farewell(report));
        feed.close();
        letters.closed().await;
    }
}

/// Why a session has ended.
#[derive(Debug, thiserror::Error)]
pub(super) enum End {
    #[error("{0}")]
    Rejected(String),
    #[error("{0}")]
    Broken(String),
}

impl From<TransportError> for End {
    fn from(error: TransportError) -> End {
        End::Broken(error.to_string())
    }
}

/// The orders of one session. Those that come through a relay must bear the ranger's signature.
struct Orders<'a> {
    reader: Reader,
    endpoint: &'a Endpoint,
    challenge: Vec<u8>,
    key: Option<RangerKey>,
    count: u64,
}

impl Orders<'_> {
    async fn next(&mut self) -> Result<wire::Order, End> {
        let sealed: wire::Sealed = self.reader.next().await?.ok_or(TransportError::Abandoned)?;
        if !self.challenge.is_empty() {
            if serial_in(&sealed.certificate).is_ok_and(|serial| self.endpoint.has_revoked(&serial)) {
                return Err(self.reader.reject("the signer's credential has been revoked").into());
            }
            let key = self.key.take().map_or_else(|| self.endpoint.credential().ranger_key(&sealed.certificate), Ok);
            let text = signed(&self.challenge, self.count, &sealed.order);
            let key = key.and_then(|key| key.verify(&text, &sealed.signature).map(|()| key));
            self.key = Some(key.map_err(|error| self.reader.reject(error))?);
            self.count += 1;
        }
        match wire::Order::decode(&sealed.order[..]).map_err(|error| self.reader.reject(error))? {
            wire::Order { what: Some(What::Rejected(why)), .. } => Err(End::Rejected(why)),
            order => Ok(order),
        }
    }
}

/// All that a patrol brings to a session.
pub(super) struct Joiner {
    pub follower: Follower,
    pub endpoint: Endpoint,
    pub post: Arc<Post>,
    pub join: wire::Join,
    /// What it has been told to run, to be kept for its next start.
    pub assignment: watch::Sender<Option<wire::Assignment>>,
    /// Marks each order that it has carried out.
    pub obeyed: watch::Sender<()>,
    /// How many sessions it has had.
    pub joins: u64,
}

impl Joiner {
    pub fn new(follower: Follower, endpoint: Endpoint, post: Arc<Post>, join: wire::Join) -> Joiner {
        let (assignment, obeyed) = Default::default();
        Joiner { follower, endpoint, post, join, assignment, obeyed, joins: 0 }
    }

    /// Joins through `connection`, and follows orders until the session ends.
    pub async fn session(&mut self, connection: &Connection) -> End {
        let joins = self.joins;
        let Err(end) = self.join(connection).await;
        if lock(&self.post.0).take().is_none() && self.joins > joins {
            // It has said farewell, and is about to exit.
            std::future::pending::<()>().await;
        }
        self.follower.peers.set_way(None);
        self.follower.station.input(Input::RangerPresent(false));
        self.follower.station.input(Input::Taps(Vec::new()));
        connection.close(&end.to_string());
        end
    }

    async fn join(&mut self, connection: &Connection) -> Result<std::convert::Infallible, End> {
        let (peers, direct) = (self.follower.peers.clone(), connection.peer().role == Role::Ranger);
        let challenge = if direct { Vec::new() } else { random::<16>().into() };
        let join = wire::Join { challenge: challenge.clone(), ..self.join.clone() };
        let (mut writer, reader) = peers.open(connection, Purpose::Join(join)).await?;
        writer.set_priority(1);
        let endpoint = self.endpoint.clone();
        let mut orders = Orders { reader, endpoint: &endpoint, challenge, key: None, count: 0 };
        let slow = |_| End::Broken("the ranger did not answer".into());
        let mut order = tokio::time::timeout(JOIN_WAIT, orders.next()).await.map_err(slow)??;

        self.joins += 1;
        self.join.earlier.clear();
        tracing::info!("joined the ranger {} {}", if direct { "at" } else { "through" }, connection.remote());
        let ((letters, mut unsent), feed) = (mpsc::unbounded_channel(), Arc::new(Feed::default()));
        *lock(&self.post.0) = Some((letters.clone(), feed.clone()));
        peers.set_way(Some(connection.clone()));
        self.follower.station.input(Input::RangerPresent(true));
        let follow = async {
            loop {
                self.remember(&order);
                if let Some(answer) = self.follower.obey(order).await {
                    _ = letters.send(Notice::Answer(answer));
                }
                self.obeyed.send_replace(());
                order = orders.next().await?;
            }
        };
        let taps = async {
            if feed.ready().await {
                let (mut writer, mut reader) = peers.open(connection, Purpose::Taps(wire::Nothing {})).await?;
                writer.set_priority(-1);
                feed.pump(&mut writer).await?;
                writer.finish().await?;
                // The ranger ends its side once it has read them all.
                reader.next::<wire::Nothing>().await?;
            }
            Ok(())
        };
        let sending = async {
            tokio::try_join!(write(&mut writer, &mut unsent), taps)?;
            // The ranger ends the session on this, so it goes last.
            writer.finish().await
        };
        tokio::select! {
            end = follow => end,
            sent = sending => Err(sent.err().unwrap_or(TransportError::Abandoned).into()),
        }
    }

    fn remember(&self, order: &wire::Order) {
        self.assignment.send_if_modified(|kept| {
            let before = kept.clone();
            match (&order.what, kept.as_mut()) {
                (Some(What::Assign(assignment)), _) => *kept = Some(assignment.clone()),
                (Some(What::Standing(standing)), Some(kept)) => kept.standing = Some(standing.clone()),
                (Some(What::Relays(relays)), Some(kept)) => kept.relays = Some(relays.clone()),
                _ => return false,
            }
            // A lease does not outlive the process, so no restart can leave one on.
            if let Some(standing) = kept.as_mut().and_then(|kept| kept.standing.as_mut()) {
                standing.switches.retain(|switch| switch.remaining.is_none());
                standing.silences.retain(|silence| silence.remaining.is_none());
            }
            *kept != before
        });
    }
}

/// Sends notices, up to the farewell.
async fn write(writer: &mut Writer, letters: &mut mpsc::UnboundedReceiver<Notice>) -> Result<(), TransportError> {
    while let Some(notice) = letters.recv().await {
        let is_last = matches!(notice, Notice::Farewell(_));
        writer.send(&wire::Notice { what: Some(notice) }).await?;
        if is_last {
            break;
        }
    }
    Ok(())
}
