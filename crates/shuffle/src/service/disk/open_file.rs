//! A file that is held open, and how to tell that it has changed.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes, BytesMut};
use emberwire_buffer::FileSegment;

use crate::index::ENTRY_LEN;
use crate::service::error::RequestError;

/// A regular file, and what it was like when it was opened.
#[derive(Debug)]
pub(super) struct OpenFile {
    whole: FileSegment,
    stamp: Stamp,
    /// Whether every later change to the file is sure to show in its stamp.
    trackable: bool,
}

/// Writing, truncating, renaming, replacing and deleting a file all change this.
#[derive(Debug, PartialEq, Eq)]
struct Stamp {
    links: u64,
    size: u64,
    changed: Duration,
}

impl OpenFile {
    /// `via_link` says that `path` led through a link, which can change without the file.
    pub(super) fn new(file: File, path: PathBuf, via_link: bool) -> Result<Self, RequestError> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let stamp = match file.metadata() {
            Ok(metadata) if metadata.is_file() => Stamp::from(metadata),
            Ok(_) => return Err(RequestError::open(&path, io::Error::other("not a regular file"))),
            Err(cause) => return Err(RequestError::open(&path, cause)),
        };
        let trackable = !via_link && stamp.links > 0 && stamp.is_settled(now);
        Ok(Self { whole: FileSegment::from_file(file, path, 0, stamp.size), stamp, trackable })
    }

    pub(super) fn path(&self) -> &Path {
        self.whole.path()
    }

    pub(super) fn whole(&self) -> &FileSegment {
        &self.whole
    }

    pub(super) fn slice(&self, range: Range<u64>) -> Result<FileSegment, RequestError> {
        let size = self.whole.len();
        if range.end > size {
            return Err(RequestError::Short { path: self.path().into(), size, range });
        }
        Ok(self.whole.slice(range))
    }

    /// The big-endian number at a position. This may wait for a disk.
    pub(super) fn entry(&self, position: u64) -> Result<i64, RequestError> {
        Ok(self.slice(position..position + ENTRY_LEN)?.read()?.get_i64())
    }

    pub(super) fn is_trackable(&self) -> bool {
        self.trackable
    }

    pub(super) fn is_unchanged(&self) -> bool {
        let metadata = self.whole.file().and_then(|file| file.metadata().ok());
        metadata.is_some_and(|metadata| Stamp::from(metadata) == self.stamp)
    }
}

/// The bytes of a segment, if they are in the page cache.
pub(super) fn read_cached(segment: &FileSegment) -> Option<Bytes> {
    let mut bytes = BytesMut::with_capacity(segment.len() as usize);
    (segment.is_empty() || segment.try_read_into(&mut bytes).ok()?).then(|| bytes.freeze())
}

/// Starts to bring a segment into the page cache, and says whether it is there already.
pub(super) fn prefetch(segment: &FileSegment) -> bool {
    // The probe alone would fetch its own page, and leave the rest to a second trip to the disk.
    #[cfg(target_os = "linux")]
    if let Some(file) = segment.file() {
        use rustix::fs::{Advice, fadvise};
        let _ = fadvise(file, segment.offset(), segment.len().try_into().ok(), Advice::WillNeed);
    }
    segment.is_cached()
}

impl Stamp {
    /// File times advance in ticks, so a second change within the tick of the first is invisible.
    /// A tick is at most 10 ms, or 2 s on a file system that keeps no fractions.
    fn is_settled(&self, now: Duration) -> bool {
        let two_ticks = if self.changed.subsec_nanos() == 0 { 4000 } else { 20 };
        now.saturating_sub(self.changed) > Duration::from_millis(two_ticks)
    }
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Self { links: metadata.nlink(), size: metadata.len(), changed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_settles_once_its_clock_has_ticked() {
        let settled = |changed, now| {
            let stamp = Stamp { links: 1, size: 0, changed: Duration::from_millis(changed) };
            stamp.is_settled(Duration::from_millis(now))
        };
        assert!(!settled(1_001, 1_011) && settled(1_001, 1_031));
        assert!(!settled(1_000, 2_900) && settled(1_000, 5_100));
        assert!(!settled(9_001, 1_000), "the clock was set back");
    }
}
