//! Traffic that makes both ends want to stop reading. All of it must get through.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::task::yield_now;
use tokio::time::Instant;

use crate::order::{BENEATH, Kind, LARGE, MEDIUM, Order};
use crate::world::{
    TICK, TIMEOUT, all_succeed, exchange, in_every_mode, settle, tiny, unrestrained,
};

#[test]
fn both_ends_flood_rpcs_with_large_answers() {
    for windows in [(1, 1), (4, 4), (1, 8)] {
        in_every_mode(async |mode| {
            let conf = |window| tiny().with_max_requests_in_flight(window);
            let (world, a, b) = mode.pair(conf(windows.0), conf(windows.1)).await;
            let orders = [Order::rpc(LARGE), Order::rpc(MEDIUM), Order::rpc(LARGE).taking(TICK)];
            exchange(&a, &b, &vec![orders; 3].concat()).await;
            world.finish_healthy([a, b]).await;
        });
    }
}

#[test]
fn both_ends_upload_behind_a_large_answer() {
    in_every_mode(async |mode| {
        let (world, a, b) = mode.pair(tiny(), tiny()).await;
        for kind in [Kind::Upload, Kind::UploadFromReader] {
            exchange(&a, &b, &[Order::rpc(2 * LARGE), Order::new(kind, 2 * LARGE, 1)]).await;
        }
        world.finish_healthy([a, b]).await;
    });
}

/// Here, ends that paused whenever their queue of answers was full would deadlock.
#[test]
fn both_ends_read_on_while_their_answers_are_stuck() {
    in_every_mode(async |mode| {
        let conf = tiny().with_max_requests_in_flight(4).with_max_queued_request_bytes(LARGE);
        let (world, a, b) = mode.pair(conf.clone(), conf).await;
        // The first answer blocks the writer, and the second fills the queue.
        let (first, second) = (Order::rpc(BENEATH + LARGE), Order::rpc(MEDIUM));
        exchange(&a, &b, &[first, second, Order::rpc(1), Order::new(Kind::Upload, LARGE, 1)]).await;
        world.finish_healthy([a, b]).await;
    });
}

#[test]
fn both_ends_only_upload() {
    in_every_mode(async |mode| {
        let (world, a, b) = mode.pair(tiny(), tiny()).await;
        let orders = [Kind::Upload, Kind::UploadFromReader].map(|kind| Order::new(kind, LARGE, 1));
        exchange(&a, &b, &vec![orders; 3].concat()).await;
        world.finish_healthy([a, b]).await;
    });
}

#[test]
fn one_way_floods_arrive_whole_and_in_order() {
    let alone = [Order::one_way(0), Order::one_way(MEDIUM).taking(TICK), Order::one_way(100)];
    let mixed = [Order::one_way(MEDIUM), Order::rpc(LARGE), Order::one_way(0).taking(TICK)];
    for orders in [vec![alone; 20].concat(), vec![mixed; 6].concat()] {
        in_every_mode(async |mode| {
            let (world, a, b) = mode.pair(tiny(), tiny()).await;
            exchange(&a, &b, &orders).await;
            settle().await;
            assert_eq!([a.seen().entered, b.seen().entered], [orders.len(); 2]);
            world.finish_healthy([a, b]).await;
        });
    }
}

#[test]
fn one_way_messages_queued_before_a_close_reach_a_slow_handler() {
    in_every_mode(async |mode| {
        let (world, slow, closer) = mode.pair(tiny(), unrestrained()).await;
        let unanswered = closer.flood(5, &Order::rpc(MEDIUM).taking(Duration::from_secs(5)));
        all_succeed(closer.flood(20, &Order::one_way(100).taking(Duration::from_secs(5)))).await;
        closer.peer.close();
        settle().await;
        assert_eq!(slow.seen().entered, unanswered.len() + 20);
        world.finish([slow, closer]).await;
    });
}

#[test]
fn a_slow_handler_pauses_a_one_way_flood_and_keeps_the_connection() {
    in_every_mode(async |mode| {
        let (world, slow, flooder) = mode.pair(tiny(), unrestrained()).await;
        let start = Instant::now();
        let flood = flooder.flood(100, &Order::one_way(100).taking(TIMEOUT / 22));
        slow.send(Order::rpc(1)).await.unwrap();
        assert!(start.elapsed() > 2 * TIMEOUT, "the answer was not behind the flood");
        assert_eq!((slow.seen().entered, slow.seen().most_running), (100, 2));
        all_succeed(flood).await;
        world.finish_healthy([slow, flooder]).await;
    });
}

#[test]
fn both_ends_download_with_slow_consumers() {
    in_every_mode(async |mode| {
        let (world, a, b) = mode.pair(tiny(), tiny()).await;
        let download = Order::new(Kind::Download, 0, 2 * LARGE).paced(TICK);
        exchange(&a, &b, &vec![[download, Order::new(Kind::Chunk, 0, MEDIUM)]; 3].concat()).await;
        world.finish_healthy([a, b]).await;
    });
}

#[test]
fn both_ends_keep_dropping_calls() {
    in_every_mode(async |mode| {
        let (world, a, b) = mode.pair(tiny(), tiny()).await;
        for round in 0..8 {
            let calls = [&a, &b].map(|end| end.flood(3, &Order::rpc(MEDIUM)));
            for _ in 0..3 * round {
                yield_now().await;
            }
            drop(calls);
        }
        exchange(&a, &b, &[Order::rpc(LARGE)]).await;
        assert!(a.seen().entered > 3 && b.seen().entered > 3, "no dropped call was sent");
        world.finish_healthy([a, b]).await;
    });
}

#[test]
fn a_peer_without_a_window_is_served_in_bounded_memory() {
    in_every_mode(async |mode| {
        let (world, ours, flooder) = mode.pair(tiny(), unrestrained()).await;
        let awaited = ours.send(Order::rpc(1).taking(Duration::from_secs(60)));
        let flood = flooder.flood(200, &Order::new(Kind::Rpc, 100, 1000).taking(TICK));
        all_succeed([awaited, Box::pin(async { try_join_all(flood).await.map(drop) })]).await;
        assert_eq!((ours.seen().entered, ours.seen().most_running), (200, 2));
        if mode.first_accepts {
            assert!(world.most_buffered() < 64 << 10, "{} bytes", world.most_buffered());
        }
        world.finish_healthy([ours, flooder]).await;
    });
}
