//! Tests that assert on the heap. It is the whole process's, so each starts by taking its turn.

mod bad_counts;
mod buffers;
mod foreign_bytes;
mod heap;
mod large_files;

const MIB: usize = 1 << 20;
