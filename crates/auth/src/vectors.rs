//! Known answers recorded from Spark, and what the unit tests share.

use std::io;
use std::sync::LazyLock;

use bytes::BytesMut;
use emberwire_transport::bootstrap::{Decrypter, Encrypter};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

pub(crate) static VECTORS: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../tests/data/auth.json")).unwrap());

/// The items of a list, which must be `count` so that no loop over them passes by being empty.
pub(crate) fn cases(list: &Value, count: usize) -> &[Value] {
    let cases = list.as_array().unwrap();
    assert_eq!(cases.len(), count);
    cases
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub(crate) fn unhex(value: &Value) -> Vec<u8> {
    hex::decode(text(value)).unwrap()
}

pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i % 251) as u8).collect()
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) fn encrypt(encrypter: &mut dyn Encrypter, plaintext: &[u8]) -> Vec<u8> {
    let mut out = BytesMut::new();
    encrypter.encrypt(plaintext, &mut out).unwrap();
    out.into()
}

/// Feeds `wire` in reads of `step` bytes. Returns what was passed on, even before an error.
pub(crate) fn decrypt(
    decrypter: &mut dyn Decrypter,
    wire: &[u8],
    step: usize,
) -> (Vec<u8>, io::Result<()>) {
    let (mut input, mut out) = (BytesMut::new(), BytesMut::new());
    let result = wire.chunks(step).try_for_each(|read| {
        input.extend_from_slice(read);
        decrypter.decrypt(&mut input, &mut out)
    });
    (out.into(), result)
}
