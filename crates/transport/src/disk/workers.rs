//! The threads of one device. They start when there is work, and end when there has been none.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::schedule::{JobId, Schedule, ShareId};
use super::thread::{DiskThread, Heartbeat};

/// How long a thread waits for work before it ends.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// A device counts as hung while one step of a job has taken this long, or the whole timeout.
const HUNG_AFTER: Duration = Duration::from_secs(5);

pub(super) type Task = Box<dyn FnOnce(&DiskThread) + Send>;

thread_local! {
    /// The address of the [`Workers`] that this thread is one of.
    static EMPLOYER: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Workers {
    pub(super) name: PathBuf,
    pub(super) max_threads: usize,
    /// Zero means none.
    pub(super) timeout: Duration,
    state: Mutex<State>,
}

struct State {
    schedule: Schedule<Task>,
    threads: Vec<Heartbeat>,
    /// The newest is woken first, so that few threads are kept warm.
    idle: Vec<Arc<Condvar>>,
    /// Whether a thread is on its way to the queue. It calls the next if it leaves work behind, so
    /// threads are added only as fast as they get a processor.
    summoned: bool,
}

/// What a [`Device`](super::Device) is doing at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceStats {
    /// The jobs that wait for a thread.
    pub queued: usize,
    /// The jobs that are running.
    pub running: usize,
    /// The threads, busy or not.
    pub threads: usize,
    /// The longest that a running job has made no progress.
    pub stalled_for: Duration,
    /// Whether that is 5 s or more, or the device's whole timeout.
    pub hung: bool,
}

impl Workers {
    pub(super) fn new(name: PathBuf, max_threads: usize, timeout: Duration) -> Self {
        let (threads, idle) = (Vec::new(), Vec::new());
        let state = State { schedule: Schedule::new(), threads, idle, summoned: false };
        Self { name, max_threads: max_threads.max(1), timeout, state: Mutex::new(state) }
    }

    /// Queues a task. If no thread can be had for it, it is dropped.
    pub(super) fn submit(self: &Arc<Self>, share: ShareId, task: Task) -> JobId {
        let mut state = self.state.lock();
        let id = state.schedule.push(share, task);
        if let Err(error) = self.summon(&mut state)
            && state.threads.is_empty()
        {
            let task = state.schedule.remove(id);
            drop(state);
            tracing::warn!(device = ?self.name, %error, "cannot start a disk thread");
            drop(task);
        }
        id
    }

    /// Takes a task back, unless it has started.
    pub(super) fn withdraw(&self, id: JobId) -> Option<Task> {
        self.state.lock().schedule.remove(id)
    }

    /// Whether the caller is one of these threads.
    pub(super) fn is_current(&self) -> bool {
        EMPLOYER.get() == std::ptr::from_ref(self).addr()
    }

    pub(super) fn stats(&self) -> DeviceStats {
        let state = self.state.lock();
        let steps = state.threads.iter().filter_map(|heartbeat| *heartbeat.lock());
        let steps: Vec<_> = steps.map(|began| began.elapsed()).collect();
        let stalled_for = steps.iter().copied().max().unwrap_or_default();
        let limit = if self.timeout.is_zero() { HUNG_AFTER } else { self.timeout.min(HUNG_AFTER) };
        DeviceStats {
            queued: state.schedule.queued(),
            running: steps.len(),
            threads: state.threads.len(),
            stalled_for,
            hung: stalled_for >= limit,
        }
    }

    /// Wakes or starts a thread, if a job could start and none is on its way.
    fn summon(self: &Arc<Self>, state: &mut MutexGuard<'_, State>) -> io::Result<()> {
        if state.summoned || !state.schedule.can_start() {
            return Ok(());
        }
        if let Some(bell) = state.idle.pop() {
            state.summoned = true;
            // Unlocked first, or the thread would wake only to wait for the lock.
            MutexGuard::unlocked(state, || bell.notify_one());
        } else if state.threads.len() < self.max_threads {
            let (workers, heartbeat) = (self.clone(), Heartbeat::default());
            let own = heartbeat.clone();
            std::thread::Builder::new().name("emberwire-disk".into()).spawn(move || {
                workers.work(&own);
            })?;
            state.threads.push(heartbeat);
            state.summoned = true;
        }
        Ok(())
    }

    fn work(self: &Arc<Self>, heartbeat: &Heartbeat) {
        EMPLOYER.set(Arc::as_ptr(self).addr());
        let (thread, bell) = (DiskThread::new(heartbeat.clone()), Arc::new(Condvar::new()));
        let mut state = self.state.lock();
        loop {
            state.summoned = false;
            while let Some((id, task)) = state.schedule.start() {
                // If this fails, the threads that there are will get to the work in time.
                let _ = self.summon(&mut state);
                MutexGuard::unlocked(&mut state, || {
                    thread.start_job();
                    task(&thread);
                    thread.end_job();
                });
                state.schedule.finish(id);
            }
            state.idle.push(bell.clone());
            let is_mine = |idle: &Arc<Condvar>| Arc::ptr_eq(idle, &bell);
            // Whoever summons this thread takes it off the list first.
            while state.idle.iter().rev().any(is_mine) {
                let timed_out = bell.wait_for(&mut state, KEEP_ALIVE).timed_out();
                if timed_out && let Some(place) = state.idle.iter().position(is_mine) {
                    state.idle.remove(place);
                    state.threads.retain(|other| !Arc::ptr_eq(other, heartbeat));
                    return;
                }
            }
        }
    }
}
