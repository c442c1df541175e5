//! Dropping a future is safe.

use emberwire_protocol::{Decoded, RpcResponse};
use emberwire_transport::{ErrorKind, TransportConf, Upload};
use tokio::io::AsyncReadExt;

use crate::support::{Pair, download, pattern, raw_server};

#[tokio::test(start_paused = true)]
async fn a_call_dropped_in_mid_frame_is_still_sent_whole() {
    let (mut peer, client) = raw_server(TransportConf::default()).await;
    let torn = client.send_rpc_timeout(pattern(100_000), std::time::Duration::from_secs(1));
    assert_eq!(torn.await.unwrap_err().kind(), ErrorKind::TimedOut);
    let _next = client.send_rpc("next");
    assert_eq!(peer.rpc().await.body, pattern(100_000));
    assert_eq!(peer.rpc().await.body, "next");
}

#[tokio::test]
async fn a_call_dropped_while_it_waits_for_room_is_never_sent() {
    let (mut peer, client) =
        raw_server(TransportConf::default().with_max_requests_in_flight(1)).await;
    let (_first, second, _third) =
        (client.send_rpc("1"), client.send_rpc("2"), client.send_rpc("3"));
    drop(second);
    let emberwire_protocol::RpcRequest { request_id, body } = peer.rpc().await;
    peer.send(RpcResponse { request_id, body }).await;
    assert_eq!(peer.rpc().await.body, "3");
}

#[tokio::test]
async fn dropped_downloads_are_drained_and_shift_no_answer() {
    let pair = Pair::new().await;
    drop(pair.client.stream("5000000"));
    let (half_read, kept) = (pair.client.stream("6000000"), pair.client.stream("7"));
    let mut start = [0; 300];
    half_read.await.unwrap().read_exact(&mut start).await.unwrap();
    assert_eq!(start[..], pattern(300));
    assert_eq!(download(kept).await.unwrap(), pattern(7));
}

#[tokio::test]
async fn an_upload_that_ends_short_closes_the_connection_unpadded() {
    let (mut peer, client) = raw_server(TransportConf::default()).await;
    let error = client.upload_stream("", Upload::from_reader(&b"abc"[..], 10)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Source);
    assert!(error.to_string().contains("7 bytes short"), "{error}");
    assert!(matches!(peer.next().await, Some(Decoded::Message(_))));
    assert_eq!(peer.next().await, Some(Decoded::Body("abc".into())));
    assert_eq!(peer.next().await, None);
}

#[tokio::test]
async fn an_upload_takes_only_its_length_from_a_reader() {
    let pair = Pair::new().await;
    let upload = Upload::from_reader(tokio::io::repeat(7), 600_000);
    assert_eq!(pair.client.upload_stream("", upload).await.unwrap(), vec![7; 600_000]);
    assert_eq!(pair.client.send_rpc("next").await.unwrap(), "next");
}

#[tokio::test]
async fn the_connection_lives_as_long_as_a_call_or_a_download() {
    let Pair { app, client, server: _server, .. } = Pair::new().await;
    let call = client.stream("5000000");
    drop(client);
    assert_eq!(download(call).await.unwrap(), pattern(5_000_000));
    app.seen("inactive").await;
}

#[tokio::test]
async fn aborting_ends_an_endless_upload() {
    let pair = Pair::new().await;
    let (_writer, stalled) = tokio::io::duplex(1);
    let upload = pair.client.upload_stream("endless", Upload::from_reader(stalled, 1 << 60));
    pair.app.seen("upload endless").await;
    pair.client.abort();
    assert_eq!(upload.await.unwrap_err().kind(), ErrorKind::Closed);
    pair.app.seen("cut endless").await;
}
