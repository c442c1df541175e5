//! Apache Spark's authentication and encryption, as bootstraps for [`emberwire_transport`].
//!
//! [`Security`] turns the settings that a cluster already has into bootstraps:
//!
//! ```
//! use emberwire_auth::Security;
//! use emberwire_transport::{NoOpRpcHandler, SparkConf, TransportConf, TransportContext};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let spark = SparkConf::from_iter([
//!     ("spark.authenticate", "true"),
//!     ("spark.authenticate.secret", "correct horse battery staple"),
//!     ("spark.network.crypto.enabled", "true"),
//! ]);
//! let conf = TransportConf::from_spark(&spark, "shuffle")?;
//! let context = TransportContext::new(conf, NoOpRpcHandler);
//! let context = Security::from_spark(&spark)?.with_app_id("app-1").apply(context);
//!
//! let server = context.bind("127.0.0.1:0").await?;
//! let client = context.client_factory().client(server.local_addr()).await?;
//! assert_eq!(client.client_id(), Some("app-1"));
//! # Ok(())
//! # }
//! ```
//!
//! Without Spark's keys, add an [`AuthClientBootstrap`] or an [`AuthServerBootstrap`] to the
//! context, with an [`AuthConf`] and a [`SecretKeyHolder`], and perhaps [`RequireEncryption`].
//!
//! | Handshake | Afterwards | Hides data | Detects changes |
//! |---|---|---|---|
//! | SASL DIGEST-MD5 | plaintext | no | no |
//! | SASL DIGEST-MD5 | 3DES or RC4, with HMAC-MD5 | weakly | yes |
//! | X25519 | [AES-CTR](Cipher::AesCtr) | yes | no |
//! | X25519 | [AES-GCM](Cipher::AesGcm) | yes | within a record |
//!
//! TLS is a feature of the transport. It combines with the first row only.

mod aes;
mod bootstrap;
mod conf;
mod direction;
mod error;
mod failure;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod random;
mod sasl;
mod secret;
mod security;
#[cfg(test)]
mod vectors;

pub use bootstrap::{AuthClientBootstrap, AuthServerBootstrap, RequireEncryption};
pub use conf::{AuthConf, Cipher, EngineVersion};
pub use secret::{Accepted, AppSecrets, Secret, SecretKeyHolder};
pub use security::Security;
