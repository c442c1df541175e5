//! What the service does unasked. Nothing tells it that files or applications have gone.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Shared;

/// The longest that a deleted file keeps its space, or a moved directory goes unnoticed.
const CACHE_LIFETIME: Duration = Duration::from_secs(2);
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn close_files(shared: Arc<Shared>) -> Infallible {
    loop {
        sleep(CACHE_LIFETIME).await;
        if shared.disk.cache.files() > 0 {
            let shared = shared.clone();
            let _ = spawn_blocking(move || shared.disk.cache.clear()).await;
        }
    }
}

pub(super) async fn expire_executors(shared: Arc<Shared>) -> Infallible {
    let grace = shared.conf.expiry_grace;
    loop {
        sleep(MAX_EXPIRY_INTERVAL.min(grace / 4)).await;
        let looking = shared.clone();
        // The registry logs a failed write, and the next round tries again.
        let expired = spawn_blocking(move || looking.registry.expire(grace, Instant::now())).await;
        if let Ok(Ok(executors @ 1..)) = expired {
            shared.metrics.expired_executors.inc_by(executors as u64);
            tracing::info!(executors, "dropped registrations whose directories are gone");
        }
    }
}
