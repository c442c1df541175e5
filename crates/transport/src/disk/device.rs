//! One file system's queue, threads and health.

use std::ops::{Deref, DerefMut};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io, thread};

use emberwire_buffer::FileSegment;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::schedule::{JobId, ShareId};
use super::thread::DiskThread;
use super::workers::{DeviceStats, Workers};

/// How often a job that is overdue looks whether its device has hung.
const RECHECK: Duration = Duration::from_millis(500);

/// The threads that wait for one disk, so that nothing else has to. [`Disks`](super::Disks) has one
/// for each file system.
///
/// Clones queue their jobs together, in order. A [share](Self::share) has a queue of its own.
#[derive(Clone)]
pub struct Device {
    workers: Arc<Workers>,
    share: ShareId,
}

/// A [`Device`] did not finish a job. As a [`HandlerError`](crate::HandlerError) this is transient.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the disk of {device:?} {reason}")]
pub struct DeviceError {
    device: PathBuf,
    reason: String,
}

impl From<DeviceError> for io::Error {
    fn from(error: DeviceError) -> Self {
        Self::new(io::ErrorKind::TimedOut, error)
    }
}

impl Device {
    /// A device that runs up to `threads` jobs at once, and at least one. `name` is what errors
    /// call it. A job fails once it is `timeout` old and the device is [hung](DeviceStats::hung);
    /// with a timeout of zero, never.
    pub fn new(name: impl Into<PathBuf>, threads: usize, timeout: Duration) -> Self {
        let workers = Arc::new(Workers::new(name.into(), threads, timeout));
        Self { share: new_share(workers.max_threads), workers }
    }

    /// A new queue on the same threads, which takes at most `threads` of them at once. A free thread
    /// serves the queue that has the fewest, so tenants with a share each get equal parts.
    #[must_use]
    pub fn share(&self, threads: usize) -> Self {
        Self { workers: self.workers.clone(), share: new_share(threads) }
    }

    /// Its name: for a file system, where that is mounted.
    pub fn name(&self) -> &Path {
        &self.workers.name
    }

    /// What it is doing, over all its shares.
    pub fn stats(&self) -> DeviceStats {
        self.workers.stats()
    }

    /// Runs `job` on one of the device's threads.
    ///
    /// # Errors
    ///
    /// If the timeout has passed and the device is hung, or no thread can be started.
    ///
    /// # Cancel safety
    ///
    /// A job that has not started never does. One that has runs to its end, also after an error.
    ///
    /// # Panics
    ///
    /// If `job` does.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&DiskThread) -> T + Send + 'static,
    ) -> Result<T, DeviceError> {
        let mut job = self.start(job);
        while let Some(deadline) = job.deadline() {
            match tokio::time::timeout_at(deadline, &mut job).await {
                Ok(outcome) => return outcome,
                Err(_) => job.check(Instant::now())?,
            }
        }
        job.await
    }

    /// Drops a segment. If that closes its file, which can wait for the disk, one of the device's
    /// threads does it.
    pub fn close(&self, segment: FileSegment) {
        if let Some(file) = segment.into_file().filter(|_| !self.workers.is_current()) {
            self.workers.submit(self.share, Box::new(|_| drop(file)));
        }
    }

    /// Queues `job`. Unlike [`run`](Self::run), this leaves the timeout to the caller.
    pub(crate) fn start<T: Send + 'static>(
        &self,
        job: impl FnOnce(&DiskThread) -> T + Send + 'static,
    ) -> Job<T> {
        let ((sender, outcome), runtime) = (oneshot::channel(), Handle::try_current());
        let task = move |thread: &DiskThread| {
            let _context = runtime.as_ref().map(Handle::enter);
            let _ = sender.send(panic::catch_unwind(AssertUnwindSafe(|| job(thread))));
        };
        let queued = Some(self.workers.submit(self.share, Box::new(task)));
        let timeout = Some(self.workers.timeout).filter(|timeout| !timeout.is_zero());
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Job { device: self.clone(), queued, outcome, deadline }
    }

    /// Whether both are handles of one queue.
    pub(crate) fn is_same_share(&self, other: &Self) -> bool {
        self.share.number == other.share.number
    }

    fn error(&self, reason: impl Into<String>) -> DeviceError {
        DeviceError { device: self.name().into(), reason: reason.into() }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}

fn new_share(threads: usize) -> ShareId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    ShareId { number: NEXT.fetch_add(1, Ordering::Relaxed), max_running: threads.max(1) }
}

/// A job that is queued or running. Dropping this withdraws it, unless it has started.
pub(crate) struct Job<T> {
    device: Device,
    queued: Option<JobId>,
    outcome: oneshot::Receiver<thread::Result<T>>,
    deadline: Option<Instant>,
}

impl<T> Job<T> {
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// When to [`check`](Self::check) it next.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Fails if the job is overdue and its device is hung. One that is only busy gets more time.
    pub(crate) fn check(&mut self, now: Instant) -> Result<(), DeviceError> {
        if self.deadline.is_none_or(|deadline| now < deadline) {
            return Ok(());
        }
        self.deadline = Some(now + RECHECK);
        match self.device.stats() {
            DeviceStats { hung: true, stalled_for, .. } => Err(self.device.error(format!(
                "has not answered for {stalled_for:.0?} (spark.emberwire.diskTimeout)"
            ))),
            _ => Ok(()),
        }
    }
}

impl<T> Future for Job<T> {
    type Output = Result<T, DeviceError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(cx));
        self.queued = None;
        Poll::Ready(match outcome {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(panic)) => panic::resume_unwind(panic),
            Err(_) => Err(self.device.error("has no thread, and none can be started")),
        })
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        drop(self.queued.and_then(|id| self.device.workers.withdraw(id)));
    }
}

/// A segment with the device that holds it. It can be dropped on any thread.
pub(crate) struct DeviceFile {
    segment: Option<FileSegment>,
    pub(crate) device: Device,
}

impl DeviceFile {
    pub(crate) fn new(segment: FileSegment, device: Device) -> Self {
        Self { segment: Some(segment), device }
    }
}

impl Deref for DeviceFile {
    type Target = FileSegment;

    fn deref(&self) -> &FileSegment {
        self.segment.as_ref().expect("only `drop` takes it")
    }
}

impl DerefMut for DeviceFile {
    fn deref_mut(&mut self) -> &mut FileSegment {
        self.segment.as_mut().expect("only `drop` takes it")
    }
}

impl Drop for DeviceFile {
    fn drop(&mut self) {
        if let Some(segment) = self.segment.take() {
            self.device.close(segment);
        }
    }
}
