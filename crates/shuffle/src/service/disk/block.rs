//! The block sources: from an id to a range of a file, and from that to its bytes.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use emberwire_blocks::layout;
use emberwire_buffer::ManagedBuffer;
use emberwire_transport::DiskThread;

use super::cache::{FileKey, MapKey};
use super::files::Disk;
use super::lane::Lane;
use super::merged_file;
use super::open_file::{OpenFile, Stamp};
use super::read_ahead::Shuffle;
use crate::BlockId;
use crate::service::error::RequestError;
use crate::service::executor::Executor;

/// One block of one executor, or one merged chunk.
pub(in crate::service) struct Block<'a> {
    pub(in crate::service) disk: &'a Disk,
    pub(in crate::service) app_id: &'a str,
    /// For a merged chunk, the merge directories.
    pub(in crate::service) executor: &'a Executor,
    /// One for each of the executor's directories.
    pub(in crate::service) lanes: &'a [Arc<Lane>],
    pub(in crate::service) id: BlockId,
    /// What is known of the readers of its shuffle, if it is read ahead.
    pub(in crate::service) shuffle: Option<&'a Shuffle>,
}

/// Each step touches one file, and so one device. A block starts with the default.
#[derive(Default)]
pub(in crate::service) struct Step(Option<Box<Located>>);

/// What an index has said about a block.
struct Located {
    /// `None` if the index must be read again.
    range: Option<Range<u64>>,
    at: SystemTime,
    /// The data file, as it was before the index was read.
    data: Option<Stamp>,
    /// The size that the data file must have, if it is a merged one.
    merged_len: u64,
}

pub(in crate::service) enum Progress {
    Done(ManagedBuffer),
    Next(Step),
}

impl<'a> Block<'a> {
    /// The lane on which `step` must run.
    pub(in crate::service) fn lane(&self, step: &Step) -> Result<&'a Arc<Lane>, RequestError> {
        if let [first, rest @ ..] = self.lanes
            && rest.iter().all(|lane| Arc::ptr_eq(lane, first))
        {
            return Ok(first);
        }
        let name = match (self.partitions(), step.range()) {
            (None, _) => self.file_name(step),
            (Some((map, _)), None) => FileKey::Index(map).name(),
            (Some((map, _)), Some(_)) => FileKey::Data(map).name(),
        };
        Ok(&self.lanes[self.executor.dir_index(&name)?])
    }

    /// Takes a step, on a thread of its [`lane`](Self::lane).
    pub(in crate::service) fn take(
        &self,
        step: Step,
        lane: &Lane,
        thread: &DiskThread,
    ) -> Result<Progress, RequestError> {
        let Some((map, partitions)) = self.partitions() else {
            let file = open(self.disk, self.executor, lane, &self.file_name(&step))?;
            return match self.id {
                BlockId::ShuffleChunk { chunk_id, .. } => take_merged(step, &file, chunk_id.into()),
                // A cached partition of an RDD is a whole file.
                _ => Ok(Progress::Done(file.whole().load()?)),
            };
        };
        let Some((range, located)) = step.range().zip(step.0.as_deref()) else {
            let at = SystemTime::now();
            let range = self.cached(FileKey::Index(map), lane)?.locate(partitions)?;
            // As in Spark, an empty block needs no data file.
            if range.is_empty() {
                return Ok(Progress::Done(Bytes::new().into()));
            }
            let data = step.0.and_then(|located| located.data);
            let located = Located { range: Some(range), at, data, merged_len: 0 };
            return Ok(Progress::Next(Step(Some(located.into()))));
        };

        let data = self.cached(FileKey::Data(map), lane)?;
        // If the map output was rewritten since its index was read, the range is of the old one.
        if !data.stamp().is_settled(located.at) && located.data.as_ref() != Some(data.stamp()) {
            let again = Located { range: None, data: Some(data.stamp().clone()), ..*located };
            return Ok(Progress::Next(Step(Some(again.into()))));
        }
        let block = data.slice(range.clone())?;
        let Some(shuffle) = self.shuffle else { return Ok(Progress::Done(block.load()?)) };

        let read_window = |window: Range<u64>| {
            // An error in a neighbour is none of this block's.
            lane.with_window_slot(|| drop(data.whole().slice(window).prefetch()));
        };
        let (size, metrics) = (data.whole().len(), &lane.volume.metrics.read_ahead);
        let read = || block.load();
        let block =
            shuffle.read(map, range, size, metrics, || thread.end_step(), read_window, read);
        Ok(Progress::Done(block?))
    }

    fn cached(&self, key: FileKey, lane: &Lane) -> Result<Arc<OpenFile>, RequestError> {
        if let Some(file) = lane.volume.cache.get(key) {
            return Ok(file);
        }
        let mut file = open(self.disk, self.executor, lane, &key.name())?;
        if let FileKey::Index(_) = key {
            file.copy_if_small()?;
        }
        Ok(lane.volume.cache.offer(key, file))
    }

    /// The file that a step reads, for a block that is not of a map output.
    fn file_name(&self, step: &Step) -> String {
        let BlockId::ShuffleChunk { shuffle_id, shuffle_merge_id, reduce_id, .. } = self.id else {
            return self.id.to_string();
        };
        let extension = if step.0.is_none() { "index" } else { "data" };
        layout::merged_file(self.app_id, shuffle_id, shuffle_merge_id, reduce_id, extension)
    }

    /// The map output and the partitions that the block is made of, if it is of one.
    fn partitions(&self) -> Option<(MapKey, Range<i64>)> {
        let map =
            |shuffle_id, map_id| MapKey { executor: self.executor.serial, shuffle_id, map_id };
        match self.id {
            BlockId::Shuffle { shuffle_id, map_id, reduce_id } => {
                Some((map(shuffle_id, map_id), reduce_id.into()..i64::from(reduce_id) + 1))
            }
            BlockId::ShuffleBatch { shuffle_id, map_id, start_reduce_id, end_reduce_id } => {
                Some((map(shuffle_id, map_id), start_reduce_id.into()..end_reduce_id.into()))
            }
            _ => None,
        }
    }
}

impl Step {
    fn range(&self) -> Option<Range<u64>> {
        self.0.as_ref()?.range.clone()
    }
}

/// Takes a step for a merged chunk. Chunks are large and read once, so their files are not cached.
fn take_merged(step: Step, file: &OpenFile, chunk: i64) -> Result<Progress, RequestError> {
    if let Some((range, located)) = step.range().zip(step.0) {
        merged_file::check_len(file, located.merged_len)?;
        return Ok(Progress::Done(file.slice(range)?.load()?));
    }
    let (_, merged_len) = merged_file::extent(file)?;
    let range = Some(file.locate(chunk..chunk + 1)?);
    let located = Located { range, at: SystemTime::now(), data: None, merged_len };
    Ok(Progress::Next(Step(Some(located.into()))))
}

/// Opens one of an executor's files, on a thread of its lane.
pub(super) fn open(
    disk: &Disk,
    executor: &Executor,
    lane: &Lane,
    name: &str,
) -> Result<OpenFile, RequestError> {
    match disk.confinement.open(executor, name) {
        // Most likely no descriptor is left, and the cache has some to spare.
        Err(error) if error.is_transient() => {
            lane.volume.cache.clear();
            disk.confinement.open(executor, name)
        }
        result => result,
    }
}
