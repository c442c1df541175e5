//! Handlers are entered in arrival order, and transfers leave in request order.

use emberwire_transport::TransportConf;
use futures_util::FutureExt;

use crate::support::{Pair, block, download, pattern};

#[tokio::test(flavor = "multi_thread")]
async fn calls_of_every_type_are_handled_in_the_order_they_were_made() {
    // With a window of 1, most calls have to wait for room.
    for window in [1, 4096] {
        let pair = Pair::with(TransportConf::default().with_max_requests_in_flight(window)).await;
        let (client, mut expected, mut calls) = (&pair.client, Vec::new(), Vec::new());
        for i in 0..200 {
            calls.extend([
                client.send(format!("a{i}")).boxed(),
                client.send_rpc(format!("b{i}")).map(|r| r.map(drop)).boxed(),
                client.fetch_chunk(0, i).map(|r| r.map(drop)).boxed(),
                client.upload_stream(format!("c{i}"), "body").map(|r| r.map(drop)).boxed(),
                client.stream(i.to_string()).map(|r| r.map(drop)).boxed(),
                client.merged_block_meta(block(&format!("d{i}"))).map(|r| r.map(drop)).boxed(),
            ]);
            let kinds = ["rpc a", "rpc b", "chunk ", "upload c", "stream ", "meta d"];
            expected.extend(kinds.map(|kind| format!("{kind}{i}")));
        }
        for call in calls.into_iter().rev() {
            call.await.unwrap();
        }
        let mut events = pair.app.events();
        events.retain(|event| event != "active" && !event.starts_with("sen"));
        assert_eq!(events, expected);
    }
}

#[tokio::test]
async fn a_suspended_handler_does_not_hold_up_later_ones() {
    let pair = Pair::new().await;
    let slow = pair.client.send_rpc("wait");
    assert_eq!(pair.client.send_rpc("quick").await.unwrap(), "quick");
    pair.app.gate.add_permits(1);
    assert_eq!(slow.await.unwrap(), "wait");
}

#[tokio::test]
async fn a_slow_transfer_holds_up_later_transfers_but_no_rpc() {
    let pair = Pair::new().await;
    let (slow, failing) = (pair.client.stream("slow"), pair.client.stream("secret"));
    let (quick, mut chunk) = (pair.client.stream("5"), pair.client.fetch_chunk(0, 9));
    pair.client.send_rpc("past them").await.unwrap();
    assert!((&mut chunk).now_or_never().is_none());

    pair.app.gate.add_permits(1);
    assert_eq!(download(slow).await.unwrap(), "at last");
    assert_eq!(failing.await.unwrap_err().remote_message(), Some("not for you"));
    assert_eq!(download(quick).await.unwrap(), pattern(5));
    assert_eq!(chunk.await.unwrap(), pattern(9));
}

#[tokio::test]
async fn the_handler_hears_of_the_connection_before_and_after_its_requests() {
    let pair = Pair::new().await;
    pair.client.send("last words").await.unwrap();
    pair.client.finish().await.unwrap();
    pair.app.seen("inactive").await;
    assert_eq!(pair.app.events(), ["active", "rpc last words", "inactive"]);
}
