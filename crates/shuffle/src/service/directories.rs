//! Where the service touches executors' directories, other than for a block.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::application::Application;
use super::error::RequestError;
use super::executor::LocalDir;
use super::removal;
use super::shared::Shared;

/// Checks a directory that is being registered.
pub(super) async fn admit(
    shared: &Arc<Shared>,
    application: &Application,
    app_id: &str,
    dir: &str,
) -> Result<LocalDir, RequestError> {
    let (checking, app_id, spelled) = (shared.clone(), app_id.to_owned(), dir.to_owned());
    let admit = move |_: &Path| checking.disk.confinement.admit(&app_id, &spelled);
    Ok(LocalDir::new(dir, &on_disk_of(shared, application, dir.as_ref(), admit).await??))
}

/// A directory that cannot be looked at, as on a failing disk, counts as present.
pub(super) async fn is_missing(shared: &Shared, application: &Application, dir: &Path) -> bool {
    let look =
        |dir: &Path| dir.metadata().is_err_and(|e| matches!(e.kind(), NotFound | NotADirectory));
    on_disk_of(shared, application, dir, look).await.unwrap_or(false)
}

/// A directory with its links resolved, or as it is if that fails.
pub(super) async fn resolve(shared: &Shared, application: &Application, dir: &Path) -> PathBuf {
    let resolved = on_disk_of(shared, application, dir, Path::canonicalize).await;
    resolved.ok().and_then(Result::ok).unwrap_or_else(|| dir.into())
}

/// Deletes a resolved directory with all that is in it. The error is the reason why not.
pub(super) async fn delete(
    shared: &Shared,
    application: &Application,
    dir: &Path,
) -> Result<(), String> {
    let removed = on_disk_of(shared, application, dir, removal::remove_tree).await;
    removed.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

/// Runs `work` on a thread that may wait for the disk of `path`.
async fn on_disk_of<T: Send + 'static>(
    _shared: &Shared,
    application: &Application,
    path: &Path,
    work: impl FnOnce(&Path) -> T + Send + 'static,
) -> Result<T, RequestError> {
    let path = path.to_owned();
    Ok(application.share.control.run(move || work(&path)).await)
}
