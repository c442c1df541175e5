//! What a bootstrap plugs in to encrypt a connection.

use std::io;

use bytes::BytesMut;

/// Encrypts one direction of a connection, as a stream of bytes.
pub trait Encrypter: Send + 'static {
    /// Appends the wire form of `plaintext`, which has 1 byte to 256 KiB, to `out`.
    ///
    /// # Errors
    ///
    /// Any error closes the connection.
    fn encrypt(&mut self, plaintext: &[u8], out: &mut BytesMut) -> io::Result<()>;
}

/// Decrypts one direction of a connection, as a stream of bytes.
pub trait Decrypter: Send + 'static {
    /// Takes every whole unit from the front of `input`, and appends its plaintext to `out`. What
    /// is left in `input` is offered again with more, so the size of a unit must have a limit.
    ///
    /// # Errors
    ///
    /// If the input is forged or malformed. That closes the connection.
    fn decrypt(&mut self, input: &mut BytesMut, out: &mut BytesMut) -> io::Result<()>;

    /// The likely cause if the connection fails before its first message: the settings that both
    /// ends must share, though the handshake does not compare them.
    fn mismatch_hint(&self) -> Option<&'static str> {
        None
    }
}
