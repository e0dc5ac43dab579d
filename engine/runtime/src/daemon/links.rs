//! The two ends of a bridge's link: each turns a stream of frames into a node's inputs, and back.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cairn_core::node::{Downlink, Input, Parcel, Peer, Uplink};
use cairn_proto::codec::{Decoder, Encoder};
use cairn_proto::wire::reply::Answer;
use cairn_proto::{Batch, wire};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::handle::Handle;
use super::peers::Peers;
use super::rhythm::Rhythm;
use crate::transport::{Reader, TransportError, Writer};

/// Parcels are coded while fewer bytes than this wait for QUIC.
const BUFFER: usize = 256 << 10;
/// Acknowledgements wait for the sender's next round only while they take fewer bytes than this.
const HELD: usize = 256;

static NEXT_DOWNLINK: AtomicU64 = AtomicU64::new(1);

pub(super) enum Outgoing {
    Forward(Option<Parcel>),
    HangUp { dead: bool },
}

/// Dials `peer` and sends to it, until the node hangs up or the link fails.
pub(super) async fn uplink(
    link: Uplink,
    peer: Peer,
    peers: Arc<Peers>,
    mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
    station: Handle,
) {
    let why = match peers.dial(&peer).await {
        Ok((writer, reader)) => {
            let connection = reader.connection().clone();
            station.input(Input::Connected(link));
            match send(link, writer, reader, &mut outgoing, &station).await {
                Ok(dead) => return peers.hung_up(&connection, dead),
                Err(error) => error.to_string(),
            }
        }
        Err(why) => why,
    };
    station.input(Input::UplinkClosed(link, why));
}

/// Gives whether the node hung up on a peer that it takes for dead.
async fn send(
    link: Uplink,
    mut writer: Writer,
    mut reader: Reader,
    outgoing: &mut mpsc::UnboundedReceiver<Outgoing>,
    station: &Handle,
) -> Result<bool, TransportError> {
    let (mut encoder, mut waiting) = (Encoder::default(), std::collections::VecDeque::<Option<Parcel>>::new());
    loop {
        while writer.buffered() < BUFFER
            && let Some(parcel) = waiting.pop_front()
        {
            writer.put(&wire::Forward { parcel: parcel.map(|parcel| parcel.encode(&mut encoder)) });
        }
        tokio::select! {
            biased;
            next = outgoing.recv() => match next {
                Some(Outgoing::Forward(parcel)) => waiting.push_back(parcel),
                Some(Outgoing::HangUp { dead }) => return Ok(dead),
                None => return Ok(false),
            },
            reply = reader.next() => station.input(Input::Reply(link, reply?.ok_or(TransportError::Abandoned)?)),
            flushed = writer.flush(), if writer.buffered() > 0 => flushed?,
        }
    }
}

/// Receives from a sender until its stream ends.
pub(super) async fn downlink(mut writer: Writer, mut reader: Reader, only_host: Option<String>, station: &Handle) {
    let link = Downlink(NEXT_DOWNLINK.fetch_add(1, Ordering::Relaxed));
    let (mut replies, mut decoder) = (station.accept(link, only_host), Decoder::default());
    let (mut rhythm, mut next_round) = (Rhythm::default(), pin!(sleep(Duration::ZERO)));
    let mut serve = async || -> Result<(), TransportError> {
        loop {
            // A sender that does not read its replies is not read either, which bounds them.
            tokio::select! {
                biased;
                Some(reply) = replies.recv() => {
                    let mut hold_until = rhythm.hold_until();
                    for reply in std::iter::once(reply).chain(std::iter::from_fn(|| replies.try_recv().ok())) {
                        hold_until.take_if(|_| !matches!(reply.answer, Some(Answer::Settled(_))));
                        writer.put(&reply);
                    }
                    match hold_until.filter(|_| writer.buffered() < HELD) {
                        Some(until) => next_round.as_mut().reset(until),
                        None => writer.flush().await?,
                    }
                }
                frame = reader.next::<wire::Forward>() => {
                    let Some(forward) = frame? else { return Ok(()) };
                    writer.flush().await?;
                    match forward.parcel {
                        Some(_) => rhythm.parcel_came(Instant::now()),
                        None => rhythm = Rhythm::default(),
                    }
                    let parcel = forward.parcel.map(|parcel| Parcel::decode(parcel, &mut decoder)).transpose();
                    let parcel = parcel.map_err(|error| reader.reject(error))?;
                    let bytes = parcel.iter().flat_map(|parcel| parcel.batches.iter()).map(Batch::bytes).sum();
                    station.large_input(Input::Forward(link, parcel), bytes).await;
                }
                () = &mut next_round, if writer.buffered() > 0 => writer.flush().await?,
            }
        }
    };
    let result = serve().await;
    super::server::note(result, reader.connection());
    station.input(Input::DownlinkClosed(link));
}
