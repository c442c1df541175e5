//! TLS beneath the protocol.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::{ConfError, SparkConf};

/// The TLS settings of servers and clients.
#[derive(Clone, Debug)]
pub struct TlsConf(std::convert::Infallible);

impl TlsConf {
    /// Reads `spark.ssl.rpc.*`, and gives `None` if TLS is off.
    ///
    /// # Errors
    ///
    /// If the settings or their files cannot be used.
    pub fn from_spark(spark: &SparkConf) -> Result<Option<Self>, ConfError> {
        match spark.boolean("spark.ssl.rpc.enabled")? {
            Some(true) => Err(ConfError::new("spark.ssl.rpc.enabled", "TLS is not supported")),
            _ => Ok(None),
        }
    }

    /// Checks, before a server listens, that it has an identity.
    pub(crate) fn check_server(&self) -> Result<(), ConfError> {
        match self.0 {}
    }

    /// An error of kind `InvalidData` or `InvalidInput` is a failed handshake; any other is a lost
    /// connection.
    pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        _socket: S,
    ) -> io::Result<tokio_rustls::server::TlsStream<S>> {
        match self.0 {}
    }

    /// `host` is a name or an IP address, without brackets.
    pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        _host: &str,
        _socket: S,
    ) -> io::Result<tokio_rustls::client::TlsStream<S>> {
        match self.0 {}
    }
}
