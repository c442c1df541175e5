//! Bytes that are lined up for the wire.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::pin::Pin;

use bytes::{Buf, Bytes, BytesMut};
use emberwire_buffer::{FileSegment, ManagedBuffer};
use emberwire_protocol::{Encodable, Message, Request};
use tokio::io::AsyncRead;

use crate::client::Source;
use crate::wire::SMALL;
use crate::{DiskPool, Upload};

/// What a piece that is not in memory counts as.
pub(super) const PIECE_COST: usize = 512;

/// The messages that callers and handlers have queued. The writer takes them all at once.
#[derive(Default)]
pub(super) struct Outbox {
    pub(super) queue: Queue,
    pub(super) request_bytes: usize,
    pub(super) answer_bytes: usize,
    pub(super) answers: usize,
}

/// A run of bytes in wire order: `pieces`, then `tail`, into which small things are copied.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) pieces: VecDeque<Piece>,
    pub(super) tail: BytesMut,
}

pub(super) enum Piece {
    Memory(Bytes),
    File(FilePiece),
    Reader {
        reader: Pin<Box<dyn AsyncRead + Send>>,
        remaining: u64,
    },
    /// An upload whose frame is written only if its file can be opened.
    Unopened {
        request_id: i64,
        frame: Bytes,
        segment: FileSegment,
    },
}

/// What is left to send of an open file.
pub(super) struct FilePiece {
    pub(super) segment: FileSegment,
    /// How many of its first bytes were seen in the page cache.
    pub(super) cached: u64,
    pub(super) disk: DiskPool,
}

impl Outbox {
    pub(super) fn push_answer(&mut self, answer: Message) {
        self.answers += 1;
        self.answer_bytes += answer.encoded_len();
        self.queue.push_message(answer);
    }

    pub(super) fn push_request(&mut self, request: Message, upload: Option<Upload>) {
        self.request_bytes += request.encoded_len();
        let (Message::Request(Request::UploadStream(head)), Some(upload)) = (&request, upload)
        else {
            return self.queue.push_message(request);
        };
        match upload.source {
            Source::Buffer(ManagedBuffer::Memory(body)) => {
                self.request_bytes += body.len();
                self.queue.push_message(request);
                self.queue.push_bytes(body);
            }
            Source::Buffer(ManagedBuffer::File(segment)) => {
                self.request_bytes += PIECE_COST;
                let (request_id, frame) = (head.request_id, request.to_bytes());
                self.queue.push(Piece::Unopened { request_id, frame, segment });
            }
            Source::Reader(reader, remaining) => {
                self.request_bytes += PIECE_COST;
                self.queue.push_message(request);
                self.queue.push(Piece::Reader { reader, remaining });
            }
        }
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.tail.is_empty()
    }

    /// The memory that the queue keeps alive.
    pub(super) fn held(&self) -> usize {
        let cost = |piece: &Piece| match piece {
            Piece::Memory(bytes) => bytes.len(),
            _ => PIECE_COST,
        };
        self.tail.capacity() + self.pieces.iter().map(cost).sum::<usize>()
    }

    pub(super) fn push_message(&mut self, message: Message) {
        if self.tail.capacity() == 0 {
            self.tail.reserve(512);
        }
        message.encode_head(&mut self.tail);
        if let Some(body) = message.into_body() {
            self.push_bytes(body);
        }
    }

    pub(super) fn push_bytes(&mut self, bytes: Bytes) {
        match bytes.len() < SMALL {
            true => self.tail.extend_from_slice(&bytes),
            false => self.push(Piece::Memory(bytes)),
        }
    }

    pub(super) fn push(&mut self, piece: Piece) {
        if !self.tail.is_empty() {
            self.pieces.push_back(Piece::Memory(self.tail.split().freeze()));
        }
        self.pieces.push_back(piece);
    }

    /// Fills `slices` with the memory at the front. Gives their number, and whether a file that is
    /// ready to go comes straight after them.
    pub(super) fn gather<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> (usize, bool) {
        for (count, slice) in slices.iter_mut().enumerate() {
            match self.pieces.get(count) {
                Some(Piece::Memory(bytes)) => *slice = IoSlice::new(bytes),
                Some(other) => {
                    return (count, matches!(other, Piece::File(file) if file.cached > 0));
                }
                None => {
                    *slice = IoSlice::new(&self.tail);
                    return (count + usize::from(!self.tail.is_empty()), false);
                }
            }
        }
        (slices.len(), false)
    }

    /// Drops `len` bytes of the memory at the front.
    pub(super) fn advance(&mut self, mut len: usize) {
        while let Some(Piece::Memory(bytes)) = self.pieces.front_mut() {
            if len < bytes.len() {
                return bytes.advance(len);
            }
            len -= bytes.len();
            self.pieces.pop_front();
        }
        self.tail.advance(len);
    }
}

impl FilePiece {
    /// How much of a file is probed, and then sent, at a time.
    pub(super) const WINDOW: u64 = 1 << 20;

    pub(super) fn new(segment: FileSegment, disk: DiskPool) -> Self {
        Self { segment, cached: 0, disk }
    }

    /// The first `max` bytes, or all if there are fewer.
    pub(super) fn front(&self, max: u64) -> FileSegment {
        self.segment.slice(..self.segment.len().min(max))
    }

    /// Whether the next bytes are in the page cache.
    pub(super) fn probe(&mut self) -> bool {
        if self.cached == 0 {
            let window = self.front(Self::WINDOW);
            self.cached = if window.is_cached() { window.len() } else { 0 };
        }
        self.cached > 0
    }

    pub(super) fn advance(&mut self, len: usize) {
        self.segment = self.segment.slice(len as u64..);
        self.cached = self.cached.saturating_sub(len as u64);
    }
}
