//! Spark's own authentication: one round trip, and then AES.

pub(crate) mod ctr;
pub(crate) mod engine;
pub(crate) mod gcm;
pub(crate) mod handshake;
mod hkdf;
#[cfg(test)]
mod tests;
