//! This end's requests: those that await an answer, and those that wait for room to be sent.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use emberwire_protocol::{
    ChunkFetchFailure, ChunkFetchSuccess, FrameHeader, Message, Request, StreamFailure,
    StreamResponse,
};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::Connection;
use super::queue::Outbox;
use crate::{Body, Error, ErrorKind, MergedBlockMeta, TransportConf, Upload};

/// The room that the tables keep when they are empty.
const IDLE_CAPACITY: usize = 128;

type Reply = oneshot::Sender<Result<Answer, Error>>;

/// How a request succeeded.
pub(crate) enum Answer {
    /// A one-way message is in the outbox.
    Queued,
    Bytes(Bytes),
    Meta(MergedBlockMeta),
    Download(Body),
}

/// A request on its way to the outbox.
pub(crate) struct Outgoing {
    message: Message,
    upload: Option<Upload>,
    pending: Pending,
}

struct Pending {
    reply: Reply,
    caller: Option<Caller>,
}

/// A running handler that calls back on its own connection.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) id: u64,
    pub(super) charge: usize,
}

/// A place in the line of requests that wait for room. Handlers' calls go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    needs_window: bool,
    number: u64,
}

/// What matches an answer to its request.
#[derive(Clone, Copy)]
pub(super) enum Key {
    Rpc(i64),
    Chunk(i64, i32),
    /// The oldest download: these are matched by order alone.
    Stream,
}

/// A request stays here until its answer arrives, even if its caller has gone. Otherwise the count
/// of awaited answers would be too low, and both ends could stop reading.
#[derive(Default)]
pub(super) struct Requests {
    rpcs: FxHashMap<i64, Pending>,
    /// Answers come in order, so the match is at the front; a repeated key needs no care.
    chunks: VecDeque<((i64, i32), Pending)>,
    streams: VecDeque<Pending>,
    waiting: BTreeMap<Ticket, Outgoing>,
    tickets: u64,
    /// How many open calls each handler has, and the sum of those handlers' charges.
    callers: FxHashMap<u64, usize>,
    caller_bytes: usize,
}

impl Outgoing {
    pub(crate) fn new(message: Message, upload: Option<Upload>, reply: Reply) -> Self {
        Self { message, upload, pending: Pending { reply, caller: None } }
    }

    pub(super) fn fail(self, error: Error) {
        let _ = self.pending.reply.send(Err(error));
    }

    /// `None` for a one-way message.
    fn key(&self) -> Option<Key> {
        let Message::Request(request) = &self.message else { return None };
        match request {
            Request::RpcRequest(rpc) => Some(Key::Rpc(rpc.request_id)),
            Request::UploadStream(upload) => Some(Key::Rpc(upload.request_id)),
            Request::MergedBlockMetaRequest(meta) => Some(Key::Rpc(meta.request_id)),
            Request::ChunkFetchRequest(chunk) => {
                Some(Key::Chunk(chunk.stream_id, chunk.chunk_index))
            }
            Request::StreamRequest(_) => Some(Key::Stream),
            _ => None,
        }
    }
}

impl Key {
    /// How much of a frame [`of_frame`](Self::of_frame) needs.
    pub(super) const FRAME_PREFIX: usize = FrameHeader::LEN + 12;

    /// The key of an answer that has not all arrived.
    pub(super) fn of_frame(prefix: &[u8; Self::FRAME_PREFIX]) -> Self {
        use bytes::Buf;
        let mut fields = &prefix[FrameHeader::LEN - 1..];
        match fields.get_u8() {
            ChunkFetchSuccess::ID | ChunkFetchFailure::ID => {
                Self::Chunk(fields.get_i64(), fields.get_i32())
            }
            StreamResponse::ID | StreamFailure::ID => Self::Stream,
            _ => Self::Rpc(fields.get_i64()),
        }
    }
}

impl Requests {
    /// How many answers this end awaits.
    pub(super) fn awaited(&self) -> usize {
        self.rpcs.len() + self.chunks.len() + self.streams.len()
    }

    pub(super) fn has_callers(&self) -> bool {
        !self.callers.is_empty()
    }

    /// Checks that a request can be sent, and charges it to the handler that makes it, if any.
    ///
    /// Reading stops when handlers fill their budget. Were all of them waiting for answers, those
    /// would never be read, so the ones that wait are kept below the budget.
    pub(super) fn register(
        &mut self,
        request: &mut Outgoing,
        caller: Option<Caller>,
        connection: &Connection,
    ) -> Result<(), Error> {
        let (len, max) = (request.message.frame_len(), FrameHeader::MAX_FRAME_LEN);
        if len > max as u64 {
            let reason =
                format!("a frame of {len} bytes exceeds Spark's limit of {max}: upload it");
            return Err(connection.error(ErrorKind::InvalidInput, reason));
        }
        if let Some(upload) =
            request.upload.as_ref().filter(|upload| i64::try_from(upload.len()).is_err())
        {
            let reason = format!("an upload of {} bytes is beyond the protocol", upload.len());
            return Err(connection.error(ErrorKind::InvalidInput, reason));
        }
        let Some(caller) = caller else { return Ok(()) };
        match self.callers.entry(caller.id) {
            Entry::Occupied(mut calls) => *calls.get_mut() += 1,
            Entry::Vacant(calls) => {
                let (total, limit) =
                    (self.caller_bytes + caller.charge, connection.conf().max_handler_bytes());
                if total >= limit {
                    let reason = format!(
                        "handlers that wait for this peer would hold {total} bytes, which fills \
                         their limit of {limit} (spark.emberwire.maxHandlerBytes)"
                    );
                    return Err(connection.error(ErrorKind::WouldDeadlock, reason));
                }
                calls.insert(1);
                self.caller_bytes = total;
            }
        }
        request.pending.caller = Some(caller);
        Ok(())
    }

    /// Queues a request, unless it lacks room or others are ahead of it.
    pub(super) fn submit(
        &mut self,
        request: Outgoing,
        outbox: &mut Outbox,
        conf: &TransportConf,
    ) -> Option<Ticket> {
        if self.waiting.is_empty() && self.has_room(&request, outbox, conf) {
            self.enqueue(request, outbox);
            return None;
        }
        self.tickets += 1;
        let ticket =
            Ticket { needs_window: request.pending.caller.is_none(), number: self.tickets };
        self.waiting.insert(ticket, request);
        self.promote(outbox, conf);
        Some(ticket)
    }

    /// Queues waiting requests, in order, while there is room.
    pub(super) fn promote(&mut self, outbox: &mut Outbox, conf: &TransportConf) {
        while self
            .waiting
            .first_key_value()
            .is_some_and(|(_, next)| self.has_room(next, outbox, conf))
            && let Some((_, request)) = self.waiting.pop_first()
        {
            self.enqueue(request, outbox);
        }
    }

    pub(super) fn withdraw(&mut self, ticket: Ticket) -> Option<Outgoing> {
        let request = self.waiting.remove(&ticket)?;
        self.release(request.pending.caller);
        Some(request)
    }

    pub(super) fn contains(&self, key: Key) -> bool {
        match key {
            Key::Rpc(id) => self.rpcs.contains_key(&id),
            Key::Chunk(id, index) => self.chunks.iter().any(|(key, _)| *key == (id, index)),
            Key::Stream => !self.streams.is_empty(),
        }
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Reply> {
        let pending = match key {
            Key::Rpc(id) => self.rpcs.remove(&id)?,
            Key::Chunk(id, index) => {
                let position = self.chunks.iter().position(|(key, _)| *key == (id, index))?;
                self.chunks.remove(position)?.1
            }
            Key::Stream => self.streams.pop_front()?,
        };
        self.release(pending.caller);
        if self.awaited() == 0 {
            self.rpcs.shrink_to(IDLE_CAPACITY);
            self.chunks.shrink_to(IDLE_CAPACITY);
            self.streams.shrink_to(IDLE_CAPACITY);
        }
        Some(pending.reply)
    }

    pub(super) fn fail_all(self, error: &Error) {
        let awaited =
            self.rpcs.into_values().chain(self.chunks.into_iter().map(|(_, pending)| pending));
        let waiting = self.waiting.into_values().map(|request| request.pending);
        for pending in awaited.chain(self.streams).chain(waiting) {
            let _ = pending.reply.send(Err(error.clone()));
        }
    }

    fn has_room(&self, request: &Outgoing, outbox: &Outbox, conf: &TransportConf) -> bool {
        let in_window = self.awaited() < conf.max_requests_in_flight().max(1);
        outbox.request_bytes < conf.max_queued_request_bytes().max(1)
            && (in_window || request.pending.caller.is_some() || request.key().is_none())
    }

    fn enqueue(&mut self, request: Outgoing, outbox: &mut Outbox) {
        let key = request.key();
        let Outgoing { message, upload, pending } = request;
        outbox.push_request(message, upload);
        match key {
            Some(Key::Rpc(id)) => drop(self.rpcs.insert(id, pending)),
            Some(Key::Chunk(id, index)) => self.chunks.push_back(((id, index), pending)),
            Some(Key::Stream) => self.streams.push_back(pending),
            None => {
                self.release(pending.caller);
                let _ = pending.reply.send(Ok(Answer::Queued));
            }
        }
    }

    fn release(&mut self, caller: Option<Caller>) {
        let Some(caller) = caller else { return };
        if let Entry::Occupied(mut calls) = self.callers.entry(caller.id) {
            *calls.get_mut() -= 1;
            if *calls.get() == 0 {
                calls.remove();
                self.caller_bytes -= caller.charge;
            }
        }
    }
}
