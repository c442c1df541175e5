//! Looks up `spark.ssl.rpc.*` as Spark does, and loads what the keys point to.

use std::sync::Arc;
use std::{env, fmt};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, SupportedCipherSuite, WantsVerifier, WantsVersions};
use zeroize::Zeroizing;

use crate::spark_conf::{ConfError, SparkConf};
use crate::tls::files::{self, FileError, Identity};
use crate::tls::verify::Trust;

pub(super) struct Settings<'a> {
    pub(super) spark: &'a SparkConf,
    /// Whether a key that is unset falls back to the same name under `spark.ssl.`.
    pub(super) inherits: bool,
}

impl<'a> Settings<'a> {
    /// A server's key and chain, with the setting that gave the key.
    pub(super) fn identity(&self) -> Result<Option<(Setting<'a>, Identity)>, ConfError> {
        if let Some((key, chain)) = self.pem_files() {
            let password = self.password("privateKeyPassword", "PRIVATE_KEY_PASSWORD");
            let identity = Identity {
                chain: files::pem_certificates(chain.value).map_err(|e| chain.unusable(e))?,
                key: files::pem_key(key.value, password.text())
                    .map_err(|error| key.unusable(password.explain(error)))?,
            };
            return Ok(Some((key, identity)));
        }
        let Some(store) = self.get("keyStore") else { return Ok(None) };
        let password = self.password("keyStorePassword", "KEY_STORE_PASSWORD");
        let key_password = self.password("keyPassword", "KEY_PASSWORD");
        match files::store_identity(store.value, password.text(), key_password.text()) {
            Ok(identity) => Ok(Some((store, identity))),
            Err(error @ FileError::KeyPassword) => Err(store.unusable(key_password.explain(error))),
            Err(error) => Err(store.unusable(password.explain(error))),
        }
    }

    /// What a client trusts.
    pub(super) fn trust(&self) -> Result<Option<Trust>, ConfError> {
        let store = self.get("trustStore").filter(|_| self.pem_files().is_none());
        let (certificates, source) = if let Some(store) = store {
            let password = self.password("trustStorePassword", "TRUST_STORE_PASSWORD");
            let certificates = files::store_certificates(store.value, password.text());
            (certificates.map_err(|error| store.unusable(password.explain(error)))?, store)
        } else if let Some(chain) = self.get("certChain") {
            (files::pem_certificates(chain.value).map_err(|error| chain.unusable(error))?, chain)
        } else {
            return Ok(None);
        };
        Trust::new(certificates).map(Some).map_err(|error| source.unusable(error))
    }

    /// The error for a side that `lacks` a file, which may be set where it is not inherited from.
    pub(super) fn missing(&self, lacks: &str) -> ConfError {
        let mut keys = self.spark.iter().map(|(key, _)| key.strip_prefix(INHERITED));
        let files = ["keyStore", "trustStore", "privateKey", "certChain"];
        if !self.inherits && keys.any(|name| name.is_some_and(|name| files.contains(&name))) {
            let hint = format!("{INHERITED}* is inherited only while {PARENT_ENABLED} is true");
            return ConfError::new(ENABLED, format_args!("{lacks}; {hint}"));
        }
        ConfError::new(ENABLED, lacks)
    }

    /// Starts either side's configuration, with the versions and cipher suites that are allowed.
    pub(super) fn builder<S: ConfigSide>(
        &self,
        start: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
    ) -> Result<ConfigBuilder<S, WantsVerifier>, ConfError> {
        let mut versions = match self.get("protocol") {
            None => vec![&TLS13, &TLS12],
            Some(oldest) => match oldest.value.to_ascii_lowercase().as_str() {
                // Java's names for "any version".
                "tls" | "ssl" | "tlsv1.2" => vec![&TLS13, &TLS12],
                "tlsv1.3" => vec![&TLS13],
                _ => return Err(oldest.unusable("expected TLSv1.2 or TLSv1.3")),
            },
        };
        let mut provider = aws_lc_rs::default_provider();
        let suites = &mut provider.cipher_suites;
        suites.retain(|suite| versions.contains(&suite.version()));
        if let Some(enabled) = self.get("enabledAlgorithms") {
            let supported: Vec<_> = suites.iter().map(iana_name).collect();
            suites.retain(|suite| {
                enabled
                    .value
                    .split(',')
                    .any(|name| name.trim().eq_ignore_ascii_case(&iana_name(suite)))
            });
            if suites.is_empty() {
                return Err(
                    enabled.unusable(format_args!("expected one of {}", supported.join(", ")))
                );
            }
            versions.retain(|version| suites.iter().any(|suite| suite.version() == *version));
        }
        let builder = start(Arc::new(provider)).with_protocol_versions(&versions);
        builder.map_err(|error| ConfError::new(ENABLED, error))
    }

    /// The key and the chain, if both are set. The stores are then ignored.
    fn pem_files(&self) -> Option<(Setting<'a>, Setting<'a>)> {
        self.get("privateKey").zip(self.get("certChain"))
    }

    fn get(&self, name: &str) -> Option<Setting<'a>> {
        let under = |prefix| {
            let key = format!("{prefix}{name}");
            self.spark.get(&key).map(|value| Setting { key, value })
        };
        let inherited = || self.inherits.then(|| under(INHERITED))?;
        under(OWN).or_else(inherited).filter(|setting| !setting.value.is_empty())
    }

    fn password(&self, name: &str, variable: &str) -> Password {
        let variable = format!("_SPARK_SSL_RPC_{variable}");
        let from_key = |key: String| Some((self.spark.get(&key)?.to_owned(), key));
        // Spark asks Hadoop for every password but this one, and Hadoop has the `spark.hadoop.` keys.
        let asks_hadoop = name != "privateKeyPassword";
        let under = |prefix| {
            let in_hadoop =
                || asks_hadoop.then(|| from_key(format!("spark.hadoop.{prefix}{name}")))?;
            from_key(format!("{prefix}{name}")).or_else(in_hadoop)
        };
        let from_variable = || {
            let text = env::var(&variable).ok().filter(|text| !text.trim_ascii().is_empty())?;
            Some((text, variable.clone()))
        };
        let found = under(OWN)
            .or_else(from_variable)
            .or_else(|| self.inherits.then(|| under(INHERITED))?)
            .map(|(text, source)| (Zeroizing::new(text), source));
        Password { key: format!("{OWN}{name}"), variable, asks_hadoop, found }
    }
}

/// A password, and the places where it was looked for.
struct Password {
    key: String,
    variable: String,
    asks_hadoop: bool,
    /// Its text, and the key or variable that gave it.
    found: Option<(Zeroizing<String>, String)>,
}

impl Password {
    fn text(&self) -> Option<&str> {
        self.found.as_ref().map(|(text, _)| text.as_str())
    }

    /// Says what to change, if `error` is about a password.
    fn explain(&self, error: FileError) -> String {
        if !matches!(error, FileError::KeyPassword | FileError::StorePassword) {
            return error.to_string();
        }
        let Self { key, variable, .. } = self;
        let cause = match &self.found {
            Some((text, source)) if text.contains("${") => {
                format!("{source} may hold a reference to something that is not set")
            }
            Some((_, source)) => format!("the one tried is from {source}"),
            None if self.asks_hadoop => format!(
                "set it, or {variable}. Hadoop's credential providers are not read, so copy a \
                 password that is kept there"
            ),
            None => format!("set it, or {variable}"),
        };
        format!("{error}, and {key} is missing or wrong: {cause}")
    }
}

/// A value that is no secret, and the key under which it was found.
pub(super) struct Setting<'a> {
    key: String,
    value: &'a str,
}

impl Setting<'_> {
    pub(super) fn unusable(&self, reason: impl fmt::Display) -> ConfError {
        ConfError::new(&self.key, format_args!("cannot use {}: {reason}", self.value))
    }
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

pub(super) const ENABLED: &str = "spark.ssl.rpc.enabled";
pub(super) const PARENT_ENABLED: &str = "spark.ssl.enabled";
pub(super) const VERIFY_CERTIFICATE: &str = "spark.emberwire.ssl.verifyCertificate";
pub(super) const VERIFY_HOST_NAME: &str = "spark.emberwire.ssl.verifyHostName";
const OWN: &str = "spark.ssl.rpc.";
const INHERITED: &str = "spark.ssl.";
