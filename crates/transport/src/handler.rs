use std::error::Error as StdError;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use nix::errno::Errno;

use crate::{Body, Error, StreamManager, TransportClient};

/// What one end of a connection does with the other's requests.
///
/// Each method gets `peer`, the client for the same connection, through which it may send requests
/// of its own. Methods are entered in arrival order, on the connection's own task, so they must not
/// block. One that suspends goes on in a task of its own, and runs to its end even if the
/// connection closes. A panic fails that request alone.
#[async_trait]
pub trait RpcHandler: Send + Sync + 'static {
    /// Answers an RPC. An error reaches the caller as a failure with its text.
    async fn receive(&self, peer: &TransportClient, message: Bytes) -> Result<Bytes, HandlerError>;

    /// Takes a one-way message. An error is only logged. By default the message goes to
    /// [`receive`](Self::receive), and the answer is dropped.
    async fn receive_one_way(
        &self,
        peer: &TransportClient,
        message: Bytes,
    ) -> Result<(), HandlerError> {
        self.receive(peer, message).await.map(drop)
    }

    /// Takes an upload, and gives its answer. By default uploads are refused.
    ///
    /// Nothing else arrives on the connection until `body` has been read or dropped. An error
    /// before its end closes the connection after the failure is sent, since the sender has no way
    /// to stop.
    async fn receive_upload(
        &self,
        peer: &TransportClient,
        meta: Bytes,
        body: Body,
    ) -> Result<Bytes, HandlerError> {
        let _ = (peer, meta, body);
        Err("this handler takes no uploads".into())
    }

    /// Describes a merged shuffle partition. By default the request is refused.
    async fn merged_block_meta(
        &self,
        peer: &TransportClient,
        block: MergedBlockId,
    ) -> Result<MergedBlockMeta, HandlerError> {
        let _ = (peer, block);
        Err("this handler has no merged blocks".into())
    }

    /// What serves chunks and downloads. Without one, they are refused.
    fn stream_manager(&self) -> Option<&dyn StreamManager> {
        None
    }

    /// A connection has finished its bootstraps. This comes before its first request.
    fn channel_active(&self, peer: &TransportClient) {
        let _ = peer;
    }

    /// A connection has ended. This comes once, after its last request has been handed over.
    fn channel_inactive(&self, peer: &TransportClient) {
        let _ = peer;
    }

    /// A connection is ending for a reason other than an orderly close. This comes just before
    /// [`channel_inactive`](Self::channel_inactive).
    fn channel_error(&self, peer: &TransportClient, error: &Error) {
        let _ = (peer, error);
    }
}

#[async_trait]
impl<H: RpcHandler + ?Sized> RpcHandler for Arc<H> {
    async fn receive(&self, peer: &TransportClient, message: Bytes) -> Result<Bytes, HandlerError> {
        H::receive(self, peer, message).await
    }

    async fn receive_one_way(
        &self,
        peer: &TransportClient,
        message: Bytes,
    ) -> Result<(), HandlerError> {
        H::receive_one_way(self, peer, message).await
    }

    async fn receive_upload(
        &self,
        peer: &TransportClient,
        meta: Bytes,
        body: Body,
    ) -> Result<Bytes, HandlerError> {
        H::receive_upload(self, peer, meta, body).await
    }

    async fn merged_block_meta(
        &self,
        peer: &TransportClient,
        block: MergedBlockId,
    ) -> Result<MergedBlockMeta, HandlerError> {
        H::merged_block_meta(self, peer, block).await
    }

    fn stream_manager(&self) -> Option<&dyn StreamManager> {
        H::stream_manager(self)
    }

    fn channel_active(&self, peer: &TransportClient) {
        H::channel_active(self, peer);
    }

    fn channel_inactive(&self, peer: &TransportClient) {
        H::channel_inactive(self, peer);
    }

    fn channel_error(&self, peer: &TransportClient, error: &Error) {
        H::channel_error(self, peer, error);
    }
}

/// A handler that refuses every request, for an end that only sends them.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::exhaustive_structs, reason = "it has nothing to hold")]
pub struct NoOpRpcHandler;

#[async_trait]
impl RpcHandler for NoOpRpcHandler {
    async fn receive(&self, _: &TransportClient, _: Bytes) -> Result<Bytes, HandlerError> {
        Err("this end takes no requests".into())
    }
}

/// Names a merged shuffle partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "the wire format fixes the fields")]
pub struct MergedBlockId {
    /// The application.
    pub app_id: String,
    /// The shuffle.
    pub shuffle_id: i32,
    /// The attempt at merging that shuffle.
    pub shuffle_merge_id: i32,
    /// The partition.
    pub reduce_id: i32,
}

/// Says which map outputs each chunk of a merged shuffle partition holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "the wire format fixes the fields")]
pub struct MergedBlockMeta {
    /// The number of chunks.
    pub num_chunks: i32,
    /// One Roaring bitmap of map indexes for each chunk, back to back.
    pub bitmaps: Bytes,
}

/// Why a handler or a stream manager could not serve a request.
///
/// Any error and any text converts into one, so `?` and `.into()` work. The peer is sent its text.
pub struct HandlerError {
    cause: Box<dyn StdError + Send + Sync>,
    transient: bool,
}

impl HandlerError {
    /// A problem that will pass, such as overload. The connection is closed and no failure is sent,
    /// because Spark retries after a lost connection, but recomputes after a failure.
    ///
    /// An I/O error that says that descriptors or memory have run out is transient by itself.
    pub fn transient(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { cause: cause.into(), transient: true }
    }

    /// Whether this closes the connection in place of a failure.
    pub fn is_transient(&self) -> bool {
        self.transient
    }
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for HandlerError {
    fn from(cause: E) -> Self {
        let cause = cause.into();
        Self { transient: is_exhaustion(&*cause), cause }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.cause, f)
    }
}

fn is_exhaustion(error: &(dyn StdError + 'static)) -> bool {
    let io_error = error.downcast_ref::<io::Error>().or_else(|| {
        error.downcast_ref::<emberwire_buffer::Error>().and_then(|error| error.io_error())
    });
    let errno = io_error.and_then(io::Error::raw_os_error).map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM))
        || io_error.and_then(io::Error::get_ref).is_some_and(|inner| is_exhaustion(inner))
        || error.source().is_some_and(is_exhaustion)
}

/// Runs the application's code, and turns a panic into an error. The panic's own text, which the
/// panic hook has already printed, is not for the peer.
pub(crate) fn guarded<T>(code: impl FnOnce() -> T) -> Result<T, HandlerError> {
    panic::catch_unwind(AssertUnwindSafe(code)).map_err(|_| "the handler panicked".into())
}
