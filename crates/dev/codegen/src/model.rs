//! `protocol.json` as the generators of other languages read it. They read nothing else, which
//! shows that the schema is enough.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, de};

#[derive(Deserialize)]
pub(crate) struct Schema {
    format_version: u32,
    pub(crate) framing: Framing,
    primitives: Vec<Primitive>,
    array: Array,
    pub(crate) families: Vec<Family>,
    pub(crate) block_ids: BlockIds,
    pub(crate) storage: Storage,
}

#[derive(Deserialize)]
pub(crate) struct Framing {
    pub(crate) min_length: u64,
    pub(crate) max_length: u64,
}

#[derive(Deserialize)]
struct Primitive {
    name: String,
    min_size: u32,
}

#[derive(Deserialize)]
struct Array {
    min_size: u32,
}

#[derive(Deserialize)]
pub(crate) struct Family {
    #[serde(deserialize_with = "name")]
    pub(crate) name: String,
    #[serde(deserialize_with = "line")]
    pub(crate) description: String,
    pub(crate) framed: bool,
    pub(crate) messages: Vec<Message>,
}

#[derive(Deserialize)]
pub(crate) struct Message {
    #[serde(deserialize_with = "name")]
    pub(crate) name: String,
    pub(crate) id: u8,
    #[serde(deserialize_with = "line")]
    pub(crate) description: String,
    pub(crate) fields: Vec<Field>,
    pub(crate) body: Body,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Field {
    #[serde(deserialize_with = "name")]
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) type_: String,
    #[serde(deserialize_with = "line")]
    pub(crate) description: String,
    /// In a block id, a part that this one cannot be below.
    pub(crate) at_least: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "placement", rename_all = "snake_case")]
pub(crate) enum Body {
    None,
    Rest {
        #[serde(deserialize_with = "line")]
        description: String,
    },
    LengthThenRest {
        #[serde(deserialize_with = "line")]
        description: String,
    },
    AfterFrame {
        #[serde(deserialize_with = "name")]
        count_field: String,
    },
}

#[derive(Deserialize)]
pub(crate) struct BlockIds {
    pub(crate) separator: char,
    pub(crate) part_pattern: String,
    pub(crate) forms: Vec<Form>,
}

#[derive(Deserialize)]
pub(crate) struct Form {
    #[serde(deserialize_with = "name")]
    pub(crate) name: String,
    #[serde(deserialize_with = "name")]
    pub(crate) prefix: String,
    #[serde(deserialize_with = "line")]
    pub(crate) description: String,
    pub(crate) parts: Vec<Field>,
}

#[derive(Deserialize)]
pub(crate) struct Storage {
    pub(crate) name_hash: NameHash,
    pub(crate) path: PathRule,
    pub(crate) files: Vec<File>,
    parameters: HashMap<String, String>,
}

#[derive(Deserialize)]
pub(crate) struct NameHash {
    pub(crate) initial: i32,
    pub(crate) multiplier: i32,
}

#[derive(Deserialize)]
pub(crate) struct PathRule {
    pub(crate) sub_dir_min_digits: u32,
    pub(crate) default_sub_dirs_per_local_dir: u32,
}

#[derive(Deserialize)]
pub(crate) struct File {
    #[serde(deserialize_with = "name")]
    pub(crate) name: String,
    pub(crate) template: String,
    #[serde(deserialize_with = "line")]
    pub(crate) description: String,
}

impl Schema {
    pub(crate) fn parse(json: &str) -> Result<Self> {
        let schema: Self = serde_json::from_str(json)?;
        ensure!(schema.format_version == 1, "format_version {} is unknown", schema.format_version);
        Ok(schema)
    }

    /// The size of the shortest wire form of a type.
    pub(crate) fn min_size(&self, type_: &str) -> u32 {
        let primitive = self.primitives.iter().find(|primitive| primitive.name == type_);
        primitive.map_or(self.array.min_size, |primitive| primitive.min_size)
    }

    /// Fills in the `@NAME@`s of a template.
    pub(crate) fn fill(&self, template: &str) -> String {
        let Self { framing, block_ids, storage: Storage { name_hash, path, .. }, .. } = self;
        [
            ("@MIN_FRAME_LENGTH@", framing.min_length.to_string()),
            ("@MAX_FRAME_LENGTH@", framing.max_length.to_string()),
            ("@SEPARATOR@", format!("{:?}", block_ids.separator.to_string())),
            ("@PART_PATTERN@", format!("{:?}", block_ids.part_pattern)),
            ("@HASH_INITIAL@", name_hash.initial.to_string()),
            ("@HASH_MULTIPLIER@", name_hash.multiplier.to_string()),
            ("@SUB_DIR_DIGITS@", path.sub_dir_min_digits.to_string()),
            ("@DEFAULT_SUB_DIRS@", path.default_sub_dirs_per_local_dir.to_string()),
        ]
        .iter()
        // A checkout may have given the template CRLF line ends.
        .fold(template.replace("\r\n", "\n"), |text, (name, value)| text.replace(name, value))
    }
}

impl Message {
    /// The fields, and then an in-frame body as one more.
    pub(crate) fn members(&self) -> Vec<Field> {
        let mut members = self.fields.clone();
        if let Body::Rest { description } | Body::LengthThenRest { description } = &self.body {
            let (name, type_) = ("body".into(), "bytes".into());
            members.push(Field { name, type_, description: description.clone(), at_least: None });
        }
        members
    }
}

impl Storage {
    /// The names and types of what stands in braces in a file's template.
    pub(crate) fn parameters<'a>(&'a self, file: &'a File) -> Vec<(&'a str, &'a str)> {
        let names = file.template.split(['{', '}']).skip(1).step_by(2);
        names.map(|name| (name, self.parameters[name].as_str())).collect()
    }
}

/// Names go into the code as they are, so they must be nothing more than names.
fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let name = String::deserialize(input)?;
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| name.clone()).ok_or_else(|| de::Error::custom(format!("{name:?} is no name")))
}

/// A description cannot end the comment that it is put in.
fn line<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Ok(String::deserialize(input)?.replace(char::is_control, " "))
}

#[cfg(test)]
pub(crate) fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().unwrap()
}
