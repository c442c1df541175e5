//! The transport's guarantees, one topic to a module.

#[cfg(feature = "blocking")]
mod blocking;
mod bootstraps;
mod cancellation;
mod completion;
mod devices;
mod extras;
mod factory;
mod faults;
mod memory;
mod order;
mod server;
mod streams;
mod support;
