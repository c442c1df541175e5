//! A pair of pipes that can split, delay and hold back bytes, and be reset.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;
use tokio::time::{Instant, Sleep, sleep};

/// This many polls of one socket, with no byte moved and no time passed, are a busy loop.
const SPIN: u32 = 100_000;

/// The bytes that travel one way.
#[derive(Clone, Default)]
pub(crate) struct Pipe(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bytes: VecDeque<u8>,
    capacity: Option<usize>,
    /// How many more bytes the reader gets.
    allowance: Option<usize>,
    jitter: Option<Rng>,
    replacement: Option<(&'static [u8], &'static [u8])>,
    writer_gone: bool,
    reader_gone: bool,
    reset: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Pipe {
    pub(crate) fn set_capacity(&self, bytes: usize) {
        self.change().capacity = Some(bytes);
    }

    /// Splits and delays reads at random.
    pub(crate) fn jitter(&self, rng: Rng) {
        self.change().jitter = Some(rng);
    }

    /// Lets `bytes` more through, and then nothing, not even the news of a close.
    pub(crate) fn hold_after(&self, bytes: usize) {
        self.change().allowance = Some(bytes);
    }

    pub(crate) fn release(&self) {
        self.change().allowance = None;
    }

    pub(crate) fn reset(&self) {
        self.change().reset = true;
    }

    /// Overwrites the first occurrence of `old` with `new`, which is as long.
    pub(crate) fn replace(&self, old: &'static [u8], new: &'static [u8]) {
        self.change().replacement = Some((old, new));
    }

    pub(crate) fn has_replaced(&self) -> bool {
        self.0.lock().replacement.is_none()
    }

    fn change(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        wake(&mut state.reader);
        wake(&mut state.writer);
        state
    }
}

/// One end of two pipes.
pub(crate) struct Socket {
    input: Pipe,
    output: Pipe,
    delay: Option<Pin<Box<Sleep>>>,
    idle_polls: (Instant, u32),
    /// Called at each poll, which is as often as a connection's memory can change.
    probe: Box<dyn Fn() + Send>,
}

impl Socket {
    pub(crate) fn new(input: &Pipe, output: &Pipe, probe: impl Fn() + Send + 'static) -> Self {
        let (input, output, probe) = (input.clone(), output.clone(), Box::new(probe));
        Self { input, output, delay: None, idle_polls: (Instant::now(), 0), probe }
    }

    fn count_poll(&mut self) {
        (self.probe)();
        let (now, (then, polls)) = (Instant::now(), self.idle_polls);
        self.idle_polls = (now, if now == then { polls + 1 } else { 0 });
        assert!(polls < SPIN, "a connection is in a busy loop");
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.count_poll();
        let budget = ready!(coop::poll_proceed(cx));
        if let Some(delay) = &mut this.delay {
            ready!(delay.as_mut().poll(cx));
            this.delay = None;
        }
        let state = &mut *this.input.0.lock();
        if state.reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        if state.allowance == Some(0) || (state.bytes.is_empty() && !state.writer_gone) {
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }

        let mut len =
            state.bytes.len().min(out.remaining()).min(state.allowance.unwrap_or(usize::MAX));
        if let Some(rng) = &mut state.jitter {
            match rng.u8(..16) {
                0 => len = len.min(rng.usize(1..=9)),
                1..4 => len = len.min(rng.usize(1..=len.max(1))),
                4 => this.delay = Some(Box::pin(sleep(Duration::from_millis(rng.u64(1..20))))),
                _ => {}
            }
        }
        io::Read::read_exact(&mut state.bytes, out.initialize_unfilled_to(len))?;
        out.advance(len);
        state.allowance = state.allowance.map(|left| left - len);
        wake(&mut state.writer);
        budget.made_progress();
        if len > 0 {
            this.idle_polls.1 = 0;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        this.count_poll();
        let budget = ready!(coop::poll_proceed(cx));
        let state = &mut *this.output.0.lock();
        if state.reset || (state.reader_gone && state.allowance.is_none()) {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let room = state.capacity.unwrap_or(usize::MAX).saturating_sub(state.bytes.len());
        if room == 0 {
            state.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }

        let len = bytes.len().min(room);
        state.bytes.extend(&bytes[..len]);
        if let Some((old, new)) = state.replacement {
            let bytes = state.bytes.make_contiguous();
            if let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
                bytes[at..at + old.len()].copy_from_slice(new);
                state.replacement = None;
            }
        }
        wake(&mut state.reader);
        budget.made_progress();
        this.idle_polls.1 = 0;
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().count_poll();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output.change().writer_gone = true;
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.output.change().writer_gone = true;
        self.input.change().reader_gone = true;
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
