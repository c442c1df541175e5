//! The memory that accepted connections share.
//!
//! While the budget is spent, each connection may hold only a small allowance, so small requests
//! still flow. One connection at a time has the *turn*, and may go beyond it. That one can always
//! finish its frame, so half-received frames cannot wait for each other for ever.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use tokio::sync::futures::OwnedNotified;
use tokio::sync::{AcquireError, Notify, OwnedSemaphorePermit, Semaphore};

use crate::TransportConf;
use crate::wire::SMALL;

const ALLOWANCE: usize = SMALL;

#[derive(Debug)]
pub(crate) struct Budget {
    used: AtomicUsize,
    /// The limit, less the room that is kept for the connection that has the turn.
    threshold: usize,
    turn: Arc<Semaphore>,
    relief: Arc<Notify>,
}

/// What one connection, or one running handler, holds of a budget. Dropping it gives that back.
pub(super) struct Account {
    budget: Option<Arc<Budget>>,
    held: usize,
    turn: Turn,
    relief: Option<Pin<Box<OwnedNotified>>>,
}

enum Turn {
    None,
    Waiting(Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send>>),
    Held { _permit: Option<OwnedSemaphorePermit> },
}

impl Budget {
    pub(crate) fn new(conf: &TransportConf) -> Self {
        let limit = conf.max_server_bytes().max(1);
        Self {
            used: AtomicUsize::new(0),
            threshold: limit - conf.max_request_frame().min(limit / 2),
            turn: Arc::new(Semaphore::new(1)),
            relief: Arc::default(),
        }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Ordering::SeqCst)
    }

    fn is_spent(&self) -> bool {
        self.used() >= self.threshold
    }
}

impl Account {
    /// Without a budget, it admits everything.
    pub(super) fn new(budget: Option<Arc<Budget>>) -> Self {
        Self { budget, held: 0, turn: Turn::None, relief: None }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.budget.as_ref().is_some_and(|budget| budget.is_spent())
    }

    pub(super) fn has_turn(&self) -> bool {
        matches!(self.turn, Turn::Held { .. })
    }

    /// How much to read at once: `usual`, or little while the budget is spent.
    pub(super) fn read_size(&self, usual: usize) -> usize {
        if self.is_spent() { usual.min(ALLOWANCE / 2) } else { usual }
    }

    pub(super) fn set_held(&mut self, held: usize) {
        let before = std::mem::replace(&mut self.held, held);
        let Some(budget) = &self.budget else { return };
        if held > before {
            budget.used.fetch_add(held - before, Ordering::SeqCst);
        } else if held < before {
            let was = budget.used.fetch_sub(before - held, Ordering::SeqCst);
            if was >= budget.threshold && was - (before - held) < budget.threshold {
                budget.relief.notify_waiters();
            }
        }
    }

    /// Ready when a connection that holds `load` bytes may take in more of a request.
    ///
    /// A turn is good for one request, and ends when that has been served. It covers more only if
    /// the connection `must_go_on`: to finish a frame, or to reach an answer that it awaits.
    pub(super) fn poll_admit(
        &mut self,
        cx: &mut Context<'_>,
        load: usize,
        must_go_on: bool,
    ) -> Poll<()> {
        let Some(budget) = &self.budget else { return Poll::Ready(()) };
        loop {
            if load <= ALLOWANCE || !budget.is_spent() {
                (self.turn, self.relief) = (Turn::None, None);
                return Poll::Ready(());
            }
            if self.relief.as_mut().is_some_and(|relief| relief.as_mut().poll(cx).is_pending()) {
                break;
            }
            // The budget is checked again after subscribing, so that no relief is missed.
            self.relief = Some(Box::pin(budget.relief.clone().notified_owned()));
        }
        loop {
            match &mut self.turn {
                Turn::None => {
                    self.turn = Turn::Waiting(Box::pin(budget.turn.clone().acquire_owned()))
                }
                Turn::Waiting(turn) => {
                    self.turn = Turn::Held { _permit: ready!(turn.as_mut().poll(cx)).ok() };
                    return Poll::Ready(());
                }
                Turn::Held { .. } => {
                    return if must_go_on { Poll::Ready(()) } else { Poll::Pending };
                }
            }
        }
    }

    /// Gives up the turn, or the place in line for it, if the connection has no use for it.
    pub(super) fn settle(&mut self, load: usize, waiting: bool) {
        let needed = match self.turn {
            Turn::None => return,
            Turn::Waiting(_) => waiting,
            Turn::Held { .. } => load > ALLOWANCE && self.is_spent(),
        };
        if !needed {
            self.turn = Turn::None;
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set_held(0);
    }
}
