//! What keeps a connection open.

use std::ops::Deref;
use std::sync::Arc;

use crate::connection::Connection;
use crate::core::Ending;
use crate::error::{Error, ErrorKind};

/// A client, its clones, and their calls and downloads share one of these.
pub(super) struct Owner {
    pub(super) connection: Arc<Connection>,
    pub(super) closes_on_drop: bool,
}

impl Owner {
    pub(super) fn closed_here(&self) -> Error {
        self.error(ErrorKind::Closed, "this end closed the connection")
    }

    pub(super) fn close(&self) {
        self.end(Ending::orderly(self.closed_here()).after_flush());
    }
}

impl Deref for Owner {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.closes_on_drop {
            self.close();
        }
    }
}
