//! The asking end of the admin socket.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::channel::Channel;
use super::protocol::{Ended, Request, SecretChange};
use super::report::{Look, ServiceStatus};
use crate::service::application::ApplicationSummary;
use crate::service::conf::ServiceConf;
use crate::service::store::socket_path;

const DEADLINE: Duration = Duration::from_secs(30);

/// Manages the applications of a service that runs on this host.
///
/// Only the service's own user and root can. Dropping a call's future is safe, though the service
/// may still carry the request out.
#[derive(Clone, Debug)]
pub struct AdminClient {
    state_dirs: Vec<PathBuf>,
}

impl AdminClient {
    /// A client of the service with this [state directory](ServiceConf::state_dir).
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self { state_dirs: vec![state_dir.into()] }
    }

    /// A client of the service with these settings, in whichever root it has settled.
    pub fn for_service(conf: &ServiceConf) -> Self {
        Self { state_dirs: conf.state_dirs() }
    }

    /// The known applications, in the order of their ids.
    ///
    /// # Errors
    ///
    /// If no service runs there, this user may not manage it, or it takes over 30 s to answer.
    pub async fn applications(&self) -> io::Result<Vec<ApplicationSummary>> {
        self.call(&Request::ListApplications).await
    }

    /// The service's health, disks and applications.
    ///
    /// # Errors
    ///
    /// As for [`applications`](Self::applications). A service of release 0.1.0 makes it
    /// [`Unsupported`](ErrorKind::Unsupported).
    pub async fn status(&self, look: Look) -> io::Result<ServiceStatus> {
        self.call(&Request::Status(look)).await
    }

    /// The service's metrics, in the OpenMetrics text format.
    ///
    /// # Errors
    ///
    /// As for [`status`](Self::status).
    pub async fn metrics(&self) -> io::Result<String> {
        self.call(&Request::Metrics).await
    }

    /// Drops an application's registrations and secrets, and counts the former. Its files stay.
    ///
    /// Executors register only once, so an application that still runs loses its map output.
    ///
    /// # Errors
    ///
    /// As for [`applications`](Self::applications).
    pub async fn end_application(&self, app_id: &str) -> io::Result<usize> {
        self.call(&Request::EndApplication(app_id.into())).await
    }

    /// Ends an application, and gives `None` if the service does not know it.
    ///
    /// With `delete_files`, its registered directories are deleted too, however long that takes.
    /// One is kept if it is a root, holds the service's state, overlaps another application's or is
    /// a mount point. No link is followed, and no mount entered.
    ///
    /// # Errors
    ///
    /// As for [`applications`](Self::applications). It is [`Unsupported`](ErrorKind::Unsupported)
    /// to ask a service of release 0.1.0 to delete files.
    pub async fn end(&self, app_id: &str, delete_files: bool) -> io::Result<Option<Ended>> {
        match self.call(&Request::End { app_id: app_id.into(), delete_files }).await {
            Err(error) if error.kind() == ErrorKind::Unsupported && !delete_files => {
                let executors = self.end_application(app_id).await?;
                Ok((executors > 0).then(|| Ended { executors, ..Ended::default() }))
            }
            ended => ended,
        }
    }

    /// Does what [`ShuffleService::set_secret`](crate::ShuffleService::set_secret) does.
    ///
    /// # Errors
    ///
    /// As for that, and as for [`applications`](Self::applications).
    pub async fn set_secret(&self, change: SecretChange) -> io::Result<bool> {
        self.call(&Request::SetSecret(change)).await
    }

    pub(in crate::service) async fn call<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> io::Result<T> {
        let json = request.to_json();
        let exchange = async {
            let mut channel = self.connect().await?;
            channel.send(&json).await?;
            channel.finish().await?;
            channel.receive::<Result<T, String>>(u64::MAX).await?.map_err(io::Error::other)
        };
        let outcome = match request {
            Request::End { delete_files: true, .. } => exchange.await,
            _ => timeout(DEADLINE, exchange).await?,
        };
        match outcome {
            // A service that has crashed hangs up too, but does not go on to answer version 1.
            Err(error)
                if error.kind() == ErrorKind::UnexpectedEof
                    && json.get("version").is_some()
                    && Box::pin(self.applications()).await.is_ok() =>
            {
                let reason = "the running service is of release 0.1.0, which cannot do this";
                Err(io::Error::new(ErrorKind::Unsupported, reason))
            }
            outcome => outcome,
        }
    }

    /// Connects to the first directory in which a service listens.
    pub(in crate::service) async fn connect(&self) -> io::Result<Channel> {
        let dirs = self.state_dirs.clone();
        let first = move || {
            let mut result = connect_in(&dirs[0]);
            for dir in &dirs[1..] {
                result = result.or_else(|error| connect_in(dir).map_err(|_| error));
            }
            result
        };
        let socket = spawn_blocking(first).await??;
        socket.set_nonblocking(true)?;
        Ok(Channel::new(socket.try_into()?))
    }
}

/// Whether this error of [`AdminClient`] means that no service runs.
pub(in crate::service) fn is_absence(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionRefused, NotADirectory, NotFound};

    matches!(error.kind(), NotFound | NotADirectory | ConnectionRefused)
}

/// Roots are often open to all, so the socket may be a stranger's, who must be sent no secret.
fn connect_in(dir: &Path) -> io::Result<UnixStream> {
    let open = File::open(dir)?;
    let (owner, user) = (open.metadata()?.uid(), rustix::process::geteuid());
    if !user.is_root() && owner != user.as_raw() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    UnixStream::connect(socket_path(dir, &open))
}
