//! Keeps peers from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Each kind of line is logged at most so many times in a period.
const LINES_PER_PERIOD: u64 = 10;
const PERIOD: Duration = Duration::from_secs(10);

/// The allowance of one kind of warning.
#[derive(Debug, Default)]
pub(super) struct Warnings(Mutex<(Option<Instant>, u64)>);

impl Warnings {
    /// If a line may be logged, gives how many were not since the last that was.
    pub(super) fn allow(&self) -> Option<u64> {
        let (start, lines) = &mut *self.0.lock();
        let mut unlogged = 0;
        if start.is_none_or(|start| start.elapsed() >= PERIOD) {
            unlogged = lines.saturating_sub(LINES_PER_PERIOD);
            (*start, *lines) = (Some(Instant::now()), 0);
        }
        *lines += 1;
        (*lines <= LINES_PER_PERIOD).then_some(unlogged)
    }
}
