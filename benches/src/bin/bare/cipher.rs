//! The least that encryption costs: each piece in place, with no framing and no key derivation.

use anyhow::{anyhow, bail};
use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::error::Unspecified;

/// The plaintext of each piece.
pub(crate) const PIECE: usize = 128 << 10;

/// Its key and nonce are fixed, so it hides nothing.
pub(crate) enum Cipher {
    Ctr(EncryptingKey),
    Gcm(LessSafeKey),
}

impl Cipher {
    /// `kind` is a connection's first byte.
    pub(crate) fn new(kind: u8) -> anyhow::Result<Self> {
        let cipher = match kind {
            crate::CTR => UnboundCipherKey::new(&AES_128, &KEY)
                .and_then(|key| EncryptingKey::ctr(key).map(Self::Ctr)),
            crate::GCM => {
                UnboundKey::new(&AES_128_GCM, &KEY).map(|key| Self::Gcm(LessSafeKey::new(key)))
            }
            other => bail!("unknown request {other}"),
        };
        cipher.map_err(failed)
    }

    /// The size of a piece on the wire.
    pub(crate) fn sealed_len(&self) -> usize {
        match self {
            Self::Ctr(_) => PIECE,
            Self::Gcm(key) => PIECE + key.algorithm().tag_len(),
        }
    }

    pub(crate) fn seal(&self, piece: &mut [u8]) -> anyhow::Result<()> {
        let (text, tag) = piece.split_at_mut(PIECE);
        let sealed = match self {
            Self::Ctr(key) => {
                key.less_safe_encrypt(text, EncryptionContext::Iv128(KEY.into())).map(drop)
            }
            Self::Gcm(key) => key
                .seal_in_place_separate_tag(nonce(), Aad::empty(), text)
                .map(|made| tag.copy_from_slice(made.as_ref())),
        };
        sealed.map_err(failed)
    }

    pub(crate) fn open(&self, piece: &mut [u8]) -> anyhow::Result<()> {
        match self {
            Self::Ctr(_) => self.seal(piece),
            Self::Gcm(key) => {
                key.open_in_place(nonce(), Aad::empty(), piece).map(drop).map_err(failed)
            }
        }
    }
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn failed(_: Unspecified) -> anyhow::Error {
    anyhow!("the cipher failed")
}

const KEY: [u8; 16] = [7; 16];
