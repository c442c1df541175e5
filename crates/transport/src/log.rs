use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::Escaped;

const LINES_PER_PERIOD: u64 = 10;
const PERIOD: Duration = Duration::from_secs(10);

/// Warnings that a peer can cause, limited in rate so that no peer can flood the log.
#[derive(Debug, Default)]
pub(crate) struct Warnings(Mutex<Period>);

#[derive(Debug, Default)]
struct Period {
    start: Option<Instant>,
    lines: u64,
}

impl Warnings {
    pub(crate) fn warn(&self, message: impl fmt::Display) {
        let mut period = self.0.lock();
        let mut suppressed = 0;
        if period.start.is_none_or(|start| start.elapsed() >= PERIOD) {
            suppressed = period.lines.saturating_sub(LINES_PER_PERIOD);
            *period = Period { start: Some(Instant::now()), lines: 0 };
        }
        period.lines += 1;
        let allowed = period.lines <= LINES_PER_PERIOD;
        drop(period);

        if suppressed > 0 {
            tracing::warn!("{suppressed} warnings were logged only at debug level");
        }
        if allowed {
            tracing::warn!("{}", Escaped(&message.to_string()));
        } else {
            tracing::debug!("{}", Escaped(&message.to_string()));
        }
    }
}
