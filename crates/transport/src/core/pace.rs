//! Tells a peer that lags from one that is kept waiting.

use std::time::{Duration, Instant};

/// A peer lags if it moves less than this in a [`PERIOD`] during which this end was ready for it.
const MIN_BYTES: u64 = 64 << 10;
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pace {
    moved: u64,
    /// How long this end was ready before `ready_since`.
    waited: Duration,
    ready_since: Option<Instant>,
}

impl Pace {
    /// Records `moved` bytes, and whether this end is now ready for more.
    pub(super) fn observe(&mut self, now: Instant, moved: u64, ready: bool) {
        self.moved += moved;
        if let Some(since) = self.ready_since {
            self.waited += now.saturating_duration_since(since);
        }
        if self.moved >= MIN_BYTES {
            *self = Self::default();
        }
        self.ready_since = ready.then_some(now);
    }

    /// When the peer lags if it moves no more, which may be past. `None` while it waits for us.
    pub(super) fn lags_at(&self) -> Option<Instant> {
        Some(self.ready_since? + PERIOD.saturating_sub(self.waited))
    }
}
