//! What each end learns of the other through TLS.

use std::sync::Arc;

use emberwire_faults::{PIPE, Probe, caller};
use emberwire_transport::TransportConf;
use emberwire_transport::tls::TlsConf;
use emberwire_transport::tls::rustls::crypto::aws_lc_rs::default_provider;
use emberwire_transport::tls::rustls::pki_types::PrivateKeyDer;
use emberwire_transport::tls::rustls::server::WebPkiClientVerifier;
use emberwire_transport::tls::rustls::{ClientConfig, RootCertStore, ServerConfig};

#[tokio::test]
async fn each_end_sees_the_others_certificate() {
    let [(server, server_key, server_root), (client, client_key, client_root)] =
        ["server", "client"].map(|name| {
            let made = rcgen::generate_simple_self_signed([name.into()]).unwrap();
            let mut root = RootCertStore::empty();
            root.add(made.cert.der().clone()).unwrap();
            let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
            (made.cert.der().clone(), key, root)
        });
    let provider = Arc::new(default_provider());
    let verifier =
        WebPkiClientVerifier::builder_with_provider(client_root.into(), provider.clone());
    let verifier = verifier.build().unwrap();
    let accepting = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier);
    let accepting = accepting.with_single_cert(vec![server.clone()], server_key).unwrap();
    let connecting = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(server_root);
    let connecting = connecting.with_client_auth_cert(vec![client.clone()], client_key).unwrap();

    let conf = |tls| TransportConf::default().with_tls(tls);
    let accepting = Probe::context(conf(TlsConf::from_server_config(accepting))).1;
    let connecting = caller(conf(TlsConf::from_client_config(connecting)));
    let (near, far) = tokio::io::duplex(PIPE);
    let ends = tokio::try_join!(
        connecting.connect_over(near, "server"),
        accepting.accept_over(far, "client")
    );
    let (opened, accepted) = ends.unwrap();
    assert_eq!(opened.peer_certificates(), [&server[..]]);
    assert_eq!(accepted.peer_certificates(), [&client[..]]);
}
