//! A bad peer cannot flood the log.

use std::time::Duration;

use emberwire_faults::{
    Log, Probe, RawPeer, assert_mentions, caller, join, listen, rpc, secured, until,
};
use emberwire_protocol::{RpcResponse, StreamFailure};
use emberwire_transport::TransportConf;

const LINES_PER_PERIOD: usize = 10;

#[tokio::test(start_paused = true)]
async fn bad_connections_get_a_few_lines_and_the_rest_are_counted() {
    let (log, context) = (Log::capture(), Probe::context(TransportConf::default()).1);
    let offend = async || {
        let mut stranger = RawPeer::calling(&context);
        stranger.write(b"\x1b[2J\r\nforged line").await;
        stranger.rest().await;
    };
    for _ in 0..1000 {
        offend().await;
    }
    let lines = log.take();
    assert_eq!(lines.len(), LINES_PER_PERIOD);
    assert!(!lines.concat().contains(char::is_control), "{lines:?}");

    tokio::time::sleep(Duration::from_secs(10)).await;
    offend().await;
    assert_mentions(&log.take()[0], &["990 warnings"]);
}

#[tokio::test(start_paused = true)]
async fn failed_requests_and_stray_answers_log_next_to_nothing() {
    let (log, context) = (Log::capture(), Probe::context(TransportConf::default()).1);
    let client = join(&caller(TransportConf::default()), &context).await;
    let mut stray = RawPeer::calling(&context);
    for id in 0..500 {
        client.send("fail").await.unwrap();
        client.send_rpc("fail").await.unwrap_err();
        client.fetch_chunk(id, 0).await.unwrap_err();
        client.stream("none").await.unwrap_err();
        stray.send(RpcResponse { request_id: id, body: Default::default() }).await;
        stray.send(StreamFailure { stream_id: "a".into(), error: "stray".into() }).await;
    }
    let lines = log.take();
    assert_eq!(lines.len(), LINES_PER_PERIOD);
    lines.iter().for_each(|line| assert_mentions(line, &["one-way message"]));
}

#[tokio::test]
async fn failed_logins_share_the_limit() {
    let log = Log::capture();
    let aes = [("spark.network.crypto.enabled", "true")];
    let server = listen(&secured(Probe::context(TransportConf::default()).1, &aes)).await;
    let start = std::time::Instant::now();
    for attempt in 0..100 {
        let mut stranger = RawPeer::dial(&server).await;
        let tag = [0xea, 0xfb, 0][attempt % 3];
        stranger.write(&rpc(1, [&[tag][..], &[0; 12]].concat())).await;
        stranger.response().await;
    }
    until(|| server.stats().connection_errors == 100).await;
    let (lines, periods) = (log.take().len(), 1 + start.elapsed().as_secs() as usize / 10);
    assert!((1..=periods * (LINES_PER_PERIOD + 1)).contains(&lines), "{lines} lines");
}
