//! The memory that accepted connections share.
//!
//! While the budget is spent, each connection may hold only a small allowance, so small requests
//! still flow. To go beyond that it needs an *overdraft*, of which there are three, by size. It can
//! then always finish its frame, so half-received frames cannot wait for each other for ever. While
//! anyone waits for the budget, the peers that lag are closed, largest first.

mod account;
mod laggards;

pub(crate) use account::{ALLOWANCE, Account, Budget};
pub(crate) use laggards::Standing;
