//! What YARN and older versions of Spark need.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;

use crate::cache::folder_from_env;
use crate::{Spark, cache_dir, once, run, source};

/// The jar of `packaging/yarn`, with the program of `shuffle-state`. It is built against the Hadoop
/// API and the stores' libraries that Spark 3.5 brings.
pub fn yarn_plug_in() -> anyhow::Result<PathBuf> {
    let folders = ["packaging/yarn/src/io/emberwire/yarn", "crates/cli/src/commands/shuffle/state"];
    Spark::install("3.5.10")?.jar(&folders.map(|folder| source("../../..").join(folder)))
}

/// The home of Java 8: `$JAVA8_HOME`, or else conda-forge's build, in the cache.
pub fn java_8() -> anyhow::Result<PathBuf> {
    if let Some(home) = folder_from_env("JAVA8_HOME") {
        return Ok(home);
    }
    let folder = cache_dir()?.join("tools/java-8");
    once(&folder, |draft| {
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "openjdk=8"]);
        let created = run(create.arg("--prefix").arg(draft.join("home")));
        created.context("Java 8 is needed: set JAVA8_HOME, or install micromamba").map(drop)
    })?;
    Ok(folder.join("home"))
}
