use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{PrivateKey, X25519};
use aws_lc_rs::digest::{SHA256, digest};
use bytes::BytesMut;
use emberwire_protocol::auth::AuthMessage;
use emberwire_protocol::{Decodable, Encodable};
use emberwire_transport::bootstrap::Decrypter;
use proptest::prelude::*;
use serde_json::Value;

use super::ctr::Ctr;
use super::engine::Engine;
use super::gcm::{GcmDecrypter, GcmEncrypter};
use crate::conf::EngineVersion;
use crate::direction::Direction;
use crate::error::AuthError;
use crate::secret::Secret;
use crate::vectors::{VECTORS, cases, decrypt, encrypt, pattern, seeded, text, unhex};

#[test]
fn handshake_and_ctr_match_spark() {
    for case in cases(&VECTORS["spark_auth"], 2) {
        let client = engine(case, "challenge");
        let challenge = client.challenge(text(&case["app_id"])).unwrap();
        assert_eq!(challenge.to_bytes(), unhex(&case["challenge"]["message_hex"]));
        let (response, server_keys) = engine(case, "response").respond(&challenge).unwrap();
        assert_eq!(response.to_bytes(), unhex(&case["response"]["message_hex"]));

        for keys in [client.finish(&challenge, &response).unwrap(), server_keys] {
            assert_eq!(*keys.key, unhex(&case["key_hex"]));
            for (direction, name) in [
                (Direction::ToServer, "client_to_server"),
                (Direction::ToClient, "server_to_client"),
            ] {
                assert_eq!(keys.iv(direction), unhex(&case[format!("iv_{name}_hex")]));
                check_ctr(&keys.key, keys.iv(direction), cases(&case[format!("ctr_{name}")], 3));
            }
        }
    }
}

#[test]
fn the_counter_has_128_bits() {
    for case in cases(&VECTORS["ctr_counter"]["cases"], 2) {
        check_ctr(&unhex(&case["key_hex"]), &unhex(&case["iv_hex"]), std::slice::from_ref(case));
    }
}

#[test]
fn no_altered_handshake_message_is_accepted() {
    let case = &VECTORS["spark_auth"][1];
    let challenge = engine(case, "challenge").challenge("app-1").unwrap();
    let (response, _) = engine(case, "response").respond(&challenge).unwrap();
    let altered = |message: &AuthMessage| {
        let bytes = message.to_bytes();
        (0..bytes.len()).filter_map(move |at| {
            let mut bytes = bytes.to_vec();
            bytes[at] ^= 1;
            AuthMessage::decode(&mut &bytes[..]).ok()
        })
    };
    assert!(altered(&challenge).count() >= 5 + 16 + 60);
    for challenge in altered(&challenge) {
        assert!(engine(case, "response").respond(&challenge).is_err());
    }
    for response in altered(&response) {
        assert!(engine(case, "challenge").finish(&challenge, &response).is_err());
    }
    let reflected = engine(case, "challenge").finish(&challenge, &challenge);
    assert_eq!(reflected.err(), Some(AuthError::WrongSecret));
}

#[test]
fn a_public_key_of_small_order_is_refused() {
    let case = &VECTORS["spark_auth"][0];
    let [key, nonce, aad] = ["kek_hex", "iv_hex", "aad_hex"].map(|k| unhex(&case["challenge"][k]));
    let mut sealed = vec![0; 32];
    LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key).unwrap())
        .seal_in_place_append_tag(
            Nonce::try_assume_unique_for_key(&nonce).unwrap(),
            Aad::from(aad),
            &mut sealed,
        )
        .unwrap();
    let mut challenge = engine(case, "challenge").challenge("app-1").unwrap();
    challenge.ciphertext = [nonce, sealed].concat().into();
    assert_eq!(engine(case, "response").respond(&challenge).err(), Some(AuthError::PublicKey));
}

#[test]
fn gcm_records_match_spark() {
    for case in cases(&VECTORS["gcm"]["cases"], 10) {
        let key = unhex(&case["key_hex"]);
        let plaintext = match case.get("plaintext_hex") {
            Some(hex) => unhex(hex),
            None => pattern(case["plaintext_length"].as_u64().unwrap() as usize),
        };
        let seed = [unhex(&case["salt_hex"]), unhex(&case["nonce_prefix_hex"])].concat();
        let mut record = BytesMut::new();
        GcmEncrypter::new(&key).seal(&plaintext, &seed, &mut record).unwrap();
        assert_eq!(digest(&SHA256, &record).as_ref(), unhex(&case["record_sha256_hex"]));

        for step in [1, usize::MAX] {
            let (out, result) = decrypt(&mut GcmDecrypter::new(&key), &record.repeat(2), step);
            result.unwrap();
            assert_eq!(out, plaintext.repeat(2), "{}", case["name"]);
        }
    }
}

#[test]
fn gcm_refuses_what_spark_refuses() {
    for case in cases(&VECTORS["gcm_invalid"]["cases"], 6) {
        let mut decrypter = GcmDecrypter::new(&unhex(&case["key_hex"]));
        let (out, result) = decrypt(&mut decrypter, &unhex(&case["record_hex"]), 1);
        assert!(out.is_empty() && result.is_err(), "{}", case["name"]);
    }
}

#[test]
fn gcm_takes_any_possible_length_and_no_other() {
    for (total, possible) in [(31, false), (5 << 30, true), (1 << 47, true), (1 << 48, false)] {
        let header = [&u64::to_be_bytes(total)[..], &[24; 24]].concat();
        assert_eq!(decrypt(&mut GcmDecrypter::new(&KEY), &header, 1).1.is_ok(), possible);
    }
}

#[test]
fn gcm_holds_back_less_than_a_segment() {
    let wire = encrypt(&mut GcmEncrypter::new(&KEY), &pattern(500_000));
    let (mut input, mut out) = (BytesMut::new(), BytesMut::new());
    let mut decrypter = GcmDecrypter::new(&KEY);
    for read in wire.chunks(10_000) {
        input.extend_from_slice(read);
        decrypter.decrypt(&mut input, &mut out).unwrap();
        assert!(input.len() < 32 * 1024);
    }
    assert_eq!(out, pattern(500_000));
}

#[test]
fn gcm_passes_on_nothing_from_an_altered_segment() {
    let mut wire = encrypt(&mut GcmEncrypter::new(&KEY), &pattern(70_000));
    wire[40_000] ^= 1;
    let (out, result) = decrypt(&mut GcmDecrypter::new(&KEY), &wire, usize::MAX);
    assert_eq!(result.unwrap_err().to_string(), "an AES-GCM segment failed its integrity check");
    assert_eq!(out, pattern(32_752));
}

#[test]
fn gcm_sends_fresh_bounded_records_and_no_empty_one() {
    let mut encrypter = GcmEncrypter::new(&KEY);
    assert!(encrypt(&mut encrypter, b"").is_empty());
    assert_ne!(encrypt(&mut encrypter, b"x")[9..25], encrypt(&mut encrypter, b"x")[9..25]);
    let wire = encrypt(&mut encrypter, &vec![0; (1 << 20) + 1]);
    assert_eq!(wire[..8], u64::to_be_bytes(32 + (1 << 20) + 33 * 16));
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn ciphers_survive_any_writes_and_reads(
        lengths in prop::collection::vec(prop_oneof![0..40_usize, 32_740..32_790_usize], 1..5),
        step in 1..40_000_usize,
    ) {
        let writes: Vec<_> = lengths.into_iter().map(pattern).collect();
        let plaintext = writes.concat();
        let (mut ctr, mut gcm) = (Ctr::new(&KEY, &KEY).unwrap(), GcmEncrypter::new(&KEY));
        let wire: Vec<_> = writes.iter().flat_map(|write| encrypt(&mut ctr, write)).collect();
        prop_assert_eq!(&decrypt(&mut Ctr::new(&KEY, &KEY).unwrap(), &wire, step).0, &plaintext);
        let wire: Vec<_> = writes.iter().flat_map(|write| encrypt(&mut gcm, write)).collect();
        prop_assert_eq!(&decrypt(&mut GcmDecrypter::new(&KEY), &wire, step).0, &plaintext);
    }
}

fn engine(case: &Value, side: &str) -> Engine {
    let inputs = &case[side];
    Engine {
        private_key: PrivateKey::from_private_key(&X25519, &unhex(&inputs["private_key_hex"]))
            .unwrap(),
        salt: unhex(&inputs["salt_hex"]).try_into().unwrap(),
        nonce: unhex(&inputs["iv_hex"]).try_into().unwrap(),
        secret: Secret::new(text(&case["secret"])),
        version: if case["name"] == "v1" { EngineVersion::V1 } else { EngineVersion::V2 },
    }
}

/// `pieces` are consecutive parts of one stream.
fn check_ctr(key: &[u8], iv: &[u8], pieces: &[Value]) {
    let (mut encrypter, mut decrypter) = (Ctr::new(key, iv).unwrap(), Ctr::new(key, iv).unwrap());
    for piece in pieces {
        let (plaintext, wire) = (unhex(&piece["plaintext_hex"]), unhex(&piece["ciphertext_hex"]));
        assert_eq!(encrypt(&mut encrypter, &plaintext), wire);
        assert_eq!(decrypt(&mut decrypter, &wire, 3).0, plaintext);
    }
}

const KEY: [u8; 16] = [7; 16];
