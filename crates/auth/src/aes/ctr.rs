//! `AES/CTR/NoPadding`: one endless key stream per direction, with no framing and no integrity.

use std::io;

use aws_lc_rs::cipher::{
    AES_128, AES_256, EncryptionContext, StreamingEncryptingKey, UnboundCipherKey,
};
use aws_lc_rs::error::Unspecified;
use bytes::BytesMut;
use emberwire_transport::bootstrap::{Decrypter, Encrypter};

use crate::error::MISMATCH_HINT;

/// Either end of one direction: encrypting and decrypting are the same operation.
pub(crate) struct Ctr(StreamingEncryptingKey);

impl Ctr {
    pub(crate) fn new(key: &[u8], iv: &[u8]) -> Result<Self, Unspecified> {
        let key = UnboundCipherKey::new(if key.len() == 16 { &AES_128 } else { &AES_256 }, key)?;
        let iv = EncryptionContext::Iv128(iv.try_into()?);
        StreamingEncryptingKey::less_safe_ctr(key, iv).map(Self)
    }

    fn apply(&mut self, input: &[u8], out: &mut BytesMut) -> io::Result<()> {
        // The library wants room for a block more than it writes. Lending it that from `out` at
        // the very end could double a buffer that was sized exactly.
        let (bulk, tail) = input.split_at(input.len().saturating_sub(BLOCK));
        out.reserve(input.len());
        for piece in bulk.chunks(PIECE) {
            let start = out.len();
            out.resize(start + piece.len() + BLOCK, 0);
            self.0.update(piece, &mut out[start..]).map_err(io::Error::other)?;
            out.truncate(start + piece.len());
        }
        let mut last = [0; 2 * BLOCK];
        out.extend_from_slice(self.0.update(tail, &mut last).map_err(io::Error::other)?.written());
        Ok(())
    }
}

impl Encrypter for Ctr {
    fn encrypt(&mut self, plaintext: &[u8], out: &mut BytesMut) -> io::Result<()> {
        self.apply(plaintext, out)
    }
}

impl Decrypter for Ctr {
    fn decrypt(&mut self, input: &mut BytesMut, out: &mut BytesMut) -> io::Result<()> {
        self.apply(input, out)?;
        input.clear();
        Ok(())
    }

    fn mismatch_hint(&self) -> Option<&'static str> {
        Some(MISMATCH_HINT)
    }
}

const BLOCK: usize = 16;
/// Small enough that the zeroed output is still in the first-level cache when it is overwritten.
const PIECE: usize = 16 * 1024;
