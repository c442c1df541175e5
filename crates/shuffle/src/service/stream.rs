//! An open stream: the blocks of one request, each looked for only when it is due.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use emberwire_buffer::ManagedBuffer;
use emberwire_protocol::shuffle::StreamHandle;
use emberwire_transport::{HandlerError, Payload};

use super::application::Application;
use super::block_list::BlockList;
use super::error::RequestError;
use super::quota::Charge;
use super::shared::Shared;
use crate::BlockId;

/// What a stream holds beyond its block list and its ids, here and in the stream manager.
const STREAM_OVERHEAD: usize = 512;

/// Shared by the stream and by its queued chunks. What it was charged is refunded on drop.
#[derive(Debug)]
pub(super) struct Stream {
    shared: Arc<Shared>,
    /// Whose share it uses.
    application: Arc<Application>,
    app_id: String,
    exec_id: String,
    id: OnceLock<i64>,
    opened: Instant,
    _charge: Charge,
    unserved: AtomicUsize,
}

impl Stream {
    /// As in Spark, nothing is looked up yet: an unknown executor fails the chunks, not this.
    pub(super) fn open(
        shared: &Arc<Shared>,
        application: Arc<Application>,
        app_id: String,
        exec_id: String,
        blocks: BlockList,
        register: impl FnOnce(Chunks) -> Result<i64, HandlerError>,
    ) -> Result<StreamHandle, HandlerError> {
        let num_chunks = blocks.len();
        let size = (blocks.heap_size() + app_id.len() + exec_id.len() + STREAM_OVERHEAD) as u64;
        let charge = shared.block_lists.charge(&application.share.block_lists, size);
        let charge = charge.map_err(RequestError::reply)?;
        shared.metrics.open_streams.inc();
        application.metrics.queued_chunks.inc_by(num_chunks as i64);
        let stream = Arc::new(Self {
            shared: shared.clone(),
            application,
            _charge: charge,
            app_id,
            exec_id,
            id: OnceLock::new(),
            opened: Instant::now(),
            unserved: AtomicUsize::new(num_chunks),
        });
        let stream_id = register(Chunks { blocks, taken: 0, stream: stream.clone() })?;
        stream.id.get_or_init(|| stream_id);
        Ok(StreamHandle { stream_id, num_chunks: num_chunks as i32 })
    }

    async fn serve(
        self: Arc<Self>,
        index: usize,
        id: BlockId,
    ) -> Result<ManagedBuffer, HandlerError> {
        self.application.share.take_turn().await;
        let block = self.read(id).await;
        self.account(id, block.as_ref().ok().map(ManagedBuffer::len));
        block.map_err(|error| match (id, &error) {
            // Spark's two wordings, for a chunk and for a download.
            (BlockId::Rdd { .. }, RequestError::Open { cause, .. })
                if cause.kind() == io::ErrorKind::NotFound =>
            {
                let stream = self.id.get().unwrap_or(&-1);
                format!("Chunk was not found. Stream '{stream}_{index}' was not found. {error}")
                    .into()
            }
            _ => error.reply(),
        })
    }

    async fn read(&self, id: BlockId) -> Result<ManagedBuffer, RequestError> {
        let executor = self.shared.registry.executor(&self.app_id, &self.exec_id)?;
        if let Some(block) = self.shared.disk.read_cached(&executor, id) {
            return Ok(block);
        }
        self.shared.metrics.disk_reads.inc();
        let shared = self.shared.clone();
        // Boxed, so that each of the many queued chunks need not have room for it.
        Box::pin(self.application.share.disk.run(move || shared.disk.read(&executor, id))).await
    }

    fn account(&self, id: BlockId, len: Option<u64>) {
        let (all, app) = (&self.shared.metrics, &self.application.metrics);
        self.application.share.charge(len.unwrap_or(0));
        app.queued_chunks.dec();
        if self.unserved.fetch_sub(1, Ordering::Relaxed) == 1 {
            all.fetch_latency.observe(self.opened.elapsed().as_secs_f64());
        }
        let Some(len) = len else {
            all.failed_chunks.inc();
            app.failed_chunks.inc();
            return;
        };
        let blocks = match id {
            BlockId::ShuffleBatch { start_reduce_id, end_reduce_id, .. } => {
                end_reduce_id.abs_diff(start_reduce_id).into()
            }
            _ => 1,
        };
        all.chunks.inc();
        all.blocks.inc_by(blocks);
        app.blocks.inc_by(blocks);
        all.bytes.inc_by(len);
        app.bytes.inc_by(len);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.application.metrics.queued_chunks.dec_by(*self.unserved.get_mut() as i64);
        self.shared.metrics.open_streams.dec();
    }
}

/// The chunks that have not been asked for yet.
#[derive(Debug)]
pub(super) struct Chunks {
    blocks: BlockList,
    taken: usize,
    stream: Arc<Stream>,
}

impl Iterator for Chunks {
    type Item = Payload;

    fn next(&mut self) -> Option<Payload> {
        let block = self.stream.clone().serve(self.taken, self.blocks.next()?);
        self.taken += 1;
        Some(Payload::deferred(block).with_disk_pool(self.stream.application.share.disk.clone()))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.blocks.size_hint()
    }
}

impl ExactSizeIterator for Chunks {}
