//! The schema as JSON. `crates/protocol/schema/README.md` documents the format.

use emberwire_protocol::FrameHeader;
use emberwire_protocol::schema::{BodyPlacement, Family, FieldType, MessageDescriptor};
use serde_json::{Value, json};

use crate::{FAMILIES, rules};

pub(crate) fn schema() -> String {
    let schema = json!({
        "format_version": 1,
        "description": "Apache Spark's transport protocol. Written by `cargo xtask codegen`.",
        "framing": {
            "description": "A frame is its length, a type byte, the fields and any in-frame body.",
            "length_type": FieldType::I64.to_string(),
            "length_includes_itself": true,
            "min_length": FrameHeader::LEN,
            "max_length": FrameHeader::MAX_FRAME_LEN,
        },
        "primitives": PRIMITIVES.map(|(primitive, description)| json!({
            "name": primitive.to_string(),
            "min_size": primitive.min_len(),
            "description": description,
        })),
        "array": { "min_size": FieldType::Array(&FieldType::I8).min_len(), "description": ARRAY },
        "families": FAMILIES.map(family),
        "block_ids": rules::block_ids(),
        "storage": rules::storage(),
        "handshakes": rules::handshakes(),
    });
    format!("{schema:#}\n")
}

fn family(family: Family) -> Value {
    json!({
        "name": family.name,
        "description": family.description,
        "framed": family.framed,
        "messages": family.messages().map(message).collect::<Value>(),
    })
}

fn message(message: &MessageDescriptor) -> Value {
    let fields = message.fields.iter().map(|field| {
        json!({
            "name": field.name,
            "type": field.field_type.to_string(),
            "description": field.description,
        })
    });
    let in_frame =
        |placement| json!({ "placement": placement, "description": message.body_description });
    let body = match message.body {
        BodyPlacement::None => json!({ "placement": "none" }),
        BodyPlacement::Rest => in_frame("rest"),
        BodyPlacement::LengthThenRest => in_frame("length_then_rest"),
        BodyPlacement::AfterFrame { count_field } => {
            json!({ "placement": "after_frame", "count_field": count_field })
        }
        other => panic!("the schema has no form for {other:?}"),
    };
    json!({
        "name": message.name,
        "id": message.id,
        "description": message.description,
        "fields": fields.collect::<Value>(),
        "body": body,
        "answered_by": message.answered_by,
    })
}

pub(crate) const PRIMITIVES: [(FieldType, &str); 7] = [
    (FieldType::Bool, "One byte. Anything but 0 is true."),
    (FieldType::I8, "One byte, two's complement."),
    (FieldType::I32, "4 bytes, big-endian two's complement."),
    (FieldType::I64, "8 bytes, big-endian two's complement."),
    (FieldType::String, "An i32 count of bytes, then UTF-8. Invalid UTF-8 becomes U+FFFD."),
    (FieldType::Bytes, "An i32 count, then that many bytes."),
    (FieldType::Bitmap, "A 32-bit Roaring bitmap in the portable format, with no length in front."),
];

pub(crate) const ARRAY: &str = "An i32 count, then that many items.";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_in_the_schema_is_defined_in_it() {
        for family in FAMILIES {
            for message in family.messages() {
                for field in message.fields {
                    let name = field.field_type.to_string().replace("[]", "");
                    assert!(
                        PRIMITIVES.iter().any(|(known, _)| known.to_string() == name),
                        "{name}"
                    );
                }
                for answer in message.answered_by {
                    assert!(family.messages().any(|known| known.name == *answer), "{answer}");
                }
                if let BodyPlacement::AfterFrame { count_field } = message.body {
                    assert!(message.fields.iter().any(|field| field.name == count_field));
                }
            }
        }
    }
}
