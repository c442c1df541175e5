use bytes::Bytes;
use emberwire_protocol::Encodable;
use emberwire_protocol::auth::SaslMessage;
use proptest::prelude::*;
use serde_json::Value;

use super::digest::{Client, Offer, SaslCipher, Server, mime_base64};
use super::layer::{BlockDecrypter, BlockEncrypter, Keys};
use crate::direction::Direction;
use crate::error::AuthError;
use crate::secret::Secret;
use crate::vectors::{VECTORS, cases, decrypt, encrypt, pattern, seeded, text, unhex};

#[test]
fn passwords_match_spark() {
    for case in cases(&VECTORS["sasl_base64"]["cases"], 8) {
        let encoded = mime_base64(text(&case["input"]).as_bytes());
        assert_eq!(*encoded, text(&case["output"]).as_bytes());
    }
}

#[test]
fn client_matches_spark() {
    for case in ["auth", "auth-conf/3des", "auth-conf/rc4"].map(exchange) {
        let (client, token) = respond(case, text(&case["challenge_token"])).unwrap();
        assert_eq!(token, text(&case["response_token"]));
        for (body, expected) in [("", "request_1_body_hex"), (&token, "request_2_body_hex")] {
            let app_id = text(&case["app_id"]).to_owned();
            let message = SaslMessage { app_id, body: Bytes::from(body.to_owned()) };
            assert_eq!(message.to_bytes(), unhex(&case[expected]));
        }
        let session = client.finish(text(&case["final_token"]).as_bytes()).unwrap();
        assert_eq!(session.ha1[..], unhex(&case["ha1_hex"]));
    }
}

#[test]
fn server_matches_spark() {
    let spark = exchange("auth");
    let strong = text(&spark["challenge_token"]).replace(",des,rc4-56,rc4-40", "");
    assert_eq!(server(spark).challenge(), strong);

    for (name, cipher) in [
        ("auth", None),
        ("auth-conf/3des", Some(SaslCipher::TripleDes)),
        ("auth-conf/rc4", Some(SaslCipher::Rc4)),
    ] {
        let case = exchange(name);
        let response = text(&case["response_token"]).as_bytes();
        let (session, token) = server(case).verify(response, &secret(case)).unwrap();
        assert_eq!(token, text(&case["final_token"]));
        assert_eq!((session.ha1.to_vec(), session.cipher), (unhex(&case["ha1_hex"]), cipher));
    }
}

#[test]
fn weak_ciphers_are_refused_by_both_sides() {
    for cipher in ["des", "rc4-56", "rc4-40"] {
        let case = exchange(&format!("auth-conf/{cipher}"));
        let refusal = Some(AuthError::WeakCipher(cipher.to_owned()));
        assert_eq!(respond(case, text(&case["challenge_token"])).err(), refusal);
        let response = text(&case["response_token"]).as_bytes();
        assert_eq!(server(case).verify(response, &secret(case)).err(), refusal);
    }
}

#[test]
fn server_refuses_altered_responses() {
    let case = exchange("auth-conf/3des");
    for (from, to, error) in [
        ("response=a", "response=b", AuthError::WrongSecret),
        ("username=\"c", "username=\"d", AuthError::WrongSecret),
        ("qop=auth-conf", "qop=auth", AuthError::WrongSecret),
        ("qop=auth-conf", "qop=auth-int", AuthError::Unexpected("qop")),
        (",nonce=\"", ",nonce=\"x", AuthError::Unexpected("nonce")),
        ("nc=00000001", "nc=00000002", AuthError::Unexpected("nc")),
        ("realm=\"", "realm=\"x", AuthError::Unexpected("realm")),
        ("null/", "imap/", AuthError::Unexpected("digest-uri")),
        ("cipher=", "other=", AuthError::Missing("cipher")),
    ] {
        let response = text(&case["response_token"]).replace(from, to);
        assert_eq!(server(case).verify(response.as_bytes(), &secret(case)).err(), Some(error));
    }
}

#[test]
fn a_server_that_always_encrypts_takes_no_plain_response() {
    let case = exchange("auth");
    let server = Server { offer: Offer::Encrypted, ..server(case) };
    assert_eq!(respond(case, &server.challenge()).err(), Some(AuthError::EncryptionDemanded));
    let refused = server.verify(text(&case["response_token"]).as_bytes(), &secret(case));
    assert_eq!(refused.err(), Some(AuthError::EncryptionDemanded));
}

#[test]
fn client_accepts_no_downgrade_and_no_false_proof() {
    let case = exchange("auth-conf/3des");
    let challenge = text(&case["challenge_token"]);
    let downgraded = challenge.replace("auth-conf,", "");
    assert_eq!(respond(case, &downgraded).err(), Some(AuthError::EncryptionNotOffered));

    let reflected = format!("rspauth={}", text(&case["response"]));
    for (token, error) in
        [(&*reflected, AuthError::WrongSecret), ("", AuthError::Missing("rspauth"))]
    {
        let (client, _) = respond(case, challenge).unwrap();
        assert_eq!(client.finish(token.as_bytes()).err(), Some(error));
    }
}

#[test]
fn blocks_match_spark() {
    for (name, cipher) in [("auth-conf/3des", CIPHERS[0]), ("auth-conf/rc4", CIPHERS[1])] {
        let case = exchange(name);
        let ha1 = unhex(&case["ha1_hex"]).try_into().unwrap();
        for (direction, known) in [
            (Direction::ToServer, &case["client_to_server"]),
            (Direction::ToClient, &case["server_to_client"]),
        ] {
            let keys = Keys::derive(&ha1, direction);
            assert_eq!(keys.signing[..], unhex(&known["ki_hex"]));
            assert_eq!(keys.sealing[..], unhex(&known["kc_hex"]));
            if cipher == SaslCipher::TripleDes {
                let without_parity = unhex(&known["des_key_hex"]).into_iter().map(|b| b & 0xFE);
                assert!(without_parity.take(16).eq(*keys.des_key()));
            }
            let mut encrypter = BlockEncrypter::new(&keys, cipher, 65536);
            let mut decrypter = BlockDecrypter::new(&keys, cipher, 65536);
            for block in cases(&known["blocks"], 4) {
                let (plaintext, wire) = (unhex(&block["plaintext_hex"]), unhex(&block["wire_hex"]));
                assert_eq!(encrypt(&mut encrypter, &plaintext), wire);
                assert_eq!(decrypt(&mut decrypter, &wire, 1).0, plaintext);
            }
        }
    }
}

#[test]
fn any_flipped_bit_or_replay_gives_one_error() {
    for cipher in CIPHERS {
        let wire = encrypt(&mut pair(cipher, 100).0, &pattern(21));
        for bit in 64..wire.len() * 8 {
            let mut altered = wire.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            let (out, result) = decrypt(&mut pair(cipher, 100).1, &altered, 7);
            assert_eq!((out.len(), &*result.unwrap_err().to_string()), (0, CORRUPT));
        }
        let (out, result) = decrypt(&mut pair(cipher, 100).1, &wire.repeat(2), 1000);
        assert_eq!((out, &*result.unwrap_err().to_string()), (pattern(21), CORRUPT));
    }
}

#[test]
fn blocks_too_short_or_too_long_are_refused() {
    for cipher in CIPHERS {
        for length in 0..40_u64 {
            let wire = [&length.to_be_bytes()[..], &[0; 40]].concat();
            let error = decrypt(&mut pair(cipher, 100).1, &wire, 48).1.unwrap_err();
            assert_eq!(error.to_string(), CORRUPT);
        }
        let error = decrypt(&mut pair(cipher, 100).1, &200_u64.to_be_bytes(), 8).1.unwrap_err();
        assert_eq!(
            error.to_string(),
            "a SASL block of 200 bytes exceeds the limit of 100 \
             (spark.emberwire.sasl.maxInboundBlockSize)"
        );
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn blocks_keep_to_their_size_and_survive_any_reads(
        cipher in prop::sample::select(&CIPHERS[..]),
        len in 0..2000_usize,
        block in 1..300_usize,
        step in 1..500_usize,
    ) {
        let (mut encrypter, mut decrypter) = pair(cipher, block);
        let (out, result) = decrypt(&mut decrypter, &encrypt(&mut encrypter, &pattern(len)), step);
        result?;
        prop_assert_eq!(out, pattern(len));
    }
}

fn exchange(name: &str) -> &'static Value {
    cases(&VECTORS["sasl"], 6).iter().find(|case| case["name"] == name).unwrap()
}

fn secret(case: &Value) -> Secret {
    Secret::new(text(&case["secret"]))
}

fn server(case: &Value) -> Server {
    Server { nonce: text(&case["nonce"]).to_owned(), offer: Offer::Either }
}

fn respond(case: &Value, challenge: &str) -> Result<(Client, String), AuthError> {
    let encrypt = case["qop"] == "auth-conf";
    Client::respond(challenge.as_bytes(), &secret(case), encrypt, text(&case["cnonce"]))
}

fn pair(cipher: SaslCipher, block: usize) -> (BlockEncrypter, BlockDecrypter) {
    let keys = Keys::derive(&[7; 16], Direction::ToServer);
    (BlockEncrypter::new(&keys, cipher, block), BlockDecrypter::new(&keys, cipher, block))
}

const CIPHERS: [SaslCipher; 2] = [SaslCipher::TripleDes, SaslCipher::Rc4];
const CORRUPT: &str = "a SASL block failed its integrity check";
