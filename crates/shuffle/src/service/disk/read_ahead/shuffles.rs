//! The shuffles that are being fetched.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::account::Account;
use super::memory;
use super::shuffle::Shuffle;
use crate::BlockId;
use crate::service::conf::ServiceConf;

/// By default, read-ahead may fill this part of the memory, and this much if that is not known.
const MEMORY_SHARE: u64 = 8;
const FALLBACK_LIMIT: u64 = 256 << 20;
/// Further shuffles are not read ahead.
const MAX_SHUFFLES: usize = 16_384;

/// An application, and the id of one of its shuffles.
type ShuffleKey = (Arc<str>, i32);

#[derive(Debug)]
pub(in crate::service) struct ReadAhead {
    /// `None` if it is off.
    account: Option<Arc<Account>>,
    shuffles: Mutex<HashMap<ShuffleKey, Arc<Shuffle>>>,
}

impl ReadAhead {
    pub(in crate::service::disk) fn new(conf: &ServiceConf) -> Self {
        let by_memory = || memory::available().map_or(FALLBACK_LIMIT, |all| all / MEMORY_SHARE);
        let account = || Arc::new(Account::new(conf.max_read_ahead_size.unwrap_or_else(by_memory)));
        Self { account: conf.read_ahead.then(account), shuffles: Mutex::default() }
    }

    /// Records a fetch that starts with `first`, from so many map outputs. Gives its shuffle, unless
    /// that is not to be read ahead.
    pub(in crate::service) fn note_fetch(
        &self,
        app_id: &Arc<str>,
        first: BlockId,
        maps: usize,
    ) -> Option<Arc<Shuffle>> {
        let account = self.account.as_ref()?;
        let (BlockId::Shuffle { shuffle_id, reduce_id: partition, .. }
        | BlockId::ShuffleBatch { shuffle_id, start_reduce_id: partition, .. }) = first
        else {
            return None;
        };
        let (mut shuffles, key) = (self.shuffles.lock(), (app_id.clone(), shuffle_id));
        if shuffles.len() >= MAX_SHUFFLES && !shuffles.contains_key(&key) {
            return None;
        }
        let shuffle =
            shuffles.entry(key).or_insert_with(|| Shuffle::new(account.clone()).into()).clone();
        drop(shuffles);
        shuffle.note_fetch(partition, maps as u64);
        Some(shuffle)
    }

    /// The bytes that were read ahead and may still be served.
    pub(in crate::service::disk) fn unserved(&self) -> u64 {
        self.account.as_ref().map_or(0, |account| account.unserved())
    }

    /// Takes unused windows off the account, and forgets the shuffles that nobody fetches.
    pub(in crate::service) fn expire(&self, now: Instant) {
        self.shuffles
            .lock()
            .retain(|_, shuffle| !shuffle.expire(now) || Arc::strong_count(shuffle) > 1);
    }
}
