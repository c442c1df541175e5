//! The subcommands, one to a module.

mod bench;
mod completions;
mod decode;
mod demo;
mod get;
mod put;
mod rpc;
mod serve;
mod shuffle;

// A doc comment on a variant would replace the help text that its arguments carry.
#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Demo(demo::Args),
    Serve(serve::Args),
    Get(get::Args),
    Put(put::Args),
    Rpc(rpc::Args),
    Bench(bench::Args),
    Decode(decode::Args),
    #[command(flatten)]
    Shuffle(shuffle::Command),
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Get(args) => get::run(args),
            Self::Put(args) => put::run(args),
            Self::Rpc(args) => rpc::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Decode(args) => decode::run(args),
            Self::Shuffle(command) => shuffle::run(command),
            Self::Completions(args) => completions::run(args),
        }
    }
}
