//! The subcommands, one to a module.

mod bench;
mod completions;
mod decode;
mod shuffle;

// A doc comment on a variant would replace the help text that its arguments carry.
#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Bench(bench::Args),
    Decode(decode::Args),
    #[command(flatten)]
    Shuffle(shuffle::Command),
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Bench(args) => bench::run(args),
            Self::Decode(args) => decode::run(args),
            Self::Shuffle(command) => shuffle::run(command),
            Self::Completions(args) => completions::run(args),
        }
    }
}
