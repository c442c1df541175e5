//! When one shuffle is read ahead, and how far.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::super::cache::MapKey;
use super::super::metrics::ReadAheadMetrics;
use super::account::Account;
use super::windows::{Fetch, Windows, overlap};

/// On a hard disk, reading this much takes about twice as long as finding it.
const MAX_WINDOW: u64 = 2 << 20;
/// Windows are multiples of this.
const MIN_WINDOW: u64 = 64 << 10;
/// Each reader that a shuffle has shown is taken as a sign of this many in all.
const READERS_PER_READER: u64 = 16;
/// More readers than this would not widen a window.
const MAX_READERS: usize = 64;
/// After so many reads in a row that found their pages, the shuffle counts as cached again.
const WARM_STREAK: u32 = 32;
/// A window that has been halved grows again after this many were used up.
const RECOVERY: usize = 64;
/// A window that nobody has used for this long is taken off the account.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(in crate::service) struct Shuffle {
    account: Arc<Account>,
    /// Whether it is cold or has windows. If not, its reads take no lock.
    is_active: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The partitions that fetches have started with.
    readers: Vec<i32>,
    /// How many more reads that do not wait it takes to count as cached.
    cold: u32,
    files: FxHashMap<MapKey, Windows>,
    /// The most map outputs that one fetch has named.
    widest_fetch: u64,
    /// The map outputs that the account counts for it.
    counted_maps: u64,
    max_window: u64,
    finished_windows: usize,
    last_used: Instant,
}

impl Shuffle {
    pub(super) fn new(account: Arc<Account>) -> Self {
        let state = State {
            readers: Vec::new(),
            cold: 0,
            files: FxHashMap::default(),
            widest_fetch: 0,
            counted_maps: 0,
            max_window: MAX_WINDOW,
            finished_windows: 0,
            last_used: Instant::now(),
        };
        Self { account, is_active: AtomicBool::new(false), state: Mutex::new(state) }
    }

    /// Records a fetch from so many map outputs, whose first block is of this partition.
    pub(super) fn note_fetch(&self, partition: i32, maps: u64) {
        let mut state = self.state.lock();
        if state.readers.len() < MAX_READERS && !state.readers.contains(&partition) {
            state.readers.push(partition);
        }
        state.widest_fetch = state.widest_fetch.max(maps);
        state.last_used = Instant::now();
    }

    /// Reads a block of a data file of `file_size` bytes with `read`, after any window around it
    /// with `read_window`. `has_waited` says whether the thread has waited since it was last asked.
    #[expect(clippy::too_many_arguments, reason = "the last three stand for the disk")]
    pub(in crate::service::disk) fn read<T>(
        &self,
        map: MapKey,
        block: Range<u64>,
        file_size: u64,
        metrics: &ReadAheadMetrics,
        has_waited: impl Fn() -> bool,
        read_window: impl Fn(Range<u64>),
        read: impl FnOnce() -> T,
    ) -> T {
        // Whoever had to wait for the index or the inode will have to wait for the data too.
        if has_waited() {
            self.note_wait(true);
        }
        let is_active = self.is_active.load(Relaxed);
        let fetches =
            if is_active { self.plan(map, &block, file_size, metrics) } else { Vec::new() };
        let mut was_read_here = false;
        for fetch in &fetches {
            fetch.done.get_or_init(|| {
                was_read_here = true;
                read_window(fetch.range.clone());
            });
        }
        let window_waited = !fetches.is_empty() && has_waited();

        let outcome = read();
        let waited = has_waited();
        if waited && !fetches.is_empty() {
            self.note_eviction(map, &block);
        }
        if waited || was_read_here || (is_active && fetches.is_empty()) {
            self.note_wait(waited || window_waited);
        }
        outcome
    }

    /// Gives up on windows that have gone unused, and says whether nothing is left of interest.
    pub(super) fn expire(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        let is_old = |last_used: Instant| now.saturating_duration_since(last_used) >= PATIENCE;
        let files = state.files.values_mut();
        self.account
            .release(files.map(|file| file.abandon(|_, last_used| is_old(last_used))).sum());
        let is_idle = is_old(state.last_used);
        if is_idle || state.cold == 0 {
            state.files.retain(|_, file| !file.is_empty());
            state.cold = 0;
        }
        self.settle(&mut state);
        is_idle && state.files.is_empty()
    }

    /// The windows that hold the block: old ones, and a new one if that is worth it.
    fn plan(
        &self,
        map: MapKey,
        block: &Range<u64>,
        file_size: u64,
        metrics: &ReadAheadMetrics,
    ) -> Vec<Arc<Fetch>> {
        let (now, mut fetches) = (Instant::now(), Vec::new());
        let state = &mut *self.state.lock();
        state.last_used = now;
        state.files.entry(map).or_insert_with(|| Windows::new(metrics.clone()));
        self.settle(state);
        let mut size = self.window_size(state, block.end - block.start);

        let file = state.files.get_mut(&map).expect("it was just added");
        self.account.release(file.serve(block, now, &mut fetches));
        if let Some(gap) = file.gap_in(block) {
            file.note_wanted(&gap);
            loop {
                if size <= gap.end - gap.start {
                    file.note_served(gap);
                    // The block waits for the disk by itself, which is no sign of an eviction.
                    fetches.clear();
                    break;
                }
                let (window, wanted) = file.around(&gap, size, file_size);
                if self.account.reserve(wanted) {
                    fetches.push(file.add(window, wanted, now));
                    break;
                }
                size = size / 2 / MIN_WINDOW * MIN_WINDOW;
            }
        }
        state.finished_windows += file.close_finished();
        if state.finished_windows >= RECOVERY {
            (state.finished_windows, state.max_window) = (0, MAX_WINDOW.min(2 * state.max_window));
        }
        fetches
    }

    /// Zero for a block that is to be read alone.
    fn window_size(&self, state: &State, block_len: u64) -> u64 {
        let readers = state.readers.len() as u64;
        if state.cold == 0 || readers < 2 {
            return 0;
        }
        let wanted = block_len.saturating_mul(readers * READERS_PER_READER).min(MAX_WINDOW);
        let size = wanted.next_power_of_two().max(MIN_WINDOW).min(state.max_window);
        size.min(self.account.fair_window()) / MIN_WINDOW * MIN_WINDOW
    }

    fn note_wait(&self, waited: bool) {
        let mut state = self.state.lock();
        state.cold = if waited { WARM_STREAK } else { state.cold.saturating_sub(1) };
        self.settle(&mut state);
    }

    /// A block had to be read again although a window held it, so the page cache is too small.
    fn note_eviction(&self, map: MapKey, block: &Range<u64>) {
        let state = &mut *self.state.lock();
        let Some(file) = state.files.get_mut(&map) else { return };
        let wasted = file.abandon(|window, _| overlap(window, block) > 0);
        self.account.release(wasted);
        if wasted > 0 {
            (state.finished_windows, state.max_window) = (0, MIN_WINDOW.max(state.max_window / 2));
        }
    }

    fn settle(&self, state: &mut State) {
        let maps = match state.cold {
            0 => 0,
            _ => state.widest_fetch.max(state.files.len() as u64),
        };
        self.account.replace_maps(std::mem::replace(&mut state.counted_maps, maps), maps);
        self.is_active.store(state.cold > 0 || !state.files.is_empty(), Relaxed);
    }
}

impl Drop for Shuffle {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        self.account.release(state.files.values_mut().map(|file| file.abandon(|_, _| true)).sum());
        self.account.replace_maps(state.counted_maps, 0);
    }
}
