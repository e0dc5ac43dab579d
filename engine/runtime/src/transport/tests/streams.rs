//! Frames, good and bad, on a stream and through a tunnel.

use std::pin::pin;
use std::task::Poll;

use bytes::Bytes;
use prost::Message;

use super::*;

/// More than QUIC's windows hold, so its sender has to wait.
const LARGE: usize = 9 << 20;

/// A message whose bytes depend on their place, so that a lost or repeated stretch shows.
fn blob(size: usize) -> Bytes {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes.into()
}

/// Polls `work` once, and cancels it if it is not done.
async fn attempt<T>(work: impl Future<Output = T>) -> Poll<T> {
    let mut work = pin!(work);
    std::future::poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await
}

async fn next(reader: &mut Reader) -> Result<Option<Bytes>, TransportError> {
    soon(reader.next()).await
}

#[tokio::test]
async fn frames_of_every_size_arrive_in_order_and_then_the_end() {
    let [(mut writer, _), (_, mut reader)] = stream(&link(Role::Patrol).await).await;
    let frames = [0, 1, 125, 126, 16_380, 16_381, 300_000, MAX_FRAME - 5, 7].map(blob);
    assert_eq!(frames[7].encoded_len(), MAX_FRAME);
    frames.iter().for_each(|frame| writer.put(frame));
    let read = async {
        for frame in &frames {
            assert!(next(&mut reader).await.unwrap().as_ref() == Some(frame), "{} bytes", frame.len());
        }
        assert_eq!([next(&mut reader).await, next(&mut reader).await], [Ok(None), Ok(None)]);
    };
    assert_eq!(tokio::join!(writer.finish(), read).0, Ok(()));
}

#[tokio::test]
async fn cancelled_reads_and_flushes_lose_and_repeat_nothing() {
    let [(mut writer, _), (_, mut reader)] = stream(&link(Role::Patrol).await).await;
    let frames = [LARGE, 3, 100_000, 0, LARGE, 5].map(blob);
    let (mut to_send, mut received, mut cancelled_flushes) = (frames.iter(), Vec::<Bytes>::new(), 0);
    soon(async {
        while received.len() < frames.len() {
            to_send.next().inspect(|frame| writer.put(*frame));
            cancelled_flushes += usize::from(attempt(writer.flush()).await.is_pending());
            if let Poll::Ready(frame) = attempt(reader.next()).await {
                received.push(frame.unwrap().unwrap());
            }
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert!(received == frames);
    assert!(cancelled_flushes > frames.len());
    assert_eq!(writer.buffered(), 0);
}

#[tokio::test]
async fn a_bad_frame_closes_its_own_connection_with_the_reason_and_no_other() {
    let cluster = Cluster::new();
    let (server, patrol) = (listen(&cluster.get(Role::Ranger)), cluster.get(Role::Patrol));
    let [(mut good, _), (_, mut still)] = stream(&call(&patrol, &server).await.map(Result::unwrap)).await;
    let client = settings::bind(ANY_PORT, &patrol, None).unwrap();
    let config = settings::client(tls::client(&patrol, &Default::default()).unwrap()).unwrap();
    for (bytes, reason) in [
        (&[0x81, 0x80, 0x80, 0x10][..], "33554433 bytes is above the limit of 33554432"),
        (&[0xff; 12], "far above the limit"),
        (&[2, 0xff, 0xff], "failed to decode"),
        (&[5, 1], "ends in the middle"),
        (&[0x80], "ends in the middle"),
    ] {
        let dial = client.connect_with(config.clone(), server.local_addr().unwrap(), "x").unwrap();
        let (near, far) = tokio::join!(dial, admit(&server));
        let (near, far) = (near.unwrap(), far.unwrap());
        near.open_bi().await.unwrap().0.write_all(bytes).await.unwrap();
        let (_, mut reader) = soon(far.accept()).await.unwrap();
        reader.set_limit(usize::MAX);
        let error = next(&mut reader).await.unwrap_err();
        assert!(matches!(&error, TransportError::BadFrame(why) if why.contains(reason)), "{error}");
        assert_eq!(next(&mut reader).await, Err(error));
        assert!(soon(near.closed()).await.to_string().contains(reason));
    }
    good.send(&blob(3)).await.unwrap();
    assert_eq!(next(&mut still).await, Ok(Some(blob(3))));
}

#[tokio::test]
async fn a_message_too_large_to_send_stops_its_stream_and_spares_the_connection() {
    let link = link(Role::Patrol).await;
    let [(mut writer, _), (_, mut reader)] = stream(&link).await;
    [1, MAX_FRAME - 4, 2].into_iter().for_each(|size| writer.put(&blob(size)));
    assert_eq!(writer.flush().await, Err(TransportError::TooLarge(MAX_FRAME + 1)));
    assert_eq!(next(&mut reader).await, Ok(Some(blob(1))));
    drop(writer);
    assert_eq!(next(&mut reader).await, Err(TransportError::Abandoned));
    stream(&link).await;
}

#[tokio::test]
async fn a_stalled_stream_holds_up_no_other_and_dropping_it_in_mid_frame_spares_the_connection() {
    let link = link(Role::Viewer).await;
    let [(mut writer, _), (_, mut reader)] = stream(&link).await;
    assert!(attempt(writer.send(&blob(LARGE))).await.is_pending());
    stream(&link).await;
    drop(writer);
    assert_eq!(next(&mut reader).await, Err(TransportError::Abandoned));
    stream(&link).await;
}

/// A patrol's stream that a relay has spliced to the ranger.
struct Tunnel {
    patrol: (Writer, Reader),
    ranger: (Writer, Reader),
    uplink: [Connection; 2],
    splice: tokio::task::JoinHandle<()>,
}

async fn tunnel() -> Tunnel {
    let uplink = link(Role::Relay).await;
    let [mut patrol, mut below] = stream(&link(Role::Patrol).await).await;
    let [mut above, mut ranger] = stream(&uplink).await;
    // The relay reads one frame, which leaves the next in its reader, and has one of its own unflushed.
    patrol.0.put(&blob(1));
    patrol.0.send(&blob(3)).await.unwrap();
    assert_eq!(next(&mut below.1).await, Ok(Some(blob(1))));
    above.0.put(&blob(2));
    let splice = tokio::spawn(splice(below, above));
    assert_eq!([next(&mut ranger.1).await, next(&mut ranger.1).await], [Ok(Some(blob(2))), Ok(Some(blob(3)))]);
    Tunnel { patrol, ranger, uplink, splice }
}

#[tokio::test]
async fn a_tunnel_carries_both_ways_and_passes_on_each_clean_end() {
    let Tunnel { patrol, ranger, splice, .. } = tunnel().await;
    for (mut writer, mut reader) in [(patrol.0, ranger.1), (ranger.0, patrol.1)] {
        writer.put(&blob(LARGE));
        let read = async { [next(&mut reader).await, next(&mut reader).await] };
        assert!(tokio::join!(writer.finish(), read) == (Ok(()), [Ok(Some(blob(LARGE))), Ok(None)]));
    }
    soon(splice).await.unwrap();
}

#[tokio::test]
async fn a_last_word_gets_through_a_tunnel_whose_far_end_is_dropped() {
    let Tunnel { mut patrol, mut ranger, splice, uplink: _uplink } = tunnel().await;
    ranger.0.send(&blob(100_000)).await.unwrap();
    drop(ranger);
    assert_eq!([next(&mut patrol.1).await, next(&mut patrol.1).await], [Ok(Some(blob(100_000))), Ok(None)]);
    soon(splice).await.unwrap();
}

#[tokio::test]
async fn a_lost_connection_or_a_cancelled_splice_shows_beyond_the_tunnel() {
    let Tunnel { patrol, mut ranger, uplink, splice } = tunnel().await;
    patrol.1.connection().close("gone");
    assert_eq!(next(&mut ranger.1).await, Err(TransportError::Abandoned));
    soon(splice).await.unwrap();
    stream(&uplink).await;

    let Tunnel { patrol: _patrol, mut ranger, uplink: _uplink, splice } = tunnel().await;
    splice.abort();
    assert_eq!(next(&mut ranger.1).await, Err(TransportError::Abandoned));
}

#[tokio::test]
async fn a_bad_frame_through_a_tunnel_spares_the_relays_connection() {
    let Tunnel { mut patrol, mut ranger, uplink, .. } = tunnel().await;
    ranger.1.set_tunnelled();
    ranger.1.set_limit(10);
    patrol.0.put(&blob(8));
    patrol.0.send(&blob(9)).await.unwrap();
    assert_eq!(next(&mut ranger.1).await, Ok(Some(blob(8))));
    assert!(matches!(next(&mut ranger.1).await, Err(TransportError::BadFrame(_))));
    stream(&uplink).await;
}

/// A measurement, for `cargo test --release --workspace --lib -- --ignored --nocapture throughput`.
#[tokio::test]
#[ignore = "a measurement"]
async fn throughput_with_both_ends_on_one_thread() {
    const BYTES: usize = 512 << 20;
    let [(mut writer, _), (_, mut reader)] = stream(&link(Role::Patrol).await).await;
    let frame = blob(128 << 10);
    let (start, cpu) = (std::time::Instant::now(), crate::clock::thread_cpu());
    let write = async {
        for _ in 0..BYTES / frame.len() {
            writer.send(&frame).await.unwrap();
        }
        writer.finish().await.unwrap();
    };
    let read = async {
        let mut bytes = 0;
        while let Some(frame) = reader.next::<Bytes>().await.unwrap() {
            bytes += frame.len();
        }
        bytes
    };
    assert_eq!(tokio::join!(write, read).1, BYTES);
    let rate = |time: Duration| BYTES as f64 / 1e6 / time.as_secs_f64();
    println!("{:.0} MB/s, {:.0} MB per CPU second", rate(start.elapsed()), rate(crate::clock::thread_cpu() - cpu));
}
