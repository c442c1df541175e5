//! The client factory, when connections go idle and peers are dead.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Duration;

use emberwire_faults::{Probe, RawPeer, assert_fails, caller, listen, promptly, secured};
use emberwire_transport::{
    Error, ErrorKind, TransportClient, TransportClientFactory, TransportConf,
};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{self, Instant};

#[tokio::test(start_paused = true)]
async fn a_request_at_the_idle_deadline_gets_a_live_connection_or_a_new_one() {
    // While a blocking task runs, the paused clock moves only when it is told to.
    let (_frozen, thawed) = mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || thawed.recv_timeout(Duration::from_secs(120)));

    let idle = Duration::from_millis(100);
    let conf = TransportConf::default().with_connection_timeout(idle);
    let factory = caller(conf.with_close_idle_connections(true)).client_factory();
    let server = listen(&Probe::context(TransportConf::default()).1).await;
    let rounds = 2000;
    for round in 0..rounds {
        // The checkout sweeps across the deadline, the request follows it by up to 3 ms, and the
        // connection's task gets up to 2 turns before each.
        let (offset, gap, turns) = (round % 5, round / 5 % 4, round / 20 % 3);
        let pass = async |time| {
            time::advance(time).await;
            for _ in 0..turns {
                yield_now().await;
            }
        };
        pass(idle - Duration::from_millis(2) + Duration::from_millis(offset)).await;
        let client = factory.client(server.local_addr()).await.unwrap();
        pass(Duration::from_millis(gap)).await;
        let answer = client.send_rpc("ping").await;
        assert_eq!(answer.unwrap_or_else(|error| panic!("round {round}: {error}")), "ping");
    }
    let connects = server.stats().accepted_connections;
    assert!((rounds / 10..rounds * 9 / 10).contains(&connects), "the sweep missed: {connects}");
}

#[tokio::test]
async fn callers_share_one_attempt_at_a_peer_that_never_finishes_its_handshake() {
    let context = secured(Probe::context(TransportConf::default()).1, &[]);
    let (factory, healthy) = (context.client_factory(), listen(&context).await);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let dead = listener.local_addr().unwrap();
    let mut callers = pile_up(&factory, dead);
    let mut attempt = RawPeer::new(listener.accept().await.unwrap().0);
    attempt.rpc().await;

    promptly(factory.client(healthy.local_addr())).await.unwrap();
    assert!(callers.try_join_next().is_none());
    for result in within_one(context.conf().handshake_timeout(), callers).await {
        assert_fails(result, ErrorKind::HandshakeTimedOut, &[&dead.to_string(), "rpcTimeout"]);
    }
    assert_eq!(attempt.rest().await, "");

    let recovered = context.listen(listener).unwrap();
    let client = promptly(factory.client(dead)).await.unwrap();
    assert_eq!(client.send_rpc("back").await.unwrap(), "back");
    assert_eq!(recovered.stats().accepted_connections, 1, "other attempts were in the backlog");
}

/// Linux leaves a connect unanswered while the listener's backlog is full.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn callers_share_one_connect_and_then_fail_fast_until_the_retry() {
    let context = Probe::context(TransportConf::default()).1;
    let (factory, healthy) = (context.client_factory(), listen(&context).await);
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(0).unwrap();
    let dead = listener.local_addr().unwrap();
    let _filler = tokio::net::TcpStream::connect(dead).await.unwrap();
    let mut callers = pile_up(&factory, dead);

    promptly(factory.client(healthy.local_addr())).await.unwrap();
    assert!(callers.try_join_next().is_none());
    for result in within_one(context.conf().connect_timeout(), callers).await {
        assert_fails(result, ErrorKind::Connect, &["connectionCreationTimeout"]);
    }

    let _recovered = context.listen(listener).unwrap();
    assert_fails(factory.client_or_fail_fast(dead).await, ErrorKind::Connect, &["not tried"]);
    time::pause();
    time::advance(context.conf().retry_wait()).await;
    time::resume();
    let client = promptly(factory.client_or_fail_fast(dead)).await.unwrap();
    assert_eq!(client.send_rpc("back").await.unwrap(), "back");
}

type Outcome = Result<TransportClient, Error>;

fn pile_up(factory: &TransportClientFactory, address: SocketAddr) -> JoinSet<Outcome> {
    let ask = |factory: TransportClientFactory| async move { factory.client(address).await };
    std::iter::repeat_n(factory.clone(), 100).map(ask).collect()
}

/// Skips ahead until every caller has its outcome, which must take no more than one `timeout`.
async fn within_one(timeout: Duration, callers: JoinSet<Outcome>) -> Vec<Outcome> {
    time::pause();
    let start = Instant::now();
    let outcomes = callers.join_all().await;
    assert!(start.elapsed() < timeout + timeout / 100, "they took {:?}", start.elapsed());
    time::resume();
    outcomes
}
