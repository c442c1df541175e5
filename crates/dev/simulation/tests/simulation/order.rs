//! What a request is to carry, and what its handler is to do.

use std::iter::repeat_with;
use std::sync::LazyLock;
use std::time::Duration;

use emberwire_transport::Bytes;

/// Below the size at which the transport gives a body a buffer of its own.
pub(crate) const MEDIUM: usize = 3_000;
/// Above that size, and above what a connection may hold while its server's budget is spent.
pub(crate) const LARGE: usize = 20_000;
/// The most that the layers beneath the queue of answers take in: a cipher's batch, or TLS's buffer.
pub(crate) const BENEATH: usize = 272 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Rpc,
    OneWay,
    Upload,
    /// An upload whose body comes from an `AsyncRead`.
    UploadFromReader,
    Meta,
    Chunk,
    Download,
    /// An RPC that opens a stream of [`Order::CHUNKS`] chunks, all of which are then fetched.
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Answer,
    Fail,
    Panic,
}

/// When a handler calls its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Handler,
    HandlerBeforeBody,
    Task,
}

#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub(crate) kind: Kind,
    /// The size of the request's body.
    pub(crate) sends: usize,
    /// The size of the answer's.
    pub(crate) gets: usize,
    /// How long the handler takes.
    pub(crate) delay: Duration,
    /// How long a body's consumer rests after each [`MEDIUM`] bytes.
    pub(crate) pace: Duration,
    /// Whether that consumer drops the body after its first bytes.
    pub(crate) drops_body: bool,
    pub(crate) reply: Reply,
    pub(crate) callbacks: Vec<(Via, Order)>,
}

impl Order {
    pub(crate) const CHUNKS: usize = 3;

    pub(crate) fn new(kind: Kind, sends: usize, gets: usize) -> Self {
        let (delay, pace, callbacks) = Default::default();
        Self { kind, sends, gets, delay, pace, drops_body: false, reply: Reply::Answer, callbacks }
    }

    pub(crate) fn rpc(gets: usize) -> Self {
        Self::new(Kind::Rpc, 0, gets)
    }

    pub(crate) fn one_way(sends: usize) -> Self {
        Self::new(Kind::OneWay, sends, 0)
    }

    pub(crate) fn taking(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(crate) fn paced(self, pace: Duration) -> Self {
        Self { pace, ..self }
    }

    pub(crate) fn calling(mut self, via: Via, callback: Order) -> Self {
        self.callbacks.push((via, callback));
        self
    }
}

/// Bytes that differ from one `id` to the next, and in which any shift shows.
pub(crate) fn content(id: usize, len: usize) -> Bytes {
    static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
        let mut rng = fastrand::Rng::with_seed(0);
        repeat_with(|| rng.u8(..)).take(1 << 20).collect()
    });
    NOISE.slice(id..id + len)
}
