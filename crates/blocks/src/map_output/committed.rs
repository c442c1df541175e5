//! A map output that is in place.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::PathBuf;

use super::files::{Paths, cannot, if_present};
use crate::index::ENTRY_LEN;

/// The output that readers get, from [`MapOutputWriter::commit`](crate::MapOutputWriter::commit).
#[derive(Debug)]
pub struct MapOutput {
    index: PathBuf,
    pub(super) partitions: u64,
    size: u64,
    is_earlier: bool,
}

impl MapOutput {
    pub(super) fn written(paths: &Paths, partitions: u64, size: u64) -> Self {
        Self { index: paths.index.clone(), partitions, size, is_earlier: false }
    }

    /// What an earlier attempt committed, if its index and its data file are there and agree.
    pub(super) fn earlier(paths: &Paths) -> io::Result<Option<Self>> {
        let Paths { index, data, .. } = paths;
        let Some(file) = if_present(File::open(index)).map_err(cannot("read", index))? else {
            return Ok(None);
        };
        let Some(data) = if_present(fs::metadata(data)).map_err(cannot("read", data))? else {
            return Ok(None);
        };
        let mut partitions = 0;
        let size = match read_index(file, |_| partitions += 1) {
            Ok(size) => size,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(None),
            Err(error) => return Err(cannot("read", index)(error)),
        };
        let output = Self { index: index.clone(), partitions, size, is_earlier: true };
        Ok((size == data.len()).then_some(output))
    }

    /// The size of all partitions together.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether an earlier attempt had committed already, so that what this one wrote was dropped.
    pub fn is_from_earlier_attempt(&self) -> bool {
        self.is_earlier
    }

    /// The size of each partition, read from the index. Tell the reducers these, and not what this
    /// attempt wrote.
    ///
    /// # Errors
    ///
    /// If the index can no longer be read.
    pub fn partition_sizes(&self) -> io::Result<Vec<u64>> {
        let mut sizes = Vec::with_capacity(self.partitions as usize);
        File::open(&self.index)
            .and_then(|file| read_index(file, |size| sizes.push(size)))
            .map_err(cannot("read", &self.index))?;
        Ok(sizes)
    }
}

/// Reports each partition's size, and gives their sum. What is no index is `InvalidData`.
fn read_index(mut file: File, mut report: impl FnMut(u64)) -> io::Result<u64> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "it is not an index");
    let len = file.seek(io::SeekFrom::End(0))?;
    file.rewind()?;
    let mut file = BufReader::new(file);
    let mut next_offset = || {
        let mut entry = [0; ENTRY_LEN as usize];
        file.read_exact(&mut entry).map(|()| u64::from_be_bytes(entry))
    };
    if len == 0 || !len.is_multiple_of(ENTRY_LEN) || next_offset()? != 0 {
        return Err(damaged());
    }
    (1..len / ENTRY_LEN).try_fold(0, |start, _| {
        let end = next_offset()?;
        report(end.checked_sub(start).ok_or_else(damaged)?);
        Ok(end)
    })
}
