//! Runs the Rust blocks of the README and `docs/` as doctests.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
