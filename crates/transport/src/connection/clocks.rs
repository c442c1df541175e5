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

/// A peer that stalls in a message while it has the budget's turn gets only this part of the timeout.
const TURN_SHARE: u32 = 16;

pub(super) struct Clocks {
    timeout: Duration,
    timer: Pin<Box<Sleep>>,
    /// When a byte last moved, or a call was made.
    active: Instant,
    reading: Option<(ReadStall, Instant)>,
    write_blocked: Option<Instant>,
    /// When the connection must have read another byte, if it is to keep its turn at the budget.
    turn_deadline: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadStall {
    Paused(Pause),
    MidMessage,
}

/// What happened in one round of the driver.
pub(super) struct Round {
    pub(super) called: bool,
    pub(super) read: bool,
    pub(super) wrote: bool,
    pub(super) read_stall: Option<ReadStall>,
    pub(super) write_blocked: bool,
    /// Whether the connection has the turn at a spent budget.
    pub(super) has_turn: bool,
    /// A likely cause, to add to a timeout's error.
    pub(super) hint: Option<&'static str>,
}

impl Clocks {
    pub(super) fn new(timeout: Duration) -> Self {
        let timeout = if timeout.is_zero() { FOREVER } else { timeout.min(FOREVER) };
        let timer = Box::pin(tokio::time::sleep(timeout));
        Self {
            timeout,
            timer,
            active: Instant::now(),
            reading: None,
            write_blocked: None,
            turn_deadline: None,
        }
    }

    /// Records a round, and ends the connection if it has stalled for too long.
    pub(super) fn observe(&mut self, cx: &mut Context<'_>, round: &Round, connection: &Connection) {
        let now = Instant::now();
        if round.called || round.read || round.wrote {
            self.active = now;
        }
        self.write_blocked =
            round.write_blocked.then(|| self.write_blocked.filter(|_| !round.wrote).unwrap_or(now));
        self.reading = round.read_stall.map(|stall| {
            // A pause that waits for the writer is no stall while the writer is moving.
            let draining = matches!(stall, ReadStall::Paused(Pause::Answers | Pause::ServerBudget))
                && round.wrote;
            let since =
                self.reading.filter(|(before, _)| *before == stall && !round.read && !draining);
            since.unwrap_or((stall, now))
        });

        let waits_for_peer = round.read_stall == Some(ReadStall::MidMessage);
        self.turn_deadline = (round.has_turn && waits_for_peer).then(|| {
            let running = self.turn_deadline.filter(|_| !round.read);
            running.unwrap_or(now + self.timeout / TURN_SHARE)
        });
        if let Some(sooner) =
            self.turn_deadline.filter(|at| (now..self.timer.deadline()).contains(at))
        {
            self.timer.as_mut().reset(sooner);
        }

        // Every other clock starts after the timer was set, so the timer is never late for it.
        while self.timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            self.expire(now, round.hint, connection);
            let starts =
                [Some(self.active), self.reading.map(|(_, since)| since), self.write_blocked];
            let deadlines = starts
                .into_iter()
                .flatten()
                .map(|start| start + self.timeout)
                .chain(self.turn_deadline);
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
        if self.turn_deadline.is_some_and(|deadline| deadline <= now) {
            let reason = format!(
                "the peer stalled in the middle of a message for {:?} while the server's buffers \
                 were full (spark.emberwire.maxServerBytes)",
                timeout / TURN_SHARE
            );
            return connection.end(Ending::fault(connection.error(ErrorKind::TimedOut, reason)));
        }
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
