//! Peers that follow a script in place of the protocol.
//!
//! - A [`RawPeer`] sends and expects one frame at a time.
//! - [`play`] sends given bytes to a server, and collects all that comes back.

mod patience;
mod raw;
mod replay;

pub use patience::promptly;
pub use raw::{PIPE, RawPeer, frame, rpc};
pub use replay::{Manner, pieces, play};
