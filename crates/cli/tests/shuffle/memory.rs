//! What the whole process takes for long lists and for many executors.
#![cfg(target_os = "linux")]

use std::fs;

use emberwire::protocol::Encodable;
use emberwire::protocol::shuffle::RemoveBlocks;
use emberwire::{NoOpRpcHandler, TransportConf, TransportContext};
use emberwire_interop::Server;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;

use crate::fixture::*;

fn peak_kibibytes(service: &Server) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", service.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[tokio::test]
async fn sixteen_of_the_longest_lists_take_little_memory_and_hold_nobody_up() {
    let host = Host::new(&[("spark.shuffle.io.serverThreads", "1")]);
    host.write_map(0);
    let service = host.start("");
    host.register(&service, "1").await;
    let greedy = RemoveBlocks {
        app_id: "greedy".into(),
        exec_id: "1".into(),
        block_ids: vec!["x".into(); 3_350_000],
    };
    let (greedy, mut flood) = (greedy.to_bytes(), JoinSet::new());
    let factory = TransportContext::new(TransportConf::default(), NoOpRpcHandler).client_factory();
    for _ in 0..16 {
        let (client, list) =
            (factory.unmanaged_client(service.address()).await.unwrap(), greedy.clone());
        flood.spawn(async move { client.send_rpc(list).await.unwrap_err().to_string() });
    }
    assert!(flood.join_next().await.unwrap().unwrap().contains("maxDecodedSize"));
    fetch_maps(host.client(service.address(), TransportConf::default()), "1".into(), 0..1).await;
    while flood.try_join_next().is_some() {}
    assert!(!flood.is_empty(), "the fetch waited for all the lists");
    flood.join_all().await;
    assert!(peak_kibibytes(&service) < 512 << 10, "{} KiB", peak_kibibytes(&service));
}

#[tokio::test]
async fn an_executor_takes_under_a_kibibyte_and_a_full_registry_says_so() {
    const EXECUTORS: u64 = 8000;
    let host = Host::new(&[("spark.emberwire.shuffle.maxRegistrySize", "4m")]);
    let service = host.start("");
    let client = host.client(service.address(), TransportConf::default());
    let register = async |executors: std::ops::Range<u64>| {
        let ids = executors.map(|executor| executor.to_string());
        let (client, info) = (&client, &host.executor);
        let calls = ids.map(|id| async move { client.register_executor(&id, info).await });
        stream::iter(calls).buffer_unordered(100).try_collect::<()>().await
    };
    register(0..2000).await.unwrap();
    let before = peak_kibibytes(&service);
    register(2000..2000 + EXECUTORS).await.unwrap();
    let growth = peak_kibibytes(&service) - before;
    assert!(growth < EXECUTORS, "{growth} KiB");

    assert!(register(10_000..20_000).await.unwrap_err().to_string().contains("maxRegistrySize"));
    assert!(service.log().contains("refused an executor"));
}
