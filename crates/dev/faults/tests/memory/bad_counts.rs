//! Small frames whose strings and arrays claim to be huge, or negative.

use emberwire_faults::{
    Probe, RawPeer, assert_fails, assert_mentions, caller, frame, join, promptly, rpc, secured,
};
use emberwire_protocol::{
    ChunkFetchFailure, MergedBlockMetaRequest, Response, RpcFailure, RpcResponse, StreamFailure,
    StreamRequest, StreamResponse, UploadStream,
};
use emberwire_shuffle::{BlockClient, ServiceConf, ShuffleService};
use emberwire_transport::{Bytes, ErrorKind, TransportConf, TransportContext};
use tokio::net::TcpListener;

use crate::MIB;
use crate::heap::{Heap, alone};

const AES: &[(&str, &str)] = &[("spark.network.crypto.enabled", "true")];

/// Each bad count, followed by a few bytes, and what an error says about it.
fn counts() -> [(Vec<u8>, String); 2] {
    [-1, i32::MAX]
        .map(|count| ([&count.to_be_bytes()[..], &[0; 24]].concat(), format!("count of {count} ")))
}

#[test]
fn a_bad_count_in_a_request_closes_the_connection_before_and_after_the_handshake() {
    alone(async || {
        let (probe, open) = Probe::context(TransportConf::default());
        let guarded = secured(open.clone(), AES);
        let heap = Heap::mark();
        for (count, complaint) in counts() {
            for request in [
                frame(StreamRequest::ID, &[&count]),
                frame(UploadStream::ID, &[&[0; 8], &count]),
                frame(MergedBlockMetaRequest::ID, &[&[0; 8], &count]),
            ] {
                let mut mock = RawPeer::calling(&open);
                mock.write(&request).await;
                assert_eq!(mock.rest().await, "");
                assert_fails(probe.next_error().await, ErrorKind::Protocol, &[&complaint]);

                let (near, far) = tokio::io::duplex(100);
                RawPeer::new(near).write(&request).await;
                let accepted = promptly(guarded.accept_over(far, "mock")).await;
                assert_fails(accepted, ErrorKind::Protocol, &[&complaint]);
            }
        }
        heap.assert_peak_below(2 * MIB);
    });
}

#[test]
fn a_bad_count_in_a_handshake_message_is_refused() {
    alone(async || {
        let (probe, context) = Probe::context(TransportConf::default());
        let context = secured(context, AES);
        let heap = Heap::mark();
        for (count, _) in counts() {
            // SASL's application id; then AES's application id, salt and ciphertext.
            for head in [&[0xea][..], &[0xfb], &[0xfb, 0, 0, 0, 0], &[0xfb, 0, 0, 0, 0, 0, 0, 0, 0]]
            {
                let mut mock = RawPeer::calling(&context);
                mock.write(&rpc(1, [head, &count].concat())).await;
                assert!(matches!(mock.response().await, Response::RpcFailure(_)));
            }
        }
        assert_eq!(probe.rpcs(), 0);
        heap.assert_peak_below(2 * MIB);
    });
}

#[test]
fn a_bad_count_in_a_shuffle_message_fails_that_rpc_alone() {
    alone(async || {
        let (root, conf) = (tempfile::tempdir().unwrap(), TransportConf::default());
        let service = ShuffleService::open(ServiceConf::new([root.path()]), &conf).await.unwrap();
        let server = secured(TransportContext::new(conf.clone(), service.handler()), AES);
        let client = join(&secured(caller(conf), AES), &server).await;
        let heap = Heap::mark();
        // Zeros stand for the numbers, empty strings and empty arrays that come first.
        let after = |type_id: u8, zeros: usize| [vec![type_id], vec![0; zeros]].concat();
        for (count, complaint) in counts() {
            for (field, head) in [
                ("string", after(0, 0)),
                ("string array", after(0, 8)),
                ("string in an array", [after(0, 11), vec![1]].concat()),
                ("byte array", after(1, 12)),
                ("number array", after(9, 12)),
                ("nested array", after(9, 16)),
                ("array in a nested array", [after(9, 19), vec![1]].concat()),
                ("bitmap array", after(14, 8)),
            ] {
                println!("{field}");
                let answer = client.send_rpc([head, count.clone()].concat()).await;
                assert_fails(answer, ErrorKind::Remote, &[&complaint]);
            }
        }
        heap.assert_peak_below(2 * MIB);
    });
}

#[test]
fn a_bad_count_in_an_answer_fails_the_clients_requests() {
    alone(async || {
        let context = caller(TransportConf::default());
        let heap = Heap::mark();
        for (count, complaint) in counts() {
            for answer in [
                frame(RpcFailure::ID, &[&[0; 8], &count]),
                frame(ChunkFetchFailure::ID, &[&[0; 12], &count]),
                frame(StreamResponse::ID, &[&count]),
                frame(StreamFailure::ID, &[&[0; 4], &count]),
            ] {
                let (mut mock, client) = RawPeer::serving(&context).await;
                let call = client.stream("a");
                mock.write(&answer).await;
                assert_fails(promptly(call).await, ErrorKind::Protocol, &[&complaint]);
            }

            // Each of the three arrays of `LocalDirsForExecutors`.
            for zeros in [0, 4, 8] {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let client = BlockClient::new(&context, listener.local_addr().unwrap().into(), "a");
                let body = Bytes::from([vec![11], vec![0; zeros], count.clone()].concat());
                let (dirs, _mock) = tokio::join!(client.local_dirs(["1"]), async {
                    let mut mock = RawPeer::new(listener.accept().await.unwrap().0);
                    let request_id = mock.rpc().await.request_id;
                    mock.send(RpcResponse { request_id, body }).await;
                    mock
                });
                assert_mentions(dirs.unwrap_err(), &[&complaint]);
            }
        }
        heap.assert_peak_below(2 * MIB);
    });
}
