//! Apache Spark's shuffle blocks: their ids, their files, and a client that fetches them.

mod block_id;
mod checksum;
mod client;
mod executor_info;
pub mod index;

pub use block_id::{BlockId, ParseBlockIdError};
pub use checksum::{ChecksumAlgorithm, Diagnosis};
pub use client::{BlockClient, ClientConf, ClientError, Fetch};
pub use executor_info::ExecutorShuffleInfo;
