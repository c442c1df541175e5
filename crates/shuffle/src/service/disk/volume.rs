//! One root on one device: its cache, its figures and its health.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use emberwire_transport::Device;
use tokio::time::sleep;

use super::cache::{Cache, Room};
use super::metrics::VolumeMetrics;

/// The longest that a deleted file keeps its space, or a moved directory goes unnoticed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const HEALTH_INTERVAL: Duration = Duration::from_millis(500);
/// The least time between two warnings that a disk fails reads.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(in crate::service) struct Volume {
    /// What the log and the metrics call it.
    pub(in crate::service) root: PathBuf,
    pub(super) device: Device,
    /// The threads that look at directories.
    pub(super) control: Device,
    pub(super) cache: Cache,
    pub(in crate::service) metrics: VolumeMetrics,
}

impl Volume {
    pub(super) fn new(
        root: PathBuf,
        device: Device,
        control: Device,
        room: Arc<Room>,
        metrics: VolumeMetrics,
    ) -> Self {
        Self { root, device, control, cache: Cache::new(room), metrics }
    }

    /// Closes the files that are stale or unused, and looks at the free space, again and again.
    pub(in crate::service) async fn sweep(self: Arc<Self>) {
        let queue = self.device.share(1);
        loop {
            let volume = self.clone();
            // A disk that hangs is for `watch` to report.
            let _ = queue
                .run(move |thread| {
                    volume.cache.sweep(thread);
                    if let Ok(space) = rustix::fs::statvfs(&volume.root) {
                        let bytes =
                            |blocks: u64| blocks.saturating_mul(space.f_frsize).cast_signed();
                        volume.metrics.free_bytes.set(bytes(space.f_bavail));
                        volume.metrics.size_bytes.set(bytes(space.f_blocks));
                    }
                })
                .await;
            sleep(SWEEP_INTERVAL).await;
        }
    }

    /// Logs when the disk hangs, recovers, or fails reads. Its own threads could not say so.
    pub(in crate::service) async fn watch(self: Arc<Self>) {
        let root = &self.root;
        let (mut was_hung, mut reported_errors, mut quiet) = (false, 0, Duration::ZERO);
        loop {
            sleep(HEALTH_INTERVAL).await;
            let hung_for = self.hung_for();
            match (was_hung, hung_for) {
                (false, Some(time)) => tracing::warn!(
                    ?root,
                    "a disk hangs: it has not answered for {time:.0?}; its fetches will time out"
                ),
                (true, None) => tracing::info!(?root, "a disk that hung answers again"),
                _ => {}
            }
            was_hung = hung_for.is_some();

            quiet = quiet.saturating_sub(HEALTH_INTERVAL);
            let errors = self.metrics.errors.get() - reported_errors;
            if errors > 0 && quiet.is_zero() {
                tracing::warn!(?root, errors, "a disk is failing reads");
                (reported_errors, quiet) = (reported_errors + errors, WARNING_INTERVAL);
            }
        }
    }

    pub(super) fn update_gauges(&self) {
        let stats = self.device.stats();
        self.metrics.queue.set(stats.queued as i64);
        self.metrics.running.set(stats.running as i64);
        self.metrics.hung.set(self.hung_for().is_some().into());
    }

    fn hung_for(&self) -> Option<Duration> {
        let stats = [self.device.stats(), self.control.stats()];
        stats.iter().filter(|stats| stats.hung).map(|stats| stats.stalled_for).max()
    }
}
