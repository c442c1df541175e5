//! The Python package, laid out as `ruff format` would leave it.

use crate::model::{Body, Family, Field, File, Form, Message, Schema};

/// The files of `emberwire_protocol`, by name.
pub(crate) fn package(schema: &Schema) -> Vec<(String, String)> {
    let mut files = vec![
        ("__init__".into(), schema.fill(include_str!("__init__.py.in"))),
        ("_wire".into(), schema.fill(include_str!("_wire.py.in"))),
        ("_decoder".into(), schema.fill(include_str!("_decoder.py.in"))),
        ("blocks".into(), blocks(schema)),
    ];
    files.extend(schema.families.iter().map(|f| (f.name.clone(), family(schema, f))));
    let source = |(name, text)| (format!("{name}.py"), format!("{HEADER}{text}"));
    files.into_iter().map(source).chain([("py.typed".into(), "\n".into())]).collect()
}

const HEADER: &str = "# Generated from protocol.json by `cargo xtask codegen`. Do not edit.\n";

fn family(schema: &Schema, family: &Family) -> String {
    let classes: String = family.messages.iter().map(|m| class(schema, family, m)).collect();
    let names = || family.messages.iter().map(|message| message.name.as_str());
    let table: String = names().map(|name| format!("    {name}.ID: {name},\n")).collect();
    let (what, input) = match family.framed {
        true => ("the frame at the start of `data`", "Reader(data).frame()"),
        false => ("`data`, which is one whole message", "Reader(data)"),
    };
    format!(
        r#"{description}

from dataclasses import dataclass
from typing import ClassVar

from ._wire import DecodeError, Reader, Writer
{classes}

{union}

TYPES: dict[int, type[Message]] = {{
{table}}}


def decode(data: bytes) -> Message:
    """Decodes {what}, or raises `DecodeError`."""
    r = {input}
    type_id = r.take(1)[0]
    if type_id not in TYPES:
        raise DecodeError("unknown_type", str(type_id))
    return TYPES[type_id]._read(r)
"#,
        description = docstring(&family.description),
        union = union("Message", names()),
    )
}

fn class(schema: &Schema, family: &Family, message: &Message) -> String {
    let Message { name, id, fields, body, .. } = message;
    let mut reads: Vec<_> =
        fields.iter().map(|f| format!("{} = {}", f.name, read(schema, &f.type_))).collect();
    let mut writes: Vec<_> =
        fields.iter().map(|f| write(&f.type_, &format!("self.{}", f.name))).collect();
    if matches!(body, Body::LengthThenRest { .. }) {
        reads.push("r.i32()  # Spark ignores the body's length, right or wrong.".into());
        writes.push("w.i32(len(self.body))".into());
    }
    if matches!(body, Body::Rest { .. } | Body::LengthThenRest { .. }) {
        reads.push("body = r.rest()".into());
        writes.push("w.raw(self.body)".into());
    }
    let members = message.members();
    let names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
    let mut text = format!(
        r#"

@dataclass(frozen=True, slots=True)
class {name}:
    {description}

    ID: ClassVar[int] = {id}

{attributes}
    def encode(self) -> bytes:
        w = Writer(self.ID)
        {writes}
        return w.{finish}()

    @classmethod
    def _read(cls, r: Reader) -> "{name}":
        {reads}
        return cls({arguments})
"#,
        description = docstring(&message.description),
        attributes = attributes(&members),
        writes = writes.join("\n        "),
        finish = if family.framed { "frame" } else { "message" },
        reads = reads.join("\n        "),
        arguments = arguments(&names),
    );
    if family.framed {
        let count = match body {
            Body::AfterFrame { count_field } => format!("max(0, self.{count_field})"),
            _ => "0".into(),
        };
        text += &format!("\n    def bytes_after_frame(self) -> int:\n        return {count}\n");
    }
    text
}

fn blocks(schema: &Schema) -> String {
    let forms = &schema.block_ids.forms;
    let classes: String = forms.iter().map(block_id).collect();
    let names = || forms.iter().map(|form| form.name.as_str());
    let table: String = names().map(|name| format!("    {name},\n")).collect();
    let union = union("BlockId", names());
    let files: String = schema.storage.files.iter().map(|file| file_name(schema, file)).collect();
    let forms = format!("{classes}\n\n{union}\n\n_FORMS: list[type[BlockId]] = [\n{table}]\n");
    schema.fill(include_str!("blocks.py.in")).replace("@FORMS@\n", &forms) + &files
}

fn block_id(form: &Form) -> String {
    let Form { name, prefix, parts, .. } = form;
    let checks = parts.iter().map(|Field { name, type_, at_least, .. }| {
        let floor = parts.iter().find(|part| Some(&part.name) == at_least.as_ref());
        let floor = floor.map_or("0".into(), |part| format!("self.{}", part.name));
        let bits = if type_ == "i64" { 63 } else { 31 };
        format!("        _check(\"{name}\", self.{name}, {floor}, 2**{bits} - 1)\n")
    });
    format!(
        r#"

@dataclass(frozen=True, slots=True)
class {name}(_Named):
    {description}

    PREFIX: ClassVar[str] = "{prefix}"

{attributes}
    def __post_init__(self) -> None:
{checks}"#,
        description = docstring(&form.description),
        attributes = attributes(parts),
        checks = checks.collect::<String>(),
    )
}

fn file_name(schema: &Schema, file: &File) -> String {
    let parameters = schema.storage.parameters(file);
    let parameters: Vec<_> =
        parameters.iter().map(|(name, type_)| format!("{name}: {}", annotation(type_))).collect();
    format!(
        "\n\ndef {}_file({}) -> str:\n    {}\n    return f{:?}\n",
        file.name,
        parameters.join(", "),
        docstring(&format!("The name of this file: {}", file.description)),
        file.template,
    )
}

fn attributes(fields: &[Field]) -> String {
    let attribute = |Field { name, type_, description, .. }: &Field| {
        format!("    {name}: {}\n    {}\n", annotation(type_), docstring(description))
    };
    fields.iter().map(attribute).collect()
}

fn union<'a>(name: &str, members: impl Iterator<Item = &'a str>) -> String {
    let members: Vec<_> = members.collect();
    let joined = members.join(" | ");
    match joined.len() {
        len if name.len() + 3 + len <= WIDTH => format!("{name} = {joined}"),
        len if 4 + len <= WIDTH => format!("{name} = (\n    {joined}\n)"),
        _ => format!("{name} = (\n    {}\n)", members.join("\n    | ")),
    }
}

/// The arguments of `return cls(...)` in a method.
fn arguments(names: &[&str]) -> String {
    let joined = names.join(", ");
    match "        return cls()".len() + joined.len() <= WIDTH {
        true => joined,
        false => format!("\n            {joined}\n        "),
    }
}

const WIDTH: usize = 100;

fn docstring(text: &str) -> String {
    format!(r#""""{}""""#, text.replace('\\', r"\\").replace('"', r#"\""#))
}

fn annotation(type_: &str) -> String {
    match (type_.strip_suffix("[]"), type_) {
        (Some(item), _) => format!("list[{}]", annotation(item)),
        (_, "i8" | "i32" | "i64") => "int".into(),
        (_, "string") => "str".into(),
        (_, "bytes" | "bitmap") => "bytes".into(),
        (_, "bool") => "bool".into(),
        _ => panic!("Python has no type for {type_:?}"),
    }
}

fn read(schema: &Schema, type_: &str) -> String {
    let Some(item) = type_.strip_suffix("[]") else { return format!("r.{}()", method(type_)) };
    let read_item = match item.ends_with("[]") {
        true => format!("lambda: {}", read(schema, item)),
        false => format!("r.{}", method(item)),
    };
    format!("r.array({read_item}, {})", schema.min_size(item))
}

fn write(type_: &str, value: &str) -> String {
    match type_.strip_suffix("[]") {
        None => format!("w.{}({value})", method(type_)),
        Some(item) if item.ends_with("[]") => {
            format!("w.array({value}, lambda item: {})", write(item, "item"))
        }
        Some(item) => format!("w.array({value}, w.{})", method(item)),
    }
}

/// A method that is named after a built-in type would hide it from the annotations of its class.
fn method(primitive: &str) -> &str {
    match primitive {
        "bool" => "flag",
        "bytes" => "blob",
        other => other,
    }
}
