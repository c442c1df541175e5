//! Requests that decode into far more than their own size.

use bytes::Bytes;
use emberwire_protocol::Encodable;
use emberwire_protocol::shuffle::{
    FetchShuffleBlockChunks, GetLocalDirsForExecutors, OpenBlocks, RemoveBlocks,
};
use emberwire_shuffle::ExecutorShuffleInfo;

use crate::fixture::*;

const LIMIT: &str = "exceeds the limit of 500000 (spark.emberwire.shuffle.maxDecodedSize)";

/// Each kind of request that holds a list, with this many of the shortest items.
fn requests(count: usize) -> [Bytes; 5] {
    let (app_id, exec_id) = (|| APP.to_owned(), || EXEC.to_owned());
    let names = |name: &str| vec![name.to_owned(); count];
    let chunks = FetchShuffleBlockChunks {
        app_id: app_id(),
        exec_id: exec_id(),
        shuffle_id: 0,
        shuffle_merge_id: 0,
        reduce_ids: vec![],
        chunk_ids: vec![vec![]; count],
    };
    [
        RemoveBlocks { app_id: app_id(), exec_id: exec_id(), block_ids: names("x") }.to_bytes(),
        OpenBlocks { app_id: app_id(), exec_id: exec_id(), block_ids: names("rdd_0_0") }.to_bytes(),
        GetLocalDirsForExecutors { app_id: app_id(), exec_ids: names(EXEC) }.to_bytes(),
        request(APP, &vec![0; count], &[0]).to_bytes(),
        chunks.to_bytes(),
    ]
}

#[tokio::test]
async fn a_list_is_charged_for_what_it_decodes_into() {
    let host = Host::with(&[], |conf| conf.max_decoded_size = 1_000_000).await;
    host.executor(APP).await;
    let connection = host.connect(APP).await;
    for message in requests(15_000) {
        assert!(message.len() < 250_000);
        assert_refused(connection.send_rpc(message).await, LIMIT);
    }
    for message in &requests(7000)[..4] {
        connection.send_rpc(message.clone()).await.unwrap();
    }
    assert_eq!(host.metric("decoded_bytes"), 0);
}

/// All runs on one thread, so only a list that is decoded elsewhere can be overtaken.
#[tokio::test]
async fn a_long_list_holds_up_no_other_request() {
    let host = Host::start().await;
    host.executor(APP).await;
    let connection = host.connect(APP).await;
    let names = vec![EXEC.to_owned(); 1_000_000];
    let long = GetLocalDirsForExecutors { app_id: APP.into(), exec_ids: names }.to_bytes();
    let long = tokio::spawn(async move { connection.send_rpc(long).await });
    until("the list to be decoded", async || host.metric("decoded_bytes") > 50_000_000).await;
    long.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_short_request_cannot_ask_for_an_endless_answer() {
    let host = Host::with(&[], |conf| conf.max_request_size = 5000).await;
    let info = ExecutorShuffleInfo::new(vec![format!("{}/{:x<200}", host.root.display(), ""); 10]);
    let client = host.client(APP);
    for executor in ["1", "2", "3"] {
        client.register_executor(executor, &info).await.unwrap();
    }
    client.local_dirs(["1"]).await.unwrap();
    assert_refused(client.local_dirs(["1", "2", "3"]).await, "an answer of");
}
