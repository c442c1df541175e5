//! `cargo xtask package`: the published crates, as their users get them.

use std::process::Command;

use anyhow::Context;
use serde_json::Value;

use crate::command::{self, cargo};

pub(crate) fn run() -> anyhow::Result<()> {
    let metadata = emberwire_interop::run(&mut cargo("metadata --no-deps --format-version 1"))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("cargo listed no packages")?;

    let mut pack = cargo("package --allow-dirty");
    // `publish = false` shows as an empty list of registries.
    for package in packages.iter().filter(|package| package["publish"].is_null()) {
        let name = package["name"].as_str().context("a package has no name")?;
        let features = package["features"].as_object().context("a package has no feature table")?;
        command::run(&mut check_alone(name, ""))?;
        for feature in features.keys() {
            command::run(&mut check_alone(name, feature))?;
        }
        pack.args(["--package", name]);
    }
    command::run(&mut pack)
}

fn check_alone(package: &str, feature: &str) -> Command {
    eprintln!("== {package} [{feature}]");
    let mut check = cargo("clippy --no-default-features");
    check.args(["--package", package, "--features", feature, "--", "-D", "warnings"]);
    check
}
