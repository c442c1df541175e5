use std::fs::{self, Permissions};
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use crate::fixture::*;

#[test]
fn uploads_make_folders_and_replace_files() {
    let s = Served::start("--allow-upload");
    for len in [3_000_001, 0, 1] {
        fs::write(s.local.join("f"), noise(len)).unwrap();
        s.client("put f @/a/b/c%20d").succeeds();
        assert!(fs::read(s.served.join("a/b/c d")).unwrap() == noise(len));
        assert_eq!(listing(&s.served.join("a/b")), ["c d"]);
    }
}

#[test]
fn a_refusal_reaches_the_sender_of_a_large_file() {
    let s = Served::start("");
    fs::write(s.local.join("f"), vec![0; 32 << 20]).unwrap();
    s.client("put f @/f").fails(1, "--allow-upload");
    assert!(listing(&s.served).is_empty());
}

#[test]
fn a_source_or_target_that_is_no_file_is_refused() {
    let s = Served::start("--allow-upload");
    for folder in [&s.local, &s.served] {
        fs::write(folder.join("f"), "text").unwrap();
        fs::create_dir(folder.join("dir")).unwrap();
        mkfifo(&folder.join("pipe"));
    }
    s.client("put none @/x").fails(1, "No such file");
    s.client("put dir @/x").fails(1, "not a regular file");
    s.client("put pipe @/x").fails(1, "not a regular file");
    s.client("put f @/dir").fails(1, "cannot write dir: Is a directory");
    s.client("put f @/new/").fails(1, "does not name a file");
    s.client("put f @/pipe").fails(1, "not a regular file");
    s.client("put f @/f/below").fails(1, "Not a directory");
    assert_eq!(listing(&s.served), ["dir", "f", "pipe"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_folder_is_named() {
    // Permissions do not bind root, but nobody can make a file in /proc.
    let is_root = rustix::process::geteuid().is_root();
    let s = Served::start_with(emberwire(match is_root {
        true => "serve /proc/self --allow-upload",
        false => "serve served --allow-upload",
    }));
    fs::set_permissions(&s.served, Permissions::from_mode(0o555)).unwrap();
    fs::write(s.local.join("f"), "text").unwrap();
    s.client("put f @/f").fails(1, "cannot write f: ");
    s.client("put f @/a/f").fails(1, "cannot write a/f: ");
}

#[test]
fn a_failed_write_keeps_the_old_file_and_the_server() {
    // A limit on file size stands in for a full disk.
    let s = Served::start_with(emberwire_after("ulimit -f 64", "serve served --allow-upload"));
    fs::write(s.served.join("f"), "old").unwrap();
    fs::write(s.local.join("f"), noise(8 << 20)).unwrap();
    s.client("put f @/f").fails(1, "cannot write f: File too large");
    assert_eq!(listing(&s.served), ["f"]);
    assert_eq!(s.client("get @/f -o -").succeeds(), b"old");
}

#[test]
fn an_upload_that_is_cut_short_keeps_the_old_file() {
    let s = Served::start("--allow-upload");
    drop(half_an_upload(&s));
    until_count(&s.served, 1);
    assert_eq!(fs::read(s.served.join("f")).unwrap(), b"old");
}

#[test]
fn a_server_that_is_stopped_leaves_no_partial_file() {
    let mut s = Served::start("--allow-upload --grace 0");
    let _socket = half_an_upload(&s);
    assert!(s.server.terminate().unwrap().success());
    assert_eq!(listing(&s.served), ["f"]);
    assert_eq!(fs::read(s.served.join("f")).unwrap(), b"old");
}

fn half_an_upload(s: &Served) -> TcpStream {
    fs::write(s.served.join("f"), "old").unwrap();
    let mut socket = TcpStream::connect(s.server.address()).unwrap();
    socket.write_all(&frame(10, &[&[0; 8], b"\0\0\0\x01f", &2000u64.to_be_bytes()])).unwrap();
    socket.write_all(&noise(1000)).unwrap();
    until_count(&s.served, 2);
    socket
}
