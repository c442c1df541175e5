#![doc = include_str!("../README.md")]

#[cfg(feature = "auth")]
pub use emberwire_auth as auth;
#[cfg(feature = "blocks")]
pub use emberwire_blocks as blocks;
pub use emberwire_buffer as buffer;
pub use emberwire_protocol as protocol;
#[cfg(feature = "shuffle")]
pub use emberwire_shuffle as shuffle;
pub use emberwire_transport::*;
