//! Copies one direction of a plaintext connection, leaving out its one-way messages.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};

use bytes::{Bytes, BytesMut};
use emberwire_protocol::{
    Decoded, Encodable, FrameDecoder, Message, OneWayMessage, Request, RpcRequest, UploadStream,
};

/// Gives the number of messages that were left out.
fn filter(mut input: impl BufRead, mut output: impl Write) -> io::Result<u64> {
    // A frame is held whole, so limit it. Uploads and downloads pass through in pieces.
    let mut decoder = FrameDecoder::with_limit(16 << 20);
    let mut pending = BytesMut::new();
    let mut dropped = 0;
    loop {
        let item = decoder.decode(&mut pending);
        match item.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))? {
            Some(Decoded::Message(Message::Request(Request::OneWayMessage(_)))) => dropped += 1,
            Some(Decoded::Message(message)) => output.write_all(&message.to_bytes())?,
            Some(Decoded::Body(piece)) => output.write_all(&piece)?,
            None => {
                output.flush()?;
                let piece = input.fill_buf()?;
                let len = piece.len();
                if len == 0 {
                    break;
                }
                pending.extend_from_slice(piece);
                input.consume(len);
            }
        }
    }
    if !pending.is_empty() || decoder.body_remaining() > 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the input ends inside a message"));
    }
    Ok(dropped)
}

fn frame(message: impl Into<Message>) -> Bytes {
    message.into().to_bytes()
}

fn main() -> io::Result<()> {
    let rpc = frame(RpcRequest { request_id: 1, body: Bytes::from("hello") });
    let one_way = frame(OneWayMessage { body: Bytes::from("heartbeat") });
    let upload = frame(UploadStream { request_id: 2, meta: Bytes::new(), body_byte_count: 4 });
    let input = [&rpc[..], &one_way, &upload, b"rows", &one_way].concat();

    // The input may be cut anywhere: here, after every third byte.
    let mut output = Vec::new();
    let dropped = filter(BufReader::with_capacity(3, input.as_slice()), &mut output)?;
    println!("left out {dropped} messages, and kept {} of {} bytes", output.len(), input.len());
    assert_eq!(output, [&rpc[..], &upload, b"rows"].concat());
    Ok(())
}
