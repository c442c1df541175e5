//! Encoding and decoding one message, and splitting a buffer of many into frames.

use std::hint::black_box;

use bytes::{Bytes, BytesMut};
use criterion::{BatchSize, Criterion, Throughput};
use emberwire_protocol::{
    ChunkFetchRequest, Decodable, Decoded, Encodable, FrameDecoder, Message, RpcRequest,
    StreamRequest,
};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    codec(&mut criterion);
    frames(&mut criterion);
    criterion.final_summary();
}

fn codec(criterion: &mut Criterion) {
    let messages: [(_, Message); 3] = [
        ("rpc_64", rpc(64)),
        ("chunk_request", ChunkFetchRequest { stream_id: 7, chunk_index: 3 }.into()),
        ("stream_request", StreamRequest { stream_id: "/jars/application.jar".into() }.into()),
    ];
    for (name, message) in messages {
        let wire = encoded(&message, 1).freeze();
        assert_eq!(<Message>::decode(&mut wire.clone()).unwrap(), message);

        let mut out = BytesMut::with_capacity(wire.len());
        criterion.bench_function(&format!("encode/{name}"), |bencher| {
            bencher.iter(|| {
                out.clear();
                black_box(&message).encode(black_box(&mut out));
            });
        });
        criterion.bench_function(&format!("decode/{name}"), |bencher| {
            bencher.iter(|| <Message>::decode(&mut black_box(&wire).clone()).unwrap());
        });
    }
}

fn frames(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("frame_decoder");
    for (body_len, count) in [(64, 1024), (4096, 64), (65_536, 4)] {
        let wire = encoded(&rpc(body_len), count);
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(format!("rpc_{body_len}"), |bencher| {
            let split = |input: &mut BytesMut| assert_eq!(count_frames(input), count);
            bencher.iter_batched_ref(|| wire.clone(), split, BatchSize::NumIterations(4));
        });
    }
    group.finish();
}

fn count_frames(input: &mut BytesMut) -> usize {
    let mut decoder = FrameDecoder::new();
    let mut count = 0;
    while let Some(Decoded::Message(message)) = decoder.decode(input).unwrap() {
        black_box(message);
        count += 1;
    }
    count
}

fn rpc(body_len: usize) -> Message {
    RpcRequest { request_id: 42, body: Bytes::from(vec![7; body_len]) }.into()
}

fn encoded(message: &Message, times: usize) -> BytesMut {
    let mut wire = BytesMut::new();
    (0..times).for_each(|_| message.encode(&mut wire));
    wire
}
