use std::sync::Arc;

use tokio::sync::Semaphore;

/// A limit on the file operations that wait for a disk at once, each on one of tokio's blocking
/// threads. Waiters are served in order. Clones share the limit.
///
/// All disks share those threads, and an operation has no timeout. A [`Device`](super::Device) keeps
/// a disk that hangs from holding up the others.
#[derive(Clone, Debug)]
pub struct DiskPool(Arc<Limit>);

#[derive(Debug)]
struct Limit {
    permits: Arc<Semaphore>,
    parent: Option<DiskPool>,
}

impl DiskPool {
    /// A pool that runs up to `threads` operations at once, and at least one.
    pub fn new(threads: usize) -> Self {
        Self::below(None, threads)
    }

    /// A share of this pool, whose users together take at most `threads` of its places. With one
    /// share for each tenant, none can queue more than that ahead of the others.
    #[must_use]
    pub fn share(&self, threads: usize) -> Self {
        Self::below(Some(self.clone()), threads)
    }

    /// Waits for a place, then runs `operation` on a blocking thread.
    ///
    /// # Cancel safety
    ///
    /// An operation that has started runs to its end, and keeps its place until then.
    ///
    /// # Panics
    ///
    /// If `operation` does.
    pub async fn run<T: Send + 'static>(
        &self,
        operation: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let mut places = Vec::new();
        let mut pool = Some(self);
        while let Some(Self(limit)) = pool {
            places.extend(limit.permits.clone().acquire_owned().await);
            pool = limit.parent.as_ref();
        }
        let task = tokio::task::spawn_blocking(move || {
            let _places = places;
            operation()
        });
        match task.await.map_err(|error| error.try_into_panic()) {
            Ok(output) => output,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the caller too.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    fn below(parent: Option<Self>, threads: usize) -> Self {
        let permits = Arc::new(Semaphore::new(threads.clamp(1, Semaphore::MAX_PERMITS)));
        Self(Arc::new(Limit { permits, parent }))
    }
}
