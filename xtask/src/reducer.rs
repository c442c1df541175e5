//! `cargo xtask reducer`: builds the service, and runs the reducer's benchmark on it.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use emberwire_interop::BINARY_VARIABLE;
use serde_json::Value;

use crate::command::{self, cargo};

pub(crate) fn run(arguments: &[OsString]) -> anyhow::Result<()> {
    command::run(&mut cargo(
        "build --release -p emberwire-cli -p emberwire-benches --bin emberwire --bin reducer",
    ))?;
    let metadata = emberwire_interop::run(&mut cargo("metadata --no-deps --format-version 1"))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let target = metadata["target_directory"].as_str().context("cargo named no target folder")?;
    let programs = Path::new(target).join("release");
    let mut reducer = Command::new(programs.join("reducer"));
    command::run(reducer.env(BINARY_VARIABLE, programs.join("emberwire")).args(arguments))
}
