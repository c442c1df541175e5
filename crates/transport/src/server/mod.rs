//! Accepting connections.

mod listener;
mod roster;

pub use listener::TransportServer;
