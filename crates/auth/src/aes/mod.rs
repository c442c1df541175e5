//! Spark's own authentication: one round trip, and then AES.

pub(crate) mod ctr;
pub(crate) mod engine;
pub(crate) mod gcm;
#[cfg(test)]
mod tests;

use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hkdf::{HKDF_SHA256, KeyType, Salt};
use emberwire_protocol::auth::AuthMessage;
use emberwire_protocol::{Decodable, Encodable};
use emberwire_transport::bootstrap::{Handshake, HandshakeRequest};
use zeroize::Zeroizing;

use self::ctr::Ctr;
use self::engine::{Engine, SessionKeys};
use self::gcm::{GcmDecrypter, GcmEncrypter};
use crate::bootstrap::Failure;
use crate::error::AuthError;
use crate::{AuthConf, Cipher, Direction, Secret, SecretKeyHolder};

pub(crate) async fn connect(
    handshake: &mut Handshake,
    conf: &AuthConf,
    app_id: &str,
    secret: &Secret,
) -> Result<(), Failure> {
    let engine = Engine::new(secret.clone(), conf.engine_version)?;
    let challenge = engine.challenge(app_id)?;
    let mut answer = handshake.send_rpc(challenge.to_bytes()).await?;
    let response = AuthMessage::decode(&mut answer).map_err(AuthError::Envelope)?;
    if response == challenge {
        return Err(AuthError::Echoed.into());
    }
    install(handshake, conf.cipher, &engine.finish(&challenge, &response)?, Direction::ToServer)
}

/// Returns the application that the client has proved to be.
pub(crate) async fn accept(
    handshake: &mut Handshake,
    conf: &AuthConf,
    secrets: &dyn SecretKeyHolder,
    request: HandshakeRequest,
    challenge: AuthMessage,
) -> Result<String, Failure> {
    let secret = secrets.secret_key(&challenge.app_id);
    let known = secret.is_some();
    match Engine::new(Secret::or_decoy(secret), conf.engine_version)?.respond(&challenge) {
        Ok((response, keys)) => {
            handshake.answer(request, response.to_bytes()).await?;
            install(handshake, conf.cipher, &keys, Direction::ToClient)?;
            Ok(challenge.app_id)
        }
        Err(cause) => {
            Err(Failure::refuse(handshake, request, cause.blame(&challenge.app_id, known)).await)
        }
    }
}

fn install(
    handshake: &mut Handshake,
    cipher: Cipher,
    keys: &SessionKeys,
    outbound: Direction,
) -> Result<(), Failure> {
    let key = &keys.key;
    let ctr = |direction| Ctr::new(key, keys.iv(direction)).map(Box::new).map_err(AuthError::from);
    Ok(match cipher {
        Cipher::AesCtr => handshake.set_cipher(ctr(outbound)?, ctr(outbound.reverse())?),
        Cipher::AesGcm => {
            handshake.set_cipher(Box::new(GcmEncrypter::new(key)), Box::new(GcmDecrypter::new(key)))
        }
    }?)
}

/// HKDF with SHA-256 (RFC 5869).
fn hkdf(
    secret: &[u8],
    salt: &[u8],
    info: &[u8],
    len: usize,
) -> Result<Zeroizing<Vec<u8>>, Unspecified> {
    struct Len(usize);

    impl KeyType for Len {
        fn len(&self) -> usize {
            self.0
        }
    }

    let mut key = Zeroizing::new(vec![0; len]);
    Salt::new(HKDF_SHA256, salt).extract(secret).expand(&[info], Len(len))?.fill(&mut key)?;
    Ok(key)
}

/// The handshake succeeds whatever these say, and then the first message is noise.
const MISMATCH_HINT: &str = "both ends must have the same spark.network.crypto.cipher and \
                             spark.network.crypto.authEngineVersion";
