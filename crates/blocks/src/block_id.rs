use std::fmt;
use std::str::FromStr;

/// The name of a block that a shuffle service can serve.
///
/// ```
/// use emberwire_blocks::BlockId;
///
/// let id: BlockId = "shuffle_0_17_3".parse()?;
/// assert_eq!(id, BlockId::Shuffle { shuffle_id: 0, map_id: 17, reduce_id: 3 });
/// assert_eq!(id.to_string(), "shuffle_0_17_3");
/// # Ok::<(), emberwire_blocks::ParseBlockIdError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum BlockId {
    /// `shuffle_<shuffle>_<map>_<reduce>`: one partition of one map task's output.
    Shuffle {
        /// The shuffle.
        shuffle_id: i32,
        /// The attempt id of the map task.
        map_id: i64,
        /// The partition.
        reduce_id: i32,
    },
    /// `shuffle_<shuffle>_<map>_<start>_<end>`: neighbouring partitions, joined.
    ShuffleBatch {
        /// The shuffle.
        shuffle_id: i32,
        /// The attempt id of the map task.
        map_id: i64,
        /// The first partition.
        start_reduce_id: i32,
        /// One past the last partition.
        end_reduce_id: i32,
    },
    /// `rdd_<rdd>_<split>`: a partition of an RDD that is cached on disk.
    Rdd {
        /// The RDD.
        rdd_id: i32,
        /// The partition.
        split: i32,
    },
    /// `shuffleChunk_<shuffle>_<merge>_<reduce>_<chunk>`: a piece of a merged partition.
    ShuffleChunk {
        /// The shuffle.
        shuffle_id: i32,
        /// The attempt at merging that shuffle.
        shuffle_merge_id: i32,
        /// The partition.
        reduce_id: i32,
        /// The piece, from 0.
        chunk_id: i32,
    },
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shuffle { shuffle_id, map_id, reduce_id } => {
                write!(f, "shuffle_{shuffle_id}_{map_id}_{reduce_id}")
            }
            Self::ShuffleBatch { shuffle_id, map_id, start_reduce_id, end_reduce_id } => {
                write!(f, "shuffle_{shuffle_id}_{map_id}_{start_reduce_id}_{end_reduce_id}")
            }
            Self::Rdd { rdd_id, split } => write!(f, "rdd_{rdd_id}_{split}"),
            Self::ShuffleChunk { shuffle_id, shuffle_merge_id, reduce_id, chunk_id } => {
                write!(f, "shuffleChunk_{shuffle_id}_{shuffle_merge_id}_{reduce_id}_{chunk_id}")
            }
        }
    }
}

/// Only the spelling that Spark writes is accepted: no signs and no leading zeros.
impl FromStr for BlockId {
    type Err = ParseBlockIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).ok_or_else(|| ParseBlockIdError::new(text))
    }
}

fn parse(text: &str) -> Option<BlockId> {
    let mut parts = text.split('_');
    let id = match parts.next()? {
        "rdd" => BlockId::Rdd { rdd_id: number(parts.next()?)?, split: number(parts.next()?)? },
        "shuffle" => {
            let (shuffle_id, map_id) = (number(parts.next()?)?, number(parts.next()?)?);
            let first = number(parts.next()?)?;
            match parts.next() {
                None => BlockId::Shuffle { shuffle_id, map_id, reduce_id: first },
                Some(end) => BlockId::ShuffleBatch {
                    shuffle_id,
                    map_id,
                    start_reduce_id: first,
                    end_reduce_id: number(end).filter(|end| *end >= first)?,
                },
            }
        }
        "shuffleChunk" => BlockId::ShuffleChunk {
            shuffle_id: number(parts.next()?)?,
            shuffle_merge_id: number(parts.next()?)?,
            reduce_id: number(parts.next()?)?,
            chunk_id: number(parts.next()?)?,
        },
        _ => return None,
    };
    parts.next().is_none().then_some(id)
}

fn number<T: FromStr>(text: &str) -> Option<T> {
    matches!(text.as_bytes(), [b'0'] | [b'1'..=b'9', ..]).then(|| text.parse().ok())?
}

/// Some text is not a [`BlockId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
// It starts with Spark's wording, which operators' alerts match on.
#[error(
    "Unexpected block id format: {} (expected shuffle_SHUFFLE_MAP_REDUCE, \
     shuffle_SHUFFLE_MAP_START_END, shuffleChunk_SHUFFLE_MERGE_REDUCE_CHUNK or rdd_RDD_SPLIT)",
    .0.escape_debug()
)]
pub struct ParseBlockIdError(String);

impl ParseBlockIdError {
    fn new(text: &str) -> Self {
        Self(text.chars().take(100).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_round_trips() {
        for text in ["shuffle_0_4294967301_7", "shuffle_1_2_3_9", "shuffle_1_2_3_3", "rdd_7_0"] {
            assert_eq!(text.parse::<BlockId>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_spellings_are_refused() {
        let texts = "|rdd|rdd_1|rdd_1_2_3|rdd_1_|rdd_01_2|rdd_+1_2|rdd_-1_2|RDD_1_2|rdd_1_2 |\
            broadcast_0|shuffle_1_2|shuffle_2147483648_0_0|shuffle_1_2_4_3|shuffle_1_2_3_4_5|\
            shuffle_0_0_0.data";
        for text in texts.split('|') {
            let error = text.parse::<BlockId>().unwrap_err().to_string();
            assert!(error.starts_with(&format!("Unexpected block id format: {text} ")), "{error}");
        }
    }
}
