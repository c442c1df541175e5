//! `emberwire get` from a live Spark driver.

use std::fs;

use anyhow::{Context, Result};
use emberwire_interop::{Process, Spark, conf_args, emberwire, run, source};

#[test]
#[ignore = "needs Spark: run `cargo xtask interop`"]
fn get_downloads_from_an_open_driver() -> Result<()> {
    Spark::under_test()?.iter().try_for_each(|spark| download(spark, &[], &[]))
}

#[test]
#[ignore = "needs Spark: run `cargo xtask interop`"]
fn get_downloads_from_a_driver_with_authentication_and_aes() -> Result<()> {
    let conf = [
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", "the driver's secret"),
        ("spark.network.crypto.enabled", "true"),
    ];
    let flags = ["--require-encryption"];
    Spark::under_test()?.iter().try_for_each(|spark| download(spark, &conf, &flags))
}

fn download(spark: &Spark, conf: &[(&str, &str)], flags: &[&str]) -> Result<()> {
    let (published, local) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let jar = fs::read_dir(spark.home().join("jars"))?
        .filter_map(|entry| Some(entry.ok()?.path()))
        .find(|jar| jar.to_string_lossy().contains("spark-network-common"))
        .context("Spark has no network-common jar")?;
    let file = published.path().join("two words.txt");
    fs::write(&file, "a name that has to be percent-decoded")?;

    let mut python = spark.python();
    python.arg(source("python/driver/publish.py")).args([&jar, &file]).current_dir(&published);
    python.args(conf.iter().map(|(key, value)| format!("{key}={value}")));
    let mut driver = Process::spawn(python.env("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1"))?;

    let get = |url: &str, conf: &[(&str, &str)]| {
        let mut get = emberwire()?;
        run(get.args(["get", url]).args(conf_args(conf)).args(flags).current_dir(&local))
    };
    for original in [jar, file] {
        let url = driver.read_line()?;
        get(&url, conf).with_context(|| format!("Spark {}", spark.version()))?;
        let copy = local.path().join(original.file_name().context("no file name")?);
        assert!(fs::read(copy)? == fs::read(original)?, "{url} differs");

        let missing = get(&format!("{url}.missing"), conf).unwrap_err().to_string();
        assert!(missing.contains("was not found"), "{missing}");
        if !conf.is_empty() {
            let wrong = [conf, &[("spark.authenticate.secret", "another")]].concat();
            let refused = get(&url, &wrong).unwrap_err().to_string();
            assert!(refused.contains("authentication failed"), "{refused}");
        }
    }
    assert!(driver.wait()?.success(), "{}", driver.log());
    Ok(())
}
