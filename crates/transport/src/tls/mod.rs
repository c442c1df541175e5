//! TLS beneath the protocol, from Spark's `spark.ssl.rpc.*` settings.
//!
//! TLS starts at a connection's first byte. It proves who the server is, and never who the client
//! is: add an authentication bootstrap for that.

mod files;
mod settings;
mod verify;

use std::sync::Arc;
use std::{fmt, io};

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::{CertificateError, ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use self::settings::{ENABLED, Settings, VERIFY_CERTIFICATE, VERIFY_HOST_NAME};
use self::verify::Verifier;
use crate::{ConfError, SparkConf};

/// The TLS settings of servers and clients.
///
/// | Key under `spark.ssl.rpc.` | Meaning |
/// |---|---|
/// | `enabled` | Turns TLS on. |
/// | `privateKey`, `privateKeyPassword`, `certChain` | A server's identity, as PEM. |
/// | `keyStore`, `keyStorePassword` | Otherwise, its identity as PKCS#12. |
/// | `trustStore`, `trustStorePassword` | What clients trust, as PKCS#12. |
/// | `protocol` | The oldest version allowed: `TLSv1.2`, the default, or `TLSv1.3`. |
/// | `enabledAlgorithms` | Cipher suites by IANA name, separated by commas. |
///
/// Clients trust `certChain` instead if `privateKey` is set too, or if there is no `trustStore`.
///
/// As in Spark, a password may come from a variable such as `_SPARK_SSL_RPC_KEY_STORE_PASSWORD`,
/// and after that every key but `enabled` falls back to the same name under `spark.ssl.`.
///
/// Unlike Spark's, a client that has nothing to trust does not connect, unless
/// `spark.emberwire.ssl.verifyCertificate` is `false`. Like Spark's, it checks no host name, unless
/// `spark.emberwire.ssl.verifyHostName` is `true`.
#[derive(Clone)]
pub struct TlsConf {
    server: Option<TlsAcceptor>,
    client: Option<TlsConnector>,
}

impl TlsConf {
    /// Reads the settings and their files, once. Gives `None` if TLS is off.
    ///
    /// # Errors
    ///
    /// If a setting or a file cannot be used, or if they suit neither a server nor a client.
    pub fn from_spark(spark: &SparkConf) -> Result<Option<Self>, ConfError> {
        if spark.boolean(ENABLED)? != Some(true) {
            return Ok(None);
        }
        let settings = Settings(spark);
        let conf = Self { server: acceptor(&settings)?, client: connector(&settings)? };
        if conf.server.is_none() && conf.client.is_none() {
            return Err(ConfError::new(ENABLED, format_args!("{NO_IDENTITY}; {NO_TRUST}")));
        }
        Ok(Some(conf))
    }

    /// Checks that a server has an identity. Binding checks this too.
    ///
    /// # Errors
    ///
    /// If the settings suit only a client.
    pub fn check_server(&self) -> Result<(), ConfError> {
        self.acceptor().map(drop)
    }

    /// Checks that a client can tell which servers to trust. Connecting checks this too.
    ///
    /// # Errors
    ///
    /// If the settings suit only a server.
    pub fn check_client(&self) -> Result<(), ConfError> {
        self.connector().map(drop)
    }

    /// An error of kind `InvalidData` or `InvalidInput` is a failed handshake; any other is a lost
    /// connection.
    pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> io::Result<server::TlsStream<S>> {
        self.acceptor().map_err(invalid_input)?.accept(socket).await.map_err(explain)
    }

    /// `host` is a name or an IP address, without brackets.
    pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        socket: S,
    ) -> io::Result<client::TlsStream<S>> {
        // A link-local address may name an interface, which is no part of the peer's identity.
        let host = host.split_once('%').map_or(host, |(address, _zone)| address);
        let name = ServerName::try_from(host.to_owned()).map_err(invalid_input)?;
        self.connector().map_err(invalid_input)?.connect(name, socket).await.map_err(explain)
    }

    fn acceptor(&self) -> Result<&TlsAcceptor, ConfError> {
        self.server.as_ref().ok_or_else(|| ConfError::new(ENABLED, NO_IDENTITY))
    }

    fn connector(&self) -> Result<&TlsConnector, ConfError> {
        self.client.as_ref().ok_or_else(|| ConfError::new(ENABLED, NO_TRUST))
    }
}

impl fmt::Debug for TlsConf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsConf")
            .field("server", &self.server.is_some())
            .field("client", &self.client.is_some())
            .finish_non_exhaustive()
    }
}

fn acceptor(settings: &Settings<'_>) -> Result<Option<TlsAcceptor>, ConfError> {
    let Some((source, identity)) = settings.identity()? else { return Ok(None) };
    let mut config = settings
        .builder(ServerConfig::builder_with_provider)?
        .with_no_client_auth()
        .with_single_cert(identity.chain, identity.key)
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                source.unusable("the key does not belong to the first certificate of the chain")
            }
            rustls::Error::InvalidCertificate(cause) => {
                source.unusable(format_args!("its certificate is not valid X.509 v3: {cause}"))
            }
            error => source.unusable(error),
        })?;
    // Connections are few and long, and Spark's client never resumes a session.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Some(Arc::new(config).into()))
}

fn connector(settings: &Settings<'_>) -> Result<Option<TlsConnector>, ConfError> {
    let verify = settings.0.boolean(VERIFY_CERTIFICATE)?.unwrap_or(true);
    let check_host_name = settings.0.boolean(VERIFY_HOST_NAME)?.unwrap_or(false);
    let trust = if verify {
        let Some(trust) = settings.trust()? else { return Ok(None) };
        Some(trust)
    } else if check_host_name {
        let reason = format!("a name proves nothing while {VERIFY_CERTIFICATE} is false");
        return Err(ConfError::new(VERIFY_HOST_NAME, reason));
    } else {
        tracing::warn!("{VERIFY_CERTIFICATE} is false, so any server can pose as the right one");
        None
    };
    let builder = settings.builder(ClientConfig::builder_with_provider)?;
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { trust, check_host_name, algorithms }))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Some(Arc::new(config).into()))
}

/// Adds the settings to look at to the error of a failed handshake.
fn explain(error: io::Error) -> io::Error {
    use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};

    use rustls::Error::{InvalidCertificate, InvalidMessage, PeerIncompatible};

    let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(InvalidCertificate(CertificateError::NotValidForNameContext { .. })) => {
            "spark.emberwire.ssl.verifyHostName is on"
        }
        Some(InvalidCertificate(_)) => {
            "the server's certificate must be trusted by spark.ssl.rpc.certChain or trustStore"
        }
        Some(PeerIncompatible(_)) => "compare spark.ssl.rpc.protocol and enabledAlgorithms",
        Some(InvalidMessage(_)) => "the peer may have spark.ssl.rpc.enabled off",
        None if matches!(error.kind(), UnexpectedEof | ConnectionReset) => {
            "the peer may have spark.ssl.rpc.enabled off"
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error} ({advice})"))
}

fn invalid_input(error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, error)
}

const NO_IDENTITY: &str = "a server needs spark.ssl.rpc.privateKey and certChain, or keyStore";
const NO_TRUST: &str = "a client needs spark.ssl.rpc.certChain or trustStore, or else \
                        spark.emberwire.ssl.verifyCertificate=false to trust any server";
