use std::sync::Arc;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use uuid::Uuid;

use crate::bootstrap::{ClientBootstrap, Handshake, ServerBootstrap};
use crate::conf::within;
use crate::connection::{Budget, Driver, Identity};
use crate::log::Warnings;
use crate::server::{self, Membership};
use crate::wire::{FramePool, Socket, Wire};
use crate::{
    DiskPool, Error, ErrorKind, RpcHandler, ToAddress, TransportClient, TransportClientFactory,
    TransportConf, TransportServer,
};

/// Settings, a handler and bootstraps, from which servers and clients are made.
///
/// The handler serves every connection, whichever end opened it. The context is cheap to clone, and
/// all that is made from it shares one memory budget and one [`DiskPool`]. Connections run as tasks
/// on the current tokio runtime, which needs its I/O and time drivers.
///
/// Dropping the future of any method here closes the socket or the stream that it was setting up.
#[derive(Clone)]
pub struct TransportContext {
    services: Arc<Services>,
    handler: Arc<dyn RpcHandler>,
    client_bootstraps: Vec<Arc<dyn ClientBootstrap>>,
    server_bootstraps: Vec<Arc<dyn ServerBootstrap>>,
    server_runtimes: Vec<Handle>,
}

/// What the connections of a context share.
pub(crate) struct Services {
    pub(crate) conf: TransportConf,
    pub(crate) disk: DiskPool,
    pub(crate) budget: Arc<Budget>,
    pub(crate) answer_frames: FramePool,
    pub(crate) warnings: Warnings,
}

impl TransportContext {
    /// A context with no bootstraps.
    pub fn new(conf: TransportConf, handler: impl RpcHandler) -> Self {
        let (disk, budget) = (DiskPool::new(conf.disk_threads()), Arc::new(Budget::new(&conf)));
        let (answer_frames, warnings) = (FramePool::default(), Warnings::default());
        Self {
            services: Arc::new(Services { conf, disk, budget, answer_frames, warnings }),
            handler: Arc::new(handler),
            client_bootstraps: Vec::new(),
            server_bootstraps: Vec::new(),
            server_runtimes: Vec::new(),
        }
    }

    /// Adds a bootstrap for the connections that this end opens.
    #[must_use]
    pub fn with_client_bootstrap(mut self, bootstrap: impl ClientBootstrap) -> Self {
        self.client_bootstraps.push(Arc::new(bootstrap));
        self
    }

    /// Adds a bootstrap for the connections that this end accepts.
    #[must_use]
    pub fn with_server_bootstrap(mut self, bootstrap: impl ServerBootstrap) -> Self {
        self.server_bootstraps.push(Arc::new(bootstrap));
        self
    }

    /// Makes servers deal the connections that they accept to `runtimes`, in turn, instead of
    /// running them on the runtime that listens. Each needs its I/O and time drivers, and must keep
    /// running for as long as the servers do.
    ///
    /// The threads of one runtime take turns to watch all its sockets, so a bulk transfer delays
    /// small requests even while other threads are idle. With one thread in each runtime, as in
    /// Netty's event loops, it delays only the connections that share its thread.
    #[must_use]
    pub fn with_server_runtimes(mut self, runtimes: impl IntoIterator<Item = Handle>) -> Self {
        self.server_runtimes = runtimes.into_iter().collect();
        self
    }

    /// The settings.
    pub fn conf(&self) -> &TransportConf {
        &self.services.conf
    }

    /// The bytes that accepted connections and their running handlers hold, as counted against
    /// [`max_server_bytes`](TransportConf::with_max_server_bytes).
    pub fn buffered_bytes(&self) -> usize {
        self.services.budget.used()
    }

    /// Starts a server on the first of the host's addresses that can be bound. Port 0 picks a free
    /// port.
    ///
    /// # Errors
    ///
    /// If the address is not valid or cannot be bound, or TLS is on without a server's identity.
    pub async fn bind(&self, address: impl ToAddress) -> io::Result<TransportServer> {
        let address = address.to_address()?;
        let listener = server::bind(&address, self.conf()).await.map_err(|cause| {
            Error::io(ErrorKind::InvalidInput, &address.to_string().into(), "cannot listen", &cause)
        })?;
        self.listen(listener)
    }

    /// Starts a server on a listener that the caller made.
    ///
    /// # Errors
    ///
    /// If the listener has no address, or TLS is on without a server's identity.
    pub fn listen(&self, listener: TcpListener) -> io::Result<TransportServer> {
        #[cfg(feature = "tls")]
        if let Some(tls) = self.conf().tls() {
            tls.check_server()
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        }
        TransportServer::start(self.clone(), listener)
    }

    /// A new factory, with pools of its own.
    pub fn client_factory(&self) -> TransportClientFactory {
        TransportClientFactory::new(self.clone())
    }

    /// Runs the client's side of a connection over any byte stream, such as a Unix socket or a pipe
    /// in memory. `peer` names the other end in errors, and is the host name for TLS.
    ///
    /// # Errors
    ///
    /// If TLS or a bootstrap fails.
    pub async fn connect_over(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: &str,
    ) -> Result<TransportClient, Error> {
        self.open(Socket::Other(Box::new(stream)), peer, peer.into()).await
    }

    /// Runs the server's side of a connection over any byte stream, and gives the client that the
    /// handler will see. The connection outlives that client.
    ///
    /// # Errors
    ///
    /// If TLS or a bootstrap fails.
    pub async fn accept_over(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: &str,
    ) -> Result<TransportClient, Error> {
        let handshake = self.accept(Socket::Other(Box::new(stream)), peer.into()).await?;
        let driver = Driver::new(handshake, true, None);
        let peer = driver.peer().clone();
        tokio::spawn(driver.run());
        Ok(peer)
    }

    pub(crate) fn services(&self) -> &Services {
        &self.services
    }

    /// Where a server runs its `nth` connection.
    pub(crate) fn server_runtime(&self, nth: u64) -> Handle {
        match (nth as usize).checked_rem(self.server_runtimes.len()) {
            Some(index) => self.server_runtimes[index].clone(),
            None => Handle::current(),
        }
    }

    /// Whether an accepted connection must do anything before it is served.
    pub(crate) fn has_handshake(&self) -> bool {
        self.uses_tls() || !self.server_bootstraps.is_empty()
    }

    /// Runs the client's handshake, and starts the connection.
    pub(crate) async fn open(
        &self,
        socket: Socket,
        host: &str,
        peer: Arc<str>,
    ) -> Result<TransportClient, Error> {
        let starting =
            within(self.conf().handshake_timeout(), self.start(socket, Some(host), peer.clone()));
        let mut handshake =
            starting.await.ok_or_else(|| self.services.handshake_timed_out(&peer))??;
        for bootstrap in &self.client_bootstraps {
            bootstrap.bootstrap(&mut handshake).await?;
        }
        let driver = Driver::new(handshake, false, None);
        let client = driver.peer().to_owner();
        tokio::spawn(driver.run());
        Ok(client)
    }

    /// Runs the server's handshake, all of it within the timeout.
    pub(crate) async fn accept(&self, socket: Socket, peer: Arc<str>) -> Result<Handshake, Error> {
        let handshaking = async {
            let mut handshake = self.start(socket, None, peer.clone()).await?;
            for bootstrap in &self.server_bootstraps {
                if let Err(error) = bootstrap.bootstrap(&mut handshake).await {
                    handshake.wire.linger().await;
                    return Err(error);
                }
            }
            Ok(handshake)
        };
        let handshake = within(self.conf().handshake_timeout(), handshaking).await;
        handshake.ok_or_else(|| self.services.handshake_timed_out(&peer))?
    }

    /// Sets up TLS, if it is on: as a client if there is a `host`.
    async fn start(
        &self,
        socket: Socket,
        host: Option<&str>,
        peer: Arc<str>,
    ) -> Result<Handshake, Error> {
        let peer_addr =
            if let Socket::Tcp(socket) = &socket { socket.peer_addr().ok() } else { None };
        let socket = Box::pin(self.secure(socket, host)).await.map_err(|cause| {
            let refused =
                matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput);
            let kind = if refused { ErrorKind::Handshake } else { ErrorKind::ConnectionLost };
            Error::io(kind, &peer, "TLS failed", &cause)
        })?;
        let identity = Identity {
            id: Uuid::new_v4(),
            peer,
            peer_addr,
            client_id: None,
            encrypted: self.uses_tls(),
        };
        let (handler, services) = (self.handler.clone(), self.services.clone());
        Ok(Handshake { wire: Wire::new(socket), identity, handler, services })
    }

    #[cfg(feature = "tls")]
    async fn secure(&self, socket: Socket, host: Option<&str>) -> io::Result<Socket> {
        Ok(match (self.conf().tls(), host) {
            (None, _) => socket,
            (Some(tls), Some(host)) => {
                Socket::Other(Box::new(tls.connect(host, socket.boxed()).await?))
            }
            (Some(tls), None) => Socket::Other(Box::new(tls.accept(socket.boxed()).await?)),
        })
    }

    #[cfg(not(feature = "tls"))]
    async fn secure(&self, socket: Socket, _host: Option<&str>) -> io::Result<Socket> {
        Ok(socket)
    }

    fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.conf().tls().is_some();
        #[cfg(not(feature = "tls"))]
        false
    }
}

impl Services {
    pub(crate) fn handshake_timed_out(&self, peer: &Arc<str>) -> Error {
        let limit = self.conf.handshake_timeout();
        let reason = format!("the handshake took over {limit:?} (spark.network.auth.rpcTimeout)");
        Error::new(ErrorKind::HandshakeTimedOut, peer, reason)
    }

    /// Counts and logs the end of a connection. Peers come and go, so a lost one is no warning.
    pub(crate) fn log_failure(&self, error: &Error, server: Option<&Membership>) {
        if let Some(server) = server {
            server.counters.connection_errors.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        }
        match error.kind() {
            ErrorKind::ConnectionLost => tracing::debug!("{error}"),
            _ => self.warnings.warn(error),
        }
    }
}

impl fmt::Debug for TransportContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransportContext").field("conf", self.conf()).finish_non_exhaustive()
    }
}
