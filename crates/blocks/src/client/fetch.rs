//! Fetching blocks to memory and to files.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytes::Bytes;
use emberwire_transport::Body;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::pipeline::Pipeline;
use super::{BlockClient, ClientError};
use crate::BlockId;

/// Blocks on their way to memory, from [`BlockClient::fetch`].
///
/// More are asked for only as [`next`](Self::next) is called. Dropping this abandons the rest: the
/// service forgets them when the connection closes.
#[derive(Debug)]
#[must_use = "nothing is fetched until `next` is called"]
pub struct Fetch(Pipeline<Bytes>);

impl Fetch {
    pub(super) fn new(client: &BlockClient, exec_id: &str, blocks: Vec<BlockId>) -> Self {
        Self(Pipeline::new(client, exec_id, blocks, |connection, stream_id, index| {
            connection.fetch_chunk(stream_id, index)
        }))
    }

    /// The next block, in the order in which they were named, or `None` after the last.
    ///
    /// # Errors
    ///
    /// If the service reports that the block is lost, or the connection fails and the retries are
    /// used up. The block stays first among the [`remaining`](Self::remaining) ones, so another
    /// call asks for it again.
    ///
    /// # Cancel safety
    ///
    /// No block is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<(BlockId, Bytes)>, ClientError> {
        while let Some(&id) = self.remaining().first() {
            match self.0.next().await {
                Ok(block) => {
                    self.0.received(block.len() as u64);
                    return Ok(Some((id, block)));
                }
                Err(error) => self.0.failed(error)?,
            }
        }
        Ok(None)
    }

    /// The blocks that [`next`](Self::next) has not given yet.
    pub fn remaining(&self) -> &[BlockId] {
        self.0.remaining()
    }
}

pub(super) async fn to_files(
    client: &BlockClient,
    exec_id: &str,
    blocks: Vec<BlockId>,
    dir: &Path,
    mut on_stored: impl FnMut(BlockId, u64),
) -> Result<(), ClientError> {
    let mut pipeline = Pipeline::new(client, exec_id, blocks, |connection, stream_id, index| {
        connection.stream(format!("{stream_id}_{index}"))
    });
    while let Some(&id) = pipeline.remaining().first() {
        match async { store(pipeline.next().await?, dir, id).await }.await {
            Ok(len) => {
                pipeline.received(len);
                on_stored(id, len);
            }
            Err(error) => pipeline.failed(error)?,
        }
    }
    Ok(())
}

async fn store(mut body: Body, dir: &Path, id: BlockId) -> Result<u64, ClientError> {
    let path = dir.join(id.to_string());
    let failed = |cause| ClientError::File { path: path.clone(), cause };

    let dir = dir.to_owned();
    // The usual permissions of a new file, which the umask then narrows.
    let create =
        || tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(dir);
    let (file, draft) = blocking(create).await.map_err(failed)?.into_parts();
    let mut file = BufWriter::with_capacity(256 << 10, tokio::fs::File::from_std(file));
    while let Some(piece) = body.next_piece().await? {
        file.write_all(&piece).await.map_err(failed)?;
    }
    file.flush().await.map_err(failed)?;

    let target = path.clone();
    blocking(|| Ok(draft.persist(target)?)).await.map_err(failed)?;
    Ok(body.len())
}

async fn blocking<T: Send + 'static>(
    operation: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(operation).await?
}
