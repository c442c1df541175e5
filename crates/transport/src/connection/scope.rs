//! Tells a handler's calls on its own connection from all others.

use std::sync::Arc;

use uuid::Uuid;

use super::identity::Identity;
use crate::body::Pipe;
use crate::core::Caller;
use crate::error::{Error, ErrorKind};

/// The handler that the current task is running.
pub(crate) struct Scope {
    pub(crate) connection: Uuid,
    pub(crate) caller: Caller,
    pub(crate) upload: Option<Arc<Pipe>>,
}

tokio::task_local! {
    static SCOPE: Scope;
}

impl Scope {
    /// Runs a handler in this scope.
    pub(crate) fn enter<F: Future>(self, handler: F) -> impl Future<Output = F::Output> {
        SCOPE.scope(self, handler)
    }

    /// The handler of this connection that is making a call, if it is one.
    pub(super) fn current_caller(connection: &Identity) -> Result<Option<Caller>, Error> {
        const UNREAD: &str = "a handler must read its upload before it calls the sender, whose answer comes after it";
        let check = |scope: &Self| match &scope.upload {
            _ if scope.connection != connection.id => Ok(None),
            Some(upload) if upload.awaits_reader() => {
                Err(Error::new(ErrorKind::WouldDeadlock, &connection.peer, UNREAD))
            }
            _ => Ok(Some(scope.caller)),
        };
        SCOPE.try_with(check).unwrap_or(Ok(None))
    }
}
