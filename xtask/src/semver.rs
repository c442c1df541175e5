//! `cargo xtask semver`: what was written against the last release still compiles and runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, ensure};
use emberwire_interop::{RELEASE, cache_dir, released_source};

use crate::command::{self, cargo, root};

const CHECKER_VERSION: &str = "0.51.0";

/// The libraries of that release. `emberwire-cli` has none.
const CRATES: [&str; 6] = [
    "emberwire-protocol",
    "emberwire-buffer",
    "emberwire-transport",
    "emberwire-auth",
    "emberwire-shuffle",
    "emberwire",
];

/// The checker cannot follow a re-export from another crate, and reports these as removed.
/// [`PROGRAM`] shows that they are not.
const MOVED: [&str; 9] = [
    "struct emberwire_shuffle::BlockClient",
    "struct emberwire_shuffle::ClientConf",
    "struct emberwire_shuffle::ExecutorShuffleInfo",
    "struct emberwire_shuffle::Fetch",
    "struct emberwire_shuffle::ParseBlockIdError",
    "enum emberwire_shuffle::BlockId",
    "enum emberwire_shuffle::ChecksumAlgorithm",
    "enum emberwire_shuffle::ClientError",
    "enum emberwire_shuffle::Diagnosis",
];

const PROGRAM: &str = "crates/shuffle/tests/released.rs";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Check only these crates, and do not run the program [default: all, and the program]
    #[arg(value_parser = CRATES)]
    crates: Vec<String>,

    /// Only run the program that was written against the release, on it and on this tree
    #[arg(long, conflicts_with = "crates")]
    program: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let release = released_source()?;
    let is_chosen = |name: &&str| args.crates.is_empty() || args.crates.iter().any(|c| c == name);
    let mut broken = Vec::new();
    for name in CRATES.into_iter().filter(is_chosen).filter(|_| !args.program) {
        eprintln!("== {name}");
        if !is_compatible(name, &release)? {
            broken.push(name);
        }
    }
    ensure!(broken.is_empty(), "not compatible with {RELEASE}: {}", broken.join(", "));

    if args.crates.is_empty() {
        fs::copy(root().join(PROGRAM), release.join(PROGRAM))?;
        for tree in [&release, root()] {
            eprintln!("== {PROGRAM} in {}", tree.display());
            let mut test = cargo("test -p emberwire-shuffle --features internals --test released");
            // Two trees in one target folder would be taken for each other.
            command::run(test.current_dir(tree).arg("--target-dir").arg(tree.join("target")))?;
        }
    }
    Ok(())
}

fn is_compatible(name: &str, release: &Path) -> anyhow::Result<bool> {
    let mut check = cargo("semver-checks --all-features --release-type minor --color never");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = [checker()?.join("bin")].into_iter().chain(std::env::split_paths(&path));
    check.env("PATH", std::env::join_paths(path)?).stderr(Stdio::inherit());
    check.args(["--package", name, "--baseline-root"]).arg(release);
    let output = check.output().context("cannot run cargo")?;
    let report = String::from_utf8_lossy(&output.stdout);
    let (moved, others): (Vec<_>, Vec<_>) = findings(&report).partition(|line| is_moved(line));
    if others.is_empty() && !moved.is_empty() {
        eprintln!(
            "only the {} items that moved to emberwire-blocks, which are exempt",
            moved.len()
        );
        return Ok(true);
    }
    eprint!("{report}");
    Ok(output.status.success())
}

/// The lines that the checker lists under each of its failures.
fn findings(report: &str) -> impl Iterator<Item = &str> {
    let lists = report.split("\nFailed in:\n").skip(1);
    lists.flat_map(|list| list.lines().take_while(|line| !line.is_empty()).map(str::trim))
}

fn is_moved(finding: &str) -> bool {
    finding.split_once(", previously in file ").is_some_and(|(item, _)| MOVED.contains(&item))
}

fn checker() -> anyhow::Result<PathBuf> {
    let folder = cache_dir()?.join(format!("tools/cargo-semver-checks-{CHECKER_VERSION}"));
    if !folder.join("bin/cargo-semver-checks").exists() {
        let mut install = cargo("install --debug --locked cargo-semver-checks --version");
        command::run(install.arg(CHECKER_VERSION).arg("--root").arg(&folder))?;
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_removal_of_a_moved_item_is_exempt() {
        let report = "--- failure struct_missing ---\n\nDescription:\nText.\n\nFailed in:\n  \
            struct emberwire_shuffle::Fetch, previously in file a.rs:1\n  \
            struct emberwire_shuffle::FetchAll, previously in file a.rs:2\n\n\
            --- failure enum_now_doc_hidden ---\n\nFailed in:\n  \
            enum emberwire_shuffle::BlockId in file b.rs:3\n";
        assert_eq!(findings(report).map(is_moved).collect::<Vec<_>>(), [true, false, false]);
    }
}
