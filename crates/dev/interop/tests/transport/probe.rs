//! The contract of `java/peer/Probe.java`, on emberwire.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use emberwire::{
    Body, Bytes, FileSegment, HandlerError, MergedBlockId, MergedBlockMeta, OneForOneStreamManager,
    Payload, RpcHandler, StreamManager, TransportClient, async_trait,
};

use crate::checks::Checks;

pub(crate) struct Probe {
    folder: PathBuf,
    chunks: OneForOneStreamManager,
    last_one_way: Mutex<Bytes>,
}

impl Probe {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), chunks: Default::default(), last_one_way: Default::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name.trim_start_matches('/'))
    }

    fn open(&self, peer: &TransportClient, request: &str) -> Result<Bytes, HandlerError> {
        let (size, name) = request.split_once(' ').ok_or("expected a size and a name")?;
        let (size, file): (u64, _) = (size.parse()?, FileSegment::whole(self.path(name))?);
        let chunks: Vec<_> = (0..file.len().div_ceil(size))
            .map(|index| file.slice(index * size..file.len().min((index + 1) * size)))
            .collect();
        let count = chunks.len();
        Ok(format!("{} {count}", self.chunks.register_stream(peer, chunks)?).into())
    }
}

#[async_trait]
impl RpcHandler for Probe {
    async fn receive(&self, peer: &TransportClient, message: Bytes) -> Result<Bytes, HandlerError> {
        match str::from_utf8(&message).unwrap_or_default() {
            "last one-way" => Ok(self.last_one_way.lock().unwrap().clone()),
            "fail" => Err("asked to fail".into()),
            "check me" => {
                let checked = Checks::new(peer, &self.folder).run().await;
                checked.map(|()| "checked".into()).map_err(|error| format!("{error:#}").into())
            }
            text => match text.strip_prefix("open ") {
                Some(request) => self.open(peer, request),
                None => Ok(message),
            },
        }
    }

    async fn receive_one_way(
        &self,
        _: &TransportClient,
        message: Bytes,
    ) -> Result<(), HandlerError> {
        *self.last_one_way.lock().unwrap() = message;
        Ok(())
    }

    async fn receive_upload(
        &self,
        _: &TransportClient,
        meta: Bytes,
        body: Body,
    ) -> Result<Bytes, HandlerError> {
        let path = self.path(str::from_utf8(&meta)?);
        fs::create_dir_all(path.parent().ok_or("no folder")?)?;
        fs::write(path, body.into_bytes().await?)?;
        Ok(Bytes::new())
    }

    async fn merged_block_meta(
        &self,
        _: &TransportClient,
        block: MergedBlockId,
    ) -> Result<MergedBlockMeta, HandlerError> {
        let MergedBlockId { app_id, shuffle_id, shuffle_merge_id, reduce_id } = block;
        if reduce_id < 0 {
            return Err("no such partition".into());
        }
        let bitmaps = format!("{app_id} {shuffle_id} {shuffle_merge_id} {reduce_id}").into();
        Ok(MergedBlockMeta { num_chunks: reduce_id, bitmaps })
    }

    fn stream_manager(&self) -> Option<&dyn StreamManager> {
        Some(self)
    }
}

impl StreamManager for Probe {
    fn chunk(&self, peer: &TransportClient, id: i64, index: i32) -> Result<Payload, HandlerError> {
        self.chunks.chunk(peer, id, index)
    }

    fn open_stream(&self, _: &TransportClient, stream_id: &str) -> Result<Payload, HandlerError> {
        Ok(FileSegment::whole(self.path(stream_id))?.into())
    }
}
