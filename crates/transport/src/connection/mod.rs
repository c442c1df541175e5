//! What the handles and the driver of one connection share.

mod identity;
mod open_streams;
mod scope;
mod shared;
mod state;

pub(crate) use identity::{Identity, random_id};
pub(crate) use open_streams::{OpenStream, StreamKey};
pub(crate) use scope::Scope;
pub(crate) use shared::{Answer, Connection, Reply};
