//! `cargo xtask yarn`: the jar of `packaging/yarn`.

use std::fs;

use anyhow::Context;
use emberwire_interop::yarn_plug_in;

use crate::command::root;

pub(crate) fn run() -> anyhow::Result<()> {
    let (built, folder) = (yarn_plug_in()?, root().join("target/yarn"));
    let jar = folder.join("emberwire-yarn.jar");
    fs::create_dir_all(&folder)
        .and_then(|()| fs::copy(built, &jar))
        .with_context(|| format!("cannot write {}", jar.display()))?;
    println!("{}", jar.display());
    Ok(())
}
