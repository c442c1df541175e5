use std::fs;
use std::os::unix::fs::symlink;

use emberwire::{NoOpRpcHandler, TransportClient, TransportConf, TransportContext};
use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::*;

#[tokio::test]
async fn open_cuts_a_file_into_chunks_of_one_descriptor() {
    let s = Served::start("");
    let content = noise(100_000);
    fs::write(s.served.join("a b"), &content).unwrap();
    let client = connect(&s).await;
    let answer = client.send_rpc("open 30000 a b").await.unwrap();
    let (id, count) = str::from_utf8(&answer).unwrap().split_once(' ').unwrap();
    assert_eq!(count, "4");

    fs::remove_file(s.served.join("a b")).unwrap();
    for (index, expected) in (0..).zip(content.chunks(30_000)) {
        assert!(client.fetch_chunk(id.parse().unwrap(), index).await.unwrap() == expected);
    }
    assert!(client.fetch_chunk(id.parse().unwrap(), 4).await.is_err());
}

#[tokio::test]
async fn a_bad_open_fails_alone() {
    let s = Served::start("");
    fs::File::create(s.served.join("big")).unwrap().set_len(3 << 30).unwrap();
    fs::create_dir(s.served.join("dir")).unwrap();
    mkfifo(&s.served.join("pipe"));
    let client = connect(&s).await;
    for (request, cause) in [
        ("open 0 big", "chunk size"),
        ("open 99999999999999999999 big", "chunk size"),
        ("open 1 big", "3221225472 chunks"),
        ("open 1 dir", "Is a directory"),
        ("open 1 pipe", "not a regular file"),
        ("open 1 none", "No such file"),
        ("open 1 ", "does not name a file"),
    ] {
        let error = client.send_rpc(request).await.unwrap_err();
        assert!(error.remote_message().unwrap().contains(cause), "{request}: {error}");
    }
    for text in ["open", "open 12", "open -1 big", "open  big", "open 1x big"] {
        assert_eq!(client.send_rpc(text).await.unwrap(), text);
    }
}

#[test]
fn nothing_outside_the_folder_is_read_or_written() {
    let s = Served::start("--allow-upload");
    fs::write(s.local.join("private"), "private").unwrap();
    symlink("../local", s.served.join("relative")).unwrap();
    symlink(&s.local, s.served.join("absolute")).unwrap();
    symlink("../local/private", s.served.join("file")).unwrap();
    symlink("../local/new", s.served.join("dangling")).unwrap();
    fs::write(s.served.with_file_name("source"), "overwritten").unwrap();

    for path in [
        "../local/private",
        "%2E%2E/local/new",
        "relative/private",
        "relative/new/new",
        "absolute/private",
        "file",
        "dangling",
        "dangling/new",
    ] {
        s.client(&format!("get @/{path} -o -")).fails(1, "answered");
        s.client(&format!("put ../source @/{path}")).fails(1, "answered");
    }
    s.client(&format!("get @/{}/private -o -", s.local.display())).fails(1, "No such file");
    assert_eq!(listing(&s.local), ["private"]);
    assert_eq!(fs::read(s.local.join("private")).unwrap(), b"private");
}

#[test]
#[cfg(target_os = "linux")]
fn links_that_stay_inside_are_followed() {
    let s = Served::start("--allow-upload");
    fs::create_dir(s.served.join("v2")).unwrap();
    symlink("v2", s.served.join("latest")).unwrap();
    fs::write(s.local.join("f"), "text").unwrap();
    s.client("put f @/latest/f").succeeds();
    assert_eq!(fs::read(s.served.join("v2/f")).unwrap(), b"text");
    assert_eq!(s.client("get @/latest/f -o -").succeeds(), b"text");
}

#[tokio::test]
async fn either_signal_stops_it_cleanly() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut s = Served::start("");
        let client = connect(&s).await;
        client.send_rpc("connected").await.unwrap();
        kill_process(Pid::from_raw(s.server.id() as i32).unwrap(), signal).unwrap();
        assert!(client.stream("none").await.is_err());
        client.close();
        let status = tokio::task::spawn_blocking(move || s.server.wait().unwrap());
        assert_eq!(status.await.unwrap().code(), Some(0));
    }
}

#[test]
fn a_bad_folder_or_a_taken_port_is_reported() {
    let s = Served::start("");
    s.client("serve none --bind 127.0.0.1:0").fails(2, "cannot serve none: No such file");
    s.client("serve . --bind @").fails(1, "in use");
}

#[test]
#[cfg(target_os = "linux")]
fn it_takes_its_threads_from_spark_and_raises_its_descriptor_limit() {
    let threads = |count: usize| {
        let words = format!("serve served --conf spark.shuffle.io.serverThreads={count}");
        let s = Served::start_with(emberwire_after("ulimit -Sn 100", &words));
        let limits = fs::read_to_string(format!("/proc/{}/limits", s.server.id())).unwrap();
        let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
        let files: Vec<_> = files.split_whitespace().collect();
        assert_eq!(files[0], files[1]);
        fs::read_dir(format!("/proc/{}/task", s.server.id())).unwrap().count()
    };
    assert!(threads(1) < 5 && threads(11) > 11);
}

async fn connect(s: &Served) -> TransportClient {
    let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
    context.client_factory().client(s.server.address()).await.unwrap()
}
