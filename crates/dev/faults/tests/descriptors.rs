//! Running out of descriptors. The limit is the whole process's, so this is a single test.

use std::fs::File;
use std::time::Duration;

use emberwire_faults::{
    Log, Probe, RawPeer, assert_fails, assert_mentions, dial, listen, promptly, rpc,
};
use emberwire_protocol::Response;
use emberwire_transport::{ErrorKind, FileSegment, TransportConf};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpSocket;
use tokio::runtime::Handle;

#[tokio::test]
async fn out_of_descriptors_the_server_backs_off_and_recovers() {
    let (log, file) = (Log::capture(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "content").unwrap();
    let (probe, context) = Probe::context(TransportConf::default());
    let (server, id) = (listen(&context).await, probe.offer(FileSegment::new(file.path(), 0, 7)));
    let (talker, fetcher) = (dial(&server).await, dial(&server).await);
    fetcher.send_rpc("accepted").await.unwrap();
    let late = TcpSocket::new_v4().unwrap();

    let limit = Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    let hoard: Vec<_> = std::iter::from_fn(|| File::open(&file).ok()).collect();
    assert_eq!(Errno::from_io_error(&File::open(&file).unwrap_err()), Some(Errno::MFILE));

    let mut late = RawPeer::new(late.connect(server.local_addr()).await.unwrap());
    late.write(&rpc(1, "late")).await;
    assert_eq!(promptly(talker.send_rpc("served")).await.unwrap(), "served");

    // A paused clock skips ahead only while nothing runs, so a loop that spins would hang here.
    tokio::time::pause();
    let wakeups = || Handle::current().metrics().worker_park_count(0);
    let before = wakeups();
    tokio::time::sleep(Duration::from_secs(60)).await;
    tokio::time::resume();
    // Two tries a second, and tokio wakes up to three times for each timer.
    assert!(wakeups() - before < 500, "it woke {} times in a minute", wakeups() - before);
    let lines = log.take();
    assert!(lines.len() <= 7 * 11, "{} lines in a minute", lines.len());
    assert_mentions(&lines[0], &["cannot accept", "Too many open files"]);
    assert_eq!(server.stats().accepted_connections, 2);

    // Spark retries after a lost connection, but recomputes a block after a failure.
    assert_fails(promptly(fetcher.fetch_chunk(id, 0)).await, ErrorKind::ConnectionLost, &[]);
    assert_fails(probe.next_error().await, ErrorKind::Closed, &["Too many open files"]);

    drop(hoard);
    assert!(matches!(late.response().await, Response::RpcResponse(m) if m.body == "late"));
    assert_eq!(dial(&server).await.fetch_chunk(id, 0).await.unwrap(), "content");
}
