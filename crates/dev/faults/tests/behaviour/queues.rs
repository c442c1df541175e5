//! Limits that make a peer or a caller wait. Nothing is lost once there is room again.

use std::time::Duration;

use emberwire_faults::{
    PIPE, Probe, RawPeer, assert_fails, caller, join, promptly, rpc, secured, settle,
};
use emberwire_protocol::{ChunkFetchRequest, Request, Response, RpcResponse};
use emberwire_transport::{Bytes, ErrorKind, TransportConf};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

fn conf() -> TransportConf {
    TransportConf::default()
}

#[tokio::test(start_paused = true)]
async fn unread_answers_pause_the_requests_behind_them() {
    let (limit, size, count) = (100_000, 1000, 2000);
    let (probe, context) = Probe::context(conf().with_max_queued_answer_bytes(limit));
    let (near, far) = tokio::io::duplex(PIPE);
    context.accept_over(far, "mock").await.unwrap();
    let (answers, mut requests) = tokio::io::split(near);
    let wire: Vec<_> = (0..count).flat_map(|id| rpc(id, vec![0; size])).collect();
    let sender = tokio::spawn(async move { requests.write_all(&wire).await.unwrap() });
    settle().await;

    // The answers are in the queue, in the batch that is being written, and in the pipe.
    let taken = probe.rpcs() * size;
    assert!((limit..2 * (limit + size) + PIPE).contains(&taken), "{taken} bytes were taken");
    assert!(!sender.is_finished());

    let mut mock = RawPeer::new(tokio::io::join(answers, tokio::io::sink()));
    for id in 0..count {
        assert!(matches!(mock.response().await, Response::RpcResponse(m) if m.request_id == id));
    }
}

#[tokio::test(start_paused = true)]
async fn unread_chunks_pause_the_requests_behind_them() {
    let (probe, context) = Probe::context(conf().with_max_queued_answer_bytes(10 * PIPE));
    let stream_id = probe.offer(vec![0; PIPE]);
    let mut mock = RawPeer::calling(&context);
    for chunk_index in 0..200 {
        mock.send(ChunkFetchRequest { stream_id, chunk_index }).await;
    }
    settle().await;
    // The batch that is being written holds four more.
    assert!((10..=14).contains(&probe.sending()), "{} are queued", probe.sending());

    for index in 0..200 {
        let answer = mock.response().await;
        assert!(matches!(answer, Response::ChunkFetchSuccess(m) if m.chunk_index == index));
    }
}

#[tokio::test(start_paused = true)]
async fn running_handlers_pause_the_requests_behind_them() {
    let each = rpc(0, "wait").len() + 4096;
    let (probe, server) = Probe::context(conf().with_max_handler_bytes(5 * each));
    let client = join(&caller(conf()), &server).await;
    let calls = join_all((0..100).map(|_| client.send_rpc("wait")));
    settle().await;
    assert_eq!(probe.rpcs(), 5);

    probe.release();
    assert!(promptly(calls).await.into_iter().all(|answer| answer.unwrap() == "released"));
}

#[tokio::test(start_paused = true)]
async fn calls_past_the_limit_in_flight_wait_for_an_answer() {
    let (mut mock, client) = RawPeer::serving(&caller(conf().with_max_requests_in_flight(2))).await;
    let _calls = ["a", "b", "c"].map(|body| client.send_rpc(body));
    let request_id = mock.rpc().await.request_id;
    mock.rpc().await;
    settle().await;
    assert_eq!(mock.message().now_or_never(), None);

    mock.send(RpcResponse { request_id, body: Default::default() }).await;
    assert_eq!(mock.rpc().await.body, "c");
}

#[tokio::test(start_paused = true)]
async fn messages_past_the_limit_on_queued_bytes_wait_for_the_peer_to_read() {
    let (limit, size) = (50_000, 10_000);
    let context = caller(conf().with_max_queued_request_bytes(limit));
    let (mut mock, client) = RawPeer::serving(&context).await;
    let mut sends: Vec<_> = (0..100).map(|n| client.send(vec![n; size])).collect();
    settle().await;
    sends.retain_mut(|send| send.now_or_never().is_none());
    let queued = (100 - sends.len()) * size;
    assert!((limit..=2 * (limit + size) + PIPE).contains(&queued), "{queued} bytes were queued");

    for n in 0..100 {
        assert!(matches!(mock.request().await, Request::OneWayMessage(m) if m.body[0] == n));
    }
}

#[tokio::test(start_paused = true)]
async fn large_requests_go_one_by_one_at_the_servers_budget() {
    let (size, budget, peers) = (1 << 20, 4 << 20, 20);
    let (probe, server) = Probe::context(conf().with_max_server_bytes(budget));
    let mut calls = Vec::new();
    for _ in 0..peers {
        let client = join(&caller(conf()), &server).await;
        calls.push(client.send_rpc([&b"wait"[..], &vec![0; size]].concat()));
    }
    settle().await;
    let held = server.buffered_bytes();
    assert!((budget / 2..budget + peers * PIPE).contains(&held), "{held} bytes are held");

    let small = join(&caller(conf()), &server).await.send_rpc("small");
    assert_eq!(promptly(small).await.unwrap(), "small");
    probe.release();
    assert!(promptly(join_all(calls)).await.into_iter().all(|answer| answer.is_ok()));
    settle().await;
    assert_eq!(server.buffered_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn half_a_frame_holds_the_budget_only_until_its_timeout() {
    let timeout = Duration::from_secs(10);
    let (probe, server) =
        Probe::context(conf().with_max_server_bytes(1 << 20).with_connection_timeout(timeout));
    let mut stalled = RawPeer::calling(&server);
    stalled.write(&rpc(1, vec![0; 4 << 20])[..2 << 20]).await;
    sleep(timeout / 2).await;

    let client = join(&caller(conf()), &server).await;
    assert_eq!(promptly(client.send_rpc(vec![0; 1 << 20])).await.unwrap().len(), 1 << 20);
    assert_fails(probe.next_error().await, ErrorKind::TimedOut, &["middle of a message"]);
}

#[tokio::test(start_paused = true)]
async fn hanging_up_on_a_running_handler_does_not_get_around_the_budget() {
    let (size, budget) = (1 << 20, 4 << 20);
    let (probe, server) = Probe::context(conf().with_max_server_bytes(budget));
    let request = rpc(1, [&b"wait"[..], &vec![0; size]].concat());
    for _ in 0..20 {
        let (mut mock, request) = (RawPeer::calling(&server), request.clone());
        tokio::spawn(async move { mock.write(&request).await });
        settle().await;
    }
    let held = server.buffered_bytes();
    assert!(held < budget + 20 * PIPE, "{held} bytes are held");

    probe.release();
    settle().await;
    assert_eq!((probe.rpcs(), server.buffered_bytes()), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn a_cipher_reads_no_further_past_a_spent_budget() {
    let (budget, peers) = (1 << 20, 50);
    let aes = [("spark.network.crypto.enabled", "true")];
    let server = secured(Probe::context(conf().with_max_server_bytes(budget)).1, &aes);
    let request = Bytes::from([&b"wait"[..], &vec![0; budget / 2]].concat());
    let mut calls = Vec::new();
    for _ in 0..peers {
        let (near, far) = tokio::io::duplex(budget);
        let (client, _) =
            tokio::join!(server.connect_over(near, "a"), server.accept_over(far, "b"));
        calls.push(client.unwrap().send_rpc(request.clone()));
        settle().await;
    }
    let held = server.buffered_bytes();
    assert!(held < budget + peers * (64 << 10), "{held} bytes are held");
}
