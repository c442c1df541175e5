//! Turns input into messages and bodies, and decides when to stop reading.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use emberwire_protocol::{Decodable, FrameHeader, Message, Response};

use super::budget::Account;
use super::dispatch::Served;
use super::requests::{Answer, Key};
use super::transfers::Transfers;
use super::{Connection, Ending, Phase};
use crate::body::Pipe;
use crate::wire::{BATCH, Input, SMALL};
use crate::{Body, Error, ErrorKind, MergedBlockMeta};

/// How much is read at a time between large frames, and before the writer gets its turn.
const READ_SIZE: usize = 64 << 10;
/// A large frame gets at once as much room as the last one filled, up to this.
const MAX_CREDIT: usize = 8 << 20;
/// How far the connection reads ahead of a body's consumer.
const BODY_READ_AHEAD: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Reader {
    state: Expecting,
    credit: usize,
    /// Counts the messages and pieces of bodies that were passed on.
    progress: u64,
}

#[derive(Default)]
enum Expecting {
    #[default]
    Header,
    /// The rest of a large frame, in a buffer of its own that grows as the bytes arrive.
    Frame { frame: Vec<u8>, header: FrameHeader },
    /// Raw bytes, for a pipe or to be thrown away.
    Raw { remaining: u64, pipe: Option<Arc<Pipe>> },
}

/// How far the reader got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// It waits for the socket.
    Idle,
    /// It has had its share of this turn.
    More,
    Paused(Pause),
}

/// Why the reader leaves input unread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    Handlers,
    Answers,
    Body,
    ServerBudget,
    Shutdown,
}

/// What the reader works with during one turn.
pub(super) struct Parts<'a> {
    pub(super) input: &'a mut Input,
    pub(super) served: &'a Arc<Served>,
    pub(super) transfers: &'a mut Transfers,
    pub(super) account: &'a mut Account,
    /// The bytes that the writer holds besides the transfers.
    pub(super) writing: usize,
}

enum Step {
    Done,
    /// Read at most this many bytes.
    Fill(usize),
    Stop(Reading),
}

impl Reader {
    pub(super) fn progress(&self) -> u64 {
        self.progress
    }

    pub(super) fn held(&self) -> usize {
        if let Expecting::Frame { frame, .. } = &self.state { frame.len() } else { 0 }
    }

    pub(super) fn is_between_messages(&self) -> bool {
        matches!(self.state, Expecting::Header)
    }

    /// Drops a partial frame, and fails a body that is arriving.
    pub(super) fn fail(&mut self, error: &Error) {
        if let Expecting::Raw { pipe: Some(pipe), .. } = std::mem::take(&mut self.state) {
            pipe.fail(error.clone());
        }
    }

    /// Reads and dispatches until it must wait, or has had its share.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        parts: &mut Parts<'_>,
    ) -> Result<Reading, Ending> {
        let start = parts.input.received();
        loop {
            // Bytes that are already here are used up first, so that they need not be kept.
            let had_share = parts.input.received() - start >= READ_SIZE as u64;
            let step = match self.state {
                Expecting::Header => self.header(cx, parts)?,
                Expecting::Frame { .. } if had_share && parts.input.buffered().is_empty() => {
                    Step::Stop(Reading::More)
                }
                Expecting::Frame { .. } => self.large_frame(cx, parts)?,
                Expecting::Raw { .. } => self.raw(cx, parts),
            };
            match step {
                Step::Stop(reading) => return Ok(reading),
                Step::Done => {}
                Step::Fill(_) if had_share => return Ok(Reading::More),
                Step::Fill(max) => {
                    let filled = parts.input.poll_fill(cx, parts.account.read_size(max));
                    if self.check_read(filled, parts)?.is_pending() {
                        return Ok(Reading::Idle);
                    }
                }
            }
        }
    }

    fn header(&mut self, cx: &mut Context<'_>, parts: &mut Parts<'_>) -> Result<Step, Ending> {
        let connection = parts.served.connection();
        let parsed = FrameHeader::parse(parts.input.buffered());
        let Some(header) = parsed.map_err(|cause| violation(connection, cause))? else {
            return Ok(Step::Fill(READ_SIZE));
        };
        let len = header.frame_len();
        check_limit(header, connection)?;
        if header.is_request()
            && let Some(pause) = admit(cx, parts, None)
        {
            return Ok(Step::Stop(Reading::Paused(pause)));
        }

        let buffered = parts.input.buffered();
        if len <= buffered.len() {
            let message =
                Message::decode(&mut &*buffered).map_err(|cause| violation(connection, cause))?;
            parts.input.consume(len);
            self.deliver(message, len, parts);
            return Ok(Step::Done);
        }
        let Some(prefix) = buffered.first_chunk().filter(|_| len >= SMALL) else {
            return Ok(Step::Fill(READ_SIZE));
        };
        let wanted =
            header.is_request() || connection.state.lock().requests.contains(Key::of_frame(prefix));
        self.state = match wanted {
            true if header.is_request() => Expecting::Frame { frame: Vec::new(), header },
            true => {
                let spare = connection.services.answer_frames.take(Input::room_for(len));
                Expecting::Frame { frame: spare.unwrap_or_default(), header }
            }
            false if header.type_id() == emberwire_protocol::StreamResponse::ID => {
                // Its byte count is at the far end, so there is no telling where the next frame is.
                return Err(violation(connection, "a large StreamResponse answers no request"));
            }
            false => Expecting::Raw { remaining: len as u64, pipe: None },
        };
        Ok(Step::Done)
    }

    fn large_frame(&mut self, cx: &mut Context<'_>, parts: &mut Parts<'_>) -> Result<Step, Ending> {
        let Expecting::Frame { frame, header } = &mut self.state else { return Ok(Step::Done) };
        let len = header.frame_len();
        if header.is_request()
            && let Some(pause) = admit(cx, parts, Some(frame.len()))
        {
            return Ok(Step::Stop(Reading::Paused(pause)));
        }
        if frame.len() == frame.capacity() {
            let credit = if parts.account.is_spent() { 0 } else { self.credit.max(READ_SIZE) };
            let earned = (2 * (frame.len() + parts.input.buffered().len())).max(credit).max(SMALL);
            let capacity = if earned < len { earned } else { Input::room_for(len) };
            frame.reserve_exact(capacity - frame.len());
        }

        let read = parts.input.poll_read_frame(cx, frame, len, parts.account.read_size(BATCH));
        if frame.len() < len {
            let read = self.check_read(read, parts)?;
            return Ok(if read.is_pending() { Step::Stop(Reading::Idle) } else { Step::Done });
        }
        let (connection, frame) = (parts.served.connection(), std::mem::take(frame));
        let mut frame = match header.is_request() {
            true => Bytes::from(frame),
            false => connection.services.answer_frames.lend(frame),
        };
        let message = Message::decode(&mut frame).map_err(|cause| violation(connection, cause))?;
        self.credit = len.min(MAX_CREDIT);
        self.deliver(message, len, parts);
        Ok(Step::Done)
    }

    fn raw(&mut self, cx: &mut Context<'_>, parts: &mut Parts<'_>) -> Step {
        let Expecting::Raw { remaining, pipe } = &mut self.state else { return Step::Done };
        if pipe.as_ref().is_some_and(|pipe| pipe.poll_room(cx).is_pending()) {
            return Step::Stop(Reading::Paused(Pause::Body));
        }
        let len = (*remaining).min(parts.input.buffered().len() as u64) as usize;
        match pipe {
            _ if len == 0 => return Step::Fill(BATCH),
            Some(pipe) => pipe.push(parts.input.take(len)),
            None => parts.input.consume(len),
        }
        self.progress += 1;
        *remaining -= len as u64;
        if *remaining == 0 {
            self.state = Expecting::Header;
        }
        Step::Done
    }

    /// Hands a message to its handler or its caller, and gets ready for what follows it.
    fn deliver(&mut self, message: Message, frame_len: usize, parts: &mut Parts<'_>) {
        let connection = parts.served.connection();
        let remaining = message.bytes_after_frame();
        let mut pipe = None;
        let open_body = || {
            // An upload's handler is charged for this, and must still be able to call back.
            let read_ahead = BODY_READ_AHEAD.min(connection.conf().max_handler_bytes() / 4);
            let (body, new) = Body::new(remaining, parts.account.read_size(read_ahead));
            pipe = Some(new);
            body
        };
        match message {
            Message::Request(request) => {
                parts.served.dispatch(request, frame_len, open_body, parts.transfers)
            }
            Message::Response(response) => complete(connection, response, open_body),
        }
        self.progress += 1;
        self.state =
            if remaining > 0 { Expecting::Raw { remaining, pipe } } else { Expecting::Header };
    }

    fn check_read(
        &self,
        read: Poll<std::io::Result<usize>>,
        parts: &Parts<'_>,
    ) -> Result<Poll<()>, Ending> {
        let connection = parts.served.connection();
        let closed = |when| {
            connection.error(
                ErrorKind::ConnectionLost,
                format_args!("the peer closed the connection{when}"),
            )
        };
        match read {
            Poll::Pending => Ok(Poll::Pending),
            Poll::Ready(Ok(0)) if self.is_between_messages() && parts.input.held() == 0 => {
                Err(Ending::orderly(closed("")))
            }
            Poll::Ready(Ok(0)) => Err(Ending::fault(closed(" in the middle of a message"))),
            Poll::Ready(Ok(_)) => Ok(Poll::Ready(())),
            Poll::Ready(Err(cause)) => Err(Ending::fault(connection.identity.socket_error(&cause))),
        }
    }
}

/// The backpressure rule, applied before each request, and `partial` bytes into a large one.
/// Answers are always read.
///
/// Both ends cannot pause for unsent answers at once. Each answer that one has not sent is one that
/// the other awaits, so they cannot both have more unsent than they await.
fn admit(cx: &mut Context<'_>, parts: &mut Parts<'_>, partial: Option<usize>) -> Option<Pause> {
    let connection = parts.served.connection();
    let conf = connection.conf();
    let state = connection.state.lock();
    let awaited = state.requests.awaited();
    let unsent = state.outbox.answers + parts.transfers.len();
    let unsent_bytes = state.outbox.answer_bytes + parts.transfers.bytes();
    let pause = match state.phase {
        Phase::Ending(_) => Some(Pause::Shutdown),
        _ if partial.is_some() => None,
        // The answer that a handler waits for may lie behind this request.
        Phase::Draining if !state.requests.has_callers() => Some(Pause::Shutdown),
        _ if state.handler_bytes >= conf.max_handler_bytes().max(1) => Some(Pause::Handlers),
        _ if unsent_bytes > conf.max_queued_answer_bytes() && unsent > awaited => {
            Some(Pause::Answers)
        }
        _ => None,
    };
    let load = state.handler_bytes + unsent_bytes + parts.writing + partial.unwrap_or(0);
    drop(state);
    let must_go_on = partial.is_some() || awaited > 0;
    pause.or_else(|| {
        parts.account.poll_admit(cx, load, must_go_on).is_pending().then_some(Pause::ServerBudget)
    })
}

fn check_limit(header: FrameHeader, connection: &Connection) -> Result<(), Ending> {
    let (limit, setting) = match header.is_request() {
        true => (connection.conf().max_request_frame(), "maxRequestFrame"),
        false => (connection.conf().max_response_frame(), "maxResponseFrame"),
    };
    let len = header.frame_len();
    if len <= limit {
        return Ok(());
    }
    let reason =
        format!("a frame of {len} bytes exceeds the limit of {limit} (spark.emberwire.{setting})");
    Err(violation(connection, reason))
}

/// Ends the request that `response` answers.
fn complete(connection: &Connection, response: Response, open_body: impl FnOnce() -> Body) {
    let failed = |text| Err(connection.error(ErrorKind::Remote, text));
    let (key, result) = match response {
        Response::RpcResponse(m) => (Key::Rpc(m.request_id), Ok(Answer::Bytes(m.body))),
        Response::RpcFailure(m) => (Key::Rpc(m.request_id), failed(m.error)),
        Response::ChunkFetchSuccess(m) => {
            (Key::Chunk(m.stream_id, m.chunk_index), Ok(Answer::Bytes(m.body)))
        }
        Response::ChunkFetchFailure(m) => (Key::Chunk(m.stream_id, m.chunk_index), failed(m.error)),
        Response::StreamResponse(_) => (Key::Stream, Ok(Answer::Download(open_body()))),
        Response::StreamFailure(m) => (Key::Stream, failed(m.error)),
        Response::MergedBlockMetaSuccess(m) => {
            let meta = MergedBlockMeta { num_chunks: m.num_chunks, bitmaps: m.body };
            (Key::Rpc(m.request_id), Ok(Answer::Meta(meta)))
        }
        _ => return,
    };
    if !connection.complete(key, result) {
        tracing::debug!("skipped an answer that matches no request");
    }
}

fn violation(connection: &Connection, reason: impl std::fmt::Display) -> Ending {
    Ending::fault(connection.error(ErrorKind::Protocol, reason))
}
