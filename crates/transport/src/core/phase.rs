//! The stages of a connection's life.

use std::time::Duration;

use crate::error::Error;

/// A connection only moves down this list.
#[derive(Clone, Default)]
pub enum Phase {
    /// It serves requests.
    #[default]
    Open,
    /// It serves requests, and closes once it has had nothing to do for this long.
    Retiring(Duration),
    /// It takes no new requests, and closes with this error once it has answered those it has.
    Draining(Error),
    /// Every open request fails.
    Ending(Ending),
}

/// Why and how a connection ends.
#[derive(Clone, Debug)]
pub struct Ending {
    /// What open requests fail with.
    pub error: Error,
    /// Whether this is worth telling the handler and the log.
    pub fault: bool,
    /// Whether what is queued is still written.
    pub flush: bool,
}

impl Phase {
    /// How the connection ends, once that is decided.
    pub fn ending(&self) -> Option<&Ending> {
        match self {
            Self::Ending(ending) => Some(ending),
            _ => None,
        }
    }

    /// Moves on to `next`, unless the connection is further already. A second ending counts only if
    /// it cuts a flush short.
    pub(super) fn advance(&mut self, next: Self) {
        match (&mut *self, next) {
            (Self::Ending(first), Self::Ending(second)) if first.flush && !second.flush => {
                *first = Ending { fault: first.fault || second.fault, ..second };
            }
            (_, next) => {
                if next.rank() > self.rank() {
                    *self = next;
                }
            }
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Open => 0,
            Self::Retiring(_) => 1,
            Self::Draining(_) => 2,
            Self::Ending(_) => 3,
        }
    }
}

impl Ending {
    /// An end that is nobody's fault.
    pub fn orderly(error: Error) -> Self {
        Self { error, fault: false, flush: false }
    }

    /// An end that is logged, and reported to the handler.
    pub fn fault(error: Error) -> Self {
        Self { error, fault: true, flush: false }
    }

    /// The same end, after what is queued has been written.
    #[must_use]
    pub fn after_flush(self) -> Self {
        Self { flush: true, ..self }
    }
}
