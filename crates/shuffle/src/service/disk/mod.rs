//! The executors' files: finding, reading, checking and deleting blocks.

mod cache;
mod confinement;
mod map_output;
mod no_links;
mod open_file;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use emberwire_buffer::{FileSegment, ManagedBuffer};
use emberwire_protocol::shuffle::DiagnoseCorruption;

pub(super) use self::cache::Cache;
use self::cache::MapKey;
pub(super) use self::confinement::Confinement;
use self::map_output::MapOutput;
pub(super) use self::no_links::open_dir;
use self::open_file::OpenFile;
use super::error::RequestError;
use super::executor::Executor;
use crate::index::{self, ENTRY_LEN};
use crate::{BlockId, ChecksumAlgorithm, Diagnosis};

/// A block of up to this size is read into memory: that takes one system call, and lets the
/// connection write many blocks at once. A larger one goes by `sendfile`.
const MAX_COPIED_BLOCK: u64 = 16 << 10;
/// The same for a block that is not in the page cache. Reads of many blocks wait for the disk
/// together, whereas a connection sends its files one by one.
const MAX_COPIED_COLD_BLOCK: u64 = 64 << 10;

/// Reads blocks. Every method but [`read_cached`](Self::read_cached) may wait for a disk.
#[derive(Debug)]
pub(super) struct Disk {
    pub(super) confinement: Confinement,
    pub(super) cache: Cache,
}

impl Disk {
    /// A block that can be had without waiting. Anything else, errors included, is left to
    /// [`read`](Self::read).
    pub(super) fn read_cached(&self, executor: &Executor, id: BlockId) -> Option<ManagedBuffer> {
        let Some((key, partitions)) = partitions(executor, id) else {
            return ready_to_send(self.open_cached(executor, &id.to_string())?.whole().clone());
        };
        if let Some(output) = self.cache.get(key) {
            // Checked after the read, so that a change during it is seen too.
            return ready_to_send(output.locate_cached(partitions)?)
                .filter(|_| output.is_unchanged());
        }
        let index = self.open_cached(executor, &key.file_name("index"))?;
        let data = self.open_cached(executor, &key.file_name("data"))?;
        let output = Arc::new(MapOutput::load_cached(index, data)?);
        self.cache.offer(key, &output);
        ready_to_send(output.locate_cached(partitions)?)
    }

    pub(super) fn read(
        &self,
        executor: &Executor,
        id: BlockId,
    ) -> Result<ManagedBuffer, RequestError> {
        let segment = match partitions(executor, id) {
            Some((key, partitions)) => match self.map_output(executor, key) {
                Ok(output) => output.locate(partitions)?,
                // Spark serves an empty block without a look at its data file.
                Err(_) if self.is_empty(executor, key, &partitions) => {
                    return Ok(Bytes::new().into());
                }
                Err(error) => return Err(error),
            },
            None => self.open(executor, &id.to_string())?.whole().clone(),
        };
        if segment.len() <= MAX_COPIED_COLD_BLOCK {
            return Ok(segment.read()?.into());
        }
        Ok(segment.into())
    }

    /// Deletes the named files and counts them. Missing files and invalid names are skipped.
    pub(super) fn remove(
        &self,
        executor: &Executor,
        names: &[String],
    ) -> Result<i32, RequestError> {
        let mut removed = 0;
        for name in names {
            match self.confinement.remove(executor, name) {
                Ok(()) => removed += 1,
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => tracing::debug!(%error, "skipped a block that was to be removed"),
            }
        }
        // Their space comes back only once they are closed.
        if removed > 0 {
            self.cache.clear();
        }
        Ok(removed)
    }

    pub(super) fn diagnose(
        &self,
        executor: &Executor,
        request: &DiagnoseCorruption,
    ) -> Result<Diagnosis, RequestError> {
        let DiagnoseCorruption { shuffle_id, map_id, reduce_id, .. } = *request;
        let key = MapKey { executor: executor.serial, shuffle_id, map_id };
        let index = self.open(executor, &key.file_name("index"))?;
        let Some(algorithm) = ChecksumAlgorithm::from_name(&request.algorithm) else {
            return Ok(Diagnosis::UnsupportedChecksumAlgorithm);
        };
        let checksums = || -> Result<_, RequestError> {
            let output = MapOutput::load(index, self.open(executor, &key.file_name("data"))?)?;
            let block = output.locate(reduce_id.into()..i64::from(reduce_id) + 1)?;
            let name = key.file_name(&format!("checksum.{}", algorithm.name()));
            let written = self.open(executor, &name)?.entry(reduce_id as u64 * ENTRY_LEN)?;
            Ok((written, algorithm.checksum(ManagedBuffer::from(block).reader())))
        };
        Ok(match checksums() {
            Ok((written, Ok(stored))) if written != i64::from(stored) => Diagnosis::DiskIssue,
            Ok((written, Ok(_))) if written != request.checksum => Diagnosis::NetworkIssue,
            Ok((_, Ok(_))) => Diagnosis::ChecksumVerifyPass,
            Err(error @ RequestError::Outside(_)) => return Err(error),
            Ok((_, Err(_))) | Err(_) => Diagnosis::UnknownIssue,
        })
    }

    fn map_output(&self, executor: &Executor, key: MapKey) -> Result<Arc<MapOutput>, RequestError> {
        match self.cache.get(key) {
            Some(output) if output.is_unchanged() => return Ok(output),
            Some(_) => drop(self.cache.remove(key)),
            None => {}
        }
        let index = self.open(executor, &key.file_name("index"))?;
        let data = self.open(executor, &key.file_name("data"))?;
        let output = Arc::new(MapOutput::load(index, data)?);
        self.cache.offer(key, &output);
        Ok(output)
    }

    fn is_empty(&self, executor: &Executor, key: MapKey, partitions: &Range<i64>) -> bool {
        let Ok(file) = self.open(executor, &key.file_name("index")) else { return false };
        let offsets = index::positions(file.whole().len(), partitions.clone())
            .map(|positions| positions.map(|position| file.entry(position)));
        matches!(offsets, Ok([Ok(start @ 0..), Ok(end)]) if start == end)
    }

    fn open(&self, executor: &Executor, name: &str) -> Result<OpenFile, RequestError> {
        match self.confinement.open(executor, name) {
            // Most likely no descriptor is left, and the cache has some to spare.
            Err(error) if error.is_transient() => {
                self.cache.clear();
                self.confinement.open(executor, name)
            }
            result => result,
        }
    }

    fn open_cached(&self, executor: &Executor, name: &str) -> Option<OpenFile> {
        let path = executor.path(name).ok()?;
        OpenFile::new(no_links::open_cached(&path)?, path, false).ok()
    }
}

fn ready_to_send(segment: FileSegment) -> Option<ManagedBuffer> {
    if segment.len() <= MAX_COPIED_BLOCK {
        return open_file::read_cached(&segment).map(Into::into);
    }
    if segment.len() <= MAX_COPIED_COLD_BLOCK && !open_file::prefetch(&segment) {
        return None;
    }
    // The connection sees to it that sending does not wait for a disk.
    Some(segment.into())
}

/// The map output and the partitions that a block is made of; `None` for a block that is a file.
fn partitions(executor: &Executor, id: BlockId) -> Option<(MapKey, Range<i64>)> {
    let key = |shuffle_id, map_id| MapKey { executor: executor.serial, shuffle_id, map_id };
    match id {
        BlockId::Shuffle { shuffle_id, map_id, reduce_id } => {
            Some((key(shuffle_id, map_id), reduce_id.into()..i64::from(reduce_id) + 1))
        }
        BlockId::ShuffleBatch { shuffle_id, map_id, start_reduce_id, end_reduce_id } => {
            Some((key(shuffle_id, map_id), start_reduce_id.into()..end_reduce_id.into()))
        }
        _ => None,
    }
}
