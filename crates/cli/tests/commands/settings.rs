use std::fs;

use crate::fixture::*;

#[test]
fn conf_wins_over_the_file() {
    let s = Served::start("");
    fs::write(s.local.join("p"), "\u{feff}spark.network.timeout = soon \r\n").unwrap();
    s.client("rpc @ --properties-file p").fails(2, "spark.network.timeout: expected a duration");
    s.client("rpc @ --conf spark.network.timeout=9s --properties-file p").succeeds();
}

#[test]
fn a_bad_setting_exits_with_2_before_anything_is_done() {
    let s = Served::start("");
    fs::write(s.local.join("f"), "").unwrap();
    for command in ["serve . --bind @", "get @/f", "put f @/f", "rpc @", "demo"] {
        let with = |flags: &str| s.client(&format!("{command} {flags}"));
        with("--properties-file none").fails(2, "properties file none: No such file");
        with("--conf spark.shuffle.io.lazyFD=maybe").fails(2, "spark.shuffle.io.lazyFD");
        let stderr = with("--conf hunter2").fails(2, "KEY=VALUE");
        assert!(!stderr.contains("hunter2"));
    }
    s.client("serve . --conf spark.shuffle.io.serverThreads=1000000").fails(2, "serverThreads");
}

#[test]
fn rust_log_chooses_what_goes_to_standard_error() {
    let log = |level: &str| {
        let mut serve = emberwire("serve served");
        serve.env("RUST_LOG", level);
        let mut s = Served::start_with(serve);
        s.server.terminate().unwrap();
        s.server.log()
    };
    assert!(log("info").contains("SIGTERM"));
    assert_eq!(log("error"), "");
}
