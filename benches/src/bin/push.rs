//! The load of the comparison's `push_*` rows, from our block client. `java/push` is Spark's.
//!
//! `push ADDRESS DIR` registers an application below `DIR`. For each line `MAPS REDUCES BLOCK_SIZE
//! CONNECTIONS` it then makes one shuffle: it prints `ready` and waits for a line; pushes, finalizes,
//! prints JSON and waits for another; compares every merged byte, removes the shuffle, and prints
//! `verified`.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use emberwire_blocks::{
    BlockClient, ExecutorShuffleInfo, MERGER_ID, MergeId, MergedPartition, PushOutcome,
};
use emberwire_transport::{Address, Bytes, NoOpRpcHandler, TransportConf, TransportContext};
use tokio::task::JoinSet;

/// Words of a number and noise. Block `n = map * reduces + reduce` starts at word `n`, so it begins
/// with its number, differs from all others throughout, and costs nothing to make.
#[derive(Clone)]
struct Blocks {
    words: Bytes,
    reduces: usize,
    size: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [address, dir] = &Vec::from_iter(env::args().skip(1))[..] else {
        bail!("usage: push ADDRESS DIR");
    };
    let address: Address = address.parse()?;
    let app_id = Path::new(dir).file_name().context("DIR has no name")?.to_string_lossy();
    // Clients of one context would share a connection.
    let connect = |_| {
        let conf = TransportConf::default().with_max_retries(0);
        BlockClient::new(&TransportContext::new(conf, NoOpRpcHandler), address.clone(), &app_id)
    };
    let mut executor = ExecutorShuffleInfo::new([format!("{dir}/blocks")]);
    executor.create_merge_dirs(None)?;

    for shuffle_id in 0.. {
        let line = read_line()?;
        let numbers: Result<Vec<usize>, _> = line.split_whitespace().map(str::parse).collect();
        let [maps, reduces, size, connections] = numbers?[..] else { break };
        let clients: Vec<_> = (0..connections).map(connect).collect();
        for client in &clients {
            client.register_executor("1", &executor).await?;
        }
        let (merge, blocks) = (MergeId::new(shuffle_id, 0), Blocks::new(maps, reduces, size));
        say("ready")?;
        read_line()?;

        let began = Instant::now();
        let push = |(first, client): (usize, &BlockClient)| {
            blocks.clone().push(client.clone(), merge, (first..maps).step_by(connections))
        };
        let pushes: JoinSet<_> = clients.iter().enumerate().map(push).collect();
        pushes.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
        let partitions = clients[0].finalize_merge(merge).await?;
        let merged: u64 = partitions.iter().map(|partition| partition.maps.len()).sum();
        say(serde_json::json!({
            "seconds": began.elapsed().as_secs_f64(),
            "ops": merged,
            "bytes": merged * size as u64,
            "merged_share": merged as f64 / (maps * reduces) as f64,
        }))?;
        read_line()?;

        for partition in &partitions {
            blocks.verify(&clients[0], merge, partition).await?;
        }
        clients[0].remove_merge(merge).await?;
        until_empty(&Path::new(dir).join("merge_manager")).await?;
        say("verified")?;
    }
    Ok(())
}

impl Blocks {
    fn new(maps: usize, reduces: usize, size: usize) -> Self {
        let numbers = 0..(maps * reduces + size.div_ceil(8)) as u32;
        let words =
            numbers.flat_map(|n| [n, n.wrapping_mul(0x9e37_79b9)]).flat_map(u32::to_be_bytes);
        Self { words: words.collect(), reduces, size }
    }

    fn block(&self, map: usize, reduce: usize) -> Bytes {
        let start = 8 * (map * self.reduces + reduce);
        self.words.slice(start..start + self.size)
    }

    async fn push(
        self,
        client: BlockClient,
        merge: MergeId,
        maps: impl Iterator<Item = usize>,
    ) -> anyhow::Result<()> {
        for map in maps {
            // Each map task starts elsewhere, as Spark's do.
            let reduces = (0..self.reduces).map(|turn| (turn + 37 * map) % self.reduces);
            let blocks: Vec<_> = reduces.map(|id| (id as i32, self.block(map, id))).collect();
            for outcome in client.push(merge, map as i32, blocks).await? {
                let is_usual = matches!(outcome, PushOutcome::Accepted | PushOutcome::Dropped);
                ensure!(is_usual, "a push ended as {outcome:?}");
            }
        }
        Ok(())
    }

    async fn verify(
        &self,
        client: &BlockClient,
        merge: MergeId,
        partition: &MergedPartition,
    ) -> anyhow::Result<()> {
        ensure!(partition.size == partition.maps.len() * self.size as u64, "a size is wrong");
        let chunks = client.merged_chunks(merge, partition).await?;
        let mut fetch = client.fetch(MERGER_ID, chunks.iter().map(|chunk| chunk.id));
        for chunk in &chunks {
            let (id, bytes) = fetch.next().await?.context("a chunk is missing")?;
            let mut maps = Vec::new();
            for block in bytes.chunks(self.size) {
                let number = u32::from_be_bytes(*block.first_chunk().context("a block is short")?);
                let map = number / self.reduces as u32;
                ensure!(chunk.maps.contains(map), "{id} has a block of another map");
                let expected = self.block(map as usize, partition.reduce_id as usize);
                ensure!(block == expected, "{id} has wrong bytes");
                maps.push(map);
            }
            maps.sort_unstable();
            ensure!(chunk.maps.iter().eq(maps), "{id} differs from its bitmap");
        }
        Ok(())
    }
}

/// Deleting must not run into the next measurement. Some disks take minutes over it.
async fn until_empty(merge_dir: &Path) -> anyhow::Result<()> {
    let (mut fewest, mut since) = (usize::MAX, Instant::now());
    while fewest > 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let counts = fs::read_dir(merge_dir)?.map(|dir| Ok(fs::read_dir(dir?.path())?.count()));
        let left = counts.sum::<io::Result<usize>>()?;
        if left < fewest {
            (fewest, since) = (left, Instant::now());
        }
        ensure!(since.elapsed().as_secs() < 60, "{left} merged files are not being deleted");
    }
    Ok(())
}

fn read_line() -> io::Result<String> {
    io::stdin().lines().next().unwrap_or(Ok(String::new()))
}

fn say(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}
