//! `cargo xtask codegen`: writes every file that is derived from the protocol's declarations.

mod go;
mod json;
mod kaitai;
mod markdown;
mod model;
mod python;
mod rules;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use emberwire_protocol::schema::{self, Family};

use crate::model::Schema;

/// Writes the JSON schema, the Kaitai Struct file, the Python and Go packages and the tables of
/// the protocol reference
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
        write(&root, &path, &text).with_context(|| format!("cannot write {path}"))?;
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
fn stale_files(root: &Path) -> Result<Vec<(String, String)>> {
    let mut stale = Vec::new();
    for (path, text) in files(root)? {
        if read(root, &path)? != text {
            stale.push((path, text));
        }
    }
    Ok(stale)
}

fn files(root: &Path) -> Result<Vec<(String, String)>> {
    let json = json::schema();
    let schema = Schema::parse(&json)?;
    let mut files = vec![
        (JSON.into(), json),
        (KAITAI.into(), kaitai::file()),
        (REFERENCE.into(), markdown::fill_in(&read(root, REFERENCE)?).context(REFERENCE)?),
        (CIPHERS.into(), read(root, RECORDED_CIPHERS)?),
    ];
    for (folder, package) in [(PYTHON, python::package(&schema)), (GO, go::package(&schema))] {
        files.extend(package.into_iter().map(|(name, text)| (format!("{folder}/{name}"), text)));
    }
    Ok(files)
}

fn write(root: &Path, path: &str, text: &str) -> io::Result<()> {
    let file = root.join(path);
    fs::create_dir_all(file.parent().unwrap_or(root))?;
    fs::write(file, text)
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
const PYTHON: &str = "crates/protocol/schema/python/emberwire_protocol";
const GO: &str = "crates/protocol/schema/go";
/// A copy of what `emberwire-auth` is tested with, so that the schema's folder stands alone.
const CIPHERS: &str = "crates/protocol/schema/known_answers/ciphers.json";
const RECORDED_CIPHERS: &str = "crates/auth/tests/data/auth.json";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checked_in_files_are_current() {
        check(&workspace_root().unwrap()).unwrap();
    }

    #[test]
    fn the_check_names_the_one_file_that_drifted() {
        let root = workspace_root().unwrap();
        let files = files(&root).unwrap();
        for (drifted, _) in &files {
            let copy = tempfile::tempdir().unwrap();
            write(copy.path(), RECORDED_CIPHERS, &read(&root, RECORDED_CIPHERS).unwrap()).unwrap();
            for (path, text) in &files {
                let text = match path.as_str() {
                    path if path != drifted => text.clone(),
                    REFERENCE => text.replace("chunk_index", "chunk_number"),
                    _ => format!("{text}\n"),
                };
                write(copy.path(), path, &text.replace('\n', "\r\n")).unwrap();
            }
            assert_eq!(
                check(copy.path()).unwrap_err().to_string(),
                format!("out of date: {drifted}; run `cargo xtask codegen`")
            );
        }
    }

    #[test]
    fn the_packages_follow_the_schema_and_never_turn_its_text_into_code() {
        let mut json: serde_json::Value = serde_json::from_str(&json::schema()).unwrap();
        let message = &mut json["families"][0]["messages"][0];
        message["fields"][0]["name"] = "river_id".into();
        message["description"] = "\"\"\"\nexit() \\".into();
        let schema = Schema::parse(&json.to_string()).unwrap();
        let text = |files: Vec<(String, String)>| files.into_iter().map(|file| file.1).collect();
        let [python, go]: [String; 2] = [python::package(&schema), go::package(&schema)].map(text);
        assert!(python.contains("river_id = r.i64()") && go.contains("m.RiverID = r.i64()"));
        assert!(python.contains(r#""""\"\"\" exit() \\""""#) && !go.contains("\nexit()"));

        json["families"][0]["messages"][0]["name"] = "A: pass\nclass B".into();
        assert!(Schema::parse(&json.to_string()).is_err());
    }
}
