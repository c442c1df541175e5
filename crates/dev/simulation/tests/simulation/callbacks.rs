//! Handlers that call the peer whose request they are handling.

use crate::order::{Kind, LARGE, MEDIUM, Order, Via};
use crate::world::{HANDLER, TICK, all_succeed, exchange, in_every_mode, settle, tiny};

#[test]
fn callbacks_skip_a_full_window() {
    in_every_mode(async |mode| {
        let conf = tiny().with_max_requests_in_flight(1);
        let (world, a, b) = mode.pair(conf.clone(), conf).await;
        exchange(&a, &b, &[Order::rpc(LARGE).calling(Via::Handler, Order::rpc(LARGE))]).await;
        assert_eq!((a.seen().entered, b.seen().entered), (2, 2));
        world.finish_healthy([a, b]).await;
    });
}

#[test]
fn nested_callbacks_fit_a_budget_of_depth_times_window_plus_one() {
    nest(1, |refusals| refusals == 0);
}

#[test]
fn nested_callbacks_are_refused_without_a_hang_in_a_smaller_budget() {
    nest(0, |refusals| refusals > 0);
}

fn nest(spare_handlers: usize, is_expected: fn(usize) -> bool) {
    for (depth, window) in [(1, 1), (1, 3), (2, 1), (2, 2), (3, 1), (3, 3)] {
        in_every_mode(async |mode| {
            // The whole window must leave at once, before callbacks can take its slots.
            let conf = tiny()
                .with_max_queued_request_bytes(MEDIUM)
                .with_max_requests_in_flight(window)
                .with_max_handler_bytes((depth * window + spare_handlers) * HANDLER);
            let (world, a, b) = mode.pair(conf.clone(), conf).await;
            let order = (0..depth).fold(Order::rpc(100).taking(TICK), |inner, _| {
                Order::rpc(100).calling(Via::Handler, inner)
            });
            exchange(&a, &b, &vec![order; 2 * window]).await;
            let refusals = world.take_refusals();
            assert!(is_expected(refusals), "{refusals} at depth {depth}, window {window}");
            world.finish_healthy([a, b]).await;
        });
    }
}

#[test]
fn a_one_way_flood_reaches_every_handler_that_calls_back() {
    for callback in [Order::rpc(MEDIUM), Order::one_way(MEDIUM)] {
        in_every_mode(async |mode| {
            let conf = tiny().with_max_handler_bytes(6 * HANDLER);
            let (world, a, b) = mode.pair(conf.clone(), conf).await;
            let order = Order::one_way(0).calling(Via::Handler, callback.clone());
            exchange(&a, &b, &vec![order; 40]).await;
            settle().await;
            let accepted = 80 - world.take_refusals();
            assert!(accepted > 0);
            assert_eq!(a.seen().entered + b.seen().entered, 80 + accepted);
            world.finish_healthy([a, b]).await;
        });
    }
}

#[test]
fn an_upload_handler_may_call_back_only_after_reading_its_body() {
    in_every_mode(async |mode| {
        let (world, sender, receiver) = mode.pair(tiny(), tiny()).await;
        for (via, refusals, callbacks) in [(Via::HandlerBeforeBody, 1, 0), (Via::Handler, 0, 1)] {
            let upload = Order::new(Kind::Upload, 2 * LARGE, 1).calling(via, Order::rpc(1));
            all_succeed([sender.send(upload)]).await;
            assert_eq!((world.take_refusals(), sender.seen().entered), (refusals, callbacks));
        }
        world.finish_healthy([sender, receiver]).await;
    });
}
