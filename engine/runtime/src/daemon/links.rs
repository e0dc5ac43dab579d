//! The two ends of a bridge's link: each turns a stream of frames into a node's inputs, and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cairn_core::node::{Downlink, Input, Parcel, Peer, Uplink};
use cairn_proto::codec::{Decoder, Encoder};
use cairn_proto::{Batch, wire};
use tokio::sync::mpsc;

use super::peers::Peers;
use super::station::Handle;
use crate::transport::{Reader, TransportError, Writer};

/// Parcels are coded while fewer bytes than this wait for QUIC.
const BUFFER: usize = 256 << 10;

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
    let mut serve = async || -> Result<(), TransportError> {
        loop {
            // A sender that does not read its replies is not read either, which bounds them.
            tokio::select! {
                biased;
                Some(reply) = replies.recv() => {
                    writer.put(&reply);
                    std::iter::from_fn(|| replies.try_recv().ok()).for_each(|reply| writer.put(&reply));
                    writer.flush().await?;
                }
                frame = reader.next::<wire::Forward>() => {
                    let Some(forward) = frame? else { return Ok(()) };
                    let parcel = forward.parcel.map(|parcel| Parcel::decode(parcel, &mut decoder)).transpose();
                    let parcel = parcel.map_err(|error| reader.reject(error))?;
                    let bytes = parcel.iter().flat_map(|parcel| parcel.batches.iter()).map(Batch::bytes).sum();
                    station.large_input(Input::Forward(link, parcel), bytes).await;
                }
            }
        }
    };
    let result = serve().await;
    super::server::note(result, reader.connection());
    station.input(Input::DownlinkClosed(link));
}
