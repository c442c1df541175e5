//! Counts what is asked of the allocator. Unlike the resident size, this also shows a huge
//! allocation that is never touched.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static TOTAL: AtomicUsize = AtomicUsize::new(0);
static TURN: Mutex<()> = Mutex::new(());

/// Runs one test at a time. Its runtime, and all that its tasks hold, is gone before the next.
pub(crate) fn alone(test: impl AsyncFnOnce()) {
    let _turn = TURN.lock();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test());
}

/// The heap's use since a point in time.
pub(crate) struct Heap {
    live: usize,
    total: usize,
}

impl Heap {
    pub(crate) fn mark() -> Self {
        let live = LIVE.load(Relaxed);
        PEAK.store(live, Relaxed);
        Self { live, total: TOTAL.load(Relaxed) }
    }

    /// The sum of all allocations. A reallocation counts in full, as if it had to copy.
    pub(crate) fn allocated(&self) -> usize {
        TOTAL.load(Relaxed) - self.total
    }

    #[track_caller]
    pub(crate) fn assert_peak_below(&self, limit: usize) {
        let peak = PEAK.load(Relaxed) - self.live;
        println!("the heap peaked {peak} bytes up, of {limit} allowed");
        assert!(peak < limit);
    }

    #[track_caller]
    pub(crate) fn assert_growth_below(&self, limit: usize) {
        let growth = LIVE.load(Relaxed).saturating_sub(self.live);
        println!("the heap ended {growth} bytes up, of {limit} allowed");
        assert!(growth < limit);
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(freed: usize, taken: usize) {
    LIVE.fetch_sub(freed, Relaxed);
    PEAK.fetch_max(LIVE.fetch_add(taken, Relaxed) + taken, Relaxed);
    TOTAL.fetch_add(taken, Relaxed);
}

#[expect(unsafe_code, reason = "there is no safe way to be an allocator")]
// SAFETY: every call is passed to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: as above, and `block` came from `System`.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: as above.
        unsafe { System.realloc(block, layout, size) }
    }
}
