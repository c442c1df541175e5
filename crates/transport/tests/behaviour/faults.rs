//! A fault stays small.

use emberwire_transport::{ErrorKind, FileSegment, TransportConf};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Pair, download, pattern};

#[tokio::test]
async fn a_failing_or_panicking_handler_fails_one_request() {
    let pair = Pair::new().await;
    let (client, suspended) = (&pair.client, pair.client.send_rpc("wait, then panic"));
    assert_eq!(client.send_rpc("fail").await.unwrap_err().remote_message(), Some("asked to fail"));
    client.send("panic").await.unwrap();
    pair.app.gate.add_permits(1);
    for error in [
        client.send_rpc("panic").await.unwrap_err(),
        client.stream("panic").await.unwrap_err(),
        suspended.await.unwrap_err(),
    ] {
        assert_eq!(error.remote_message(), Some("the handler panicked"));
    }
    assert_eq!(client.send_rpc("alive").await.unwrap(), "alive");
}

#[tokio::test]
async fn a_missing_or_short_file_fails_one_request() {
    let folder = tempfile::tempdir().unwrap();
    let (short, missing) = (folder.path().join("short"), folder.path().join("missing"));
    std::fs::write(&short, "12345").unwrap();
    for lazy in [true, false] {
        let pair = Pair::with(TransportConf::default().with_lazy_fd(lazy)).await;
        for (path, cause) in [(&short, "has 5 bytes"), (&missing, "No such file")] {
            for len in [6, 1 << 20] {
                let error =
                    pair.client.stream(format!("{}:{len}", path.display())).await.unwrap_err();
                assert!(error.remote_message().unwrap().contains(cause), "{error}");
                let upload = pair.client.upload_stream("", FileSegment::new(path, 0, len));
                let error = upload.await.unwrap_err();
                assert!(
                    error.kind() == ErrorKind::Source && error.to_string().contains(cause),
                    "{error}"
                );
            }
        }
        assert_eq!(pair.client.send_rpc("alive").await.unwrap(), "alive");
    }
}

#[tokio::test]
async fn a_bad_peer_loses_only_its_own_connection() {
    let pair = Pair::new().await;
    let mut bad = tokio::net::TcpStream::connect(pair.server.local_addr()).await.unwrap();
    bad.write_all(&7_u64.to_be_bytes()).await.unwrap();
    assert_eq!(bad.read(&mut [0]).await.unwrap(), 0);
    pair.app.seen("error Protocol").await;
    assert_eq!(pair.client.send_rpc("alive").await.unwrap(), "alive");
}

#[tokio::test]
async fn a_refused_upload_closes_its_connection_but_its_sender_gets_the_failure() {
    let pair = Pair::new().await;
    for len in [1, 32 << 20] {
        let client = pair.another_client().await;
        let error = client.upload_stream("refuse", vec![0; len]).await.unwrap_err();
        assert_eq!(error.remote_message(), Some("no room"));
        client.closed().await;
    }
    assert_eq!(pair.client.send_rpc("alive").await.unwrap(), "alive");
}

#[tokio::test]
async fn an_upload_that_fails_after_its_body_or_is_answered_early_keeps_the_connection() {
    let pair = Pair::new().await;
    let error = pair.client.upload_stream("fail late", pattern(100)).await.unwrap_err();
    assert_eq!(error.remote_message(), Some("too late"));
    assert_eq!(pair.client.upload_stream("ignore", vec![0; 8 << 20]).await.unwrap(), "ignore");
    assert_eq!(download(pair.client.stream("9")).await.unwrap(), pattern(9));
}

#[tokio::test]
async fn a_transient_problem_closes_the_connection_so_that_the_caller_retries() {
    let pair = Pair::new().await;
    assert!(pair.client.send_rpc("busy").await.unwrap_err().is_retryable());
    let exhausted = std::io::Error::from(nix::errno::Errno::EMFILE);
    assert!(emberwire_transport::HandlerError::from(exhausted).is_transient());
}
