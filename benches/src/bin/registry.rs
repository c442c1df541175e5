//! How fast the shuffle service registers executors, and what they cost it in memory and at a start.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, ensure};
use clap::Parser;
use emberwire_interop::Server;
use emberwire_protocol::shuffle::RegisterExecutor;
use emberwire_protocol::{Encodable, RpcRequest, RpcResponse};

/// Registers executors with a shuffle service, kills it, and starts it again
#[derive(Debug, Parser)]
struct Args {
    /// The `emberwire` binary to measure
    binary: PathBuf,

    /// Where the service's root goes; it should be on the kind of disk that you care about
    #[arg(long, default_value = "target")]
    folder: PathBuf,

    /// How many executors register, a hundred to an application
    #[arg(long, default_value_t = 100_000)]
    executors: usize,

    /// The connections, each of which waits for an answer before it sends again
    #[arg(long, default_value_t = 100)]
    connections: usize,

    /// The directories of each executor
    #[arg(long, default_value_t = 1)]
    directories: usize,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let scratch = tempfile::tempdir_in(&args.folder).context("cannot make a folder")?;
    let root = scratch.path().canonicalize()?;
    println!("one sync of this disk: {:.2} ms", sync_millis(&root)?);

    let mut service = start(&args.binary, &root)?;
    let (address, began) = (service.address(), Instant::now());
    thread::scope(|scope| {
        let (args, root) = (&args, &root);
        let spawn = |first| scope.spawn(move || register(args, root, address, first));
        let threads: Vec<_> = (0..args.connections).map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("it returns its errors"))
    })?;
    let rate = args.executors as f64 / began.elapsed().as_secs_f64();
    println!("registered: {rate:.0} a second, at a peak of {} MiB", service.peak_mib()?);

    // Every acknowledged registration must come back, or the rate was not one of storing them.
    service.kill()?;
    for after in ["SIGKILL", "SIGTERM"] {
        let began = Instant::now();
        service = start(&args.binary, &root)?;
        let (seconds, peak) = (began.elapsed().as_secs_f64(), service.peak_mib()?);
        let loaded = count_executors(&args.binary, &root)?;
        ensure!(loaded == args.executors, "only {loaded} executors came back after {after}");
        println!("loaded after {after}: {seconds:.2} s, at a peak of {peak} MiB");
        service.terminate()?;
    }
    Ok(())
}

fn emberwire(binary: &Path, root: &Path) -> Command {
    let mut command = Command::new(binary);
    command.env_clear().env("SPARK_LOCAL_DIRS", root);
    command
}

fn start(binary: &Path, root: &Path) -> anyhow::Result<Server> {
    Server::start(emberwire(binary, root).args(["shuffle-service", "--bind", "127.0.0.1:0"]))
}

/// One connection's part of the executors.
fn register(args: &Args, root: &Path, address: SocketAddr, first: usize) -> anyhow::Result<()> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    for executor in (first..args.executors).step_by(args.connections) {
        // Named as by a standalone Worker, with three UUIDs.
        let dir = |disk| {
            let root = root.display();
            format!("{root}/spark-{disk:036}/executor-{executor:036}/blockmgr-{executor:036}")
        };
        let body = RegisterExecutor {
            app_id: format!("app-20260101120000-{:04}", executor / 100),
            exec_id: (executor % 100).to_string(),
            local_dirs: (0..args.directories).map(dir).collect(),
            sub_dirs_per_local_dir: 64,
            shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".into(),
        };
        // A frame: its length, its type, a request id, and the body behind its own length.
        let body = body.to_bytes().to_bytes();
        let length = (17 + body.len() as u64).to_be_bytes();
        socket.write_all(&[&length[..], &[RpcRequest::ID], &[0; 8], &body].concat())?;
        let mut answer = [0; 21];
        socket.read_exact(&mut answer)?;
        ensure!(answer[8] == RpcResponse::ID, "executor {executor} was refused");
    }
    Ok(())
}

fn count_executors(binary: &Path, root: &Path) -> anyhow::Result<usize> {
    let list = emberwire_interop::run(emberwire(binary, root).args(["shuffle-apps", "list"]))?;
    let count =
        |row: &str| Ok(row.split_whitespace().next().unwrap_or_default().parse::<usize>()?);
    list.lines().skip(1).map(count).sum()
}

fn sync_millis(folder: &Path) -> anyhow::Result<f64> {
    const SYNCS: u32 = 50;
    let (mut file, began) = (File::create(folder.join("probe"))?, Instant::now());
    for _ in 0..SYNCS {
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
    }
    Ok((began.elapsed() / SYNCS).as_secs_f64() * 1000.0)
}
