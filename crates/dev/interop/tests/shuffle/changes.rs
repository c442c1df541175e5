//! What an operator does to the service while a job runs on it.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use emberwire_interop::{Server, conf_args, emberwire, run};

use crate::{Conf, SECRET};

/// A subcommand for the service whose root is `root`.
pub(crate) fn command_on(root: &Path, conf: Conf, words: &str) -> anyhow::Result<Command> {
    let mut command = emberwire()?;
    command.env_remove("SPARK_EXECUTOR_DIRS").env("SPARK_LOCAL_DIRS", root);
    command.args(words.split(' ')).args(conf_args(conf));
    Ok(command)
}

/// Replaces the service again and again until `reduce` has ended.
pub(crate) fn while_replacing(
    root: &Path,
    service: &mut Server,
    conf: Conf,
    reduce: impl FnOnce() -> anyhow::Result<String> + Send,
) -> anyhow::Result<String> {
    let mut retiring = Vec::new();
    let outcome = thread::scope(|scope| {
        let reducing = scope.spawn(reduce);
        while !reducing.is_finished() {
            let mut replace =
                command_on(root, conf, "shuffle-service --bind 127.0.0.1:0 --replace")?;
            retiring.push(std::mem::replace(service, Server::start(&mut replace)?));
            thread::sleep(Duration::from_millis(200));
        }
        reducing.join().expect("it returns its errors")
    })?;
    eprintln!("the service was replaced {} times", retiring.len());
    ensure!(retiring.len() > 1, "the stage was over too soon");
    for old in &mut retiring {
        ensure!(old.wait()?.success(), "a replaced service ended badly:\n{}", old.log());
    }
    Ok(outcome)
}

/// Adds a new shared secret before `reduce`, and withdraws the job's own afterwards.
pub(crate) fn while_rotating(
    root: &Path,
    address: SocketAddr,
    conf: Conf,
    reduce: impl FnOnce() -> anyhow::Result<String>,
) -> anyhow::Result<String> {
    const NEW: &str = "battery staple";
    let input = root.join("new-secret");
    fs::write(&input, NEW)?;
    let set = |words| run(command_on(root, conf, words)?.stdin(File::open(&input)?));
    // Only a client that has got in is told that there is no such executor.
    let opens = |secret: &str| {
        let mut fetch =
            command_on(root, conf, &format!("fetch {address} --app-id a --executor 1"))?;
        let output = fetch
            .args(conf_args(&[(SECRET.0, secret)]))
            .arg("rdd_0_0")
            .arg("-o")
            .arg(root)
            .output()?;
        anyhow::Ok(String::from_utf8_lossy(&output.stderr).contains("is not registered"))
    };

    ensure!(!opens(NEW)?, "the new secret was valid too soon");
    set("shuffle-apps secret --shared --add")?;
    ensure!(opens(NEW)?, "the new secret is not valid");
    let outcome = reduce()?;
    set("shuffle-apps secret --shared")?;
    ensure!(opens(NEW)? && !opens(SECRET.1)?, "the old secret was not withdrawn");
    Ok(outcome)
}
