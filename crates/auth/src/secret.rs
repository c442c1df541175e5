//! Secrets, and where a server looks them up.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::random;

/// Finds the secret of an application.
///
/// [`Secret`] is a holder that gives every application the same secret, as a standalone cluster
/// does. [`AppSecrets`] keeps one per application.
pub trait SecretKeyHolder: Send + Sync + 'static {
    /// The secret of `app_id`, or `None` if there is no such application.
    ///
    /// Called once per handshake on a runtime thread, so it must not block. On a server, `app_id`
    /// comes from a peer that has proved nothing yet.
    fn secret_key(&self, app_id: &str) -> Option<Secret>;
}

impl<T: SecretKeyHolder + ?Sized> SecretKeyHolder for Arc<T> {
    fn secret_key(&self, app_id: &str) -> Option<Secret> {
        (**self).secret_key(app_id)
    }
}

/// The text that both ends of a connection prove they know.
///
/// Clones share one copy, which is wiped when the last is dropped. `Debug` does not show it, and
/// the time that `==` takes depends only on the lengths.
#[derive(Clone)]
pub struct Secret(Arc<Zeroizing<String>>);

impl Secret {
    /// Takes `text` as it stands: it is neither trimmed nor decoded.
    pub fn new(text: impl Into<String>) -> Self {
        Self(Arc::new(Zeroizing::new(text.into())))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The secret that a server checks `app_id` against.
    ///
    /// An unknown application gets one that nobody can know, so that its handshake takes the same
    /// steps and fails in the same way as one with a wrong secret.
    pub(crate) fn or_decoy(found: Option<Self>) -> Self {
        let decoy = Self::new(hex::encode(random::<32>()));
        found.unwrap_or(decoy)
    }
}

impl SecretKeyHolder for Secret {
    fn secret_key(&self, _app_id: &str) -> Option<Secret> {
        Some(self.clone())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes().ct_eq(other.as_bytes()).into()
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A secret per application, which can change while a server runs.
///
/// Clones share one map. A change applies to later handshakes, and leaves open connections alone.
#[derive(Clone, Debug, Default)]
pub struct AppSecrets(Arc<RwLock<HashMap<String, Secret>>>);

impl AppSecrets {
    /// A map that knows no application.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the secret of `app_id`, and returns the one that it replaces.
    pub fn insert(&self, app_id: impl Into<String>, secret: Secret) -> Option<Secret> {
        self.0.write().insert(app_id.into(), secret)
    }

    /// Forgets `app_id`, and returns its secret.
    pub fn remove(&self, app_id: &str) -> Option<Secret> {
        self.0.write().remove(app_id)
    }
}

impl SecretKeyHolder for AppSecrets {
    fn secret_key(&self, app_id: &str) -> Option<Secret> {
        self.0.read().get(app_id).cloned()
    }
}
