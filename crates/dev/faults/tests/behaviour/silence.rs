//! Peers that keep the connection open, but stop speaking or reading.

use std::time::Duration;

use emberwire_faults::{PIPE, Probe, RawPeer, assert_fails, caller, join, promptly, rpc, settle};
use emberwire_protocol::{
    ChunkFetchRequest, Decoded, Encodable, Message, Request, RpcResponse, StreamResponse,
    UploadStream,
};
use emberwire_transport::{Bytes, ErrorKind, TransportConf, Upload};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

const TIMEOUT: Duration = Duration::from_secs(1);
const PEER_AND_SETTING: &[&str] = &["mock", "1s", "spark.network.timeout"];

fn impatient() -> TransportConf {
    TransportConf::default().with_connection_timeout(TIMEOUT)
}

#[track_caller]
fn assert_one_timeout_since(start: Instant) {
    let waited = start.elapsed();
    assert!((TIMEOUT..TIMEOUT + TIMEOUT / 50).contains(&waited), "it took {waited:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_fails_every_request_at_the_deadline() {
    let (_mock, client) = RawPeer::serving(&caller(impatient())).await;
    // The deadline counts from the requests, not from the connect.
    sleep(TIMEOUT * 7 / 10).await;
    let start = Instant::now();
    let (rpc, chunk, stream) = (client.send_rpc("a"), client.fetch_chunk(1, 0), client.stream("a"));
    let upload = client.upload_stream("a", Bytes::from("body"));

    assert_fails(promptly(rpc).await, ErrorKind::TimedOut, PEER_AND_SETTING);
    assert_fails(promptly(chunk).await, ErrorKind::TimedOut, PEER_AND_SETTING);
    assert_fails(promptly(stream).await, ErrorKind::TimedOut, PEER_AND_SETTING);
    assert_fails(promptly(upload).await, ErrorKind::TimedOut, PEER_AND_SETTING);
    assert_one_timeout_since(start);
    assert!(!client.is_active());
}

#[tokio::test(start_paused = true)]
async fn further_calls_do_not_keep_a_stopped_server_alive() {
    let (_stopped, client) = RawPeer::serving(&caller(impatient())).await;
    let (start, first) = (Instant::now(), client.send_rpc("first"));
    let caller = client.clone();
    tokio::spawn(async move {
        while caller.is_active() {
            sleep(TIMEOUT / 3).await;
            drop((caller.send_rpc("another"), caller.send("one way")));
        }
    });
    assert_fails(promptly(first).await, ErrorKind::TimedOut, PEER_AND_SETTING);
    assert_one_timeout_since(start);
}

#[tokio::test(start_paused = true)]
async fn an_upload_may_take_longer_than_the_timeout() {
    let client = join(&caller(impatient()), &Probe::context(impatient()).1).await;
    let (mut source, reader) = tokio::io::duplex(1);
    let upload = client.upload_stream("", Upload::from_reader(reader, 10));
    for _ in 0..10 {
        sleep(TIMEOUT * 9 / 10).await;
        source.write_u8(0).await.unwrap();
    }
    assert_eq!(upload.await.unwrap(), "10");

    // The same if it is the receiver that is slow.
    let (mut mock, client) = RawPeer::serving(&caller(impatient())).await;
    let upload = client.upload_stream("", vec![0; 8 * PIPE]);
    let Request::UploadStream(head) = mock.request().await else { panic!("no upload") };
    let mut received = 0;
    while received < 8 * PIPE {
        sleep(TIMEOUT * 4 / 10).await;
        let Some(Decoded::Body(piece)) = mock.next().await else { panic!("it was cut off") };
        received += piece.len();
    }
    mock.send(RpcResponse { request_id: head.request_id, body: Bytes::from("all") }).await;
    assert_eq!(upload.await.unwrap(), "all");
}

#[tokio::test(start_paused = true)]
async fn a_download_that_stops_halfway_counts_as_pending() {
    let (mut mock, client) = RawPeer::serving(&caller(impatient())).await;
    let download = client.stream("a");
    mock.request().await;
    mock.send(StreamResponse { stream_id: "a".into(), byte_count: 100 }).await;
    mock.write(&[0; 50]).await;
    let start = Instant::now();

    let body = promptly(download.await.unwrap().into_bytes()).await;
    assert_fails(body, ErrorKind::TimedOut, PEER_AND_SETTING);
    assert_one_timeout_since(start);
}

#[tokio::test(start_paused = true)]
async fn answers_that_trickle_in_outlive_the_timeout() {
    let (mut mock, client) = RawPeer::serving(&caller(impatient())).await;
    let (download, call) = (client.stream("a"), client.send_rpc("b"));
    mock.request().await;
    let request_id = mock.rpc().await.request_id;
    let head: Message = StreamResponse { stream_id: "a".into(), byte_count: 6 }.into();
    let answer = RpcResponse { request_id, body: Bytes::from("late") };
    let wire = [head.to_bytes(), "slowly".into(), Message::from(answer).to_bytes()];
    for byte in wire.concat() {
        sleep(TIMEOUT * 9 / 10).await;
        mock.write(&[byte]).await;
    }

    assert_eq!(download.await.unwrap().into_bytes().await.unwrap(), "slowly");
    assert_eq!(call.await.unwrap(), "late");
}

#[tokio::test]
async fn a_connection_that_timed_out_leaves_the_pool() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, factory) = (listener.local_addr().unwrap(), caller(impatient()).client_factory());
    let first = factory.client(address).await.unwrap();
    let mut mock = RawPeer::new(listener.accept().await.unwrap().0);
    tokio::time::pause();
    assert_fails(first.send_rpc("a").await, ErrorKind::TimedOut, &[&address.to_string()]);
    tokio::time::resume();

    mock.rest().await;
    let second = factory.client(address).await.unwrap();
    assert!(second.is_active() && second.id() != first.id());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stalls_within_a_message_is_dropped() {
    let (probe, context) = Probe::context(impatient());
    let (small, large) = (rpc(1, "hello"), rpc(1, vec![0; 1 << 20]));
    let upload = UploadStream { request_id: 1, meta: Bytes::new(), body_byte_count: 1 };
    let upload = Message::<Bytes>::from(upload).to_bytes();
    for part in [&small[..1], &small[..12], &large[..500_000], &upload[..]] {
        let mut mock = RawPeer::calling(&context);
        mock.write(part).await;
        let start = Instant::now();
        assert_eq!(mock.rest().await, "");
        assert_one_timeout_since(start);
        assert_fails(probe.next_error().await, ErrorKind::TimedOut, &["middle of a message"]);
    }
    settle().await;
    assert_eq!(context.buffered_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_reading_is_dropped_though_it_keeps_asking() {
    let (probe, context) = Probe::context(impatient());
    let stream_id = probe.offer(vec![0; 2 * PIPE]);
    let ask = Message::<Bytes>::from(ChunkFetchRequest { stream_id, chunk_index: 0 }).to_bytes();
    let mut mock = RawPeer::calling(&context);
    let start = Instant::now();
    promptly(async {
        while mock.try_write(&ask).await {
            sleep(TIMEOUT / 100).await;
        }
    })
    .await;

    assert_one_timeout_since(start);
    assert_fails(probe.next_error().await, ErrorKind::TimedOut, &["does not read"]);
    assert_eq!((probe.sending(), context.buffered_bytes()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_slowly_is_kept() {
    let (probe, context) = Probe::context(impatient().with_max_queued_answer_bytes(PIPE));
    let stream_id = probe.offer(vec![0; PIPE]);
    let mut mock = RawPeer::calling(&context);
    for chunk_index in 0..50 {
        mock.send(ChunkFetchRequest { stream_id, chunk_index }).await;
    }
    for _ in 0..50 {
        sleep(TIMEOUT * 4 / 10).await;
        assert_eq!(mock.message().await.unwrap().into_body().unwrap().len(), PIPE);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed_only_if_that_is_asked_for() {
    let (probe, keeping) = Probe::context(impatient());
    let _kept = RawPeer::calling(&keeping);
    let (_, closing) = Probe::context(impatient().with_close_idle_connections(true));
    let start = Instant::now();
    RawPeer::calling(&closing).rest().await;
    assert_one_timeout_since(start);

    sleep(TIMEOUT * 100).await;
    assert_eq!(probe.ended(), 0);
}
