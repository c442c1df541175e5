//! The emberwire command: Spark's external shuffle service, and tools for its transport.

#![allow(dead_code)]

mod address;
mod commands;
mod exit;
mod logging;
mod runtime;
mod settings;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init();
    exit::report(cli.command.run())
}

/// Apache Spark's transport layer and external shuffle service, without a JVM
#[derive(Debug, Parser)]
#[command(name = "emberwire", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}
