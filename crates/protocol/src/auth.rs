//! The envelopes of the two authentication handshakes. They travel as RPC bodies.

use bytes::Bytes;

use crate::declare::Declared;

unframed_enum! {
    /// The body of an RPC that belongs to a handshake.
    HandshakeMessage {
        SaslMessage,
        AuthMessage,
    }
}

message! {
    /// A client's DIGEST-MD5 token. The server's tokens are bare RPC answers, with no envelope.
    SaslMessage = 0xEA {
        /// The application whose secret is being proved.
        app_id: String,
    }
    /// The token.
    body: LengthThenRest
}

message! {
    /// An X25519 public key sealed with the shared secret: the challenge and the response of
    /// Spark's own handshake.
    AuthMessage = 0xFB {
        /// The application whose secret is being proved.
        app_id: String,
        /// 16 random bytes, from which the sealing key is derived.
        salt: Bytes,
        /// A 12-byte nonce, the 32-byte key under AES-GCM, and a 16-byte tag.
        ciphertext: Bytes,
    }
    answered by AuthMessage
}
