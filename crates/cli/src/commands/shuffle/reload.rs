//! SIGHUP: the shuffle service reads its settings again, and applies those that can change.

use std::convert::Infallible;
use std::future::pending;

use anyhow::{Context, ensure};
use emberwire::auth::{Secret, Security};
use emberwire::shuffle::{SecretChange, ShuffleService};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;

use super::check;
use crate::exit::{self, printable};
use crate::settings::keys::{AUTHENTICATE, JSON_LOGS, LOG_LEVEL, SECRET, is_on};
use crate::settings::{ConfArgs, Settings};

pub(super) struct Reloader<'a> {
    hangups: Signal,
    args: &'a ConfArgs,
    /// As they were at the start. The server shares their TLS keys.
    running: &'a Settings,
    rows: check::Rows,
    secret: Option<Secret>,
}

impl<'a> Reloader<'a> {
    /// Takes over the signal, which then no longer ends the process.
    pub(super) fn install(args: &'a ConfArgs, running: &'a Settings) -> anyhow::Result<Self> {
        let hangups = signal(SignalKind::hangup()).context("cannot handle SIGHUP")?;
        let (rows, secret) = (check::rows(running)?, shared_secret(running)?);
        Ok(Self { hangups, args, running, rows, secret })
    }

    pub(super) async fn run(mut self, service: &ShuffleService) -> Infallible {
        service.note_certificate_expiry(check::certificate_expiry(self.running));
        while self.hangups.recv().await.is_some() {
            let outcome = self.reload(service).await;
            service.note_reload(outcome.is_ok());
            service.note_certificate_expiry(check::certificate_expiry(self.running));
            match outcome {
                Ok(()) => {
                    let certificate_expiry = check::expiry_text(self.running);
                    tracing::info!(certificate_expiry, "reloaded on SIGHUP");
                }
                Err(error) => tracing::error!(
                    "cannot reload, so the certificate and the secret stay as they were: {}",
                    printable(&format!("{error:#}"))
                ),
            }
        }
        pending().await
    }

    async fn reload(&mut self, service: &ShuffleService) -> anyhow::Result<()> {
        let args = self.args.clone();
        // The files may be on a slow disk. Loading them sets the log level.
        let load = move || {
            let settings = args.load_or_spark_defaults()?;
            anyhow::Ok((check::rows(&settings)?, shared_secret(&settings)?, settings))
        };
        let (rows, secret, settings) = spawn_blocking(load).await??;
        let tls = [self.running, &settings].map(|settings| settings.transport().tls());
        ensure!(
            tls[0].is_some() == tls[1].is_some() && secret.is_some() == self.secret.is_some(),
            "turning TLS or the shared secret on or off needs a restart"
        );

        if let Some(secret) = secret.filter(|secret| Some(secret) != self.secret.as_ref()) {
            // Running applications have the old one, and open new connections with it.
            service.set_secret(SecretChange::shared(secret.clone()).keep_last(true)).await?;
            service.secrets(Some(secret.clone()));
            self.secret = Some(secret);
            tracing::warn!(
                "the shared secret has changed, and the one before stays valid until \
                 `shuffle-apps secret --shared` withdraws it"
            );
        }
        if let [Some(running), Some(newer)] = tls {
            running.renew(newer);
        }
        self.warn_of_unapplied(&rows);
        Ok(())
    }

    fn warn_of_unapplied(&self, rows: &check::Rows) {
        let value = |rows: &check::Rows, key: &str| rows.get(key).map(|(value, _)| value.clone());
        let added = rows.keys().filter(|key| !self.rows.contains_key(*key));
        let unapplied: Vec<_> = (self.rows.keys().chain(added).map(String::as_str))
            .filter(|key| !APPLIED.iter().any(|start| key.starts_with(start)))
            .filter(|key| value(rows, key) != value(&self.rows, key))
            .collect();
        if !unapplied.is_empty() {
            tracing::warn!("a change of {} needs a new process", unapplied.join(", "));
        }
    }
}

fn shared_secret(settings: &Settings) -> anyhow::Result<Option<Secret>> {
    let is_used = is_on(settings.spark(), AUTHENTICATE) && settings.service()?.use_shared_secret;
    is_used.then(|| Security::shared_secret(settings.spark())).transpose().map_err(exit::usage)
}

/// The starts of the keys that a reload applies.
const APPLIED: [&str; 5] = ["spark.ssl.", "spark.hadoop.spark.ssl.", SECRET, JSON_LOGS, LOG_LEVEL];
