//! A token means the same when written out again, a client's answer to any challenge convinces
//! only a server with its secret, and no made-up response convinces a server.

use emberwire_auth::Secret;
use emberwire_auth::internals::{parse_sasl_token, sasl_respond, sasl_verify};

use super::KIB;
use crate::{Target, vectors};

pub(super) const TARGET: Target = Target { name: "sasl-tokens", run, seeds, base_memory: 16 * KIB };

fn run(token: &[u8]) {
    let (secret, other) = (Secret::new("in no vector"), Secret::new("nor is this"));
    let directives = parse_sasl_token(token);
    let nonce = directives.iter().flatten().find(|(key, _)| key == "nonce").map(|(_, value)| value);
    let nonce = nonce.map_or("", String::as_str);

    assert!(!sasl_verify(nonce, token, &secret));
    for encrypt in [false, true] {
        let Some(response) = sasl_respond(token, &secret, encrypt) else { continue };
        // Quoting can double the nonce, and so take a response past its limit.
        assert_eq!(sasl_verify(nonce, response.as_bytes(), &secret), response.len() <= MAX_TOKEN);
        assert!(!sasl_verify(nonce, response.as_bytes(), &other));
    }

    let Some(directives) = directives else { return };
    let mut rewritten = String::new();
    for (key, value) in &directives {
        rewritten += &format!("{key}=\"{}\",", value.replace('\\', "\\\\").replace('"', "\\\""));
    }
    let expected = (rewritten.len() <= MAX_TOKEN).then_some(directives);
    assert_eq!(parse_sasl_token(rewritten.as_bytes()), expected);
}

fn seeds() -> Vec<Vec<u8>> {
    let keys = ["challenge_token", "response_token", "final_token"].into_iter();
    keys.flat_map(|key| vectors::texts(vectors::CRYPTO, key)).map(String::into_bytes).collect()
}

/// RFC 2831's limit on a response.
const MAX_TOKEN: usize = 4096;
