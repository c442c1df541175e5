//! Mixed traffic against `emberwire serve`, while client processes are killed in mid-transfer.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use emberwire::{NoOpRpcHandler, TransportClient, TransportConf, TransportContext};
use futures_util::future::try_join_all;

use crate::fixture::{Expect, Served, listing, noise, until_count};

const CHUNK: usize = 32 << 10;
const CHUNKS: usize = 16;
/// What the allocator may come to keep beyond what it kept in the first quarter.
const SLACK_KIB: usize = 4096;

#[tokio::test]
async fn memory_and_descriptors_stay_flat_while_clients_are_killed() {
    soak(40).await;
}

#[tokio::test]
#[ignore = "takes minutes: run `cargo xtask heavy`"]
async fn memory_and_descriptors_stay_flat_through_thousands_of_kills() {
    soak(1500).await;
}

async fn soak(rounds: usize) {
    let s = Served::start("--allow-upload --conf spark.shuffle.io.serverThreads=2");
    let content = noise(CHUNK * CHUNKS);
    fs::write(s.served.join("small"), &content).unwrap();
    fs::create_dir(s.served.join("in")).unwrap();
    // Sparse, and too large to be moved before the kill.
    for folder in [&s.served, &s.local] {
        File::create(folder.join("huge")).unwrap().set_len(16 << 30).unwrap();
    }
    let factory = TransportContext::new(TransportConf::default(), NoOpRpcHandler).client_factory();
    let steady = factory.client(s.server.address()).await.unwrap();
    // The first large file that is sent leaves /dev/null open.
    steady.fetch_chunk(open(&steady).await, 0).await.unwrap();
    let (proc, start) = (format!("/proc/{}", s.server.id()), Instant::now());
    let descriptors = || fs::read_dir(format!("{proc}/fd")).unwrap().count();
    let at_rest = descriptors();

    let mut resident = Vec::new();
    for round in 0..rounds {
        let mut get = s.client("get @/huge -o -").stdout(Stdio::piped()).spawn().unwrap();
        get.stdout.as_mut().unwrap().read_exact(&mut vec![0; 1 + round % 7 * 100_000]).unwrap();
        let mut put = s.client("put huge @/in/huge").spawn().unwrap();
        until_count(&s.served.join("in"), 1);
        put.kill().unwrap();

        // This one leaves with a stream open and answers unread.
        let quitter = factory.unmanaged_client(s.server.address()).await.unwrap();
        let id = open(&quitter).await;
        let _unread: Vec<_> = (0..8).map(|index| quitter.fetch_chunk(id, index)).collect();
        quitter.fetch_chunk(id, 8).await.unwrap();
        let _cut_off = quitter.stream("huge").await.unwrap();
        quitter.abort();

        work(&steady, &content).await;
        get.kill().unwrap();
        assert!([get, put].iter_mut().all(|child| child.wait().unwrap().code().is_none()));

        until_count(&s.served.join("in"), 0);
        let deadline = Instant::now() + Duration::from_secs(30);
        while descriptors() != at_rest {
            assert!(Instant::now() < deadline, "{} descriptors, from {at_rest}", descriptors());
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        resident.push(resident_kib(&proc));
    }

    let early = resident[..rounds / 4].iter().max().unwrap();
    let late = resident[rounds * 9 / 10..].iter().min().unwrap();
    println!("{rounds} rounds in {:.1?}, with {at_rest} descriptors", start.elapsed());
    println!("{early} KiB resident in the first quarter, and {late} KiB at the end");
    assert!(*late < early + SLACK_KIB);
    assert_eq!(listing(&s.served), ["copy", "huge", "in", "small"]);
    assert_eq!(s.client("get @/copy -o -").succeeds(), content);
}

/// Every kind of request, each of which must get its own answer.
async fn work(client: &TransportClient, content: &[u8]) {
    let id = open(client).await;
    let chunks = try_join_all((0..CHUNKS as i32).map(|index| client.fetch_chunk(id, index)));
    let bodies = [0, 100, 20_000, content.len()].map(|len| content[..len].to_vec());
    let echoes = try_join_all(bodies.iter().map(|body| client.send_rpc(body.clone())));
    client.send("one way").await.unwrap();
    assert!(chunks.await.unwrap().concat() == content);
    assert!(echoes.await.unwrap() == bodies);
    client.stream("missing").await.unwrap_err();
    client.upload_stream("copy", content.to_vec()).await.unwrap();
    assert!(client.stream("copy").await.unwrap().into_bytes().await.unwrap() == content);
}

async fn open(client: &TransportClient) -> i64 {
    let answer = client.send_rpc(format!("open {CHUNK} small")).await.unwrap();
    str::from_utf8(&answer).unwrap().split(' ').next().unwrap().parse().unwrap()
}

fn resident_kib(proc: &str) -> usize {
    let status = fs::read_to_string(format!("{proc}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    value.trim_end_matches("kB").trim().parse().unwrap()
}
