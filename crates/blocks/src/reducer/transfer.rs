//! The task that carries out one request.

use std::sync::Arc;

use bytes::Bytes;
use emberwire_transport::{Body, ErrorKind};
use tokio::sync::mpsc::UnboundedSender;

use super::block::{BlockData, FetchedBlock, LostBlock, SpillFile};
use super::schedule::{Request, Setback};
use crate::client::files::{copy, on_disk};
use crate::client::remote::Remote;
use crate::client::stream::{BlockStream, Delivery};
use crate::{BlockId, ClientError};

/// What tasks tell their fetcher.
#[derive(Debug)]
pub(super) enum Event {
    Block(Result<FetchedBlock, LostBlock>),
    /// It comes behind the request's blocks.
    Finished(Box<(Request, Option<Setback>)>),
    Rested {
        host: usize,
    },
}

/// Reports the end of its request when it is dropped, even by a runtime that shuts down.
pub(super) struct Transfer {
    request: Option<Request>,
    setback: Option<Setback>,
    events: UnboundedSender<Event>,
}

impl Transfer {
    pub(super) fn spawn(remote: Arc<Remote>, request: Request, events: UnboundedSender<Event>) {
        let setback = Some(Setback::Unusable(ClientError::Interrupted));
        let mut transfer = Self { request: Some(request), setback, events };
        tokio::spawn(async move { transfer.run(&remote).await });
    }

    async fn run(&mut self, remote: &Remote) {
        let Self { request: Some(request), events, .. } = self else { return };
        self.setback = match request.run.to_disk {
            true => receive::<Body>(remote, request, events).await,
            false => receive::<Bytes>(remote, request, events).await,
        };
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if let Some(request) = self.request.take() {
            let _ = self.events.send(Event::Finished(Box::new((request, self.setback.take()))));
        }
    }
}

/// Passes on each block that gets a result, and takes it out of `request`.
async fn receive<T: Keep>(
    remote: &Remote,
    request: &mut Request,
    events: &UnboundedSender<Event>,
) -> Option<Setback> {
    let (location, blocks) = (&request.run.location, &mut request.run.blocks);
    let ids: Vec<BlockId> = blocks.iter().map(|block| block.id).collect();
    let opening = BlockStream::<T>::open(remote, &location.exec_id, &ids, || events.is_closed());
    let mut stream = match opening.await {
        Ok(stream) => stream,
        Err(error) if is_answer(&error) => return Some(Setback::Refused(error)),
        Err(error) => return Some(connection_trouble(remote, error, false)),
    };

    // The first `doubtful` of `blocks` have been answered, and must be asked for again.
    let (mut doubtful, mut has_failed) = (0, false);
    while let Some(answer) = stream.next().await {
        let data = match answer {
            _ if events.is_closed() => continue,
            Ok(answer) => answer.keep(remote).await,
            Err(error) => Err(error.into()),
        };
        let (id, location) = (blocks[doubtful].id, location.clone());
        let result = match data {
            Ok(data) => Ok(FetchedBlock { id, location, data }),
            Err(ClientError::Request(error)) if error.kind() != ErrorKind::Remote => {
                return Some(connection_trouble(remote, error.into(), true));
            }
            Err(ClientError::Request(_)) if has_failed => {
                doubtful += 1;
                continue;
            }
            Err(error) => {
                has_failed |= is_answer(&error);
                Err(LostBlock { id, location, cause: Arc::new(error) })
            }
        };
        blocks.remove(doubtful);
        let _ = events.send(Event::Block(result));
    }
    (doubtful > 0).then_some(Setback::AfterFailure)
}

/// Whether the error is what the service said, and the connection is sound.
fn is_answer(error: &ClientError) -> bool {
    error.transport_error().is_some_and(|error| error.kind() == ErrorKind::Remote)
        || matches!(error, ClientError::BadAnswer { .. })
}

fn connection_trouble(remote: &Remote, error: ClientError, was_opened: bool) -> Setback {
    match error.transport_error() {
        Some(cause) if was_opened && cause.kind() == ErrorKind::ConnectionLost => {
            Setback::CutOff(error)
        }
        Some(cause) if remote.may_retry(cause) => Setback::Unreachable(error),
        _ => Setback::Unusable(error),
    }
}

/// Turns an answer into something that can wait for the consumer without holding up a connection.
trait Keep: Delivery {
    fn keep(self, remote: &Remote) -> impl Future<Output = Result<BlockData, ClientError>> + Send;
}

impl Keep for Bytes {
    async fn keep(self, _: &Remote) -> Result<BlockData, ClientError> {
        Ok(BlockData::Memory(self))
    }
}

impl Keep for Body {
    async fn keep(self, remote: &Remote) -> Result<BlockData, ClientError> {
        let (dir, size) = (remote.conf.spill_dir.clone(), self.len());
        let create = || tempfile::Builder::new().prefix("emberwire-block-").tempfile_in(dir);
        let (file, path) = on_disk(&remote.conf.spill_dir, create).await?.into_parts();
        copy(self, &Arc::new(file), &path).await?;
        Ok(BlockData::Disk(SpillFile { path, size }))
    }
}
