//! What a request about a merged shuffle partition holds, and its answer.

use bytes::Bytes;

/// Names a merged shuffle partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "the wire format fixes the fields")]
pub struct MergedBlockId {
    /// The application.
    pub app_id: String,
    /// The shuffle.
    pub shuffle_id: i32,
    /// The attempt at merging that shuffle.
    pub shuffle_merge_id: i32,
    /// The partition.
    pub reduce_id: i32,
}

/// Says which map outputs each chunk of a merged shuffle partition holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "the wire format fixes the fields")]
pub struct MergedBlockMeta {
    /// The number of chunks.
    pub num_chunks: i32,
    /// One Roaring bitmap of map indexes for each chunk, back to back.
    pub bitmaps: Bytes,
}
