//! Asking for blocks ahead of their consumer, and asking again after a lost connection.

use std::collections::VecDeque;
use std::ops::Range;

use emberwire_protocol::shuffle::StreamHandle;
use emberwire_transport::{Call, ErrorKind, TransportClient};
use tokio::time::{Instant, sleep_until};

use super::{BlockClient, ClientError, decode, request};
use crate::BlockId;

/// Starts the request for one chunk of a stream.
pub(super) type Ask<T> = fn(&TransportClient, i64, i32) -> Call<T>;

/// One fetch. `T` is how a block arrives: whole, or as a body that is still to be read.
///
/// After each [`next`](Self::next), call [`received`](Self::received) or [`failed`](Self::failed).
#[derive(Debug)]
pub(super) struct Pipeline<T> {
    client: BlockClient,
    exec_id: String,
    blocks: Vec<BlockId>,
    ask: Ask<T>,
    received: usize,
    largest: u64,
    stream: Option<Stream<T>>,
    retries: u32,
    retry_at: Option<Instant>,
}

#[derive(Debug)]
struct Stream<T> {
    connection: TransportClient,
    id: i64,
    unasked: Range<i32>,
    in_flight: VecDeque<Call<T>>,
}

impl<T> Pipeline<T> {
    pub(super) fn new(
        client: &BlockClient,
        exec_id: &str,
        blocks: Vec<BlockId>,
        ask: Ask<T>,
    ) -> Self {
        let (client, exec_id) = (client.clone(), exec_id.into());
        Self {
            client,
            exec_id,
            blocks,
            ask,
            received: 0,
            largest: 0,
            stream: None,
            retries: 0,
            retry_at: None,
        }
    }

    pub(super) fn remaining(&self) -> &[BlockId] {
        &self.blocks[self.received..]
    }

    /// The first of the remaining blocks, of which there must be one. Cancel safe.
    pub(super) async fn next(&mut self) -> Result<T, ClientError> {
        let window = self.window();
        let stream = match &mut self.stream {
            Some(stream) if !stream.in_flight.is_empty() || !stream.unasked.is_empty() => stream,
            _ => {
                let stream = self.open().await?;
                self.stream.insert(stream)
            }
        };
        // Waiting until half are in lets many requests share a write.
        if stream.in_flight.len() <= window / 2 {
            let indexes = stream.unasked.by_ref().take(window - stream.in_flight.len());
            let ask = |index| (self.ask)(&stream.connection, stream.id, index);
            stream.in_flight.extend(indexes.map(ask));
        }
        let block = (&mut stream.in_flight[0]).await;
        stream.in_flight.pop_front();
        Ok(block?)
    }

    pub(super) fn received(&mut self, len: u64) {
        self.received += 1;
        self.largest = self.largest.max(len);
    }

    /// Arranges a retry if Spark would make one, and otherwise gives the error back.
    pub(super) fn failed(&mut self, error: ClientError) -> Result<(), ClientError> {
        // This drops the calls in flight, so late answers are thrown away.
        self.stream = None;
        let ClientError::Request(cause) = error else { return Err(error) };
        let retryable = match cause.kind() {
            ErrorKind::HandshakeTimedOut => self.client.conf.retry_handshake_timeouts,
            _ => cause.is_retryable(),
        };
        if !retryable || self.retries >= self.client.max_retries {
            return Err(ClientError::Block { id: self.blocks[self.received], cause });
        }
        self.retries += 1;
        self.retry_at = Instant::now().checked_add(self.client.retry_wait);
        let (blocks, retry) = (self.remaining().len(), self.retries);
        tracing::warn!(error = %cause, blocks, retry, "retrying a fetch");
        Ok(())
    }

    async fn open(&self) -> Result<Stream<T>, ClientError> {
        if let Some(at) = self.retry_at.filter(|at| *at > Instant::now()) {
            sleep_until(at).await;
        }
        let (request, count) = request::open(&self.client, &self.exec_id, self.remaining());
        let connection = self.client.connect().await?;
        let StreamHandle { stream_id, num_chunks } = decode(connection.send_rpc(request).await?)?;
        if usize::try_from(num_chunks) != Ok(count) {
            return Err(ClientError::bad_answer(format!("{num_chunks} chunks for {count} blocks")));
        }
        Ok(Stream { connection, id: stream_id, unasked: 0..num_chunks, in_flight: VecDeque::new() })
    }

    /// How many blocks may be in flight. Their sizes are not known before they arrive, so it
    /// starts at one, and grows with the number that have been seen.
    fn window(&self) -> usize {
        let conf = &self.client.conf;
        let by_size = usize::try_from(conf.max_bytes_in_flight / self.largest.max(1));
        let by_count = conf.max_blocks_in_flight.min(self.received.saturating_mul(16));
        by_count.min(by_size.unwrap_or(usize::MAX)).max(1)
    }
}
