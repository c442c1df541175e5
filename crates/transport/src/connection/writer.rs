//! Sends the outbox and the transfers, choosing the system call for each piece.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes, BytesMut};
use emberwire_buffer::{Error as FileError, FileSegment};
use tokio::io::AsyncReadExt;

use super::dispatch::Served;
use super::queue::{FilePiece, Piece, Queue};
use super::requests::Key;
use super::transfers::Transfers;
use super::{Connection, Ending};
use crate::wire::{Output, scratch};
use crate::{DiskPool, Error, ErrorKind};

/// A file of this size fills its own packets, and gains nothing from sharing one with the next.
const CORKED_BELOW: u64 = 128 << 10;

#[derive(Default)]
pub(super) struct Writer {
    /// The batch that is being written.
    queue: Queue,
    pub(super) transfers: Transfers,
    /// A wait for the disk on behalf of the piece at the front.
    disk_job: Option<DiskJob>,
    /// Holds what is read from a file or a reader, when that cannot go to the socket directly.
    staging: BytesMut,
    /// Whether the socket has refused a write. Input that is already here is still worth reading:
    /// it may hold the failure that explains why the peer left.
    broken: bool,
}

/// How far the writer got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writing {
    /// Nothing is ready to be written.
    Idle,
    /// It has had its share of this turn.
    More,
    /// It waits for the socket, or for the source of a body.
    Blocked,
}

type DiskJob = Pin<Box<dyn Future<Output = Result<DiskResult, FileError>> + Send>>;

enum DiskResult {
    Opened(FileSegment),
    Sent(usize),
    Read(Bytes),
}

enum Failure {
    Socket(io::Error),
    /// A body cannot be completed. It is never padded, so the connection must end.
    Source(io::Error),
}

impl Writer {
    pub(super) fn held(&self) -> usize {
        self.queue.held() + self.staging.capacity() + self.transfers.bytes()
    }

    /// Writes until it must wait, or has had its share. It gathers at most about `batch` bytes.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut Output,
        batch: usize,
        served: &Served,
    ) -> Result<Writing, Ending> {
        let connection = served.connection();
        if self.broken {
            self.discard(served);
            return Ok(Writing::Blocked);
        }
        self.transfers.poll_started(cx);
        match self.poll_share(cx, output, batch, served) {
            Poll::Pending => Ok(Writing::Blocked),
            Poll::Ready(Ok(writing)) => Ok(writing),
            Poll::Ready(Err(Failure::Socket(cause))) => {
                tracing::debug!("cannot write: {cause}");
                self.broken = true;
                Ok(Writing::More)
            }
            Poll::Ready(Err(Failure::Source(cause))) => {
                Err(Ending::fault(source_error(connection, &cause)))
            }
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.broken
    }

    /// Drops everything that is queued.
    pub(super) fn discard(&mut self, served: &Served) {
        take_outbox(served.connection());
        (self.queue, self.disk_job, self.staging) = Default::default();
        self.transfers.cancel();
        self.transfers.finish_staged(served);
    }

    fn poll_share(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut Output,
        batch: usize,
        served: &Served,
    ) -> Poll<Result<Writing, Failure>> {
        let start = output.sent();
        loop {
            if output.sent() - start >= FilePiece::WINDOW {
                return Poll::Ready(Ok(Writing::More));
            }
            if self.queue.is_empty() {
                scratch::release(&mut self.queue.tail);
                self.transfers.finish_staged(served);
                self.queue = take_outbox(served.connection());
                self.transfers.stage(cx, &mut self.queue, batch, served);
            }
            if self.queue.is_empty() {
                scratch::release(&mut self.queue.tail);
                scratch::release(&mut self.staging);
                return output.poll_flush(cx).map_ok(|()| Writing::Idle).map_err(Failure::Socket);
            }
            if self.poll_front(cx, output, batch, served.connection())?.is_pending() {
                let _ = output.poll_flush(cx).map_err(Failure::Socket)?;
                return Poll::Pending;
            }
        }
    }

    /// Takes one step with the piece at the front of the queue.
    fn poll_front(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut Output,
        batch: usize,
        connection: &Connection,
    ) -> Poll<Result<(), Failure>> {
        if let Some(job) = &mut self.disk_job {
            let result = ready!(job.as_mut().poll(cx));
            self.disk_job = None;
            return Poll::Ready(self.apply(result, output, connection));
        }
        let result = match self.queue.pieces.front_mut() {
            None | Some(Piece::Memory(_)) => {
                let mut slices = [IoSlice::new(&[]); 32];
                let (count, more) = self.queue.gather(&mut slices);
                let written = ready!(output.poll_write(cx, &slices[..count], more, batch));
                self.queue.advance(written.map_err(Failure::Socket)?);
                return Poll::Ready(Ok(()));
            }
            Some(Piece::Reader { remaining: 0, .. }) => {
                self.queue.pieces.pop_front();
                return Poll::Ready(Ok(()));
            }
            Some(Piece::Reader { reader, remaining }) => {
                let max = (*remaining).min(batch as u64) as usize;
                self.staging.reserve(max);
                let read =
                    ready!(pin!(reader.read_buf(&mut (&mut self.staging).limit(max))).poll(cx));
                if read.map_err(Failure::Source)? == 0 {
                    let reason = format!("the reader ended {remaining} bytes short");
                    return Poll::Ready(Err(Failure::Source(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        reason,
                    ))));
                }
                *remaining -= self.staging.len() as u64;
                self.queue.pieces.push_front(Piece::Memory(self.staging.split().freeze()));
                return Poll::Ready(Ok(()));
            }
            Some(Piece::Unopened { segment, .. }) => match segment.try_open().transpose() {
                Some(opened) => opened.map(DiskResult::Opened),
                None => {
                    let segment = segment.clone();
                    let disk = connection.services.disk.clone();
                    return self.on_disk(disk, move || segment.open().map(DiskResult::Opened));
                }
            },
            Some(Piece::File(file)) => {
                match output.sendfile().filter(|_| connection.conf().sendfile()) {
                    Some(socket) => {
                        ready!(socket.poll_ready(cx)).map_err(Failure::Socket)?;
                        if !file.probe() {
                            let (disk, window) = (file.disk.clone(), file.front(FilePiece::WINDOW));
                            return self
                                .on_disk(disk, move || socket.send(window).map(DiskResult::Sent));
                        }
                        if self.transfers.len() > 0 && file.cached < CORKED_BELOW {
                            output.cork();
                        }
                        socket.send(file.front(file.cached)).map(DiskResult::Sent)
                    }
                    None => {
                        let window = file.front(batch as u64);
                        self.staging.reserve(window.len() as usize + scratch::STAGGER);
                        scratch::stagger(&mut self.staging);
                        match window.try_read_into(&mut self.staging) {
                            Ok(false) => {
                                let disk = file.disk.clone();
                                return self
                                    .on_disk(disk, move || window.read().map(DiskResult::Read));
                            }
                            read => read.map(|_| DiskResult::Read(self.staging.split().freeze())),
                        }
                    }
                }
            }
        };
        Poll::Ready(self.apply(result, output, connection))
    }

    fn on_disk(
        &mut self,
        disk: DiskPool,
        job: impl FnOnce() -> Result<DiskResult, FileError> + Send + 'static,
    ) -> Poll<Result<(), Failure>> {
        self.disk_job = Some(Box::pin(async move { disk.run(job).await }));
        Poll::Ready(Ok(()))
    }

    /// Updates the file at the front of the queue with what was done to it.
    fn apply(
        &mut self,
        result: Result<DiskResult, FileError>,
        output: &mut Output,
        connection: &Connection,
    ) -> Result<(), Failure> {
        let pieces = &mut self.queue.pieces;
        let (mut file, done, before) = match (pieces.pop_front(), result) {
            (Some(Piece::Unopened { frame, .. }), Ok(DiskResult::Opened(segment))) => {
                (FilePiece::new(segment, connection.services.disk.clone()), 0, Some(frame))
            }
            (Some(Piece::Unopened { request_id, .. }), Err(cause)) => {
                connection
                    .complete(Key::Rpc(request_id), Err(source_error(connection, &cause.into())));
                return Ok(());
            }
            (Some(Piece::File(file)), Ok(DiskResult::Sent(len))) => {
                output.count_sent(len, len as u64 == file.segment.len());
                (file, len, None)
            }
            (Some(Piece::File(file)), Ok(DiskResult::Read(bytes))) => {
                (file, bytes.len(), Some(bytes))
            }
            (_, Err(FileError::Socket(cause))) => return Err(Failure::Socket(cause)),
            (_, Err(cause)) => return Err(Failure::Source(cause.into())),
            _ => unreachable!("the front piece does not change while the disk works on it"),
        };
        file.advance(done);
        if !file.segment.is_empty() {
            pieces.push_front(Piece::File(file));
        }
        if let Some(bytes) = before {
            pieces.push_front(Piece::Memory(bytes));
        }
        Ok(())
    }
}

fn take_outbox(connection: &Connection) -> Queue {
    let state = &mut *connection.state.lock();
    let outbox = std::mem::take(&mut state.outbox);
    state.requests.promote(&mut state.outbox, connection.conf());
    // There is now room for answers, so the reader may be able to go on.
    state.dirty |= outbox.answers > 0;
    outbox.queue
}

fn source_error(connection: &Connection, cause: &io::Error) -> Error {
    Error::io(ErrorKind::Source, &connection.identity.peer, "cannot send a body", cause)
}
