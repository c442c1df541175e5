//! The figures that the service exports. The manual lists them next to Spark's.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::Ordering;

use emberwire_transport::ServerStats;
use parking_lot::Mutex;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::disk::DiskMetrics;
use super::fetch_log::ReasonCounters;
use super::merge::MergeMetrics;
use super::series::{add, label_value, timer, timers};

/// Applications beyond this many share the series whose `app` is empty.
const MAX_LABELLED_APPS: usize = 256;

type AppLabel = [(&'static str, String); 1];

#[derive(Debug)]
pub(super) struct Metrics {
    registry: Registry,
    /// The series that have no prefix.
    process: Registry,
    extensions: Mutex<Vec<Extension>>,
    pub(super) certificate_expiry: Gauge,
    pub(super) reloads: Counter,
    pub(super) last_reload_failed: Gauge,
    pub(super) request_failures: ReasonCounters,
    pub(super) open_latency: Histogram,
    pub(super) register_latency: Histogram,
    pub(super) fetch_latency: Histogram,
    pub(super) blocks: Counter,
    pub(super) chunks: Counter,
    pub(super) bytes: Counter,
    pub(super) failed_chunks: Counter,
    pub(super) failed_requests: Counter,
    pub(super) fetch_failures: ReasonCounters,
    pub(super) slow_fetches: Counter,
    pub(super) disk_reads: Counter,
    pub(super) disks: DiskMetrics,
    pub(super) merges: MergeMetrics,
    evicted_connections: Counter,
    connections: Counter,
    refused_connections: Counter,
    connection_errors: Counter,
    pub(super) expired_executors: Counter,
    pub(super) refused_registrations: Counter,
    pub(super) state_commits: Counter,
    pub(super) failed_state_writes: Counter,
    pub(super) unstored_changes: Counter,
    pub(super) lost_state_files: Counter,
    pub(super) state_at_risk: Gauge,
    pub(super) registry_bytes: Gauge,
    pub(super) decoded_bytes: Gauge,
    active_connections: Gauge,
    buffered_bytes: Gauge,
    pub(super) open_streams: Gauge,
    pub(super) block_list_bytes: Gauge,
    pub(super) applications: Gauge,
    pub(super) executors: Gauge,
    pub(super) cached_files: Gauge,
    pub(super) cache_bytes: Gauge,
    labelled_apps: Mutex<HashSet<String>>,
    app_blocks: Family<AppLabel, Counter>,
    app_bytes: Family<AppLabel, Counter>,
    app_failed_chunks: Family<AppLabel, Counter>,
    app_queued_chunks: Family<AppLabel, Gauge>,
    app_fetch_latency: Family<AppLabel, Histogram, fn() -> Histogram>,
}

/// Encodes series of the program that runs the service.
struct Extension(Box<dyn Fn() -> String + Send + Sync>);

/// One application's series.
#[derive(Debug)]
pub(super) struct AppMetrics {
    pub(super) blocks: Counter,
    pub(super) bytes: Counter,
    pub(super) failed_chunks: Counter,
    pub(super) queued_chunks: Gauge,
    pub(super) fetch_latency: Histogram,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix("emberwire_shuffle");
        let all = &mut registry;
        all.register("build", "The release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
        let mut process = Registry::default();
        #[cfg(target_os = "linux")]
        process.register_collector(Box::new(super::process::ProcessMetrics));
        Self {
            process,
            extensions: Mutex::default(),
            certificate_expiry: add(
                all,
                "certificate_expiry_timestamp_seconds",
                "When the TLS certificate expires; 0 without one",
            ),
            reloads: add(all, "reloads", "Tries to reload the settings"),
            last_reload_failed: add(all, "last_reload_failed", "1 if the last of them failed"),
            request_failures: add(all, "request_failures", "Failed RPCs, by reason"),
            open_latency: timer(all, "open_block_request_seconds", "Time to open a stream"),
            register_latency: timer(all, "register_executor_request_seconds", "Time to register"),
            fetch_latency: timer(
                all,
                "fetch_seconds",
                "Time from opening a stream to its last block",
            ),
            blocks: add(all, "blocks", "Blocks served; a batch counts all its partitions"),
            chunks: add(all, "chunks", "Chunks served; a batch counts once"),
            bytes: add(all, "block_bytes", "Bytes of blocks handed to connections"),
            failed_chunks: add(all, "failed_chunks", "Chunks that could not be read"),
            failed_requests: add(all, "failed_requests", "RPCs that were refused or failed"),
            disk_reads: add(all, "disk_reads", "Reads that had to wait for a disk"),
            disks: DiskMetrics::register(all),
            merges: MergeMetrics::register(all),
            fetch_failures: add(all, "fetch_failures", "Chunks that could not be read, by reason"),
            slow_fetches: add(all, "slow_fetches", "Fetches that took longer than the threshold"),
            evicted_connections: add(
                all,
                "evicted_connections",
                "Peers closed because they lagged",
            ),
            connections: add(all, "connections", "Connections that were accepted"),
            refused_connections: add(all, "refused_connections", "Connections over a limit"),
            connection_errors: add(
                all,
                "connection_errors",
                "Connections or handshakes that failed",
            ),
            expired_executors: add(all, "expired_executors", "Registrations that expired"),
            refused_registrations: add(all, "refused_registrations", "Executors turned away"),
            state_commits: add(all, "state_commits", "Batches of changes that were stored"),
            failed_state_writes: add(all, "failed_state_writes", "Tries to store that failed"),
            unstored_changes: add(all, "unstored_changes", "Changes acknowledged from memory"),
            lost_state_files: add(all, "lost_state_files", "Times that state files went missing"),
            state_at_risk: add(all, "state_at_risk", "1 while a crash would lose state"),
            registry_bytes: add(all, "registry_bytes", "Memory held by the registry"),
            decoded_bytes: add(all, "decoded_bytes", "Memory held by decoded requests"),
            active_connections: add(all, "active_connections", "Open connections"),
            buffered_bytes: add(all, "buffered_bytes", "Memory held by connections"),
            open_streams: add(all, "open_streams", "Streams that are not fully served"),
            block_list_bytes: add(all, "block_list_bytes", "Memory held by open streams"),
            applications: add(all, "registered_applications", "Applications in the registry"),
            executors: add(all, "registered_executors", "Executors in the registry"),
            cached_files: add(all, "cached_files", "Index and data files held open"),
            cache_bytes: add(all, "cache_bytes", "Memory held for those files"),
            app_blocks: add(all, "app_blocks", "Blocks served, by application"),
            app_bytes: add(all, "app_block_bytes", "Bytes served, by application"),
            app_failed_chunks: add(all, "app_failed_chunks", "Failed chunks, by application"),
            app_queued_chunks: add(all, "app_queued_chunks", "Chunks opened and not yet served"),
            app_fetch_latency: timers(all, "app_fetch_seconds", "Time of a fetch, by application"),
            labelled_apps: Mutex::default(),
            registry,
        }
    }

    /// The series of an application, or the shared ones if there are too many.
    pub(super) fn add_app(&self, app_id: &str) -> AppMetrics {
        let mut labelled = self.labelled_apps.lock();
        let has_own = !app_id.is_empty() && labelled.len() < MAX_LABELLED_APPS;
        labelled.extend(has_own.then(|| app_id.into()));
        let label = label(if has_own { app_id } else { "" });
        AppMetrics {
            blocks: self.app_blocks.get_or_create_owned(&label),
            bytes: self.app_bytes.get_or_create_owned(&label),
            failed_chunks: self.app_failed_chunks.get_or_create_owned(&label),
            queued_chunks: self.app_queued_chunks.get_or_create_owned(&label),
            fetch_latency: self.app_fetch_latency.get_or_create_owned(&label),
        }
    }

    pub(super) fn remove_app(&self, app_id: &str) {
        if !self.labelled_apps.lock().remove(app_id) {
            return;
        }
        let label = label(app_id);
        self.app_blocks.remove(&label);
        self.app_bytes.remove(&label);
        self.app_failed_chunks.remove(&label);
        self.app_queued_chunks.remove(&label);
        self.app_fetch_latency.remove(&label);
    }

    /// Copies the figures that the servers keep themselves.
    pub(super) fn copy_from(&self, servers: &[ServerStats]) {
        let sum = |field: fn(&ServerStats) -> u64| servers.iter().map(field).sum::<u64>();
        let raise = |counter: &Counter, value| counter.inner().fetch_max(value, Ordering::Relaxed);
        raise(&self.connections, sum(|stats| stats.accepted_connections));
        raise(&self.refused_connections, sum(|stats| stats.refused_connections));
        raise(&self.connection_errors, sum(|stats| stats.connection_errors));
        raise(&self.evicted_connections, sum(|stats| stats.evicted_connections));
        self.active_connections.set(sum(|stats| stats.active_connections) as i64);
        self.buffered_bytes.set(sum(|stats| stats.buffered_bytes) as i64);
    }

    pub(super) fn extend(&self, encode: impl Fn() -> String + Send + Sync + 'static) {
        self.extensions.lock().push(Extension(Box::new(encode)));
    }

    /// Everything, in the OpenMetrics text format.
    pub(super) fn encode(&self) -> String {
        let mut text: String = self.extensions.lock().iter().map(|encode| encode.0()).collect();
        encode_registry(&mut text, &self.process)
            .and_then(|()| encode(&mut text, &self.registry))
            .expect("writing to a string cannot fail");
        text
    }
}

impl fmt::Debug for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extension").finish_non_exhaustive()
    }
}

fn label(app_id: &str) -> AppLabel {
    [("app", label_value(app_id))]
}
