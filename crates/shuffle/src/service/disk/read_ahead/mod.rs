//! Reading for the reducers that will come.
//!
//! The bytes beside a block belong to other reducers of the same stage. When a shuffle has several
//! readers and its reads wait for the disk, a miss reads a whole window around the block into the
//! page cache. One large read then serves them all.

mod account;
mod memory;
mod shuffle;
mod shuffles;
#[cfg(test)]
mod tests;
mod windows;

pub(in crate::service) use self::shuffle::Shuffle;
pub(in crate::service) use self::shuffles::ReadAhead;
