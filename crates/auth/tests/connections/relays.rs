//! Ciphers behind a network that splits, merges, stalls and alters bytes.

use std::io;
use std::time::Duration;

use emberwire_transport::{Bytes, ErrorKind};
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use crate::peers::*;

#[tokio::test(start_paused = true)]
async fn messages_survive_any_division_of_the_stream() {
    let messages: Vec<Bytes> = (0..1000)
        .map(|i| match i % 200 {
            20 => format!("fail {i} {}", "x".repeat(40_000)).into(),
            120 => pattern(33_000 + i * 50),
            _ => format!("message {i}").into(),
        })
        .collect();
    for mode in MODES {
        let (server, start) = (End::new(mode), Instant::now());
        let pipes = relay(split_merge_stall, split_merge_stall);
        let client = connect_over(&End::new(mode), &server, pipes).await.0.unwrap();
        let answers =
            join_all(messages.iter().map(|message| client.send_rpc(message.clone()))).await;

        assert!(*server.app.seen.lock() == messages);
        for (message, answer) in messages.iter().zip(answers) {
            match answer {
                Ok(echo) => assert!(echo == message && !message.starts_with(b"fail")),
                Err(error) => assert!(error.remote_message().unwrap().as_bytes() == message),
            }
        }
        assert!(start.elapsed() >= STALL);
    }
}

#[tokio::test(start_paused = true)]
async fn an_altered_message_is_never_delivered() {
    for mode in [GCM_V1, GCM_V2, SASL_ENCRYPTED, TLS] {
        let server = End::new(mode);
        let (client, peer) = connect_over(&End::new(mode), &server, relay(flip_a_bit, copy)).await;
        let client = client.unwrap();
        assert_eq!(client.send_rpc("intact").await.unwrap(), "intact");
        assert_ne!(client.send_rpc(pattern(100_000)).await.unwrap_err().kind(), ErrorKind::Remote);
        peer.unwrap().closed().await;
        assert_eq!(*server.app.seen.lock(), ["intact"]);
        assert!(server.app.error.lock().is_some() && !client.is_active());
    }
}

/// What the documentation warns of.
#[tokio::test(start_paused = true)]
async fn ctr_does_not_notice_a_change() {
    let pipes = relay(flip_a_bit, copy);
    let client = connect_over(&End::new(CTR_V2), &End::new(CTR_V2), pipes).await.0.unwrap();
    let echo = client.send_rpc(pattern(100_000)).await.unwrap();
    assert_eq!(echo.iter().zip(pattern(100_000)).filter(|(a, b)| *a != b).count(), 1);
}

type Source = ReadHalf<DuplexStream>;
type Sink = WriteHalf<DuplexStream>;

/// The client's and the server's end of a relay, with one task for each direction.
fn relay<A, B>(
    to_server: fn(Source, Sink) -> A,
    to_client: fn(Source, Sink) -> B,
) -> (DuplexStream, DuplexStream)
where
    A: Future<Output = io::Result<()>> + Send + 'static,
    B: Future<Output = io::Result<()>> + Send + 'static,
{
    let ((client, near), (far, server)) = (duplex(PIPE), duplex(PIPE));
    let ((near_source, near_sink), (far_source, far_sink)) = (split(near), split(far));
    tokio::spawn(to_server(near_source, far_sink));
    tokio::spawn(to_client(far_source, near_sink));
    (client, server)
}

async fn split_merge_stall(mut source: Source, mut sink: Sink) -> io::Result<()> {
    // The handshake, some small messages and the start of a large one.
    for _ in 0..4000 {
        sink.write_u8(source.read_u8().await?).await?;
        yield_now().await;
    }
    // The paused clock moves only when every task waits. So each pause gathers all that the sender
    // can write, and the stall would never end if a writer spun on the full pipe.
    let mut merged = vec![0; PIPE];
    for _ in 0..8 {
        sleep(Duration::from_millis(1)).await;
        let len = source.read(&mut merged).await?;
        sink.write_all(&merged[..len]).await?;
    }
    sleep(STALL).await;
    copy(source, sink).await
}

async fn flip_a_bit(mut source: Source, mut sink: Sink) -> io::Result<()> {
    tokio::io::copy(&mut (&mut source).take(50_000), &mut sink).await?;
    sink.write_u8(source.read_u8().await? ^ 1).await?;
    copy(source, sink).await
}

async fn copy(mut source: Source, mut sink: Sink) -> io::Result<()> {
    tokio::io::copy(&mut source, &mut sink).await?;
    sink.shutdown().await
}

const STALL: Duration = Duration::from_secs(10);
