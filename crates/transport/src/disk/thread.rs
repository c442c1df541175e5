//! What a job knows about the thread that it runs on.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// No read from a disk is faster than this, so a step that is has not waited for one.
const FASTEST_READ: Duration = Duration::from_micros(30);

/// When a thread's job last made progress; `None` between jobs.
pub(super) type Heartbeat = Arc<Mutex<Option<Instant>>>;

/// One of a [`Device`](super::Device)'s threads, as seen by the job that runs on it.
#[derive(Debug)]
pub struct DiskThread {
    heartbeat: Heartbeat,
    /// How often the thread had slept when it last looked.
    sleeps: Cell<Option<i64>>,
    waits: Cell<u32>,
}

impl DiskThread {
    pub(super) fn new(heartbeat: Heartbeat) -> Self {
        Self { heartbeat, sleeps: Cell::new(None), waits: Cell::new(0) }
    }

    /// Ends a step of a job, and says whether the step had to wait, most likely for the disk.
    ///
    /// A device counts as hung while a step takes too long, so a long job calls this as it goes.
    pub fn end_step(&self) -> bool {
        let now = Instant::now();
        let began = self.heartbeat.lock().replace(now);
        if began.is_none_or(|began| now - began < FASTEST_READ) {
            return false;
        }
        // The time alone cannot tell a disk from a busy processor.
        let sleeps = sleeps();
        let waited = sleeps.is_none() || self.sleeps.replace(sleeps) != sleeps;
        self.waits.set(self.waits.get() + u32::from(waited));
        waited
    }

    /// How many steps of the job have had to wait.
    pub fn waits(&self) -> u32 {
        self.waits.get()
    }

    pub(super) fn start_job(&self) {
        self.sleeps.set(sleeps());
        self.waits.set(0);
        *self.heartbeat.lock() = Some(Instant::now());
    }

    pub(super) fn end_job(&self) {
        *self.heartbeat.lock() = None;
    }
}

/// How often this thread has given up its processor of its own accord.
#[cfg(target_os = "linux")]
fn sleeps() -> Option<i64> {
    use nix::sys::resource::{UsageWho, getrusage};
    #[allow(clippy::useless_conversion, reason = "a C long has 32 bits on some targets")]
    getrusage(UsageWho::RUSAGE_THREAD).ok().map(|usage| usage.voluntary_context_switches().into())
}

#[cfg(not(target_os = "linux"))]
fn sleeps() -> Option<i64> {
    None
}
