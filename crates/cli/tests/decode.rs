//! `emberwire decode`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use emberwire::protocol::{Encodable, Message, RpcRequest, RpcResponse, StreamRequest};
use serde_json::Value;

#[test]
fn every_transport_vector_is_printed_with_its_offset() {
    let mut vectors = valid(include_str!("../../protocol/schema/vectors/transport.json"));
    vectors.retain(|vector| vector["name"] != "stream_response_max_count_header_only");
    let (code, out, _) = decode(&["--json"], &vectors.iter().flat_map(wire).collect::<Vec<_>>());
    assert_eq!((code, out.lines().count()), (0, vectors.len()));

    let mut offset = 0;
    for (line, vector) in out.lines().zip(&vectors) {
        let printed: Value = serde_json::from_str(line).unwrap();
        assert_eq!(printed["offset"], offset);
        assert_eq!((&printed["type"], &printed["fields"]), (&vector["type"], &vector["fields"]));
        if vector["type"] != "StreamResponse" && vector["type"] != "UploadStream" {
            assert_eq!(printed["body"], vector["body"]);
        }
        assert_eq!(printed.get("contains"), None);
        offset += wire(vector).len();
    }
}

#[test]
fn handshake_and_shuffle_messages_are_found_inside_rpcs() {
    let mut vectors = valid(include_str!("../../protocol/schema/vectors/auth.json"));
    vectors.extend(valid(include_str!("../../protocol/schema/vectors/shuffle.json")));
    let rpc = |vector| Message::from(RpcRequest { request_id: 1, body: wire(vector) }).to_bytes();
    let (code, out, _) = decode(&["--json"], &vectors.iter().flat_map(rpc).collect::<Vec<_>>());
    assert_eq!((code, out.lines().count()), (0, vectors.len()));

    for (line, mut vector) in out.lines().zip(vectors) {
        let bitmaps = vector["fields"].get_mut("bitmaps").and_then(Value::as_array_mut);
        bitmaps.into_iter().flatten().for_each(|bitmap| *bitmap = bitmap["runs"].take());
        let printed: Value = serde_json::from_str(line).unwrap();
        for key in ["type", "fields", "body"] {
            assert_eq!(printed["contains"][key], vector[key], "{line}");
        }
    }
}

#[test]
fn text_shows_a_message_inside_a_body_only_if_it_fills_it() {
    let answer = |body: &[u8]| Message::from(RpcResponse { request_id: 7, body }).to_bytes();
    let input = [answer(b"\x08\0\0\0\x02"), answer(b"\x08\0\0\0\x02!"), answer(&[b'x'; 65])];
    let expected = format!(
        r#"0: RpcResponse request_id=7 body=5:"\x08\x00\x00\x00\x02"
  BlocksRemoved num_removed_blocks=2
26: RpcResponse request_id=7 body=6:"\x08\x00\x00\x00\x02!"
53: RpcResponse request_id=7 body=65:"{}"...
"#,
        "x".repeat(64)
    );
    assert_eq!(decode(&[], &input.concat()), (0, expected, String::new()));
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let name = "\x1b[2J\n\x7f\u{9b}\u{202e}🔥";
    let (_, text, _) = decode(&[], &request(name));
    assert_eq!(
        text.trim_end(),
        r#"0: StreamRequest stream_id="\u{1b}[2J\n\u{7f}\u{9b}\u{202e}🔥""#
    );

    let (_, json, _) = decode(&["--json"], &request(name));
    assert!(json.trim_end().bytes().all(|byte| byte.is_ascii_graphic()), "{json:?}");
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["fields"]["stream_id"], name);
}

#[test]
fn bad_input_is_reported_with_its_offset_after_the_good_messages() {
    let download = b"\0\0\0\0\0\0\0\x15\x07\0\0\0\0\0\0\0\0\0\0\0\x05ab";
    for (bad, cause) in [
        (&request("abc")[..3], "cut short at byte 17: the frame at byte 14 ends inside its header"),
        (
            &request("abc")[..10],
            "cut short at byte 24: the frame at byte 14 has 10 of its 16 bytes",
        ),
        (download, "cut short at byte 37: the body after the frame at byte 14 lacks 3 bytes"),
        (b"GET / HTTP/1.1\r\n", "at byte 14: impossible frame length"),
        (b"\0\0\0\0\0\0\0\x09\x63", "at byte 14: Unknown message type: 99"),
        (b"\0\0\0\0\0\0\0\x0d\x06\xff\xff\xff\xff", "at byte 14: a count of -1 does not fit"),
    ] {
        let (code, out, error) = decode(&[], &[&request("a"), bad].concat());
        assert_eq!(code, 1);
        assert!(out.starts_with("0: StreamRequest stream_id=\"a\"\n"), "{out}");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_pcap_file_is_named_as_one() {
    let (code, _, error) = decode(&[], b"\xd4\xc3\xb2\xa1\x02\0\x04\0\0\0\0\0");
    assert!(code == 1 && error.contains("this is a pcap file"), "{error}");
}

#[test]
fn a_file_is_read_and_a_missing_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("capture.bin");
    let (code, _, error) = decode(&[path.to_str().unwrap()], b"");
    assert!(code == 1 && error.contains("capture.bin: No such file"), "{error}");

    std::fs::write(&path, request("a")).unwrap();
    assert_eq!(decode(&[path.to_str().unwrap()], b""), decode(&["-"], &request("a")));
}

#[test]
fn messages_appear_as_they_arrive_until_the_reader_leaves() {
    let mut child = spawn(&[]);
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(&request("a")).unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "0: StreamRequest stream_id=\"a\"\n");

    stdin.write_all(&request("b")).unwrap();
    drop(stdin);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

/// The exit code, standard output and standard error.
fn decode(args: &[&str], input: &[u8]) -> (i32, String, String) {
    let mut child = spawn(args);
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input).unwrap());
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn spawn(args: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_emberwire"));
    command.arg("decode").args(args);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn request(stream_id: &str) -> Vec<u8> {
    <Message>::from(StreamRequest { stream_id: stream_id.into() }).to_bytes().into()
}

fn valid(file: &str) -> Vec<Value> {
    serde_json::from_value(serde_json::from_str::<Value>(file).unwrap()["valid"].take()).unwrap()
}

fn wire(vector: &Value) -> Vec<u8> {
    hex::decode(vector["wire"].as_str().unwrap()).unwrap()
}
