//! `cargo xtask reducer`: one reducer on `BlockFetcher`, beside one on Spark's block client.

mod fetcher;
mod job;
mod sample;

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::ensure;
use clap::Parser;
use emberwire_blocks::{BlockClient, ClientConf, ExecutorShuffleInfo};
use emberwire_interop::{Process, Server, Spark, emberwire};
use emberwire_transport::{NoOpRpcHandler, TransportConf, TransportContext};

use crate::job::{APP, Job};
use crate::sample::{Sample, peak};

/// Fetch 100,000 blocks of 50 executors from emberwire's service, with our client and with Spark's
///
/// It needs Linux, Java and Python.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask reducer")]
struct Args {
    /// How often each row is measured, after each client has fetched it twice to warm up
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,

    /// Be our reducer, for the service at this address
    #[arg(long, hide = true)]
    fetch_from: Option<SocketAddr>,

    #[arg(long, hide = true)]
    slow: bool,
}

const EXECUTORS: i32 = 50;

/// The map outputs of each executor, the partitions taken from each, and the size of a block.
const ROWS: [(i32, i32, i32); 4] =
    [(40, 50, 1000), (40, 50, 8000), (40, 50, 50_000), (2000, 1, 1000)];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if let Some(service) = args.fetch_from {
        return fetcher::run(service, args.slow).await;
    }
    let root = tempfile::tempdir()?;
    let executor = ExecutorShuffleInfo::new([format!("{}/executor", root.path().display())]);
    let service = start_service(root.path(), &executor).await?;
    let (address, bound) = (service.address(), ClientConf::default().max_bytes_in_flight);
    let ours = |options: &[&str]| {
        let mut command = Command::new(env::current_exe()?);
        Process::spawn(command.args(["--fetch-from", &address.to_string()]).args(options))
    };
    let mut java = Spark::latest()?
        .java(Path::new(env!("CARGO_MANIFEST_DIR")).join("java/reducer"), "Reducer")?;
    let mut spark =
        Process::spawn(java.args([&address.port().to_string(), APP, &bound.to_string()]))?;

    println!("Medians of {} rounds. The bound is {} MiB.\n\n{HEADER}", args.rounds, bound >> 20);
    for (shuffle_id, (maps, partitions, size)) in (0..).zip(ROWS) {
        let job = Job { shuffle_id, executors: EXECUTORS, maps, partitions, size };
        job.write(&executor)?;
        let mut fast = ours(&[])?;
        let mut rounds = Vec::new();
        for round in 0..WARM_UPS + usize::from(args.rounds) {
            let fetch = |reducer| Sample::take(reducer, &service, job);
            // Neither always goes first.
            rounds.push(match round % 2 {
                0 => [fetch(&mut fast)?, fetch(&mut spark)?],
                _ => {
                    let first = fetch(&mut spark)?;
                    [fetch(&mut fast)?, first]
                }
            });
        }
        let mut slow = ours(&["--slow"])?;
        Sample::take(&mut slow, &service, job)?;

        let peaks = [peak(&fast)?, peak(&slow)?];
        print_row(job, &rounds[WARM_UPS..], peaks);
        ensure!(peaks.iter().all(|peak| *peak <= bound + SLACK), "the reducer passed its bound");
    }
    Ok(())
}

const HEADER: &str = "\
| Blocks | Ours, blocks/s | Spark's, blocks/s | Ratio (range) | Client's CPU a block, ours and \
Spark's | Service busy | Our peak memory | With the bound full |
|---|---|---|---|---|---|---|---|";

/// Each round is our sample, then Spark's.
fn print_row(job: Job, rounds: &[[Sample; 2]], peaks: [u64; 2]) {
    let spread = |figure: fn(&[Sample; 2]) -> f64| {
        let mut values: Vec<_> = rounds.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        [0, values.len() / 2, values.len() - 1].map(|index| values[index])
    };
    let median = |figure| spread(figure)[1];
    let [low, ratio, high] = spread(|[ours, spark]| ours.rate / spark.rate);
    println!(
        "| {} kB, {} from each map output | {:.0} | {:.0} | {ratio:.1}× ({low:.1} to {high:.1}) \
         | {:.1} and {:.1} µs | {:.0}% | {} MiB | {} MiB |",
        job.size / 1000,
        job.partitions,
        median(|[ours, _]| ours.rate),
        median(|[_, spark]| spark.rate),
        median(|[ours, _]| ours.cpu_per_block * 1e6),
        median(|[_, spark]| spark.cpu_per_block * 1e6),
        median(|[ours, _]| ours.service_cores * 100.0),
        peaks[0].div_ceil(1 << 20),
        peaks[1].div_ceil(1 << 20),
    );
}

const WARM_UPS: usize = 2;
/// What the reducer's whole process may hold beyond its bound.
const SLACK: u64 = 32 << 20;

async fn start_service(root: &Path, executor: &ExecutorShuffleInfo) -> anyhow::Result<Server> {
    let mut command = emberwire()?;
    command.env_remove("SPARK_EXECUTOR_DIRS").env("SPARK_LOCAL_DIRS", root);
    let service = Server::start(command.args(["shuffle-service", "--bind", "127.0.0.1:0"]))?;
    fs::create_dir_all(&executor.local_dirs[0])?;
    let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
    let client = BlockClient::new(&context, service.address().into(), APP);
    for exec_id in 0..EXECUTORS {
        client.register_executor(&exec_id.to_string(), executor).await?;
    }
    Ok(service)
}
