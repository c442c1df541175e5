//! Listening, counting and shutting down.

use std::thread;
use std::time::Duration;

use emberwire_transport::{
    Bytes, HandlerError, RpcHandler, TransportClient, TransportConf, TransportContext, async_trait,
};
use tokio::runtime;

use crate::support::{App, Pair, download, pattern};

#[tokio::test]
async fn binds_names_and_both_families() {
    let context = TransportContext::new(TransportConf::default(), App::new());
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    for host in ["localhost", "127.0.0.1"].into_iter().chain(has_ipv6.then_some("[::1]")) {
        let server = context.bind(format!("{host}:0")).await.unwrap();
        let address = format!("{host}:{}", server.local_addr().port());
        let client = context.client_factory().client(&address).await.unwrap();
        assert_eq!(client.send_rpc("hi").await.unwrap(), "hi");
        let taken = context.bind(server.local_addr()).await.unwrap_err();
        assert_eq!(taken.kind(), std::io::ErrorKind::AddrInUse);
    }
}

#[tokio::test]
async fn counts_connections_requests_failures_and_bytes() {
    let pair = Pair::new().await;
    pair.client.send_rpc("four").await.unwrap();
    pair.client.send_rpc("fail").await.unwrap_err();
    let stats = pair.server.stats();
    assert_eq!((stats.accepted_connections, stats.active_connections), (1, 1));
    assert_eq!((stats.requests, stats.failures), (2, 1));
    assert_eq!((stats.bytes_read, stats.bytes_written), (2 * 25, 25 + 21 + 13));
}

#[tokio::test]
async fn shutdown_finishes_what_has_started_and_takes_nothing_new() {
    let pair = Pair::new().await;
    let idle = pair.another_client().await;
    idle.send_rpc("connected").await.unwrap();
    let (running, large) = (pair.client.send_rpc("wait"), pair.client.stream("20000000"));
    pair.app.seen("sending 20000000").await;

    let shutdown = tokio::spawn(pair.server.shutdown(Duration::from_secs(600)));
    idle.closed().await;
    let late = pair.client.send_rpc("late");
    assert_eq!(download(large).await.unwrap(), pattern(20_000_000));
    pair.app.gate.add_permits(1);
    assert_eq!(running.await.unwrap(), "wait");
    assert!(late.await.unwrap_err().is_retryable());
    assert!(shutdown.await.unwrap());
    assert!(!pair.app.events().contains(&"rpc late".into()));
}

#[tokio::test]
async fn shutdown_gives_up_at_its_deadline() {
    let pair = Pair::new().await;
    let stuck = pair.client.send_rpc("wait");
    pair.app.seen("rpc wait").await;
    assert!(!pair.server.shutdown(Duration::from_millis(1)).await);
    assert!(stuck.await.unwrap_err().is_retryable());
}

#[tokio::test]
async fn dropping_the_server_closes_its_connections() {
    let pair = Pair::new().await;
    drop(pair.server);
    pair.client.closed().await;
    pair.app.seen("inactive").await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_connection_is_closed_only_if_asked() {
    for close_idle in [false, true] {
        let conf = TransportConf::default().with_close_idle_connections(close_idle);
        let (_peer, client) = crate::support::raw_server(conf).await;
        tokio::time::sleep(Duration::from_secs(119)).await;
        assert!(client.is_active());
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(client.is_active(), !close_idle);
    }
}

#[test]
fn connections_are_dealt_to_the_given_runtimes() {
    struct NamesItsThread;

    #[async_trait]
    impl RpcHandler for NamesItsThread {
        async fn receive(&self, _: &TransportClient, _: Bytes) -> Result<Bytes, HandlerError> {
            Ok(thread::current().name().unwrap().to_owned().into())
        }
    }

    let [listening, first, second] = ["listening", "first", "second"].map(|name| {
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(1).thread_name(name).enable_all().build().unwrap()
    });
    let context = TransportContext::new(TransportConf::default(), NamesItsThread)
        .with_server_runtimes([first.handle().clone(), second.handle().clone()]);
    let server = listening.block_on(context.bind("127.0.0.1:0")).unwrap();
    let clients = first.block_on(async {
        let mut clients = Vec::new();
        for _ in 0..4 {
            clients.push(context.client_factory().client(server.local_addr()).await.unwrap());
            clients.last().unwrap().send_rpc("").await.unwrap();
        }
        clients
    });

    // A socket that this runtime still watched would now be dead.
    drop(listening);
    let mut names: Vec<_> =
        clients.iter().map(|client| first.block_on(client.send_rpc("")).unwrap()).collect();
    names.sort();
    assert_eq!(names, ["first", "first", "second", "second"]);
}
