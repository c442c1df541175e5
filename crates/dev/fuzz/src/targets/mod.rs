mod auth_messages;
mod ciphers;
mod connection;
mod frames;
mod index;
mod sasl_tokens;
mod server;
mod settings;
mod shuffle;

use std::fmt::Debug;

use emberwire_protocol::{Decodable, Encodable};

use crate::Target;

/// Every target.
pub const TARGETS: &[Target] = &[
    frames::TARGET,
    shuffle::TARGET,
    index::TARGET,
    sasl_tokens::TARGET,
    auth_messages::TARGET,
    ciphers::CTR,
    ciphers::GCM,
    ciphers::SASL,
    settings::TARGET,
    connection::TARGET,
    server::TARGET,
];

/// Whatever was decoded must encode to its stated size, and decode to itself again.
fn assert_round_trip<M: Encodable + Decodable + PartialEq + Debug>(message: &M) {
    let mut wire = message.to_bytes();
    assert_eq!(wire.len(), message.encoded_len());
    assert_eq!(M::decode(&mut wire).as_ref(), Ok(message));
    assert!(wire.is_empty());
}

const KIB: u64 = 1024;
