//! The memory for blocks between their header and their write.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// What a block takes beyond its bytes.
const BLOCK_OVERHEAD: u64 = 128;

/// A block's bytes count three times: for the service, for its application, and for that
/// application's directory. It fits if the three sums together stay within the limit. So neither an
/// application nor one of its disks can take what the others need.
#[derive(Debug)]
pub(super) struct Budget {
    limit: u64,
    bytes: AtomicU64,
    blocks: AtomicU64,
    /// Makes looking and taking one step.
    taking: Mutex<()>,
    waiting: AtomicU64,
    released: Notify,
}

/// What one application holds for one directory.
#[derive(Debug)]
pub(super) struct Account {
    budget: Arc<Budget>,
    application: Arc<AtomicU64>,
    bytes: AtomicU64,
    /// The lengths of the blocks that wait for room, longest wait first.
    line: Mutex<VecDeque<(u64, oneshot::Sender<Room>)>>,
    /// Held by the one waiter that watches for room on behalf of all.
    watch: tokio::sync::Mutex<()>,
}

/// The room for one block, which is given back when this is dropped.
#[derive(Debug)]
pub(super) struct Room {
    account: Arc<Account>,
    size: u64,
}

impl Budget {
    pub(super) fn new(limit: u64) -> Self {
        let (bytes, blocks, taking, waiting, released) = Default::default();
        Self { limit, bytes, blocks, taking, waiting, released }
    }

    /// The largest block that can ever fit.
    pub(super) fn max_block_len(&self) -> u64 {
        (self.limit / 3).saturating_sub(BLOCK_OVERHEAD)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    pub(super) fn blocks(&self) -> u64 {
        self.blocks.load(SeqCst)
    }

    /// Whether so much is taken that blocks had better not be kept to be written together.
    pub(super) fn is_tight(&self) -> bool {
        self.bytes() > self.limit / 2 || self.has_waiters()
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }
}

impl Account {
    pub(super) fn new(budget: Arc<Budget>, application: Arc<AtomicU64>) -> Self {
        let (bytes, line, watch) = Default::default();
        Self { budget, application, bytes, line, watch }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    /// Room for a block, if there is some and nobody waits for it.
    pub(super) fn try_reserve(self: &Arc<Self>, len: u64) -> Option<Room> {
        if self.budget.has_waiters() && !self.line.lock().is_empty() {
            return None;
        }
        self.take(len)
    }

    /// Waits for room. Cancel safe.
    pub(super) async fn reserve(self: &Arc<Self>, len: u64) -> Room {
        let _waiting = Waiting::new(&self.budget);
        let (sender, turn) = oneshot::channel();
        self.line.lock().push_back((len, sender));
        tokio::select! {
            biased;
            Ok(room) = turn => room,
            never = self.watch_for_room() => match never {},
        }
    }

    async fn watch_for_room(self: &Arc<Self>) -> Infallible {
        let _watching = self.watch.lock().await;
        loop {
            let released = self.budget.released.notified();
            self.serve_line();
            released.await;
        }
    }

    /// Serves all that fit at once. One for each turn of the scheduler would be fewer than arrive.
    fn serve_line(self: &Arc<Self>) {
        let mut line = self.line.lock();
        while let Some((len, waiter)) = line.pop_front() {
            match self.take(len) {
                Some(room) => drop(waiter.send(room)),
                None if waiter.is_closed() => {}
                None => return line.push_front((len, waiter)),
            }
        }
    }

    fn take(self: &Arc<Self>, len: u64) -> Option<Room> {
        let size = len + BLOCK_OVERHEAD;
        let _taking = self.budget.taking.lock();
        if self.sums().iter().map(|sum| sum.load(SeqCst) + size).sum::<u64>() > self.budget.limit {
            return None;
        }
        for sum in self.sums() {
            sum.fetch_add(size, SeqCst);
        }
        self.budget.blocks.fetch_add(1, SeqCst);
        Some(Room { account: self.clone(), size })
    }

    fn sums(&self) -> [&AtomicU64; 3] {
        [&self.budget.bytes, &self.application, &self.bytes]
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let budget = &self.account.budget;
        for sum in self.account.sums() {
            sum.fetch_sub(self.size, SeqCst);
        }
        budget.blocks.fetch_sub(1, SeqCst);
        if budget.has_waiters() {
            budget.released.notify_waiters();
        }
    }
}

struct Waiting<'a>(&'a Budget);

impl<'a> Waiting<'a> {
    fn new(budget: &'a Budget) -> Self {
        budget.waiting.fetch_add(1, SeqCst);
        Self(budget)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn poll(waiter: &mut Pin<Box<impl Future<Output = Room>>>) -> Poll<Room> {
        waiter.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn freed_room_goes_at_once_to_all_that_fit_in_their_order() {
        let account = Arc::new(Account::new(Arc::new(Budget::new(30 << 10)), Arc::default()));
        let len = |kib: u64| (kib << 10) - BLOCK_OVERHEAD;
        let full = account.try_reserve(len(10));
        let mut waiters = [2, 3, 4, 9, 1].map(|kib| Box::pin(account.reserve(len(kib))));
        assert!(waiters.iter_mut().all(|waiter| poll(waiter).is_pending()));
        drop(full);

        let [mut first, mut second, mut third, large, mut last] = waiters;
        assert!(poll(&mut first).is_pending());
        assert_eq!(account.bytes(), 9 << 10);
        assert!(account.try_reserve(1).is_none() && poll(&mut last).is_pending());
        let rooms = [&mut third, &mut second, &mut first].map(poll);
        assert!(rooms.iter().all(Poll::is_ready));

        drop(large);
        assert!(poll(&mut last).is_pending());
        assert!(poll(&mut last).is_ready() && !account.budget.has_waiters());
    }

    #[test]
    fn a_disk_or_an_application_leaves_room_for_the_others() {
        let (budget, application) = (Arc::new(Budget::new(90 << 10)), Arc::default());
        let fill = |application| {
            let account = Arc::new(Account::new(budget.clone(), application));
            Vec::from_iter(std::iter::from_fn(|| account.try_reserve(1024 - BLOCK_OVERHEAD)))
        };
        let (disk, other_disk) = (fill(Arc::clone(&application)), fill(application));
        let other_application = fill(Arc::default());
        assert_eq!([disk.len(), other_disk.len(), other_application.len()], [30, 10, 16]);
        drop((disk, other_disk, other_application));
        assert_eq!((budget.bytes(), budget.blocks()), (0, 0));
    }
}
