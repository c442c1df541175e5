//! A reducer's fetcher: the blocks of many executors and hosts, under one bound.

mod block;
mod schedule;
mod transfer;

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use emberwire_transport::{Address, TransportContext};
use futures_core::Stream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub use self::block::{BlockData, FetchedBlock, Location, LostBlock, SpillFile};
use self::schedule::{Request, Schedule, Setback, Verdict};
use self::transfer::{Event, Transfer};
use crate::client::remote::Remote;
use crate::{BlockId, ClientConf};

/// Fetches a reducer's blocks from any number of executors and services, and gives them as they
/// arrive: from [`next`](Self::next), or as a [`Stream`].
///
/// - **Every block is given exactly once**, fetched or lost. A lost one does not stop the rest.
/// - **Memory is bounded.** The blocks that have been asked for and not yet taken are at most
///   [`max_bytes_in_flight`](ClientConf::max_bytes_in_flight) together, by the sizes that were
///   stated. [Large ones](ClientConf::max_block_in_memory) go to disk.
/// - **Services share that bound equally**, down to a sixteenth each, so one that stalls does not
///   hold up the others.
/// - **Trouble with a connection is retried**, as the context's settings say, and the count starts
///   again once the service answers for a block. If the retries are used up on a service that
///   cannot be reached, all its blocks are lost. If it closes the connection at one block, as
///   Spark's does for a missing data file, only that block is.
///
/// Nothing is fetched before the first poll. If the fetcher is dropped, the blocks that were asked
/// for still arrive and are thrown away.
///
/// ```no_run
/// use emberwire_blocks::{BlockFetcher, BlockId, ClientConf, Location};
/// use emberwire_transport::{Address, NoOpRpcHandler, TransportConf, TransportContext};
///
/// # async fn reduce() {
/// let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
/// let mut fetcher = BlockFetcher::new(&context, "app-1", ClientConf::default());
/// for (host, exec_id, map_id, size) in [("node-1", "4", 0, 1500), ("node-2", "9", 1, 700)] {
///     let id = BlockId::Shuffle { shuffle_id: 0, map_id, reduce_id: 3 };
///     fetcher.add(Location::new(Address::new(host, 7337), exec_id), [(id, size)]);
/// }
/// while let Some(result) = fetcher.next().await {
///     match result {
///         Ok(block) => println!("{}: {} bytes", block.id, block.data.size()),
///         Err(lost) => eprintln!("{lost}"),
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
#[must_use = "nothing is fetched until `next` is called"]
pub struct BlockFetcher {
    context: TransportContext,
    app_id: String,
    conf: ClientConf,
    /// The schedule knows a host by its position in `remotes`.
    hosts: HashMap<Address, usize>,
    remotes: Vec<Arc<Remote>>,
    schedule: Schedule,
    /// Whether the schedule may have a request that it did not have when it was last asked.
    may_start: bool,
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
    lost: VecDeque<LostBlock>,
    remaining: usize,
}

impl BlockFetcher {
    /// A fetcher with no blocks yet. If `context` authenticates, it must do so as `app_id`.
    pub fn new(context: &TransportContext, app_id: &str, conf: ClientConf) -> Self {
        let (sender, events) = unbounded_channel();
        Self {
            context: context.clone(),
            app_id: app_id.into(),
            hosts: HashMap::new(),
            remotes: Vec::new(),
            schedule: Schedule::new(&conf, context.conf().max_retries(), fastrand::usize(..)),
            conf,
            may_start: false,
            sender,
            events,
            lost: VecDeque::new(),
            remaining: 0,
        }
    }

    /// Adds blocks of one executor, each with the size that its map task reported.
    ///
    /// Blocks that are added in one call can share requests. More may be added at any time, such
    /// as a lost block that has been computed again elsewhere.
    pub fn add(&mut self, location: Location, blocks: impl IntoIterator<Item = (BlockId, u64)>) {
        let host = *self.hosts.entry(location.address.clone()).or_insert_with(|| {
            let mut remote = Remote::new(&self.context, location.address.clone(), &self.app_id);
            remote.conf = self.conf.clone();
            self.remotes.push(Arc::new(remote));
            self.remotes.len() - 1
        });
        self.remaining += self.schedule.add(host, &Arc::new(location), blocks.into_iter());
        self.may_start = true;
    }

    /// The next block to arrive or be lost, or `None` once all have been given. This is
    /// cancel-safe.
    pub async fn next(&mut self) -> Option<Result<FetchedBlock, LostBlock>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// How many blocks have not been given yet.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    fn start_requests(&mut self) {
        while let Some(request) = self.schedule.next() {
            Transfer::spawn(self.remotes[request.host].clone(), request, self.sender.clone());
        }
    }

    fn finish(&mut self, request: Request, setback: Option<Setback>) {
        let host = request.host;
        let Verdict { lost, rest } = self.schedule.finish(request, setback);
        self.lost.extend(lost);
        if let Some(error) = rest {
            let (pause, events) = (self.remotes[host].retry_wait, self.sender.clone());
            tracing::warn!(%error, ?pause, "retrying a fetch");
            tokio::spawn(async move {
                let _ = tokio::time::timeout(pause, events.closed()).await;
                let _ = events.send(Event::Rested { host });
            });
        }
    }
}

impl Stream for BlockFetcher {
    type Item = Result<FetchedBlock, LostBlock>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.remaining > 0 {
            if std::mem::take(&mut self.may_start) {
                self.start_requests();
            }
            let event = match self.lost.pop_front() {
                Some(lost) => Event::Block(Err(lost)),
                None => ready!(self.events.poll_recv(cx)).expect("the fetcher holds a sender"),
            };
            match event {
                Event::Block(result) => {
                    self.remaining -= 1;
                    return Poll::Ready(Some(result));
                }
                Event::Finished(end) => self.finish(end.0, end.1),
                Event::Rested { host } => self.schedule.wake(host),
            }
            self.may_start = true;
        }
        Poll::Ready(None)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}
