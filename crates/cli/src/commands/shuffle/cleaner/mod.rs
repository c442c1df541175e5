//! The cleaner. On Kubernetes nobody else deletes the files of an application that has ended.

#[cfg_attr(not(feature = "kubernetes"), path = "no_api.rs")]
mod api;
mod label;
mod metrics;
mod policy;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Context;
use emberwire::shuffle::ShuffleService;
use tokio::time::sleep;

use self::api::ApiServer;
use self::label::LabelValue;
use self::metrics::Metrics;
use self::policy::{Policy, Sighting};
use crate::exit::{self, printable};
use crate::settings::{CleanerConf, Settings};

/// A cleaner that knows where to ask, and has yet to start.
pub(super) struct Cleaner {
    conf: CleanerConf,
    api: ApiServer,
}

impl Cleaner {
    /// Gives `None` if it is off. The API server need not be up.
    pub(super) async fn from_settings(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let Some(conf) = settings.cleaner()? else { return Ok(None) };
        let api = ApiServer::find().await.context("the cleaner finds no Kubernetes cluster");
        Ok(Some(Self { conf, api: api.map_err(exit::usage)? }))
    }

    pub(super) async fn run(self, service: &ShuffleService) -> Infallible {
        let Self { conf, api } = self;
        tracing::info!(?conf, "started the cleaner");
        let (policy, metrics) = (Policy::new(conf), Metrics::register(service));
        let mut running = Running { conf, api, service, policy, metrics, spared: BTreeSet::new() };
        let mut last_warning = None::<Instant>;
        loop {
            match running.round().await {
                Ok(()) if last_warning.take().is_some() => {
                    tracing::info!("the cleaner can list pods again");
                }
                Err(error) if last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) => {
                    last_warning = Some(Instant::now());
                    let error = printable(&exit::describe(&error));
                    tracing::warn!("the cleaner cannot list pods, and so deletes nothing: {error}");
                }
                _ => {}
            }
            sleep(conf.interval).await;
        }
    }
}

struct Running<'a> {
    conf: CleanerConf,
    api: ApiServer,
    service: &'a ShuffleService,
    policy: Policy,
    metrics: Metrics,
    /// The applications that are left alone, of which the log has been told once.
    spared: BTreeSet<String>,
}

impl Running<'_> {
    async fn round(&mut self) -> anyhow::Result<()> {
        let outcome = self.look_and_clean().await;
        if outcome.is_err() {
            self.policy.lose_sight();
            self.metrics.failed_looks.inc();
        }
        self.metrics.absent.set(self.policy.absent() as i64);
        self.metrics.spared.set(self.spared.len() as i64);
        self.metrics.looks.inc();
        outcome
    }

    async fn look_and_clean(&mut self) -> anyhow::Result<()> {
        let mut registered = self.idle_times();
        self.spared.retain(|app_id| registered.contains_key(app_id));
        registered.retain(|app_id, _| !self.spared.contains(app_id));
        for app_id in registered.keys().filter(|app_id| LabelValue::new(app_id).is_none()) {
            self.spared.insert(app_id.clone());
            tracing::warn!(?app_id, "the cleaner spares an application whose id fits no label");
        }

        let sightings = self.look(registered.keys().map(String::as_str)).await?;
        for app_id in self.policy.observe(Instant::now(), sightings) {
            // Deleting the one before may have taken minutes.
            let sighting = self.look([app_id.as_str()]).await?.remove(&app_id);
            if sighting.is_some_and(|sighting| self.policy.confirm(&app_id, sighting)) {
                self.clean(app_id).await;
            }
        }
        Ok(())
    }

    /// What is known now of those of these applications that are still registered.
    async fn look(
        &self,
        app_ids: impl IntoIterator<Item = &str>,
    ) -> anyhow::Result<BTreeMap<String, Sighting>> {
        let ids: Vec<_> = app_ids.into_iter().filter_map(LabelValue::new).collect();
        let (pods, idle_times) = (self.api.pods(&ids).await?, self.idle_times());
        let sighting = |id: &LabelValue<'_>| {
            let id = id.as_str();
            Some((id.into(), Sighting { pods: *pods.get(id)?, idle: *idle_times.get(id)? }))
        };
        Ok(ids.iter().filter_map(sighting).collect())
    }

    /// For each application that has executors here, the time since its last request.
    fn idle_times(&self) -> BTreeMap<String, Duration> {
        let applications = self.service.applications().into_iter().filter(|app| app.executors > 0);
        applications.map(|app| (app.app_id, Duration::from_secs(app.idle_seconds))).collect()
    }

    async fn clean(&mut self, app_id: String) {
        let folders = self.service.own_folders(&app_id);
        if folders.is_empty() {
            tracing::warn!(?app_id, "the cleaner spares an application with no ROOT/APP_ID");
            self.spared.insert(app_id);
            return;
        }
        if self.conf.dry_run {
            tracing::info!(?app_id, ?folders, "dry run: the cleaner would delete an application");
            self.spared.insert(app_id);
            return;
        }

        tracing::info!(?app_id, ?folders, "the cleaner deletes an application that has no pods");
        match self.service.end_with_own_folders(&app_id).await {
            Ok(Some(ended)) => {
                for (folder, reason) in &ended.kept {
                    tracing::warn!(?app_id, ?folder, ?reason, "the cleaner has kept a folder");
                }
                self.metrics.deleted_folders.inc_by(ended.deleted as u64);
                self.metrics.kept_folders.inc_by(ended.kept.len() as u64);
                self.metrics.ended.inc();
            }
            Ok(None) => {}
            Err(error) => tracing::warn!(?app_id, %error, "the cleaner cannot end an application"),
        }
    }
}

const WARNING_INTERVAL: Duration = Duration::from_secs(60);
