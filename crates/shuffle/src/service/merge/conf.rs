//! The settings of push-based shuffle.

use emberwire_transport::{ConfError, SparkConf};

const MANAGER: &str = "spark.shuffle.push.server.mergedShuffleFileManagerImpl";
const MERGING: &str = "org.apache.spark.network.shuffle.RemoteBlockPushResolver";
const REFUSING: &str = "org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager";
const MIN_CHUNK_SIZE: &str = "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile";
pub(super) const MAX_BUFFER_SIZE: &str = "spark.emberwire.shuffle.maxPushBufferSize";
pub(super) const MAX_STATE_SIZE: &str = "spark.emberwire.shuffle.maxMergeStateSize";

/// Whether and how a service merges pushed blocks.
///
/// Below, `P.` stands for `spark.shuffle.push.server.` and `E.` for `spark.emberwire.shuffle.`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PushConf {
    /// Whether it does. `P.mergedShuffleFileManagerImpl` names Spark's `RemoteBlockPushResolver`;
    /// false.
    pub enabled: bool,
    /// A chunk ends after the block that brings it to this many bytes.
    /// `P.minChunkSizeInMergedShuffleFile`; 2 MiB.
    pub min_chunk_size: u64,
    /// The memory for blocks that are arriving or not yet written, in bytes. One application may
    /// hold a third of it for one disk, so no larger block is merged. `E.maxPushBufferSize`; 96 MiB.
    pub max_buffer_size: u64,
    /// The memory for knowing which blocks each open partition holds, and which shuffles have been
    /// finalized, in bytes. No application may hold more of it than it leaves free.
    /// `E.maxMergeStateSize`; 256 MiB.
    pub max_state_size: u64,
}

impl Default for PushConf {
    fn default() -> Self {
        Self {
            enabled: false,
            min_chunk_size: 2 << 20,
            max_buffer_size: 96 << 20,
            max_state_size: 256 << 20,
        }
    }
}

impl PushConf {
    pub(in crate::service) fn from_spark(spark: &SparkConf) -> Result<Self, ConfError> {
        let default = Self::default();
        let limit = |key, default| match spark.size(key)? {
            Some(0) => Err(ConfError::new(key, "the size must be above 0")),
            size => Ok(size.unwrap_or(default)),
        };
        let enabled = match spark.get(MANAGER).map(str::trim) {
            None | Some(REFUSING) => false,
            Some(MERGING) => true,
            Some(class) => {
                let reason = format!("{class:?} is neither {MERGING} nor {REFUSING}");
                return Err(ConfError::new(MANAGER, reason));
            }
        };
        Ok(Self {
            enabled,
            min_chunk_size: spark.size(MIN_CHUNK_SIZE)?.unwrap_or(default.min_chunk_size),
            max_buffer_size: limit(MAX_BUFFER_SIZE, default.max_buffer_size)?,
            max_state_size: limit(MAX_STATE_SIZE, default.max_state_size)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sparks_two_classes_are_known() {
        let read = |class| PushConf::from_spark(&[(MANAGER, class)].into_iter().collect());
        assert!(read(MERGING).unwrap().enabled);
        assert!(!read(REFUSING).unwrap().enabled);
        for class in ["", "RemoteBlockPushResolver", "com.example.Merger"] {
            assert_eq!(read(class).unwrap_err().key(), MANAGER);
        }
    }
}
