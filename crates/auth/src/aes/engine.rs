//! Spark's key exchange: ephemeral X25519 keys, each sealed with the shared secret. It does no I/O.

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use bytes::Bytes;
use emberwire_protocol::Encodable;
use emberwire_protocol::auth::AuthMessage;
use zeroize::Zeroizing;

use super::hkdf::hkdf;
use crate::conf::EngineVersion;
use crate::direction::Direction;
use crate::error::AuthError;
use crate::random::random;
use crate::secret::Secret;

/// One side of one exchange.
pub(crate) struct Engine {
    pub(super) private_key: PrivateKey,
    pub(super) salt: [u8; 16],
    pub(super) nonce: [u8; NONCE_LEN],
    pub(super) secret: Secret,
    pub(super) version: EngineVersion,
}

impl Engine {
    pub(crate) fn new(secret: Secret, version: EngineVersion) -> Result<Self, AuthError> {
        let private_key = PrivateKey::generate(&X25519)?;
        Ok(Self { private_key, salt: random(), nonce: random(), secret, version })
    }

    /// The client's first step.
    pub(crate) fn challenge(&self, app_id: &str) -> Result<AuthMessage, AuthError> {
        self.seal(app_id, &[])
    }

    /// The server's only step.
    pub(crate) fn respond(
        self,
        challenge: &AuthMessage,
    ) -> Result<(AuthMessage, SessionKeys), AuthError> {
        let client_key = self.open(challenge, &[])?;
        let response = self.seal(&challenge.app_id, &challenge.to_bytes())?;
        let keys = self.derive(&client_key, challenge, &response)?;
        Ok((response, keys))
    }

    /// The client's last step.
    pub(crate) fn finish(
        self,
        challenge: &AuthMessage,
        response: &AuthMessage,
    ) -> Result<SessionKeys, AuthError> {
        if response.app_id != challenge.app_id {
            return Err(AuthError::OtherApp(response.app_id.clone()));
        }
        let server_key = self.open(response, &challenge.to_bytes())?;
        self.derive(&server_key, challenge, response)
    }

    fn seal(&self, app_id: &str, transcript: &[u8]) -> Result<AuthMessage, AuthError> {
        let (key, aad) = self.sealing_key(app_id, &self.salt, transcript)?;
        let mut sealed = self.private_key.compute_public_key()?.as_ref().to_vec();
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(self.nonce), aad, &mut sealed)?;
        Ok(AuthMessage {
            app_id: app_id.to_owned(),
            salt: Bytes::copy_from_slice(&self.salt),
            ciphertext: [&self.nonce[..], &sealed].concat().into(),
        })
    }

    /// The peer's public key, if it was sealed with our secret.
    fn open(&self, message: &AuthMessage, transcript: &[u8]) -> Result<Vec<u8>, AuthError> {
        let (nonce, sealed) = message.ciphertext.split_first_chunk().ok_or(AuthError::PublicKey)?;
        let (key, aad) = self.sealing_key(&message.app_id, &message.salt, transcript)?;
        key.open_in_place(Nonce::assume_unique_for_key(*nonce), aad, &mut sealed.to_vec())
            .map(|public_key| public_key.to_vec())
            .map_err(|_| AuthError::WrongSecret)
    }

    fn sealing_key(
        &self,
        app_id: &str,
        salt: &[u8],
        transcript: &[u8],
    ) -> Result<(LessSafeKey, Aad<Vec<u8>>), AuthError> {
        let aad = [app_id.as_bytes(), salt, transcript].concat();
        let key = hkdf(self.secret.as_bytes(), salt, &aad, 16)?;
        Ok((LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key)?), Aad::from(aad)))
    }

    fn derive(
        &self,
        peer_key: &[u8],
        challenge: &AuthMessage,
        response: &AuthMessage,
    ) -> Result<SessionKeys, AuthError> {
        let transcript = [challenge.to_bytes(), response.to_bytes()].concat();
        let peer_key = UnparsedPublicKey::new(&X25519, peer_key);
        // The library refuses the keys of small order, for which the result would be all zeros.
        agreement::agree(&self.private_key, peer_key, AuthError::PublicKey, |shared| {
            let expand = |label: &str| hkdf(shared, &transcript, label.as_bytes(), 16);
            Ok(SessionKeys {
                key: match self.version {
                    EngineVersion::V1 => Zeroizing::new(shared.to_vec()),
                    EngineVersion::V2 => expand("derivedKey")?,
                },
                iv_to_server: expand("outputIv")?,
                iv_to_client: expand("inputIv")?,
            })
        })
    }
}

/// What a successful exchange agrees on.
pub(crate) struct SessionKeys {
    /// For both directions: 32 bytes in version 1, and 16 in version 2.
    pub(crate) key: Zeroizing<Vec<u8>>,
    iv_to_server: Zeroizing<Vec<u8>>,
    iv_to_client: Zeroizing<Vec<u8>>,
}

impl SessionKeys {
    /// The first counter block of AES-CTR.
    pub(crate) fn iv(&self, direction: Direction) -> &[u8] {
        match direction {
            Direction::ToServer => &self.iv_to_server,
            Direction::ToClient => &self.iv_to_client,
        }
    }
}
