//! `emberwire decode`: prints the messages in one direction of a captured connection.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use bytes::{Bytes, BytesMut};
use emberwire::protocol::auth::HandshakeMessage;
use emberwire::protocol::schema::{Reflect, Value};
use emberwire::protocol::shuffle::BlockTransferMessage;
use emberwire::protocol::{
    Decodable, Decoded, Encodable, FrameDecoder, FrameHeader, Message, Request, Response,
};
use serde_json::{Value as Json, json};

/// Print the messages in one direction of captured plaintext
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: emberwire decode --json client-to-server.bin")]
pub(crate) struct Args {
    /// The TCP payload, from the start of a frame [default: standard input]
    file: Option<PathBuf>,

    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let print = if args.json { print_json } else { print_text };
    let outcome = match args.file.filter(|path| path != "-") {
        Some(path) => File::open(&path)
            .map_err(anyhow::Error::from)
            .and_then(|file| decode(file, &mut out, print))
            .with_context(|| path.display().to_string()),
        None => decode(io::stdin().lock(), &mut out, print),
    };
    match outcome.and(out.flush().map_err(Into::into)) {
        // A reader such as `head` has seen enough.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => Ok(()),
        outcome => outcome,
    }
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

fn decode<W: Write>(
    mut input: impl Read,
    out: &mut W,
    print: fn(&mut W, u64, &Message) -> io::Result<()>,
) -> anyhow::Result<()> {
    let (mut decoder, mut buffer) = (FrameDecoder::new(), BytesMut::new());
    let mut block = vec![0; READ_SIZE];
    let (mut received, mut last_frame) = (0, 0);
    loop {
        let offset = received - buffer.len() as u64;
        match decoder.decode(&mut buffer) {
            Ok(Some(Decoded::Message(message))) => {
                last_frame = offset;
                print(out, offset, &message)?;
            }
            Ok(Some(Decoded::Body(_))) => {}
            Ok(None) => {
                // The input may be live, so show what there is before waiting for more.
                out.flush()?;
                let len = input.read(&mut block)?;
                if len == 0 {
                    break;
                }
                buffer.extend_from_slice(&block[..len]);
                received += len as u64;
            }
            Err(_) if offset == 0 && PCAP_MAGIC.iter().any(|magic| buffer.starts_with(magic)) => {
                bail!("at byte 0: this is a pcap file; extract one direction's TCP payload first")
            }
            Err(cause) => bail!("at byte {offset}: {cause}"),
        }
    }

    let cut_short = format!("the input is cut short at byte {received}");
    let missing = decoder.body_remaining();
    ensure!(
        missing == 0,
        "{cut_short}: the body after the frame at byte {last_frame} lacks {missing} bytes"
    );
    let offset = received - buffer.len() as u64;
    if let Some(header) = FrameHeader::parse(&buffer)? {
        let (len, present) = (header.frame_len(), buffer.len());
        bail!("{cut_short}: the frame at byte {offset} has {present} of its {len} bytes");
    }
    ensure!(buffer.is_empty(), "{cut_short}: the frame at byte {offset} ends inside its header");
    Ok(())
}

/// A message found inside another.
struct Inner {
    message: Box<dyn Reflect>,
    body: Option<Bytes>,
}

impl Inner {
    fn of(message: &Message) -> Option<Self> {
        let bytes = match message {
            Message::Request(Request::RpcRequest(rpc)) => &rpc.body,
            Message::Request(Request::OneWayMessage(one_way)) => &one_way.body,
            Message::Request(Request::UploadStream(upload)) => &upload.meta,
            Message::Response(Response::RpcResponse(answer)) => &answer.body,
            _ => return None,
        };
        let Some(handshake) = exactly::<HandshakeMessage>(bytes) else {
            let message = Box::new(exactly::<BlockTransferMessage>(bytes)?);
            return Some(Self { message, body: None });
        };
        let body = match &handshake {
            HandshakeMessage::SaslMessage(sasl) => Some(sasl.body.clone()),
            _ => None,
        };
        Some(Self { message: Box::new(handshake), body })
    }
}

/// Nothing on the wire says what a body holds, so only a message that fills it counts.
fn exactly<M: Decodable + Encodable>(bytes: &Bytes) -> Option<M> {
    let mut rest = bytes.clone();
    M::decode(&mut rest).ok().filter(|message| rest.is_empty() && message.to_bytes() == bytes)
}

fn print_text(out: &mut impl Write, offset: u64, message: &Message) -> io::Result<()> {
    writeln!(out, "{offset}: {}", message_text(message, message.body()))?;
    match Inner::of(message) {
        Some(inner) => writeln!(out, "  {}", message_text(&*inner.message, inner.body.as_ref())),
        None => Ok(()),
    }
}

fn message_text(message: &dyn Reflect, body: Option<&Bytes>) -> String {
    let body = body.map(|body| ("body", Value::Bytes(body)));
    let mut text = message.descriptor().name.to_owned();
    for (name, value) in fields(message).chain(body) {
        text += &format!(" {name}={}", value_text(&value));
    }
    text
}

fn value_text(value: &Value<'_>) -> String {
    match value {
        Value::I64(number) => number.to_string(),
        Value::String(text) => format!("{text:?}"),
        Value::Bytes(bytes) => {
            let (shown, hidden) = bytes.split_at(bytes.len().min(SHOWN_BYTES));
            let more = if hidden.is_empty() { "" } else { "..." };
            format!("{}:\"{}\"{more}", bytes.len(), shown.escape_ascii())
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(value_text).collect::<Vec<_>>().join(", "))
        }
        other => value_json(other).to_string(),
    }
}

fn print_json(out: &mut impl Write, offset: u64, message: &Message) -> io::Result<()> {
    let mut object = json!({ "offset": offset });
    describe(&mut object, message, message.body());
    if let Some(inner) = Inner::of(message) {
        describe(&mut object["contains"], &*inner.message, inner.body.as_ref());
    }

    // JSON lets through DEL, the C1 controls and the characters that reorder text. They can only
    // be inside strings, so everything but printable ASCII can be escaped afterwards.
    let line = object.to_string();
    let mut rest = line.as_str();
    while let Some((at, special)) = rest.char_indices().find(|(_, c)| *c > '~') {
        out.write_all(&rest.as_bytes()[..at])?;
        for unit in special.encode_utf16(&mut [0; 2]) {
            write!(out, "\\u{unit:04x}")?;
        }
        rest = &rest[at + special.len_utf8()..];
    }
    writeln!(out, "{rest}")
}

fn describe(object: &mut Json, message: &dyn Reflect, body: Option<&Bytes>) {
    object["type"] = message.descriptor().name.into();
    object["fields"] = fields(message).map(|(name, value)| (name, value_json(&value))).collect();
    if let Some(body) = body {
        object["body"] = hex::encode(body).into();
    }
}

fn value_json(value: &Value<'_>) -> Json {
    match value {
        Value::Bool(value) => json!(value),
        Value::I8(number) => json!(number),
        Value::I32(number) => json!(number),
        // Many readers would round Spark's random ids.
        Value::I64(number) => json!(number.to_string()),
        Value::String(text) => json!(text),
        Value::Bytes(bytes) => json!(hex::encode(bytes)),
        Value::Bitmap(runs) => runs.iter().map(|run| json!([run.start(), run.end()])).collect(),
        Value::Array(items) => items.iter().map(value_json).collect(),
        other => json!(format!("{other:?}")),
    }
}

fn fields(message: &dyn Reflect) -> impl Iterator<Item = (&'static str, Value<'_>)> {
    message.descriptor().fields.iter().map(|field| field.name).zip(message.values())
}

const READ_SIZE: usize = 64 * 1024;
const SHOWN_BYTES: usize = 64;

/// pcapng, then pcap with microseconds and with nanoseconds, in both byte orders.
const PCAP_MAGIC: [&[u8]; 5] = [
    b"\x0a\x0d\x0d\x0a",
    b"\xa1\xb2\xc3\xd4",
    b"\xd4\xc3\xb2\xa1",
    b"\xa1\xb2\x3c\x4d",
    b"\x4d\x3c\xb2\xa1",
];
