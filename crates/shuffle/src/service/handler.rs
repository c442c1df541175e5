//! What the service does with each block transfer message.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use emberwire_protocol::schema::Reflect;
use emberwire_protocol::shuffle::{
    BlockTransferMessage, BlocksRemoved, CorruptionCause, DiagnoseCorruption,
    GetLocalDirsForExecutors, LocalDirsForExecutors, RegisterExecutor, RemoveBlocks,
};
use emberwire_protocol::{Decodable, Encodable};
use emberwire_transport::{
    Body, HandlerError, MergedBlockId, MergedBlockMeta, OneForOneStreamManager, RpcHandler,
    StreamManager, TransportClient,
};

use super::Shared;
use super::block_list::BlockList;
use super::conf::MAX_REQUEST_SIZE;
use super::error::RequestError;
use super::registry::Executor;
use super::stream::Stream;
use crate::ExecutorShuffleInfo;

/// Ids end up in logs, labels and failure texts. Spark's are below 50 bytes.
const MAX_ID_LEN: usize = 1024;
/// Enough for hundreds of disks.
const MAX_REGISTRATION_LEN: usize = 64 << 10;
/// The executor id under which clients ask for the directories of merged blocks.
const PUSH_MERGER: &str = "shuffle-push-merger";

/// The [`RpcHandler`] of a [`ShuffleService`](super::ShuffleService); Spark's
/// `ExternalBlockHandler`.
#[derive(Clone, Debug)]
pub struct BlockHandler {
    pub(super) shared: Arc<Shared>,
    pub(super) streams: Arc<OneForOneStreamManager>,
}

#[async_trait]
impl RpcHandler for BlockHandler {
    async fn receive(&self, peer: &TransportClient, message: Bytes) -> Result<Bytes, HandlerError> {
        let reply = self.dispatch(peer, message).await;
        if reply.is_err() {
            self.shared.metrics.failed_requests.inc();
        }
        reply
    }

    async fn receive_upload(
        &self,
        _: &TransportClient,
        _: Bytes,
        _: Body,
    ) -> Result<Bytes, HandlerError> {
        self.shared.metrics.failed_requests.inc();
        Err(RequestError::Push.reply())
    }

    async fn merged_block_meta(
        &self,
        _: &TransportClient,
        _: MergedBlockId,
    ) -> Result<MergedBlockMeta, HandlerError> {
        self.shared.metrics.failed_requests.inc();
        Err(RequestError::Push.reply())
    }

    fn stream_manager(&self) -> Option<&dyn StreamManager> {
        Some(&*self.streams)
    }
}

impl BlockHandler {
    async fn dispatch(
        &self,
        peer: &TransportClient,
        message: Bytes,
    ) -> Result<Bytes, HandlerError> {
        use BlockTransferMessage as Message;

        let began = Instant::now();
        let open = |app_id, exec_id: String, blocks: Result<BlockList, RequestError>| {
            let blocks = check_id(&exec_id).and(blocks).map_err(RequestError::reply)?;
            let register = |chunks| self.streams.register_stream(peer, chunks);
            let handle = Stream::open(&self.shared, app_id, exec_id, blocks, register)?;
            self.shared.metrics.open_latency.observe(began.elapsed().as_secs_f64());
            Ok(handle.to_bytes())
        };
        let reply = match self.admit(peer, message).map_err(RequestError::reply)? {
            Message::FetchShuffleBlocks(request) => {
                let blocks = BlockList::from_request(&request);
                return open(request.app_id, request.exec_id, blocks);
            }
            Message::OpenBlocks(request) => {
                return open(
                    request.app_id,
                    request.exec_id,
                    BlockList::from_ids(&request.block_ids),
                );
            }
            Message::RegisterExecutor(request) => self.register(request).await,
            Message::RemoveBlocks(request) => self.remove(request).await,
            Message::GetLocalDirsForExecutors(request) => self.local_dirs(request),
            Message::DiagnoseCorruption(request) => self.diagnose(request).await,
            Message::PushBlockStream(_)
            | Message::FinalizeShuffleMerge(_)
            | Message::FetchShuffleBlockChunks(_)
            | Message::RemoveShuffleMerge(_) => Err(RequestError::Push),
            other => Err(RequestError::Invalid(format!(
                "Unexpected message: {}",
                other.descriptor().name
            ))),
        };
        reply.map_err(RequestError::reply)
    }

    /// Decodes a request, if it is for the application that its connection authenticated as.
    fn admit(
        &self,
        peer: &TransportClient,
        mut message: Bytes,
    ) -> Result<BlockTransferMessage, RequestError> {
        let (size, limit) = (message.len() as u64, self.shared.conf.max_request_size);
        if size > limit {
            let (what, setting) = ("a request", MAX_REQUEST_SIZE);
            return Err(RequestError::TooLarge { what, size, limit, setting });
        }
        let message = BlockTransferMessage::decode(&mut message)?;
        if let Some(app_id) = app_id(&message) {
            check_id(app_id)?;
            if let Some(client) = peer.client_id().filter(|client| *client != app_id) {
                let (client, app_id) = (client.into(), app_id.into());
                return Err(RequestError::NotAuthorized { client, app_id });
            }
        }
        Ok(message)
    }

    async fn register(&self, request: RegisterExecutor) -> Result<Bytes, RequestError> {
        let began = Instant::now();
        check_registration(&request)?;
        let RegisterExecutor {
            app_id,
            exec_id,
            local_dirs,
            sub_dirs_per_local_dir,
            shuffle_manager,
        } = request;
        let info = ExecutorShuffleInfo { local_dirs, sub_dirs_per_local_dir, shuffle_manager };
        let (shared, tenant) = (self.shared.clone(), self.shared.registry.tenant(&app_id));
        let register = move || {
            let admit = |dir: &String| shared.disk.confinement.admit(&app_id, dir);
            let resolved = info.local_dirs.iter().map(admit).collect::<Result<_, _>>()?;
            shared.registry.register(Executor::new(
                app_id.clone(),
                exec_id.clone(),
                info,
                resolved,
            ))?;
            tracing::info!(?app_id, ?exec_id, "registered an executor");
            Ok::<_, RequestError>(())
        };
        tenant.control.run(register).await?;
        self.shared.metrics.register_latency.observe(began.elapsed().as_secs_f64());
        Ok(Bytes::new())
    }

    async fn remove(&self, request: RemoveBlocks) -> Result<Bytes, RequestError> {
        let executor = self.executor(&request.app_id, &request.exec_id)?;
        let (shared, tenant) = (self.shared.clone(), self.shared.registry.tenant(&request.app_id));
        let remove = move || shared.disk.remove(&executor, &request.block_ids);
        Ok(BlocksRemoved { num_removed_blocks: tenant.disk.run(remove).await? }.to_bytes())
    }

    async fn diagnose(&self, request: DiagnoseCorruption) -> Result<Bytes, RequestError> {
        let executor = self.executor(&request.app_id, &request.exec_id)?;
        let (shared, tenant) = (self.shared.clone(), self.shared.registry.tenant(&request.app_id));
        let diagnosis = tenant.disk.run(move || shared.disk.diagnose(&executor, &request)).await?;
        Ok(CorruptionCause { cause: diagnosis as i8 }.to_bytes())
    }

    fn local_dirs(&self, request: GetLocalDirsForExecutors) -> Result<Bytes, RequestError> {
        let GetLocalDirsForExecutors { app_id, exec_ids } = request;
        let (mut num_local_dirs_by_exec, mut all_local_dirs) = (Vec::new(), Vec::new());
        let mut seen = HashSet::new();
        for exec_id in &exec_ids {
            if exec_id == PUSH_MERGER {
                return Err(RequestError::Push);
            }
            let executor = self.executor(&app_id, exec_id)?;
            if !seen.insert(executor.serial) {
                return Err(RequestError::Invalid(format!("executor {exec_id:?} is named twice")));
            }
            num_local_dirs_by_exec.push(executor.info.local_dirs.len() as i32);
            all_local_dirs.extend_from_slice(&executor.info.local_dirs);
        }
        Ok(LocalDirsForExecutors { exec_ids, num_local_dirs_by_exec, all_local_dirs }.to_bytes())
    }

    fn executor(&self, app_id: &str, exec_id: &str) -> Result<Arc<Executor>, RequestError> {
        check_id(exec_id)?;
        self.shared.registry.executor(app_id, exec_id)
    }
}

/// The application that a message acts for. The service acts on no message without one.
fn app_id(message: &BlockTransferMessage) -> Option<&str> {
    use BlockTransferMessage as Message;

    Some(match message {
        Message::OpenBlocks(request) => &request.app_id,
        Message::RegisterExecutor(request) => &request.app_id,
        Message::RemoveBlocks(request) => &request.app_id,
        Message::FetchShuffleBlocks(request) => &request.app_id,
        Message::GetLocalDirsForExecutors(request) => &request.app_id,
        Message::DiagnoseCorruption(request) => &request.app_id,
        Message::PushBlockStream(request) => &request.app_id,
        Message::FinalizeShuffleMerge(request) => &request.app_id,
        Message::FetchShuffleBlockChunks(request) => &request.app_id,
        Message::RemoveShuffleMerge(request) => &request.app_id,
        _ => return None,
    })
}

fn check_id(id: &str) -> Result<(), RequestError> {
    check_len("an application or executor id", id.len(), MAX_ID_LEN)
}

/// Spark accepts a layout without directories, and then fails every fetch from it.
fn check_registration(request: &RegisterExecutor) -> Result<(), RequestError> {
    check_id(&request.exec_id)?;
    check_len("a registration", request.encoded_len(), MAX_REGISTRATION_LEN)?;
    let (dirs, sub_dirs) = (request.local_dirs.len(), request.sub_dirs_per_local_dir);
    if dirs == 0 || sub_dirs <= 0 {
        return Err(RequestError::Invalid(format!(
            "no file can be placed in {dirs} localDirs with a subDirsPerLocalDir of {sub_dirs}"
        )));
    }
    Ok(())
}

fn check_len(what: &'static str, size: usize, limit: usize) -> Result<(), RequestError> {
    if size > limit {
        let (size, limit) = (size as u64, limit as u64);
        return Err(RequestError::TooLarge { what, size, limit, setting: "not configurable" });
    }
    Ok(())
}
