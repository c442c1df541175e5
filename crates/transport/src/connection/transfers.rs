//! Answers to chunk and stream requests. They leave in request order, and each is opened and
//! measured only when its turn comes.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use emberwire_buffer::{FileSegment, ManagedBuffer};
use emberwire_protocol::{
    BodySize, ChunkFetchFailure, ChunkFetchSuccess, FrameHeader, Message, StreamFailure,
    StreamResponse,
};

use super::dispatch::Served;
use super::queue::{FilePiece, PIECE_COST, Piece, Queue};
use crate::handler::guarded;
use crate::streams::Content;
use crate::wire::{BATCH, SMALL, scratch};
use crate::{DiskPool, HandlerError, Payload, StreamManager};

/// What a peer asked for.
pub(super) enum Target {
    Chunk { stream_id: i64, chunk_index: i32 },
    Stream(String),
}

struct Transfer {
    target: Target,
    content: Result<Content, HandlerError>,
    disk: Option<DiskPool>,
    /// Whether the stream manager was told that it is being sent.
    announced: bool,
    /// Whether its deferred content has been polled.
    started: bool,
    cost: usize,
}

#[derive(Default)]
pub(super) struct Transfers {
    queue: VecDeque<Transfer>,
    bytes: usize,
    /// The announced ones that are in the writer's queue.
    staged: Vec<Target>,
}

/// Stands for a body when a frame's head is encoded.
struct Size(u64);

impl BodySize for Size {
    fn size(&self) -> u64 {
        self.0
    }
}

impl Transfers {
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Asks the stream manager for `target`, and queues whatever it says.
    pub(super) fn request(&mut self, target: Target, served: &Served) {
        let (content, disk) = match guarded(|| find(&target, served)).flatten() {
            Ok(Payload { content, disk }) => (Ok(content), disk),
            Err(error) if error.is_transient() => return served.give_up(&error),
            Err(error) => (Err(error), None),
        };
        let cost = PIECE_COST
            + if let Target::Stream(id) = &target { id.len() } else { 0 }
            + match &content {
                Ok(Content::Ready(ManagedBuffer::Memory(bytes))) => bytes.len(),
                _ => 0,
            };
        let announced = content.is_ok();
        let mut transfer = Transfer { target, content, disk, announced, started: false, cost };
        if !served.connection().conf().lazy_fd() {
            transfer.open_now(served);
        }
        self.bytes += cost;
        self.queue.push_back(transfer);
    }

    /// Keeps deferred content going while the socket is full: it may hold a place that other
    /// connections wait for.
    pub(super) fn poll_started(&mut self, cx: &mut Context<'_>) {
        if let Some(front) = self.queue.front_mut().filter(|front| front.started) {
            let _ = front.poll_content(cx);
        }
    }

    /// Moves answers that are ready into `out`: about `batch` bytes, and at most one open file.
    pub(super) fn stage(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Queue,
        batch: usize,
        served: &Served,
    ) {
        let mut staged = 0;
        while staged < batch {
            let many = self.queue.len() > 2 && batch == BATCH;
            let Some(front) = self.queue.front_mut() else { break };
            if front.poll_content(cx).is_pending() {
                break;
            }
            let written = match std::mem::replace(&mut front.content, Ok(Content::Ready(EMPTY))) {
                Ok(Content::Ready(buffer)) => {
                    if many && buffer.len() < SMALL as u64 {
                        scratch::reserve(&mut out.tail, buffer.len() as usize + PIECE_COST);
                    }
                    front.write(buffer, out, served)
                }
                Ok(Content::Deferred(_)) => unreachable!("`poll_content` was ready"),
                Err(error) => Err(error),
            };
            match written {
                Ok(Some(len)) => staged += len + PIECE_COST,
                Ok(None) => continue,
                Err(error) if error.is_transient() => {
                    // Answers are matched by order, so none may follow the one that is left out.
                    self.cancel();
                    return served.give_up(&error);
                }
                Err(error) => {
                    out.push_message(front.target.failure(served.failure_text(&error)));
                    staged += PIECE_COST;
                }
            }
            self.pop_front();
            if matches!(out.pieces.back(), Some(Piece::File(_))) {
                break;
            }
        }
    }

    /// Tells the stream manager that what was staged has been written.
    pub(super) fn finish_staged(&mut self, served: &Served) {
        for target in self.staged.drain(..) {
            let _ = guarded(|| match &target {
                Target::Chunk { stream_id, .. } => manager(served).chunk_sent(*stream_id),
                Target::Stream(id) => manager(served).stream_sent(id),
            });
        }
        if self.queue.is_empty() {
            *self = Self::default();
        }
    }

    /// Drops every answer that is not staged.
    pub(super) fn cancel(&mut self) {
        while !self.queue.is_empty() {
            self.pop_front();
        }
    }

    fn pop_front(&mut self) {
        let Some(Transfer { target, content, announced, cost, .. }) = self.queue.pop_front() else {
            return;
        };
        self.bytes -= cost;
        self.staged.extend(announced.then_some(target));
        let _ = guarded(|| drop(content));
    }
}

const EMPTY: ManagedBuffer = ManagedBuffer::Memory(bytes::Bytes::new());

impl Transfer {
    fn poll_content(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Ok(Content::Deferred(future)) = &mut self.content {
            self.started = true;
            self.content = match guarded(|| future.as_mut().poll(cx)) {
                Ok(Poll::Pending) => return Poll::Pending,
                Ok(Poll::Ready(result)) => result.map(Content::Ready),
                Err(panic) => Err(panic),
            };
        }
        Poll::Ready(())
    }

    /// Appends the answer to `out` and gives its size. If its file must first be fetched from disk,
    /// the content becomes deferred, and this gives `None`.
    fn write(
        &mut self,
        buffer: ManagedBuffer,
        out: &mut Queue,
        served: &Served,
    ) -> Result<Option<usize>, HandlerError> {
        let head = self.target.success(buffer.len())?;
        let segment = match buffer {
            ManagedBuffer::File(segment) => segment,
            ManagedBuffer::Memory(bytes) => {
                let len = bytes.len();
                head.encode_head(&mut out.tail);
                out.push_bytes(bytes);
                return Ok(Some(len));
            }
        };

        if segment.len() < SMALL as u64 {
            let start = out.tail.len();
            head.encode_head(&mut out.tail);
            let read = segment.try_read_into(&mut out.tail);
            if let Ok(true) = read {
                return Ok(Some(segment.len() as usize));
            }
            out.tail.truncate(start);
            read?;
            self.defer(served, move || segment.read().map(Into::into));
            return Ok(None);
        }

        // Finding its last byte in the page cache already shows that the file is long enough.
        let mut file = FilePiece::new(segment, self.disk(served));
        if !file.probe() || file.cached < file.segment.len() {
            let Some(segment) = file.segment.try_open()? else {
                self.defer(served, move || file.segment.open().map(Into::into));
                return Ok(None);
            };
            file.segment = segment;
        }
        head.encode_head(&mut out.tail);
        out.push(Piece::File(file));
        Ok(Some(0))
    }

    fn defer(
        &mut self,
        served: &Served,
        fetch: impl FnOnce() -> Result<ManagedBuffer, emberwire_buffer::Error> + Send + 'static,
    ) {
        let disk = self.disk(served);
        self.content = Ok(Content::Deferred(Box::pin(async move { Ok(disk.run(fetch).await?) })));
    }

    fn open_now(&mut self, served: &Served) {
        let Ok(Content::Ready(ManagedBuffer::File(segment))) = &self.content else { return };
        self.content = match segment.try_open() {
            Ok(Some(segment)) => Ok(Content::Ready(segment.into())),
            Err(error) => Err(error.into()),
            Ok(None) => {
                let (disk, segment) = (self.disk(served), segment.clone());
                let opening =
                    tokio::spawn(
                        async move { disk.run(move || FileSegment::open(&segment)).await },
                    );
                Ok(Content::Deferred(Box::pin(async { Ok(opening.await??.into()) })))
            }
        };
    }

    fn disk(&self, served: &Served) -> DiskPool {
        self.disk.as_ref().unwrap_or(&served.connection().services.disk).clone()
    }
}

impl Target {
    fn success(&self, len: u64) -> Result<Message<Size>, HandlerError> {
        let head = match *self {
            Self::Chunk { stream_id, chunk_index } => {
                Message::from(ChunkFetchSuccess { stream_id, chunk_index, body: Size(len) })
            }
            Self::Stream(ref id) => {
                Message::from(StreamResponse { stream_id: id.clone(), byte_count: len.try_into()? })
            }
        };
        let limit = FrameHeader::MAX_FRAME_LEN;
        if head.frame_len() > limit as u64 {
            return Err(format!(
                "a chunk of {len} bytes does not fit Spark's frame limit of {limit}: fetch it as a stream"
            )
            .into());
        }
        Ok(head)
    }

    fn failure(&self, error: String) -> Message {
        match *self {
            Self::Chunk { stream_id, chunk_index } => {
                ChunkFetchFailure { stream_id, chunk_index, error }.into()
            }
            Self::Stream(ref id) => StreamFailure { stream_id: id.clone(), error }.into(),
        }
    }
}

fn find(target: &Target, served: &Served) -> Result<Payload, HandlerError> {
    let (manager, peer) = (manager(served), &served.peer);
    if let Some(limit) = served.connection().conf().max_chunks_being_transferred()
        && let sending = manager.chunks_being_transferred()
        && sending >= limit
    {
        return Err(HandlerError::transient(format!(
            "{sending} chunks are being sent, and the limit is {limit} \
             (spark.shuffle.maxChunksBeingTransferred)"
        )));
    }
    match target {
        Target::Chunk { stream_id, chunk_index } => {
            manager.authorize_chunk(peer, *stream_id)?;
            let payload = manager.chunk(peer, *stream_id, *chunk_index)?;
            manager.chunk_being_sent(*stream_id);
            Ok(payload)
        }
        Target::Stream(id) => {
            manager.authorize_stream(peer, id)?;
            let payload = manager.open_stream(peer, id)?;
            manager.stream_being_sent(id);
            Ok(payload)
        }
    }
}

pub(super) fn manager(served: &Served) -> &dyn StreamManager {
    struct NoStreams;
    impl StreamManager for NoStreams {}
    served.handler.stream_manager().unwrap_or(&NoStreams)
}
