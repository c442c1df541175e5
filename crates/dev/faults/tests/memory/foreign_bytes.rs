//! Bytes of another protocol, read as a frame's length.

use emberwire_faults::{
    Log, Probe, RawPeer, assert_fails, assert_mentions, caller, dial, listen, promptly, secured,
    until,
};
use emberwire_protocol::RpcRequest;
use emberwire_transport::{ErrorKind, TransportConf};

use crate::MIB;
use crate::heap::{Heap, alone};

fn openings() -> impl Iterator<Item = (Vec<u8>, String)> {
    let lengths = [-1, i64::MIN, 0, 8, 1 << 40].map(|length| length.to_be_bytes().to_vec());
    let texts = ["hello there\n", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"].map(Vec::from);
    lengths.into_iter().chain(texts).map(|bytes| {
        let length = i64::from_be_bytes(*bytes.first_chunk().unwrap());
        (bytes, format!("length {length} "))
    })
}

#[test]
fn foreign_bytes_close_only_their_connection_and_log_one_line() {
    alone(async || {
        let log = Log::capture();
        let (probe, context) = Probe::context(TransportConf::default());
        let (server, chunk) = (listen(&context).await, vec![7; 100_000]);
        let guarded = listen(&secured(Probe::context(TransportConf::default()).1, &[])).await;
        let (healthy, stream_id) = (dial(&server).await, probe.offer(chunk.clone()));
        let heap = Heap::mark();
        for target in [&server, &guarded] {
            for (bytes, length) in openings() {
                let fetch = healthy.fetch_chunk(stream_id, 0);
                let mut stranger = RawPeer::dial(target).await;
                let (name, errors) = (stranger.name(), target.stats().connection_errors);
                stranger.write(&bytes).await;
                assert_eq!(stranger.rest().await, "");
                drop(stranger);

                until(|| target.stats().connection_errors > errors).await;
                assert_mentions(
                    log.only_line(),
                    &[&name, &length, "another protocol", "encryption"],
                );
                assert_eq!(fetch.await.unwrap(), chunk);
            }
        }
        heap.assert_peak_below(2 * MIB);
    });
}

#[test]
fn foreign_bytes_from_a_server_fail_its_requests() {
    alone(async || {
        let heap = Heap::mark();
        for (bytes, length) in openings() {
            let (mut mock, client) = RawPeer::serving(&caller(TransportConf::default())).await;
            let call = client.send_rpc("hello");
            mock.write(&bytes).await;
            assert_fails(promptly(call).await, ErrorKind::Protocol, &[&length, "another protocol"]);
        }
        heap.assert_peak_below(2 * MIB);
    });
}

#[test]
fn a_length_that_is_only_announced_takes_no_memory() {
    alone(async || {
        let server = listen(&Probe::context(TransportConf::default()).1).await;
        let heap = Heap::mark();
        let opening = [&(200u64 << 20).to_be_bytes()[..], &[RpcRequest::ID], &[0; 91]].concat();
        let mut peers = Vec::new();
        for _ in 0..20 {
            let mut peer = RawPeer::dial(&server).await;
            peer.write(&opening).await;
            peers.push(peer);
        }
        until(|| server.stats().bytes_read == 2000).await;
        heap.assert_peak_below(3 * MIB);
    });
}
