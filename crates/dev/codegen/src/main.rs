//! `cargo xtask codegen`: writes every file that is derived from the protocol's declarations.

mod json;
mod kaitai;
mod markdown;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use emberwire_protocol::schema::{self, Family};

/// Writes the JSON schema, the Kaitai Struct file and the tables of the protocol reference
#[derive(Parser)]
#[command(bin_name = "cargo xtask codegen")]
struct Args {
    /// Write nothing, and fail if a file is out of date
    #[arg(long)]
    check: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let root = workspace_root()?;
    if args.check {
        return check(&root);
    }
    for (path, text) in stale_files(&root)? {
        fs::write(root.join(path), text).with_context(|| format!("cannot write {path}"))?;
        println!("wrote {path}");
    }
    Ok(())
}

fn check(root: &Path) -> Result<()> {
    let stale: Vec<_> = stale_files(root)?.into_iter().map(|(path, _)| path).collect();
    ensure!(stale.is_empty(), "out of date: {}; run `cargo xtask codegen`", stale.join(", "));
    Ok(())
}

/// Each file that differs from what the declarations give, with the text that it should have.
fn stale_files(root: &Path) -> Result<Vec<(&'static str, String)>> {
    let reference = markdown::fill_in(&read(root, REFERENCE)?).context(REFERENCE)?;
    let mut stale = Vec::new();
    for (path, text) in [(JSON, json::schema()), (KAITAI, kaitai::file()), (REFERENCE, reference)] {
        if read(root, path)? != text {
            stale.push((path, text));
        }
    }
    Ok(stale)
}

/// A missing file is empty, and a checkout with CRLF line ends is the same as one without.
fn read(root: &Path, path: &str) -> Result<String> {
    match fs::read_to_string(root.join(path)) {
        Ok(text) => Ok(text.replace("\r\n", "\n")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(error).with_context(|| format!("cannot read {path}")),
    }
}

fn workspace_root() -> Result<PathBuf> {
    let package = std::env::var_os("CARGO_MANIFEST_DIR").context("run `cargo xtask codegen`")?;
    Ok(Path::new(&package).join("../../.."))
}

const FAMILIES: [Family; 3] = [schema::TRANSPORT, schema::AUTH, schema::SHUFFLE];

const JSON: &str = "crates/protocol/schema/protocol.json";
const KAITAI: &str = "crates/protocol/schema/spark_transport.ksy";
const REFERENCE: &str = "docs/protocol.md";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checked_in_files_are_current() {
        check(&workspace_root().unwrap()).unwrap();
    }

    #[test]
    fn the_check_names_the_one_file_that_drifted() {
        for drifted in [JSON, KAITAI, REFERENCE] {
            let copy = tempfile::tempdir().unwrap();
            for path in [JSON, KAITAI, REFERENCE] {
                let mut text = read(&workspace_root().unwrap(), path).unwrap();
                if path == drifted {
                    text = text.replace("chunk_index", "chunk_number");
                }
                let file = copy.path().join(path);
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, text.replace('\n', "\r\n")).unwrap();
            }
            assert_eq!(
                check(copy.path()).unwrap_err().to_string(),
                format!("out of date: {drifted}; run `cargo xtask codegen`")
            );
        }
    }
}
