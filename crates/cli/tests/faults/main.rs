//! The command on bad disks, and its server among clients that die.
#![cfg(target_os = "linux")]

mod disks;
#[path = "../commands/fixture.rs"]
#[expect(dead_code, reason = "the tests of the commands use the rest")]
mod fixture;
mod soak;
