//! The client for code without a runtime.

use std::io::Read;
use std::time::Duration;

use emberwire_transport::{ErrorKind, blocking};

use crate::support::{Pair, block, pattern};

#[test]
fn every_request_works_without_a_runtime() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let pair = runtime.block_on(Pair::new());
    let client =
        blocking::TransportClient::connect(&pair.context, pair.server.local_addr()).unwrap();
    assert_eq!(client.send_rpc("hi").unwrap(), "hi");
    let late = client.send_rpc_timeout("wait", Duration::from_millis(1));
    assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(client.fetch_chunk(0, 5).unwrap(), pattern(5));
    assert_eq!(client.upload_stream("", "body").unwrap(), "body");
    assert_eq!(client.merged_block_meta(block("a")).unwrap().bitmaps, "a");
    let mut content = Vec::new();
    client.stream("3000000").unwrap().read_to_end(&mut content).unwrap();
    assert_eq!(content, pattern(3_000_000));

    client.send("goodbye").unwrap();
    drop(client);
    runtime.block_on(pair.app.seen("rpc goodbye"));
}
