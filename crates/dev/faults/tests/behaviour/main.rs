//! Faults and limits whose tests can share a process.

mod files;
mod limits;
mod logging;
mod pool;
mod queues;
mod resets;
mod silence;
