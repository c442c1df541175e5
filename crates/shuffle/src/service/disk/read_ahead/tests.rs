//! The policy, against a fake disk with a page cache.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::super::cache::MapKey;
use super::super::metrics::ReadAheadMetrics;
use super::shuffle::PATIENCE;
use super::*;
use crate::{BlockId, ServiceConf};

const PAGE: u64 = 4096;
const MAPS: i64 = 20;
const REDUCERS: i32 = 100;
const BLOCK: u64 = 30_011;
const DATA: u64 = MAPS as u64 * REDUCERS as u64 * BLOCK;

/// A map output, and a page of its data file.
type Page = (i64, u64);

struct Stage {
    read_ahead: ReadAhead,
    metrics: ReadAheadMetrics,
    /// The cached pages, and the order in which they leave.
    pages: RefCell<(HashSet<Page>, VecDeque<Page>)>,
    max_pages: usize,
    waited: Cell<bool>,
    reads: Cell<u64>,
    bytes: Cell<u64>,
    most_unserved: Cell<u64>,
}

impl Stage {
    fn new(configure: impl FnOnce(&mut ServiceConf)) -> Self {
        let mut conf = ServiceConf::new(["/"]);
        conf.max_read_ahead_size = Some(1 << 30);
        configure(&mut conf);
        let (metrics, pages, waited, reads, bytes, most_unserved) = Default::default();
        let read_ahead = ReadAhead::new(&conf);
        Self {
            read_ahead,
            metrics,
            pages,
            max_pages: usize::MAX,
            waited,
            reads,
            bytes,
            most_unserved,
        }
    }

    fn touch(&self, map: i64, range: Range<u64>) {
        let (cached, order) = &mut *self.pages.borrow_mut();
        let pages = (range.start / PAGE..range.end.div_ceil(PAGE)).map(|page| (map, page));
        let before = order.len();
        order.extend(pages.filter(|page| cached.insert(*page)));
        let missing = (order.len() - before) as u64;
        self.reads.set(self.reads.get() + missing.min(1));
        self.bytes.set(self.bytes.get() + missing * PAGE);
        self.waited.set(self.waited.get() || missing > 0);
        while order.len() > self.max_pages {
            cached.remove(&order.pop_front().unwrap());
        }
    }

    fn open(&self, reduce_id: i32) -> Option<Arc<Shuffle>> {
        let first = BlockId::Shuffle { shuffle_id: 0, map_id: 0, reduce_id };
        self.read_ahead.note_fetch(&"app".into(), first, MAPS as usize)
    }

    fn run(&self, reducers: impl IntoIterator<Item = i32>) {
        for reducer in reducers {
            let block = reducer as u64 * BLOCK..(reducer as u64 + 1) * BLOCK;
            let shuffle = self.open(reducer);
            for map_id in 0..MAPS {
                let read = || self.touch(map_id, block.clone());
                let Some(shuffle) = &shuffle else {
                    read();
                    continue;
                };
                let (map, size) =
                    (MapKey { executor: 0, shuffle_id: 0, map_id }, REDUCERS as u64 * BLOCK);
                let window = |window| self.touch(map_id, window);
                shuffle.read(
                    map,
                    block.clone(),
                    size,
                    &self.metrics,
                    || self.waited.take(),
                    window,
                    read,
                );
                self.most_unserved.set(self.most_unserved.get().max(self.read_ahead.unserved()));
            }
        }
    }

    #[track_caller]
    fn assert_balanced(&self) {
        let ReadAheadMetrics { read, used, wasted } = &self.metrics;
        assert_eq!(read.get(), used.get() + wasted.get() + self.read_ahead.unserved());
    }
}

#[test]
fn a_stage_takes_a_few_large_reads_in_any_order() {
    let mut shuffled = Vec::from_iter(0..REDUCERS);
    fastrand::Rng::with_seed(7).shuffle(&mut shuffled);
    for order in [Vec::from_iter(0..REDUCERS), Vec::from_iter((0..REDUCERS).rev()), shuffled] {
        let stage = Stage::new(|_| {});
        stage.run(order);
        assert!(stage.reads.get() <= 5 * MAPS as u64, "{} reads", stage.reads.get());
        assert!(stage.bytes.get() < DATA + DATA / 100);
        assert!(stage.metrics.used.get() > DATA * 9 / 10);
        stage.assert_balanced();
    }
}

#[test]
fn a_shuffle_that_is_read_again_is_read_ahead_again() {
    let stage = Stage::new(|_| {});
    stage.run(0..REDUCERS);
    stage.pages.take();
    stage.reads.set(0);
    stage.run(0..REDUCERS);
    assert!(stage.reads.get() <= 5 * MAPS as u64, "{} reads", stage.reads.get());
}

#[test]
fn a_lone_reducer_reads_only_its_blocks_however_often_it_is_retried() {
    let stage = Stage::new(|_| {});
    stage.run([40; 3]);
    assert!(stage.bytes.get() <= MAPS as u64 * (BLOCK + 2 * PAGE));
}

#[test]
fn nothing_is_read_ahead_when_it_is_off_or_the_data_is_cached() {
    let off = Stage::new(|conf| conf.read_ahead = false);
    off.run(0..REDUCERS);
    assert_eq!(off.reads.get(), MAPS as u64 * REDUCERS as u64);

    let warm = Stage::new(|_| {});
    (0..MAPS).for_each(|map| warm.touch(map, 0..REDUCERS as u64 * BLOCK));
    warm.waited.set(false);
    warm.run(0..REDUCERS);
    assert_eq!(warm.metrics.read.get(), 0);
}

#[test]
fn windows_shrink_to_fit_the_bound() {
    let limit = 4 << 20;
    let stage = Stage::new(|conf| conf.max_read_ahead_size = Some(limit));
    stage.run(0..REDUCERS);
    assert!((limit / 2..=limit).contains(&stage.most_unserved.get()), "{:?}", stage.most_unserved);
    assert!(stage.reads.get() < MAPS as u64 * REDUCERS as u64 / 5, "{} reads", stage.reads.get());
    assert!(stage.bytes.get() < DATA + DATA / 100);
    stage.assert_balanced();
}

#[test]
fn windows_shrink_when_their_pages_are_evicted_before_use() {
    let stage = Stage { max_pages: (4 << 20) / PAGE as usize, ..Stage::new(|_| {}) };
    stage.run(0..REDUCERS);
    assert!(stage.metrics.wasted.get() > 0);
    assert!(stage.bytes.get() < 2 * DATA, "{} times the data", stage.bytes.get() / DATA);
    stage.assert_balanced();
}

#[test]
fn what_is_never_used_ages_out_of_the_account() {
    let stage = Stage::new(|_| {});
    stage.run(0..3);
    let unserved = stage.read_ahead.unserved();
    stage.read_ahead.expire(Instant::now());
    assert!(unserved > 0 && stage.read_ahead.unserved() == unserved);
    stage.read_ahead.expire(Instant::now() + PATIENCE);
    assert_eq!((stage.read_ahead.unserved(), stage.metrics.wasted.get()), (0, unserved));
}

#[test]
fn reducers_that_miss_in_one_window_at_once_read_it_once() {
    let stage = Stage::new(|_| {});
    let shuffle = (0..8).filter_map(|reducer| stage.open(reducer)).last().unwrap();
    let (windows, metrics) = (parking_lot::Mutex::new(Vec::new()), &stage.metrics);
    std::thread::scope(|scope| {
        for reducer in 0..8 {
            let (shuffle, windows) = (&shuffle, &windows);
            scope.spawn(move || {
                let (map, waited) =
                    (MapKey { executor: 0, shuffle_id: 0, map_id: 0 }, Cell::new(true));
                let block = reducer * BLOCK..(reducer + 1) * BLOCK;
                let was_read =
                    || assert_eq!(windows.lock().len(), 1, "a block went before its window");
                let window = |window| windows.lock().push(window);
                shuffle.read(map, block, 3 << 20, metrics, || waited.take(), window, was_read);
            });
        }
    });
    assert_eq!(windows.into_inner(), Vec::from_iter(std::iter::once(0..2 << 20)));
}
