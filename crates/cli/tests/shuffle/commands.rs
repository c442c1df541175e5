//! What the commands print, and how they fail.

use std::fs;

use crate::fixture::*;

#[tokio::test]
async fn an_operator_fetches_lists_and_ends() {
    let host = Host::new(AUTHENTICATED);
    let mut service = host.start("--metrics 127.0.0.1:0");
    let metrics = metrics_address(&mut service);
    host.register(&service, "1").await;
    host.write_map(12);

    let anonymous =
        format!("fetch {} --app-id {APP} --executor 1 -o out/blocks", service.address());
    let fetch = format!("{anonymous} --properties-file spark-defaults.conf");
    // The file's byte order mark and line ends did not turn authentication off.
    host.fails(
        &format!("{anonymous} --conf spark.shuffle.io.maxRetries=0 shuffle_0_12_0"),
        1,
        "cannot fetch",
    );
    assert_eq!(host.succeeds(&format!("{fetch} shuffle_0_12_0")), "shuffle_0_12_0 2\n");
    assert_eq!(fs::read(host.path("out/blocks/shuffle_0_12_0")).unwrap(), b"12");
    host.fails(&format!("{fetch} shuffle_0_13_0"), 1, "Failed to open file");
    host.fails(&format!("{fetch} ../x"), 2, "Unexpected block id format");
    assert_eq!(fs::read_dir(host.path("out/blocks")).unwrap().count(), 1);
    assert!(http_get(&metrics, "/metrics").contains("app_block_bytes_total{app=\"app-1\"} 2\n"));

    let table = ["EXECUTORS  EXPIRING  APPLICATION  ", "        1         0  app-1  "];
    let list = host.succeeds("shuffle-apps list");
    assert_eq!(list.lines().count(), 2);
    assert!(list.lines().zip(table).all(|(line, start)| line.starts_with(start)), "{list}");
    let json = r#"{"app_id":"app-1","executors":1,"expiring":0,"has_secret":false,"idle_seconds":"#;
    assert!(host.succeeds("shuffle-apps list --json").starts_with(json));
    assert_eq!(host.succeeds("shuffle-apps end app-1"), "ended app-1 (executors: 1)\n");
    host.fails("shuffle-apps end app-1", 1, "no application");
    host.fails(&format!("{fetch} shuffle_0_12_0"), 1, "Executor is not registered");

    assert!(service.terminate().unwrap().success());
    assert!(!service.log().contains("sesame"));
    host.fails("shuffle-apps list", 1, "root/emberwire-shuffle");
}

#[test]
fn a_start_that_cannot_work_names_the_cause() {
    let host = Host::new(&[]);
    for (setting, cause) in [
        ("spark.shuffle.service.port=70000", "spark.shuffle.service.port"),
        ("spark.emberwire.shuffle.expiryGrace=soon", "expiryGrace"),
        ("spark.authenticate=true", "secret"),
    ] {
        host.fails(&format!("{SERVICE} --conf {setting}"), 2, cause);
    }

    let mut first = host.start("");
    host.fails(SERVICE, 1, "is locked");
    let elsewhere = "--conf spark.emberwire.shuffle.stateDir=other";
    host.fails(
        &format!("{SERVICE} {elsewhere} --metrics {}", first.address()),
        1,
        "cannot listen for metrics",
    );
    first.kill().unwrap();

    fs::write(host.path("root/emberwire-shuffle/registry.redb"), "").unwrap();
    host.fails(SERVICE, 1, "is damaged");
}
