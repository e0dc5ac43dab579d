//! The two halves of a stream of frames, and the tunnel that joins two streams.

use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use cairn_proto::text::printable;
use prost::Message;
use quinn::{ReadError, RecvStream, SendStream, StoppedError, VarInt, WriteError};

use super::{Connection, TransportError};

/// The most bytes in one frame's message.
pub const MAX_FRAME: usize = 32 << 20;

/// Four bytes of varint hold any length up to [`MAX_FRAME`].
const MAX_PREFIX_BYTES: usize = 4;
/// A buffer that has held more bytes than this is freed, so one large frame does not cost memory for good.
const MAX_KEPT_BYTES: usize = 256 << 10;
/// Packets' worth of data taken from QUIC at a time.
const CHUNKS: usize = 16;
const FINISH_WAIT: Duration = Duration::from_secs(2);
/// The code for a stream that is given up.
const ABANDONED: VarInt = VarInt::from_u32(0);

/// Sends frames. Dropping it ends the stream: cleanly if all was flushed, and otherwise with an error for the peer.
#[derive(Debug)]
pub struct Writer {
    stream: SendStream,
    connection: Connection,
    /// What a flush has taken and QUIC has not yet.
    sending: Bytes,
    buffer: BytesMut,
    /// The size of a message that was too large. Later ones may depend on it, so none follows.
    refused: Option<usize>,
    /// Whether the bytes come from another stream, and so may stop in mid-frame.
    tunnelling: bool,
}

impl Writer {
    pub(super) fn new(stream: SendStream, connection: Connection) -> Writer {
        Writer { stream, connection, sending: Bytes::new(), buffer: BytesMut::new(), refused: None, tunnelling: false }
    }

    /// Buffers a frame. The caller bounds the buffer, by [`buffered`](Writer::buffered). A message above
    /// [`MAX_FRAME`] fails the next flush and ends the use of the stream.
    pub fn put(&mut self, message: &impl Message) {
        let size = message.encoded_len();
        self.refused = self.refused.or((size > MAX_FRAME).then_some(size));
        if self.refused.is_none() {
            self.buffer.reserve(MAX_PREFIX_BYTES + size);
            // Encoding fails only for want of room, and this buffer grows.
            _ = message.encode_length_delimited(&mut self.buffer);
        }
    }

    /// The bytes that have been put and not yet flushed.
    pub fn buffered(&self) -> usize {
        self.sending.len() + self.buffer.len()
    }

    /// Hands the buffer to QUIC, waiting while the peer's window is full. Cancel-safe: the next call carries on.
    ///
    /// # Errors
    /// If the connection has ended, the peer has dropped its reader, or a message was too large.
    pub async fn flush(&mut self) -> Result<(), TransportError> {
        while self.buffered() > 0 {
            if self.sending.is_empty() {
                let large = self.buffer.len() > MAX_KEPT_BYTES;
                self.sending = if large { std::mem::take(&mut self.buffer) } else { self.buffer.split() }.freeze();
            }
            match self.stream.write_chunks(std::slice::from_mut(&mut self.sending)).await {
                Ok(_) => {}
                Err(WriteError::ConnectionLost(error)) => return Err(self.connection.explain(error)),
                Err(_) => return Err(TransportError::Abandoned),
            }
        }
        self.refused.map_or(Ok(()), |size| Err(TransportError::TooLarge(size)))
    }

    /// Puts and flushes. If it is cancelled after its first poll, the frame stays buffered.
    ///
    /// # Errors
    /// As for [`flush`](Writer::flush).
    pub async fn send(&mut self, message: &impl Message) -> Result<(), TransportError> {
        self.put(message);
        self.flush().await
    }

    /// Flushes, ends the stream, and waits up to 2 s until the peer has all of it or wants no more. The flush waits as
    /// long as a live peer does not read.
    ///
    /// # Errors
    /// If the flush fails, or the peer has not confirmed.
    pub async fn finish(mut self) -> Result<(), TransportError> {
        self.flush().await?;
        self.stream.finish().map_err(|_| TransportError::Abandoned)?;
        match tokio::time::timeout(FINISH_WAIT, self.stream.stopped()).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(StoppedError::ConnectionLost(error))) => Err(self.connection.explain(error)),
            Ok(Err(error)) => Err(TransportError::failed(error)),
            Err(_) => Err(TransportError::failed("the peer did not confirm the end of a stream")),
        }
    }

    /// Streams of a higher priority go first on their connection. The default is 0.
    pub fn set_priority(&self, priority: i32) {
        // A stream that has ended has nothing to put in order.
        _ = self.stream.set_priority(priority);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // A clean end would hide the loss, or look like a bad frame and cost the whole connection.
        if self.buffered() > 0 || self.refused.is_some() || self.tunnelling {
            _ = self.stream.reset(ABANDONED);
        }
    }
}

/// Receives frames. Dropping it before the end makes the peer's writes fail.
#[derive(Debug)]
pub struct Reader {
    stream: RecvStream,
    connection: Connection,
    buffer: BytesMut,
    limit: usize,
    tunnelled: bool,
    /// Repeated by every later call, so that a broken stream never seems to end cleanly.
    failure: Option<TransportError>,
}

impl Reader {
    pub(super) fn new(stream: RecvStream, connection: Connection) -> Reader {
        Reader { stream, connection, buffer: BytesMut::new(), limit: MAX_FRAME, tunnelled: false, failure: None }
    }

    /// The connection that the stream is on.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Sets the size of the largest message to take. The default and the most is [`MAX_FRAME`].
    pub fn set_limit(&mut self, bytes: usize) {
        self.limit = bytes.min(MAX_FRAME);
    }

    /// Says that the peer [`splice`]s this stream from someone else. A bad frame then ends the stream alone, and not
    /// the connection that others share.
    pub fn set_tunnelled(&mut self) {
        self.tunnelled = true;
    }

    /// The next message, or `None` at a clean end. Cancel-safe. Memory grows with the bytes that have arrived, and
    /// not with the length that a frame claims.
    ///
    /// # Errors
    /// If the stream or the connection breaks. A malformed or oversized frame also closes the connection.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, TransportError> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let frame = self.frame().await;
        let decode = |frame| M::decode(frame).map_err(|error| TransportError::BadFrame(error.to_string()));
        frame.and_then(|frame| frame.map(decode).transpose()).inspect_err(|error| self.fail(error))
    }

    /// Treats the last frame as malformed, for a fault that only its reader can see.
    pub fn reject(&mut self, why: impl ToString) -> TransportError {
        let error = TransportError::BadFrame(printable(&why.to_string()).into_owned());
        self.fail(&error);
        error
    }

    fn fail(&mut self, error: &TransportError) {
        match error {
            TransportError::BadFrame(_) if self.tunnelled => _ = self.stream.stop(ABANDONED),
            TransportError::BadFrame(_) => self.connection.close(&error.to_string()),
            _ => {}
        }
        self.buffer = BytesMut::new();
        self.failure = Some(error.clone());
    }

    async fn frame(&mut self) -> Result<Option<Bytes>, TransportError> {
        loop {
            if let Some(frame) = cut_frame(&mut self.buffer, self.limit).map_err(TransportError::BadFrame)? {
                return Ok(Some(frame));
            }
            if !self.fill().await? {
                let cut_short = || TransportError::BadFrame("the stream ends in the middle of it".into());
                return if self.buffer.is_empty() { Ok(None) } else { Err(cut_short()) };
            }
        }
    }

    /// Waits for more bytes, and gives false at the end.
    async fn fill(&mut self) -> Result<bool, TransportError> {
        let mut chunks = [const { Bytes::new() }; CHUNKS];
        match self.stream.read_chunks(&mut chunks).await {
            Ok(None) => Ok(false),
            Ok(Some(count)) => {
                self.buffer.reserve(chunks[..count].iter().map(Bytes::len).sum());
                chunks[..count].iter().for_each(|chunk| self.buffer.extend_from_slice(chunk));
                Ok(true)
            }
            Err(ReadError::ConnectionLost(error)) => Err(self.connection.explain(error)),
            Err(_) => Err(TransportError::Abandoned),
        }
    }
}

/// Takes the first frame's message out of `buffer`, if all of it is there.
fn cut_frame(buffer: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, String> {
    let Some(last) = buffer.iter().take(MAX_PREFIX_BYTES).position(|byte| byte & 0x80 == 0) else {
        let endless = buffer.len() >= MAX_PREFIX_BYTES;
        return if endless { Err(format!("its length is far above the limit of {limit} bytes")) } else { Ok(None) };
    };
    let size = prost::decode_length_delimiter(&buffer[..=last]).map_err(|error| error.to_string())?;
    if size > limit {
        return Err(format!("its length of {size} bytes is above the limit of {limit}"));
    }
    if buffer.len() <= last + size {
        return Ok(None);
    }
    buffer.advance(last + 1);
    let frame = buffer.split_to(size).freeze();
    if size > MAX_KEPT_BYTES {
        *buffer = BytesMut::from(&buffer[..]);
    }
    Ok(Some(frame))
}

/// Joins two streams, so that their far ends talk as if on one. Bytes that are already buffered go first.
///
/// Each direction passes on its own end, clean or abrupt, and this returns when both have ended. A far end that drops
/// its stream or loses its connection ends both. Cancelling this breaks both.
pub async fn splice(a: (Writer, Reader), b: (Writer, Reader)) {
    tokio::join!(forward(a.1, b.0), forward(b.1, a.0));
}

async fn forward(mut from: Reader, mut to: Writer) {
    to.tunnelling = true;
    let mut unwanted = pin!(to.stream.stopped());
    while from.failure.is_none() {
        to.buffer.unsplit(from.buffer.split());
        if to.flush().await.is_err() {
            return;
        }
        tokio::select! {
            _ = &mut unwanted => return,
            more = from.fill() => match more {
                Ok(true) => {}
                Ok(false) => {
                    to.tunnelling = false;
                    // Waiting keeps the connection alive for the last bytes, if this was its only use.
                    _ = to.finish().await;
                    return;
                }
                Err(_) => return,
            },
        }
    }
}
