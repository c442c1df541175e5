//! The most memory that peers can make the shuffle service hold, with its default limits.
//!
//! Each step fills one limit, and leaves it full for those that follow.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, ensure};
use clap::Parser;
use emberwire_blocks::ExecutorShuffleInfo;
use emberwire_interop::Server;
use emberwire_protocol::shuffle::{FetchShuffleBlocks, OpenBlocks, RegisterExecutor, StreamHandle};
use emberwire_protocol::{
    ChunkFetchRequest, Decodable, Encodable, Message, RpcRequest, RpcResponse,
};
use emberwire_transport::Bytes;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const REDUCERS: usize = 3000;
const CHUNKS: usize = 4000;
const BLOCK_SIZE: usize = 16_001;
/// With the reducers and the rest, just under the limit of 10,000 connections.
const HALF_SENDERS: usize = 6800;
/// Just under `maxRequestSize`.
const LARGE: usize = (16 << 20) - 1000;

/// Fills a shuffle service's limits, one after another, and prints its peak memory
///
/// It takes about a minute, 3 GiB of socket buffers and 10,100 descriptors.
#[derive(Debug, Parser)]
struct Args {
    /// The `emberwire` binary to measure
    binary: PathBuf,
}

struct Siege {
    address: SocketAddr,
    root: PathBuf,
    held: Vec<TcpStream>,
}

fn main() -> anyhow::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().canonicalize()?;
    let mut command = Command::new(Args::parse().binary);
    command.env_clear().env("SPARK_LOCAL_DIRS", &root);
    let service = Server::start(command.args(["shuffle-service", "--bind", "127.0.0.1:0"]))?;
    let report = |step: String| service.peak_mib().map(|peak| println!("{peak:5} MiB  {step}"));

    let mut siege = Siege { address: service.address(), root, held: Vec::new() };
    siege.add_block()?;
    report("idle".into())?;
    report(format!("{} applications fill the registry", siege.fill_registry()?))?;
    siege.stop_reading()?;
    report(format!("{REDUCERS} reducers ask for {CHUNKS} blocks each, and read none"))?;
    report(format!("{} open fetches fill the block lists", siege.fill_block_lists()?))?;
    siege.send_long_lists()?;
    report("16 peers at once send requests that decode into eight times their size".into())?;
    siege.send_halves()?;
    report(format!("{} peers stop within a request of 16 MiB", HALF_SENDERS + 64))?;

    let began = Instant::now();
    siege.ask(1)?.read_exact(&mut [0; BLOCK_SIZE]).context("an honest fetch was not served")?;
    report(format!("an honest fetch takes {:.1?}", began.elapsed()))
}

impl Siege {
    fn add_block(&self) -> anyhow::Result<()> {
        let dir = format!("{}/executor", self.root.display());
        let index = [0, BLOCK_SIZE as u64].map(u64::to_be_bytes).concat();
        for (kind, content) in [("index", index), ("data", vec![7; BLOCK_SIZE])] {
            let path = ExecutorShuffleInfo::new([&dir]).path(&format!("shuffle_0_0_0.{kind}"));
            let path = path.context("the file has no place")?;
            fs::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
            fs::write(path, content)?;
        }
        call(&mut self.connect()?, &registration("app".into(), vec![dir]))?;
        Ok(())
    }

    /// Registers applications of one executor on twelve disks, until they are refused.
    fn fill_registry(&self) -> anyhow::Result<usize> {
        const CONNECTIONS: usize = 100;
        let register = |first: usize| {
            let mut socket = self.connect()?;
            let is_taken = |number: &usize| {
                let dir = |disk| format!("{}/{disk:072}/{number:072}", self.root.display());
                let request = registration(format!("app-{number}"), (0..12).map(dir).collect());
                call(&mut socket, &request).is_ok()
            };
            Ok((first..1_000_000).step_by(CONNECTIONS).take_while(is_taken).count())
        };
        Ok(at_once(CONNECTIONS, register)?.into_iter().sum())
    }

    fn stop_reading(&mut self) -> anyhow::Result<()> {
        for _ in 0..REDUCERS {
            self.held.push(self.ask(CHUNKS)?);
        }
        Ok(())
    }

    /// Opens ever shorter lists, each for another application, until 1 MiB no longer fits.
    fn fill_block_lists(&mut self) -> anyhow::Result<usize> {
        let (mut blocks, mut opened) = (LARGE / 4, 0);
        while blocks >= 1 << 18 {
            ensure!(opened < 100, "the block lists have no limit");
            let request = FetchShuffleBlocks {
                app_id: format!("app-{opened}"),
                exec_id: "1".into(),
                shuffle_id: 0,
                map_ids: vec![0],
                reduce_ids: vec![vec![0; blocks]],
                batch_fetch_enabled: false,
            };
            let mut socket = self.connect()?;
            match call(&mut socket, &rpc(&request)) {
                Ok(_) => opened += 1,
                Err(_) => blocks /= 2,
            }
            self.held.push(socket);
        }
        Ok(opened)
    }

    /// Each is refused: for its memory, or else for its ids.
    fn send_long_lists(&self) -> anyhow::Result<()> {
        let send = |number| {
            let (app_id, block_ids) = (format!("app-{number}"), vec!["x_1".into(); LARGE / 8]);
            let request = rpc(&OpenBlocks { app_id, exec_id: "1".into(), block_ids });
            for _ in 0..4 {
                ensure!(call(&mut self.connect()?, &request).is_err(), "bad ids were accepted");
            }
            Ok(())
        };
        at_once(16, send).map(drop)
    }

    /// The service may stop reading from any of them, or close it.
    fn send_halves(&mut self) -> anyhow::Result<()> {
        let request =
            Message::from(RpcRequest { request_id: 0, body: Bytes::from(vec![0; LARGE]) });
        let request = request.to_bytes();
        let send = |len: usize| {
            let mut socket = self.connect()?;
            socket.set_write_timeout(Some(Duration::from_secs(2)))?;
            let _ = socket.write_all(&request[..len]);
            anyhow::Ok(socket)
        };
        let mut sockets = at_once(64, |_| send(LARGE))?;
        for _ in 0..HALF_SENDERS {
            sockets.push(send(100_000)?);
        }
        self.held.extend(sockets);
        Ok(())
    }

    /// Asks for the block so many times.
    fn ask(&self, count: usize) -> anyhow::Result<TcpStream> {
        let (mut socket, block_ids) = (self.connect()?, vec!["shuffle_0_0_0".into(); count]);
        let open = OpenBlocks { app_id: "app".into(), exec_id: "1".into(), block_ids };
        let mut answer = call(&mut socket, &rpc(&open))?;
        let StreamHandle { stream_id, num_chunks } = StreamHandle::decode(&mut answer)?;
        let ask =
            |chunk_index| Message::<Bytes>::from(ChunkFetchRequest { stream_id, chunk_index });
        let requests = Vec::from_iter((0..num_chunks).map(|index| ask(index).to_bytes()));
        socket.write_all(&requests.concat())?;
        Ok(socket)
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        socket.set_write_timeout(Some(Duration::from_secs(30)))?;
        Ok(socket)
    }
}

fn at_once<T: Send>(
    count: usize,
    work: impl Fn(usize) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let threads = Vec::from_iter((0..count).map(|number| scope.spawn(move || work(number))));
        threads.into_iter().map(|thread| thread.join().expect("it returns its errors")).collect()
    })
}

fn registration(app_id: String, local_dirs: Vec<String>) -> Bytes {
    rpc(&RegisterExecutor {
        app_id,
        exec_id: "1".into(),
        local_dirs,
        sub_dirs_per_local_dir: 64,
        shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".into(),
    })
}

fn rpc(body: &impl Encodable) -> Bytes {
    Message::from(RpcRequest { request_id: 0, body: body.to_bytes() }).to_bytes()
}

/// The body of the answer, unless that is a failure.
fn call(socket: &mut TcpStream, request: &[u8]) -> anyhow::Result<Bytes> {
    socket.write_all(request)?;
    let mut len = [0; 8];
    socket.read_exact(&mut len)?;
    let mut frame = vec![0; u64::from_be_bytes(len) as usize - len.len()];
    socket.read_exact(&mut frame)?;
    ensure!(frame[0] == RpcResponse::ID, "refused: {}", frame.escape_ascii());
    // Its type, the request's id, and the body's length.
    Ok(Bytes::from(frame).slice(1 + 8 + 4..))
}
