//! `emberwire completions`.

use std::io::{self, Write};

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  source <(emberwire completions bash)")]
pub(crate) struct Args {
    /// The shell that will run the script
    shell: Shell,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    // The generator panics if a write fails, so it gets a writer that cannot.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "emberwire", &mut script);
    io::stdout().write_all(&script).context("cannot write to standard output")
}
