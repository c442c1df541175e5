//! A real file system on a disk that is slow, hangs or fails.
//!
//! These need root, FUSE and loop devices, and fail without them.
#![cfg(target_os = "linux")]

mod rig;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::num::NonZeroU64;
use std::path::Path;
use std::time::{Duration, Instant};

use emberwire_interop::Model;
use futures_util::FutureExt;
use futures_util::future::join_all;
use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, Signal, kill_process};

use self::rig::{Executor, Kernel, Rig, block, round_trip, unhindered};
use crate::fixture::{http_get, until};

/// Each scenario runs as it is, and as it would on an old kernel.
macro_rules! on_both_kernels {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            #[ignore = "needs root and FUSE: run `cargo xtask disks`"]
            async fn on_this_kernel() {
                super::$scenario(super::Kernel::Current).await;
            }

            #[tokio::test]
            #[ignore = "needs root and FUSE: run `cargo xtask disks`"]
            async fn on_an_old_kernel() {
                super::$scenario(super::Kernel::Old).await;
            }
        }
    )*};
}

on_both_kernels!(
    a_block_with_cached_ends_holds_up_no_event_loop,
    a_cold_stage_does_not_delay_another_disk,
    a_hung_disk_hurts_only_its_own_fetches,
    a_service_that_stops_on_a_hung_disk_frees_its_port_and_state,
    a_read_error_fails_one_block,
    removing_blocks_closes_only_their_files,
    read_ahead_saves_reads_unless_it_is_off,
);

async fn a_block_with_cached_ends_holds_up_no_event_loop(kernel: Kernel) {
    let rig = Rig::new(kernel, "--conf spark.emberwire.shuffle.readAhead=false");
    let (cold, other) = (rig.on_slow_disk("cold", "1").await, bystander(&rig, "other").await);
    for (map, len) in [(0, 50_001), (1, 900_001)] {
        cold.write_maps(map..map + 1, 5, len);
        rig.disk.forget().unwrap();
        // Fetches of the neighbours would cache these pages, but the kernel may read on from them.
        let data = File::open(cold.file(map, "data")).unwrap();
        for neighbour in [1, 3] {
            let (start, len) = (neighbour * len as u64, NonZeroU64::new(len as u64));
            fadvise(&data, start, len, Advice::WillNeed).unwrap();
        }
        until("the neighbours", || rig.disk.reads().unwrap().in_flight == 0).await;
        fs::read(cold.file(map, "index")).unwrap();

        rig.disk.set(Model::Hung).unwrap();
        let connection = cold.connect().await;
        let mut call = cold.ask(&connection, map..map + 1, 2).await.remove(0);
        rig.until_reading().await;
        unhindered(other.fetch(0..1, 0, SMALL)).await;
        unhindered(round_trip(&connection)).await;
        assert!((&mut call).now_or_never().is_none(), "the block needed no read");
        rig.disk.set(Model::Free).unwrap();
        assert!(call.await.unwrap() == block(map, 2, len));
    }
}

async fn a_cold_stage_does_not_delay_another_disk(kernel: Kernel) {
    let rig = Rig::new(kernel, "");
    let (cold, other) = (rig.on_slow_disk("cold", "1").await, bystander(&rig, "other").await);
    cold.write_maps(0..40, 72, 50_001);
    rig.disk.forget().unwrap();
    rig.disk.set(Model::Sluggish).unwrap();

    let (start, read_before) = (Instant::now(), read_by_event_loops(&rig));
    let (mut rounds, mut delayed, is_over) = (0, Duration::ZERO, Cell::new(false));
    let neighbour = async {
        while !is_over.get() {
            let asked = Instant::now();
            other.fetch(0..1, 0, SMALL).await;
            rounds += 1;
            if asked.elapsed() > Duration::from_millis(100) {
                delayed += asked.elapsed();
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let stage = reduce_stage(&cold, 40, 72, 50_001).map(|()| is_over.set(true));
    tokio::join!(neighbour, stage);

    assert!(rig.disk.reads().unwrap().bytes >= 40 * 72 * 50_001, "the files were not cold");
    // A wake-up is a read of eight bytes, so all of them together are less than a few blocks.
    let read = read_by_event_loops(&rig) - read_before;
    assert!(read < 200_000, "event loops read {read} bytes");
    println!("{rounds} fetches; {delayed:?} of {:?} in waits over 100 ms", start.elapsed());
    assert!(delayed < start.elapsed() / 5, "{delayed:?} of {:?} in long waits", start.elapsed());
}

async fn a_hung_disk_hurts_only_its_own_fetches(kernel: Kernel) {
    let rig = Rig::new(kernel, "--conf spark.emberwire.diskTimeout=8s");
    let sick = rig.on_slow_disk("app", "1").await;
    let (same_app, other) = (bystander(&rig, "app").await, bystander(&rig, "other").await);
    let hung_at = hang_under(&rig, &sick, 300).await;
    let patient = sick.connect().await;
    let waiting = sick.ask(&patient, 0..1, 1).await.remove(0);

    unhindered(same_app.fetch(0..1, 0, SMALL)).await;
    unhindered(other.fetch(0..1, 0, SMALL)).await;
    unhindered(rig.on_good_disk("app", "late")).await;
    for probe in ["/livez", "/healthz"] {
        assert!(http_get(&rig.metrics, probe).starts_with("HTTP/1.0 200"), "{probe}");
    }
    // Those that gave up have left nothing in the queue.
    until("a short queue", || rig.disk_metric("disk_queue") <= 2).await;
    let threads = rig.proc_entries("task").len();
    assert!(threads < 64, "{threads} threads");

    until("the disk's name", || rig.has_logged("a disk hangs")).await;
    assert_eq!(rig.disk_metric("disk_hung"), 1);
    assert!(hung_at.elapsed() < Duration::from_secs(10));
    // Spark retries after a closed connection, but not after a failure that it is sent.
    let error = tokio::time::timeout(Duration::from_secs(30), waiting).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), emberwire::ErrorKind::ConnectionLost, "{error}");

    rig.disk.set(Model::Free).unwrap();
    until("the recovery", || rig.has_logged("answers again")).await;
    sick.fetch(0..300, 1, HUNG_BLOCK).await;
    assert_eq!(rig.disk_metric("disk_hung"), 0);
}

async fn a_service_that_stops_on_a_hung_disk_frees_its_port_and_state(kernel: Kernel) {
    let rig = Rig::new(kernel, "");
    let (sick, other) = (rig.on_slow_disk("app", "1").await, bystander(&rig, "other").await);
    hang_under(&rig, &sick, 300).await;
    let patient = sick.connect().await;
    let _waiting = sick.ask(&patient, 0..1, 1).await;

    kill_process(Pid::from_raw(rig.service.id().cast_signed()).unwrap(), Signal::TERM).unwrap();
    let (stopped_at, mut successor) = (Instant::now(), None);
    until("a new service", || {
        successor = rig.restart().ok();
        successor.is_some()
    })
    .await;
    assert!(stopped_at.elapsed() < Duration::from_secs(5), "{:?}", stopped_at.elapsed());
    unhindered(other.fetch(0..1, 0, SMALL)).await;
    assert!(rig.disk.reads().unwrap().in_flight > 0, "the disk no longer hung");

    rig.disk.set(Model::Free).unwrap();
    sick.fetch(0..300, 1, HUNG_BLOCK).await;
}

async fn a_read_error_fails_one_block(kernel: Kernel) {
    let rig = Rig::new(kernel, "");
    let executor = rig.on_slow_disk("app", "1").await;
    executor.write_maps(0..2, 3, 300_001);
    rig.disk.forget().unwrap();
    for (map, extension) in [(0, "index"), (1, "index"), (1, "data")] {
        fs::read(executor.file(map, extension)).unwrap();
    }

    rig.disk.set(Model::Failing).unwrap();
    let connection = executor.connect().await;
    let mut answers = join_all(executor.ask(&connection, 0..2, 1).await).await.into_iter();
    let error = answers.next().unwrap().unwrap_err().to_string();
    assert!(error.contains("Input/output error"), "{error}");
    assert!(answers.next().unwrap().unwrap() == block(1, 1, 300_001));
    assert_eq!(rig.disk_metric("disk_errors_total"), 1);
    assert_eq!(rig.metric("fetch_failures_total{reason=\"disk_error\"}"), 1);
    assert!(rig.has_logged("shuffle_0_0_1"), "{}", rig.service.log());
    until("the disk's name", || rig.has_logged("a disk is failing reads")).await;

    rig.disk.set(Model::Free).unwrap();
    executor.fetch(0..2, 1, 300_001).await;
}

async fn removing_blocks_closes_only_their_files(kernel: Kernel) {
    let rig = Rig::new(kernel, "");
    let executors = [rig.on_slow_disk("remover", "1").await, rig.on_slow_disk("other", "1").await];
    executors.iter().for_each(|executor| executor.write_maps(0..2, 2, 20_001));
    let open_files = || -> BTreeMap<_, _> {
        let descriptors = rig.proc_entries("fd").into_iter();
        let files = descriptors.filter_map(|fd| Some((fs::read_link(&fd).ok()?, fd)));
        files.filter(|(file, _)| file.starts_with(rig.disk.path())).collect()
    };
    // A file is kept open only once its time stamp is old enough to show the next change.
    let mut expected = open_files();
    while expected.len() < 8 {
        join_all(executors.iter().map(|executor| executor.fetch(0..2, 0, 20_001))).await;
        expected = open_files();
    }

    let [remover, _] = &executors;
    let names = ["shuffle_0_0_0.index", "shuffle_0_0_0.data"];
    assert_eq!(remover.client.remove_blocks(remover.id, names).await.unwrap(), 2);
    for extension in ["index", "data"] {
        expected.remove(&remover.file(0, extension)).unwrap();
    }
    assert_eq!(open_files(), expected);
}

async fn read_ahead_saves_reads_unless_it_is_off(kernel: Kernel) {
    let mut reads = Vec::new();
    for is_on in [true, false] {
        let rig = Rig::new(kernel, &format!("--conf spark.emberwire.shuffle.readAhead={is_on}"));
        let executor = rig.on_slow_disk("app", "1").await;
        executor.write_maps(0..10, 96, 30_001);
        rig.disk.forget().unwrap();
        rig.disk.set(Model::Cloud).unwrap();
        let before = rig.disk.reads().unwrap().requests;
        reduce_stage(&executor, 10, 96, 30_001).await;
        reads.push(rig.disk.reads().unwrap().requests - before);
        assert_eq!(rig.disk_metric("disk_read_ahead_used_bytes_total") > 0, is_on);
        assert_eq!(rig.disk_metric("disk_read_bytes_total"), 10 * 96 * 30_001);
    }
    assert!(2 * reads[0] < reads[1], "{reads:?}");
}

/// An executor on the healthy disk, with one cached block.
async fn bystander(rig: &Rig, app_id: &'static str) -> Executor {
    let executor = rig.on_good_disk(app_id, "bystander").await;
    executor.write_maps(0..1, 1, SMALL);
    executor
}

/// All reducers, 24 at once and in random order.
async fn reduce_stage(executor: &Executor, maps: u32, partitions: u32, block_len: usize) {
    let mut order = Vec::from_iter(0..partitions);
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let order = RefCell::new(order);
    let next = || order.borrow_mut().pop();
    let reducers = (0..24).map(|_| async {
        while let Some(partition) = next() {
            executor.fetch(0..maps, partition, block_len).await;
        }
    });
    join_all(reducers).await;
}

/// Hangs the disk under so many reducers, each of which asks for another file and gives up.
async fn hang_under(rig: &Rig, executor: &Executor, reducers: u32) -> Instant {
    executor.write_maps(0..reducers, 2, HUNG_BLOCK);
    rig.disk.forget().unwrap();
    rig.disk.set(Model::Hung).unwrap();
    let hung_at = Instant::now();
    for map in 0..reducers {
        let connection = executor.connect().await;
        let _calls = unhindered(executor.ask(&connection, map..reducers.min(map + 4), 0)).await;
        unhindered(round_trip(&connection)).await;
    }
    rig.until_reading().await;
    hung_at
}

/// The bytes that went through `read`, `pread` or `sendfile` on threads that are not a disk's.
fn read_by_event_loops(rig: &Rig) -> u64 {
    let read = |thread: &Path| -> Option<u64> {
        fs::read_to_string(thread.join("comm")).ok().filter(|name| name == "emberwire\n")?;
        let figures = fs::read_to_string(thread.join("io")).unwrap();
        Some(figures.lines().find_map(|line| line.strip_prefix("rchar: "))?.parse().unwrap())
    };
    let loops = Vec::from_iter(rig.proc_entries("task").iter().filter_map(|thread| read(thread)));
    assert!(loops.len() >= 2, "the main thread and one event loop");
    loops.iter().sum()
}

const SMALL: usize = 20_001;
const HUNG_BLOCK: usize = 50_001;
