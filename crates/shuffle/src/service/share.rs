//! Sharing the service by application, so that opening more connections gains one nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use emberwire_transport::DiskPool;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::Semaphore;

use super::quota::Held;

/// What an application may send before one of its connections waits for a turn.
const BYTES_PER_TURN: u64 = 512 << 10;
/// What a block counts for beyond its bytes: finding it takes about as long as sending this many.
const BLOCK_OVERHEAD: u64 = 8 << 10;
const CONTROL_THREADS: usize = 4;
const LIST_THREADS: usize = 2;

/// One application's share of the threads, the memory and the sending.
#[derive(Debug)]
pub(super) struct Share {
    /// For reading and deleting blocks.
    pub(super) disk: DiskPool,
    /// For looking at directories, so that registrations never wait behind block reads.
    pub(super) control: DiskPool,
    /// For working through lists that would hold up an event loop. It never waits for a disk.
    pub(super) lists: DiskPool,
    /// The memory of its open streams.
    pub(super) block_lists: Held,
    /// The memory that its requests have been decoded into.
    pub(super) decoded: Held,
    sent_this_turn: AtomicU64,
    turns: Mutex<HashMap<runtime::Id, Arc<Semaphore>>>,
}

impl Share {
    /// Now and then, lets every other task that is ready run first.
    ///
    /// Only one of the application's connections for each runtime thread waits in the runtime's
    /// queue. The rest wait here, where they are in nobody else's way.
    pub(super) async fn take_turn(&self) {
        if self.sent_this_turn.load(Ordering::Relaxed) >= BYTES_PER_TURN {
            self.sent_this_turn.store(0, Ordering::Relaxed);
            let turns = self.turns_in(&Handle::current());
            // In a task of its own, because a connection polls its chunk again as soon as it has
            // written the earlier ones, which would end a yield before anyone else had run.
            let turn = tokio::spawn(async move {
                let _place = turns.acquire().await;
                tokio::task::yield_now().await;
            });
            let _ = turn.await;
        }
    }

    /// Counts a block towards the current turn.
    pub(super) fn charge(&self, len: u64) {
        self.sent_this_turn.fetch_add(BLOCK_OVERHEAD + len, Ordering::Relaxed);
    }

    fn turns_in(&self, runtime: &Handle) -> Arc<Semaphore> {
        let one_for_each_thread = || Arc::new(Semaphore::new(runtime.metrics().num_workers()));
        self.turns.lock().entry(runtime.id()).or_insert_with(one_for_each_thread).clone()
    }
}

/// Hands out shares.
#[derive(Debug)]
pub(super) struct Shares {
    disk: DiskPool,
    disk_threads: usize,
    control: DiskPool,
    lists: DiskPool,
}

impl Shares {
    pub(super) fn new(disk_threads: usize) -> Self {
        let [disk, control, lists] =
            [disk_threads, CONTROL_THREADS, LIST_THREADS].map(DiskPool::new);
        Self { disk, disk_threads, control, lists }
    }

    /// Whatever one application does, half of the threads are left to the others.
    pub(super) fn share(&self) -> Share {
        Share {
            disk: self.disk.share(self.disk_threads / 2),
            control: self.control.share(CONTROL_THREADS / 2),
            lists: self.lists.share(LIST_THREADS / 2),
            block_lists: Held::default(),
            decoded: Held::default(),
            sent_this_turn: AtomicU64::new(0),
            turns: Mutex::default(),
        }
    }
}
