use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use uuid::Uuid;

use crate::connection::random_id;
use crate::handler::guarded;
use crate::{HandlerError, Payload, StreamManager, TransportClient, TransportConf};

/// Streams whose chunks are each fetched once, in order, on the connection that opened them.
///
/// A handler [registers](Self::register_stream) a stream and tells the peer its id. A chunk may
/// also be fetched as the download `<stream id>_<chunk index>`. A stream is forgotten after its
/// last chunk, or when its connection ends. The error texts are Spark's.
pub struct OneForOneStreamManager {
    table: RwLock<Table>,
    being_sent: AtomicU64,
    max_streams: usize,
    max_streams_per_connection: usize,
}

struct Table {
    next_id: i64,
    streams: FxHashMap<i64, Arc<Stream>>,
    by_owner: HashMap<Uuid, FxHashSet<i64>>,
}

struct Stream {
    owner: Uuid,
    app_id: Option<String>,
    cursor: Mutex<Cursor>,
}

struct Cursor {
    next_index: i64,
    chunks: Box<dyn ExactSizeIterator<Item = Payload> + Send>,
}

impl OneForOneStreamManager {
    /// A manager with the stream limits of `conf`.
    pub fn new(conf: &TransportConf) -> Self {
        let table =
            Table { next_id: random_id(), streams: FxHashMap::default(), by_owner: HashMap::new() };
        Self {
            table: RwLock::new(table),
            being_sent: AtomicU64::new(0),
            max_streams: conf.max_streams(),
            max_streams_per_connection: conf.max_streams_per_connection(),
        }
    }

    /// Opens a stream for `owner`, and gives its id. Each chunk is taken from `chunks` when it is
    /// asked for, on the connection's task. A stream of no chunks gets an id, but is not kept.
    ///
    /// # Errors
    ///
    /// A [transient](HandlerError::transient) one if too many streams are open, or the connection
    /// has closed.
    pub fn register_stream<I>(
        &self,
        owner: &TransportClient,
        chunks: I,
    ) -> Result<i64, HandlerError>
    where
        I: IntoIterator<
                Item: Into<Payload> + 'static,
                IntoIter: ExactSizeIterator + Send + 'static,
            >,
    {
        let chunks = Box::new(chunks.into_iter().map(Into::into));
        let is_empty = chunks.len() == 0;
        let stream = Stream {
            owner: owner.id(),
            app_id: owner.client_id().map(str::to_owned),
            cursor: Mutex::new(Cursor { next_index: 0, chunks }),
        };

        let mut table = self.table.write();
        // Checked under the lock, so that `connection_terminated` cannot have come and gone.
        if !owner.is_active() {
            return Err(HandlerError::transient("the connection has closed"));
        }
        let owned = table.by_owner.get(&stream.owner).map_or(0, FxHashSet::len);
        for (open, limit, setting) in [
            (owned, self.max_streams_per_connection, "maxStreamsPerConnection"),
            (table.streams.len(), self.max_streams, "maxStreams"),
        ] {
            if open >= limit {
                return Err(HandlerError::transient(format!(
                    "{open} streams are open, and the limit is {limit} (spark.emberwire.{setting})"
                )));
            }
        }
        let id = table.next_id;
        table.next_id += 1;
        if !is_empty {
            table.by_owner.entry(stream.owner).or_default().insert(id);
            table.streams.insert(id, Arc::new(stream));
        }
        Ok(id)
    }

    /// How many streams are open.
    pub fn open_streams(&self) -> usize {
        self.table.read().streams.len()
    }

    fn authorized(&self, peer: &TransportClient, id: i64) -> Result<Arc<Stream>, HandlerError> {
        let stream = self.table.read().streams.get(&id).cloned().ok_or("Unknown stream ID.")?;
        match (peer.client_id(), &stream.app_id) {
            (Some(client), Some(app)) if client != app => {
                Err(format!("Client {client} not authorized to read stream {id} (app {app}).")
                    .into())
            }
            _ if peer.id() != stream.owner => {
                Err(format!("Channel not authorized to read stream {id}").into())
            }
            _ => Ok(stream),
        }
    }
}

impl StreamManager for OneForOneStreamManager {
    fn chunk(&self, peer: &TransportClient, id: i64, index: i32) -> Result<Payload, HandlerError> {
        let stream = self.authorized(peer, id)?;
        let mut cursor = stream.cursor.lock();
        let expected = cursor.next_index;
        if i64::from(index) != expected {
            return Err(
                format!("Received out-of-order chunk index {index} (expected {expected})").into()
            );
        }
        cursor.next_index += 1;
        let chunk = cursor.chunks.next();
        if cursor.chunks.len() == 0 {
            let mut table = self.table.write();
            table.streams.remove(&id);
            if let Some(owned) = table.by_owner.get_mut(&stream.owner) {
                owned.remove(&id);
            }
        }
        chunk.ok_or_else(|| format!("Requested chunk index beyond end {index}").into())
    }

    fn open_stream(
        &self,
        peer: &TransportClient,
        stream_id: &str,
    ) -> Result<Payload, HandlerError> {
        let (id, index) = stream_id
            .split_once('_')
            .and_then(|(id, index)| Some((id.parse().ok()?, index.parse().ok()?)))
            .ok_or_else(|| format!("Stream '{stream_id}' was not found."))?;
        self.chunk(peer, id, index)
    }

    fn chunk_being_sent(&self, _: i64) {
        self.being_sent.fetch_add(1, Ordering::Relaxed);
    }

    fn chunk_sent(&self, _: i64) {
        self.being_sent.fetch_sub(1, Ordering::Relaxed);
    }

    fn stream_being_sent(&self, _: &str) {
        self.being_sent.fetch_add(1, Ordering::Relaxed);
    }

    fn stream_sent(&self, _: &str) {
        self.being_sent.fetch_sub(1, Ordering::Relaxed);
    }

    fn chunks_being_transferred(&self) -> u64 {
        self.being_sent.load(Ordering::Relaxed)
    }

    fn connection_terminated(&self, peer: &TransportClient) {
        let mut table = self.table.write();
        let ids = table.by_owner.remove(&peer.id()).unwrap_or_default();
        let streams: Vec<_> = ids.iter().filter_map(|id| table.streams.remove(id)).collect();
        drop(table);
        // Dropping a stream runs the application's code, and one failure must not keep the rest.
        streams.into_iter().for_each(|stream| drop(guarded(|| drop(stream))));
    }
}

impl Default for OneForOneStreamManager {
    fn default() -> Self {
        Self::new(&TransportConf::default())
    }
}

impl fmt::Debug for OneForOneStreamManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OneForOneStreamManager")
            .field("open_streams", &self.open_streams())
            .finish_non_exhaustive()
    }
}
