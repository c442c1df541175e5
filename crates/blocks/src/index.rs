//! The index file of a map output: one big-endian offset for each partition, then the total size.

use std::ops::Range;

/// The size of an offset in an index file, and of a checksum in a checksum file.
pub const ENTRY_LEN: u64 = 8;

/// Why an index does not say where some partitions are.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IndexError {
    /// The file cannot be a list of offsets.
    #[error("its size of {0} bytes is not a positive multiple of 8")]
    Size(u64),
    /// The map output has fewer partitions.
    #[error("it has {count} partitions, which do not include {partitions:?}")]
    OutOfRange {
        /// What was asked for.
        partitions: Range<i64>,
        /// How many there are.
        count: u64,
    },
    /// The offsets are negative or decrease.
    #[error("it gives the impossible byte range {0:?}")]
    Offsets(Range<i64>),
}

/// The positions of the two offsets that bound `partitions`, in an index of `size` bytes.
///
/// # Errors
///
/// If no index has that size, or one of that size lacks those partitions.
pub fn positions(size: u64, partitions: Range<i64>) -> Result<[u64; 2], IndexError> {
    if size == 0 || !size.is_multiple_of(ENTRY_LEN) {
        return Err(IndexError::Size(size));
    }
    let count = size / ENTRY_LEN - 1;
    match (u64::try_from(partitions.start), u64::try_from(partitions.end)) {
        (Ok(start), Ok(end)) if start <= end && end <= count => {
            Ok([start * ENTRY_LEN, end * ENTRY_LEN])
        }
        _ => Err(IndexError::OutOfRange { partitions, count }),
    }
}

/// The bytes of the data file that lie between two offsets.
///
/// # Errors
///
/// If the offsets are negative or decrease.
pub fn byte_range(start: i64, end: i64) -> Result<Range<u64>, IndexError> {
    if start < 0 || end < start {
        return Err(IndexError::Offsets(start..end));
    }
    Ok(start.cast_unsigned()..end.cast_unsigned())
}
