//! The open files of one map task.

use std::ops::Range;

use bytes::{Buf, Bytes};
use emberwire_buffer::FileSegment;

use super::open_file::{self, OpenFile};
use crate::index::{self, ENTRY_LEN, IndexError};
use crate::service::error::RequestError;

/// An index of up to this size is copied. Of a larger one, only the offsets that a block needs are
/// read: the page cache holds the rest already.
const MAX_COPIED_INDEX: u64 = 16 << 10;

/// An index file and its data file.
#[derive(Debug)]
pub(super) struct MapOutput {
    index: OpenFile,
    data: OpenFile,
    /// The content of a small index.
    offsets: Option<Bytes>,
}

impl MapOutput {
    /// This may wait for a disk.
    pub(super) fn load(index: OpenFile, data: OpenFile) -> Result<Self, RequestError> {
        let small = index.whole().len() <= MAX_COPIED_INDEX;
        let offsets = small.then(|| index.whole().read()).transpose()?;
        Ok(Self { index, data, offsets })
    }

    /// Like [`load`](Self::load), but gives up on any problem, and rather than wait.
    pub(super) fn load_cached(index: OpenFile, data: OpenFile) -> Option<Self> {
        let small = index.whole().len() <= MAX_COPIED_INDEX;
        let offsets = if small { Some(open_file::read_cached(index.whole())?) } else { None };
        Some(Self { index, data, offsets })
    }

    /// The part of the data file that holds these partitions. This may wait for a disk.
    pub(super) fn locate(&self, partitions: Range<i64>) -> Result<FileSegment, RequestError> {
        let offset = |at| self.copied(at).map_or_else(|| self.index.entry(at), Ok);
        let [start, end] = self.positions(partitions)?;
        self.between(offset(start)?, offset(end)?)
    }

    /// Like [`locate`](Self::locate), but gives up on any problem, and rather than wait.
    pub(super) fn locate_cached(&self, partitions: Range<i64>) -> Option<FileSegment> {
        let read = |at| open_file::read_cached(&self.index.slice(at..at + ENTRY_LEN).ok()?);
        let offset = |at| self.copied(at).or_else(|| Some(read(at)?.get_i64()));
        let [start, end] = self.positions(partitions).ok()?;
        self.between(offset(start)?, offset(end)?).ok()
    }

    /// Whether [`is_unchanged`](Self::is_unchanged) can be relied on.
    pub(super) fn is_trackable(&self) -> bool {
        self.index.is_trackable() && self.data.is_trackable()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.index.is_unchanged() && self.data.is_unchanged()
    }

    /// The memory that this takes, with an allowance for its allocations and its place in a table.
    pub(super) fn size(&self) -> u64 {
        let paths = self.index.path().as_os_str().len() + self.data.path().as_os_str().len();
        (size_of::<Self>() + paths + self.offsets.as_ref().map_or(0, Bytes::len) + 256) as u64
    }

    fn copied(&self, position: u64) -> Option<i64> {
        let rest = self.offsets.as_ref()?.get(position as usize..)?;
        Some(i64::from_be_bytes(*rest.first_chunk()?))
    }

    fn positions(&self, partitions: Range<i64>) -> Result<[u64; 2], RequestError> {
        index::positions(self.index.whole().len(), partitions).map_err(|cause| self.error(cause))
    }

    fn between(&self, start: i64, end: i64) -> Result<FileSegment, RequestError> {
        self.data.slice(index::byte_range(start, end).map_err(|cause| self.error(cause))?)
    }

    fn error(&self, cause: IndexError) -> RequestError {
        RequestError::Index { path: self.index.path().into(), cause }
    }
}
