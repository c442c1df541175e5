//! A word count as a whole shuffle: map tasks write their output on two hosts, each with a shuffle
//! service, and reducers fetch it from both.

use std::collections::BTreeMap;
use std::error::Error;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, Write};
use std::path::Path;

use emberwire::blocks::{
    BlockClient, BlockFetcher, BlockId, ChecksumAlgorithm, ClientConf, ExecutorShuffleInfo,
    Location, MapOutputWriter,
};
use emberwire::shuffle::{ServiceConf, ShuffleService};
use emberwire::{NoOpRpcHandler, TransportConf, TransportContext};

const APP: &str = "word-count";
const SHUFFLE: i32 = 0;
const PARTITIONS: usize = 3;
const INPUT: [&str; 4] = [
    "the quick brown fox",
    "jumps over the lazy dog",
    "the dog barks",
    "and the fox runs over the hill",
];

/// What a map task reports to the engine's scheduler.
struct MapStatus {
    location: Location,
    map_id: i64,
    sizes: Vec<u64>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
    let disks = [tempfile::tempdir()?, tempfile::tempdir()?];

    // Each host runs a service, and an executor that registers with it.
    let (mut services, mut executors) = (Vec::new(), Vec::new());
    for (number, disk) in disks.iter().enumerate() {
        let (service, location) = start_service(disk.path(), number).await?;
        let executor = ExecutorShuffleInfo::new([format!("{}/executor", disk.path().display())]);
        let client = BlockClient::new(&context, location.address.clone(), APP);
        client.register_executor(&location.exec_id, &executor).await?;
        services.push(service);
        executors.push((location, executor));
    }

    let mut statuses = Vec::new();
    for ((map_id, text), (location, executor)) in (0..).zip(INPUT).zip(executors.iter().cycle()) {
        let executor = executor.clone();
        let sizes = tokio::task::spawn_blocking(move || map(&executor, map_id, text)).await??;
        statuses.push(MapStatus { location: location.clone(), map_id, sizes });
    }

    let mut counts = BTreeMap::new();
    for partition in 0..PARTITIONS {
        let part = reduce(&context, &statuses, partition).await?;
        println!("partition {partition}: {part:?}");
        counts.extend(part);
    }
    assert_eq!((counts["the"], counts["fox"], counts.values().sum::<u32>()), (5, 2, 19));
    Ok(())
}

/// Writes each word as a line of its partition, and gives the partitions' sizes.
fn map(executor: &ExecutorShuffleInfo, map_id: i64, text: &str) -> io::Result<Vec<u64>> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let mut words: Vec<_> =
        text.split(' ').map(|word| (hasher.hash_one(word) as usize % PARTITIONS, word)).collect();
    words.sort();

    let checksum = Some(ChecksumAlgorithm::Adler32);
    let mut writer = MapOutputWriter::create(executor, SHUFFLE, map_id, PARTITIONS, checksum)?;
    for (partition, word) in words {
        writeln!(writer.partition(partition)?, "{word}")?;
    }
    writer.commit()?.partition_sizes()
}

/// Counts the words in one partition of every map task's output.
async fn reduce(
    context: &TransportContext,
    statuses: &[MapStatus],
    partition: usize,
) -> Result<BTreeMap<String, u32>, Box<dyn Error>> {
    let mut fetcher = BlockFetcher::new(context, APP, ClientConf::default());
    for MapStatus { location, map_id, sizes } in statuses {
        let (map_id, reduce_id, size) = (*map_id, partition as i32, sizes[partition]);
        if size > 0 {
            let id = BlockId::Shuffle { shuffle_id: SHUFFLE, map_id, reduce_id };
            fetcher.add(location.clone(), [(id, size)]);
        }
    }

    let mut counts = BTreeMap::new();
    while let Some(block) = fetcher.next().await {
        // A real engine would run the map task of a lost block again.
        for word in block?.data.into_reader()?.lines() {
            *counts.entry(word?).or_default() += 1;
        }
    }
    Ok(counts)
}

/// In a cluster this is `emberwire shuffle-service`, or Spark's own.
async fn start_service(
    root: &Path,
    executor: usize,
) -> Result<(ShuffleService, Location), Box<dyn Error>> {
    let conf = TransportConf::default();
    let mut service = ShuffleService::open(ServiceConf::new([root]), &conf).await?;
    let server = TransportContext::new(conf, service.handler()).bind("127.0.0.1:0").await?;
    let location = Location::new(server.local_addr(), executor.to_string());
    service.adopt(server);
    Ok((service, location))
}
