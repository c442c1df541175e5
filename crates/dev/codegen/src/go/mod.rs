//! The Go package, laid out as `gofmt` would leave it.

use crate::model::{Body, Family, Field, File, Form, Message, Schema};

/// The files of the package `protocol`, by name.
pub(crate) fn package(schema: &Schema) -> Vec<(String, String)> {
    let mut files = vec![
        ("wire".into(), schema.fill(include_str!("wire.go.in"))),
        ("decoder".into(), schema.fill(include_str!("decoder.go.in"))),
        ("blocks".into(), blocks(schema)),
    ];
    files.extend(schema.families.iter().map(|f| (f.name.clone(), family(schema, f))));
    files
        .into_iter()
        .map(|(name, text)| (format!("{name}.go"), format!("{HEADER}{text}")))
        .collect()
}

const HEADER: &str =
    "// Code generated from protocol.json by `cargo xtask codegen`. DO NOT EDIT.\n\n";

fn family(schema: &Schema, family: &Family) -> String {
    let (name, description) = (exported(&family.name), &family.description);
    let cases = family.messages.iter();
    let cases: String =
        cases.map(|m| format!("\tcase {}:\n\t\treturn new({})\n", m.id, m.name)).collect();
    let (what, input, methods) = match family.framed {
        true => (
            "the frame at the start of data",
            "frameReader(data)",
            "\tItem\n\t// BytesAfterFrame is the size of the download or upload that follows the \
             frame, or 0.\n\tBytesAfterFrame() int64\n",
        ),
        false => ("data, which is one whole message", "&reader{rest: data}", ""),
    };
    let messages: String = family.messages.iter().map(|m| message(schema, family, m)).collect();
    format!(
        "package protocol

// {name} is a pointer to any message of this family. {description}
type {name} interface {{
\tMessage
{methods}\tis{name}()
}}

// Decode{name} decodes {what}. The message shares its memory.
// The error is a *DecodeError.
func Decode{name}(data []byte) ({name}, error) {{
\treturn decode({input}, new{name})
}}

func new{name}(typeID byte) {name} {{
\tswitch typeID {{
{cases}\t}}
\treturn nil
}}
{messages}"
    )
}

fn message(schema: &Schema, family: &Family, message: &Message) -> String {
    let Message { name, id, description, fields, body } = message;
    let member = |field: &Field| format!("m.{}", exported(&field.name));
    let mut reads: Vec<_> =
        fields.iter().map(|f| format!("{} = {}", member(f), read(schema, &f.type_))).collect();
    let mut writes: Vec<_> = fields.iter().map(|f| write(&f.type_, &member(f))).collect();
    if matches!(body, Body::LengthThenRest { .. }) {
        reads.push("r.i32() // Spark ignores the body's length, right or wrong.".into());
        writes.push("w.i32(int32(len(m.Body)))".into());
    }
    if matches!(body, Body::Rest { .. } | Body::LengthThenRest { .. }) {
        reads.push("m.Body = r.take(len(r.rest))".into());
        writes.push("w.raw(m.Body)".into());
    }
    let mut text = format!(
        "
// {name} is type {id}. {description}
type {name} struct {{
{members}}}

func (*{name}) is{family}() {{}}

func (m *{name}) read(r *reader) {{
\t{reads}
}}

func (m *{name}) write(w *writer) {{
\tw.{start}({id})
\t{writes}
}}
",
        members = members(&message.members()),
        family = exported(&family.name),
        reads = reads.join("\n\t"),
        start = if family.framed { "startFrame" } else { "start" },
        writes = writes.join("\n\t"),
    );
    if family.framed {
        let count = match body {
            Body::AfterFrame { count_field } => format!("orZero(m.{})", exported(count_field)),
            _ => "0".into(),
        };
        text += &format!(
            "\nfunc (*{name}) isItem() {{}}\n\n// BytesAfterFrame implements {}.\n\
             func (m *{name}) BytesAfterFrame() int64 {{\n\treturn {count}\n}}\n",
            exported(&family.name),
        );
    }
    text
}

fn blocks(schema: &Schema) -> String {
    let forms = &schema.block_ids.forms;
    let cases: String = forms.iter().map(parse_case).collect();
    let types = forms.iter().map(block_id);
    let files = schema.storage.files.iter().map(|file| file_name(schema, file));
    let text = schema.fill(include_str!("blocks.go.in")).replace("@CASES@\n", &cases);
    text + &types.chain(files).collect::<String>()
}

fn parse_case(form: &Form) -> String {
    let (mut conditions, mut values) = (Vec::new(), Vec::new());
    for (index, part) in form.parts.iter().enumerate() {
        values.push(format!("{}(parts[{index}])", go_type(&part.type_)));
        if part.type_ == "i32" {
            conditions.push(format!("parts[{index}] <= math.MaxInt32"));
        }
        let floor = form.parts.iter().position(|other| Some(&other.name) == part.at_least.as_ref());
        conditions.extend(floor.map(|floor| format!("parts[{index}] >= parts[{floor}]")));
    }
    format!(
        "\tcase prefix == {:?} && len(parts) == {} &&\n\t\t{}:\n\t\treturn {}{{{}}}, nil\n",
        form.prefix,
        form.parts.len(),
        conditions.join(" && "),
        type_name(form),
        values.join(", "),
    )
}

fn block_id(form: &Form) -> String {
    let parts: Vec<_> =
        form.parts.iter().map(|part| format!("int64(id.{})", exported(&part.name))).collect();
    format!(
        "
// {name} is a BlockID. {description}
type {name} struct {{
{members}}}

func ({name}) isBlockID() {{}}

// String spells the id as Spark does.
func (id {name}) String() string {{
\treturn spell({prefix:?}, {parts})
}}
",
        name = type_name(form),
        description = form.description,
        members = members(&form.parts),
        prefix = form.prefix,
        parts = parts.join(", "),
    )
}

fn type_name(form: &Form) -> String {
    form.name.strip_suffix("Id").map_or(form.name.clone(), |stem| format!("{stem}ID"))
}

fn file_name(schema: &Schema, file: &File) -> String {
    let (mut format, mut names, mut parameters) = (file.template.clone(), Vec::new(), Vec::new());
    for (name, type_) in schema.storage.parameters(file) {
        format = format.replace(&format!("{{{name}}}"), "%v");
        let (first, rest) = name.split_once('_').unwrap_or((name, ""));
        let name = format!("{first}{}", exported(rest));
        parameters.push(format!("{name} {}", go_type(type_)));
        names.push(name);
    }
    format!(
        "\n// {name}File is the name of this file: {}\nfunc {name}File({}) string {{\n\
         \treturn fmt.Sprintf({format:?}, {})\n}}\n",
        file.description,
        parameters.join(", "),
        names.join(", "),
        name = exported(&file.name),
    )
}

/// The comment between any two members spares them the alignment of their types.
fn members(fields: &[Field]) -> String {
    let member = |Field { name, type_, description, .. }: &Field| {
        format!("\t// {description}\n\t{} {}\n", exported(name), go_type(type_))
    };
    fields.iter().map(member).collect()
}

/// `map_ids` becomes `MapIDs`.
fn exported(snake_case: &str) -> String {
    let word = |word: &str| match word {
        "id" | "rdd" | "" => word.to_uppercase(),
        "ids" => "IDs".into(),
        _ => word[..1].to_uppercase() + &word[1..],
    };
    snake_case.split('_').map(word).collect()
}

fn go_type(type_: &str) -> String {
    match (type_.strip_suffix("[]"), type_) {
        (Some(item), _) => format!("[]{}", go_type(item)),
        (_, "i8" | "i32" | "i64") => type_.replace('i', "int"),
        (_, "bool" | "string") => type_.into(),
        (_, "bytes") => "[]byte".into(),
        (_, "bitmap") => "Bitmap".into(),
        _ => panic!("Go has no type for {type_:?}"),
    }
}

fn read(schema: &Schema, type_: &str) -> String {
    let Some(item) = type_.strip_suffix("[]") else { return format!("r.{type_}()") };
    let read_item = match item.ends_with("[]") {
        true => format!("func() {} {{ return {} }}", go_type(item), read(schema, item)),
        false => format!("r.{item}"),
    };
    format!("readArray(r, {}, {read_item})", schema.min_size(item))
}

fn write(type_: &str, value: &str) -> String {
    let Some(item) = type_.strip_suffix("[]") else { return format!("w.{type_}({value})") };
    let write_item = match item.ends_with("[]") {
        true => format!("func(item {}) {{ {} }}", go_type(item), write(item, "item")),
        false => format!("w.{item}"),
    };
    format!("writeArray(w, {value}, {write_item})")
}
