use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use emberwire_protocol::Message;
use tokio::sync::oneshot;

use crate::connection::{Answer, Outgoing, Ticket};
use crate::{Error, ErrorKind, TransportClient, Upload};

/// A request that has been made. As a future, it yields the answer.
///
/// # Errors
///
/// [`ErrorKind::Remote`] if the peer answers with a failure, and otherwise the error that ended the
/// connection. A handler's call on its own connection may fail at once with
/// [`ErrorKind::WouldDeadlock`].
///
/// # Cancel safety
///
/// Dropping a call is always safe. If the request is still waiting for room on the connection, it
/// is never sent. Otherwise it is sent whole, and its answer is thrown away.
#[must_use = "a call that is dropped may never be sent"]
pub struct Call<T> {
    client: TransportClient,
    answer: oneshot::Receiver<Result<Answer, Error>>,
    ticket: Option<Ticket>,
    convert: fn(Answer, &TransportClient) -> Option<T>,
}

impl<T> Call<T> {
    pub(super) fn start(
        client: &TransportClient,
        request: Message,
        upload: Option<Upload>,
        convert: fn(Answer, &TransportClient) -> Option<T>,
    ) -> Self {
        let (reply, answer) = oneshot::channel();
        let ticket = client.connection().call(Outgoing::new(request, upload, reply));
        Self { client: client.clone(), answer, ticket, convert }
    }

    /// Gives up after `timeout`, counted from now. The connection stays open.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TimedOut`], besides the call's own.
    pub fn timeout(mut self, timeout: Duration) -> impl Future<Output = Result<T, Error>> + Send {
        let start = tokio::time::Instant::now();
        async move {
            let answer =
                tokio::time::timeout(timeout.saturating_sub(start.elapsed()), &mut self).await;
            answer.unwrap_or_else(|_| {
                Err(self.error(ErrorKind::TimedOut, format_args!("no answer within {timeout:?}")))
            })
        }
    }

    fn error(&self, kind: ErrorKind, reason: impl fmt::Display) -> Error {
        self.client.connection().error(kind, reason)
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(Pin::new(&mut self.answer).poll(cx));
        self.ticket = None;
        let answer =
            answer.map_err(|_| self.error(ErrorKind::Closed, "the request was abandoned"))??;
        let mismatch = || self.error(ErrorKind::Protocol, "the answer is of the wrong type");
        Poll::Ready((self.convert)(answer, &self.client).ok_or_else(mismatch))
    }
}

impl<T> Drop for Call<T> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.client.connection().cancel(ticket);
        }
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("peer", &self.client.peer()).finish_non_exhaustive()
    }
}
