//! Files that fit in neither a frame nor memory.

use std::os::unix::fs::FileExt;

use emberwire_faults::{Probe, RawPeer, assert_fails, dial, listen};
use emberwire_protocol::{FrameHeader, Response, StreamRequest};
use emberwire_transport::{ErrorKind, FileSegment, TransportConf};

use crate::MIB;
use crate::heap::{Heap, alone};

const HUGE: u64 = 3 << 30;
const LAST: u8 = 0xff;

/// Zeros that take no room on disk, and then one byte.
fn sparse(len: u64) -> FileSegment {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&[LAST], len - 1).unwrap();
    FileSegment::from_file(file, "sparse", 0, len)
}

#[test]
fn a_file_travels_both_ways_in_flat_memory() {
    alone(async || travels_both_ways(64 << 20).await);
}

#[test]
#[ignore = "moves 12 GiB: run `cargo xtask heavy`"]
fn a_file_of_3_gib_travels_both_ways_in_flat_memory() {
    alone(async || travels_both_ways(HUGE).await);
}

async fn travels_both_ways(len: u64) {
    for sendfile in [true, false] {
        let (probe, context) = Probe::context(TransportConf::default().with_sendfile(sendfile));
        let (server, file) = (listen(&context).await, sparse(len));
        let client = context.client_factory().client(server.local_addr()).await.unwrap();
        let heap = Heap::mark();

        let mut body = client.stream(probe.offer(file.clone()).to_string()).await.unwrap();
        let (mut received, mut last) = (0, None);
        while let Some(piece) = body.next_piece().await.unwrap() {
            received += piece.len() as u64;
            last = piece.last().copied();
        }
        assert_eq!((body.len(), received, last), (len, len, Some(LAST)));
        assert_eq!(client.send_rpc("after").await.unwrap(), "after");
        assert_eq!(client.upload_stream("", file).await.unwrap(), len.to_string());
        heap.assert_peak_below(6 * MIB);
    }
}

#[test]
fn a_file_over_2_gib_is_refused_as_a_chunk_and_announced_whole_as_a_stream() {
    alone(async || {
        let (probe, context) = Probe::context(TransportConf::default());
        let (server, file) = (listen(&context).await, sparse(HUGE));
        let (client, id) = (dial(&server).await, probe.offer(file.clone()));
        let heap = Heap::mark();

        let (size, limit) = (HUGE.to_string(), FrameHeader::MAX_FRAME_LEN.to_string());
        assert_fails(client.fetch_chunk(id, 0).await, ErrorKind::Remote, &[&size, &limit]);
        assert_eq!(client.send_rpc("after").await.unwrap(), "after");
        let end = client.fetch_chunk(probe.offer(file.slice(HUGE - 100_000..)), 0).await.unwrap();
        assert_eq!((end.len(), end.last()), (100_000, Some(&LAST)));

        let mut mock = RawPeer::dial(&server).await;
        mock.send(StreamRequest { stream_id: id.to_string() }).await;
        let Response::StreamResponse(head) = mock.response().await else { panic!("it failed") };
        assert_eq!(head.byte_count.cast_unsigned(), HUGE);
        heap.assert_peak_below(2 * MIB);
    });
}
