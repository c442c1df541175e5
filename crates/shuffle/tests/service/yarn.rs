//! The rules of a NodeManager's directories, and the records of Spark's stores.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use emberwire_auth::Secret;
use emberwire_shuffle::{SecretChange, ShuffleService, SparkRecords, SparkStore};
use emberwire_transport::TransportConf;

use crate::fixture::*;

const AUTHENTICATE: [(&str, &str); 2] =
    [("spark.authenticate", "true"), ("spark.authenticate.secret", "shared")];

#[tokio::test]
async fn an_application_registers_only_below_its_own_folder() {
    let host = Host::with(&[], |conf| conf.yarn = true).await;
    let register = async |dir: &str| {
        let mut executor = Executor::new(&host.root.join("scratch"));
        executor.info.local_dirs = vec![format!("{}/{dir}", host.root.display())];
        host.client(APP).register_executor(EXEC, &executor.info).await
    };
    register("usercache/alice/appcache/app-1/blockmgr").await.unwrap();
    for dir in [
        "usercache/alice/appcache/app-1",
        "usercache/alice/appcache/app-11/blockmgr",
        "usercache/alice/appcache/app-1/../app-2/blockmgr",
        "usercache/alice/filecache/app-1/blockmgr",
        "usercache/bob/appcache/app-2/usercache/alice/appcache/app-1/blockmgr",
        "nmPrivate/app-1/blockmgr",
    ] {
        assert_refused(register(dir).await, "is not below usercache/USER/appcache/");
    }
}

#[tokio::test]
async fn a_secret_expires_only_on_yarn_and_only_without_executors() {
    let start = async |yarn| {
        let grace = Duration::from_millis(100);
        let host = Host::with(&AUTHENTICATE, |conf| (conf.yarn, conf.expiry_grace) = (yarn, grace));
        let host = host.await;
        let executor = Executor::new(&host.root.join("usercache/alice/appcache").join(APP));
        host.client(APP).register_executor(EXEC, &executor.info).await.unwrap();
        for app_id in [APP, "no-executor"] {
            host.set_secret(SecretChange::for_application(app_id, Secret::new("own"))).await;
        }
        host
    };
    let (standalone, yarn) = (start(false).await, start(true).await);
    until("the first expiry", async || yarn.listed().await == ["app-1:1"]).await;
    yarn.log_in(APP, "own").await.unwrap();

    for host in [&standalone, &yarn] {
        fs::remove_dir_all(host.root.join("usercache")).unwrap();
        host.until_metric("expired_executors_total", 1).await;
    }
    let secrets = yarn.conf.state_dir.join("secrets.json");
    until("the second expiry", async || !secrets.exists()).await;
    assert_eq!(standalone.listed().await, ["app-1:0", "no-executor:0"]);
}

#[tokio::test]
async fn an_import_skips_what_is_wrong_and_an_export_gives_the_rest_back() {
    let (conf, _scratch) = Host::start().await.stop().await;
    let transport = TransportConf::default();
    let import = |stores| ShuffleService::import(conf.clone(), &transport, stores);
    let export = async || ShuffleService::export(conf.clone(), &transport).await.unwrap();
    let registration = |exec_id: &str, dir: &str| {
        let key = format!(r#"AppExecShuffleInfo;{{"appId":"app-1","execId":"{exec_id}"}}"#);
        let rest = r#""subDirsPerLocalDir":64,"shuffleManager":"sort:{\"mergeDir\":\"m\"}}}""#;
        (key, format!(r#"{{"localDirs":["{dir}"],{rest}}}"#))
    };
    let secret = |app_id: &str, value: &str| {
        (format!(r#"AppCreds;{{"appId":"{app_id}"}}"#), value.to_owned())
    };
    let on_missing_disk = registration("1", &format!("{}/absent", conf.roots[0].display()));
    let (outside, own) = (registration("2", "/etc"), secret(APP, r#""b3du""#));
    let stores = BTreeMap::from([
        (SparkStore::Executors, store(1, [on_missing_disk.clone(), outside])),
        (
            SparkStore::Secrets,
            store(1, [own.clone(), secret("none", r#""""#), secret("bad", "xyz")]),
        ),
    ]);

    let mut newer = stores.clone();
    newer.insert(SparkStore::Merges, store(2, []));
    let error = import(&newer).await.unwrap_err().to_string();
    assert_eq!(error, "sparkShuffleMergeRecovery has the unknown version 2.0");
    assert_eq!(export().await[&SparkStore::Executors], store(1, []));

    let imported = import(&stores).await.unwrap();
    assert_eq!((imported.executors, imported.secrets, imported.skipped.len()), (1, 1, 2));
    assert!(imported.skipped[0].contains("/etc") && !imported.skipped[1].contains("xyz"));
    let exported = export().await;
    assert_eq!(exported[&SparkStore::Executors], store(1, [on_missing_disk]));
    assert_eq!(exported[&SparkStore::Secrets], store(1, [own]));
}

fn store(major: u32, records: impl IntoIterator<Item = (String, String)>) -> SparkRecords {
    let version = ("StoreVersion".into(), format!(r#"{{"major":{major},"minor":0}}"#));
    records.into_iter().chain([version]).collect()
}
