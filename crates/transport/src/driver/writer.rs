//! Sends a queue, choosing the system call for each piece.
//!
//! The same code runs on the event loop and on a device's threads. The loop stops at every file,
//! and a device at whatever is not one of its own.

use std::io::{self, IoSlice};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use emberwire_buffer::Error as FileError;
use parking_lot::Mutex;

use crate::core::{Piece, Queue, SMALL};
use crate::disk::{Device, DeviceFile, DiskThread};
use crate::source::Source;
use crate::wire::{Output, scratch};

/// A file of this size fills its own packets, and gains nothing from sharing one with the next.
const CORKED_BELOW: u64 = 128 << 10;
/// How much is written in one go on an event loop, and on a device.
const LOOP_SHARE: u64 = 1 << 20;
const DEVICE_SHARE: u64 = 4 << 20;
/// How much of a large file is read at once, when it is not in the page cache.
const COLD_WINDOW: u64 = 4 << 20;
/// An event loop holds the writer for less than this. Another device may hold it for ever.
const HANDOVER: Duration = Duration::from_millis(1);

pub(super) struct Writer {
    pub(super) output: Output,
    pub(super) queue: Queue<Source>,
    /// How many requests have been fully written, since the driver last looked.
    pub(super) written_requests: usize,
    /// The uploads whose files could not be opened, likewise.
    pub(super) unopened: Vec<(i64, io::Error)>,
    /// What stopped a device's thread.
    pub(super) failure: Option<Failure>,
    sendfile: bool,
    /// Holds what is read from a file or a reader, when that cannot go to the socket directly.
    staging: BytesMut,
    /// Whether sending a file has had to wait for the disk.
    cold: bool,
    /// How much of the file at the front has been prefetched for that reason.
    prefetched: u64,
}

/// Why the writer stopped.
pub(super) enum Stop {
    Drained,
    /// It has written its share.
    More,
    /// The socket is full.
    Blocked,
    /// The source at the front is not ready.
    Starved,
    /// A file is next, which only this device may touch.
    File(Device),
}

pub(super) enum Failure {
    Socket(io::Error),
    /// A body cannot be completed. It is never padded, so the connection must end.
    Source(io::Error),
}

/// A writer that the event loop lends to devices.
pub(super) struct SharedWriter {
    /// The event loop never waits for this lock: a device that holds it may hang.
    pub(super) writer: Mutex<Writer>,
    /// Whether the connection is closing. Nothing more may be queued then, and the driver no longer
    /// hears of the end of every job.
    pub(super) sealed: AtomicBool,
}

/// What a job on a device needs in order to write.
pub(super) struct Loan {
    pub(super) shared: Arc<SharedWriter>,
    /// The driver, which goes on once the socket has room again.
    pub(super) driver: Waker,
    pub(super) batch: usize,
}

type Here<'a> = Option<(&'a Device, &'a DiskThread)>;

impl Loan {
    /// On a thread of `device`: lets `add` queue more, and writes as far as it can. If the writer is
    /// taken or sealed, `add` is not called.
    pub(super) fn write(
        &self,
        device: &Device,
        thread: &DiskThread,
        add: impl FnOnce(&mut Queue<Source>),
    ) {
        let is_sealed = || self.shared.sealed.load(Ordering::SeqCst);
        if let Some(mut writer) = self.shared.writer.try_lock_for(HANDOVER)
            && writer.failure.is_none()
        {
            if !is_sealed() {
                add(&mut writer.queue);
            }
            let cx = &mut Context::from_waker(&self.driver);
            let written = writer.write(cx, self.batch, Some((device, thread)));
            writer.failure = written.and_then(|_| writer.flush(cx)).err();
        }
        if is_sealed() {
            self.driver.wake_by_ref();
        }
    }
}

impl Writer {
    pub(super) fn new(output: Output, sendfile: bool) -> Self {
        Self {
            output,
            queue: Queue::default(),
            written_requests: 0,
            unopened: Vec::new(),
            failure: None,
            sendfile,
            staging: BytesMut::new(),
            cold: false,
            prefetched: 0,
        }
    }

    /// Whether files go to the socket as they are.
    pub(super) fn takes_files(&self) -> bool {
        self.sendfile && self.output.takes_files()
    }

    pub(super) fn held(&self) -> usize {
        self.queue.held() + self.staging.capacity() + self.output.held()
    }

    /// Writes from the queue, gathering about `batch` bytes at a time. [`flush`](Self::flush) before
    /// waiting.
    pub(super) fn write(
        &mut self,
        cx: &mut Context<'_>,
        batch: usize,
        here: Here<'_>,
    ) -> Result<Stop, Failure> {
        let limit = self.output.sent() + if here.is_some() { DEVICE_SHARE } else { LOOP_SHARE };
        while !self.queue.is_empty() {
            if self.output.sent() >= limit {
                return Ok(Stop::More);
            }
            if let Some(stop) = self.step(cx, batch, here)? {
                return Ok(stop);
            }
        }
        self.written_requests += mem::take(&mut self.queue.requests);
        scratch::release(&mut self.queue.tail);
        self.queue = Queue::default();
        Ok(Stop::Drained)
    }

    /// Sends what the cipher or the kernel is holding back, and says whether all of it went.
    pub(super) fn flush(&mut self, cx: &mut Context<'_>) -> Result<bool, Failure> {
        scratch::release(&mut self.staging);
        Ok(self.output.poll_flush(cx).map_err(Failure::Socket)?.is_ready())
    }

    /// Works on the piece at the front of the queue.
    fn step(
        &mut self,
        cx: &mut Context<'_>,
        batch: usize,
        here: Here<'_>,
    ) -> Result<Option<Stop>, Failure> {
        let is_here = |file: &DeviceFile| here.filter(|(at, _)| at.is_same_share(&file.device));
        let Some(piece) =
            self.queue.pieces.pop_front_if(|front| !matches!(front, Piece::Memory(_)))
        else {
            let mut slices = [IoSlice::new(&[]); 32];
            let (count, next) = self.queue.gather(&mut slices);
            let more = match next {
                Some(Source::File(file)) => is_here(file).is_some(),
                next => matches!(next, Some(Source::Pinned(_))),
            };
            let written = self.output.poll_write(cx, &slices[..count], more, batch);
            let Poll::Ready(len) = written.map_err(Failure::Socket)? else {
                return Ok(Some(Stop::Blocked));
            };
            self.queue.advance(len);
            return Ok(None);
        };
        let mut source = match piece {
            Piece::Source(source) => source,
            Piece::Requests(count) => {
                self.written_requests += count;
                return Ok(None);
            }
            Piece::Memory(_) => unreachable!("memory stays in the queue"),
        };

        // Each arm gives the bytes that now go first, or the reason to stop.
        let progress = match &mut source {
            Source::File(file) if file.is_empty() => return Ok(None),
            Source::Feed(feed) if feed.remaining() == 0 => return Ok(None),
            Source::Pinned(pinned) if pinned.len() == 0 => return Ok(None),
            Source::Pinned(pinned) => {
                let more = self.is_followed(pinned.len());
                match self.output.poll_send_pinned(cx, pinned, more).map_err(Failure::Socket)? {
                    Poll::Ready(()) => Ok(Bytes::new()),
                    Poll::Pending => Err(Stop::Blocked),
                }
            }
            Source::File(file) => match is_here(file) {
                Some((_, thread)) => match self.poll_file(cx, file, batch, thread)? {
                    Poll::Ready(bytes) => Ok(bytes),
                    Poll::Pending => Err(Stop::Blocked),
                },
                None => match self.output.poll_ready(cx).map_err(Failure::Socket)? {
                    Poll::Ready(()) => Err(Stop::File(file.device.clone())),
                    Poll::Pending => Err(Stop::Blocked),
                },
            },
            _ if here.is_some() => Err(Stop::Starved),
            Source::Feed(feed) => match feed.poll_piece(cx, &mut self.staging, batch) {
                // An endless run of empty pieces must not keep the event loop.
                Poll::Ready(Ok(piece)) if piece.is_empty() => Err(Stop::More),
                Poll::Ready(piece) => Ok(piece.map_err(Failure::Source)?),
                Poll::Pending => Err(Stop::Starved),
            },
            Source::Unopened { request_id, frame, opening } => match opening.as_mut().poll(cx) {
                Poll::Pending => Err(Stop::Starved),
                Poll::Ready(Ok(file)) => {
                    let frame = mem::take(frame);
                    source = Source::File(file);
                    Ok(frame)
                }
                Poll::Ready(Err(cause)) => {
                    self.unopened.push((*request_id, cause));
                    return Ok(None);
                }
            },
        };
        self.queue.pieces.push_front(Piece::Source(source));
        match progress {
            Ok(bytes) if bytes.is_empty() => {}
            Ok(bytes) => self.queue.pieces.push_front(Piece::Memory(bytes)),
            Err(stop) => return Ok(Some(stop)),
        }
        Ok(None)
    }

    /// Whether a body of `len` bytes should share its last packet with what is queued behind it.
    fn is_followed(&self, len: u64) -> bool {
        len < CORKED_BELOW && self.queue.pieces.len() + self.queue.tail.len() > 0
    }

    /// Sends the start of a file, or reads it and gives the bytes if it cannot be sent as it is.
    fn poll_file(
        &mut self,
        cx: &mut Context<'_>,
        file: &mut DeviceFile,
        batch: usize,
        thread: &DiskThread,
    ) -> Poll<Result<Bytes, Failure>> {
        if self.cold && self.prefetched == 0 {
            self.prefetched = file.len().min(COLD_WINDOW);
            file.slice(..self.prefetched).prefetch()?;
            self.cold = thread.end_step();
        }
        let known = if self.prefetched > 0 { self.prefetched } else { DEVICE_SHARE };
        let window = file.slice(..file.len().min(known));

        let (len, bytes) = if self.takes_files() {
            if self.is_followed(file.len()) {
                self.output.cork();
            }
            (ready!(self.output.poll_send_file(cx, window))?, Bytes::new())
        } else {
            let len = window.len().min(batch as u64) as usize;
            match len >= SMALL {
                true => scratch::reserve(&mut self.staging, len),
                false => self.staging.reserve(len),
            }
            self.staging.resize(len, 0);
            window.read_into(&mut self.staging)?;
            (len, self.staging.split().freeze())
        };
        **file = file.slice(len as u64..);
        self.prefetched = self.prefetched.saturating_sub(len as u64);
        self.cold = (thread.end_step() || self.cold) && !file.is_empty();
        Poll::Ready(Ok(bytes))
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Socket(cause) => Self::Socket(cause),
            other => Self::Source(other.into()),
        }
    }
}
