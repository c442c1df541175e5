//! Every request ends once and promptly, wherever its connection breaks.

use emberwire_faults::{
    Probe, RawPeer, assert_fails, caller, dial, join, listen, promptly, settle, until,
};
use emberwire_protocol::{
    ChunkFetchRequest, ChunkFetchSuccess, Encodable, Message, RpcResponse, StreamRequest,
    StreamResponse, UploadStream,
};
use emberwire_transport::{
    Bytes, Error, ErrorKind, HandlerError, Payload, RpcHandler, StreamManager, TransportClient,
    TransportConf, TransportContext, async_trait,
};
use tokio::net::TcpListener;

#[tokio::test]
async fn a_reset_at_any_byte_of_the_answers_ends_every_request() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let factory = caller(TransportConf::default()).client_factory();
    for cut in 0.. {
        let client = factory.client(listener.local_addr().unwrap()).await.unwrap();
        let mut mock = RawPeer::new(listener.accept().await.unwrap().0);
        let (rpc, chunk) = (client.send_rpc(""), client.fetch_chunk(1, 0));
        let (download, upload) = (client.stream("a"), client.upload_stream("", vec![0; 9]));
        let request_id = mock.rpc().await.request_id;
        for _ in 0..3 {
            mock.request().await;
        }

        let whole = || Bytes::from("whole");
        let answers = [
            encode(RpcResponse { request_id, body: whole() }),
            encode(ChunkFetchSuccess { stream_id: 1, chunk_index: 0, body: whole() }),
            [encode(StreamResponse { stream_id: "a".into(), byte_count: 5 }), whole().into()]
                .concat(),
        ];
        let wire = answers.concat();
        let Some(sent) = wire.get(..cut) else { break };
        mock.write(sent).await;
        mock.reset();

        let download = async { download.await?.into_bytes().await };
        let outcomes = promptly(async { [rpc.await, chunk.await, download.await] }).await;
        let mut end = 0;
        for (outcome, answer) in outcomes.into_iter().zip(&answers) {
            end += answer.len();
            match outcome {
                Ok(body) => assert!(body == whole() && cut >= end, "{body:?} after {cut} bytes"),
                // A reset may overtake bytes that were sent before it.
                lost => assert_lost(lost),
            }
        }
        assert_lost(promptly(upload).await);
        assert_lost(promptly(client.send_rpc("afterwards")).await);
    }
}

#[tokio::test]
async fn a_reset_ends_the_servers_work_once_even_if_every_callback_panics() {
    for (panics, sent) in [(false, 0), (false, 50), (true, 0), (true, 50)] {
        let (probe, context) =
            Probe::context(TransportConf::default().with_max_queued_answer_bytes(1 << 30));
        let server = listen(&context).await;
        let stream_id = probe.offer(vec![0; 32 << 20]);
        if panics {
            probe.panic_when_notified();
        }
        let mut mock = RawPeer::dial(&server).await;
        mock.write(&emberwire_faults::rpc(1, "open")).await;
        mock.write(&emberwire_faults::rpc(2, "wait")).await;
        mock.send(ChunkFetchRequest { stream_id, chunk_index: 0 }).await;
        mock.send(StreamRequest { stream_id: stream_id.to_string() }).await;
        mock.send(ChunkFetchRequest { stream_id, chunk_index: 1 }).await;
        let meta = Bytes::from(if panics { "panic" } else { "" });
        mock.send(UploadStream { request_id: 3, meta, body_byte_count: 100 }).await;
        mock.write(&vec![0; sent]).await;
        until(|| server.stats().requests == 6).await;
        assert_eq!((probe.sending(), probe.open_streams()), (3, 1));

        mock.reset();
        until(|| probe.ended() > 0 && !probe.uploads().is_empty()).await;
        probe.release();
        until(|| context.buffered_bytes() == 0 && server.stats().active_connections == 0).await;
        let [upload] = probe.uploads().try_into().unwrap();
        assert_lost(upload);
        assert_lost(probe.next_error().await);
        assert_eq!((probe.ended(), probe.sending(), probe.open_streams()), (1, 0, 0));
        assert_eq!(dial(&server).await.send_rpc("next").await.unwrap(), "next");
    }
}

#[tokio::test(start_paused = true)]
async fn callbacks_that_panic_do_not_keep_other_callers_from_being_told() {
    let (probe, context) = Probe::context(TransportConf::default().with_max_requests_in_flight(2));
    probe.panic_when_notified();
    let (mut mock, client) = RawPeer::serving(&context).await;
    let careless = client.send_rpc("first");
    let careless = tokio::spawn(async { careless.await.expect("this caller is meant to panic") });
    // All but one of these are still waiting for room.
    let others: Vec<_> = (0..10).map(|_| client.send_rpc("other")).collect();
    settle().await;
    mock.write(&[0]).await;
    drop(mock);

    assert!(careless.await.unwrap_err().is_panic());
    for call in others {
        assert_lost(promptly(call).await);
    }
    promptly(client.closed()).await;
    assert_eq!(probe.ended(), 1);
}

#[test]
fn requests_end_when_their_runtime_is_gone_and_a_retry_connects_on_another() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (lasting, doomed) = (runtime(), runtime());
    let server = lasting.block_on(listen(&Probe::context(TransportConf::default()).1));
    let factory = caller(TransportConf::default()).client_factory();
    let client = doomed.block_on(factory.client(server.local_addr())).unwrap();
    let pending = client.send_rpc("wait");
    drop(doomed);

    lasting.block_on(async {
        assert_fails(promptly(pending).await, ErrorKind::Closed, &["task was stopped"]);
        let retry = promptly(factory.client(server.local_addr())).await.unwrap();
        assert_eq!(retry.send_rpc("again").await.unwrap(), "again");
    });
}

fn encode(message: impl Into<Message>) -> Vec<u8> {
    message.into().to_bytes().into()
}

#[track_caller]
fn assert_lost<T>(result: Result<T, Error>) {
    assert_fails(result, ErrorKind::ConnectionLost, &[]);
}

#[tokio::test(start_paused = true)]
async fn a_passing_problem_is_never_answered_with_an_empty_or_another_body() {
    struct Flaky;

    #[async_trait]
    impl RpcHandler for Flaky {
        async fn receive(&self, _: &TransportClient, body: Bytes) -> Result<Bytes, HandlerError> {
            Ok(body)
        }

        fn stream_manager(&self) -> Option<&dyn StreamManager> {
            Some(self)
        }
    }

    impl StreamManager for Flaky {
        fn open_stream(&self, _: &TransportClient, id: &str) -> Result<Payload, HandlerError> {
            Ok(match id {
                "busy" => Payload::deferred(async { Err(HandlerError::transient("busy")) }),
                _ => Bytes::from(id.to_owned()).into(),
            })
        }
    }

    let context = TransportContext::new(TransportConf::default(), Flaky);
    let client = join(&context, &context).await;
    let [before, busy, after] = ["before", "busy", "after"].map(|id| client.stream(id));
    assert_eq!(before.await.unwrap().into_bytes().await.unwrap(), "before");
    assert_lost(promptly(busy).await);
    assert_lost(promptly(after).await);
}
