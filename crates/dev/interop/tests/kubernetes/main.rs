//! The chart and the cleaner on a real API server. These need root, and `cargo xtask interop
//! --kubernetes` runs them.

mod application;
mod chart;
mod cleaner;
mod cluster;
mod container;
mod control_plane;
mod daemon;
mod jobs;
mod kubelet;
#[path = "../yarn/sandbox.rs"]
mod sandbox;
mod tools;
