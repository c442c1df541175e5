//! The blocks that carry a connection after SASL with `auth-conf`.
//!
//! ```text
//! i64 length, itself included | encrypted(message | padding | 10-byte MAC) | u16 1 | u32 sequence
//! ```
//!
//! Each direction has its own keys, and one cipher state that carries on from block to block.

use std::{array, io};

use bytes::{Buf, BufMut, BytesMut};
use cbc::cipher::{Array, BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use des::TdesEde2;
use emberwire_transport::bootstrap::{Decrypter, Encrypter};
use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use rc4::{Rc4, StreamCipher};
use subtle::{Choice, ConditionallySelectable, ConstantTimeEq, ConstantTimeGreater};
use zeroize::Zeroizing;

use super::digest::{SaslCipher, md5};
use crate::conf::MAX_INBOUND_BLOCK;
use crate::direction::Direction;
use crate::error::invalid_data;

pub(crate) struct BlockEncrypter {
    cipher: State<cbc::Encryptor<TdesEde2>>,
    signer: Signer,
    max_plaintext: usize,
}

impl BlockEncrypter {
    pub(crate) fn new(keys: &Keys, cipher: SaslCipher, max_plaintext: usize) -> Self {
        Self { cipher: State::new(keys, cipher), signer: Signer::new(keys), max_plaintext }
    }
}

impl Encrypter for BlockEncrypter {
    fn encrypt(&mut self, plaintext: &[u8], out: &mut BytesMut) -> io::Result<()> {
        for message in plaintext.chunks(self.max_plaintext) {
            let padding = match self.cipher {
                State::TripleDes(_) => DES_BLOCK - (message.len() + MAC) % DES_BLOCK,
                State::Rc4(_) => 0,
            };
            let length = LENGTH + message.len() + padding + MAC + TRAILER;
            let (mac, trailer) = self.signer.sign(message)?;

            out.reserve(length);
            out.put_u64(length as u64);
            let start = out.len();
            out.put_slice(message);
            out.put_bytes(padding as u8, padding);
            out.put_slice(&mac);
            let sealed = &mut out[start..];
            match &mut self.cipher {
                State::TripleDes(cbc) => cbc.encrypt_blocks(Array::slice_as_chunks_mut(sealed).0),
                State::Rc4(rc4) => rc4.apply_keystream(sealed),
            }
            out.put_slice(&trailer);
        }
        Ok(())
    }
}

pub(crate) struct BlockDecrypter {
    cipher: State<cbc::Decryptor<TdesEde2>>,
    signer: Signer,
    max_plaintext: usize,
}

impl BlockDecrypter {
    pub(crate) fn new(keys: &Keys, cipher: SaslCipher, max_plaintext: usize) -> Self {
        Self { cipher: State::new(keys, cipher), signer: Signer::new(keys), max_plaintext }
    }

    /// Decrypts `block`, which lacks its length, in place, and returns the message in it.
    ///
    /// Every fault gives the same error, and bad padding does not skip the MAC, so that neither
    /// the text nor the time tells a forger which check failed.
    fn open<'a>(&mut self, block: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let (sealed, trailer) = block.split_last_chunk_mut::<TRAILER>().ok_or_else(corrupt)?;
        match &mut self.cipher {
            State::TripleDes(cbc) => match Array::slice_as_chunks_mut(sealed) {
                (blocks, []) => cbc.decrypt_blocks(blocks),
                _ => return Err(corrupt()),
            },
            State::Rc4(rc4) => rc4.apply_keystream(sealed),
        }
        let (padded, mac) = sealed.split_last_chunk::<MAC>().ok_or_else(corrupt)?;
        let (message, well_padded) = match self.cipher {
            State::TripleDes(_) => unpad(padded),
            State::Rc4(_) => (padded, Choice::from(1)),
        };
        let (expected_mac, expected_trailer) = self.signer.sign(message)?;
        let intact = well_padded & mac.ct_eq(&expected_mac) & trailer.ct_eq(&expected_trailer);
        if intact.into() { Ok(message) } else { Err(corrupt()) }
    }
}

impl Decrypter for BlockDecrypter {
    fn decrypt(&mut self, input: &mut BytesMut, out: &mut BytesMut) -> io::Result<()> {
        let limit = self.max_plaintext;
        while let Some(length) = input.first_chunk().map(|bytes| u64::from_be_bytes(*bytes)) {
            if length > (limit + LENGTH + DES_BLOCK + MAC + TRAILER) as u64 {
                return Err(invalid_data(format!(
                    "a SASL block of {length} bytes exceeds the limit of {limit} \
                     ({MAX_INBOUND_BLOCK})"
                )));
            }
            let length = length as usize;
            let Some(block) = input.get_mut(..length) else { break };
            out.put_slice(self.open(block.get_mut(LENGTH..).ok_or_else(corrupt)?)?);
            input.advance(length);
        }
        Ok(())
    }
}

/// The keys of one direction.
pub(crate) struct Keys {
    pub(super) signing: Zeroizing<[u8; 16]>,
    pub(super) sealing: Zeroizing<[u8; 16]>,
}

impl Keys {
    pub(crate) fn derive(ha1: &[u8; 16], direction: Direction) -> Self {
        let name: &[u8] = match direction {
            Direction::ToServer => b"client-to-server",
            Direction::ToClient => b"server-to-client",
        };
        Self {
            signing: md5(&[ha1, b"Digest session key to ", name, b" signing key magic constant"]),
            sealing: md5(&[ha1, b"Digest H(A1) to ", name, b" sealing key magic constant"]),
        }
    }

    /// The first 112 bits of the sealing key, seven to a byte. DES ignores each byte's low bit.
    pub(super) fn des_key(&self) -> Zeroizing<[u8; 16]> {
        let bits = Zeroizing::new(u128::from_be_bytes(*self.sealing));
        Zeroizing::new(array::from_fn(|i| (*bits >> (120 - 7 * i)) as u8 & 0xFE))
    }
}

enum State<Cbc> {
    TripleDes(Cbc),
    Rc4(Box<Rc4>),
}

impl<Cbc: KeyIvInit> State<Cbc> {
    fn new(keys: &Keys, cipher: SaslCipher) -> Self {
        match cipher {
            SaslCipher::TripleDes => Self::TripleDes(
                Cbc::new_from_slices(&*keys.des_key(), &keys.sealing[8..])
                    .expect("two-key 3DES takes a 16-byte key and an 8-byte IV"),
            ),
            SaslCipher::Rc4 => Self::Rc4(Box::new(
                Rc4::new_from_slice(&*keys.sealing).expect("RC4 takes a 16-byte key"),
            )),
        }
    }
}

/// Numbers and authenticates the blocks of one direction.
struct Signer {
    hmac: Hmac<Md5>,
    sequence: u64,
}

impl Signer {
    fn new(keys: &Keys) -> Self {
        let hmac = Hmac::new_from_slice(&*keys.signing).expect("HMAC takes a key of any length");
        Self { hmac, sequence: 0 }
    }

    /// The MAC and the trailer of the next block.
    fn sign(&mut self, message: &[u8]) -> io::Result<([u8; MAC], [u8; TRAILER])> {
        // Wrapping around would let old blocks be replayed.
        let sequence @ [a, b, c, d] = u32::try_from(self.sequence)
            .map_err(|_| io::Error::other("the connection has used all SASL sequence numbers"))?
            .to_be_bytes();
        self.sequence += 1;
        let mac = self.hmac.clone().chain_update(sequence).chain_update(message).finalize();
        let mac = mac.into_bytes();
        Ok((array::from_fn(|i| mac[i]), [0, 1, a, b, c, d]))
    }
}

/// Strips the padding without branching on it. Bad padding is left on.
fn unpad(padded: &[u8]) -> (&[u8], Choice) {
    let count = padded.last().copied().unwrap_or(0);
    let most = padded.len().min(DES_BLOCK) as u8;
    let mut valid = count.ct_gt(&0) & !count.ct_gt(&most);
    for (from_end, byte) in (0..most).zip(padded.iter().rev()) {
        valid &= !count.ct_gt(&from_end) | byte.ct_eq(&count);
    }
    let count = u8::conditional_select(&0, &count, valid);
    (&padded[..padded.len() - usize::from(count)], valid)
}

fn corrupt() -> io::Error {
    invalid_data("a SASL block failed its integrity check")
}

const LENGTH: usize = 8;
const DES_BLOCK: usize = 8;
const MAC: usize = 10;
const TRAILER: usize = 6;
