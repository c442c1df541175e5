//! A service that keeps a note for each application, and shows it to no other.
//!
//! Each application has its own secret, every connection is encrypted, and the server finishes
//! its answers before it stops.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use emberwire::auth::{
    AppSecrets, AuthClientBootstrap, AuthConf, AuthServerBootstrap, Cipher, EngineVersion, Secret,
};
use emberwire::{
    Bytes, Error, ErrorKind, HandlerError, NoOpRpcHandler, Payload, RpcHandler, StreamManager,
    TransportClient, TransportConf, TransportContext, TransportServer, async_trait,
};

#[derive(Default)]
struct Notes(Mutex<HashMap<String, Bytes>>);

#[async_trait]
impl RpcHandler for Notes {
    /// Replaces the caller's note.
    async fn receive(&self, peer: &TransportClient, note: Bytes) -> Result<Bytes, HandlerError> {
        let app_id = peer.client_id().ok_or("not authenticated")?;
        self.0.lock().expect("no holder panics").insert(app_id.to_owned(), note);
        Ok(Bytes::new())
    }

    fn stream_manager(&self) -> Option<&dyn StreamManager> {
        Some(self)
    }
}

impl StreamManager for Notes {
    fn authorize_stream(&self, peer: &TransportClient, app_id: &str) -> Result<(), HandlerError> {
        if peer.client_id() == Some(app_id) { Ok(()) } else { Err("not your note".into()) }
    }

    fn open_stream(&self, _: &TransportClient, app_id: &str) -> Result<Payload, HandlerError> {
        let notes = self.0.lock().expect("no holder panics");
        Ok(notes.get(app_id).ok_or("no note yet")?.clone().into())
    }
}

/// Both ends must agree on these. With the fallback, a client could choose SASL and plaintext.
fn auth_conf() -> AuthConf {
    AuthConf::default()
        .with_aes(true)
        .with_cipher(Cipher::AesGcm)
        .with_engine_version(EngineVersion::V2)
        .with_sasl_fallback(false)
}

async fn connect(
    server: &TransportServer,
    app_id: &str,
    secret: &str,
) -> Result<TransportClient, Error> {
    TransportContext::new(TransportConf::default(), NoOpRpcHandler)
        .with_client_bootstrap(AuthClientBootstrap::new(auth_conf(), app_id, Secret::new(secret)))
        .client_factory()
        .unmanaged_client(server.local_addr())
        .await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let secrets = AppSecrets::new();
    let server = TransportContext::new(TransportConf::default(), Notes::default())
        .with_server_bootstrap(AuthServerBootstrap::new(auth_conf(), secrets.clone()))
        .bind("127.0.0.1:0")
        .await?;

    // Applications come and go while the server runs. Real secrets must be long and random.
    secrets.insert("app-1", Secret::new("first secret"));
    secrets.insert("app-2", Secret::new("second secret"));

    let owner = connect(&server, "app-1", "first secret").await?;
    assert!(owner.is_encrypted());
    owner.send_rpc("for app-1 alone").await?;
    assert_eq!(owner.stream("app-1").await?.into_bytes().await?, "for app-1 alone");

    let other = connect(&server, "app-2", "second secret").await?;
    let refusal = other.stream("app-1").await.expect_err("the note is private");
    println!("another application: {refusal}");
    assert_eq!(refusal.kind(), ErrorKind::Remote);

    let refusal = connect(&server, "app-1", "second secret").await.expect_err("a wrong secret");
    println!("a wrong secret: {refusal}");
    assert_eq!(refusal.kind(), ErrorKind::Handshake);

    // A real service would wait for a signal first.
    let in_time = server.shutdown(Duration::from_secs(10)).await;
    assert!(in_time);
    Ok(())
}
