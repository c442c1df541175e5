//! Random messages, laid out from the descriptors alone, against the codecs.

use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use emberwire_protocol::auth::HandshakeMessage;
use emberwire_protocol::schema::{self, BodyPlacement, Family, FieldType, MessageDescriptor};
use emberwire_protocol::shuffle::{Bitmap, BlockTransferMessage};
use emberwire_protocol::{Decodable, Decoded, Encodable, FrameDecoder, Message};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn transport_messages_round_trip(wire in message(schema::TRANSPORT)) {
        round_trips::<Message>(&wire);
    }

    #[test]
    fn handshake_messages_round_trip(wire in message(schema::AUTH)) {
        round_trips::<HandshakeMessage>(&wire);
    }

    #[test]
    fn block_transfer_messages_round_trip(wire in message(schema::SHUFFLE)) {
        round_trips::<BlockTransferMessage>(&wire);
    }

    #[test]
    fn a_stream_decodes_the_same_wherever_it_is_cut(
        frames in vec(message(schema::TRANSPORT), 1..8),
        cuts in vec(prop_oneof![0..4usize, 0..200usize], 0..100),
    ) {
        let (mut wire, mut expected) = (Vec::new(), Vec::new());
        for frame in frames {
            let message = Message::decode(&mut &*frame).unwrap();
            let body: Vec<u8> = (0..message.bytes_after_frame()).map(|i| i as u8).collect();
            wire.extend(frame.iter().chain(&body));
            expected.push((message, body));
        }

        let (mut decoder, mut input) = (FrameDecoder::new(), BytesMut::new());
        let (mut unsent, mut decoded) = (&wire[..], Vec::new());
        for len in cuts.into_iter().chain([usize::MAX]) {
            input.extend_from_slice(unsent.split_off(..len.min(unsent.len())).unwrap());
            while let Some(item) = decoder.decode(&mut input).unwrap() {
                match item {
                    Decoded::Message(message) => decoded.push((message, Vec::new())),
                    Decoded::Body(piece) => decoded.last_mut().unwrap().1.extend(piece),
                }
            }
        }
        prop_assert_eq!(decoded, expected);
        prop_assert_eq!((input.len(), decoder.body_remaining()), (0, 0));
    }

    #[test]
    fn a_damaged_message_costs_memory_in_proportion_to_its_size(
        mut wire in message(schema::SHUFFLE),
        damage in vec(any::<(Index, u8)>(), 1..4),
    ) {
        for (at, byte) in damage {
            *at.get_mut(&mut wire) = byte;
        }
        let memory = allocation_counter::measure(|| drop(BlockTransferMessage::decode(&mut &*wire)));
        prop_assert!(memory.bytes_max <= 16 * wire.len() as u64, "{memory:?}");
    }
}

fn round_trips<M: Encodable + Decodable + Debug>(wire: &[u8]) {
    let mut input = Bytes::copy_from_slice(wire);
    let message = M::decode(&mut input).unwrap();
    assert!(input.is_empty(), "{message:?}");
    assert_eq!(message.to_bytes(), wire, "{message:?}");
    assert_eq!(message.encoded_len(), wire.len(), "{message:?}");
}

/// The wire form of any message of a family.
fn message(family: Family) -> impl Strategy<Value = Vec<u8>> {
    let unframed = select(family.messages().collect::<Vec<_>>()).prop_flat_map(unframed);
    unframed.prop_map(move |bytes| match family.framed {
        true => [&(8 + bytes.len() as i64).to_be_bytes(), &bytes[..]].concat(),
        false => bytes,
    })
}

fn unframed(message: &MessageDescriptor) -> impl Strategy<Value = Vec<u8>> + use<> {
    let mut parts = vec![Just(vec![message.id]).boxed()];
    parts.extend(message.fields.iter().map(|field| match message.body {
        BodyPlacement::AfterFrame { count_field } if count_field == field.name => {
            (-2..300i64).prop_map(|count| count.to_be_bytes().to_vec()).boxed()
        }
        _ => value(field.field_type),
    }));
    match message.body {
        BodyPlacement::Rest => parts.push(vec(any::<u8>(), 0..100).boxed()),
        BodyPlacement::LengthThenRest => parts.push(value(FieldType::Bytes)),
        _ => {}
    }
    parts.prop_map(|parts| parts.concat())
}

fn value(field_type: FieldType) -> BoxedStrategy<Vec<u8>> {
    let counted = |count: usize, bytes: &[u8]| [&(count as i32).to_be_bytes(), bytes].concat();
    match field_type {
        FieldType::Bool => vec(0..=1u8, 1).boxed(),
        FieldType::I8 => vec(any::<u8>(), 1).boxed(),
        FieldType::I32 => vec(any::<u8>(), 4).boxed(),
        FieldType::I64 => vec(any::<u8>(), 8).boxed(),
        FieldType::String => vec(any::<char>(), 0..12)
            .prop_map(String::from_iter)
            .prop_map(move |text| counted(text.len(), text.as_bytes()))
            .boxed(),
        FieldType::Bytes => {
            vec(any::<u8>(), 0..100).prop_map(move |bytes| counted(bytes.len(), &bytes)).boxed()
        }
        FieldType::Bitmap => bitmap().prop_map(|bitmap| bitmap.to_bytes().to_vec()).boxed(),
        FieldType::Array(item) => vec(value(*item), 0..5)
            .prop_map(move |items| counted(items.len(), &items.concat()))
            .boxed(),
        other => panic!("no strategy for {other}"),
    }
}

/// Up to 12 containers of all three kinds.
fn bitmap() -> impl Strategy<Value = Bitmap> {
    let runs = vec((0..700_000u32, prop_oneof![1..4u32, 4090..4100u32]), 0..12);
    (runs, any::<bool>()).prop_map(|(runs, optimized)| {
        let mut bitmap: Bitmap = runs.into_iter().flat_map(|(at, n)| at..at + n).collect();
        if optimized {
            bitmap.optimize();
        }
        bitmap
    })
}
