//! Managing a running service, through a Unix socket in its state directory.
//!
//! A connection carries one request and one reply, each a JSON value that ends with its sender's
//! half of the connection. The socket's permissions are the only check: it is its owner's alone.

use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::{Shared, accept};

const SOCKET_NAME: &str = "admin.sock";
const MAX_REQUEST_SIZE: u64 = 64 << 10;
const DEADLINE: Duration = Duration::from_secs(30);

/// Lists and ends the applications of a service that runs on this host.
///
/// Only the service's own user and root can. Dropping a call's future is safe, though the service
/// may still carry the request out.
#[derive(Clone, Debug)]
pub struct AdminClient {
    state_dir: PathBuf,
}

/// What a service knows about an application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ApplicationSummary {
    /// The application's id.
    pub app_id: String,
    /// Its executors that have registered, whether or not they still run.
    pub executors: usize,
    /// Those of them whose directories were gone when the service last looked.
    pub expiring: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    ListApplications,
    EndApplication(String),
}

impl AdminClient {
    /// A client of the service with this [state directory](super::ServiceConf::state_dir).
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self { state_dir: state_dir.into() }
    }

    /// The registered applications, in the order of their ids.
    ///
    /// # Errors
    ///
    /// If no service runs there, this user may not manage it, or it takes over 30 s to answer.
    pub async fn applications(&self) -> io::Result<Vec<ApplicationSummary>> {
        self.call(&Request::ListApplications).await
    }

    /// Drops an application's registrations, and counts them. Its files stay.
    ///
    /// Executors register only once, so an application that still runs loses its map output.
    ///
    /// # Errors
    ///
    /// As for [`applications`](Self::applications), and if the registry cannot be written.
    pub async fn end_application(&self, app_id: &str) -> io::Result<usize> {
        self.call(&Request::EndApplication(app_id.into())).await
    }

    async fn call<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let exchange = async {
            let dir = File::open(&self.state_dir)?;
            let mut socket = UnixStream::connect(socket_path(&self.state_dir, &dir)).await?;
            send(&mut socket, request).await?;
            receive::<Result<T, String>>(&mut socket, u64::MAX).await?.map_err(io::Error::other)
        };
        tokio::time::timeout(DEADLINE, exchange).await?
    }
}

/// The caller holds the directory's lock, so a socket that is already there is a dead service's.
pub(super) fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    let dir = File::open(state_dir)?;
    let path = socket_path(state_dir, &dir);
    match fs::remove_file(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(super) async fn serve(listener: UnixListener, shared: Arc<Shared>) -> Infallible {
    let answer = |(socket, _)| {
        let answer = tokio::time::timeout(DEADLINE, answer(socket, shared.clone()));
        async {
            if let Ok(Err(error)) = answer.await {
                tracing::warn!(%error, "a request on the admin socket failed");
            }
        }
    };
    accept::serve(|| listener.accept(), answer).await
}

async fn answer(mut socket: UnixStream, shared: Arc<Shared>) -> io::Result<()> {
    // Someone else could have connected before the socket's permissions were set.
    if ![0, rustix::process::geteuid().as_raw()].contains(&socket.peer_cred()?.uid()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    match receive(&mut socket, MAX_REQUEST_SIZE).await? {
        Request::ListApplications => {
            send(&mut socket, &Ok::<_, String>(shared.registry.summaries())).await
        }
        Request::EndApplication(app_id) => {
            let ended = shared.end_application(app_id).await;
            send(&mut socket, &ended.map_err(|error| error.to_string())).await
        }
    }
}

async fn send(socket: &mut UnixStream, value: &impl Serialize) -> io::Result<()> {
    socket.write_all(&serde_json::to_vec(value)?).await?;
    socket.shutdown().await
}

async fn receive<T: DeserializeOwned>(socket: &mut UnixStream, limit: u64) -> io::Result<T> {
    let mut json = Vec::new();
    socket.take(limit).read_to_end(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}

/// A socket's path may have only about 100 bytes. Linux can reach any directory by a short one.
fn socket_path(state_dir: &Path, open: &File) -> PathBuf {
    if cfg!(target_os = "linux") {
        format!("/proc/self/fd/{}/{SOCKET_NAME}", open.as_raw_fd()).into()
    } else {
        state_dir.join(SOCKET_NAME)
    }
}
