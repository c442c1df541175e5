//! Taking in one pushed block.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use emberwire_protocol::shuffle::{BlockPushReturnCode, PushBlockStream};
use emberwire_transport::Body;
use tokio::time::{Instant, timeout, timeout_at};

use super::budget::{Account, Budget, Room};
use super::conf::{MAX_BUFFER_SIZE, MAX_STATE_SIZE};
use super::merger::PushId;
use super::metrics::Outcome;
use super::partition::Block;
use super::state::MergeId;
use super::writer::{STALL, drive};
use crate::service::application::Application;
use crate::service::error::RequestError;
use crate::service::shared::Shared;

/// How long a block waits for memory: until that of a hung disk or a stalled sender has been freed.
const ROOM_PATIENCE: Duration = STALL.saturating_add(Duration::from_secs(1));
/// How long a partition's first block waits to hear whether its file can be made.
const FILE_PATIENCE: Duration = Duration::from_secs(1);

/// Why a block is not taken, and the failure to answer with if no return code says so.
struct Refusal(Outcome, Option<RequestError>);

/// Gives the answer to a push. Before a failure, the caller must read the rest of `body`.
pub(in crate::service) async fn receive(
    shared: &Arc<Shared>,
    application: &Arc<Application>,
    header: &PushBlockStream,
    body: &mut Body,
) -> Result<BlockPushReturnCode, RequestError> {
    let Refusal(outcome, error) = match take(shared, application, header, body).await {
        Ok(()) => Refusal(Outcome::Accepted, None),
        Err(refusal) => refusal,
    };
    let PushBlockStream { app_id, shuffle_id, shuffle_merge_id, map_index, reduce_id, .. } = header;
    let id = || format!("shufflePush_{shuffle_id}_{shuffle_merge_id}_{map_index}_{reduce_id}");
    let resources = &shared.merging;
    resources.metrics.count(outcome, body.len());
    if matches!(outcome, Outcome::NoRoom | Outcome::Oversized)
        && !shared.tenure.has_ended()
        && let Some(unlogged) = resources.limit_warnings.allow()
    {
        let (block, bytes) = (id(), body.len());
        tracing::warn!(
            ?app_id,
            block,
            bytes,
            unlogged,
            "dropped a pushed block: its disk hangs or lags, or it does not fit into \
             {MAX_BUFFER_SIZE} or {MAX_STATE_SIZE}"
        );
    }
    let return_code = match (outcome, error) {
        (_, Some(error)) => return Err(error),
        (Outcome::Accepted | Outcome::Duplicate, _) => {
            return Ok(BlockPushReturnCode { return_code: 0, failure_block_id: String::new() });
        }
        (Outcome::Late, _) => 1,
        (Outcome::NoRoom | Outcome::Oversized | Outcome::CutOff, _) => 2,
        (Outcome::Stale, _) => 3,
        (Outcome::OldAttempt, _) => 4,
        (Outcome::Invalid, _) => return Err(RequestError::NotMerging(app_id.clone())),
        (Outcome::Failed, _) => {
            let text = format!("IOExceptions exceeded the threshold when merging {}", id());
            return Err(RequestError::Invalid(text));
        }
    };
    Ok(BlockPushReturnCode { return_code, failure_block_id: id() })
}

async fn take(
    shared: &Arc<Shared>,
    application: &Arc<Application>,
    header: &PushBlockStream,
    body: &mut Body,
) -> Result<(), Refusal> {
    let (push, budget) = (check(header, body.len())?, &shared.merging.budget);
    if body.len() > budget.max_block_len() {
        return Err(Outcome::Oversized.into());
    }
    // What the successor knows of the application is no use here, since this process cannot write.
    if shared.tenure.has_ended() {
        return Err(Outcome::NoRoom.into());
    }
    let account = application.merger.lock().admit(push)?;
    let room = match account.try_reserve(body.len()) {
        Some(room) => room,
        None => Box::pin(wait_for_room(shared, application, &account, body.len())).await?,
    };
    let block = Block { map_index: push.map_index, bytes: read(body, budget).await?, room };
    let first_write = application.merger.lock().append(push, block)?;
    drive(shared, application);
    if let Some(failure) = first_write
        && let Ok(Ok(cause)) = Box::pin(timeout(FILE_PATIENCE, failure)).await
    {
        return Err(Refusal(Outcome::Failed, Some(RequestError::Invalid(cause))));
    }
    Ok(())
}

fn check(header: &PushBlockStream, len: u64) -> Result<PushId, Refusal> {
    let &PushBlockStream {
        app_attempt_id, shuffle_id, shuffle_merge_id, map_index, reduce_id, ..
    } = header;
    let fault = if [shuffle_id, shuffle_merge_id, map_index, reduce_id].iter().any(|id| *id < 0) {
        "has a negative id"
    } else if len == 0 {
        "is empty"
    } else {
        let merge = MergeId { attempt: app_attempt_id, shuffle_id, merge_id: shuffle_merge_id };
        return Ok(PushId { merge, map_index: map_index.cast_unsigned(), reduce_id });
    };
    let id = format!("shufflePush_{shuffle_id}_{shuffle_merge_id}_{map_index}_{reduce_id}");
    Err(Refusal(Outcome::Invalid, Some(RequestError::Invalid(format!("the block {id} {fault}")))))
}

async fn wait_for_room(
    shared: &Arc<Shared>,
    application: &Arc<Application>,
    account: &Arc<Account>,
    len: u64,
) -> Result<Room, Outcome> {
    application.merger.lock().flush();
    drive(shared, application);
    timeout(ROOM_PATIENCE, account.reserve(len)).await.map_err(|_| Outcome::NoRoom)
}

/// The whole body. A sender that takes long loses its room once others wait for some.
async fn read(body: &mut Body, budget: &Budget) -> Result<Bytes, Outcome> {
    let (len, mut block) = (body.len() as usize, Vec::new());
    let mut deadline = Instant::now() + STALL;
    while block.len() < len {
        let piece = match timeout_at(deadline, body.next_piece()).await {
            Ok(piece) => piece.ok().flatten().ok_or(Outcome::CutOff)?,
            Err(_) if budget.has_waiters() => return Err(Outcome::CutOff),
            Err(_) => {
                deadline = Instant::now() + STALL / 4;
                continue;
            }
        };
        if piece.len() == len {
            return Ok(piece);
        }
        block.reserve_exact(len - block.len());
        block.extend_from_slice(&piece);
    }
    Ok(block.into())
}

impl From<Outcome> for Refusal {
    fn from(outcome: Outcome) -> Self {
        Self(outcome, None)
    }
}
