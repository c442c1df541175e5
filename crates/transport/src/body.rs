//! Out-of-frame bodies, and the bounded pipe that carries one from the connection to its reader.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io};

use bytes::{Buf, Bytes};
use futures_core::Stream;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};

use crate::error::Error;

/// What a queued piece costs beyond its bytes, so that a trickle of tiny ones is bounded too.
const PIECE_OVERHEAD: usize = 64;

/// The bytes of a download or an upload as they arrive: a [`Stream`] of [`Bytes`], and an
/// [`AsyncRead`].
///
/// The connection reads at most about 1 MiB ahead of it, and nothing else arrives on the connection
/// before its last byte, so read it promptly. If it is dropped, the rest is read and thrown away.
/// A body that is cut short ends with an error.
pub struct Body {
    pipe: Arc<Pipe>,
    len: u64,
    /// Keeps the connection open while a download is read.
    _client: Option<Box<dyn Send + Sync>>,
}

impl Body {
    pub(crate) fn new(len: u64, capacity: usize) -> Self {
        let state = Mutex::new(PipeState { unread: len, ..PipeState::default() });
        Self { pipe: Arc::new(Pipe { capacity, state }), len, _client: None }
    }

    pub(crate) fn pipe(&self) -> Arc<Pipe> {
        self.pipe.clone()
    }

    /// The most that the connection holds for this body.
    pub(crate) fn read_ahead(&self) -> usize {
        self.len.min(self.pipe.capacity as u64) as usize
    }

    pub(crate) fn keep_open(mut self, client: impl Send + Sync + 'static) -> Self {
        self._client = Some(Box::new(client));
        self
    }

    /// The size of the whole body, as the peer announced it.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the whole body is empty.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The next piece, or `None` after the last.
    ///
    /// # Errors
    ///
    /// The connection's error, if it ended first.
    ///
    /// # Cancel safety
    ///
    /// No bytes are lost if the future is dropped.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Error> {
        poll_fn(|cx| self.pipe.poll_take(cx, usize::MAX)).await
    }

    /// Collects the rest in memory. The peer chooses the size, so look at [`len`](Self::len) first.
    ///
    /// # Errors
    ///
    /// The connection's error, if it ended first.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the body.
    pub async fn into_bytes(mut self) -> Result<Bytes, Error> {
        let mut bytes = Vec::new();
        while let Some(piece) = self.next_piece().await? {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes.into())
    }
}

impl Stream for Body {
    type Item = Result<Bytes, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.pipe.poll_take(cx, usize::MAX).map(Result::transpose)
    }
}

impl AsyncRead for Body {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(piece) = ready!(self.pipe.poll_take(cx, out.remaining()))? {
            out.put_slice(&piece);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let mut state = self.pipe.state.lock();
        state.abandoned = true;
        state.pieces = VecDeque::new();
        wake(&mut state.producer);
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("len", &self.len).finish_non_exhaustive()
    }
}

pub(crate) struct Pipe {
    capacity: usize,
    state: Mutex<PipeState>,
}

#[derive(Default)]
struct PipeState {
    pieces: VecDeque<Bytes>,
    queued: usize,
    /// The bytes that the reader has yet to take, queued or not.
    unread: u64,
    error: Option<Error>,
    abandoned: bool,
    consumer: Option<Waker>,
    producer: Option<Waker>,
}

impl Pipe {
    /// Ready when there is room for another piece.
    pub(crate) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if state.abandoned || state.queued == 0 || state.queued < self.capacity {
            return Poll::Ready(());
        }
        state.producer = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(crate) fn push(&self, piece: Bytes) {
        let mut state = self.state.lock();
        if !state.abandoned {
            state.queued += piece.len() + PIECE_OVERHEAD;
            state.pieces.push_back(piece);
            wake(&mut state.consumer);
        }
    }

    pub(crate) fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        state.error = Some(error);
        wake(&mut state.consumer);
    }

    /// Whether the reader took every byte.
    pub(crate) fn was_read(&self) -> bool {
        self.state.lock().unread == 0
    }

    /// Whether the connection may have to wait for the reader.
    pub(crate) fn awaits_reader(&self) -> bool {
        let state = self.state.lock();
        state.unread > 0 && !state.abandoned
    }

    fn poll_take(&self, cx: &mut Context<'_>, max: usize) -> Poll<Result<Option<Bytes>, Error>> {
        let state = &mut *self.state.lock();
        let Some(front) = state.pieces.front_mut() else {
            return match &state.error {
                _ if state.unread == 0 => Poll::Ready(Ok(None)),
                Some(error) => Poll::Ready(Err(error.clone())),
                None => {
                    state.consumer = Some(cx.waker().clone());
                    Poll::Pending
                }
            };
        };
        let piece = front.copy_to_bytes(front.len().min(max));
        if front.is_empty() {
            state.pieces.pop_front();
            state.queued -= PIECE_OVERHEAD;
        }
        state.queued -= piece.len();
        state.unread -= piece.len() as u64;
        if state.queued <= self.capacity / 2 {
            wake(&mut state.producer);
        }
        Poll::Ready(Ok(Some(piece)))
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
