use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::ExecutorShuffleInfo;
use crate::service::error::RequestError;

/// One registration.
#[derive(Debug)]
pub(in crate::service) struct Executor {
    pub(in crate::service) app_id: String,
    pub(in crate::service) exec_id: String,
    pub(in crate::service) info: ExecutorShuffleInfo,
    /// The local directories, with links resolved when they were checked. Files are looked for
    /// here, so that turning a directory into a link later leads nowhere.
    pub(in crate::service) resolved_dirs: Vec<PathBuf>,
    /// Tells this registration from every other, even of the same executor.
    pub(in crate::service) serial: u64,
    missing_since: Mutex<Option<Instant>>,
}

impl Executor {
    pub(in crate::service) fn new(
        app_id: String,
        exec_id: String,
        info: ExecutorShuffleInfo,
        resolved_dirs: Vec<PathBuf>,
    ) -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        Self { app_id, exec_id, info, resolved_dirs, serial, missing_since: Mutex::default() }
    }

    /// Where the file of this name belongs.
    pub(in crate::service) fn path(&self, name: &str) -> Result<PathBuf, RequestError> {
        let path = self.info.path_among(&self.resolved_dirs, name);
        path.ok_or_else(|| RequestError::Invalid(format!("{name:?} is not a file name")))
    }

    /// The memory that this takes, with an allowance for its application's bookkeeping.
    pub(super) fn size(&self) -> u64 {
        let dirs = self.info.local_dirs.iter().zip(&self.resolved_dirs);
        let dirs: usize = dirs.map(|(dir, resolved)| dir.len() + resolved.capacity() + 64).sum();
        let ids = self.app_id.len() + self.exec_id.len();
        (dirs + 3 * ids + self.info.shuffle_manager.len() + 1024) as u64
    }

    /// Looks for the directories, and says for how long every look has found none of them.
    ///
    /// One that cannot be looked at, as on a failing disk, counts as present.
    pub(super) fn look_for_dirs(&self, now: Instant) -> Option<Duration> {
        let missing = |dir: &PathBuf| {
            use io::ErrorKind::{NotADirectory, NotFound};
            dir.metadata().is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
        };
        let all_missing = self.resolved_dirs.iter().all(missing);
        let mut since = self.missing_since.lock();
        *since = all_missing.then(|| since.unwrap_or(now));
        since.map(|since| now - since)
    }

    /// Whether the last look found none of the directories.
    pub(super) fn is_missing(&self) -> bool {
        self.missing_since.lock().is_some()
    }
}
