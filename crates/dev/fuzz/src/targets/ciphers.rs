//! A decrypter gives back what was encrypted, however it is cut. One with integrity checks gives
//! out nothing else, whether the ciphertext is altered or made up.

use bytes::BytesMut;
use emberwire_auth::internals::Suite;

use super::KIB;
use crate::input::{choices, pieces};
use crate::{Target, vectors};

pub(super) const CTR: Target = Target {
    name: "aes-ctr",
    run: |input| run([Suite::Aes128Ctr, Suite::Aes256Ctr], input),
    seeds: || seeds("ciphertext_hex"),
    base_memory: MEMORY,
};

pub(super) const GCM: Target = Target {
    name: "aes-gcm",
    run: |input| run([Suite::Aes128Gcm, Suite::Aes256Gcm], input),
    seeds: || seeds("record_hex"),
    base_memory: MEMORY,
};

pub(super) const SASL: Target = Target {
    name: "sasl-blocks",
    run: |input| run([Suite::SaslTripleDes, Suite::SaslRc4], input),
    seeds: || seeds("wire_hex"),
    base_memory: MEMORY,
};

fn run(suites: [Suite; 2], input: &[u8]) {
    let ([suite, filler, write_size, flip], rest) = choices(input);
    let (read_sizes, rest) = choices(rest);
    let (flip_at, data) = choices(rest);
    let suite = suites[usize::from(suite % 2)];

    // As ciphertext. The seeds are well formed, but under other keys.
    let made_up = decrypt(suite, pieces(data, read_sizes));
    assert_eq!(made_up, decrypt(suite, [data]));
    assert_eq!(made_up.0.len(), if suite.detects_changes() { 0 } else { data.len() });

    // As plaintext. Now and then filler takes it past the end of a segment or a block.
    let filler = usize::from(filler.wrapping_sub(WITH_FILLER));
    let filler = vec![0; [32_700, 65_500].get(filler).copied().unwrap_or(0)];
    let plaintext = [data, &filler].concat();
    let (mut encrypter, mut wire) = (suite.pair().0, BytesMut::new());
    for piece in pieces(&plaintext, [write_size, if filler.is_empty() { 100 } else { 0 }]) {
        encrypter.encrypt(piece, &mut wire).unwrap();
    }
    assert_eq!(decrypt(suite, pieces(&wire, read_sizes)), (plaintext[..].into(), false));

    if suite.detects_changes() && flip != 0 && !wire.is_empty() {
        let at = u32::from_le_bytes(flip_at) as usize % wire.len();
        wire[at] ^= flip;
        let (released, _) = decrypt(suite, [&wire[..]]);
        assert!(released.len() < plaintext.len() && plaintext.starts_with(&released));
    }
}

/// The plaintext, and whether an error ended it.
fn decrypt<'a>(suite: Suite, pieces: impl IntoIterator<Item = &'a [u8]>) -> (BytesMut, bool) {
    let (mut decrypter, mut input, mut out) = (suite.pair().1, BytesMut::new(), BytesMut::new());
    let failed = pieces.into_iter().any(|piece| {
        input.extend_from_slice(piece);
        decrypter.decrypt(&mut input, &mut out).is_err()
    });
    (out, failed)
}

fn seeds(key: &str) -> Vec<Vec<u8>> {
    let seed = |(i, wire): (u8, Vec<u8>)| {
        [vec![i, WITH_FILLER.wrapping_add(i / 2), 7, 1, 1, 200, i, 0, 0, 0], wire].concat()
    };
    (0..).zip(vectors::bytes(vectors::CRYPTO, key)).map(seed).collect()
}

/// This choice and the next add filler, which is slow. Mutations favour 0 and 1, and rarely give it.
const WITH_FILLER: u8 = 0xa1;

/// Room for the filler as plaintext and as ciphertext, in buffers that double.
const MEMORY: u64 = 1024 * KIB;
