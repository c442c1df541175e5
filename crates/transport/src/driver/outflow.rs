//! Hands the core's batches and the transfers to the writer, and the writer to devices.

use std::io;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::Link;
use super::responder::Responder;
use super::transfers::{Outlet, Transfers};
use super::writer::{Failure, Loan, SharedWriter, Stop, Writer};
use crate::core::{Backlog, Ending, Queue, Writing};
use crate::disk::{DeviceError, Job};
use crate::error::{Error, ErrorKind};
use crate::handler_error::guarded;
use crate::wire::{Hangup, Output};

pub(super) struct Outflow {
    pub(super) transfers: Transfers,
    shared: Arc<SharedWriter>,
    pub(super) hangup: Hangup,
    /// Sends the file at the front of the writer's queue.
    sending: Option<Job<()>>,
    /// The writer's figures, as of the last time that it was free.
    pub(super) written: u64,
    pub(super) written_requests: usize,
    writer_held: usize,
    /// What this connection has added to the count of chunks that wait for slow peers.
    blocked_chunks: u64,
    /// Whether the socket has refused a write. Input that is already here is still worth reading:
    /// it may hold the failure that explains why the peer left.
    pub(super) is_broken: bool,
}

impl Outflow {
    pub(super) fn new(output: Output, sendfile: bool) -> Self {
        let writer = Writer::new(output, sendfile);
        Self {
            transfers: Transfers::new(writer.takes_files()),
            hangup: writer.output.hangup(),
            written: writer.output.sent(),
            shared: Arc::new(SharedWriter {
                writer: Mutex::new(writer),
                sealed: AtomicBool::new(false),
            }),
            sending: None,
            written_requests: 0,
            writer_held: 0,
            blocked_chunks: 0,
            is_broken: false,
        }
    }

    pub(super) fn backlog(&self) -> Backlog {
        Backlog {
            transfers: self.transfers.len(),
            transfer_bytes: self.transfers.given_bytes(),
            memory: self.transfers.held() + self.writer_held,
        }
    }

    /// Spark writes each chunk as it is asked for, so it counts only those that a peer holds up.
    /// Here chunks also wait for their batch, and those must not count.
    pub(super) fn chunk_limit_reached(&self, responder: &Responder) -> bool {
        let services = &responder.connection().services;
        services.conf.max_chunks_being_transferred().is_some_and(|limit| {
            let sending = || guarded(|| responder.stream_manager().chunks_being_transferred());
            services.blocked_chunks.load(Ordering::Relaxed) - self.blocked_chunks >= limit
                && sending().is_ok_and(|sending| sending >= limit)
        })
    }

    /// Writes until it must wait, or has had its share. It gathers about `batch` bytes at a time.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link,
        batch: usize,
    ) -> Result<Writing, Ending> {
        if self.is_broken {
            self.discard(link);
            return Ok(Writing::Blocked);
        }
        self.poll_jobs(cx, &link.responder);
        let stop = match self.write(cx, link, batch) {
            Ok(stop) => stop,
            Err(Failure::Source(cause)) => return Err(Ending::fault(source_error(link, cause))),
            Err(Failure::Socket(cause)) => {
                tracing::debug!("cannot write: {cause}");
                self.is_broken = true;
                return Ok(Writing::More);
            }
        };
        self.count_blocked(matches!(stop, Stop::Blocked), &link.responder);

        let loan = || Loan { shared: self.shared.clone(), driver: cx.waker().clone(), batch };
        let (writing, outlet) = match stop {
            Stop::More => return Ok(Writing::More),
            // The peer is the slow part, so reading early would only fill memory.
            Stop::Blocked => return Ok(Writing::Blocked),
            Stop::Drained => (Writing::Idle, Outlet::Free(&loan)),
            Stop::Starved => {
                (Writing::Starved, Outlet::Busy(self.sending.as_ref().map(Job::device)))
            }
            Stop::File(device) => {
                let job = self.sending.get_or_insert_with(|| {
                    let (loan, here) = (loan(), device.clone());
                    device.start(move |thread| loan.write(&here, thread, |_| {}))
                });
                (Writing::Starved, Outlet::Busy(Some(job.device())))
            }
        };
        self.transfers.start_jobs(&outlet, batch);
        // New jobs must be polled once, to know whom to wake.
        Ok(if self.poll_jobs(cx, &link.responder) { Writing::More } else { writing })
    }

    /// When to call [`check_jobs`](Self::check_jobs).
    pub(super) fn deadline(&self) -> Option<Instant> {
        let sending = self.sending.as_ref().and_then(Job::deadline);
        sending.into_iter().chain(self.transfers.deadline()).min()
    }

    /// Fails if a job has waited too long for a disk that hangs.
    pub(super) fn check_jobs(&mut self, now: Instant) -> Result<(), DeviceError> {
        self.sending.iter_mut().try_for_each(|job| job.check(now))?;
        self.transfers.check_jobs(now)
    }

    /// Drops the transfers that the writer has not taken, and takes no more.
    pub(super) fn seal(&mut self, responder: &Responder) {
        self.shared.sealed.store(true, Ordering::SeqCst);
        self.transfers.cancel(&responder.connection().services.disks);
    }

    /// Drops everything that is queued.
    pub(super) fn discard(&mut self, link: &mut Link) {
        drop(link.core.take_batch());
        self.seal(&link.responder);
        self.transfers.finish_staged(&link.responder);
        self.count_blocked(false, &link.responder);
        (self.sending, self.writer_held) = (None, 0);
        if let Some(mut writer) = self.shared.writer.try_lock() {
            writer.queue = Queue::default();
        }
    }

    /// Ends the socket, if a job that cannot be stopped would otherwise keep it open.
    pub(super) fn hang_up(&self) {
        if Arc::strong_count(&self.shared) > 1 {
            self.hangup.abort();
        }
    }

    fn write(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link,
        batch: usize,
    ) -> Result<Stop, Failure> {
        let Some(mut writer) = self.shared.writer.try_lock() else { return Ok(Stop::Starved) };
        writer.failure.take().map_or(Ok(()), Err)?;

        let mut stop = writer.write(cx, batch, None)?;
        if let Stop::Drained = stop {
            self.transfers.finish_staged(&link.responder);
            writer.queue = link.core.take_batch();
            self.transfers.stage(cx, &mut writer.queue, batch, &link.responder);
            if !writer.queue.is_empty() {
                stop = writer.write(cx, batch, None)?;
                if let Stop::Drained = stop
                    && self.transfers.unsent() > 0
                {
                    stop = Stop::More;
                }
            }
        }
        if !matches!(stop, Stop::More) && !writer.flush(cx)? {
            stop = Stop::Blocked;
        }

        (self.written, self.writer_held) = (writer.output.sent(), writer.held());
        self.written_requests += mem::take(&mut writer.written_requests);
        for (request_id, cause) in mem::take(&mut writer.unopened) {
            if let Some(reply) = link.core.abandon_upload(request_id) {
                let _ = reply.send(Err(source_error(link, cause)));
            }
        }
        Ok(stop)
    }

    /// Collects the jobs that have finished, and says whether any had.
    fn poll_jobs(&mut self, cx: &mut Context<'_>, responder: &Responder) -> bool {
        let sent = self.sending.as_mut().map_or(Poll::Pending, |job| Pin::new(job).poll(cx));
        if let Poll::Ready(outcome) = &sent {
            self.sending = None;
            if let Err(error) = outcome {
                responder.connection().end(Ending::fault(responder.disk_error(error)));
            }
        }
        self.transfers.poll_jobs(cx, responder) || sent.is_ready()
    }

    fn count_blocked(&mut self, is_blocked: bool, responder: &Responder) {
        let services = &responder.connection().services;
        if services.conf.max_chunks_being_transferred().is_some() {
            let now = if is_blocked { self.transfers.unsent() as u64 } else { 0 };
            let change = now.wrapping_sub(mem::replace(&mut self.blocked_chunks, now));
            services.blocked_chunks.fetch_add(change, Ordering::Relaxed);
        }
    }
}

fn source_error(link: &Link, cause: io::Error) -> Error {
    Error::io(ErrorKind::Source, &link.connection().identity.peer, "cannot send a body", cause)
}
