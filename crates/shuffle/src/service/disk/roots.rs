//! The directories below which executors may keep their files, and where their links lead.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use emberwire_transport::{Device, DeviceError, Disks};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::confinement::resolve;

#[derive(Debug)]
pub(in crate::service) struct Roots {
    roots: Vec<Arc<Root>>,
    first_look: OnceCell<()>,
    control: Disks,
}

#[derive(Debug)]
struct Root {
    /// As it was configured, made absolute.
    spelled: PathBuf,
    /// As of the last look that succeeded. Before the first, it is taken to have no link.
    resolved: Mutex<PathBuf>,
}

impl Roots {
    pub(super) fn new(roots: &[PathBuf], control: Disks) -> Self {
        let root = |path: &PathBuf| {
            let spelled = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            Arc::new(Root { resolved: Mutex::new(spelled.clone()), spelled })
        };
        Self { roots: roots.iter().map(root).collect(), first_look: OnceCell::new(), control }
    }

    /// Waits until the roots have been resolved once, each for at most `patience`.
    pub(in crate::service) async fn ready(&self, patience: Duration) {
        self.first_look.get_or_init(|| self.refresh_all(patience)).await;
    }

    /// Resolves the roots again, side by side, each on the devices that its path leads over. For one
    /// that takes longer than `patience`, the last result stands.
    pub(in crate::service) async fn refresh_all(&self, patience: Duration) {
        let refresh = |root: &Arc<Root>| {
            let (root, control) = (root.clone(), self.control.clone());
            timeout(patience, async move {
                let (device, path) =
                    (control.device(&root.spelled).await.ok()?, root.spelled.clone());
                let resolved = device.run(move |_| resolve(&path)).await.ok()?.ok()?;
                *root.resolved.lock() = resolved;
                Some(())
            })
        };
        self.roots.iter().map(refresh).collect::<JoinSet<_>>().join_all().await;
    }

    /// The roots, as last resolved.
    pub(in crate::service) fn resolved(&self) -> Vec<PathBuf> {
        self.roots.iter().map(|root| root.resolved.lock().clone()).collect()
    }

    /// Whether a resolved directory may be registered.
    pub(in crate::service) fn allow(&self, dir: &Path) -> bool {
        self.roots.is_empty() || self.holder(dir).is_some()
    }

    /// The innermost root of a resolved directory.
    pub(super) fn holder(&self, dir: &Path) -> Option<PathBuf> {
        let holders = self.resolved().into_iter().filter(|root| dir.starts_with(root));
        holders.max_by_key(|root| root.as_os_str().len())
    }

    /// What `dir` resolves to if it has no link below its root. `None` if it is not spelled as a
    /// plain path below a root. This touches no disk.
    pub(in crate::service) fn presume(&self, dir: &Path) -> Option<PathBuf> {
        if dir.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        self.roots.iter().find_map(|root| {
            let resolved = root.resolved.lock();
            let rest = dir.strip_prefix(&root.spelled).or(dir.strip_prefix(&*resolved)).ok()?;
            Some(resolved.components().chain(rest.components()).collect())
        })
    }

    /// The threads for a look at a path that cannot be [presumed](Self::presume).
    pub(in crate::service) async fn device_of(&self, path: &Path) -> Result<Device, DeviceError> {
        self.control.device(path).await
    }
}
