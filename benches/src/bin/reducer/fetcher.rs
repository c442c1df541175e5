//! Our reducer. It is a process of its own, so that its memory can be read, and it speaks the lines
//! of `java/reducer`.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use emberwire_blocks::{BlockFetcher, ClientConf, Location};
use emberwire_transport::{NoOpRpcHandler, TransportConf, TransportContext};

use crate::job::{APP, Job};

/// A `slow` one has no limit on blocks, and keeps pausing, so that it fills its bound on bytes.
pub(crate) async fn run(service: SocketAddr, slow: bool) -> anyhow::Result<()> {
    let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
    let mut conf = ClientConf::default();
    if slow {
        conf.max_blocks_in_flight = usize::MAX;
    }
    for line in std::io::stdin().lines() {
        let (job, start): (Job, _) = (line?.parse()?, Instant::now());
        let mut fetcher = BlockFetcher::new(&context, APP, conf.clone());
        for executor in 0..job.executors {
            fetcher.add(Location::new(service, executor.to_string()), job.blocks());
        }
        let mut bytes = 0;
        while let Some(block) = fetcher.next().await {
            bytes += block?.data.size();
            if slow && fetcher.remaining() % 25_000 == 24_999 {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
        println!("{bytes} {}", start.elapsed().as_nanos());
    }
    Ok(())
}
