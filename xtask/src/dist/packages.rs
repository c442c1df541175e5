//! The `.deb` and the `.rpm`, which nFPM makes as `packaging/linux/nfpm.yaml` says.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};
use emberwire_interop::{cache_dir, once};

use super::VERSION;
use crate::command::{self, root};

const NFPM_VERSION: &str = "v2.45.2";

/// Makes each of `packages`, of the kind that its name ends in, from the archive's `tree`, which it
/// changes.
pub(super) fn build(tree: &Path, packages: &[&Path]) -> anyhow::Result<()> {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("there are no packages for {other}"),
    };
    let unit = tree.join("packaging/emberwire-shuffle.service");
    fs::write(&unit, fs::read_to_string(&unit)?.replace("=/usr/local/bin/", "=/usr/bin/"))?;
    let mut copy = Command::new("cp");
    command::run(copy.arg("-R").arg(root().join("packaging/linux")).arg(tree))?;

    for package in packages {
        let mut nfpm = Command::new(nfpm()?);
        nfpm.current_dir(tree).env("VERSION", VERSION).env("ARCH", arch);
        emberwire_interop::run(nfpm.args(["package", "-f", "linux/nfpm.yaml", "-t"]).arg(package))?;
    }
    Ok(())
}

fn nfpm() -> anyhow::Result<PathBuf> {
    let folder = cache_dir()?.join(format!("tools/nfpm-{NFPM_VERSION}"));
    once(&folder, |draft| {
        let module = format!("github.com/goreleaser/nfpm/v2/cmd/nfpm@{NFPM_VERSION}");
        let mut install = Command::new("go");
        command::run(install.args(["install", &module]).env("GOBIN", draft))
            .context("Go is needed, to build nFPM")
    })?;
    Ok(folder.join("nfpm"))
}
