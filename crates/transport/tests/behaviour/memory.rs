//! Memory is bounded, whatever a peer sends or fails to read.

use std::time::Duration;

use bytes::BufMut;
use emberwire_protocol::{Encodable, Message, RpcRequest, RpcResponse, StreamResponse};
use emberwire_transport::{Bytes, ErrorKind, TransportConf, TransportContext};
use tokio::io::AsyncWriteExt;

use crate::support::{App, pattern, raw_pipe, raw_server};

/// On a paused clock, this returns once every task has gone as far as it can.
async fn quiet() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

async fn accepted(
    conf: TransportConf,
) -> (emberwire_peers::RawPeer<tokio::io::DuplexStream>, TransportContext) {
    let (peer, pipe) = raw_pipe();
    let context = TransportContext::new(conf, App::new());
    context.accept_over(pipe, "raw").await.unwrap();
    (peer, context)
}

fn header(len: u64, type_id: u8) -> Vec<u8> {
    let mut header = Vec::new();
    header.put_u64(len);
    header.put_u8(type_id);
    header
}

#[tokio::test(start_paused = true)]
async fn buffers_follow_the_bytes_received_and_an_idle_connection_holds_none() {
    let (mut peer, context) = accepted(TransportConf::default()).await;
    peer.send(RpcRequest { request_id: 1, body: pattern(1 << 20) }).await;
    peer.next().await.unwrap();
    quiet().await;
    assert_eq!(context.buffered_bytes(), 0);

    // The peer has filled a frame of a mebibyte, so it is trusted with that much at once.
    peer.stream.write_all(&header(200 << 20, RpcRequest::ID)).await.unwrap();
    peer.stream.write_all(&[0; 1000]).await.unwrap();
    quiet().await;
    assert_eq!(context.buffered_bytes(), (1 << 20) + 21);
}

#[tokio::test(start_paused = true)]
async fn room_is_counted_as_it_is_reserved_and_is_not_reserved_on_a_peers_word() {
    let (mut peer, context) = accepted(TransportConf::default()).await;
    peer.stream.write_all(&header(200 << 20, RpcRequest::ID)).await.unwrap();
    let mut received = 9;
    for more in [1000, 100_000, 3_000_000] {
        peer.stream.write_all(&vec![0; more]).await.unwrap();
        received += more;
        quiet().await;
        let (counted, most) = (context.buffered_bytes(), (2 * received).max(64 << 10));
        assert!((received + 1..=most).contains(&counted), "{counted} for {received} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_matches_no_request_is_skipped_unbuffered() {
    let (mut peer, context) = accepted(TransportConf::default()).await;
    let download =
        Message::<Bytes>::from(StreamResponse { stream_id: "x".into(), byte_count: 4 << 20 });
    for start in [header((4 << 20) + 9, RpcResponse::ID), download.to_bytes().into()] {
        peer.stream.write_all(&start).await.unwrap();
        peer.stream.write_all(&vec![0; (4 << 20) - 1]).await.unwrap();
        quiet().await;
        assert_eq!(context.buffered_bytes(), 0);
        peer.stream.write_all(&[0]).await.unwrap();
    }
    peer.send(RpcRequest { request_id: 1, body: Bytes::from("in step") }).await;
    let echo = RpcResponse { request_id: 1, body: Bytes::from("in step") };
    assert_eq!(peer.next().await, Some(emberwire_protocol::Decoded::Message(echo.into())));
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_never_reads_cannot_make_the_server_hold_much() {
    let (mut peer, context) = accepted(TransportConf::default()).await;
    let flood = async {
        for request_id in 0..1000 {
            peer.send(RpcRequest { request_id, body: pattern(64 << 10) }).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(1), flood)
        .await
        .expect_err("the server stops reading");
    assert!((1 << 20..3 << 20).contains(&context.buffered_bytes()), "{}", context.buffered_bytes());
}

#[tokio::test(start_paused = true)]
async fn a_download_is_read_at_its_consumers_pace() {
    let (mut peer, client) = raw_server(TransportConf::default()).await;
    let call = client.stream("x");
    peer.send(StreamResponse { stream_id: "x".into(), byte_count: 1 << 40 }).await;
    let _unread = call.await.unwrap();
    let mut sent = 0;
    let pour = async {
        while sent < 64 << 20 {
            sent += peer.stream.write(&[0; 4096]).await.unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(1), pour).await.expect_err("the client stops reading");
    assert!(sent < 2 << 20, "{sent}");
}

#[tokio::test]
async fn a_frame_past_the_limit_is_refused_at_its_header() {
    let (mut peer, client) =
        raw_server(TransportConf::default().with_max_response_frame(1000)).await;
    let call = client.send_rpc("x");
    peer.stream.write_all(&header(1001, RpcResponse::ID)).await.unwrap();
    let error = call.await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    let expected =
        "raw: a frame of 1001 bytes exceeds the limit of 1000 (spark.emberwire.maxResponseFrame)";
    assert_eq!(error.to_string(), expected);
}
