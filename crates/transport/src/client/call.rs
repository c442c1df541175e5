//! A request, as its caller sees it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use emberwire_protocol::{FrameHeader, Message, Request};
use tokio::sync::oneshot;

use super::owner::Owner;
use super::upload::Upload;
use crate::connection::Answer;
use crate::core::{Outgoing, Ticket};
use crate::error::{Error, ErrorKind};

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
    owner: Arc<Owner>,
    answer: oneshot::Receiver<Result<Answer, Error>>,
    ticket: Option<Ticket>,
    convert: fn(Answer, &Arc<Owner>) -> Option<T>,
}

impl<T> Call<T> {
    pub(super) fn start(
        owner: &Arc<Owner>,
        frame: Message,
        upload: Option<Upload>,
        convert: fn(Answer, &Arc<Owner>) -> Option<T>,
    ) -> Self {
        let (reply, answer) = oneshot::channel();
        let mut call = Self { owner: owner.clone(), answer, ticket: None, convert };
        if let Err(reason) = check_size(&frame, upload.as_ref()) {
            let _ = reply.send(Err(call.error(ErrorKind::InvalidInput, reason)));
            return call;
        }
        let request = match (&frame, upload) {
            (Message::Request(Request::UploadStream(head)), Some(upload)) => {
                let request_id = head.request_id;
                upload.attach(Outgoing::new(frame, reply), request_id, &owner.services.disks)
            }
            _ => Outgoing::new(frame, reply),
        };
        call.ticket = owner.call(request);
        call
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
        self.owner.error(kind, reason)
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
        Poll::Ready((self.convert)(answer, &self.owner).ok_or_else(mismatch))
    }
}

impl<T> Drop for Call<T> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.owner.withdraw(ticket);
        }
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("peer", &self.owner.identity.peer).finish_non_exhaustive()
    }
}

fn check_size(frame: &Message, upload: Option<&Upload>) -> Result<(), String> {
    let (len, max) = (frame.frame_len(), FrameHeader::MAX_FRAME_LEN);
    if len > max as u64 {
        return Err(format!("a frame of {len} bytes exceeds Spark's limit of {max}: upload it"));
    }
    match upload.map(Upload::len) {
        Some(len) if i64::try_from(len).is_err() => {
            Err(format!("an upload of {len} bytes is beyond the protocol"))
        }
        _ => Ok(()),
    }
}
