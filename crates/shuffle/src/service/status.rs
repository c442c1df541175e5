//! What a running service tells its operator.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::admin::report::{ApplicationStatus, DiskStatus, Look, ServiceStatus};
use super::application::Application;
use super::directories;
use super::shared::Shared;
use super::usage::Walk;

/// How long disks are given to answer. What they have not by then is reported as unknown.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn report(shared: &Arc<Shared>, look: Look) -> ServiceStatus {
    let mut applications = shared.registry.applications();
    applications.sort_by(|a, b| a.id.cmp(&b.id));
    let mut statuses: Vec<_> = applications.iter().map(|app| from_memory(app)).collect();
    if look != Look::Nothing {
        look_at_disks(shared, &applications, &mut statuses, look).await;
    }
    ServiceStatus {
        version: env!("CARGO_PKG_VERSION").into(),
        process_id: std::process::id(),
        uptime_seconds: shared.started.elapsed().as_secs_f64(),
        authenticates: shared.keyring.is_in_use(),
        state_at_risk: shared.keeper.trouble(),
        connections: shared.servers.lock().iter().map(|s| s.stats().active_connections).sum(),
        disks: disks(shared),
        applications: statuses,
    }
}

fn disks(shared: &Shared) -> Vec<DiskStatus> {
    shared.disk.update_gauges();
    let count = |gauge: &Gauge| gauge.get().max(0).cast_unsigned();
    let volumes = shared.disk.volumes();
    let disks = volumes.iter().map(|volume| {
        let metrics = &volume.metrics;
        DiskStatus {
            root: volume.root.display().to_string(),
            hung: metrics.hung.get() > 0,
            free_bytes: (metrics.size_bytes.get() > 0).then(|| count(&metrics.free_bytes)),
            queue: count(&metrics.queue) + count(&metrics.running),
            reads: metrics.reads.get(),
            read_bytes: metrics.bytes.get(),
            waits: metrics.waits.count(),
            wait_seconds: metrics.waits.sum(),
            errors: metrics.errors.get(),
        }
    });
    disks.collect()
}

fn from_memory(application: &Application) -> ApplicationStatus {
    let metrics = &application.metrics;
    ApplicationStatus {
        summary: application.summary(),
        directories: Vec::new(),
        has_directories: None,
        bytes_on_disk: None,
        bytes_complete: false,
        connections: application.connections(),
        queued_chunks: metrics.queued_chunks.get().max(0).cast_unsigned(),
        served_bytes: metrics.bytes.get(),
        failed_chunks: metrics.failed_chunks.get(),
    }
}

/// Each root is looked at by a task of its own, so that a sick one hides nothing on the others.
async fn look_at_disks(
    shared: &Arc<Shared>,
    applications: &[Arc<Application>],
    statuses: &mut [ApplicationStatus],
    look: Look,
) {
    let deadline = Instant::now() + PATIENCE;
    let mut looks = JoinSet::new();
    // However many applications there are, a root's fetches compete with one step of counting.
    let mut turns = BTreeMap::<PathBuf, Arc<Mutex<()>>>::new();
    for (index, application) in applications.iter().enumerate() {
        let executors = application.holders_of_files();
        let dirs = || executors.iter().flat_map(|executor| &executor.dirs);
        let status = &mut statuses[index];
        status.has_directories = Some(false);
        if look == Look::Usage {
            (status.bytes_on_disk, status.bytes_complete) = (Some(0), true);
            status.directories = dirs().map(|dir| dir.spelled().into()).collect();
            status.directories.sort();
            status.directories.dedup();
        }

        let mut by_root = BTreeMap::<_, Vec<PathBuf>>::new();
        for dir in dirs() {
            let root = shared.disk.volume(dir.path()).root.clone();
            by_root.entry(root).or_default().push(dir.path().into());
        }
        for (root, dirs) in by_root {
            let turn = turns.entry(root).or_default().clone();
            let (shared, application) = (shared.clone(), application.clone());
            looks.spawn(async move {
                let exists = timeout_at(deadline, any_exists(&shared, &application, &dirs)).await;
                let usage = match look {
                    Look::Usage => measure(&shared, &application, dirs, &turn, deadline).await,
                    _ => (0, false),
                };
                (index, exists.unwrap_or(true), usage)
            });
        }
        // There may be very many.
        tokio::task::yield_now().await;
    }
    for (index, exists, (bytes, complete)) in looks.join_all().await {
        let status = &mut statuses[index];
        status.has_directories = status.has_directories.map(|others| others || exists);
        status.bytes_on_disk = status.bytes_on_disk.map(|others| others.saturating_add(bytes));
        status.bytes_complete &= complete;
    }
}

async fn any_exists(shared: &Shared, application: &Application, dirs: &[PathBuf]) -> bool {
    for dir in dirs {
        if !directories::is_missing(shared, application, dir).await {
            return true;
        }
    }
    false
}

/// The bytes found by the deadline, and whether those are all.
async fn measure(
    shared: &Shared,
    application: &Application,
    dirs: Vec<PathBuf>,
    turn: &Mutex<()>,
    deadline: Instant,
) -> (u64, bool) {
    let lane = shared.disk.lane(&application.share, &dirs[0]);
    let mut walk = Walk::new(dirs);
    while !walk.is_finished() {
        let so_far = walk.bytes;
        let step = lane.chore(move |thread| {
            walk.step(|| _ = thread.end_step());
            walk
        });
        let in_turn = async {
            let _turn = turn.lock().await;
            step.await
        };
        match timeout_at(deadline, in_turn).await {
            Ok(Ok(further)) if Instant::now() < deadline => walk = further,
            _ => return (so_far, false),
        }
    }
    (walk.bytes, !walk.has_gaps)
}
