//! What a reducer fetches, and its files.

use std::fmt;
use std::io::Write;
use std::str::FromStr;

use anyhow::anyhow;
use emberwire_blocks::{BlockId, ExecutorShuffleInfo, MapOutputWriter};

pub(crate) const APP: &str = "reducer-benchmark";

/// Every partition of every map output of every executor. The blocks are all of one size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) shuffle_id: i32,
    pub(crate) executors: i32,
    /// For each executor.
    pub(crate) maps: i32,
    pub(crate) partitions: i32,
    pub(crate) size: i32,
}

impl Job {
    pub(crate) fn count(self) -> u64 {
        (self.executors * self.maps * self.partitions) as u64
    }

    /// The blocks of one executor, with their sizes.
    pub(crate) fn blocks(self) -> impl Iterator<Item = (BlockId, u64)> {
        let Self { shuffle_id, maps, partitions, size, .. } = self;
        (0..maps * partitions).map(move |block| {
            let (map_id, reduce_id) = ((block / partitions).into(), block % partitions);
            (BlockId::Shuffle { shuffle_id, map_id, reduce_id }, size as u64)
        })
    }

    /// Writes one executor's files. All register the same ones, which keeps the data in memory.
    pub(crate) fn write(self, executor: &ExecutorShuffleInfo) -> anyhow::Result<()> {
        let (block, partitions) = (vec![7; self.size as usize], self.partitions as usize);
        for map_id in 0..self.maps.into() {
            let mut writer =
                MapOutputWriter::create(executor, self.shuffle_id, map_id, partitions, None)?;
            (0..partitions).try_for_each(|index| writer.partition(index)?.write_all(&block))?;
            writer.commit()?;
        }
        Ok(())
    }
}

/// The line that tells a reducer's process what to fetch.
impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shuffle_id, executors, maps, partitions, size } = self;
        write!(f, "{shuffle_id} {executors} {maps} {partitions} {size}")
    }
}

impl FromStr for Job {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> anyhow::Result<Self> {
        let numbers: Vec<i32> = line.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        let [shuffle_id, executors, maps, partitions, size] =
            numbers.try_into().map_err(|_| anyhow!("expected five numbers: {line:?}"))?;
        Ok(Self { shuffle_id, executors, maps, partitions, size })
    }
}
