//! Peers that could stall the shuffle service for everyone, at full size and with default limits.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use emberwire::Bytes;
use emberwire::protocol::shuffle::{OpenBlocks, StreamHandle};
use emberwire::protocol::{ChunkFetchRequest, Decodable, Encodable, Message, RpcRequest};
use emberwire::shuffle::{BlockClient, ExecutorShuffleInfo};
use emberwire::{NoOpRpcHandler, TransportConf, TransportContext};
use emberwire_interop::Server;
use tempfile::TempDir;

#[test]
#[ignore = "large: run `cargo xtask heavy`"]
fn three_hundred_reducers_that_stop_reading_delay_nobody() {
    let service = Service::start(&[], 200_000);
    let _stopped: Vec<_> = (0..300).map(|_| service.ask(4000)).collect();
    service.answers_an_honest_request();
}

#[test]
#[ignore = "large: run `cargo xtask heavy`"]
fn two_peers_that_trickle_huge_frames_delay_nobody() {
    let service = Service::start(&[], 1);
    let (sent, is_over) = (Barrier::new(3), AtomicBool::new(false));
    let trickle = |mut socket: TcpStream| {
        socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        let frame = rpc(vec![0; 200 << 20].into());
        // A service that keeps these bytes may stop taking them.
        let _ = socket.write_all(&frame[..150 << 20]);
        sent.wait();
        for _ in (0..250).take_while(|_| !is_over.load(SeqCst)) {
            let _ = socket.write(&[0; 1000]);
            thread::sleep(Duration::from_millis(100));
        }
    };
    thread::scope(|scope| {
        for socket in [service.connect(), service.connect()] {
            scope.spawn(|| trickle(socket));
        }
        sent.wait();
        service.answers_an_honest_request();
        is_over.store(true, SeqCst);
    });
}

#[test]
fn a_limit_on_chunks_does_not_refuse_a_reducer_that_reads() {
    let service = Service::start(&["--conf", "spark.shuffle.maxChunksBeingTransferred=500"], 200);
    let mut socket = service.ask(2000);
    for _ in 0..2000 {
        assert!(read_frame(&mut socket).ends_with(&[7; 200]));
    }
}

struct Service {
    server: Server,
    _root: TempDir,
}

impl Service {
    /// It has one block, of `len` bytes.
    fn start(flags: &[&str], len: usize) -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_emberwire"));
        command.env_clear().args(["shuffle-service", "--bind", "127.0.0.1:0", "--conf"]);
        command.arg(format!("spark.local.dir={}", root.path().display())).args(flags);
        let server = Server::start(&mut command).unwrap();

        let info = ExecutorShuffleInfo::new([format!("{}/executor", root.path().display())]);
        let index = [0, len as u64].map(u64::to_be_bytes).concat();
        for (name, content) in
            [("shuffle_0_0_0.index", index), ("shuffle_0_0_0.data", vec![7; len])]
        {
            let path = info.path(name).unwrap();
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
            let client = BlockClient::new(&context, server.address().into(), "app");
            client.register_executor("1", &info).await.unwrap();
        });
        Self { server, _root: root }
    }

    fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.server.address()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        socket
    }

    /// Asks for the block so many times at once.
    fn ask(&self, count: usize) -> TcpStream {
        let mut socket = self.connect();
        socket.write_all(&open("app", count)).unwrap();
        let mut answer = read_frame(&mut socket).slice(RPC_FIELDS..);
        let StreamHandle { stream_id, num_chunks } = StreamHandle::decode(&mut answer).unwrap();
        let ask =
            |chunk_index| Message::<Bytes>::from(ChunkFetchRequest { stream_id, chunk_index });
        let requests = Vec::from_iter((0..num_chunks).map(|index| ask(index).to_bytes()));
        socket.write_all(&requests.concat()).unwrap();
        socket
    }

    /// Another application's request of 32 kB, which arrives in pieces.
    fn answers_an_honest_request(&self) {
        let (mut socket, start) = (self.connect(), Instant::now());
        for piece in open("other", 1900).chunks(1460) {
            socket.write_all(piece).unwrap();
            thread::sleep(Duration::from_millis(2));
        }
        let mut answer = read_frame(&mut socket).slice(RPC_FIELDS..);
        assert_eq!(StreamHandle::decode(&mut answer).unwrap().num_chunks, 1900);
        println!("answered after {:?}", start.elapsed());
        assert!(start.elapsed() < Duration::from_secs(2));
    }
}

fn open(app_id: &str, count: usize) -> Bytes {
    let block_ids = vec!["shuffle_0_0_0".into(); count];
    rpc(OpenBlocks { app_id: app_id.into(), exec_id: "1".into(), block_ids }.to_bytes())
}

fn rpc(body: Bytes) -> Bytes {
    Message::from(RpcRequest { request_id: 1, body }).to_bytes()
}

/// What follows the frame's length.
fn read_frame(socket: &mut TcpStream) -> Bytes {
    let mut len = [0; 8];
    socket.read_exact(&mut len).unwrap();
    let mut frame = vec![0; u64::from_be_bytes(len) as usize - 8];
    socket.read_exact(&mut frame).unwrap();
    frame.into()
}

/// An answer's type, request id and size.
const RPC_FIELDS: usize = 1 + 8 + 4;
