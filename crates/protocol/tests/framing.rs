//! The frame decoder's limits and its use of memory.

use bytes::{BufMut, Bytes, BytesMut};
use emberwire_protocol::{
    Decoded, Encodable, FrameDecoder, FrameHeader, Message, OneWayMessage, RpcRequest,
};

#[test]
fn sparks_longest_frame_is_awaited_without_allocating() {
    let mut input = BytesMut::new();
    input.put_i64(2_147_483_654);
    input.put_u8(RpcRequest::ID);
    let memory = allocation_counter::measure(|| {
        assert_eq!(FrameDecoder::new().decode(&mut input), Ok(None));
    });
    assert_eq!((memory.bytes_total, input.len()), (0, FrameHeader::LEN));
}

#[test]
fn another_protocol_is_refused_after_eight_bytes() {
    let error = FrameDecoder::new().decode(&mut BytesMut::from("GET / \r\n")).unwrap_err();
    assert!(error.to_string().contains(r#"("GET / \r\n"): the bytes are another protocol"#));
}

#[test]
fn a_frame_past_the_limit_is_refused_at_its_header() {
    let wire = Message::from(OneWayMessage { body: [0; 87] }).to_bytes();
    assert!(FrameDecoder::with_limit(100).decode(&mut wire[..].into()).unwrap().is_some());

    let error = FrameDecoder::with_limit(99).decode(&mut wire[..9].into()).unwrap_err();
    assert_eq!(error.to_string(), "a frame of 100 bytes exceeds the limit of 99");
}

#[test]
fn a_body_shares_the_memory_of_the_input() {
    let wire = Message::from(OneWayMessage { body: Bytes::from("hello") }).to_bytes();
    let mut input = BytesMut::from(&wire[..]);
    let address = input[13..].as_ptr();
    let Ok(Some(Decoded::Message(message))) = FrameDecoder::new().decode(&mut input) else {
        panic!("a whole frame is a message");
    };
    assert_eq!(message.body().unwrap().as_ptr(), address);
}
