//! What the service does unasked. Nothing tells it that files or applications have gone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::operations;
use super::shared::Shared;

/// The longest that a deleted file keeps its space, or a moved directory goes unnoticed.
const CACHE_LIFETIME: Duration = Duration::from_secs(2);
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn close_files(shared: Arc<Shared>) {
    loop {
        sleep(CACHE_LIFETIME).await;
        if shared.disk.cache.files() > 0 {
            let shared = shared.clone();
            let _ = spawn_blocking(move || shared.disk.cache.clear()).await;
        }
    }
}

pub(super) async fn expire_executors(shared: Arc<Shared>) {
    let grace = shared.conf.expiry_grace;
    if grace.is_zero() {
        return;
    }
    loop {
        sleep(MAX_EXPIRY_INTERVAL.min(grace / 4)).await;
        let executors = operations::expire(&shared, grace, Instant::now()).await;
        if executors > 0 {
            shared.metrics.expired_executors.inc_by(executors as u64);
            tracing::info!(executors, "dropped registrations whose directories are gone");
        }
    }
}

/// The thread that writes the state cannot say that it is stuck.
pub(super) async fn watch_store(shared: Arc<Shared>) {
    loop {
        sleep(REPORT_INTERVAL).await;
        if !shared.tenure.has_ended() {
            shared.keeper.report();
        }
    }
}
