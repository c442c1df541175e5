//! What a fetcher gives.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use emberwire_transport::Address;
use tempfile::TempPath;

use crate::{BlockId, ClientError};

/// An executor, and the service that has its blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Location {
    /// The service.
    pub address: Address,
    /// The executor.
    pub exec_id: String,
}

impl Location {
    /// The executor `exec_id` of the service at `address`.
    pub fn new(address: impl Into<Address>, exec_id: impl Into<String>) -> Self {
        Self { address: address.into(), exec_id: exec_id.into() }
    }
}

/// A block that has arrived.
#[derive(Debug)]
#[non_exhaustive]
pub struct FetchedBlock {
    /// The block.
    pub id: BlockId,
    /// Where it came from.
    pub location: Arc<Location>,
    /// Its content.
    pub data: BlockData,
}

/// The content of a block.
#[derive(Debug)]
#[expect(clippy::exhaustive_enums, reason = "a consumer must be able to read every block")]
pub enum BlockData {
    /// It is in memory.
    Memory(Bytes),
    /// It was [too large](crate::ClientConf::max_block_in_memory) for that.
    Disk(SpillFile),
}

impl BlockData {
    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Disk(file) => file.size,
        }
    }

    /// Reads it, wherever it is. For a block on disk, this call and the reads may wait.
    ///
    /// # Errors
    ///
    /// If its file cannot be opened.
    pub fn into_reader(self) -> io::Result<Box<dyn io::BufRead + Send>> {
        Ok(match self {
            Self::Memory(bytes) => Box::new(io::Cursor::new(bytes)),
            // The open file outlives its name.
            Self::Disk(file) => Box::new(io::BufReader::new(File::open(file.path())?)),
        })
    }
}

/// A file that holds one block, and that only its owner may read. Dropping this removes it.
#[derive(Debug)]
pub struct SpillFile {
    pub(super) path: TempPath,
    pub(super) size: u64,
}

impl SpillFile {
    /// Where it is. To keep the block, rename the file.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// A block that could not be fetched, after any retries.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot fetch {id} of executor {:?}: {cause}", location.exec_id)]
#[non_exhaustive]
pub struct LostBlock {
    /// The block.
    pub id: BlockId,
    /// Where it was looked for.
    pub location: Arc<Location>,
    /// Why. The blocks that one failure cost share this. A [`ClientError::File`] is the fault of
    /// this host's disk, and no reason to compute the block again.
    pub cause: Arc<ClientError>,
}
