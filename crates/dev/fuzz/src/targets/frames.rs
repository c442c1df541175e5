//! A stream decodes the same however it is cut, and its messages survive a round trip.

use bytes::BytesMut;
use emberwire_protocol::{DecodeError, Decoded, FrameDecoder, Message};

use super::{KIB, assert_round_trip};
use crate::input::{choices, pieces};
use crate::{Target, vectors};

pub(super) const TARGET: Target = Target { name: "frames", run, seeds, base_memory: 4 * KIB };

fn run(input: &[u8]) {
    let (sizes, wire) = choices(input);
    let whole = decode([wire]);
    assert_eq!(decode(pieces(wire, sizes)), whole);
    for (message, body) in &whole.0 {
        assert_round_trip(message);
        assert!(body.len() as u64 <= message.bytes_after_frame());
    }
}

/// A message, with the bytes after its frame.
pub(super) type Item = (Message, Vec<u8>);

/// Every whole frame, and the error that stopped the decoder.
pub(super) fn decode<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<Item>, Option<DecodeError>) {
    let (mut decoder, mut buffer) = (FrameDecoder::new(), BytesMut::new());
    let mut messages = Vec::new();
    for piece in pieces {
        buffer.extend_from_slice(piece);
        loop {
            match decoder.decode(&mut buffer) {
                Ok(Some(Decoded::Message(message))) => messages.push((message, Vec::new())),
                Ok(Some(Decoded::Body(bytes))) => {
                    messages.last_mut().expect("a body follows a message").1.extend(bytes);
                }
                Ok(None) => break,
                Err(error) => return (messages, Some(error)),
            }
        }
    }
    (messages, None)
}

fn seeds() -> Vec<Vec<u8>> {
    let frames = vectors::bytes(vectors::TRANSPORT, "wire");
    let streams = frames.chunks(1).chain(frames.chunks(6));
    streams.map(|frames| [vec![1, 9], frames.concat()].concat()).collect()
}
