//! Serving chunks and downloads.

mod one_for_one;

use std::fmt;
use std::pin::Pin;

use emberwire_buffer::ManagedBuffer;
pub use one_for_one::OneForOneStreamManager;

use crate::{DiskPool, HandlerError, TransportClient};

/// Finds the bytes that a peer asks for, by chunk or as a download.
///
/// The methods are called on the connection's own task, in arrival order, so they must not block.
/// Work that may wait belongs in a [deferred](Payload::deferred) payload. An error or a panic fails
/// that request alone.
#[expect(clippy::missing_errors_doc, reason = "implementations choose their errors")]
pub trait StreamManager: Send + Sync + 'static {
    /// Gives one chunk of a stream that an RPC opened. By default there are none.
    fn chunk(
        &self,
        peer: &TransportClient,
        stream_id: i64,
        chunk_index: i32,
    ) -> Result<Payload, HandlerError> {
        let _ = (peer, stream_id, chunk_index);
        Err("Unknown stream ID.".into())
    }

    /// Gives the content of a download. By default there are none.
    fn open_stream(
        &self,
        peer: &TransportClient,
        stream_id: &str,
    ) -> Result<Payload, HandlerError> {
        let _ = peer;
        Err(format!("Stream '{stream_id}' was not found.").into())
    }

    /// Decides, before [`chunk`](Self::chunk), whether the peer may read from a stream.
    fn authorize_chunk(&self, peer: &TransportClient, stream_id: i64) -> Result<(), HandlerError> {
        let _ = (peer, stream_id);
        Ok(())
    }

    /// Decides, before [`open_stream`](Self::open_stream), whether the peer may download.
    fn authorize_stream(
        &self,
        peer: &TransportClient,
        stream_id: &str,
    ) -> Result<(), HandlerError> {
        let _ = (peer, stream_id);
        Ok(())
    }

    /// A chunk was found and queued.
    fn chunk_being_sent(&self, stream_id: i64) {
        let _ = stream_id;
    }

    /// A queued chunk was written, or never will be. This comes once for each one.
    fn chunk_sent(&self, stream_id: i64) {
        let _ = stream_id;
    }

    /// A download was found and queued.
    fn stream_being_sent(&self, stream_id: &str) {
        let _ = stream_id;
    }

    /// A queued download was written, or never will be. This comes once for each one.
    fn stream_sent(&self, stream_id: &str) {
        let _ = stream_id;
    }

    /// How many are queued, on all connections, for
    /// [`max_chunks_being_transferred`](crate::TransportConf::with_max_chunks_being_transferred).
    fn chunks_being_transferred(&self) -> u64 {
        0
    }

    /// A connection has ended, so whatever it left open can go.
    fn connection_terminated(&self, peer: &TransportClient) {
        let _ = peer;
    }
}

/// The content of a chunk or a download: a buffer, or a future that yields one.
///
/// Anything that converts into a [`ManagedBuffer`] converts into a payload.
pub struct Payload {
    pub(crate) content: Content,
    pub(crate) disk: Option<DiskPool>,
}

pub(crate) enum Content {
    Ready(ManagedBuffer),
    Deferred(Pin<Box<dyn Future<Output = Result<ManagedBuffer, HandlerError>> + Send>>),
}

impl Payload {
    /// Content that is found only when its turn to be sent comes, so that a long queue holds
    /// neither memory nor descriptors. Once started, the future is polled until it ends or the
    /// connection does. It holds up later chunks and downloads of its connection, but no RPCs.
    pub fn deferred(
        content: impl Future<Output = Result<ManagedBuffer, HandlerError>> + Send + 'static,
    ) -> Self {
        Self { content: Content::Deferred(Box::pin(content)), disk: None }
    }

    /// Reads the file, if it is not in the page cache, through this pool and not the context's.
    #[must_use]
    pub fn with_disk_pool(mut self, pool: DiskPool) -> Self {
        self.disk = Some(pool);
        self
    }
}

impl<B: Into<ManagedBuffer>> From<B> for Payload {
    fn from(buffer: B) -> Self {
        Self { content: Content::Ready(buffer.into()), disk: None }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").finish_non_exhaustive()
    }
}
