//! Folders that refuse, devices that are full, and files that shrink.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use emberwire_interop::{Process, Server};

use crate::fixture::{Expect, Served, emberwire, listing, noise};

/// More than the sockets between two processes hold.
const LARGE: u64 = 1 << 30;
const NOBODY: u32 = 65534;

#[test]
fn a_folder_without_write_permission_keeps_its_old_file() {
    let s = Served::start("");
    fs::write(s.served.join("f"), "new").unwrap();
    fs::write(s.local.join("f"), "old").unwrap();
    let home = s.local.parent().unwrap();
    // Permissions do not bind root, and another user may not be able to reach the build folder.
    Command::new("cp").arg(env!("CARGO_BIN_EXE_emberwire")).arg(home).succeeds();
    set_mode(home, 0o755);
    set_mode(&home.join("emberwire"), 0o755);
    set_mode(&s.local, 0o555);
    let unprivileged = |words: &str| {
        let mut command = Command::new(home.join("emberwire"));
        command.args(words.split(' ')).current_dir(&s.local).env_clear();
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };

    unprivileged(&format!("get {}/f", s.server.address())).fails(1, "f: Permission denied");

    let server = Server::start(&mut unprivileged("serve . --allow-upload")).unwrap();
    for name in ["f", "below/f"] {
        let mut put = emberwire(&format!("put f {}/{name}", server.address()));
        put.current_dir(&s.served).fails(1, &format!("cannot write {name}: Permission denied"));
    }
    assert_eq!(listing(&s.local), ["f"]);
    assert_eq!(fs::read(s.local.join("f")).unwrap(), b"old");
    set_mode(&s.local, 0o755);
}

#[test]
fn a_full_device_fails_a_download_and_an_answer() {
    let s = Served::start("");
    fs::write(s.served.join("f"), noise(4 << 20)).unwrap();
    let full = || File::options().write(true).open("/dev/full").unwrap();
    for words in ["get @/f -o -", "rpc @"] {
        let input = File::open(s.served.join("f")).unwrap();
        s.client(words).stdin(input).stdout(full()).fails(1, "No space left on device");
    }
}

#[test]
fn a_served_file_that_shrinks_fails_its_download_and_is_named_in_the_log() {
    for sendfile in [true, false] {
        let s = Served::start(&format!("--conf spark.emberwire.sendfile={sendfile}"));
        let file = File::create(s.served.join("shrinking")).unwrap();
        file.set_len(LARGE).unwrap();
        let mut get = s.client("get @/shrinking -o -");
        let mut get = get.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        get.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        file.set_len(0).unwrap();

        let output = get.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && stderr.contains("cut short"), "{stderr}");
        assert!(s.server.log().contains(r#""shrinking" has 0 bytes"#), "{}", s.server.log());
        assert_eq!(s.client("rpc @").with_input(b"next").stdout, b"next");
    }
}

#[test]
fn a_file_that_shrinks_fails_its_upload_and_is_named() {
    let (file, listener) =
        (tempfile::NamedTempFile::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    file.as_file().set_len(LARGE).unwrap();
    let url = format!("{}/f", listener.local_addr().unwrap());
    let mut put = Process::spawn(emberwire("put").arg(file.path()).arg(url)).unwrap();
    let (mut socket, _) = listener.accept().unwrap();
    socket.read_exact(&mut [0]).unwrap();
    file.as_file().set_len(0).unwrap();

    assert!(io::copy(&mut socket, &mut io::sink()).unwrap() < LARGE);
    assert_eq!(put.wait().unwrap().code(), Some(1));
    assert!(put.log().contains(&format!("{:?} has 0 bytes", file.path())), "{}", put.log());
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}
