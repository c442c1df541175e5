//! Builds rustls configurations from Spark's settings.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::server::NoServerSessionStorage;
use rustls::{ClientConfig, ServerConfig};

use crate::spark_conf::ConfError;
use crate::tls::settings::{Settings, VERIFY_CERTIFICATE, VERIFY_HOST_NAME};
use crate::tls::verify::Verifier;

pub(super) fn server(settings: &Settings<'_>) -> Result<Option<ServerConfig>, ConfError> {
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
    Ok(Some(config))
}

pub(super) fn client(settings: &Settings<'_>) -> Result<Option<ClientConfig>, ConfError> {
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
    Ok(Some(config))
}
