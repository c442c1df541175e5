//! The executors that have registered, by application.

mod executor;
mod store;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

pub(super) use self::executor::Executor;
use self::store::Store;
use super::admin::ApplicationSummary;
use super::conf::MAX_REGISTRY_SIZE;
use super::error::{RequestError, StateError};
use super::tenant::{Tenant, Tenants};

/// Look-ups never wait for a disk. Changes do, and are durable before any look-up sees them.
#[derive(Debug)]
pub(super) struct Registry {
    applications: RwLock<HashMap<String, Application>>,
    /// Held throughout a change, so that memory and disk see changes in the same order.
    writer: Mutex<Writer>,
    last_write_failed: AtomicBool,
    tenants: Tenants,
    /// The one share of all applications that have not registered.
    strangers: Arc<Tenant>,
    max_size: u64,
}

#[derive(Debug)]
struct Application {
    tenant: Arc<Tenant>,
    executors: HashMap<String, Arc<Executor>>,
}

#[derive(Debug)]
struct Writer {
    store: Option<Store>,
    size: u64,
    closed: bool,
}

impl Registry {
    /// Loads what is stored in `dir`. With no directory, nothing is stored.
    pub(super) fn open(
        dir: Option<&Path>,
        max_size: u64,
        tenants: Tenants,
    ) -> Result<Self, StateError> {
        let (store, executors) = dir.map(Store::open).transpose()?.unzip();
        let registry = Self {
            applications: RwLock::default(),
            writer: Mutex::new(Writer { store, size: 0, closed: false }),
            last_write_failed: AtomicBool::new(false),
            strangers: tenants.admit(""),
            tenants,
            max_size,
        };
        for executor in executors.into_iter().flatten() {
            registry.insert(&mut registry.writer.lock(), executor);
        }
        Ok(registry)
    }

    pub(super) fn executor(
        &self,
        app_id: &str,
        exec_id: &str,
    ) -> Result<Arc<Executor>, RequestError> {
        let applications = self.applications.read();
        let executor = applications.get(app_id).and_then(|app| app.executors.get(exec_id));
        executor.cloned().ok_or_else(|| RequestError::NotRegistered {
            app_id: app_id.into(),
            exec_id: exec_id.into(),
        })
    }

    /// The application's share of the service.
    pub(super) fn tenant(&self, app_id: &str) -> Arc<Tenant> {
        let applications = self.applications.read();
        applications.get(app_id).map_or(&self.strangers, |app| &app.tenant).clone()
    }

    /// All applications, in the order of their ids.
    pub(super) fn summaries(&self) -> Vec<ApplicationSummary> {
        let summary = |(app_id, app): (&String, &Application)| ApplicationSummary {
            app_id: app_id.clone(),
            executors: app.executors.len(),
            expiring: app.executors.values().filter(|executor| executor.is_missing()).count(),
        };
        let mut summaries: Vec<_> = self.applications.read().iter().map(summary).collect();
        summaries.sort_unstable_by(|a, b| a.app_id.cmp(&b.app_id));
        summaries
    }

    /// The numbers of applications and of executors.
    pub(super) fn counts(&self) -> (usize, usize) {
        let applications = self.applications.read();
        (applications.len(), applications.values().map(|app| app.executors.len()).sum())
    }

    pub(super) fn is_writable(&self) -> bool {
        !self.last_write_failed.load(Ordering::Relaxed)
    }

    /// Adds a registration, in place of any earlier one of that executor.
    pub(super) fn register(&self, executor: Executor) -> Result<(), RequestError> {
        let mut writer = self.writer.lock();
        if writer.closed {
            return Err(RequestError::Overloaded("the service is shutting down".into()));
        }
        let earlier = self.executor(&executor.app_id, &executor.exec_id);
        let size = writer.size + executor.size() - earlier.map_or(0, |earlier| earlier.size());
        if size > self.max_size.max(writer.size) {
            let (what, limit) = ("a registry", self.max_size);
            return Err(RequestError::TooLarge { what, size, limit, setting: MAX_REGISTRY_SIZE });
        }
        self.write(&mut writer, |store| store.insert(&executor))?;
        self.insert(&mut writer, executor);
        Ok(())
    }

    /// Drops all registrations of an application, and counts them.
    pub(super) fn end(&self, app_id: &str) -> Result<usize, StateError> {
        let mut writer = self.writer.lock();
        let executors: Vec<_> = match self.applications.read().get(app_id) {
            Some(app) => app.executors.values().cloned().collect(),
            None => return Ok(0),
        };
        self.remove(&mut writer, &executors)
    }

    /// Drops the registrations whose directories have been gone for `grace`, and counts them.
    pub(super) fn expire(&self, grace: Duration, now: Instant) -> Result<usize, StateError> {
        let applications = self.applications.read();
        let mut executors: Vec<_> =
            applications.values().flat_map(|app| app.executors.values().cloned()).collect();
        drop(applications);
        executors.retain(|executor| executor.look_for_dirs(now).is_some_and(|gone| gone >= grace));

        // No lock was held while looking, so some may have been replaced or ended meanwhile.
        let mut writer = self.writer.lock();
        executors.retain(|old| {
            self.executor(&old.app_id, &old.exec_id)
                .is_ok_and(|current| current.serial == old.serial)
        });
        self.remove(&mut writer, &executors)
    }

    /// Closes the store, so that another service can open it.
    pub(super) fn close(&self) {
        let mut writer = self.writer.lock();
        writer.closed = true;
        writer.store = None;
    }

    fn insert(&self, writer: &mut Writer, executor: Executor) {
        let mut applications = self.applications.write();
        let app = applications.entry(executor.app_id.clone()).or_insert_with(|| Application {
            tenant: self.tenants.admit(&executor.app_id),
            executors: HashMap::new(),
        });
        writer.size += executor.size();
        let earlier = app.executors.insert(executor.exec_id.clone(), Arc::new(executor));
        writer.size -= earlier.map_or(0, |earlier| earlier.size());
    }

    fn remove(
        &self,
        writer: &mut Writer,
        executors: &[Arc<Executor>],
    ) -> Result<usize, StateError> {
        if executors.is_empty() {
            return Ok(0);
        }
        self.write(writer, |store| store.remove(executors.iter().map(Arc::as_ref)))?;
        let mut applications = self.applications.write();
        for executor in executors {
            let Some(app) = applications.get_mut(&executor.app_id) else { continue };
            writer.size -= app.executors.remove(&executor.exec_id).map_or(0, |gone| gone.size());
            if app.executors.is_empty() {
                applications.remove(&executor.app_id);
                self.tenants.dismiss(&executor.app_id);
            }
        }
        Ok(executors.len())
    }

    fn write(
        &self,
        writer: &mut Writer,
        change: impl FnOnce(&mut Store) -> Result<(), StateError>,
    ) -> Result<(), StateError> {
        let result = writer.store.as_mut().map_or(Ok(()), change);
        self.last_write_failed.store(result.is_err(), Ordering::Relaxed);
        result.inspect_err(|error| tracing::error!(%error, "cannot write the registry"))
    }
}
