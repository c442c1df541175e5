//! The external shuffle service.
//!
//! `handler` decodes and authorizes requests. `registry` knows the executors, `disk` their files,
//! and `stream` joins the two for each block, within the share that `tenant` gives its application.

mod accept;
mod admin;
mod block_list;
mod conf;
mod disk;
mod error;
mod handler;
mod http;
mod metrics;
mod registry;
mod state_dir;
mod stream;
mod tenant;
#[cfg(test)]
mod tests;
mod upkeep;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use emberwire_transport::{DiskPool, OneForOneStreamManager, TransportConf, TransportServer};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::admin::{AdminClient, ApplicationSummary};
pub use self::conf::ServiceConf;
use self::disk::{Cache, Confinement, Disk};
pub use self::error::StateError;
pub use self::handler::BlockHandler;
use self::metrics::Metrics;
use self::registry::Registry;
use self::state_dir::StateDir;
use self::tenant::Tenants;

/// The external shuffle service of one host.
///
/// It keeps the registry, answers on the admin socket and expires registrations, until it is
/// shut down or dropped. To serve Spark, bind a
/// [`TransportContext`](emberwire_transport::TransportContext) with its [`handler`](Self::handler),
/// and let it [`adopt`](Self::adopt) the server.
#[derive(Debug)]
pub struct ShuffleService {
    handler: BlockHandler,
    tasks: JoinSet<Infallible>,
    _state_dir: StateDir,
}

/// What all connections and tasks of a service work on.
#[derive(Debug)]
struct Shared {
    conf: ServiceConf,
    registry: Registry,
    disk: Disk,
    /// For loading and closing the registry, and for the operator's requests.
    control: DiskPool,
    metrics: Arc<Metrics>,
    /// Their handlers refer back to this, so the service takes them out when it ends.
    servers: Mutex<Vec<TransportServer>>,
}

impl ShuffleService {
    /// Locks the state directory, and loads every stored registration.
    ///
    /// `transport` gives the number of disk threads and the limits on open streams.
    ///
    /// # Errors
    ///
    /// If the state is in use, damaged, from a newer release, or cannot be written. It is never
    /// deleted.
    ///
    /// # Cancel safety
    ///
    /// Nothing is lost, but the state stays locked until the loading has finished.
    pub async fn open(conf: ServiceConf, transport: &TransportConf) -> Result<Self, StateError> {
        let metrics = Arc::new(Metrics::new());
        let tenants = Tenants::new(transport.disk_threads(), metrics.clone());
        let control = DiskPool::new(1);

        let ServiceConf { store_registrations, max_registry_size, .. } = conf;
        let path = conf.state_dir.clone();
        let load = move || {
            let dir = StateDir::lock(&path)?;
            let store = store_registrations.then(|| dir.path());
            let registry = Registry::open(store, max_registry_size, tenants)?;
            let socket = admin::bind(dir.path()).map_err(|cause| StateError::Io { path, cause })?;
            Ok::<_, StateError>((dir, registry, socket))
        };
        let (state_dir, registry, socket) = control.run(load).await?;
        let (applications, executors) = registry.counts();
        tracing::info!(state_dir = ?state_dir.path(), roots = ?conf.roots, applications, executors, "loaded the registry");

        let confinement = Confinement {
            roots: conf.roots.clone(),
            state_dir: state_dir.path().into(),
            require_app_id: conf.require_app_id_in_path,
            verify_at_read: conf.verify_block_paths,
        };
        let spare_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
        let max_files = spare_files.min(conf.max_cached_files as u64) as usize;
        let disk = Disk { confinement, cache: Cache::new(max_files, conf.index_cache_size) };
        let shared =
            Arc::new(Shared { conf, registry, disk, control, metrics, servers: Mutex::default() });

        let mut tasks = JoinSet::new();
        tasks.spawn(admin::serve(socket, shared.clone()));
        tasks.spawn(upkeep::close_files(shared.clone()));
        if !shared.conf.expiry_grace.is_zero() {
            tasks.spawn(upkeep::expire_executors(shared.clone()));
        }
        let streams = Arc::new(OneForOneStreamManager::new(transport));
        Ok(Self { handler: BlockHandler { shared, streams }, tasks, _state_dir: state_dir })
    }

    /// What answers executors and reducers.
    pub fn handler(&self) -> BlockHandler {
        self.handler.clone()
    }

    /// Takes over a server, so that its connections show in the metrics and end with the service.
    pub fn adopt(&mut self, server: TransportServer) {
        self.handler.shared.servers.lock().push(server);
    }

    /// The metrics, in the OpenMetrics text format that Prometheus reads.
    pub fn metrics(&self) -> String {
        self.handler.shared.metrics_text()
    }

    /// Starts to answer `GET /metrics` and `GET /healthz` on `listener`.
    pub fn serve_metrics(&mut self, listener: TcpListener) {
        self.tasks.spawn(http::serve(listener, self.handler.shared.clone()));
    }

    /// Gives the requests that adopted servers have taken `grace` to finish, then stops, and
    /// releases the state so that another service can open it at once.
    ///
    /// Clients see their connections close, which they retry. No registration is lost if this is
    /// never called, or not awaited to its end.
    pub async fn shutdown(mut self, grace: Duration) {
        let draining: JoinSet<_> =
            self.take_servers().into_iter().map(|server| server.shutdown(grace)).collect();
        draining.join_all().await;
        self.tasks.shutdown().await;
        let shared = self.handler.shared.clone();
        self.handler.shared.control.run(move || shared.registry.close()).await;
    }

    fn take_servers(&self) -> Vec<TransportServer> {
        std::mem::take(&mut self.handler.shared.servers.lock())
    }
}

impl Drop for ShuffleService {
    fn drop(&mut self) {
        self.take_servers();
    }
}

impl Shared {
    fn metrics_text(&self) -> String {
        let (applications, executors) = self.registry.counts();
        self.metrics.applications.set(applications as i64);
        self.metrics.executors.set(executors as i64);
        self.metrics.cached_files.set(self.disk.cache.files() as i64);
        self.metrics.cache_bytes.set(self.disk.cache.size() as i64);
        let servers: Vec<_> = self.servers.lock().iter().map(TransportServer::stats).collect();
        self.metrics.copy_from(&servers);
        self.metrics.encode()
    }

    async fn end_application(self: &Arc<Self>, app_id: String) -> Result<usize, StateError> {
        let shared = self.clone();
        let end = move || {
            let executors = shared.registry.end(&app_id)?;
            tracing::info!(?app_id, executors, "ended an application");
            Ok(executors)
        };
        self.control.run(end).await
    }
}
