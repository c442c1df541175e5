//! The core, with the connection whose mailbox it empties.

use std::sync::Arc;
use std::task::Context;

use super::responder::Responder;
use crate::connection::{Connection, Reply};
use crate::core::Core;
use crate::source::Source;

pub(super) struct Link {
    pub(super) core: Core<Reply, Source>,
    pub(super) responder: Arc<Responder>,
}

impl Link {
    pub(super) fn connection(&self) -> &Connection {
        self.responder.connection()
    }

    /// Collects what other tasks, or a handler that has just run, left in the mailbox. If they
    /// left nothing, this takes no lock.
    pub(super) fn collect(&mut self, cx: &Context<'_>) {
        if self.connection().has_mail() {
            self.exchange(cx);
        }
    }

    pub(super) fn exchange(&mut self, cx: &Context<'_>) {
        self.responder.connection().exchange(&mut self.core, cx.waker());
    }
}
