//! The subcommands of the shuffle service.

mod apps;
mod fetch;
mod service;
mod sockets;

use emberwire::shuffle::ServiceConf;

use crate::exit;
use crate::settings::Settings;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    ShuffleService(service::Args),
    ShuffleApps(apps::Args),
    Fetch(fetch::Args),
}

pub(crate) fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::ShuffleService(args) => service::run(args),
        Command::ShuffleApps(args) => apps::run(args),
        Command::Fetch(args) => fetch::run(args),
    }
}

fn service_conf(settings: &Settings) -> anyhow::Result<ServiceConf> {
    ServiceConf::from_spark(settings.spark(), std::env::var_os).map_err(exit::usage)
}
