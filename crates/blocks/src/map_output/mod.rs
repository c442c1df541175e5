//! Writing the output of a map task.

mod committed;
mod files;
mod writer;

pub use self::committed::MapOutput;
pub use self::writer::{MapOutputWriter, PartitionWriter};
