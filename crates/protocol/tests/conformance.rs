//! The codecs against the vectors in `schema/vectors`.

use std::collections::BTreeSet;
use std::fmt::Debug;

use bytes::{Buf, Bytes, BytesMut};
use emberwire_protocol::auth::HandshakeMessage;
use emberwire_protocol::schema::{self, BodyPlacement, Family, Reflect, Value};
use emberwire_protocol::shuffle::{Bitmap, BlockTransferMessage};
use emberwire_protocol::{Decodable, DecodeError, Encodable, FrameDecoder, Message};
use serde_json::{Value as Json, json};

#[test]
fn transport_messages_conform() {
    conforms::<Message>();
}

#[test]
fn handshake_messages_conform() {
    conforms::<HandshakeMessage>();
}

#[test]
fn block_transfer_messages_conform() {
    conforms::<BlockTransferMessage>();
}

#[test]
fn the_frame_decoder_refuses_every_malformed_frame() {
    for vector in vectors(schema::TRANSPORT, "malformed") {
        let mut input = BytesMut::from(bytes(&vector["wire"]));
        let error = FrameDecoder::new().decode(&mut input).unwrap_err();
        assert_eq!(cause(&error), vector["cause"], "{vector}");
    }
}

#[test]
fn bitmaps_match_sparks_in_both_directions() {
    for vector in vectors(schema::SHUFFLE, "bitmaps") {
        let runs: Vec<(u32, u32)> = serde_json::from_value(vector["runs"].clone()).unwrap();
        let mut bitmap: Bitmap = runs.into_iter().flat_map(|(a, b)| a..=b).collect();
        if vector["optimized"] == true {
            bitmap.optimize();
        }
        let wire = bytes(&vector["wire"]);
        assert_eq!(bitmap.to_bytes(), wire, "{}", vector["name"]);

        let mut input = wire.chain(&b"next"[..]);
        assert_eq!(Bitmap::decode(&mut input), Ok(bitmap), "{}", vector["name"]);
        assert_eq!(input.remaining(), 4);
    }
}

fn conforms<M: Subject>() {
    let mut covered = BTreeSet::new();
    for vector in vectors(M::FAMILY, "valid") {
        let (message, own_bytes) = decodes_as_listed::<M>(&vector);
        assert_eq!(message.to_bytes(), own_bytes, "{vector}");
        assert_eq!(message.encoded_len(), own_bytes.len(), "{vector}");
        covered.insert(message.descriptor().name);

        // Only a frame says where a body ends.
        let open_ended = message.body().filter(|_| !M::FAMILY.framed).map_or(0, Bytes::len);
        for len in 0..own_bytes.len() - open_ended {
            assert!(M::decode(&mut &own_bytes[..len]).is_err(), "{len} bytes of {vector}");
        }
    }
    assert_eq!(covered, M::FAMILY.messages().map(|message| message.name).collect());

    for vector in vectors(M::FAMILY, "tolerated") {
        decodes_as_listed::<M>(&vector);
    }

    for vector in vectors(M::FAMILY, "malformed") {
        let mut wire = bytes(&vector["wire"]);
        let mut result = None;
        let memory = allocation_counter::measure(|| result = Some(M::decode(&mut wire)));
        assert_eq!(cause(&result.unwrap().unwrap_err()), vector["cause"], "{vector}");
        assert!(memory.bytes_total <= 256, "{memory:?} for {vector}");
    }
}

/// Gives the message and the bytes that it took, which leave out a body after the frame.
fn decodes_as_listed<M: Subject>(vector: &Json) -> (M, Bytes) {
    let wire = bytes(&vector["wire"]);
    let mut rest = wire.clone();
    let message = M::decode(&mut rest).unwrap_or_else(|error| panic!("{error}: {vector}"));
    let descriptor = message.descriptor();
    assert_eq!(descriptor.name, vector["type"]);

    let names = descriptor.fields.iter().map(|field| field.name);
    let fields: Json = names.zip(message.values().iter().map(to_json)).collect();
    let mut listed = vector["fields"].clone();
    for bitmap in listed.get_mut("bitmaps").and_then(Json::as_array_mut).into_iter().flatten() {
        *bitmap = bitmap["runs"].take();
    }
    assert_eq!(fields, listed, "{vector}");

    let body = match descriptor.body {
        BodyPlacement::AfterFrame { .. } => Some(&rest),
        _ => message.body(),
    };
    assert_eq!(
        body.cloned().unwrap_or_default(),
        vector.get("body").map(bytes).unwrap_or_default()
    );
    (message, wire.slice(..wire.len() - rest.len()))
}

trait Subject: Encodable + Decodable + Reflect + Debug {
    const FAMILY: Family;

    fn body(&self) -> Option<&Bytes> {
        None
    }
}

impl Subject for Message {
    const FAMILY: Family = schema::TRANSPORT;

    fn body(&self) -> Option<&Bytes> {
        Message::body(self)
    }
}

impl Subject for HandshakeMessage {
    const FAMILY: Family = schema::AUTH;

    fn body(&self) -> Option<&Bytes> {
        match self {
            Self::SaslMessage(message) => Some(&message.body),
            _ => None,
        }
    }
}

impl Subject for BlockTransferMessage {
    const FAMILY: Family = schema::SHUFFLE;
}

fn vectors(family: Family, section: &str) -> Vec<Json> {
    let text = match family.name {
        "transport" => include_str!("../schema/vectors/transport.json"),
        "auth" => include_str!("../schema/vectors/auth.json"),
        _ => include_str!("../schema/vectors/shuffle.json"),
    };
    let mut file: Json = serde_json::from_str(text).unwrap();
    let vectors: Vec<Json> = serde_json::from_value(file[section].take()).unwrap();
    assert!(!vectors.is_empty());
    vectors
}

fn bytes(text: &Json) -> Bytes {
    hex::decode(text.as_str().unwrap()).unwrap().into()
}

fn to_json(value: &Value<'_>) -> Json {
    match value {
        Value::Bool(value) => json!(value),
        Value::I8(value) => json!(value),
        Value::I32(value) => json!(value),
        Value::I64(value) => json!(value.to_string()),
        Value::String(value) => json!(value),
        Value::Bytes(value) => json!(hex::encode(value)),
        Value::Bitmap(runs) => runs.iter().map(|run| json!([run.start(), run.end()])).collect(),
        Value::Array(items) => items.iter().map(to_json).collect(),
        other => panic!("no vector can hold {other:?}"),
    }
}

fn cause(error: &DecodeError) -> &'static str {
    match error {
        DecodeError::FrameLength { .. } => "frame_length",
        DecodeError::UnknownType { .. } => "unknown_type",
        DecodeError::Truncated { .. } => "truncated",
        DecodeError::Count { .. } => "count",
        DecodeError::Bitmap => "bitmap",
        other => panic!("no vector has the cause {other:?}"),
    }
}
