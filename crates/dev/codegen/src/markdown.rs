//! The tables of the protocol reference, each between a pair of comments.

use anyhow::{Context, Result};
use emberwire_protocol::schema::{BodyPlacement, Family, MessageDescriptor};

use crate::FAMILIES;
use crate::json::{ARRAY, PRIMITIVES};

/// Replaces the generated parts of `page`, and keeps the rest.
pub(crate) fn fill_in(page: &str) -> Result<String> {
    let mut page = replace(page, "primitives", &primitives())?;
    for family in FAMILIES {
        page = replace(&page, family.name, &messages(family))?;
    }
    Ok(page)
}

fn replace(page: &str, name: &str, text: &str) -> Result<String> {
    let start = format!("<!-- codegen: {name} -->");
    let end = format!("<!-- codegen: end of {name} -->");
    let (before, rest) = page.split_once(&start).with_context(|| format!("no `{start}`"))?;
    let (_, after) = rest.split_once(&end).with_context(|| format!("no `{end}`"))?;
    Ok(format!("{before}{start}\n{text}{end}{after}"))
}

fn primitives() -> String {
    let mut text = String::from("| Type | Smallest size | Encoding |\n|---|---|---|\n");
    for (primitive, description) in PRIMITIVES {
        text += &row([&format!("`{primitive}`"), &primitive.min_len().to_string(), description]);
    }
    text + &row(["`T[]`", "4", ARRAY])
}

fn messages(family: Family) -> String {
    let mut text = String::from("| Type byte | Message | Answered by |\n|---|---|---|\n");
    for message in family.messages() {
        let answers: Vec<_> = message.answered_by.iter().copied().map(link).collect();
        let id = match message.id {
            id @ 0..0x80 => id.to_string(),
            id => format!("{id:#04X}"),
        };
        text += &row([&id, &link(message.name), &answers.join(" or ")]);
    }
    text + &family.messages().map(layout).collect::<String>()
}

fn layout(message: &MessageDescriptor) -> String {
    let mut text = format!("\n### {}\n\n{}\n\n", message.name, message.description);
    text += "| Field | Type | Meaning |\n|---|---|---|\n";
    for field in message.fields {
        let (name, field_type) = (format!("`{}`", field.name), format!("`{}`", field.field_type));
        text += &row([&name, &field_type, field.description]);
    }
    if message.body == BodyPlacement::LengthThenRest {
        text += &row(["body length", "`i32`", "Written truthfully, and ignored when read."]);
    }
    match message.body {
        BodyPlacement::None => text,
        BodyPlacement::AfterFrame { count_field } => {
            text + &row(["body", "after the frame", &format!("`{count_field}` raw bytes.")])
        }
        _ => text + &row(["body", "the rest", message.body_description]),
    }
}

fn link(name: &str) -> String {
    format!("[{name}](#{})", name.to_lowercase())
}

fn row(cells: [&str; 3]) -> String {
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}
