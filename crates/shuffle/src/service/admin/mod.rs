//! Managing a running service, through a Unix socket in its state directory.
//!
//! The socket's permissions are the only check: it is its owner's alone. `protocol` has the
//! messages, `channel` carries them, and `client` and `server` are the two ends.

pub(super) mod channel;
pub(super) mod client;
pub(super) mod protocol;
pub(super) mod report;
pub(super) mod server;
