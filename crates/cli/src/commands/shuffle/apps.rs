//! `emberwire shuffle-apps`.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use emberwire::shuffle::{AdminClient, ApplicationSummary};

use crate::settings::ConfArgs;
use crate::{exit, runtime};

/// List or end the applications of the shuffle service on this host
///
/// The service is reached through a socket in its state folder. Run this as the service's user or
/// as root, with the same settings and directory variables as the service.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  emberwire shuffle-apps list --conf spark.local.dir=/data
  emberwire shuffle-apps end app-20260101120000-0007 --properties-file spark-defaults.conf")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the registered applications
    List {
        /// Print one JSON object for each application
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        conf: ConfArgs,
    },
    /// Forget an application's executors; its files stay, but can no longer be fetched
    End {
        /// The application
        app_id: String,

        #[command(flatten)]
        conf: ConfArgs,
    },
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let (Action::List { conf, .. } | Action::End { conf, .. }) = &args.action;
    let state_dir = super::service_conf(&conf.load_or_spark_defaults()?)?.state_dir;
    let admin = AdminClient::new(&state_dir);
    let failed =
        || format!("cannot manage a shuffle service with its state in {}", state_dir.display());

    let report = runtime::client(async {
        match &args.action {
            Action::List { json, .. } => {
                let applications = admin.applications().await.with_context(failed)?;
                if *json { json_lines(&applications) } else { Ok(table(&applications)) }
            }
            Action::End { app_id, .. } => {
                let executors = admin.end_application(app_id).await.with_context(failed)?;
                ensure!(executors > 0, "no application {app_id:?} is registered");
                Ok(format!("ended {} (executors: {executors})\n", exit::printable(app_id)))
            }
        }
    })?;
    io::stdout().write_all(report.as_bytes()).context("cannot write to standard output")
}

fn json_lines(applications: &[ApplicationSummary]) -> anyhow::Result<String> {
    applications.iter().map(|app| Ok(serde_json::to_string(app)? + "\n")).collect()
}

fn table(applications: &[ApplicationSummary]) -> String {
    let rows = applications.iter().map(|app| {
        format!("{:>9}  {:>8}  {}\n", app.executors, app.expiring, exit::printable(&app.app_id))
    });
    ["EXECUTORS  EXPIRING  APPLICATION\n".into()].into_iter().chain(rows).collect()
}
