//! Every request ends exactly once.

use std::time::Duration;

use emberwire_protocol::{ChunkFetchSuccess, MergedBlockMetaSuccess, RpcResponse};
use emberwire_transport::{Bytes, ErrorKind, TransportConf};

use crate::support::{Pair, block, download, pattern, raw_server};

#[tokio::test]
async fn bodies_of_every_size_come_back_whole() {
    let pair = Pair::new().await;
    for len in [0, 1, 16_362, 16_363, 16_384, 65_536, 262_145, 3 << 20, 70_000] {
        let bytes = pattern(len);
        assert_eq!(pair.client.send_rpc(bytes.clone()).await.unwrap(), bytes);
        assert_eq!(pair.client.fetch_chunk(0, len as i32).await.unwrap(), bytes);
        assert_eq!(download(pair.client.stream(len.to_string())).await.unwrap(), bytes);
        assert_eq!(pair.client.upload_stream("", bytes.clone()).await.unwrap(), bytes);
    }
    let meta = pair.client.merged_block_meta(block("app")).await.unwrap();
    assert_eq!((meta.num_chunks, meta.bitmaps), (3, "app".into()));
}

#[tokio::test]
async fn a_request_that_the_handler_does_not_support_gets_a_failure() {
    let pair = Pair::new().await;
    let client = pair.app.peers.lock()[0].clone();
    let errors = [
        client.send_rpc("x").await.unwrap_err(),
        client.fetch_chunk(1, 0).await.unwrap_err(),
        client.stream("x").await.unwrap_err(),
        client.merged_block_meta(block("x")).await.unwrap_err(),
        client.upload_stream("x", "body").await.unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Remote && !error.is_retryable()));
    assert_eq!(errors[2].remote_message(), Some("Stream 'x' was not found."));
}

#[tokio::test]
async fn fetching_one_chunk_twice_answers_both_callers() {
    let (mut peer, client) = raw_server(TransportConf::default()).await;
    let (first, second) = (client.fetch_chunk(7, 0), client.fetch_chunk(7, 0));
    for body in ["first", "second"] {
        peer.send(ChunkFetchSuccess { stream_id: 7, chunk_index: 0, body: Bytes::from(body) })
            .await;
    }
    assert_eq!((first.await.unwrap(), second.await.unwrap()), ("first".into(), "second".into()));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_one_request_and_nothing_is_resent() {
    let (mut peer, client) = raw_server(TransportConf::default()).await;
    let error = client.send_rpc_timeout("late", Duration::from_secs(1)).await.unwrap_err();
    assert_eq!((error.kind(), error.peer()), (ErrorKind::TimedOut, "raw"));

    let next = client.send_rpc("next");
    for expected in ["late", "next"] {
        let emberwire_protocol::RpcRequest { request_id, body } = peer.rpc().await;
        assert_eq!(body, expected);
        peer.send(RpcResponse { request_id, body }).await;
    }
    assert_eq!(next.await.unwrap(), "next");
}

#[tokio::test]
async fn a_lost_connection_ends_sent_waiting_and_later_requests() {
    let (mut peer, client) =
        raw_server(TransportConf::default().with_max_requests_in_flight(1)).await;
    let (sent, waiting) = (client.send_rpc("sent"), client.stream("waiting"));
    peer.rpc().await;
    drop(peer);
    for error in [
        sent.await.unwrap_err(),
        waiting.await.unwrap_err(),
        client.send("later").await.unwrap_err(),
    ] {
        assert!(error.kind() == ErrorKind::ConnectionLost && error.is_retryable(), "{error:?}");
    }
    assert!(client.finish().await.is_err() && !client.is_active());
}

#[tokio::test]
async fn an_answer_of_the_wrong_type_is_a_protocol_error() {
    let (mut peer, client) = raw_server(TransportConf::default()).await;
    let call = client.send_rpc("x");
    let request_id = peer.rpc().await.request_id;
    peer.send(MergedBlockMetaSuccess { request_id, num_chunks: 0, body: Bytes::new() }).await;
    assert_eq!(call.await.unwrap_err().kind(), ErrorKind::Protocol);
}

#[test]
fn stopping_the_runtime_ends_its_requests() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let first = runtime();
    let (_peer, client) = first.block_on(raw_server(TransportConf::default()));
    let call = client.send_rpc("x");
    drop(first);
    assert_eq!(runtime().block_on(call).unwrap_err().kind(), ErrorKind::Closed);
}
