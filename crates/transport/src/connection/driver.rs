//! The one task of a connection: read, dispatch, write.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tracing::Instrument;

use super::budget::Account;
use super::clocks::{Clocks, ReadStall, Round};
use super::dispatch::Served;
use super::nudge::Nudge;
use super::reader::{Parts, Pause, Reader, Reading};
use super::writer::{Writer, Writing};
use super::{Connection, Ending, Phase, transfers};
use crate::bootstrap::Handshake;
use crate::handler::guarded;
use crate::server::Membership;
use crate::wire::{BATCH, SMALL, Wire};
use crate::{ErrorKind, TransportClient};

/// However it ends, even by being dropped unpolled, it fails what is open and tells the handler.
pub(crate) struct Driver {
    wire: Wire,
    served: Arc<Served>,
    reader: Reader,
    writer: Writer,
    clocks: Clocks,
    account: Account,
    nudge: Option<Nudge>,
    /// What the server's counters already include: bytes read, bytes written and requests.
    reported: [u64; 3],
    /// Whether a close has written all that was queued.
    flushed: bool,
}

enum Next {
    /// Let other tasks run, then go on.
    Yield,
    /// Everything is written.
    Linger,
    Stop,
}

impl Driver {
    /// Takes over a connection whose bootstraps have finished.
    pub(crate) fn new(
        handshake: Handshake,
        accepted: bool,
        server: Option<Membership>,
    ) -> Box<Self> {
        let Handshake { wire, identity, handler, services } = handshake;
        let clocks = Clocks::new(services.conf.connection_timeout());
        let peer = TransportClient::borrowed(Arc::new(Connection::new(identity, services)));
        let served = Arc::new(Served {
            handler,
            peer,
            server,
            accepted,
            requests: AtomicU64::new(0),
            closed_account: Mutex::default(),
        });
        let _ = guarded(|| served.handler.channel_active(&served.peer));
        let (reader, writer, account) = (Reader::default(), Writer::default(), served.account());
        let nudge = Nudge::new(&wire).filter(|_| !accepted);
        Box::new(Self {
            wire,
            nudge,
            served,
            reader,
            writer,
            clocks,
            account,
            reported: [0; 3],
            flushed: false,
        })
    }

    pub(crate) fn peer(&self) -> &TransportClient {
        &self.served.peer
    }

    pub(crate) fn run(mut self: Box<Self>) -> impl Future<Output = ()> {
        let identity = &self.served.connection().identity;
        let span = tracing::debug_span!("connection", id = %identity.id, peer = ?identity.peer);
        let run = async move {
            loop {
                match poll_fn(|cx| self.poll_turn(cx)).await {
                    Next::Yield => tokio::task::yield_now().await,
                    Next::Linger => return Box::pin(self.wire.linger()).await,
                    Next::Stop => return,
                }
            }
        };
        run.instrument(span)
    }

    /// Reads and writes in rounds, until both must wait or a batch of bytes has moved.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let served = self.served.clone();
        let connection = served.connection();
        let start = self.moved();
        loop {
            let (phase, called) = {
                let mut state = connection.state.lock();
                (state.dirty, state.driver) = (false, None);
                (state.phase.clone(), std::mem::take(&mut state.called))
            };
            let busy = match &phase {
                Phase::Ending(ending) if !ending.flush => return Poll::Ready(Next::Stop),
                Phase::Ending(ending) => match self.flush_round(cx, ending) {
                    Ok(Writing::Idle) => {
                        self.flushed = true;
                        return Poll::Ready(Next::Linger);
                    }
                    writing => writing.map(|writing| writing == Writing::More),
                },
                _ => self.round(cx, called),
            };
            let busy = busy.unwrap_or_else(|ending| {
                connection.end(ending.with_hint(self.mismatch_hint()));
                true
            });

            let mut state = connection.state.lock();
            let next = if !busy && !state.dirty {
                state.driver = Some(cx.waker().clone());
                Poll::Pending
            } else if self.moved() - start >= BATCH as u64
                || !tokio::task::coop::has_budget_remaining()
            {
                Poll::Ready(Next::Yield)
            } else {
                continue;
            };
            drop(state);
            self.wire.input.release();
            self.report();
            return next;
        }
    }

    /// Reads once and writes once. Gives whether there is more to do at once.
    fn round(&mut self, cx: &mut Context<'_>, called: bool) -> Result<bool, Ending> {
        let before = (self.wire.input.received() + self.reader.progress(), self.wire.output.sent());
        let writing = self.writer.held() + self.wire.output.held() - self.writer.transfers.bytes();
        let mut parts = Parts {
            input: &mut self.wire.input,
            served: &self.served,
            transfers: &mut self.writer.transfers,
            account: &mut self.account,
            writing,
        };
        let reading = self.reader.poll(cx, &mut parts)?;
        let queued = self.writer.transfers.len();
        let writing = self.write(cx)?;
        let wrote = self.wire.output.sent() > before.1;
        self.settle(reading, writing);

        let mid_message = !self.reader.is_between_messages() || self.wire.input.held() > 0;
        let read_stall = match reading {
            Reading::Paused(Pause::Shutdown) => None,
            Reading::Paused(pause) => Some(ReadStall::Paused(pause)),
            _ => mid_message.then_some(ReadStall::MidMessage),
        };
        let read = self.wire.input.received() + self.reader.progress() > before.0;
        let round = Round {
            called,
            read,
            wrote,
            read_stall,
            write_blocked: writing == Writing::Blocked,
            has_turn: self.account.has_turn(),
            hint: self.mismatch_hint(),
        };
        self.clocks.observe(cx, &round, self.served.connection());
        self.nudge.take_if(|nudge| nudge.poll(cx, &self.wire, self.served.connection()));

        let made_room = wrote || self.writer.transfers.len() < queued;
        let resumes =
            made_room && matches!(reading, Reading::Paused(Pause::Answers | Pause::ServerBudget));
        Ok(reading == Reading::More || writing == Writing::More || resumes)
    }

    /// A round of a closing connection: input is thrown away, and only what is queued is written.
    fn flush_round(&mut self, cx: &mut Context<'_>, ending: &Ending) -> Result<Writing, Ending> {
        self.reader.fail(&ending.error);
        self.writer.transfers.cancel();
        let _ = self.wire.input.poll_discard(cx);
        let sent = self.wire.output.sent();
        let writing = self.write(cx)?;
        if self.writer.is_broken() {
            let reason = "the peer left before all that was queued could be written";
            let error = self.served.connection().error(ErrorKind::ConnectionLost, reason);
            return Err(Ending::orderly(error));
        }
        self.settle(Reading::Idle, writing);
        let (wrote, write_blocked) = (self.wire.output.sent() > sent, writing == Writing::Blocked);
        let round = Round {
            called: false,
            read: false,
            wrote,
            read_stall: None,
            write_blocked,
            has_turn: false,
            hint: None,
        };
        self.clocks.observe(cx, &round, self.served.connection());
        Ok(writing)
    }

    fn write(&mut self, cx: &mut Context<'_>) -> Result<Writing, Ending> {
        // Spark's client sets up its cipher some time after the handshake, and would take early
        // ciphertext for a frame. Its first byte shows that it is ready.
        if self.served.accepted && self.wire.input.awaits_ciphertext() {
            return Ok(Writing::Idle);
        }
        let batch = if self.account.is_spent() { SMALL } else { BATCH };
        self.writer.poll(cx, &mut self.wire.output, batch, &self.served)
    }

    /// Brings the budget up to date, and closes a draining connection that has finished its work.
    fn settle(&mut self, reading: Reading, writing: Writing) {
        let connection = self.served.connection();
        let state = connection.state.lock();
        let (handlers, answers) = (state.handler_bytes, state.outbox.answer_bytes);
        let drained = matches!(state.phase, Phase::Draining)
            && handlers + answers + self.writer.transfers.len() == 0
            && writing == Writing::Idle
            && self.reader.is_between_messages();
        drop(state);

        let buffers = answers + self.reader.held() + self.writer.held() + self.wire.output.held();
        self.account.set_held(buffers + self.wire.input.held());
        self.account.settle(buffers + handlers, reading == Reading::Paused(Pause::ServerBudget));
        if drained {
            let error = connection.error(ErrorKind::Closed, "the server is shutting down");
            connection.end(Ending::orderly(error).after_flush());
        }
    }

    /// A cipher mismatch shows only as garbage, silence or a hang-up before the first message.
    fn mismatch_hint(&self) -> Option<&'static str> {
        self.wire.input.mismatch_hint().filter(|_| self.reader.progress() == 0)
    }

    fn moved(&self) -> u64 {
        self.wire.input.received() + self.wire.output.sent()
    }

    fn report(&mut self) {
        let Some(Membership { counters, .. }) = &self.served.server else { return };
        let totals = [
            (&counters.bytes_read, self.wire.input.received()),
            (&counters.bytes_written, self.wire.output.sent()),
            (&counters.requests, self.served.requests.load(Ordering::Relaxed)),
        ];
        for ((counter, total), reported) in totals.into_iter().zip(&mut self.reported) {
            if total > *reported {
                counter.fetch_add(total - std::mem::replace(reported, total), Ordering::Relaxed);
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let served = self.served.clone();
        let Served { handler, peer, server, .. } = &*served;
        let connection = served.connection();
        let stopped = connection.error(ErrorKind::Closed, "the connection's task was stopped");
        connection.end(Ending::orderly(stopped).after_flush());
        let Phase::Ending(Ending { error, fault, .. }) = connection.state.lock().phase.clone()
        else {
            return;
        };
        self.reader.fail(&error);
        self.writer.discard(&served);
        let mut account = std::mem::replace(&mut self.account, Account::new(None));
        let handlers = connection.state.lock().handler_bytes;
        account.set_held(0);
        account.settle(handlers, false);
        *served.closed_account.lock() = Some(account);
        self.report();

        if fault {
            connection.services.log_failure(&error, server.as_ref());
            let _ = guarded(|| handler.channel_error(peer, &error));
        }
        let _ = guarded(|| transfers::manager(&served).connection_terminated(peer));
        let _ = guarded(|| handler.channel_inactive(peer));
        connection.ended.send_replace(Some(if self.flushed { Ok(()) } else { Err(error) }));
    }
}
