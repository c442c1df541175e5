//! A reducer's requests to a shuffle service: one block from each of an executor's map files.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use emberwire::shuffle::{BlockClient, BlockId, ExecutorShuffleInfo};
use emberwire::{Address, TransportContext};

use super::data;
use super::tally::Tally;

/// The shape of one shuffle's map output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub(super) executors: u32,
    pub(super) partitions: u32,
    pub(super) block_kib: u32,
    /// Whether the files leave the page cache before each request.
    pub(super) cold: bool,
}

#[derive(Debug)]
pub(super) struct Reducer {
    layout: Layout,
    client: BlockClient,
    executors: Vec<ExecutorShuffleInfo>,
}

impl Reducer {
    /// Writes the map output below `root` unless it is there, and registers its executors.
    pub(super) async fn register(
        layout: Layout,
        app_id: &str,
        context: &TransportContext,
        address: &Address,
        root: &Path,
    ) -> anyhow::Result<Self> {
        let client = BlockClient::new(context, address.clone(), app_id);
        let (mut executors, mut wrote) = (Vec::new(), false);
        for executor in 0..layout.executors {
            let id = layout.executor_id(executor);
            let folder = std::path::absolute(root)?.join(&id);
            let info = ExecutorShuffleInfo::new([folder.to_str().context("--dir is not UTF-8")?]);
            let marker = folder.join("complete");
            if !marker.exists() {
                layout.write(executor, &info).with_context(|| format!("cannot write {id}"))?;
                File::create(marker)?;
                wrote = true;
            }
            client.register_executor(&id, &info).await?;
            executors.push(info);
        }
        if wrote {
            // Dirty pages cannot be evicted, and would be written back during a measurement.
            rustix::fs::sync();
        }
        Ok(Self { layout, client, executors })
    }

    /// Makes one request at a time, of each executor in turn, until `deadline`.
    pub(super) async fn run(&self, deadline: Instant) -> anyhow::Result<Tally> {
        let Layout { executors, partitions, cold, .. } = self.layout;
        let mut tally = Tally::default();
        for request in 0.. {
            let (executor, partition) = (request % executors, request / executors % partitions);
            if cold {
                self.evict(executor)?;
            }
            let start = Instant::now();
            self.fetch(executor, partition).await?;
            let elapsed = start.elapsed();
            tally.record(elapsed);
            tally.elapsed += elapsed;
            tally.ops += u64::from(MAPS);
            // Every executor is asked once, so that even a short warm-up reaches every file.
            if request + 1 >= executors && start + elapsed >= deadline {
                break;
            }
        }
        tally.bytes = tally.ops * self.layout.block_len();
        Ok(tally)
    }

    async fn fetch(&self, executor: u32, partition: u32) -> anyhow::Result<()> {
        let reduce_id = partition.cast_signed();
        let block = |map: u32| BlockId::Shuffle { shuffle_id: 0, map_id: map.into(), reduce_id };
        let mut fetch = self.client.fetch(&self.layout.executor_id(executor), (0..MAPS).map(block));
        for map in 0..MAPS {
            let (id, bytes) = fetch.next().await?.context("a block is missing")?;
            ensure!(id == block(map), "{id} came in place of {}", block(map));
            ensure!(bytes.len() as u64 == self.layout.block_len(), "{id} has the wrong length");
            data::check(self.layout.offset(executor, map, partition), &bytes)?;
        }
        Ok(())
    }

    fn evict(&self, executor: u32) -> anyhow::Result<()> {
        let info = &self.executors[executor as usize];
        (0..MAPS).try_for_each(|map| {
            data::evict(&map_file(info, map, "index")?)?;
            data::evict(&map_file(info, map, "data")?)
        })
    }
}

impl Layout {
    fn executor_id(self, executor: u32) -> String {
        let temperature = if self.cold { "cold" } else { "warm" };
        format!("bench-{}x{}k-{temperature}-{executor}", self.partitions, self.block_kib)
    }

    fn block_len(self) -> u64 {
        u64::from(self.block_kib) << 10
    }

    /// Where a block lies in the pattern, which runs on from one file to the next.
    fn offset(self, executor: u32, map: u32, partition: u32) -> u64 {
        u64::from((executor * MAPS + map) * self.partitions + partition) * self.block_len()
    }

    fn write(self, executor: u32, info: &ExecutorShuffleInfo) -> anyhow::Result<()> {
        let ends = (0..=self.partitions).map(|count| u64::from(count) * self.block_len());
        let index: Vec<u8> = ends.flat_map(u64::to_be_bytes).collect();
        let create = |path: PathBuf| {
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path))
        };
        for map in 0..MAPS {
            create(map_file(info, map, "index")?)?.write_all(&index)?;
            let range = self.offset(executor, map, 0)..self.offset(executor, map + 1, 0);
            data::write_pattern(&mut create(map_file(info, map, "data")?)?, range)?;
        }
        Ok(())
    }
}

fn map_file(info: &ExecutorShuffleInfo, map: u32, extension: &str) -> anyhow::Result<PathBuf> {
    info.path(&format!("shuffle_0_{map}_0.{extension}")).context("the executor has no directory")
}

/// The map files of each executor.
const MAPS: u32 = 500;
