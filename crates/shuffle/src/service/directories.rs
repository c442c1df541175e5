//! Where the service touches executors' directories, other than for a block.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::timeout;

use super::application::Application;
use super::disk::resolve as resolve_links;
use super::error::RequestError;
use super::executor::LocalDir;
use super::removal;
use super::shared::Shared;

/// How long a registration waits for one disk. An executor gives it 5 s in all.
const PATIENCE: Duration = Duration::from_secs(1);

/// Checks a directory that is being registered.
///
/// An executor has a directory on every disk, and must not be turned away because one of them
/// hangs. That one is taken to have no link below its root. If it has, nothing is read through it.
pub(super) async fn admit(
    shared: &Shared,
    application: &Application,
    app_id: &str,
    dir: &str,
) -> Result<LocalDir, RequestError> {
    let (roots, path) = (&shared.disk.roots, Path::new(dir));
    let refuse = |reason: String| RequestError::LocalDir { dir: dir.into(), reason };
    roots.ready(PATIENCE).await;
    let look = look(shared, application, path, resolve_links);
    let resolved = match roots.presume(path) {
        Some(presumed) => {
            timeout(PATIENCE, look).await.ok().and_then(Result::ok).unwrap_or(Ok(presumed))
        }
        None => look.await?,
    };
    let resolved = resolved.map_err(|cause| refuse(format!("cannot be resolved ({cause})")))?;
    if !roots.allow(&resolved) {
        // A link in a root may have changed just now.
        roots.refresh_all(PATIENCE).await;
    }
    let reason = shared.disk.confinement.objection(app_id, &resolved, roots);
    reason.map_or_else(|| Ok(LocalDir::new(dir, &resolved)), |reason| Err(refuse(reason.into())))
}

/// A directory that cannot be looked at, as on a failing disk, counts as present.
pub(super) async fn is_missing(shared: &Shared, application: &Application, dir: &Path) -> bool {
    let is_missing =
        |dir: &Path| dir.metadata().is_err_and(|e| matches!(e.kind(), NotFound | NotADirectory));
    look(shared, application, dir, is_missing).await.unwrap_or(false)
}

/// A directory with its links resolved, or as it is if that fails.
pub(super) async fn resolve(shared: &Shared, application: &Application, dir: &Path) -> PathBuf {
    let resolved = look(shared, application, dir, Path::canonicalize).await;
    resolved.ok().and_then(Result::ok).unwrap_or_else(|| dir.into())
}

/// Deletes a resolved directory with all that is in it. The error is the reason why not.
pub(super) async fn delete(
    shared: &Shared,
    application: &Application,
    dir: &Path,
) -> Result<(), String> {
    let (lane, dir) = (shared.disk.lane(&application.share, dir), dir.to_owned());
    let removed = lane.chore(move |thread| removal::remove_tree(&dir, thread)).await;
    removed.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

/// Runs `work` on a thread that may wait for the disk of `path`.
async fn look<T: Send + 'static>(
    shared: &Shared,
    application: &Application,
    path: &Path,
    work: impl FnOnce(&Path) -> T + Send + 'static,
) -> Result<T, RequestError> {
    let path = path.to_owned();
    match shared.disk.roots.presume(&path) {
        Some(presumed) => {
            let lane = shared.disk.lane(&application.share, &presumed);
            lane.look(move || work(&path)).await
        }
        None => Ok(shared.disk.roots.device_of(&path).await?.run(move |_| work(&path)).await?),
    }
}
