//! SASL DIGEST-MD5: two round trips, and then plaintext or encrypted blocks.

pub(crate) mod digest;
pub(crate) mod handshake;
pub(crate) mod layer;
#[cfg(test)]
mod tests;
pub(crate) mod token;
