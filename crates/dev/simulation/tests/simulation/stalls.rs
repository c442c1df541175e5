//! Stalls that no rule can avoid. Memory levels off, and the timeout names the cause.

use emberwire_transport::{ErrorKind, TransportClient};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::order::{BENEATH, Kind, LARGE, MEDIUM, Order, Via};
use crate::world::{
    TICK, TIMEOUT, all_succeed, in_every_mode, promptly, settle, tiny, unrestrained,
};

#[test]
fn a_peer_that_never_reads_is_dropped_after_memory_levels_off() {
    for outstanding in [0, 1] {
        in_every_mode(async |mode| {
            let (world, ours, deaf) = mode.pair(tiny(), unrestrained()).await;
            let start = Instant::now();
            deaf.input.hold_after(0);
            let mut calls = ours.flood(outstanding, &Order::rpc(1));
            calls.extend(deaf.flood(100, &Order::rpc(LARGE)));
            settle().await;
            let level = (ours.seen().entered, world.server.buffered_bytes());
            assert!((1..=BENEATH / LARGE + 2 * (outstanding + 1)).contains(&level.0), "{level:?}");
            calls.extend(deaf.flood(100, &Order::rpc(LARGE)));
            settle().await;
            assert_eq!(ours.seen().entered, level.0);
            if mode.first_accepts {
                assert_eq!(world.server.buffered_bytes(), level.1);
            }

            closes_at_the_timeout(&ours.peer, start).await;
            ours.assert_timed_out(&["a peer that does not read", "unsent answers"]);
            deaf.input.reset();
            ours.input.reset();
            assert!(promptly(join_all(calls)).await.iter().all(Result::is_err));
            world.finish([ours, deaf]).await;
        });
    }
}

#[test]
fn an_unread_download_closes_the_connection_at_the_timeout() {
    in_every_mode(async |mode| {
        let (world, ours, peer) = mode.pair(tiny(), unrestrained()).await;
        let start = Instant::now();
        let download = Order::new(Kind::Download, 0, 10 * LARGE);
        let unread = ours.send(download);
        settle().await;
        let behind = ours.send(Order::rpc(1));

        closes_at_the_timeout(&ours.peer, start).await;
        ours.assert_timed_out(&["went unread"]);
        assert_eq!(behind.await.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(unread.await.unwrap_err().kind(), ErrorKind::TimedOut);
        world.finish([ours, peer]).await;
    });
}

#[test]
fn callbacks_through_tasks_that_fill_the_budget_close_the_connection_at_the_timeout() {
    in_every_mode(async |mode| {
        let (world, ours, peer) = mode.pair(tiny(), unrestrained()).await;
        let start = Instant::now();
        let calls = peer.flood(4, &Order::rpc(1).calling(Via::Task, Order::rpc(1)));

        closes_at_the_timeout(&ours.peer, start).await;
        ours.assert_timed_out(&["running handlers"]);
        for outcome in promptly(join_all(calls)).await {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::ConnectionLost);
        }
        assert_eq!(ours.seen().entered, 2);
        let errors = world.take_errors();
        assert_eq!(errors.iter().filter(|error| error.kind() == ErrorKind::TimedOut).count(), 2);
        world.finish([ours, peer]).await;
    });
}

#[test]
fn an_end_paused_by_unsent_answers_resumes_when_it_awaits_as_many() {
    in_every_mode(async |mode| {
        let conf = tiny().with_max_requests_in_flight(10).with_max_queued_request_bytes(MEDIUM);
        let (world, ours, deaf) = mode.pair(conf, unrestrained()).await;
        deaf.input.hold_after(0);
        let mut calls = deaf.flood(30, &Order::rpc(LARGE));
        settle().await;
        let paused_at = ours.seen().entered;

        calls.extend(ours.flood(10, &Order::rpc(1)));
        settle().await;
        let resumed = ours.seen().entered - paused_at;
        assert!((9..=11).contains(&resumed), "{resumed} more after {paused_at}");
        deaf.input.release();
        all_succeed(calls).await;
        world.finish_healthy([ours, deaf]).await;
    });
}

async fn closes_at_the_timeout(peer: &TransportClient, start: Instant) {
    peer.closed().await;
    assert!((TIMEOUT..TIMEOUT + TICK).contains(&start.elapsed()), "{:?}", start.elapsed());
}
