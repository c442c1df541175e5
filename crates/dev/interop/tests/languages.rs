//! The generated Python package and Go module: their vectors, and a fetch from Spark's service.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use emberwire::blocks::{BlockClient, ExecutorShuffleInfo, MapOutputWriter};
use emberwire::{NoOpRpcHandler, TransportConf, TransportContext};
use emberwire_interop::{Server, Spark, pip_install, run, source};
use tempfile::tempdir;

#[test]
#[ignore = "needs Python"]
fn the_python_package_installs_and_passes_every_vector() -> Result<()> {
    let folder = tempdir()?;
    let packages = install(folder.path())?;
    assert!(packages.join("emberwire_protocol/py.typed").exists());
    assert_eq!(fs::read_dir(&packages)?.count(), 2, "only the package and its metadata");

    let check = source("python/schema/check_package.py");
    assert!(run(python(&packages).arg(check).arg(schema()))?.trim().parse::<u32>()? > 150);

    let readme = fs::read_to_string(schema().join("python/README.md"))?;
    let example = readme.split("```").find_map(|block| block.strip_prefix("python"));
    run(python(&packages).args(["-c", example.context("the README has no example")?])).map(drop)
}

#[test]
#[ignore = "needs Go"]
fn the_go_module_passes_every_vector() -> Result<()> {
    let report = run(go()?.args(["test", "-count=1", "-v", "."]))?;
    assert!(report.contains("--- PASS: TestFramesCutAtEveryByte"), "{report}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Python, Go and Spark"]
async fn both_examples_fetch_from_sparks_service() -> Result<()> {
    let folder = tempdir()?;
    let (packages, program) = (install(folder.path())?, folder.path().join("fetch"));
    run(go()?.args(["build", "-buildvcs=false", "-o"]).arg(&program).arg("./examples/fetch"))?;

    let info = ExecutorShuffleInfo::new([folder.path().join("executor").display().to_string()]);
    let mut block = vec![0; 3_000_001];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let mut writer = MapOutputWriter::create(&info, 2, 4_294_967_301, 3, None)?;
    writer.partition(0)?.write_all(b"another block")?;
    writer.partition(1)?.write_all(&block)?;
    writer.commit()?;

    for spark in Spark::under_test()? {
        let service = Server::start(&mut spark.java("shuffle", "JavaShuffleService")?)?;
        let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
        let client = BlockClient::new(&context, service.address().into(), "app-é");
        client.register_executor("1", &info).await?;

        for (block_id, expected) in [
            ("shuffle_2_4294967301_1", Ok(&block[..])),
            ("shuffle_2_4294967301_2", Ok(&[])),
            ("shuffle_2_5_1", Err("Failed to open file")),
            ("shuffle_2", Err("is not a block id")),
        ] {
            let mut script = python(&packages);
            script.arg(schema().join("python/examples/fetch.py"));
            for mut example in [script, Command::new(&program)] {
                example.args([&service.address().to_string(), "app-é", "1", block_id]);
                let output = example.output()?;
                let errors = String::from_utf8_lossy(&output.stderr);
                let is_right = match expected {
                    Ok(bytes) => output.status.success() && output.stdout == bytes,
                    Err(text) => output.status.code() == Some(1) && errors.contains(text),
                };
                assert!(is_right, "{example:?} on Spark {}: {errors}", spark.version());
            }
        }
    }
    Ok(())
}

/// Installs the package below `folder`, as a user would, and says where.
fn install(folder: &Path) -> Result<PathBuf> {
    let packages = folder.join("packages");
    pip_install(&packages, &[&schema().join("python").display().to_string()])?;
    Ok(packages)
}

/// `-S` hides every other installed package, which shows that this one needs none.
fn python(packages: &Path) -> Command {
    let mut command = Command::new("python3");
    command.env("PYTHONPATH", packages).env_remove("PYTHONOPTIMIZE").args(["-S", "-B"]);
    command
}

fn go() -> Result<Command> {
    run(Command::new("go").arg("version"))
        .context("Go 1.19 or later is needed; on Debian or Ubuntu, install golang-go")?;
    let mut command = Command::new("go");
    command.current_dir(schema().join("go"));
    Ok(command)
}

fn schema() -> PathBuf {
    source("../../protocol/schema")
}
