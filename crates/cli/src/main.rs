//! The emberwire command: Spark's external shuffle service, and tools for its transport.

fn main() {}
