//! The figures of each root.

use std::path::Path;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::service::series::{add, label_value, timers};

type RootLabel = [(&'static str, String); 1];

#[derive(Clone, Debug)]
pub(in crate::service) struct DiskMetrics {
    pub(super) read_ahead_unserved: Gauge,
    reads: Family<RootLabel, Counter>,
    bytes: Family<RootLabel, Counter>,
    errors: Family<RootLabel, Counter>,
    waits: Family<RootLabel, Histogram, fn() -> Histogram>,
    queue: Family<RootLabel, Gauge>,
    running: Family<RootLabel, Gauge>,
    hung: Family<RootLabel, Gauge>,
    free_bytes: Family<RootLabel, Gauge>,
    size_bytes: Family<RootLabel, Gauge>,
    read_ahead: Family<RootLabel, Counter>,
    read_ahead_used: Family<RootLabel, Counter>,
    read_ahead_wasted: Family<RootLabel, Counter>,
}

/// One root's series.
#[derive(Debug)]
pub(in crate::service) struct VolumeMetrics {
    pub(in crate::service) reads: Counter,
    pub(in crate::service) bytes: Counter,
    pub(in crate::service) errors: Counter,
    pub(in crate::service) waits: Histogram,
    pub(in crate::service) queue: Gauge,
    pub(in crate::service) running: Gauge,
    pub(in crate::service) hung: Gauge,
    pub(in crate::service) free_bytes: Gauge,
    pub(in crate::service) size_bytes: Gauge,
    pub(super) read_ahead: ReadAheadMetrics,
}

/// Bytes that were read for later blocks, and what became of them.
#[derive(Clone, Debug, Default)]
pub(super) struct ReadAheadMetrics {
    pub(super) read: Counter,
    pub(super) used: Counter,
    pub(super) wasted: Counter,
}

impl DiskMetrics {
    pub(in crate::service) fn register(all: &mut Registry) -> Self {
        Self {
            waits: timers(all, "disk_read_seconds", "Reads that had to wait for the disk"),
            reads: add(all, "disk_root_reads", "Chunks read, from the disk or the page cache"),
            bytes: add(all, "disk_read_bytes", "Bytes of those chunks"),
            errors: add(all, "disk_errors", "Reads that the disk failed"),
            queue: add(all, "disk_queue", "Jobs that wait for a thread of the device"),
            running: add(all, "disk_running", "Jobs that run on the device"),
            hung: add(all, "disk_hung", "1 while the disk does not answer"),
            free_bytes: add(all, "disk_free_bytes", "Free space"),
            size_bytes: add(all, "disk_size_bytes", "All space"),
            read_ahead: add(all, "disk_read_ahead_bytes", "Bytes read for later blocks"),
            read_ahead_used: add(all, "disk_read_ahead_used_bytes", "Those that were served"),
            read_ahead_wasted: add(all, "disk_read_ahead_wasted_bytes", "Those that never were"),
            read_ahead_unserved: add(all, "read_ahead_unserved_bytes", "Those that still may be"),
        }
    }

    pub(super) fn of(&self, root: &Path) -> VolumeMetrics {
        let label = [("root", label_value(&root.to_string_lossy()))];
        VolumeMetrics {
            reads: self.reads.get_or_create_owned(&label),
            bytes: self.bytes.get_or_create_owned(&label),
            errors: self.errors.get_or_create_owned(&label),
            waits: self.waits.get_or_create_owned(&label),
            queue: self.queue.get_or_create_owned(&label),
            running: self.running.get_or_create_owned(&label),
            hung: self.hung.get_or_create_owned(&label),
            free_bytes: self.free_bytes.get_or_create_owned(&label),
            size_bytes: self.size_bytes.get_or_create_owned(&label),
            read_ahead: ReadAheadMetrics {
                read: self.read_ahead.get_or_create_owned(&label),
                used: self.read_ahead_used.get_or_create_owned(&label),
                wasted: self.read_ahead_wasted.get_or_create_owned(&label),
            },
        }
    }
}
