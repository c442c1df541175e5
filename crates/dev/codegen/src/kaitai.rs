//! The protocol as a Kaitai Struct file.
//!
//! The root type is one direction of a connection. Each unframed family is a type of its own, for
//! callers to apply to a body.

use std::collections::BTreeMap;

use emberwire_protocol::FrameHeader;
use emberwire_protocol::schema::{BodyPlacement, Family, FieldType, MessageDescriptor};
use serde_json::Value;

use crate::FAMILIES;

pub(crate) fn file() -> String {
    let mut text = String::from(HEAD);
    let mut arrays = BTreeMap::new();
    for family in FAMILIES {
        text += &envelope(family);
        for message in family.messages() {
            text += &message_type(message);
            for field in message.fields {
                let mut field_type = field.field_type;
                while let FieldType::Array(item) = field_type {
                    arrays.insert(type_name(field_type), *item);
                    field_type = *item;
                }
            }
        }
    }
    for (name, item) in arrays {
        text += &array_type(&name, item);
    }
    text += include_str!("primitives.ksy");

    text += "enums:\n";
    for family in FAMILIES {
        text += &format!("  {}_type:\n", family.name);
        for message in family.messages() {
            text += &format!("    {}: {}\n", message.id, snake_case(message.name));
        }
    }
    text
}

/// The type that reads a family's type byte, and then the message that it names.
fn envelope(family: Family) -> String {
    let Family { name, description, framed, .. } = family;
    let mut text = format!("  {name}_envelope:\n    doc: {}\n    seq:\n", quoted(description));
    if framed {
        let (min, max) = (FrameHeader::LEN, FrameHeader::MAX_FRAME_LEN);
        text += "      - id: length\n        type: s8\n";
        text += &format!("        valid:\n          min: {min}\n          max: {max}\n");
    }
    text += &format!("      - id: type_id\n        type: u1\n        enum: {name}_type\n");
    text += "        valid:\n          in-enum: true\n      - id: message\n";
    if framed {
        text += &format!("        size: length - {}\n", FrameHeader::LEN);
    }
    text += "        type:\n          switch-on: type_id\n          cases:\n";

    let mut after_frame = String::new();
    for message in family.messages() {
        let id = snake_case(message.name);
        text += &format!("            {name}_type::{id}: {id}\n");
        if let BodyPlacement::AfterFrame { count_field } = message.body {
            let count = format!("message.as<{id}>.{count_field}");
            after_frame += &format!("      - id: {id}_body\n        size: {count}\n");
            after_frame += &format!("        if: type_id == {name}_type::{id} and {count} > 0\n");
        }
    }
    text + &after_frame
}

fn message_type(message: &MessageDescriptor) -> String {
    let item = |id: &str, layout: &str, doc: &str| {
        format!("      - id: {id}\n        {layout}\n        doc: {}\n", quoted(doc))
    };
    let name = snake_case(message.name);
    let mut text = format!("  {name}:\n    doc: {}\n    seq:\n", quoted(message.description));
    for field in message.fields {
        let layout = format!("type: {}", type_name(field.field_type));
        text += &item(field.name, &layout, field.description);
    }
    if message.body == BodyPlacement::LengthThenRest {
        text += &item("body_length", "type: s4", "Ignored, right or wrong.");
    }
    if matches!(message.body, BodyPlacement::Rest | BodyPlacement::LengthThenRest) {
        text += &item("body", "size-eos: true", message.body_description);
    }
    text
}

fn array_type(name: &str, item: FieldType) -> String {
    let (min_len, item) = (item.min_len(), type_name(item));
    format!(
        "  {name}:
    seq:
      - id: num_items
        type: s4
        valid:
          min: 0
          max: (_io.size - _io.pos) / {min_len}
      - id: items
        type: {item}
        repeat: expr
        repeat-expr: num_items
"
    )
}

fn type_name(field_type: FieldType) -> String {
    match field_type {
        FieldType::Bool => "u1".into(),
        FieldType::I8 => "s1".into(),
        FieldType::I32 => "s4".into(),
        FieldType::I64 => "s8".into(),
        FieldType::String => "counted_string".into(),
        FieldType::Bytes => "counted_bytes".into(),
        FieldType::Bitmap => "roaring_bitmap".into(),
        FieldType::Array(item) => type_name(*item) + "_array",
        other => panic!("no Kaitai type for {other}"),
    }
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

/// A JSON string is also a YAML string.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

const HEAD: &str = "\
# Written by `cargo xtask codegen`.
meta:
  id: spark_transport
  title: Apache Spark's transport protocol
  license: Apache-2.0
  ks-version: '0.11'
  endian: be
doc: |
  One direction of a connection, in plaintext. To look inside an RPC body, parse it as an
  auth_envelope or a shuffle_envelope.
seq:
  - id: frames
    type: transport_envelope
    repeat: eos
types:
";
