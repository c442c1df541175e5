//! Hands the peer's requests to the application.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use emberwire_protocol::{
    FrameHeader, MergedBlockMetaSuccess, Message, Request, RpcFailure, RpcResponse,
};
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use tracing::Instrument;
use uuid::Uuid;

use super::budget::Account;
use super::requests::Caller;
use super::transfers::{Target, Transfers};
use super::{Connection, Ending};
use crate::body::Pipe;
use crate::error::Escaped;
use crate::handler::guarded;
use crate::server::Membership;
use crate::{
    Body, Error, ErrorKind, HandlerError, MergedBlockId, RpcHandler, TransportClient, TransportConf,
};

/// The most of a failure's text that the peer is sent.
const MAX_FAILURE_TEXT: usize = 1 << 20;

/// A connection's handler, with what its calls need. Running handlers keep it alive.
pub(super) struct Served {
    pub(super) handler: Arc<dyn RpcHandler>,
    pub(super) peer: TransportClient,
    pub(super) server: Option<Membership>,
    /// Whether the connection was accepted, and so draws on the servers' budget.
    pub(super) accepted: bool,
    pub(super) requests: AtomicU64,
    /// The account of a closed connection, which keeps its turn until its handlers have ended.
    pub(super) closed_account: Mutex<Option<Account>>,
}

/// The handler that the current task is running.
struct Scope {
    connection: Uuid,
    caller: Caller,
    upload: Option<Arc<Pipe>>,
}

tokio::task_local! {
    static SCOPE: Scope;
}

/// The handler of `connection` that is making a call, if it is one.
pub(super) fn current_caller(connection: &Connection) -> Result<Option<Caller>, Error> {
    let check = |scope: &Scope| {
        match &scope.upload {
        _ if scope.connection != connection.identity.id => Ok(None),
        Some(upload) if upload.awaits_reader() => Err(connection.error(
            ErrorKind::WouldDeadlock,
            "a handler must read its upload before it calls the sender, whose answer comes after it",
        )),
        _ => Ok(Some(scope.caller)),
    }
    };
    SCOPE.try_with(check).unwrap_or(Ok(None))
}

impl Served {
    pub(super) fn connection(&self) -> &Connection {
        self.peer.connection()
    }

    /// Polls the request's handler once on the driver's task, and spawns it only if it must wait.
    pub(super) fn dispatch(
        self: &Arc<Self>,
        request: Request,
        frame_len: usize,
        open_body: impl FnOnce() -> Body,
        transfers: &mut Transfers,
    ) {
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        let (request_id, body) = match request {
            Request::ChunkFetchRequest(m) => {
                let target = Target::Chunk { stream_id: m.stream_id, chunk_index: m.chunk_index };
                return transfers.request(target, self);
            }
            Request::StreamRequest(m) => {
                return transfers.request(Target::Stream(m.stream_id), self);
            }
            Request::RpcRequest(ref m) => (Some(m.request_id), None),
            Request::MergedBlockMetaRequest(ref m) => (Some(m.request_id), None),
            Request::UploadStream(ref m) => (Some(m.request_id), Some(open_body())),
            _ => (None, None),
        };

        let upload = body.as_ref().map(Body::pipe);
        let charge =
            frame_len + TransportConf::HANDLER_OVERHEAD + body.as_ref().map_or(0, Body::read_ahead);
        let caller = Caller { id: number, charge };
        let scope = Scope { connection: self.peer.id(), caller, upload: upload.clone() };
        let mut handling = Box::pin(SCOPE.scope(scope, self.clone().handle(request, body)));

        // Without `unconstrained`, the driver's spent budget could make the handler yield for nothing.
        let first_poll = Pin::new(&mut unconstrained(&mut handling))
            .poll(&mut Context::from_waker(Waker::noop()));
        if let Poll::Ready(outcome) = first_poll {
            return self.finish(request_id, outcome, upload.as_deref(), 0);
        }
        self.connection().state.lock().handler_bytes += charge;
        let mut account = self.account();
        account.set_held(charge);
        let served = self.clone();
        let task = async move {
            let outcome = handling.await;
            drop(account);
            served.finish(request_id, outcome, upload.as_deref(), charge);
        };
        tokio::spawn(task.in_current_span());
    }

    pub(super) fn account(&self) -> Account {
        Account::new(self.accepted.then(|| self.connection().services.budget.clone()))
    }

    /// Closes the connection over a problem that will pass, so that the peer tries again.
    pub(super) fn give_up(&self, cause: &HandlerError) {
        let error = self
            .connection()
            .error(ErrorKind::Closed, format_args!("closed the connection: {cause}"));
        self.connection().end(Ending::fault(error).after_flush());
    }

    /// Counts a failure, and gives the text to send.
    pub(super) fn failure_text(&self, error: &HandlerError) -> String {
        let mut text = error.to_string();
        text.truncate(text.floor_char_boundary(MAX_FAILURE_TEXT));
        tracing::debug!("a request failed: {}", Escaped(&text));
        if let Some(server) = &self.server {
            server.counters.failures.fetch_add(1, Ordering::Relaxed);
        }
        text
    }

    async fn handle(
        self: Arc<Self>,
        request: Request,
        body: Option<Body>,
    ) -> Result<Option<Message>, HandlerError> {
        let (handler, peer) = (&self.handler, &self.peer);
        let mut answering = pin!(async {
            Ok(Some(match (request, body) {
                (Request::RpcRequest(m), _) => RpcResponse {
                    request_id: m.request_id,
                    body: handler.receive(peer, m.body).await?,
                }
                .into(),
                (Request::UploadStream(m), Some(body)) => {
                    let body = handler.receive_upload(peer, m.meta, body).await?;
                    RpcResponse { request_id: m.request_id, body }.into()
                }
                (Request::MergedBlockMetaRequest(m), _) => {
                    let block = MergedBlockId {
                        app_id: m.app_id,
                        shuffle_id: m.shuffle_id,
                        shuffle_merge_id: m.shuffle_merge_id,
                        reduce_id: m.reduce_id,
                    };
                    let meta = handler.merged_block_meta(peer, block).await?;
                    let (request_id, num_chunks) = (m.request_id, meta.num_chunks);
                    MergedBlockMetaSuccess { request_id, num_chunks, body: meta.bitmaps }.into()
                }
                (Request::OneWayMessage(m), _) => {
                    return handler.receive_one_way(peer, m.body).await.map(|()| None);
                }
                _ => return Ok(None),
            }))
        });
        poll_fn(|cx| guarded(|| answering.as_mut().poll(cx))?).await
    }

    fn finish(
        &self,
        request_id: Option<i64>,
        outcome: Result<Option<Message>, HandlerError>,
        upload: Option<&Pipe>,
        charge: usize,
    ) {
        let connection = self.connection();
        let limit = FrameHeader::MAX_FRAME_LEN as u64;
        let error = match outcome {
            Ok(Some(answer)) if answer.frame_len() > limit => format!(
                "an answer of {} bytes exceeds Spark's frame limit of {limit}",
                answer.frame_len()
            )
            .into(),
            Ok(answer) => return connection.answer(answer, charge),
            Err(error) => error,
        };
        if error.is_transient() {
            self.give_up(&error);
        }
        let text = self.failure_text(&error);
        connection.answer(
            request_id.map(|request_id| RpcFailure { request_id, error: text }.into()),
            charge,
        );
        if request_id.is_none() {
            let peer = &connection.identity.peer;
            connection
                .services
                .warnings
                .warn(format_args!("{peer}: a one-way message failed: {error}"));
        }
        if upload.is_some_and(|upload| !upload.was_read()) {
            let error =
                connection.error(ErrorKind::Closed, format_args!("refused an upload: {error}"));
            connection.end(Ending::fault(error).after_flush());
        }
    }
}
