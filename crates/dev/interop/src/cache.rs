//! What is downloaded or compiled once, kept outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Context;

use crate::run;

/// `$XDG_CACHE_HOME/emberwire`, or else `~/.cache/emberwire`.
pub fn cache_dir() -> anyhow::Result<PathBuf> {
    let base = folder_from_env("XDG_CACHE_HOME")
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME")?;
    Ok(base.join("emberwire"))
}

/// Makes `folder` with `pip install --target`, unless it exists.
pub fn pip_install(folder: &Path, arguments: &[&str]) -> anyhow::Result<()> {
    once(folder, |draft| {
        let pip = || {
            let mut command = Command::new("python3");
            command.args(["-m", "pip"]);
            command
        };
        run(pip().arg("--version")).context(NO_PYTHON)?;
        eprintln!("installing into {}: {}", folder.display(), arguments.join(" "));
        let (constraints, mut install) = (tempfile::NamedTempFile::new()?, pip());
        fs::write(&constraints, BUILD_CONSTRAINTS)?;
        install.envs(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"].map(|n| (n, constraints.path())));
        run(install.args(["install", "--no-compile", "--target"]).arg(draft).args(arguments))?;
        Ok(())
    })
}

/// The prefix, in the cache, of these packages of conda-forge. They must not mind being moved.
pub fn conda_install(packages: &[&str]) -> anyhow::Result<PathBuf> {
    let folder = cache_dir()?.join("tools").join(packages.join("+").replace('=', "-"));
    once(&folder, |draft| {
        run(Command::new("micromamba").arg("--version")).context("micromamba is needed")?;
        eprintln!("installing into {}: {}", folder.display(), packages.join(" "));
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]);
        run(create.arg("--prefix").arg(draft.join("prefix")).args(packages)).map(drop)
    })?;
    Ok(folder.join("prefix"))
}

/// The folder in which ruff and mypy are installed: `bin/ruff`, and a `PYTHONPATH` for `-m mypy`.
pub fn python_tools() -> anyhow::Result<PathBuf> {
    let folder = cache_dir()?.join("tools").join(PYTHON_TOOLS.join("+").replace("==", "-"));
    pip_install(&folder, &PYTHON_TOOLS)?;
    Ok(folder)
}

/// Makes `folder` with `fill` unless it exists. It appears whole, even when callers race.
pub fn once(folder: &Path, fill: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    let parent = folder.parent().context("the cache cannot be the root folder")?;
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    let draft = tempfile::tempdir_in(parent)?;
    fill(draft.path())?;
    match fs::rename(draft.path(), folder) {
        Err(_) if folder.exists() => Ok(()),
        renamed => renamed.with_context(|| format!("cannot create {}", folder.display())),
    }
}

pub(crate) fn folder_from_env(name: &str) -> Option<PathBuf> {
    // An empty value has no absolute form, and so counts as unset.
    std::path::absolute(env::var_os(name)?).ok()
}

pub(crate) const NO_PYTHON: &str =
    "Python 3.10 or later with pip is needed; on Debian or Ubuntu, install python3-pip";

/// The setup script of pyspark 2.4 calls a function that later releases of this have dropped.
const BUILD_CONSTRAINTS: &str = "pypandoc<1.8";

/// Pinned, so that a new release cannot fail a commit that used to pass.
const PYTHON_TOOLS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];
