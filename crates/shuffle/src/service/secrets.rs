//! Which secrets open which application.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use emberwire_auth::{Accepted, Secret, SecretKeyHolder};
use parking_lot::RwLock;

use super::admin::protocol::SecretChange;
use super::error::RequestError;
use super::registry::Registry;
use super::state::{HeldSecret, Secrets, SharedSecrets};

/// An application's own secrets count first, then shared ones that an operator has set, and then
/// the configured one.
#[derive(Debug)]
pub(super) struct Keyring {
    registry: Arc<Registry>,
    /// Whether a server checks its clients against this.
    in_use: AtomicBool,
    /// Absent if the service runs without a shared secret.
    configured: RwLock<Option<Secret>>,
}

impl Keyring {
    pub(super) fn new(registry: Arc<Registry>) -> Self {
        Self { registry, in_use: AtomicBool::new(false), configured: RwLock::default() }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.in_use.load(Ordering::Relaxed)
    }

    pub(super) fn configured(&self) -> Option<Secret> {
        self.configured.read().clone()
    }

    /// Puts the keyring to use, with the shared secret of the settings.
    pub(super) fn configure(&self, shared: Option<Secret>) {
        *self.configured.write() = shared;
        self.in_use.store(true, Ordering::Relaxed);
        self.follow_settings();
    }

    /// Drops the shared secrets that an operator has set, if the settings have caught up with them
    /// or moved on to another.
    pub(super) fn follow_settings(&self) {
        let Some(configured) = self.configured() else { return };
        self.registry.change_shared_secrets(|set| {
            let Some(SharedSecrets { replaces, secrets }) = set else { return };
            if secrets.accepted() == Accepted::One(configured.clone()) {
                *set = None;
            } else if secrets.contains(&configured) {
                *replaces = configured.fingerprint();
            } else if *replaces != configured.fingerprint() {
                tracing::warn!("the configured secret has changed, and replaces those set earlier");
                *set = None;
            }
        });
    }

    pub(super) fn apply(&self, change: SecretChange) -> Result<(), RequestError> {
        let SecretChange { app_id, new, keep_last } = change;
        let invalid = |reason: &str| Err(RequestError::Invalid(reason.into()));
        if !self.is_in_use() {
            return invalid("the service runs without spark.authenticate, so it checks no secret");
        }
        if new.secret.expose().is_empty() {
            return invalid("the secret is empty");
        }
        if let Some(app_id) = app_id {
            return self.registry.set_secret(&app_id, new, keep_last);
        }
        let Some(configured) = self.configured() else {
            return invalid("the service runs without a shared secret");
        };
        self.registry.change_shared_secrets(|set| {
            let set = set.get_or_insert_with(|| {
                let (replaces, mut secrets) = (configured.fingerprint(), Secrets::default());
                secrets.set(HeldSecret { secret: configured, store: new.store }, false);
                SharedSecrets { replaces, secrets }
            });
            set.secrets.set(new, keep_last);
        });
        self.follow_settings();
        Ok(())
    }

    /// The fingerprints of the secrets with which a successor may be configured, so that no
    /// application is locked out. It is empty if any will do.
    pub(super) fn shared_fingerprints(&self) -> Vec<String> {
        if self.registry.applications().iter().all(|app| app.has_secret()) {
            return Vec::new();
        }
        let valid = match self.shared() {
            Accepted::One(only) => vec![only],
            Accepted::Either(new, old) => vec![new, old],
            _ => Vec::new(),
        };
        valid.iter().chain(&self.configured()).map(Secret::fingerprint).collect()
    }

    fn shared(&self) -> Accepted {
        match (self.configured(), self.registry.shared_secrets()) {
            (None, _) => Accepted::Nothing,
            (Some(_), Some(set)) => set.secrets.accepted(),
            (Some(configured), None) => Accepted::One(configured),
        }
    }
}

impl SecretKeyHolder for Keyring {
    fn secret_key(&self, app_id: &str) -> Option<Secret> {
        match self.accepted(app_id) {
            Accepted::One(newest) | Accepted::Either(newest, _) => Some(newest),
            _ => None,
        }
    }

    fn accepted(&self, app_id: &str) -> Accepted {
        let app = self.registry.application(app_id);
        let own = app.and_then(|app| app.record.read().secrets.as_ref().map(Secrets::accepted));
        own.unwrap_or_else(|| self.shared())
    }
}
