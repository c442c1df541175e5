//! The project's test vectors, as raw material for seeds.

use serde_json::Value;

pub(crate) const TRANSPORT: &str = include_str!("../../../protocol/schema/vectors/transport.json");
pub(crate) const AUTH: &str = include_str!("../../../protocol/schema/vectors/auth.json");
pub(crate) const SHUFFLE: &str = include_str!("../../../protocol/schema/vectors/shuffle.json");
/// Tokens, secrets and ciphertexts.
pub(crate) const CRYPTO: &str = include_str!("../../../auth/tests/data/auth.json");

/// Every string in `file` whose key is `key`, at any depth, alone or in an array.
pub(crate) fn texts(file: &str, key: &str) -> Vec<String> {
    fn collect(value: &Value, key: &str, wanted: bool, found: &mut Vec<String>) {
        match value {
            Value::String(text) if wanted => found.push(text.clone()),
            Value::Array(items) => items.iter().for_each(|item| collect(item, key, wanted, found)),
            Value::Object(map) => map.iter().for_each(|(k, v)| collect(v, key, k == key, found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    collect(&serde_json::from_str(file).expect("the vectors are JSON"), key, false, &mut found);
    assert!(!found.is_empty(), "no vector has a {key}");
    found
}

/// The same, for hexadecimal strings.
pub(crate) fn bytes(file: &str, key: &str) -> Vec<Vec<u8>> {
    texts(file, key).iter().map(|text| hex::decode(text).expect("it is hexadecimal")).collect()
}
