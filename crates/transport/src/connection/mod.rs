//! One connection: the state that its callers, its handlers and its driver share.
//!
//! A call goes into the outbox here. The [`driver`] task has the [`writer`] send the outbox, and
//! the [`reader`] match answers against the table of [`requests`]. The peer's requests go to
//! [`dispatch`], and from there to the outbox or to the queue of [`transfers`].

mod budget;
mod clocks;
mod dispatch;
mod driver;
mod nudge;
mod queue;
mod reader;
mod requests;
mod transfers;
mod writer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::Waker;
use std::{fmt, io};

pub(crate) use budget::Budget;
pub(crate) use driver::Driver;
use emberwire_protocol::Message;
use parking_lot::Mutex;
use queue::Outbox;
pub(crate) use requests::{Answer, Outgoing, Ticket};
use requests::{Key, Requests};
use tokio::sync::watch;
use tokio::time::Instant;
use uuid::Uuid;

use crate::context::Services;
use crate::{Error, ErrorKind, TransportConf};

pub(crate) struct Connection {
    pub(crate) identity: Identity,
    services: Arc<Services>,
    next_request_id: AtomicI64,
    /// Nothing of the application's is dropped under this lock, since that could take it again.
    state: Mutex<State>,
    /// Set when the driver has gone: `Ok` if it first wrote all that was queued.
    ended: watch::Sender<Option<Result<(), Error>>>,
}

/// What is known of a connection once its bootstraps have run.
#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) id: Uuid,
    pub(crate) peer: Arc<str>,
    pub(crate) peer_addr: Option<SocketAddr>,
    pub(crate) client_id: Option<String>,
    pub(crate) encrypted: bool,
}

#[derive(Default)]
struct State {
    phase: Phase,
    outbox: Outbox,
    requests: Requests,
    /// The charges of the handlers that are running.
    handler_bytes: usize,
    /// Whether a call was made since the driver last looked.
    called: bool,
    /// When a pool last handed this connection out.
    checked_out: Option<Instant>,
    /// Whether anything changed since the driver last looked.
    dirty: bool,
    /// The driver, while it waits.
    driver: Option<Waker>,
}

#[derive(Clone, Default)]
enum Phase {
    #[default]
    Open,
    /// The server is shutting down: work that has started may finish.
    Draining,
    Ending(Ending),
}

/// Why and how a connection ends.
#[derive(Clone)]
pub(crate) struct Ending {
    error: Error,
    /// Whether this is worth telling the handler and the log.
    fault: bool,
    /// Whether what is queued is still written.
    flush: bool,
}

impl Ending {
    pub(crate) fn orderly(error: Error) -> Self {
        Self { error, fault: false, flush: false }
    }

    fn fault(error: Error) -> Self {
        Self { error, fault: true, flush: false }
    }

    fn with_hint(self, hint: Option<&str>) -> Self {
        Self { error: hint.map(|hint| self.error.with_hint(hint)).unwrap_or(self.error), ..self }
    }

    pub(crate) fn after_flush(self) -> Self {
        Self { flush: true, ..self }
    }
}

impl Connection {
    fn new(identity: Identity, services: Arc<Services>) -> Self {
        Self {
            identity,
            services,
            next_request_id: AtomicI64::new(random_id()),
            state: Mutex::default(),
            ended: watch::Sender::new(None),
        }
    }

    fn conf(&self) -> &TransportConf {
        &self.services.conf
    }

    pub(crate) fn error(&self, kind: ErrorKind, message: impl fmt::Display) -> Error {
        Error::new(kind, &self.identity.peer, message)
    }

    pub(crate) fn next_request_id(&self) -> i64 {
        self.next_request_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Queues a request, or gives it a ticket to wait for room. A refusal goes to its caller.
    pub(crate) fn call(&self, mut request: Outgoing) -> Option<Ticket> {
        let caller = dispatch::current_caller(self);
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let admitted = match &state.phase {
            Phase::Ending(ending) => Err(ending.error.clone()),
            _ => caller.and_then(|caller| state.requests.register(&mut request, caller, self)),
        };
        if let Err(error) = admitted {
            drop(guard);
            request.fail(error);
            return None;
        }
        let ticket = state.requests.submit(request, &mut state.outbox, self.conf());
        state.called = true;
        state.wake();
        ticket
    }

    /// Withdraws a request if it is still waiting for room.
    pub(crate) fn cancel(&self, ticket: Ticket) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let withdrawn = state.requests.withdraw(ticket);
        if withdrawn.is_some() {
            state.requests.promote(&mut state.outbox, self.conf());
            state.wake();
        }
        drop(guard);
    }

    /// Ends the request that `key` names, if there is one.
    fn complete(&self, key: Key, result: Result<Answer, Error>) -> bool {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let Some(reply) = state.requests.remove(key) else { return false };
        state.requests.promote(&mut state.outbox, self.conf());
        drop(guard);
        // The caller may be gone, and then the answer is dropped.
        let _ = reply.send(result);
        true
    }

    /// Records that a handler has finished, and queues its answer.
    fn answer(&self, answer: Option<Message>, charge: usize) {
        let mut state = self.state.lock();
        state.handler_bytes -= charge;
        if let Some(answer) = answer.filter(|_| state.is_open()) {
            state.outbox.push_answer(answer);
        }
        state.wake();
    }

    pub(crate) fn is_active(&self) -> bool {
        self.state.lock().is_open()
    }

    /// Says whether the connection is active, and if so keeps it from being closed as idle.
    pub(crate) fn check_out(&self) -> bool {
        let mut state = self.state.lock();
        state.checked_out = Some(Instant::now());
        state.is_open()
    }

    /// Lets work that has started finish, and then closes.
    pub(crate) fn drain(&self) {
        let mut state = self.state.lock();
        if let Phase::Open = state.phase {
            state.phase = Phase::Draining;
            state.wake();
        }
    }

    /// Fails every request and tells the driver to stop. A later reason counts only if it cuts a
    /// flush short.
    pub(crate) fn end(&self, ending: Ending) {
        self.end_if(|_| Some(ending));
    }

    /// Like [`end`](Self::end), but decides under the lock, so that no call can slip in between.
    fn end_if(&self, decide: impl FnOnce(&State) -> Option<Ending>) {
        let mut state = self.state.lock();
        let Some(ending) = decide(&state) else { return };
        state.wake();
        if let Phase::Ending(first) = &mut state.phase {
            if first.flush && !ending.flush {
                *first = Ending { fault: first.fault || ending.fault, ..ending };
            }
            return;
        }
        let (requests, error) = (std::mem::take(&mut state.requests), ending.error.clone());
        state.phase = Phase::Ending(ending);
        drop(state);
        requests.fail_all(&error);
    }

    pub(crate) async fn ended(&self) -> Result<(), Error> {
        let mut ended = self.ended.subscribe();
        let outcome = ended.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone());
        outcome.expect("the sender is in `self`")
    }
}

impl State {
    fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Ending(_))
    }

    fn wake(&mut self) {
        self.dirty = true;
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }
}

impl Identity {
    pub(crate) fn socket_error(&self, cause: &io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::InvalidData => Error::new(ErrorKind::Protocol, &self.peer, cause),
            _ => Error::io(ErrorKind::ConnectionLost, &self.peer, "connection lost", cause),
        }
    }
}

/// A random number below 2⁶², from which ids can count up without turning negative.
pub(crate) fn random_id() -> i64 {
    // The low half of a version 4 UUID has two fixed bits at its top.
    (Uuid::new_v4().as_u64_pair().1 & (u64::MAX >> 2)).cast_signed()
}
