//! The connection timeout. One timer serves every kind of stall, and is touched only when it fires.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::reader::Pause;
use super::{Connection, Ending};
use crate::ErrorKind;

/// Longer timeouts are cut to this, which any clock can add.
const FOREVER: Duration = Duration::from_secs(86_400 * 365 * 30);

pub(super) struct Clocks {
    timeout: Duration,
    timer: Pin<Box<Sleep>>,
    /// When a byte last moved, or a call was made.
    active: Instant,
    reading: Option<(ReadStall, Instant)>,
    write_blocked: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadStall {
    Paused(Pause),
    MidMessage,
}

/// What happened in one turn of the driver.
pub(super) struct Turn {
    pub(super) called: bool,
    pub(super) read: bool,
    pub(super) wrote: bool,
    pub(super) read_stall: Option<ReadStall>,
    pub(super) write_blocked: bool,
    /// A likely cause, to add to a timeout's error.
    pub(super) hint: Option<&'static str>,
}

impl Clocks {
    pub(super) fn new(timeout: Duration) -> Self {
        let timeout = if timeout.is_zero() { FOREVER } else { timeout.min(FOREVER) };
        let timer = Box::pin(tokio::time::sleep(timeout));
        Self { timeout, timer, active: Instant::now(), reading: None, write_blocked: None }
    }

    /// Records a turn, and ends the connection if it has stalled for too long.
    pub(super) fn observe(&mut self, cx: &mut Context<'_>, turn: &Turn, connection: &Connection) {
        let now = Instant::now();
        if turn.called || turn.read || turn.wrote {
            self.active = now;
        }
        self.write_blocked =
            turn.write_blocked.then(|| self.write_blocked.filter(|_| !turn.wrote).unwrap_or(now));
        self.reading = turn.read_stall.map(|stall| {
            // A pause that waits for the writer is no stall while the writer is moving.
            let draining = matches!(stall, ReadStall::Paused(Pause::Answers | Pause::ServerBudget))
                && turn.wrote;
            let since =
                self.reading.filter(|(before, _)| *before == stall && !turn.read && !draining);
            since.unwrap_or((stall, now))
        });

        // Every clock starts at or after the timer was set, so the timer is never late.
        while self.timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            self.expire(now, turn.hint, connection);
            let starts =
                [Some(self.active), self.reading.map(|(_, since)| since), self.write_blocked];
            let deadlines = starts.into_iter().flatten().map(|start| start + self.timeout);
            self.timer
                .as_mut()
                .reset(deadlines.filter(|at| *at > now).min().unwrap_or(now + self.timeout));
        }
    }

    fn expire(&mut self, now: Instant, hint: Option<&str>, connection: &Connection) {
        let timeout = self.timeout;
        let expired = |since: Instant| since + timeout <= now;
        let timed_out = |cause: &str| {
            let reason =
                format!("{cause} for {timeout:?} (io.connectionTimeout, spark.network.timeout)");
            Ending::fault(connection.error(ErrorKind::TimedOut, reason)).with_hint(hint)
        };
        if self.write_blocked.is_some_and(expired) {
            return connection.end(timed_out(
                "writing was blocked, by a peer that does not read or a stalled source,",
            ));
        }
        if let Some((stall, _)) = self.reading.filter(|(_, since)| expired(*since)) {
            return connection.end(timed_out(match stall {
                ReadStall::MidMessage => "the peer was silent in the middle of a message",
                ReadStall::Paused(Pause::Handlers) => "running handlers kept reading paused",
                ReadStall::Paused(Pause::Answers) => "unsent answers kept reading paused",
                ReadStall::Paused(Pause::Body) => "a download or an upload went unread",
                ReadStall::Paused(Pause::ServerBudget) => {
                    "the server's buffers were full (spark.emberwire.maxServerBytes)"
                }
                ReadStall::Paused(Pause::Shutdown) => "the shutdown made no progress",
            }));
        }
        connection.end_if(|state| {
            self.active = self.active.max(state.checked_out.unwrap_or(self.active));
            if state.called || !state.is_open() || !expired(self.active) {
                return None;
            }
            if state.requests.awaited() > 0 {
                return Some(timed_out("the peer was silent, with requests outstanding,"));
            }
            let idle = || {
                connection.error(ErrorKind::Closed, format_args!("closed after {timeout:?} idle"))
            };
            connection.conf().close_idle_connections().then(|| Ending::orderly(idle()))
        });
    }
}
