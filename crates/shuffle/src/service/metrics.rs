//! The figures that the service exports. The manual lists them next to Spark's.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use emberwire_transport::ServerStats;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// Applications beyond this many share the series whose `app` is empty.
const MAX_LABELLED_APPS: usize = 256;

type AppLabel = [(&'static str, String); 1];

#[derive(Debug)]
pub(super) struct Metrics {
    registry: Registry,
    pub(super) open_latency: Histogram,
    pub(super) register_latency: Histogram,
    pub(super) fetch_latency: Histogram,
    pub(super) blocks: Counter,
    pub(super) chunks: Counter,
    pub(super) bytes: Counter,
    pub(super) failed_chunks: Counter,
    pub(super) failed_requests: Counter,
    pub(super) disk_reads: Counter,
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
}

/// One application's series.
#[derive(Debug)]
pub(super) struct AppMetrics {
    pub(super) blocks: Counter,
    pub(super) bytes: Counter,
    pub(super) failed_chunks: Counter,
    pub(super) queued_chunks: Gauge,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix("emberwire_shuffle");
        let all = &mut registry;
        Self {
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
            disk_reads: add(all, "disk_reads", "Chunks that needed a disk thread"),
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
    }

    /// Copies the figures that the servers keep themselves.
    pub(super) fn copy_from(&self, servers: &[ServerStats]) {
        let sum = |field: fn(&ServerStats) -> u64| servers.iter().map(field).sum::<u64>();
        let raise = |counter: &Counter, value| counter.inner().fetch_max(value, Ordering::Relaxed);
        raise(&self.connections, sum(|stats| stats.accepted_connections));
        raise(&self.refused_connections, sum(|stats| stats.refused_connections));
        raise(&self.connection_errors, sum(|stats| stats.connection_errors));
        self.active_connections.set(sum(|stats| stats.active_connections) as i64);
        self.buffered_bytes.set(sum(|stats| stats.buffered_bytes) as i64);
    }

    /// Everything, in the OpenMetrics text format.
    pub(super) fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("writing to a string cannot fail");
        text
    }
}

/// The format has no escape for most control characters, and the text may end up on a terminal.
fn label(app_id: &str) -> AppLabel {
    [("app", app_id.escape_debug().to_string())]
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// Buckets from 0.1 ms to 105 s.
fn timer(registry: &mut Registry, name: &str, help: &str) -> Histogram {
    let histogram = Histogram::new(exponential_buckets(0.0001, 4.0, 11));
    registry.register(name, help, histogram.clone());
    histogram
}
