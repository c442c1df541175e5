//! The store, opened without a service.

use std::fs;
use std::io;
use std::path::PathBuf;

use super::files::Store;
use super::state_dir::Lock;
use super::tables::Tables;
use crate::ExecutorShuffleInfo;
use crate::service::error::StateError;
use crate::service::executor::Executor;
use crate::service::state::{AllSecrets, State};

/// What a stopped service has left in its state directory. Every method waits for the disk.
///
/// No service can start on the directory while this exists.
#[derive(Debug)]
pub struct StoredState {
    dir: PathBuf,
    state: State,
    _lock: Lock,
}

impl StoredState {
    /// Locks a [state directory](crate::ServiceConf::state_dir) and reads it, in any format up to
    /// this release's. The stored state is not changed.
    ///
    /// # Errors
    ///
    /// If the directory is missing or in use, or its state is damaged or from a newer release.
    pub fn open(state_dir: impl Into<PathBuf>) -> Result<Self, StateError> {
        let dir = state_dir.into();
        fs::metadata(&dir).map_err(StateError::io(&dir))?;
        let lock = Lock::take(&dir)?;
        Ok(Self { state: Store::read(&dir, true)?, dir, _lock: lock })
    }

    /// Every registration, as its application, its executor and what that registered.
    pub fn executors(&self) -> impl Iterator<Item = (&str, &str, ExecutorShuffleInfo)> {
        self.state.applications.iter().flat_map(|(app_id, app)| {
            app.executors.iter().map(|executor| (&**app_id, &*executor.id, info(executor)))
        })
    }

    /// Rewrites the registry in format 1, for release 0.1.0. Every registration is kept.
    ///
    /// # Errors
    ///
    /// If it cannot be written, or if a secret has been set. Format 1 has no place for that, so the
    /// configured secret would open what it must not.
    pub fn downgrade(self) -> Result<(), StateError> {
        let AllSecrets { applications, shared } = self.state.secrets();
        let reason = match (applications.keys().next(), shared) {
            (None, None) => return Tables::open(&self.dir)?.downgrade(),
            (Some(app_id), _) => format!("format 1 cannot hold the secret of {app_id:?}: end it"),
            (None, Some(_)) => "format 1 cannot hold a changed shared secret: put it in the \
                                settings, and start the service once"
                .into(),
        };
        Err(StateError::Io { path: self.dir, cause: io::Error::other(reason) })
    }
}

fn info(executor: &Executor) -> ExecutorShuffleInfo {
    let mut info = ExecutorShuffleInfo::new(executor.dirs.iter().map(|dir| dir.spelled()));
    info.sub_dirs_per_local_dir = executor.sub_dirs();
    info.shuffle_manager = executor.shuffle_manager().into();
    info
}
