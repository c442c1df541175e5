//! This package is its tests, in `tests/simulation`. They join real connections by tiny pipes in
//! memory, on a paused clock, and use only the public API.
//!
//! | Variable | Effect on `cargo test -p emberwire-simulation seeded` |
//! |---|---|
//! | `EMBERWIRE_SEED=N` | Repeats the run of one seed. |
//! | `EMBERWIRE_SEEDS=N` | Runs the first `N` seeds. |
