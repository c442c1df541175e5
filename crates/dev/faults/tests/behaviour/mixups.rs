//! Answers for other requests, and bodies that do things as they are dropped.

use std::sync::mpsc;
use std::time::Duration;

use emberwire_faults::{Probe, RawPeer, assert_fails, caller, join, promptly};
use emberwire_protocol::{StreamFailure, StreamResponse};
use emberwire_transport::{
    Bytes, ErrorKind, HandlerError, RpcHandler, TransportClient, TransportConf, TransportContext,
    async_trait,
};

#[tokio::test(start_paused = true)]
async fn an_answer_for_another_download_is_given_to_nobody() {
    for succeeds in [true, false] {
        let (mut mock, client) = RawPeer::serving(&caller(TransportConf::default())).await;
        let download = client.stream("/a");
        mock.request().await;
        match succeeds {
            true => mock.send(StreamResponse { stream_id: "/b".into(), byte_count: 0 }).await,
            false => {
                mock.send(StreamFailure { stream_id: "/b".into(), error: "gone".into() }).await
            }
        }
        assert_fails(promptly(download).await, ErrorKind::Protocol, &["'/a'", "'/b'"]);
    }
}

/// A body that takes its connection's lock as it is dropped.
struct Meddler(TransportClient);

impl AsRef<[u8]> for Meddler {
    fn as_ref(&self) -> &[u8] {
        b"small"
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        self.0.is_active();
    }
}

#[async_trait]
impl RpcHandler for Meddler {
    async fn receive(&self, peer: &TransportClient, message: Bytes) -> Result<Bytes, HandlerError> {
        if message == "later" {
            tokio::task::yield_now().await;
        }
        Ok(Bytes::from_owner(Self(peer.clone())))
    }
}

#[test]
fn a_body_may_use_its_connection_as_it_is_dropped() {
    let scenario = async {
        // With a window of one, calls are also queued later, withdrawn, and failed as they wait.
        let context = caller(TransportConf::default().with_max_requests_in_flight(1));
        let client = join(&context, &Probe::context(TransportConf::default()).1).await;
        let body = || Bytes::from_owner(Meddler(client.clone()));
        let calls = [client.send_rpc(body()), client.upload_stream(body(), body())];
        drop(client.send_rpc(body()));
        client.send(body()).await.unwrap();
        for call in calls {
            call.await.unwrap();
        }

        let server = TransportContext::new(TransportConf::default(), Meddler(client.clone()));
        let other = join(&context, &server).await;
        for message in ["now", "later"] {
            assert_eq!(other.send_rpc(message).await.unwrap(), "small");
        }
        let (_sent, waiting) = (client.send_rpc("wait"), client.send_rpc(body()));
        client.abort();
        assert!(waiting.await.is_err() && client.send_rpc(body()).await.is_err());
    };
    // A deadlock blocks its thread, and no timer on that thread would fire.
    let (finished, has_finished) = mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(scenario);
        finished.send(())
    });
    has_finished.recv_timeout(Duration::from_secs(25)).expect("it deadlocked, or failed");
}
