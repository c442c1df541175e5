//! Turning block ids into the request that opens a stream of them.

use bytes::Bytes;
use emberwire_protocol::Encodable;
use emberwire_protocol::shuffle::{FetchShuffleBlocks, OpenBlocks};

use super::remote::Remote;
use crate::BlockId;

/// Keeps a request at a few MiB.
const MAX_BLOCKS: usize = 1 << 16;

/// How many of the first blocks one request can name.
pub(crate) fn fit(blocks: impl Iterator<Item = BlockId>) -> usize {
    let mut kinds = blocks.take(MAX_BLOCKS).map(kind).peekable();
    let first = kinds.peek().copied();
    kinds.take_while(|kind| Some(*kind) == first).count()
}

/// The request for blocks that [`fit`].
///
/// Only neighbours are grouped, so chunks come in the caller's order.
pub(super) fn encode(remote: &Remote, exec_id: &str, blocks: &[BlockId]) -> Bytes {
    let (app_id, exec_id) = (remote.app_id.to_string(), exec_id.into());
    let first = blocks.first().copied().and_then(kind);
    let Some((shuffle_id, batch)) =
        first.filter(|(_, batch)| *batch || !remote.conf.use_old_fetch_protocol)
    else {
        let block_ids = blocks.iter().map(BlockId::to_string).collect();
        return OpenBlocks { app_id, exec_id, block_ids }.to_bytes();
    };
    let (mut map_ids, mut reduce_ids) = (Vec::new(), Vec::<Vec<i32>>::new());
    for id in blocks {
        match (*id, reduce_ids.last_mut()) {
            (BlockId::Shuffle { map_id, reduce_id, .. }, Some(ids))
                if map_ids.last() == Some(&map_id) =>
            {
                ids.push(reduce_id);
            }
            (BlockId::Shuffle { map_id, reduce_id, .. }, _) => {
                map_ids.push(map_id);
                reduce_ids.push(vec![reduce_id]);
            }
            (BlockId::ShuffleBatch { map_id, start_reduce_id, end_reduce_id, .. }, _) => {
                map_ids.push(map_id);
                reduce_ids.push(vec![start_reduce_id, end_reduce_id]);
            }
            (BlockId::Rdd { .. }, _) => unreachable!("all are of the first one's kind"),
        }
    }
    let request = FetchShuffleBlocks {
        app_id,
        exec_id,
        shuffle_id,
        map_ids,
        reduce_ids,
        batch_fetch_enabled: batch,
    };
    request.to_bytes()
}

/// The shuffle, and whether the block is a batch; `None` for a block that is a file.
fn kind(id: BlockId) -> Option<(i32, bool)> {
    match id {
        BlockId::Shuffle { shuffle_id, .. } => Some((shuffle_id, false)),
        BlockId::ShuffleBatch { shuffle_id, .. } => Some((shuffle_id, true)),
        BlockId::Rdd { .. } => None,
    }
}
