//! `emberwire shuffle-apps drain`.

use std::time::Duration;

use anyhow::bail;
use emberwire::shuffle::{AdminClient, ApplicationStatus, Look, ServiceStatus};
use tokio::time::{Instant, sleep_until};

use crate::exit::printable;

#[derive(Debug, clap::Args)]
#[group(id = "drain_flags")]
pub(super) struct Args {
    /// Do not wait for an application that has made no request for this long, such as 30m; it
    /// recomputes its map output if it needs that later
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    idle: Option<Duration>,

    /// Give up after this long, with exit code 1; with 0, look once
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

/// Waits until no application needs this host. `status` is the first answer.
pub(super) async fn wait(
    args: &Args,
    admin: &AdminClient,
    status: ServiceStatus,
) -> anyhow::Result<()> {
    let deadline = args.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (mut answer, mut last_said) = (Ok::<_, std::io::Error>(status), String::new());
    loop {
        let waiting_for = match answer {
            Ok(status) => {
                let needing = status.applications.iter().filter(|app| needs_host(app, args.idle));
                let ids: Vec<_> = needing.map(|app| printable(&app.summary.app_id)).collect();
                if ids.is_empty() {
                    return Ok(());
                }
                ids.join(", ")
            }
            // It may be restarting, and its silence proves nothing about its applications.
            Err(error) => format!("the service, which does not answer: {error}"),
        };
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            bail!("not drained in time; still waiting for {waiting_for}");
        }
        if waiting_for != last_said {
            tracing::info!("waiting for {waiting_for}");
            last_said = waiting_for;
        }
        let next = Instant::now() + INTERVAL;
        sleep_until(deadline.map_or(next, |deadline| deadline.min(next))).await;
        answer = admin.status(Look::Presence).await;
    }
}

/// Nothing tells the service that an application has ended, but its directories go then.
fn needs_host(app: &ApplicationStatus, idle: Option<Duration>) -> bool {
    let is_idle = idle.is_some_and(|idle| Duration::from_secs(app.summary.idle_seconds) >= idle);
    app.has_directories != Some(false) && (app.queued_chunks > 0 || !is_idle)
}

/// A bare number is seconds, as in Spark's settings.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

const INTERVAL: Duration = Duration::from_secs(1);
