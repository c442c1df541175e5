//! The client's retries and its window, against a scripted service.

use std::sync::Arc;
use std::time::Duration;

use emberwire_auth::Security;
use emberwire_protocol::shuffle::{BlockTransferMessage, StreamHandle};
use emberwire_protocol::{Decodable, Encodable};
use emberwire_shuffle::{BlockClient, ClientConf, ClientError, ExecutorShuffleInfo};
use emberwire_transport::{
    Bytes, ErrorKind, HandlerError, NoOpRpcHandler, Payload, RpcHandler, StreamManager,
    TransportClient, TransportConf, TransportContext, TransportServer, async_trait,
};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::fixture::*;

/// What to do about the n-th request for a chunk, which names this map id.
type Script = fn(usize, i64) -> Result<Payload, HandlerError>;

/// Answers no registration, and serves one chunk for each map id.
struct Scripted {
    script: Script,
    /// The map ids of each stream; a stream's id is its place here.
    streams: Mutex<Vec<Vec<i64>>>,
    chunks: Mutex<usize>,
    registrations: Mutex<usize>,
}

#[async_trait]
impl RpcHandler for Scripted {
    async fn receive(
        &self,
        _: &TransportClient,
        mut message: Bytes,
    ) -> Result<Bytes, HandlerError> {
        let BlockTransferMessage::FetchShuffleBlocks(request) = Decodable::decode(&mut message)?
        else {
            *self.registrations.lock() += 1;
            return std::future::pending().await;
        };
        let mut streams = self.streams.lock();
        let handle = StreamHandle {
            stream_id: streams.len() as i64,
            num_chunks: request.map_ids.len() as i32,
        };
        streams.push(request.map_ids);
        Ok(handle.to_bytes())
    }

    fn stream_manager(&self) -> Option<&dyn StreamManager> {
        Some(self)
    }
}

impl StreamManager for Scripted {
    fn chunk(&self, _: &TransportClient, id: i64, index: i32) -> Result<Payload, HandlerError> {
        let mut chunks = self.chunks.lock();
        *chunks += 1;
        (self.script)(*chunks, self.streams.lock()[id as usize][index as usize])
    }

    fn open_stream(&self, peer: &TransportClient, name: &str) -> Result<Payload, HandlerError> {
        let (id, index) = name.split_once('_').unwrap();
        self.chunk(peer, id.parse()?, index.parse()?)
    }
}

fn context() -> TransportContext {
    TransportContext::new(
        TransportConf::default().with_retry_wait(Duration::from_millis(1)),
        NoOpRpcHandler,
    )
}

async fn scripted(
    script: Script,
    max_blocks: usize,
) -> (Arc<Scripted>, BlockClient, TransportServer) {
    let (streams, chunks, registrations) = Default::default();
    let service = Arc::new(Scripted { script, streams, chunks, registrations });
    let server = TransportContext::new(TransportConf::default(), service.clone())
        .bind("127.0.0.1:0")
        .await
        .unwrap();
    let mut conf = ClientConf::default();
    conf.max_blocks_in_flight = max_blocks;
    conf.max_bytes_in_flight = 1 << 20;
    conf.registration_timeout = Duration::from_millis(20);
    (service, BlockClient::new(&context(), server.local_addr().into(), APP).with_conf(conf), server)
}

fn maps(count: i64) -> impl Iterator<Item = emberwire_shuffle::BlockId> {
    (0..count).map(|map| block_id(map, 0))
}

fn close_at_every_third(n: usize, map: i64) -> Result<Payload, HandlerError> {
    if n.is_multiple_of(3) {
        Err(HandlerError::transient("busy"))
    } else {
        Ok(map.to_string().into())
    }
}

#[tokio::test]
async fn a_retry_asks_only_for_what_is_missing() {
    let (service, client, _server) = scripted(close_at_every_third, 1).await;
    assert_eq!(fetch_all(&client, maps(5)).await.unwrap(), ["0", "1", "2", "3", "4"]);
    assert_eq!(*service.streams.lock(), [vec![0, 1, 2, 3, 4], vec![2, 3, 4], vec![4]]);
}

#[tokio::test]
async fn retries_are_counted_for_the_whole_fetch_and_leave_no_partial_files() {
    let (service, client, _server) = scripted(close_at_every_third, 1).await;
    let dir = tempfile::tempdir().unwrap();
    let error = client.fetch_to_files(EXEC, maps(20), dir.path(), |_, _| {}).await.unwrap_err();
    assert!(
        matches!(&error, ClientError::Block { id, cause, .. } if *id == block_id(8, 0) && cause.is_retryable())
    );
    assert_eq!(service.streams.lock().len(), 4);
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 8);
}

#[tokio::test]
async fn a_failure_is_final() {
    let script: Script = |_, map| if map == 1 { Err("lost".into()) } else { Ok("here".into()) };
    let (service, client, _server) = scripted(script, 256).await;
    let mut fetch = client.fetch(EXEC, maps(3));
    fetch.next().await.unwrap();
    assert_refused(fetch.next().await, "lost");
    assert_eq!(fetch.remaining(), [block_id(1, 0), block_id(2, 0)]);
    assert_eq!(service.streams.lock().len(), 1);
}

#[tokio::test]
async fn a_wrong_number_of_chunks_is_not_believed() {
    let (_, client, _server) = scripted(|_, _| Ok("".into()), 256).await;
    let result = fetch_all(&client, [block_id(0, 0), block_id(0, 1)]).await;
    assert!(matches!(result, Err(ClientError::BadAnswer { .. })), "{result:?}");
}

#[tokio::test]
async fn blocks_are_asked_for_only_as_they_are_taken() {
    let scripts: [(Script, _); 2] =
        [(|_, _| Ok("small".into()), 8), (|_, _| Ok(vec![0; 256 << 10].into()), 4)];
    for (script, window) in scripts {
        let (service, client, _server) = scripted(script, 8).await;
        let mut fetch = client.fetch(EXEC, maps(100));
        fetch.next().await.unwrap();
        fetch.next().await.unwrap();
        // Answers come in order, so once this one is here, every earlier request has been seen.
        fetch_all(&client, maps(1)).await.unwrap();
        assert_eq!(*service.chunks.lock(), 1 + window + 1);
    }
}

#[tokio::test]
async fn a_registration_is_tried_three_times() {
    let (service, client, _server) = scripted(close_at_every_third, 1).await;
    let result = client.register_executor(EXEC, &ExecutorShuffleInfo::new(["/d"])).await;
    assert!(matches!(result, Err(ClientError::RegistrationTimedOut { .. })), "{result:?}");
    until("three registrations", async || *service.registrations.lock() == 3).await;
}

#[tokio::test]
async fn a_handshake_timeout_is_retried_only_on_request() {
    for (retry, attempts) in [(false, 1), (true, 2)] {
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = [("spark.authenticate", "true"), ("spark.authenticate.secret", "s")];
        let security = Security::from_spark(&settings.into_iter().collect()).unwrap();
        let transport = context()
            .conf()
            .clone()
            .with_max_retries(1)
            .with_handshake_timeout(Duration::from_millis(20));
        let context = security.apply(TransportContext::new(transport, NoOpRpcHandler));
        let mut conf = ClientConf::default();
        conf.retry_handshake_timeouts = retry;
        let client =
            BlockClient::new(&context, silent.local_addr().unwrap().into(), APP).with_conf(conf);

        let error = fetch_all(&client, maps(1)).await.unwrap_err();
        assert_eq!(error.transport_error().unwrap().kind(), ErrorKind::HandshakeTimedOut);
        assert_eq!(silent.into_std().unwrap().incoming().map_while(Result::ok).count(), attempts);
    }
}
