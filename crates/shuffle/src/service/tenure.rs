//! Whether this process is the one that may change the state.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, watch};

use super::error::RequestError;

#[derive(Debug, Default)]
pub(super) struct Tenure {
    /// Each change holds it for reading, and a handover for writing.
    changes: RwLock<()>,
    ended: AtomicBool,
    closed: AtomicBool,
    replaced: watch::Sender<Option<Replaced>>,
}

/// A successor has taken the service's sockets and state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replaced {
    /// The successor's process id, if it can be seen from here.
    pub successor: Option<u32>,
}

impl Tenure {
    /// Leave to change the state, or `None` if a successor has it. This waits out a handover.
    pub(super) async fn hold(&self) -> Result<Option<RwLockReadGuard<'_, ()>>, RequestError> {
        let held = self.changes.read().await;
        if self.closed.load(Ordering::SeqCst) {
            return Err(RequestError::Overloaded("the service is shutting down".into()));
        }
        Ok((!self.has_ended()).then_some(held))
    }

    /// Keeps the state as it is, or gives `None` if it is no longer this process's.
    pub(super) async fn freeze(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        let frozen = self.changes.write().await;
        (!self.has_ended() && !self.closed.load(Ordering::SeqCst)).then_some(frozen)
    }

    /// Whether a successor may have changed the state, so that ours cannot be trusted.
    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::SeqCst)
    }

    /// Call it only while frozen.
    pub(super) fn set_ended(&self, ended: bool) {
        self.ended.store(ended, Ordering::SeqCst);
    }

    /// Makes the end final, and tells those who wait for it.
    pub(super) fn announce(&self, replaced: Replaced) {
        self.replaced.send_replace(Some(replaced));
    }

    pub(super) async fn replaced(&self) -> Replaced {
        let mut replaced = self.replaced.subscribe();
        let seen = replaced.wait_for(Option::is_some).await.ok().and_then(|seen| *seen);
        seen.expect("the sender is borrowed, so the wait ends only with a value")
    }

    /// Refuses all later changes.
    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
    }
}
