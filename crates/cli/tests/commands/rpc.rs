use std::io::Read;
use std::net::TcpListener;

use crate::fixture::*;

#[test]
fn the_answer_is_written_as_it_came() {
    let s = Served::start("");
    for message in [&b""[..], b"open sesame\n", &noise(1 << 20)] {
        let output = s.client("rpc @").with_input(message);
        assert!(output.status.success() && output.stdout == message && output.stderr.is_empty());
    }
}

#[test]
fn a_one_way_message_is_sent_before_the_exit() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut rpc = emberwire(&format!("rpc {} --one-way", listener.local_addr().unwrap()));
    let peer = std::thread::spawn(move || {
        let mut received = Vec::new();
        listener.accept().unwrap().0.read_to_end(&mut received).unwrap();
        received
    });
    let message = noise(16 << 20);
    assert!(rpc.with_input(&message).status.success());
    assert!(peer.join().unwrap() == frame(9, &[&(16u32 << 20).to_be_bytes(), &message]));
}

#[test]
fn a_one_way_message_that_is_cut_short_is_a_failure() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut rpc = emberwire(&format!("rpc {} --one-way", listener.local_addr().unwrap()));
    std::thread::spawn(move || listener.accept().unwrap().0.read_exact(&mut [0; 9]));
    assert_eq!(rpc.with_input(&vec![0; 64 << 20]).status.code(), Some(1));
}

#[test]
fn a_failure_exits_with_1_and_cannot_drive_the_terminal() {
    let output = Served::start("").client("rpc @").with_input(b"open 1 \x1b[2J");
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    assert!(stderr.contains("No such file") && !stderr.contains('\x1b'), "{stderr}");
}

#[test]
fn input_past_the_limit_is_refused() {
    let s = Served::start("");
    let mut rpc = s.client("rpc @ --conf spark.emberwire.maxRequestFrame=1k");
    rpc.stdin(std::fs::File::open("/dev/zero").unwrap());
    rpc.fails(1, "1024 bytes (spark.emberwire.maxRequestFrame)");
}
