use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::Path;

use emberwire_interop::Process;
use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::*;

#[test]
fn downloads_to_a_file_or_standard_output() {
    let s = Served::start("");
    fs::create_dir(s.served.join("sub")).unwrap();
    for len in [0, 1, 3_000_001] {
        fs::write(s.served.join("sub/a é"), noise(len)).unwrap();
        assert!(s.client("get @/sub/a%20%C3%A9").succeeds().is_empty());
        assert!(fs::read(s.local.join("a é")).unwrap() == noise(len));
        assert!(s.client("get @/sub/a%20é -o -").succeeds() == noise(len));
    }
    assert_eq!(listing(&s.local), ["a é"]);
}

#[test]
fn replacing_a_file_keeps_its_permissions_and_links_to_it() {
    let s = Served::start("");
    let old = s.local.join("old");
    fs::write(s.served.join("f"), "new").unwrap();
    fs::write(&old, "old").unwrap();
    fs::set_permissions(&old, Permissions::from_mode(0o760)).unwrap();
    symlink("old", s.local.join("link")).unwrap();
    s.client("get @/f -o link").succeeds();
    assert_eq!(fs::read(&old).unwrap(), b"new");
    assert_eq!(old.metadata().unwrap().permissions().mode() & 0o777, 0o760);
    assert!(s.local.join("link").is_symlink());
}

#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let s = Served::start("");
    let pipe = s.local.join("pipe");
    fs::write(s.served.join("f"), "through").unwrap();
    mkfifo(&pipe);
    let mut get = s.client("get @/f -o pipe").spawn().unwrap();
    assert_eq!(fs::read(&pipe).unwrap(), b"through");
    assert!(get.wait().unwrap().success());
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
}

#[test]
fn a_failure_names_its_cause_and_keeps_the_old_file() {
    let s = Served::start("");
    fs::write(s.served.join("f"), noise(1 << 20)).unwrap();
    fs::write(s.local.join("old"), "old").unwrap();
    s.client("get @/none -o old").fails(1, "cannot read none: No such file");
    s.client("get @/f -o none/f").fails(1, "cannot write none/f: No such file");
    s.client("get @/f -o .").fails(1, "Is a directory");
    s.client("get @/f -o new/").fails(1, "Is a directory");
    s.client("get @/f/..").fails(2, "give one with -o");

    // A limit on file size stands in for a full disk.
    let words = format!("get {}/f -o old", s.server.address());
    emberwire_after("ulimit -f 8", &words).current_dir(&s.local).fails(1, "File too large");

    assert_eq!(listing(&s.local), ["old"]);
    assert_eq!(fs::read(s.local.join("old")).unwrap(), b"old");
}

#[test]
fn a_download_that_is_cut_short_or_interrupted_keeps_the_old_file() {
    for (signal, cause) in [
        (None, "cut short"),
        (Some(Signal::INT), "interrupted by SIGINT"),
        (Some(Signal::TERM), "interrupted by SIGTERM"),
    ] {
        let local = tempfile::tempdir().unwrap();
        fs::write(local.path().join("f"), "old").unwrap();
        let (mut get, socket) = half_a_download(local.path());
        assert_eq!(listing(local.path()).len(), 2);
        match signal {
            Some(signal) => kill_process(Pid::from_raw(get.id() as i32).unwrap(), signal).unwrap(),
            None => drop(socket),
        }
        assert_eq!(get.wait().unwrap().code(), Some(1));
        assert!(get.log().contains(cause), "{}", get.log());
        assert_eq!(listing(local.path()), ["f"]);
        assert_eq!(fs::read(local.path().join("f")).unwrap(), b"old");
    }
}

fn half_a_download(local: &Path) -> (Process, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut get = emberwire(&format!("get {}/f", listener.local_addr().unwrap()));
    let get = Process::spawn(get.current_dir(local)).unwrap();
    let (mut socket, _) = listener.accept().unwrap();
    let id = b"\0\0\0\x02/f";
    let mut request = [0; 15];
    socket.read_exact(&mut request).unwrap();
    assert_eq!(request[..], frame(6, &[id]));
    socket.write_all(&frame(7, &[id, &2000u64.to_be_bytes()])).unwrap();
    socket.write_all(&noise(1000)).unwrap();
    (get, socket)
}
