//! The directory that holds the registry and the admin socket.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::error::StateError;

/// A state directory that this process has locked, until it drops this or dies.
#[derive(Debug)]
pub(super) struct StateDir {
    path: PathBuf,
    _lock: File,
}

impl StateDir {
    pub(super) fn lock(path: &Path) -> Result<Self, StateError> {
        let io_error = |cause: io::Error| StateError::Io { path: path.into(), cause };
        // Executors may run as other users, so the parents get the usual permissions.
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).map_err(io_error)?;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(io_error)?;

        // Local directories are often open to all, so someone else may have been here first.
        let metadata = fs::symlink_metadata(path.components().as_path()).map_err(io_error)?;
        let ours = metadata.uid() == rustix::process::geteuid().as_raw();
        if !metadata.is_dir() || !ours || metadata.mode() & 0o022 != 0 {
            return Err(StateError::NotPrivate { path: path.into() });
        }

        let lock = File::create(path.join("lock")).map_err(io_error)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: fs::canonicalize(path).map_err(io_error)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StateError::Locked { path: path.into() }),
            Err(TryLockError::Error(cause)) => Err(io_error(cause)),
        }
    }

    /// The path, with links resolved.
    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}
