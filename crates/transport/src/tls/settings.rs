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

pub(super) struct Settings<'a>(pub(super) &'a SparkConf);

impl<'a> Settings<'a> {
    /// A server's key and chain, with the setting that gave the key.
    pub(super) fn identity(&self) -> Result<Option<(Setting<'a>, Identity)>, ConfError> {
        if let Some((key, chain)) = self.pem_files() {
            let password = self.password("privateKeyPassword", "PRIVATE_KEY_PASSWORD");
            let identity = Identity {
                chain: chain.load(files::pem_certificates)?,
                key: key
                    .load(|path| files::pem_key(path, password.as_deref().map(String::as_str)))?,
            };
            return Ok(Some((key, identity)));
        }
        let Some(store) = self.get("keyStore") else { return Ok(None) };
        let password = self.password("keyStorePassword", "KEY_STORE_PASSWORD").unwrap_or_default();
        let identity = store.load(|path| files::store_identity(path, &password))?;
        Ok(Some((store, identity)))
    }

    /// What a client trusts.
    pub(super) fn trust(&self) -> Result<Option<Trust>, ConfError> {
        let store = self.get("trustStore").filter(|_| self.pem_files().is_none());
        let (certificates, source) = if let Some(store) = store {
            let password =
                self.password("trustStorePassword", "TRUST_STORE_PASSWORD").unwrap_or_default();
            (store.load(|path| files::store_certificates(path, &password))?, store)
        } else if let Some(chain) = self.get("certChain") {
            (chain.load(files::pem_certificates)?, chain)
        } else {
            return Ok(None);
        };
        Trust::new(certificates).map(Some).map_err(|error| source.unusable(error))
    }

    /// Starts either side's configuration, with the versions and cipher suites that are allowed.
    pub(super) fn builder<S: ConfigSide>(
        &self,
        start: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
    ) -> Result<ConfigBuilder<S, WantsVerifier>, ConfError> {
        let mut versions = match self.get("protocol") {
            None => vec![&TLS13, &TLS12],
            Some(oldest) if oldest.value.eq_ignore_ascii_case("TLSv1.2") => vec![&TLS13, &TLS12],
            Some(oldest) if oldest.value.eq_ignore_ascii_case("TLSv1.3") => vec![&TLS13],
            Some(other) => return Err(other.unusable("expected TLSv1.2 or TLSv1.3")),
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
            self.0.get(&key).map(|value| Setting { key, value })
        };
        under(OWN).or_else(|| under(INHERITED)).filter(|setting| !setting.value.is_empty())
    }

    fn password(&self, name: &str, variable: &str) -> Option<Zeroizing<String>> {
        let under = |prefix| self.0.get(&format!("{prefix}{name}")).map(str::to_owned);
        under(OWN)
            .or_else(|| env::var(format!("_SPARK_SSL_RPC_{variable}")).ok())
            .or_else(|| under(INHERITED))
            .map(Zeroizing::new)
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

    fn load<T>(&self, read: impl FnOnce(&str) -> Result<T, FileError>) -> Result<T, ConfError> {
        read(self.value).map_err(|error| self.unusable(error))
    }
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

pub(super) const ENABLED: &str = "spark.ssl.rpc.enabled";
pub(super) const VERIFY_CERTIFICATE: &str = "spark.emberwire.ssl.verifyCertificate";
pub(super) const VERIFY_HOST_NAME: &str = "spark.emberwire.ssl.verifyHostName";
const OWN: &str = "spark.ssl.rpc.";
const INHERITED: &str = "spark.ssl.";
