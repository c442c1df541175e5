//! Spark's settings, from a properties file and `--conf`.

mod properties;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};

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
        self.load_over(self.properties_file.as_deref()).map_err(exit::usage)
    }

    /// Like [`load`](Self::load), but with no file named it reads the one that Spark's daemons do.
    pub(crate) fn load_or_spark_defaults(&self) -> anyhow::Result<Settings> {
        let file = self.properties_file.clone().or_else(spark_defaults);
        self.load_over(file.as_deref()).map_err(exit::usage)
    }

    fn load_over(&self, file: Option<&Path>) -> anyhow::Result<Settings> {
        let mut values = file.map(properties::read).transpose()?.unwrap_or_default();
        for (index, pair) in self.pairs.iter().enumerate() {
            // The pair is not quoted, because it may be a secret.
            let (key, value) = pair
                .split_once('=')
                .with_context(|| format!("--conf number {} is not KEY=VALUE", index + 1))?;
            values.insert(key.trim().into(), value.into());
        }
        Ok(Settings { values, require_encryption: self.require_encryption })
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

/// The merged settings.
pub(crate) struct Settings {
    values: BTreeMap<String, String>,
    require_encryption: bool,
}

impl Settings {
    /// `spark.shuffle.io.serverThreads`, unless it is unset or 0.
    pub(crate) fn server_threads(&self) -> anyhow::Result<Option<usize>> {
        let Some(text) = self.values.get(SERVER_THREADS) else { return Ok(None) };
        let threads: usize =
            text.parse().map_err(|_| exit::usage(anyhow!("{SERVER_THREADS} is not a number")))?;
        Ok((threads > 0).then_some(threads))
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
