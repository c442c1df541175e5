//! Push-based shuffle, on loopback and on real files.

mod bad_input;
mod faults;
#[expect(dead_code, reason = "it is shared with the tests of the rest of the service")]
#[path = "../service/fixture.rs"]
mod fixture;
mod lifetime;
mod merger;
mod uploads;
