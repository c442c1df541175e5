//! Finding Prometheus, or installing it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use emberwire_interop::{cache_dir, once, run};

/// The program `prometheus` or `promtool`: from `PATH`, or else from Debian's package.
///
/// The package is unpacked into the cache, since installing it would start a daemon.
/// conda-forge's has no `promtool`.
pub(crate) fn prometheus_tool(name: &str) -> anyhow::Result<PathBuf> {
    let folder = cache_dir()?.join("tools/prometheus");
    if !folder.exists() && run(Command::new(name).arg("--version")).is_ok() {
        return Ok(name.into());
    }
    once(&folder, |draft| {
        let download =
            |package| run(Command::new("apt-get").args(["download", package]).current_dir(draft));
        download("prometheus")?;
        // From Debian 13 and Ubuntu 24.04 on, it is a package of its own.
        let _ = download("promtool");
        for package in fs::read_dir(draft)?.collect::<Result<Vec<_>, _>>()? {
            run(Command::new("dpkg-deb").arg("--extract").arg(package.path()).arg(draft))?;
        }
        Ok(())
    })
    .context("put prometheus and promtool on PATH or, on Debian or Ubuntu, run `apt-get update`")?;
    Ok(folder.join("usr/bin").join(name))
}
