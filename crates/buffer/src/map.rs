//! Memory mapping: the only unsafe code in emberwire's libraries.
#![expect(unsafe_code, reason = "mapping a file is sound only while nobody changes it")]

use bytes::Bytes;
use memmap2::MmapOptions;

use crate::{Error, FileSegment};

impl FileSegment {
    /// Maps the segment if it has at least `threshold` bytes, and otherwise reads it. Spark's
    /// threshold is `spark.storage.memoryMapThreshold`, 2 MiB by default.
    ///
    /// # Safety
    ///
    /// Nobody may write to the file or truncate it while the result, or any clone of it, lives.
    /// Touching a page that was truncated away kills the process.
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read).
    pub unsafe fn map(&self, threshold: u64) -> Result<Bytes, Error> {
        if self.is_empty() || self.len() < threshold {
            return self.read();
        }
        self.with_file(|file| {
            self.measure(file)?;
            let mut options = MmapOptions::new();
            options.offset(self.offset()).len(self.len() as usize);
            // SAFETY: the file holds the whole range now, and the caller promises that it will not
            // change while the mapping lives.
            let mapping = unsafe { options.map(file) };
            mapping.map(Bytes::from_owner).map_err(|cause| self.error(cause))
        })
    }
}
