//! Memory that applications share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::error::RequestError;

/// An application may hold as much of it as is still free, so there is always room for another.
#[derive(Debug)]
pub(super) struct Quota {
    /// One thing that is charged, for error texts: "a block list".
    what: &'static str,
    setting: &'static str,
    limit: u64,
    held: Held,
}

/// The bytes that one application holds of a quota, or that all do.
#[derive(Clone, Debug, Default)]
pub(super) struct Held(Arc<AtomicU64>);

/// A part of a quota, which is given back when this is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    size: u64,
    accounts: [Held; 2],
}

impl Quota {
    pub(super) fn new(what: &'static str, setting: &'static str, limit: u64) -> Self {
        Self { what, setting, limit, held: Held::default() }
    }

    /// What can never fit is refused. What does not fit now fails in a way that clients retry.
    pub(super) fn charge(&self, application: &Held, size: u64) -> Result<Charge, RequestError> {
        let Self { what, setting, limit, .. } = *self;
        if size > limit / 2 {
            return Err(RequestError::TooLarge { what, size, limit: limit / 2, setting });
        }
        let charge = self.overdraw(application, size);
        let [total, own] = charge.accounts.each_ref().map(|held| held.0.load(Ordering::Relaxed));
        if own > limit.saturating_sub(total) {
            return Err(RequestError::Overloaded(format!(
                "with {what} of {size} bytes, {total} would be held, {own} of them by this \
                 application, of a limit of {limit} ({setting})"
            )));
        }
        Ok(charge)
    }

    /// For what cannot be refused.
    pub(super) fn overdraw(&self, application: &Held, size: u64) -> Charge {
        let accounts = [self.held.clone(), application.clone()];
        for held in &accounts {
            held.0.fetch_add(size, Ordering::Relaxed);
        }
        Charge { size, accounts }
    }

    pub(super) fn held(&self) -> u64 {
        self.held.0.load(Ordering::Relaxed)
    }
}

impl Charge {
    /// Adds another of the same quota and application.
    pub(super) fn absorb(&mut self, mut other: Self) {
        self.size += std::mem::take(&mut other.size);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for held in &self.accounts {
            held.0.fetch_sub(self.size, Ordering::Relaxed);
        }
    }
}
