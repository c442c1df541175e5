//! Spark's settings, from a properties file and `--conf`.

mod properties;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;
use emberwire::auth::Security;
use emberwire::{
    Address, ConfError, NoOpRpcHandler, RpcHandler, SparkConf, TransportClient, TransportConf,
    TransportContext,
};

use crate::exit;

/// The flags of every subcommand that opens a connection.
#[derive(Clone, clap::Args)]
pub(crate) struct ConfArgs {
    /// A Spark setting; may be repeated, and wins over the properties file
    #[arg(long = "conf", value_name = "KEY=VALUE", help_heading = HEADING)]
    pairs: Vec<String>,

    /// A file of Spark settings, such as spark-defaults.conf
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    properties_file: Option<PathBuf>,

    /// Refuse any connection that would end up in plaintext
    #[arg(long, help_heading = HEADING)]
    require_encryption: bool,
}

impl ConfArgs {
    /// Reads the properties file, if one was named, and lays `--conf` over it.
    pub(crate) fn load(&self) -> anyhow::Result<Settings> {
        self.load_over(SparkConf::new(), self.properties_file.as_deref()).map_err(exit::usage)
    }

    /// Like [`load`](Self::load), but as Spark's shuffle service does: with no file named it reads
    /// `spark-defaults.conf`, and idle connections are closed by default.
    pub(crate) fn load_or_spark_defaults(&self) -> anyhow::Result<Settings> {
        let file = self.properties_file.clone().or_else(spark_defaults);
        let defaults = SparkConf::from_iter([("spark.emberwire.closeIdleConnections", "true")]);
        self.load_over(defaults, file.as_deref()).map_err(exit::usage)
    }

    fn load_over(&self, mut spark: SparkConf, file: Option<&Path>) -> anyhow::Result<Settings> {
        if let Some(file) = file {
            spark.extend(properties::read(file)?.iter());
        }
        for (index, pair) in self.pairs.iter().enumerate() {
            // The pair is not quoted, because it may be a secret.
            let (key, value) = pair
                .split_once('=')
                .with_context(|| format!("--conf number {} is not KEY=VALUE", index + 1))?;
            spark.set(key, value);
        }
        let transport = TransportConf::from_spark(&spark, "shuffle")?;
        Ok(Settings { spark, transport, require_encryption: self.require_encryption })
    }
}

impl std::fmt::Debug for ConfArgs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ConfArgs").field("file", &self.properties_file).finish_non_exhaustive()
    }
}

/// The flags of a client.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ClientArgs {
    #[command(flatten)]
    pub(crate) conf: ConfArgs,

    /// The application to authenticate as
    #[arg(long, value_name = "ID", default_value = "sparkSaslUser", help_heading = HEADING)]
    pub(crate) app_id: String,
}

impl ClientArgs {
    /// Loads the settings, and makes the context for this client.
    pub(crate) fn context(&self) -> anyhow::Result<TransportContext> {
        self.conf.load()?.client_context(&self.app_id)
    }

    /// Loads the settings, connects and authenticates.
    pub(crate) async fn connect(&self, address: &Address) -> anyhow::Result<TransportClient> {
        Ok(self.context()?.client_factory().unmanaged_client(address).await?)
    }
}

/// The merged settings. Every error that comes from them exits with code 2.
#[derive(Debug)]
pub(crate) struct Settings {
    spark: SparkConf,
    transport: TransportConf,
    require_encryption: bool,
}

impl Settings {
    pub(crate) fn spark(&self) -> &SparkConf {
        &self.spark
    }

    /// The transport's settings, for Spark's module `shuffle`.
    pub(crate) fn transport(&self) -> &TransportConf {
        &self.transport
    }

    /// A context with the TLS, authentication and encryption that the settings ask for.
    pub(crate) fn server_context(
        &self,
        handler: impl RpcHandler,
    ) -> anyhow::Result<TransportContext> {
        Ok(self.security()?.apply(TransportContext::new(self.transport.clone(), handler)))
    }

    /// The same with bootstraps that the caller has made from the settings.
    pub(crate) fn server_context_with(
        &self,
        handler: impl RpcHandler,
        security: Security,
    ) -> anyhow::Result<TransportContext> {
        Ok(self.tighten(security)?.apply(TransportContext::new(self.transport.clone(), handler)))
    }

    /// The same for an end that only sends requests.
    pub(crate) fn client_context(&self, app_id: &str) -> anyhow::Result<TransportContext> {
        if let Some(tls) = self.transport.tls() {
            tls.check_client().map_err(exit::usage)?;
        }
        let context = TransportContext::new(self.transport.clone(), NoOpRpcHandler);
        Ok(self.security()?.with_app_id(app_id).apply(context))
    }

    /// `spark.shuffle.io.serverThreads`, unless it is unset or 0.
    pub(crate) fn server_threads(&self) -> anyhow::Result<Option<usize>> {
        match self.spark.integer(SERVER_THREADS).map_err(exit::usage)? {
            None | Some(0) => Ok(None),
            Some(threads @ ..=MAX_THREADS) => Ok(Some(threads)),
            Some(threads) => Err(exit::usage(ConfError::new(
                SERVER_THREADS,
                format!("{threads} is over the limit of {MAX_THREADS}"),
            ))),
        }
    }

    fn security(&self) -> anyhow::Result<Security> {
        self.tighten(Security::from_spark(&self.spark).map_err(exit::usage)?)
    }

    fn tighten(&self, security: Security) -> anyhow::Result<Security> {
        match self.require_encryption {
            true => security.require_encryption().map_err(exit::usage),
            false => Ok(security),
        }
    }
}

/// `spark-defaults.conf` in `$SPARK_CONF_DIR`, else in `$SPARK_HOME/conf`, unless it is absent.
fn spark_defaults() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = folder("SPARK_CONF_DIR").or_else(|| Some(folder("SPARK_HOME")?.join("conf")))?;
    // A file that cannot be looked at may turn authentication on, so it is not skipped.
    Some(folder.join("spark-defaults.conf")).filter(|file| file.try_exists().unwrap_or(true))
}

const HEADING: &str = "Spark settings";
const SERVER_THREADS: &str = "spark.shuffle.io.serverThreads";
const MAX_THREADS: usize = 4096;
