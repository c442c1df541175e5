//! `AES/GCM/NoPadding`: a series of independent records, each under a key of its own.
//!
//! ```text
//! i64 total, itself included | u8 header length | salt | 7-byte nonce prefix | segment...
//! ```
//!
//! The salt is as long as the key. A segment is ciphertext and a 16-byte tag, 32 KiB in all unless
//! it is the record's last. Its nonce is the prefix, a `u32` index and a byte that marks the last.

use std::io;

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::error::Unspecified;
use bytes::{Buf, BufMut, BytesMut};
use emberwire_transport::bootstrap::{Decrypter, Encrypter};
use zeroize::Zeroizing;

use super::hkdf::hkdf;
use crate::error::{MISMATCH_HINT, invalid_data};
use crate::random::random;

pub(crate) struct GcmEncrypter {
    key: Zeroizing<Vec<u8>>,
}

impl GcmEncrypter {
    pub(crate) fn new(key: &[u8]) -> Self {
        Self { key: Zeroizing::new(key.to_vec()) }
    }

    /// Appends one record. `seed` is its salt followed by its nonce prefix.
    pub(super) fn seal(
        &self,
        plaintext: &[u8],
        seed: &[u8],
        out: &mut BytesMut,
    ) -> Result<(), Unspecified> {
        let pieces = plaintext.chunks(SEGMENT - TAG);
        let body = plaintext.len() + pieces.len() * TAG;
        let total = LENGTH + header_len(&self.key) + body;
        let mut record = Record::new(&self.key, seed, total as u64, body as u64)?;

        out.reserve(total);
        out.put_u64(total as u64);
        out.put_u8(header_len(&self.key) as u8);
        out.put_slice(seed);
        for piece in pieces {
            let start = out.len();
            out.resize(start + piece.len() + TAG, 0);
            let (ciphertext, tag) = out[start..].split_at_mut(piece.len());
            let nonce = record.advance();
            record.key.seal_out_of_place_scatter(
                nonce,
                Aad::empty(),
                piece,
                ciphertext,
                &[],
                tag,
            )?;
        }
        Ok(())
    }
}

impl Encrypter for GcmEncrypter {
    fn encrypt(&mut self, plaintext: &[u8], out: &mut BytesMut) -> io::Result<()> {
        for piece in plaintext.chunks(MAX_SENT_PLAINTEXT) {
            let seed = random::<{ 32 + PREFIX }>();
            self.seal(piece, &seed[..self.key.len() + PREFIX], out).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

/// Passes each segment on once its tag is checked, so a record's length costs no memory.
pub(crate) struct GcmDecrypter {
    key: Zeroizing<Vec<u8>>,
    record: Option<Record>,
}

impl GcmDecrypter {
    pub(crate) fn new(key: &[u8]) -> Self {
        Self { key: Zeroizing::new(key.to_vec()), record: None }
    }

    /// Takes a record's length and header from `input`, once both are there.
    fn begin(&self, input: &mut BytesMut) -> io::Result<Option<Record>> {
        let Some((total, rest)) = input.split_first_chunk() else { return Ok(None) };
        let total = u64::from_be_bytes(*total);
        let header = header_len(&self.key);
        let body = total
            .checked_sub((LENGTH + header) as u64)
            .filter(|body| {
                total <= MAX_TOTAL && !(1..TAG as u64).contains(&(body % SEGMENT as u64))
            })
            .ok_or_else(|| invalid_data(format!("no AES-GCM record can have {total} bytes")))?;
        let Some((&announced, rest)) = rest.split_first() else { return Ok(None) };
        if usize::from(announced) != header {
            return Err(invalid_data(format!(
                "an AES-GCM record has a header of {announced} bytes instead of {header}"
            )));
        }
        let Some(seed) = rest.get(..header - 1) else { return Ok(None) };
        let record = Record::new(&self.key, seed, total, body).map_err(io::Error::other)?;
        input.advance(LENGTH + header);
        Ok(Some(record))
    }
}

impl Decrypter for GcmDecrypter {
    fn decrypt(&mut self, input: &mut BytesMut, out: &mut BytesMut) -> io::Result<()> {
        loop {
            if self.record.is_none() {
                self.record = self.begin(input)?;
            }
            let Some(record) = &mut self.record else { return Ok(()) };
            // Spark sends records with no segment at all, for an empty file.
            while record.remaining > 0 {
                let Some(segment) = input.get(..record.segment_len()) else { return Ok(()) };
                record.open(segment, out)?;
                input.advance(segment.len());
            }
            self.record = None;
        }
    }

    fn mismatch_hint(&self) -> Option<&'static str> {
        Some(MISMATCH_HINT)
    }
}

/// A position in one record.
struct Record {
    key: LessSafeKey,
    prefix: [u8; PREFIX],
    index: u32,
    /// The bytes of the segments still to come, with their tags.
    remaining: u64,
}

impl Record {
    fn new(session_key: &[u8], seed: &[u8], total: u64, body: u64) -> Result<Self, Unspecified> {
        let (salt, &prefix) = seed.split_last_chunk().ok_or(Unspecified)?;
        let key = hkdf(session_key, salt, &total.to_be_bytes(), session_key.len())?;
        let algorithm = if key.len() == 16 { &AES_128_GCM } else { &AES_256_GCM };
        let key = LessSafeKey::new(UnboundKey::new(algorithm, &key)?);
        Ok(Self { key, prefix, index: 0, remaining: body })
    }

    fn segment_len(&self) -> usize {
        self.remaining.min(SEGMENT as u64) as usize
    }

    /// Steps over the next segment, and returns its nonce.
    fn advance(&mut self) -> Nonce {
        self.remaining -= self.segment_len() as u64;
        let mut nonce = [0; NONCE_LEN];
        let mut fields = &mut nonce[..];
        fields.put_slice(&self.prefix);
        fields.put_u32(self.index);
        fields.put_u8((self.remaining == 0).into());
        // Under `MAX_TOTAL`, it can wrap only after the last segment.
        self.index = self.index.wrapping_add(1);
        Nonce::assume_unique_for_key(nonce)
    }

    /// Appends the plaintext of the next segment, or nothing if it is not authentic.
    fn open(&mut self, segment: &[u8], out: &mut BytesMut) -> io::Result<()> {
        let forged = || invalid_data("an AES-GCM segment failed its integrity check");
        let (ciphertext, tag) = segment.split_last_chunk::<TAG>().ok_or_else(forged)?;
        let start = out.len();
        out.resize(start + ciphertext.len(), 0);
        let nonce = self.advance();
        self.key
            .open_separate_gather(nonce, Aad::empty(), ciphertext, tag, &mut out[start..])
            .map_err(|_| {
                out.truncate(start);
                forged()
            })
    }
}

fn header_len(key: &[u8]) -> usize {
    1 + key.len() + PREFIX
}

const LENGTH: usize = 8;
const PREFIX: usize = 7;
const TAG: usize = 16;
const SEGMENT: usize = 32 * 1024;
/// What 2^32 segments hold. It also shows up another cipher's bytes within the first eight.
const MAX_TOTAL: u64 = 1 << 47;
/// Spark cannot read a record of 2 GiB, and holds back up to this much of an unfinished one.
const MAX_SENT_PLAINTEXT: usize = 1024 * 1024;
